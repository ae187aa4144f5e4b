//! Which hardware threads there are, and who gets which.

use std::io;

use rankwise_proto::sort_by_key;
use rustix::thread::CpuSet;

use crate::affinity;

/// A hardware thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cpu {
    /// The lowest-numbered thread of its physical core.
    physical: usize,
    number: usize,
}

/// The hardware threads that this program may use.
pub(super) fn allowed() -> io::Result<Vec<Cpu>> {
    Ok(affinity::of_program()?
        .into_iter()
        .map(|number| Cpu { physical: first_sibling(number).unwrap_or(number), number })
        .collect())
}

fn first_sibling(cpu: usize) -> Option<usize> {
    let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
    std::fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse().ok()
}

pub(super) fn mask(cpus: &[Cpu]) -> CpuSet {
    affinity::mask(cpus.iter().map(|cpu| cpu.number))
}

fn by_physical_core(cpus: &[Cpu]) -> Vec<Vec<Cpu>> {
    let mut cpus = cpus.to_vec();
    sort_by_key(&mut cpus, |cpu| cpu.physical);
    cpus.chunk_by(|one, other| one.physical == other.physical).map(<[_]>::to_vec).collect()
}

/// Takes `count` threads out of `free`, starting with the physical cores that are least in use.
pub(super) fn take(free: &mut Vec<Cpu>, count: usize) -> Vec<Cpu> {
    let mut cores = by_physical_core(free);
    sort_by_key(&mut cores, |core| std::cmp::Reverse(core.len()));
    let mut taken = cores.concat();
    *free = taken.split_off(count.min(taken.len()));
    taken
}

/// Splits `cpus` into `count` shares, of whole physical cores if there are enough of those.
pub(super) fn split(cpus: &[Cpu], count: usize) -> Vec<Vec<Cpu>> {
    let mut units = by_physical_core(cpus);
    if units.len() < count {
        units = units.concat().into_iter().map(|cpu| vec![cpu]).collect();
    }
    let boundary = |share: usize| share * units.len() / count;
    (0..count).map(|share| units[boundary(share)..boundary(share + 1)].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four physical cores, numbered as Linux does on x86: thread `n + 4` is the sibling of `n`.
    fn machine() -> Vec<Cpu> {
        (0..8).map(|number| Cpu { physical: number % 4, number }).collect()
    }

    fn numbers(shares: impl IntoIterator<Item = Vec<Cpu>>) -> Vec<Vec<usize>> {
        shares.into_iter().map(|share| share.iter().map(|cpu| cpu.number).collect()).collect()
    }

    #[test]
    fn shares_are_whole_physical_cores_while_those_last() {
        assert_eq!(numbers(split(&machine(), 2)), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(numbers(split(&machine(), 3)), [&[0, 4][..], &[1, 5], &[2, 6, 3, 7]]);
        assert_eq!(numbers(split(&machine(), 8)).concat(), [0, 4, 1, 5, 2, 6, 3, 7]);
    }

    #[test]
    fn every_share_has_a_thread_and_none_is_shared() {
        for count in 1..=8 {
            let shares = split(&machine(), count);
            assert!(shares.len() == count && shares.iter().all(|share| !share.is_empty()));
            let mut all = shares.concat();
            all.sort_by_key(|cpu| cpu.number);
            assert_eq!(all, machine());
        }
    }

    #[test]
    fn siblings_of_busy_threads_are_taken_last() {
        let mut free = machine();
        let taken = [1, 1, 2, 1, 3].map(|count| take(&mut free, count));
        assert_eq!(numbers(taken), [&[0][..], &[1], &[2, 6], &[3], &[4, 5, 7]]);
    }
}
