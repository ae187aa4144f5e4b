//! What a task does in the engine while it waits: drive it, stand by, or put the rank to sleep.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use rankwise_proto::endpoint::{Arrival, Token};

use super::body::{Body, Stored, Words};
use super::crowd::give_way;
use super::pace::{Role, Stopwatch};
use super::slots::{Finished, Operation, Outcome};
use super::{Content, Delivery, Engine, Locked};

/// How many empty turns pass between two looks at the clock.
const TURNS_PER_LAP: u32 = 32;
/// The longest that one poll goes on while frames are flowing.
const BUSY_SLICE: Duration = Duration::from_micros(100);
/// What the two turns of a lap count for where ranks outnumber cores. Their real time is mostly other ranks'.
const CROWDED_LAP: Duration = Duration::from_micros(2);

/// Why a request has stopped driving without having ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pause {
    /// It will be woken.
    Parked,
    /// Other tasks are ready: run them, and poll again.
    Turn,
    /// Its slice is over: let timers, sockets and other threads have their turn as well, and poll again.
    Breath,
}

/// How a request has ended, as far as one can tell without taking its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It is a receive whose message is of the right type, and is where it belongs.
    Delivered,
    Other,
}

impl Pause {
    /// Arranges the next poll.
    pub(crate) fn schedule(self, context: &mut Context<'_>) {
        match self {
            Self::Parked => {}
            Self::Turn => context.waker().wake_by_ref(),
            Self::Breath => {
                // A rank's threads often share one core, and the kernel would let this one run on for milliseconds.
                std::thread::yield_now();
                // Unlike a plain wake, this has tokio look at its timers and sockets first.
                let _ = pin!(tokio::task::yield_now()).poll(context);
            }
        }
    }
}

impl Engine {
    /// Returns `Ok` if a request has ended, and otherwise only leaves the waker.
    #[inline]
    pub(crate) fn check(&self, token: Token, waker: &Waker) -> Result<Ending, Pause> {
        let mut state = self.lock();
        if state.slots.get(token).outcome.is_some() {
            if let Some(Outcome::Received(Arrival { source, .. }, _)) =
                state.slots.get(token).outcome
            {
                state.network.expect_answer(source);
            }
            return Ok(state.end(token));
        }
        state.slots.register(token, waker);
        Err(Pause::Parked)
    }

    /// Takes the message of a receive if it has ended as [`Ending::Delivered`], in the form that `take` gives it.
    ///
    /// `take` runs under the lock. If it gives anything, it has to leave a body that owns nothing.
    #[inline(always)]
    pub(crate) fn take_if_delivered<R>(
        &self,
        token: Token,
        take: impl FnOnce(&Arrival, &mut Body) -> Option<R>,
    ) -> Option<(Arrival, R)> {
        let mut locked = self.lock();
        let state = &mut *locked;
        let slot = state.slots.get(token);
        let (true, Some(Outcome::Received(arrival, body))) =
            (slot.is_delivered(), &mut slot.outcome)
        else {
            return None;
        };
        let taken = (*arrival, take(arrival, body)?);
        state.pace.leave(token, &mut state.slots);
        state.slots.vacate_plain(token);
        Some(taken)
    }

    /// Like [`take_if_delivered`](Self::take_if_delivered) for a message that is held inline, whose few words then pass
    /// in registers.
    #[inline(always)]
    pub(crate) fn take_if_inline(
        &self,
        token: Token,
        element: u64,
        size: usize,
    ) -> Option<(Arrival, Words)> {
        let mut locked = self.lock();
        let state = &mut *locked;
        let slot = state.slots.get(token);
        let Some(Outcome::Received(arrival, Body::Stored(Stored::Inline(words)))) = slot.outcome
        else {
            return None;
        };
        if arrival.envelope.element != element || !arrival.length.is_multiple_of(size) {
            return None;
        }
        state.pace.leave(token, &mut state.slots);
        state.slots.vacate_plain(token);
        Some((arrival, words))
    }

    /// Takes the result of a request that has ended.
    #[inline(always)]
    pub(crate) fn take(&self, token: Token) -> Finished {
        self.lock().slots.vacate(token)
    }

    /// Like [`take_if_inline`](Self::take_if_inline), for the result of a collective. It gives its length too.
    #[inline(always)]
    pub(crate) fn take_inline_delivery(&self, token: Token) -> Option<(Words, usize)> {
        let mut locked = self.lock();
        let state = &mut *locked;
        let Some(Outcome::Collective(Delivery::One(Content::Inline([a, b, c, d], length)))) =
            state.slots.get(token).outcome
        else {
            return None;
        };
        state.pace.leave(token, &mut state.slots);
        state.slots.vacate_plain(token);
        Some(([a, b, c, d], length))
    }

    /// Returns `Ok` if a request has ended, after driving the engine for a while if it is that request's turn.
    #[inline]
    pub(crate) fn wait(&self, token: Token, waker: &Waker) -> Result<Ending, Pause> {
        self.wait_claiming(token, waker, &mut |_| false)
    }

    /// Like [`wait`](Self::wait), with a `claim` as for [`drive`](Self::drive).
    pub(crate) fn wait_claiming(
        &self,
        token: Token,
        waker: &Waker,
        claim: &mut dyn FnMut(&Waker) -> bool,
    ) -> Result<Ending, Pause> {
        // Declared first, so that it is dropped after the lock is released.
        let _former;
        let mut state = self.lock();
        if state.slots.get(token).outcome.is_some() {
            return Ok(state.end(token));
        }
        let inner = &mut *state;
        let holds_off =
            inner.pace.expects_answer() && inner.slots.unseen == 0 && !inner.crowd.is_dense();
        let slice = match inner.pace.enter(token, &mut inner.slots.get(token).waiter) {
            Role::Spin(slice) => slice,
            Role::Deputy => return Err(state.stand_by(token, waker, Pause::Turn)),
            Role::Bystander => return Err(state.stand_by(token, waker, Pause::Parked)),
        };
        // With its waker out of the slot, the request's own end wakes nobody.
        _former = state.slots.get(token).waker.take();
        if holds_off {
            state.pace.patience.hold_off();
        }
        self.spin(state, token, slice, holds_off).map_err(|(mut state, pause)| {
            state.slots.afterwards.leave_out(claim);
            state.stand_by(token, waker, pause)
        })
    }

    /// Keeps the lock if the request has not ended.
    #[inline(always)]
    fn spin<'a>(
        &'a self,
        mut state: Locked<'a>,
        token: Token,
        slice: Duration,
        has_held_off: bool,
    ) -> Result<Ending, (Locked<'a>, Pause)> {
        let (mut stopwatch, mut empty_turns, mut limit) = (Stopwatch::default(), 0, slice);
        let unexpected = state.endpoint.unexpected_count();
        let mut ready;
        let mut misses = 0;
        let pause = loop {
            state.stay_awake();
            let is_busy = state.turn();
            if state.slots.get(token).outcome.is_some() {
                state.pace.stop_spinning();
                if has_held_off {
                    let is_eager = state.pace.patience.learn(misses);
                    state.network.look_on_sending(is_eager);
                }
                return Ok(state.end(token));
            }
            misses += u32::from(!is_busy);
            // A message that no receive takes is most likely for a task that is ready to run.
            // A request that has ended unseen may be another branch of this very task's `select!`.
            ready = state.slots.afterwards.wakers.len()
                + std::mem::take(&mut state.slots.unseen).min(1)
                + 2 * state.endpoint.unexpected_count().saturating_sub(unexpected);
            if ready > 0 {
                break Pause::Turn;
            }
            if is_busy {
                limit = BUSY_SLICE;
            }
            let is_crowded = state.crowd.is_dense();
            empty_turns += if is_busy || is_crowded { TURNS_PER_LAP / 2 } else { 1 };
            if empty_turns >= TURNS_PER_LAP {
                empty_turns = 0;
                let (total, lap) = stopwatch.lap();
                let lap = if is_crowded { CROWDED_LAP } else { lap };
                if !is_busy && state.pace.note_quiet(lap) && state.try_to_sleep() {
                    break Pause::Parked;
                }
                if total >= if is_crowded { BUSY_SLICE } else { limit } {
                    break Pause::Breath;
                }
            }
            // Other threads post their requests here.
            if is_crowded && !is_busy {
                let home = state.crowd.home();
                drop(state);
                give_way(home);
            } else {
                drop(state);
                std::hint::spin_loop();
            }
            state = self.lock();
        };
        state.pace.stop_spinning();
        if pause != Pause::Parked {
            state.pace.take_baton(token, slice, ready);
        }
        Err((state, pause))
    }

    /// Drives the engine once. Of the wakers that this is to wake, it drops those that `claim` accepts.
    ///
    /// Both happen under the lock, so the caller has to own another copy of any waker that it claims.
    pub(crate) fn drive(&self, claim: &mut dyn FnMut(&Waker) -> bool) {
        let mut state = self.lock();
        state.stay_awake();
        state.turn();
        state.slots.afterwards.leave_out(claim);
    }

    /// Makes a slot that never ends, in whose name a task can [`wait`](Self::wait) for whatever else does.
    pub(crate) fn watch(&self) -> Token {
        self.lock().slots.open(Operation::Watch)
    }

    /// Notes that the task of a [`watch`](Self::watch) has stopped waiting.
    pub(crate) fn rest(&self, token: Token) {
        let state = &mut *self.lock();
        state.pace.leave(token, &mut state.slots);
    }
}

impl Locked<'_> {
    #[inline(always)]
    fn end(&mut self, token: Token) -> Ending {
        let state = &mut **self;
        state.pace.leave(token, &mut state.slots);
        if state.slots.get(token).is_delivered() { Ending::Delivered } else { Ending::Other }
    }

    fn stand_by(&mut self, token: Token, waker: &Waker, pause: Pause) -> Pause {
        let state = &mut **self;
        state.slots.register(token, waker);
        state.pace.enlist(token, &mut state.slots.get(token).waiter);
        pause
    }
}
