//! The thread that drives the engine when no task does, and that sees it through its shutdown.
//!
//! While the rank is awake the thread only looks, once a tick and without the lock, whether tasks have been driving. If
//! they have not, it finishes what there is to do and puts the rank to sleep. From then on it does not tick: it waits
//! for the transports' descriptors and deadlines.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rankwise_transport::wait_readable;
use rustix::event::{EventfdFlags, eventfd};
use smallvec::SmallVec;

use super::recovery::relays;
use super::watch::Rounds;
use super::{Engine, Locked, Phase, ShutdownReport};

const TICK: Duration = Duration::from_millis(1);
/// Where ranks outnumber cores, each core has the ticks of several, and a rank that computes waits for its turn anyway.
const CROWDED_TICK: Duration = Duration::from_millis(4);
/// How long the thread polls for the next frame of a transfer before it sleeps again.
const LINGER: Duration = Duration::from_micros(20);
/// How long the transports have to say goodbye, on top of the time for pending sends.
const FAREWELL: Duration = Duration::from_secs(2);
/// How long an abort has to reach the next peers.
const ABORT_TIME: Duration = Duration::from_millis(250);

/// Wakes the backstop.
#[derive(Debug)]
pub(crate) struct Bell(OwnedFd);

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    #[cold]
    pub(crate) fn ring(&self) {
        // It fails only if it has been rung 2^64 times unanswered.
        let _ = rustix::io::write(self, &1_u64.to_ne_bytes());
    }

    fn answer(&self) {
        // It fails only if it has not been rung.
        let _ = rustix::io::read(self, &mut [0; 8]);
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Engine {
    /// The descriptors that [`run_backstop`](Self::run_backstop) needs.
    pub(crate) fn descriptors(&self) -> io::Result<Vec<OwnedFd>> {
        self.lock().network.descriptors()
    }

    /// Serves as the backstop until the engine is closed.
    pub(crate) fn run_backstop(&self, mut transports: Vec<OwnedFd>) -> ShutdownReport {
        // When the transports want to be served, and when tasks' turns are next counted.
        let (mut service, mut tick) = (Some(Instant::now()), None);
        let (mut turns, mut period, mut rounds) = (0, TICK, Rounds::new(self.stall_warning));
        loop {
            let descriptors: SmallVec<[_; 3]> =
                [self.bell.as_fd()].into_iter().chain(transports.iter().map(AsFd::as_fd)).collect();
            let ready = wait_readable(
                &descriptors,
                service.into_iter().chain(tick).chain([rounds.next]).min(),
            )
            .unwrap_or(None);
            drop(descriptors);
            if ready == Some(0) {
                self.bell.answer();
            }
            let now = Instant::now();
            rounds.make(self, now);
            let is_neglected = tick.take_if(|tick| now >= *tick).is_some() && {
                let seen = std::mem::replace(&mut turns, self.turns.load(Relaxed));
                seen == turns
            };
            if ready.is_some() || is_neglected || service.is_some_and(|service| now >= service) {
                let mut state = self.lock();
                transports.extend(state.network.new_descriptor.take());
                service = state.service(now);
                state.settle();
                period = if state.crowd.is_dense() { CROWDED_TICK } else { TICK };
                if let Some(code) = state.slots.abort {
                    drop(state);
                    self.announce_abort(code);
                    std::process::exit(code);
                }
                if let Phase::Leaving(deadline) = state.phase {
                    state.go_on_leaving(now, deadline);
                    service = Some(now + TICK);
                }
                if state.phase == Phase::Closed {
                    return std::mem::take(&mut state.slots.report);
                }
                if (is_neglected || !state.pace.is_awake) && !self.take_over(state, now + TICK) {
                    service = Some(now);
                }
            }
            if !self.is_awake.load(Relaxed) {
                tick = None;
            } else if tick.is_none() {
                turns = self.turns.load(Relaxed);
                tick = Some(now + period);
            }
        }
    }

    /// Drives until the rank is asleep or a task has taken over. Returns `false` if the thread should come back at once.
    fn take_over<'a>(&'a self, mut state: Locked<'a>, until: Instant) -> bool {
        let mut linger_until = None;
        state.pace.fall_asleep();
        self.is_awake.store(false, Relaxed);
        loop {
            let is_busy = state.exchange();
            state.work();
            let now = Instant::now();
            if !state.slots.afterwards.wakers.is_empty() || state.crowd.is_dense() {
                // Whoever is woken may need this core.
                linger_until = None;
            } else if is_busy {
                linger_until = Some(now + LINGER);
            }
            if state.slots.abort.is_some() || now >= until {
                return false;
            }
            if !is_busy && linger_until.is_none_or(|end| now >= end) && state.try_to_sleep() {
                return true;
            }
            drop(state);
            std::hint::spin_loop();
            state = self.lock();
            if state.pace.is_awake {
                return true;
            }
        }
    }

    /// Refuses new requests, and has the backstop close the engine once the pending sends have ended or `time` is up.
    pub(crate) fn start_leaving(&self, time: Duration) {
        let mut state = self.lock();
        if state.phase == Phase::Running {
            state.phase = Phase::Leaving(Instant::now() + time);
            self.bell.ring();
        }
    }

    /// Closes the engine at once. Peers that have not heard otherwise see a crash.
    pub(crate) fn close(&self) {
        self.lock().close();
        self.bell.ring();
    }

    /// Tells the peers at distances 1, 2, 4 and so on that the job is ending. Each does the same, and exits.
    ///
    /// The engine stays locked for good, so the caller has to exit.
    pub(crate) fn announce_abort(&self, code: i32) {
        let deadline = Instant::now() + ABORT_TIME;
        let mut state = self.lock();
        if state.phase == Phase::Closed {
            return;
        }
        for peer in relays(&state.present().collect::<Vec<_>>(), state.me) {
            state.endpoint.abort(peer, code);
        }
        // The lock is kept, so that no task sees a peer go and exits with another status.
        loop {
            let now = Instant::now();
            state.service(now);
            let is_busy = state.exchange();
            if now >= deadline || !is_busy && !state.endpoint.has_unsent() {
                return std::mem::forget(state);
            }
            std::thread::sleep(TICK / 4);
        }
    }
}

impl Locked<'_> {
    fn go_on_leaving(&mut self, now: Instant, deadline: Instant) {
        if !self.collectives.is_idle() && now < deadline {
            return;
        }
        self.say_last_words();
        self.dismiss_couriers();
        self.endpoint.start_leaving();
        self.exchange();
        self.slots.is_overdue = now >= deadline;
        let has_drained = self.endpoint.pending_sends() == 0 || self.slots.is_overdue;
        if has_drained && (self.network.leave() || now >= deadline + FAREWELL) {
            self.close();
        }
    }
}
