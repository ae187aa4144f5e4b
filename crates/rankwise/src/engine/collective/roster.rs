//! What the collectives of one communicator have in common.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rankwise_proto::PeerId;
use rankwise_proto::collective::{Layout, Schedule, Shape};
use rankwise_proto::context::LANES;

use crate::comm::Group;
use crate::job::Directory;

/// How many schedules are kept: more than the collectives in the loop of most programs.
const KEPT_SCHEDULES: usize = 32;

pub(crate) struct Roster {
    group: Arc<Group>,
    rank: usize,
    /// The communicator's own. Collectives in call order use the next, and keyed ones the one after.
    context: u64,
    /// The tag of the next collective that has no key. It changes only under the engine's lock.
    sequence: AtomicU64,
    /// How many of those tags the engine has started. Likewise.
    started: AtomicU64,
    /// Whether the engine has listed it. Likewise.
    is_listed: AtomicBool,
    /// One for all the handles, and one for each run. It changes only under the engine's lock.
    users: AtomicUsize,
    /// Worked out for the first collective.
    layout: OnceLock<Layout>,
    /// The most recently planned last.
    schedules: Mutex<Vec<(Shape, Arc<Schedule>)>>,
}

impl Roster {
    pub(crate) fn new(group: Arc<Group>, rank: usize, context: u64) -> Self {
        let (sequence, started, is_listed, layout, schedules) = Default::default();
        Self {
            group,
            rank,
            context,
            sequence,
            started,
            is_listed,
            users: AtomicUsize::new(1),
            layout,
            schedules,
        }
    }

    pub(crate) fn context(&self) -> u64 {
        self.context
    }

    #[inline]
    pub(super) fn add_user(&self, is_keyed: bool) {
        self.users.store(self.users.load(Relaxed) + 1, Relaxed);
        self.started.store(self.started.load(Relaxed) + u64::from(!is_keyed), Relaxed);
    }

    /// Whether the collective in call order with this tag has started. It says no while any thread
    /// has drawn a tag and not yet reached the engine.
    pub(super) fn has_started(&self, tag: u64) -> bool {
        let started = self.started.load(Relaxed);
        tag < started && started == self.sequence.load(Relaxed)
    }

    pub(super) fn is_in_call_order(context: u64) -> bool {
        context % LANES == 1
    }

    /// Returns whether this is the first call.
    #[inline]
    pub(super) fn enlist(&self) -> bool {
        !self.is_listed.load(Relaxed) && !self.is_listed.swap(true, Relaxed)
    }

    /// Returns whether that was the last.
    #[inline]
    pub(in crate::engine) fn remove_user(&self) -> bool {
        let users = self.users.load(Relaxed) - 1;
        self.users.store(users, Relaxed);
        users == 0
    }

    /// The context and tag of the next collective in call order.
    #[inline]
    pub(super) fn next_channel(&self) -> (u64, u64) {
        (self.context + 1, self.sequence.load(Relaxed))
    }

    /// Like [`next_channel`](Self::next_channel), and moves on to the one after.
    #[inline]
    pub(super) fn draw_channel(&self) -> (u64, u64) {
        let (context, tag) = self.next_channel();
        self.sequence.store(tag + 1, Relaxed);
        (context, tag)
    }

    /// The context and tag of the collectives with a key.
    pub(crate) fn keyed_channel(&self, key: u64) -> (u64, u64) {
        (self.context + 2, key)
    }

    /// This rank's schedule.
    #[inline]
    pub(crate) fn schedule(&self, shape: Shape, directory: &Directory) -> Arc<Schedule> {
        let schedules = self.schedules.lock();
        if let Some((_, schedule)) = schedules.iter().rfind(|(kept, _)| *kept == shape) {
            return Arc::clone(schedule);
        }
        drop(schedules);
        self.plan(shape, directory)
    }

    #[cold]
    fn plan(&self, shape: Shape, directory: &Directory) -> Arc<Schedule> {
        let hosts = self.group.peers().map(|peer| directory.host(peer));
        let layout = || Layout::new(hosts).crowded(directory.terms.is_crowded);
        let schedule = Arc::new(Schedule::new(self.layout.get_or_init(layout), self.rank, shape));
        let mut schedules = self.schedules.lock();
        if schedules.len() == KEPT_SCHEDULES {
            schedules.remove(0);
        }
        schedules.push((shape, Arc::clone(&schedule)));
        schedule
    }

    #[inline]
    pub(super) fn layout(&self) -> &Layout {
        self.layout.get().expect("a collective is planned before it runs")
    }

    #[inline]
    pub(super) fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.group.size()
    }

    #[inline]
    pub(super) fn peer(&self, rank: usize) -> PeerId {
        self.group.peer(rank).expect("a schedule names only members")
    }

    #[inline]
    pub(super) fn rank_of(&self, peer: PeerId) -> Option<usize> {
        self.group.rank(peer)
    }

    /// The members but this rank.
    #[inline]
    pub(super) fn others(&self) -> impl Iterator<Item = PeerId> {
        (0..self.size()).filter(|&rank| rank != self.rank).map(|rank| self.peer(rank))
    }
}
