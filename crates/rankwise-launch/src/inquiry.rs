//! Asking a job's ranks what they wait for, and working out who waits for whom.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::bootstrap::RankList;

/// How long the ranks have to answer. They do so from a thread of their own, even while computing.
const ANSWER_TIME: Duration = Duration::from_secs(2);
// Together these keep an answer within what one message carries.
const MOST_OPERATIONS: usize = 12;
const LONGEST_OPERATION: usize = 200;
const MOST_PEERS: usize = 256;
/// A longer cycle is shown by its ends.
const LONGEST_CYCLE: usize = 8;

/// Says what this rank waits for. It is called on a thread that is not tokio's.
pub type Witness = Box<dyn Fn() -> Waits + Send + Sync>;

/// A rank's pending operations, for [`Bootstrap::on_inquiry`](crate::Bootstrap::on_inquiry).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waits {
    operations: Vec<String>,
    count: usize,
    /// In order, each once.
    peers: Vec<usize>,
}

impl Waits {
    /// Adds an operation, with the ranks that it waits for. The first dozen are shown, and the rest
    /// are counted.
    pub fn add(&mut self, operation: impl Display, peers: impl IntoIterator<Item = usize>) {
        self.count += 1;
        if self.operations.len() < MOST_OPERATIONS {
            let mut text = operation.to_string();
            text.truncate(text.floor_char_boundary(LONGEST_OPERATION));
            self.operations.push(text);
        }
        for peer in peers {
            if self.peers.len() < MOST_PEERS
                && let Err(place) = self.peers.binary_search(&peer)
            {
                self.peers.insert(place, peer);
            }
        }
    }
}

/// One round of answers. `Display` is the report.
#[derive(Debug)]
pub(crate) struct Inquiry {
    ranks: Vec<Standing>,
    unanswered: usize,
    pub(crate) deadline: Instant,
}

#[derive(Debug)]
enum Standing {
    Silent,
    Ended,
    Answered(Waits),
}

impl Inquiry {
    /// `ended` says of each rank whether it is over.
    pub(crate) fn new(ended: impl Iterator<Item = bool>) -> Self {
        let ranks = Vec::from_iter(
            ended.map(|ended| if ended { Standing::Ended } else { Standing::Silent }),
        );
        let unanswered = ranks.iter().filter(|rank| matches!(rank, Standing::Silent)).count();
        Self { ranks, unanswered, deadline: Instant::now() + ANSWER_TIME }
    }

    pub(crate) fn record(&mut self, rank: usize, mut waits: Waits) {
        waits.peers.retain(|&peer| peer < self.ranks.len());
        if let Some(standing @ Standing::Silent) = self.ranks.get_mut(rank) {
            *standing = Standing::Answered(waits);
            self.unanswered -= 1;
        }
        if self.unanswered == 0 {
            self.deadline = Instant::now();
        }
    }

    fn awaited_by(&self, rank: usize) -> impl Iterator<Item = usize> {
        let peers = match &self.ranks[rank] {
            Standing::Answered(waits) => &waits.peers[..],
            _ => &[],
        };
        peers.iter().copied()
    }

    /// Some ranks of which each waits for the next, and the last for the first.
    fn cycle(&self) -> Option<Vec<usize>> {
        // Depth first, with a stack of its own, since a chain may be as long as the job is large.
        let mut is_on_path = vec![None; self.ranks.len()];
        for start in 0..self.ranks.len() {
            let mut path = Vec::new();
            let mut next = Some(start);
            loop {
                match next.map(|rank| (rank, is_on_path[rank])) {
                    Some((rank, None)) => {
                        is_on_path[rank] = Some(true);
                        path.push((rank, self.awaited_by(rank)));
                    }
                    Some((first, Some(true))) => {
                        let ranks = path.into_iter().map(|(rank, _)| rank);
                        return Some(ranks.skip_while(|&rank| rank != first).collect());
                    }
                    Some((_, Some(false))) => {}
                    None => is_on_path[path.pop()?.0] = Some(false),
                }
                let Some((_, peers)) = path.last_mut() else { break };
                next = peers.next();
            }
        }
        None
    }

    fn list_ranks(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut idle = Vec::new();
        for (rank, standing) in self.ranks.iter().enumerate() {
            match standing {
                Standing::Answered(Waits { operations, count: count @ 1.., .. }) => {
                    for operation in operations {
                        write!(f, "\n  rank {rank}: {operation}")?;
                    }
                    if *count > operations.len() {
                        write!(f, "\n  rank {rank}: and {} more", count - operations.len())?;
                    }
                }
                _ => idle.push(rank),
            }
        }
        let summary = |&rank: &usize| self.ranks[rank].summary();
        rankwise_proto::sort_by_key(&mut idle, summary);
        idle.chunk_by(|one, other| summary(one) == summary(other))
            .try_for_each(|ranks| write!(f, "\n  {}: {}", RankList(ranks), summary(&ranks[0])))
    }

    fn list_dependencies(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut waiters = vec![Vec::new(); self.ranks.len()];
        for rank in 0..self.ranks.len() {
            self.awaited_by(rank).for_each(|peer| waiters[peer].push(rank));
        }
        for (peer, ranks) in waiters.iter().enumerate() {
            // A rank that waits for nobody is where to look; the others only pass the wait on.
            if !ranks.is_empty() && self.awaited_by(peer).next().is_none() {
                let verb = if ranks.len() == 1 { "waits" } else { "wait" };
                let summary = self.ranks[peer].summary();
                write!(f, "\n  => {} {verb} for rank {peer} ({summary})", RankList(ranks))?;
            }
        }
        let Some(cycle) = self.cycle() else { return Ok(()) };
        write!(f, "\n  => a cycle, so probably a deadlock: rank {} waits for", cycle[0])?;
        for rank in cycle.iter().take(LONGEST_CYCLE).skip(1) {
            write!(f, " rank {rank}, which waits for")?;
        }
        if cycle.len() > LONGEST_CYCLE {
            write!(f, " {} more in a row, the last for", cycle.len() - LONGEST_CYCLE)?;
        }
        write!(f, " rank {}", cycle[0])
    }
}

impl Standing {
    fn summary(&self) -> &'static str {
        match self {
            Self::Silent => "no answer: stopped, not initialised, or shut down",
            Self::Ended => "ended",
            Self::Answered(Waits { count: 0, .. }) => {
                "nothing pending: computing, or blocked elsewhere"
            }
            Self::Answered(_) => "waiting for any rank",
        }
    }
}

impl Display for Inquiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("what the ranks wait for:")?;
        self.list_ranks(f)?;
        self.list_dependencies(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rendezvous::message::{Call, MAX_CALL_LEN, News, encode};

    fn inquiry(size: usize, awaited: impl Fn(usize) -> Vec<usize>) -> Inquiry {
        let mut inquiry = Inquiry::new(std::iter::repeat_n(false, size));
        for rank in 0..size {
            let mut waits = Waits::default();
            awaited(rank).into_iter().for_each(|peer| waits.add(format!("on {peer}"), [peer]));
            inquiry.record(rank, waits);
        }
        inquiry
    }

    #[test]
    fn the_rank_that_holds_the_others_up_is_pointed_out() {
        let report = inquiry(4, |rank| [vec![1, 2], vec![3], vec![3], vec![]][rank].clone());
        let idle = "nothing pending: computing, or blocked elsewhere";
        let end = format!("  rank 3: {idle}\n  => ranks 1, 2 wait for rank 3 ({idle})");
        assert!(report.to_string().ends_with(&end), "{report}");
    }

    #[test]
    fn a_cycle_is_found_behind_ranks_that_are_not_in_it() {
        let report =
            inquiry(5, |rank| [vec![1, 2], vec![], vec![3], vec![4], vec![1, 3]][rank].clone());
        assert_eq!(report.cycle(), Some(vec![3, 4]));
        assert_eq!(inquiry(2, |rank| vec![1; rank]).cycle(), Some(vec![1]));
    }

    #[test]
    fn the_longest_cycle_is_found_and_shown_short() {
        let size = crate::bootstrap::MAX_RANKS;
        let report = inquiry(size, |rank| vec![(rank + 1) % size]).to_string();
        assert!(report.ends_with("7, which waits for 65528 more in a row, the last for rank 0"));
    }

    #[test]
    fn the_largest_answer_fits_a_message() {
        let mut waits = Waits::default();
        (60_000..65_000).for_each(|peer| waits.add("é".repeat(5000), [peer]));
        let news = News::Answer { host: usize::MAX, rank: usize::MAX, waits };
        assert!(encode(&Call::Tell(news)).len() <= MAX_CALL_LEN);
    }
}
