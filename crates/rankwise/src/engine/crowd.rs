//! Sharing cores with other ranks.
//!
//! Ranks that wait by yielding all look equally busy, so the kernel deals them out at random, and deals again whenever
//! one has slept. They do better in equal groups of neighbours, whose messages then stay in one core's cache. So each
//! has a *home* core, and a thread that keeps waiting elsewhere moves there. It is not pinned: when the ranks compute,
//! the kernel is free to even out their load.

use std::cell::Cell;

use rankwise_proto::{PeerId, PeerSet};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The fewest and the most yields between two looks at where a thread is. The number doubles each time that it is
/// found away from home, since the kernel may have its reasons.
const FEWEST_YIELDS: u32 = 16;
const MOST_YIELDS: u32 = 16 << 10;

thread_local! {
    /// How many yields are left until the next look, and how many there were at the last.
    static YIELDS: Cell<(u32, u32)> = const { Cell::new((FEWEST_YIELDS, FEWEST_YIELDS)) };
}

/// A rank's place among the ranks that compete for its cores.
#[derive(Debug, Default)]
pub(super) struct Crowd {
    /// `None` if there are cores enough.
    pub(super) home: Option<usize>,
    /// The other ranks with that home.
    pub(super) mates: PeerSet,
}

impl Crowd {
    /// The place of `me` among its `rivals`, of which it is one.
    pub(super) fn among(rivals: &[PeerId], me: PeerId) -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        Self::on(&cores, rivals, me).unwrap_or_default()
    }

    fn on(cores: &[usize], rivals: &[PeerId], me: PeerId) -> Option<Self> {
        let home_of = |place: usize| cores.get(place * cores.len() / rivals.len()).copied();
        let place = rivals.iter().position(|&rival| rival == me)?;
        let home = home_of(place).filter(|_| rivals.len() > cores.len())?;
        let mates = (0..rivals.len()).filter(|&it| it != place && home_of(it) == Some(home));
        Some(Self { home: Some(home), mates: mates.map(|it| rivals[it]).collect() })
    }
}

/// Lets the other ranks on this core run, and now and then moves the thread to `home`.
#[inline]
pub(super) fn give_way(home: Option<usize>) {
    match (YIELDS.get(), home) {
        ((0, interval), Some(home)) => go_home(home, interval),
        ((left, interval), _) => YIELDS.set((left.saturating_sub(1), interval)),
    }
    std::thread::yield_now();
}

#[cold]
fn go_home(home: usize, interval: u32) {
    let is_away = sched_getcpu() != home;
    let interval = if is_away { interval * 2 } else { interval / 2 };
    let interval = interval.clamp(FEWEST_YIELDS, MOST_YIELDS);
    YIELDS.set((interval, interval));
    if is_away
        && let Ok(allowed) = sched_getaffinity(None)
        && allowed.is_set(home)
    {
        let mut only = CpuSet::new();
        only.set(home);
        // The first call returns on the new core. Either fails only if the cores have been taken away meanwhile.
        let _ = sched_setaffinity(None, &only).and_then(|()| sched_setaffinity(None, &allowed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowd(cores: &[usize], rivals: &[u32], me: u32) -> Option<(usize, Vec<u32>)> {
        let rivals: Vec<_> = rivals.iter().copied().map(PeerId).collect();
        let Crowd { home, mates } = Crowd::on(cores, &rivals, PeerId(me))?;
        Some((home?, mates.iter().map(|mate| mate.0).collect()))
    }

    #[test]
    fn neighbours_share_a_home_in_groups_that_differ_by_one_at_most() {
        let (cores, rivals) = ([3, 8], [1, 2, 5, 6, 9]);
        assert_eq!(crowd(&cores, &rivals, 1), Some((3, vec![2, 5])));
        assert_eq!(crowd(&cores, &rivals, 5), Some((3, vec![1, 2])));
        assert_eq!(crowd(&cores, &rivals, 6), Some((8, vec![9])));
    }

    #[test]
    fn a_rank_has_no_home_unless_it_is_one_of_more_ranks_than_cores() {
        assert_eq!(crowd(&[0, 1], &[0, 1], 1), None);
        assert_eq!(crowd(&[0, 1], &[0, 1, 2], 3), None);
        assert_eq!(crowd(&[], &[0, 1], 0), None);
    }

    #[test]
    fn a_waiting_thread_gets_to_any_home_and_keeps_all_its_cores() {
        let allowed = sched_getaffinity(None).unwrap();
        for home in (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)) {
            let arrives = |_| {
                go_home(home, FEWEST_YIELDS);
                sched_getcpu() == home
            };
            assert!((0..100).any(arrives));
            assert!(sched_getaffinity(None).unwrap() == allowed);
        }
    }
}
