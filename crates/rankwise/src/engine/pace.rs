//! Which of the waiting requests drives the engine.
//!
//! A request that is polled before it has ended may spin on the transports for one short slice. If it is still waiting
//! then, it takes the *baton*: it has its task scheduled again, and until that next poll every other request only leaves
//! its waker. So 10,000 requests in a `join_all` spin as much as one does. Whoever ends with the baton hands it to
//! another waiter, and whoever finds the rank quiet for long enough puts it to sleep, where no baton is needed.
//!
//! A task may be woken and not poll its request again, as when a `select!` took another branch. So the first request to
//! stand by for each baton has its task scheduled too, and takes over if it finds the same baton there. Should both
//! fail, the backstop does.

use std::time::{Duration, Instant};

use rankwise_proto::endpoint::Token;

use super::patience::Patience;
use super::slots::Slots;

/// The longest that one poll spins in vain.
const LONGEST_SLICE: Duration = Duration::from_micros(16);
/// The first slice of a request that is handed the baton. It may have been waiting for long, with other tasks at work.
const SHORTEST_SLICE: Duration = Duration::from_micros(1);
/// A peer is given this long for each byte sent to it, on top of the usual spell, before its answer is slept for.
const PICOSECONDS_PER_BYTE: u64 = 125;
const LONGEST_EXTENSION: Duration = Duration::from_millis(4);

/// A slot's part in the pacing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Waiter {
    /// The round in which it was last polled, or 0 before its first poll.
    round: u64,
    /// Its place in the list of waiters.
    place: Option<u32>,
}

impl Waiter {
    pub(super) fn is_listed(self) -> bool {
        self.place.is_some()
    }
}

#[derive(Clone, Copy, Debug)]
struct Baton {
    holder: Token,
    slice: Duration,
    /// Whether a new request may spin all the same, since no more than one task is known to be ready to run.
    is_loose: bool,
}

/// What a request that has not ended is to do in this poll.
pub(super) enum Role {
    Spin(Duration),
    /// Leave a waker, and have the task scheduled again.
    Deputy,
    /// Leave a waker.
    Bystander,
}

pub(super) struct Pace {
    /// The requests whose tasks would drive if they were woken.
    waiters: Vec<Token>,
    baton: Option<Baton>,
    /// Counts the times that the baton was taken.
    round: u64,
    has_deputy: bool,
    is_spinning: bool,
    pub(super) is_awake: bool,
    /// Whether anything was sent since the last spin, so that an answer may be near.
    has_sent: bool,
    spell: Duration,
    /// The most bytes that one message has carried since the rank last slept.
    longest_send: usize,
    quiet: Duration,
    pub(super) patience: Patience,
}

impl Pace {
    /// `spell` is how long the rank stays awake with nothing happening.
    pub(super) fn new(spell: Duration) -> Self {
        Self {
            waiters: Vec::new(),
            baton: None,
            round: 1,
            has_deputy: false,
            is_spinning: false,
            is_awake: false,
            has_sent: false,
            spell,
            longest_send: 0,
            quiet: Duration::ZERO,
            patience: Patience::default(),
        }
    }

    /// Whether something has just been sent, and no other task is waiting.
    #[inline]
    pub(super) fn expects_answer(&self) -> bool {
        self.has_sent && self.waiters.is_empty()
    }

    /// Says what a request is to do. After [`Role::Spin`], call [`stop_spinning`](Self::stop_spinning).
    #[inline]
    pub(super) fn enter(&mut self, token: Token, waiter: &mut Waiter) -> Role {
        let last_round = std::mem::replace(&mut waiter.round, self.round);
        let is_new = last_round == 0;
        let slice = match self.baton {
            _ if self.is_spinning => return Role::Bystander,
            None if is_new => LONGEST_SLICE,
            None if self.is_awake || self.has_sent => SHORTEST_SLICE,
            None => return Role::Bystander,
            Some(baton) if baton.holder == token || last_round == self.round => baton.slice,
            Some(baton) if baton.is_loose && is_new => LONGEST_SLICE,
            Some(_) if std::mem::replace(&mut self.has_deputy, true) => return Role::Bystander,
            Some(_) => return Role::Deputy,
        };
        if std::mem::take(&mut self.has_sent) || is_new {
            self.quiet = Duration::ZERO;
        }
        self.is_spinning = true;
        Role::Spin(slice)
    }

    #[inline]
    pub(super) fn stop_spinning(&mut self) {
        self.is_spinning = false;
    }

    /// Gives the baton to a request that has spun for `slice`, and has found `woken` other tasks ready to run.
    pub(super) fn take_baton(&mut self, holder: Token, slice: Duration, woken: usize) {
        let slice = if woken > 0 { SHORTEST_SLICE } else { (slice * 2).min(LONGEST_SLICE) };
        self.pass(Baton { holder, slice, is_loose: woken == 1 });
    }

    fn pass(&mut self, baton: Baton) {
        self.baton = Some(baton);
        self.round += 1;
        self.has_deputy = false;
    }

    /// Lists a request that has left its waker.
    #[inline]
    pub(super) fn enlist(&mut self, token: Token, waiter: &mut Waiter) {
        waiter.place.get_or_insert_with(|| {
            self.waiters.push(token);
            self.waiters.len() as u32 - 1
        });
    }

    /// Notes that a request waits no longer, and sees to it that another drives in its place.
    #[inline(always)]
    pub(super) fn leave(&mut self, token: Token, slots: &mut Slots) {
        slots.get(token).waiter.round = 0;
        self.baton.take_if(|baton| baton.holder == token);
        if !self.waiters.is_empty() {
            self.hand_over(token, slots);
        }
    }

    fn hand_over(&mut self, token: Token, slots: &mut Slots) {
        self.delist(token, slots);
        while self.baton.is_none()
            && self.is_awake
            && !self.is_spinning
            && let Some(&holder) = self.waiters.last()
        {
            self.delist(holder, slots);
            // One with no waker has ended, and its task may never look.
            if let Some(waker) = slots.get(holder).waker.clone() {
                slots.afterwards.wakers.push(waker);
                self.pass(Baton { holder, slice: SHORTEST_SLICE, is_loose: true });
            }
        }
    }

    #[inline]
    fn delist(&mut self, token: Token, slots: &mut Slots) {
        let Some(place) = slots.get(token).waiter.place.take() else { return };
        self.waiters.swap_remove(place as usize);
        if let Some(&moved) = self.waiters.get(place as usize) {
            slots.get(moved).waiter.place = Some(place);
        }
    }

    #[inline]
    pub(super) fn note_small_send(&mut self) {
        self.has_sent = true;
    }

    #[inline]
    pub(super) fn note_send(&mut self, bytes: usize) {
        self.has_sent = true;
        self.longest_send = self.longest_send.max(bytes);
    }

    #[inline]
    pub(super) fn note_activity(&mut self) {
        self.quiet = Duration::ZERO;
    }

    /// Notes time spent spinning in vain, and returns whether it is time to sleep.
    pub(super) fn note_quiet(&mut self, time: Duration) -> bool {
        self.quiet += time;
        self.quiet.checked_sub(self.spell).is_some_and(|beyond| beyond >= self.extension())
    }

    fn extension(&self) -> Duration {
        let reading = (self.longest_send as u64).saturating_mul(PICOSECONDS_PER_BYTE) / 1000;
        Duration::from_nanos(reading).min(LONGEST_EXTENSION).min(self.spell.saturating_mul(20))
    }

    pub(super) fn fall_asleep(&mut self) {
        self.is_awake = false;
        self.baton = None;
        self.longest_send = 0;
    }
}

/// Measures a slice. The clock is first read only once the wait has proved long enough for that not to matter.
#[derive(Default)]
pub(super) struct Stopwatch {
    times: Option<(Instant, Instant)>,
}

impl Stopwatch {
    /// The time since the first lap, and since the last.
    pub(super) fn lap(&mut self) -> (Duration, Duration) {
        let now = Instant::now();
        let (first, last) = self.times.get_or_insert((now, now));
        (now - *first, now - std::mem::replace(last, now))
    }
}
