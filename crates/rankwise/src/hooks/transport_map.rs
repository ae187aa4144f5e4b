//! The shipped hook that prints which transport joins each pair of ranks.

use rankwise_proto::sort_by_key;

use super::{Context, Hook, HookResult, async_trait};
use crate::config::Transport;
use crate::runtime::complain;
use crate::{Config, PeerId};

const LINE_WIDTH: usize = 100;

/// Has rank 0 print to standard error which transport joins each pair of ranks.
///
/// Switch it on with the setting `hooks = ["transport_map"]`, or add it like any other hook. Hosts
/// whose ranks follow one pattern are folded, so 256 ranks on 32 hosts read:
///
/// ```text
/// rankwise: the transports of `ranker`, 256 ranks on 32 hosts:
///   shared memory within each of {0-7} {8-15} ... {248-255}
///   TCP (encrypted) between all other pairs
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct TransportMap;

#[async_trait]
impl Hook for TransportMap {
    fn name(&self) -> &str {
        "transport_map"
    }

    async fn init_bottom(&self, context: &Context<'_>) -> HookResult {
        let world = context.runtime().world()?;
        if let (PeerId(0), Some(config)) = (world.id(), context.runtime().config()) {
            let hosts: Vec<_> = (0..world.size())
                .filter_map(|rank| world.host_of(rank))
                .map(PeerId::index)
                .collect();
            complain(format_args!(
                "the transports of `{}`, {}",
                context.name(),
                draw(&hosts, config)
            ));
        }
        Ok(())
    }
}

/// `hosts` has, for each rank, the lowest rank that it shares memory with.
fn draw(hosts: &[usize], config: &Config) -> String {
    let mut ranks = Vec::from_iter(0..hosts.len());
    sort_by_key(&mut ranks, |&rank| hosts[rank]);
    let mut groups = Vec::from_iter(ranks.chunk_by(|&one, &other| hosts[one] == hosts[other]));
    let tcp = if config.encryption { "TCP (encrypted)" } else { "TCP (not encrypted)" };
    let (size, host_count) = (hosts.len(), groups.len());

    if size == 1 {
        return "1 rank: none".into();
    } else if config.transport == Transport::Tcp || host_count == size {
        return format!("{size} ranks:\n  {tcp} between all pairs");
    } else if host_count == 1 {
        return format!("{size} ranks on 1 host:\n  shared memory between all pairs");
    }

    groups.retain(|ranks| ranks.len() > 1);
    sort_by_key(&mut groups, |ranks| ranks[0]);
    let mut lines = vec![String::from("  shared memory within each of")];
    for word in fold(&groups) {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < LINE_WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("    {word}")),
        }
    }
    let shared = lines.join("\n");
    format!("{size} ranks on {host_count} hosts:\n{shared}\n  {tcp} between all other pairs")
}

/// Each group in braces, with `...` for the middle of a run in which each is the last one shifted.
fn fold(groups: &[&[usize]]) -> Vec<String> {
    let shift = |from: &&[usize], to: &&[usize]| {
        let distance = to[0] - from[0];
        from.iter().map(|rank| rank + distance).eq(to.iter().copied()).then_some(distance)
    };
    let show = |ranks: &&[usize]| format!("{{{}}}", abbreviate(ranks));
    let mut words = Vec::new();
    for run in runs(groups, shift) {
        match run {
            [first, second, _, .., last] => {
                words.extend([show(first), show(second), "...".into(), show(last)])
            }
            _ => run.iter().for_each(|group| words.push(show(group))),
        }
    }
    words
}

/// Such as `0-7`, `0,32,...,224` or `1,4,5`.
fn abbreviate(ranks: &[usize]) -> String {
    let mut parts = Vec::new();
    for run in runs(ranks, |from, to| Some(to - from)) {
        match *run {
            [first, second, .., last] if second == first + 1 => {
                parts.push(format!("{first}-{last}"))
            }
            [first, second, _, .., last] => parts.push(format!("{first},{second},...,{last}")),
            _ => run.iter().for_each(|rank| parts.push(rank.to_string())),
        }
    }
    parts.join(",")
}

/// Cuts `items` into single ones, and runs of four or more in which every `step` is the same.
fn runs<T>(mut items: &[T], step: impl Fn(&T, &T) -> Option<usize>) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || {
        let mut steps = items.windows(2).map(|pair| step(&pair[0], &pair[1]));
        let first = steps.next().flatten();
        let length = 2 + steps.take_while(|&next| first.is_some() && next == first).count();
        items.split_off(..if length >= 4 { length } else { 1 })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(size: usize, host: impl Fn(usize) -> usize) -> String {
        draw(&(0..size).map(host).collect::<Vec<_>>(), &Config::default())
    }

    #[test]
    fn regular_layouts_of_256_ranks_take_three_lines() {
        let expected = |groups| {
            format!(
                "256 ranks on 32 hosts:\n  shared memory within each of {groups}\n  \
                 TCP (encrypted) between all other pairs"
            )
        };
        assert_eq!(map(256, |rank| rank / 8 * 8), expected("{0-7} {8-15} ... {248-255}"));
        let dealt = "{0,32,...,224} {1,33,...,225} ... {31,63,...,255}";
        assert_eq!(map(256, |rank| rank % 32), expected(dealt));
    }

    #[test]
    fn irregular_layouts_are_listed_in_full_on_short_lines() {
        let hosts = [0, 1, 1, 1, 1, 1, 0, 7, 0];
        assert!(map(9, |rank| hosts[rank]).contains("each of {0,6,8} {1-5}\n"));

        let scattered = map(256, |rank| rank.pow(3) % 251 % 40);
        assert!(scattered.lines().count() < 20, "{scattered}");
        assert!(scattered.lines().all(|line| line.len() <= LINE_WIDTH), "{scattered}");
    }
}
