//! The driver that joins the protocol and the transports to tasks.
//!
//! One [`lock`] guards the whole [`State`]. No task is spawned: whoever waits takes the lock and polls the transports
//! ([`waiting`]), as far as [`pace`] allows, and the [`backstop`] thread does so when nobody else does. Users' code never
//! runs under the lock: wakers, destructors and log events wait until it is released, and a container is asked for its
//! elements [beforehand](held).

mod backstop;
mod body;
mod collective;
mod contexts;
mod crowd;
mod detached;
mod held;
mod lock;
mod network;
mod pace;
mod patience;
mod posting;
mod recovery;
mod report;
mod slots;
mod state;
mod waiting;
mod watch;

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use rankwise_memory::{PoolHandle, SharedPool};
use rankwise_proto::context::Proposer;
use rankwise_proto::endpoint::Endpoint;

pub(crate) use self::backstop::Bell;
pub(crate) use self::body::{Body, Parcel, Sink, Stored, Words, is_compatible};
use self::collective::Collectives;
pub(crate) use self::collective::{Breakdown, Content, Delivery, Launch, Order, Roster};
use self::crowd::Crowd;
pub(crate) use self::held::Held;
use self::lock::{Guard, Guarded, Lock};
pub use self::network::SHORTEST_LOAN;
pub(crate) use self::network::{Network, Route};
use self::pace::Pace;
pub(crate) use self::posting::Label;
use self::recovery::Recovery;
pub(crate) use self::recovery::{Epoch, Intake};
pub use self::report::{ShutdownReport, Undelivered};
use self::slots::Slots;
pub(crate) use self::slots::{Finished, Outcome};
use self::state::{Phase, State};
pub(crate) use self::waiting::{Ending, Pause};
use crate::Config;
use crate::job::Directory;
use crate::observe::Monitor;

pub(crate) struct Engine {
    state: Lock<State>,
    /// Counts the turns that tasks have driven. Written under the lock, and read by the backstop without it.
    turns: AtomicU64,
    /// A copy of the pace's, likewise.
    is_awake: AtomicBool,
    bell: Arc<Bell>,
    pub(crate) directory: Directory,
    pub(crate) monitor: Monitor,
    pub(crate) courier: crate::transfer::Courier,
    pub(crate) shared_pool: Arc<SharedPool>,
    pub(crate) proposer: Mutex<Proposer>,
    pending_send_limit: usize,
    stall_warning: std::time::Duration,
}

impl Engine {
    /// An engine that is asleep. It works once it has [taken in](Self::take_in) its peers, and a thread is in
    /// [`run_backstop`](Self::run_backstop).
    pub(crate) fn new(
        config: &Config,
        directory: Directory,
        network: Network,
        pool: PoolHandle,
        shared_pool: Arc<SharedPool>,
        bell: Arc<Bell>,
    ) -> Self {
        let Directory { me, terms, .. } = directory;
        let state = State {
            me,
            phase: Phase::Running,
            endpoint: Endpoint::new(0, terms.window),
            slots: Slots::new(pool),
            network,
            pace: Pace::new(config.spin),
            crowd: Crowd::alone(me),
            collectives: Collectives::new(Arc::clone(&shared_pool)),
            recovery: Recovery::new(me, terms.founders),
            departed: 0,
        };
        Self {
            state: Lock::new(state),
            turns: AtomicU64::new(0),
            is_awake: AtomicBool::new(false),
            bell,
            directory,
            monitor: Monitor::new(me.index()),
            courier: Default::default(),
            shared_pool,
            proposer: Mutex::new(Proposer::new(me)),
            pending_send_limit: config.pending_send_limit,
            stall_warning: config.stall_warning,
        }
    }

    #[inline(always)]
    fn lock(&self) -> Locked<'_> {
        Locked { guard: self.state.lock(), engine: self }
    }
}

/// The engine's lock, held. Dropping it unlocks, and then does what was left for afterwards.
struct Locked<'a> {
    guard: Guard<'a, State>,
    engine: &'a Engine,
}

impl Locked<'_> {
    /// Drives the engine on a task's behalf, and returns whether anything happened.
    #[inline]
    fn turn(&mut self) -> bool {
        let is_busy = self.move_frames();
        if is_busy && self.collectives.has_tasks() {
            self.work();
            self.settle();
        }
        is_busy
    }

    /// Like [`turn`](Self::turn), but leaves collectives' copies and reductions, which may be a user's code.
    #[inline]
    fn move_frames(&mut self) -> bool {
        self.engine.turns.store(self.engine.turns.load(Relaxed) + 1, Relaxed);
        let is_busy = self.exchange();
        if is_busy && self.slots.abort.is_some() {
            self.engine.bell.ring();
        }
        is_busy
    }

    /// Lets others take the lock while `work` runs.
    fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.guard.unlocked(work)
    }

    /// Starts what a request has left to be sent, and sees to it that somebody goes on with the rest.
    #[inline(always)]
    fn settle(&mut self) {
        if self.has_work() {
            self.start_work();
        }
    }

    fn start_work(&mut self) {
        let state = &mut **self;
        state.flush();
        state.with_inbox(Network::poll_own_frames);
        if self.has_work() {
            self.stay_awake();
        }
    }

    /// Has peers stop ringing, and the backstop look in now and then instead.
    #[inline]
    fn stay_awake(&mut self) {
        if !self.pace.is_awake {
            self.pace.is_awake = true;
            self.engine.is_awake.store(true, Relaxed);
            self.network.wake();
            self.engine.bell.ring();
        }
    }

    /// Has peers ring the backstop from now on, unless there is work to do first.
    fn try_to_sleep(&mut self) -> bool {
        self.dismiss_couriers();
        let can_sleep = !self.has_work() && self.network.sleep();
        if can_sleep {
            self.pace.fall_asleep();
            self.engine.is_awake.store(false, Relaxed);
        } else {
            self.network.wake();
        }
        can_sleep
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.guard
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.guard
    }
}

impl Guarded for State {
    #[inline(always)]
    fn has_deferred(&self) -> bool {
        !self.slots.afterwards.is_empty()
    }

    #[inline(always)]
    fn take_deferred(&mut self) -> impl FnOnce() + use<> {
        let afterwards = std::mem::take(&mut self.slots.afterwards);
        || afterwards.run()
    }
}
