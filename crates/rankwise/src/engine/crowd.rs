//! Sharing cores with other ranks.
//!
//! Ranks that wait by yielding all look equally busy, so the kernel deals them out at random, and deals again whenever
//! one has slept. They do better in equal groups of neighbours, whose messages then stay in one core's cache. So each
//! has a *home* core, and a thread that keeps waiting elsewhere moves there. It is not pinned: when the ranks compute,
//! the kernel is free to even out their load.

use std::cell::Cell;

use rankwise_launch::affinity;
use rankwise_proto::PeerId;
use rustix::thread::sched_getcpu;

/// The fewest and the most yields between two looks at where a thread is. The number doubles each time that it is
/// found away from home, since the kernel may have its reasons.
const FEWEST_YIELDS: u32 = 16;
const MOST_YIELDS: u32 = 16 << 10;

thread_local! {
    /// How many yields are left until the next look, and how many there were at the last.
    static YIELDS: Cell<(u32, u32)> = const { Cell::new((FEWEST_YIELDS, FEWEST_YIELDS)) };
}

/// A rank's place among the ranks that compete for its cores.
#[derive(Debug)]
pub(super) struct Crowd {
    me: PeerId,
    /// In order, and with this rank among them while it is in the job.
    rivals: Vec<PeerId>,
    cores: Vec<usize>,
    /// How many ranks can run at once. Under a quota that is fewer than there are cores.
    room: usize,
    home: Option<usize>,
}

impl Crowd {
    pub(super) fn alone(me: PeerId) -> Self {
        Self::on(Vec::new(), 0, Vec::new(), me)
    }

    /// The place of `me` on the calling thread's cores.
    pub(super) fn among(rivals: Vec<PeerId>, me: PeerId) -> Self {
        let cores = affinity::of_thread().unwrap_or_default();
        Self::on(cores, crate::job::cores(), rivals, me)
    }

    fn on(cores: Vec<usize>, room: usize, rivals: Vec<PeerId>, me: PeerId) -> Self {
        let crowd = Self { me, rivals, cores, room, home: None };
        Self { home: crowd.home_of(me), ..crowd }
    }

    /// Deals the homes out again without a peer that has gone.
    pub(super) fn remove(&mut self, peer: PeerId) {
        if let Ok(place) = self.rivals.binary_search(&peer) {
            self.rivals.remove(place);
            self.home = self.home_of(self.me);
        }
    }

    /// Whether this rank has to share its cores.
    #[inline]
    pub(super) fn is_dense(&self) -> bool {
        self.rivals.len() > self.room
    }

    /// `None` if there are cores enough.
    #[inline]
    pub(super) fn home(&self) -> Option<usize> {
        self.home
    }

    #[inline]
    pub(super) fn shares_home(&self, peer: PeerId) -> bool {
        self.home.is_some() && self.home_of(peer) == self.home
    }

    fn home_of(&self, peer: PeerId) -> Option<usize> {
        let (cores, rivals) = (self.cores.len(), self.rivals.len());
        let place = self.rivals.binary_search(&peer).ok().filter(|_| rivals > cores)?;
        self.cores.get(place * cores / rivals).copied()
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
    if is_away {
        // Where it cannot be moved, it is only slower.
        let _ = affinity::move_thread(home);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crowd(cores: &[usize], rivals: &[u32], me: u32) -> Crowd {
        let rivals = rivals.iter().copied().map(PeerId).collect();
        Crowd::on(cores.to_vec(), cores.len(), rivals, PeerId(me))
    }

    /// The home, and who shares it.
    fn place(crowd: &Crowd) -> Option<(usize, Vec<u32>)> {
        Some((crowd.home()?, (0..10).filter(|&peer| crowd.shares_home(PeerId(peer))).collect()))
    }

    #[test]
    fn neighbours_share_a_home_in_groups_that_differ_by_one_at_most() {
        let (cores, rivals) = ([3, 8], [1, 2, 5, 6, 9]);
        assert_eq!(place(&crowd(&cores, &rivals, 1)), Some((3, vec![1, 2, 5])));
        assert_eq!(place(&crowd(&cores, &rivals, 5)), Some((3, vec![1, 2, 5])));
        assert_eq!(place(&crowd(&cores, &rivals, 6)), Some((8, vec![6, 9])));
    }

    #[test]
    fn a_rank_has_no_home_unless_it_is_one_of_more_ranks_than_cores() {
        assert_eq!(place(&crowd(&[0, 1], &[0, 1], 1)), None);
        assert_eq!(place(&crowd(&[0, 1], &[0, 1, 2], 3)), None);
        assert_eq!(place(&crowd(&[], &[0, 1], 0)), None);
    }

    #[test]
    fn survivors_spread_over_the_cores_of_those_that_have_gone() {
        let mut crowd = crowd(&[0, 1], &[0, 1, 2, 3, 4], 2);
        assert_eq!(place(&crowd), Some((0, vec![0, 1, 2])));
        crowd.remove(PeerId(4));
        assert_eq!(place(&crowd), Some((1, vec![2, 3])));
        crowd.remove(PeerId(3));
        assert!(crowd.is_dense());
        crowd.remove(PeerId(0));
        assert_eq!((place(&crowd), crowd.is_dense()), (None, false));
    }
}
