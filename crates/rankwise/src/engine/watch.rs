//! The engine's side of [`observe`](crate::observe): counting, and listing what is pending.
//!
//! The hot path reads no clock. A request is stamped with the time of the backstop's last round,
//! and a round comes at least once a second.

use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rankwise_proto::PeerId;
use rankwise_proto::endpoint::Failure;

use super::Engine;
use super::collective::Delivery;
use super::slots::{Afterwards, Operation, Outcome, Slot};
use super::state::State;
use crate::hooks::{Event, Events};
use crate::observe::trace::Conclusion;
use crate::observe::{self, Counters, Pending, Watched};
use crate::runtime::warn;

/// How many stalled operations one warning lists. It counts the rest.
const MOST_LISTED: usize = 16;

/// Milliseconds since the engine was made.
pub(super) type Stamp = u64;

/// What is kept behind the engine's lock.
#[derive(Default)]
pub(super) struct Watch {
    counters: Counters,
    pub(super) clock: Stamp,
    pub(super) events: Arc<Events>,
}

impl Watch {
    #[inline]
    pub(super) fn count_received(&mut self, bytes: usize) {
        self.counters.messages_received += 1;
        self.counters.bytes_received += bytes as u64;
    }

    #[inline]
    pub(super) fn count_sent(&mut self, bytes: usize) {
        self.counters.messages_sent += 1;
        self.counters.bytes_sent += bytes as u64;
    }

    #[inline(always)]
    pub(super) fn count(&mut self, operation: &Operation, outcome: &Outcome) {
        match (operation, outcome) {
            (_, Outcome::Received(arrival, _)) => self.count_received(arrival.length),
            (Operation::Send { length, .. }, Outcome::Sent(_, Ok(()))) => self.count_sent(*length),
            (_, Outcome::Failed(failure) | Outcome::Sent(_, Err(failure))) => {
                self.counters.failures += u64::from(*failure != Failure::Cancelled);
            }
            (_, Outcome::Collective(Delivery::Failed(_))) => self.counters.failures += 1,
            _ => {}
        }
    }

    /// A message that was counted as received is offered again.
    pub(super) fn count_restored(&mut self, bytes: usize) {
        self.counters.messages_received -= 1;
        self.counters.bytes_received -= bytes as u64;
    }
}

impl Operation {
    /// Of anything but a watch or a collective.
    pub(super) fn describe(&self) -> observe::Operation {
        match *self {
            Self::Send { peer, context, tag, length } => {
                observe::Operation::Send { destination: peer.index(), context, tag, bytes: length }
            }
            Self::Receive { pattern, .. } => {
                let source = pattern.source.map(PeerId::index);
                observe::Operation::Receive { source, context: pattern.context, tag: pattern.tag }
            }
            Self::Probe { pattern } => {
                let source = pattern.source.map(PeerId::index);
                observe::Operation::Probe { source, context: pattern.context, tag: pattern.tag }
            }
            Self::Agreement { topic } => observe::Operation::Collective {
                name: "agreement".into(),
                context: topic.context,
                tag: topic.number,
                bytes: 0,
                details: format!("agreement {} of its communicator", topic.number),
            },
            Self::Watch | Self::Collective { .. } => unreachable!("its slot does not say enough"),
        }
    }
}

impl Afterwards {
    #[cold]
    pub(super) fn conclude(&mut self, mut watched: Box<Watched>, outcome: &Outcome) {
        watched.conclude(match outcome {
            Outcome::Collective(Delivery::Failed(_)) => Conclusion::Other("failed".into()),
            Outcome::Sent(_, Ok(())) | Outcome::Collective(_) | Outcome::Agreed(_) => {
                Conclusion::Done
            }
            Outcome::Received(arrival, _) | Outcome::Probed(arrival) => Conclusion::Received {
                source: arrival.source.index(),
                tag: arrival.envelope.tag,
                bytes: arrival.length,
                arrival: arrival.order(),
            },
            Outcome::Sent(_, Err(failure)) | Outcome::Failed(failure) => match failure {
                Failure::Cancelled => Conclusion::Cancelled,
                Failure::Departed(peer, how) => {
                    Conclusion::Other(format!("rank {} {how}", peer.index()))
                }
                Failure::NoRoom(_) | Failure::NoMemory(_) => {
                    Conclusion::Other("out of memory".into())
                }
                Failure::Discarded(_) => Conclusion::Other("discarded".into()),
                Failure::Unreadable(_) => Conclusion::Other("unreadable".into()),
                Failure::Revoked => Conclusion::Other("revoked".into()),
                Failure::Closed => Conclusion::Other("shut down".into()),
            },
        });
        self.discard(watched);
    }
}

impl Slot {
    fn is_awaited(&self) -> bool {
        self.outcome.is_none()
            && self.errand.is_none()
            && match self.operation {
                // A dropped send still holds up the shutdown.
                Operation::Send { .. } => true,
                Operation::Watch | Operation::Collective { .. } => false,
                _ => !self.is_orphan,
            }
    }
}

impl State {
    /// Queues the news of a departure for the hooks.
    pub(super) fn announce(&mut self, peer: PeerId) {
        if let Some(departure) = self.endpoint.departure(peer).cloned() {
            let waker = self.slots.watch.events.push(Event::Gone { rank: peer.index(), departure });
            self.slots.afterwards.wakers.extend(waker);
        }
    }

    /// The pending operations that were posted within `stamps`, in no order.
    fn pending(&self, stamps: std::ops::Range<Stamp>) -> Vec<Pending> {
        let slots = self.slots.iter().map(|(_, slot)| slot);
        let slots = slots.filter(|slot| stamps.contains(&slot.posted) && slot.is_awaited());
        let describe = |slot: &Slot| {
            let operation = slot.operation.describe();
            let age = Duration::from_millis(self.slots.watch.clock - slot.posted);
            let waits_for = match slot.operation {
                Operation::Agreement { topic } => {
                    self.awaited_in(topic).into_iter().map(PeerId::index).collect()
                }
                _ => operation.peer().into_iter().collect(),
            };
            Pending { waits_for, operation, age }
        };
        slots.map(describe).chain(self.pending_collectives(stamps.clone())).collect()
    }
}

impl Engine {
    /// What follows a new request, if anything does. It may run a subscriber, so call it before taking the lock.
    #[inline]
    pub(super) fn follow(&self, operation: impl FnOnce() -> Operation) -> Option<Box<Watched>> {
        self.monitor.request(|| operation().describe())
    }

    pub(crate) fn counters(&self) -> Counters {
        let state = self.lock();
        Counters {
            pending_sends: state.endpoint.pending_sends(),
            unexpected_bytes: state.endpoint.held(),
            ranks_gone: state.departed,
            ..state.slots.watch.counters
        }
    }

    pub(crate) fn pending(&self) -> Vec<Pending> {
        let mut pending = self.lock().pending(0..Stamp::MAX);
        rankwise_proto::sort_by_key(&mut pending, |pending| std::cmp::Reverse(pending.age));
        pending
    }

    pub(crate) fn events(&self) -> Arc<Events> {
        Arc::clone(&self.lock().slots.watch.events)
    }
}

/// The backstop's rounds, in which it moves the clock on, tidies up after collectives and warns of stalls.
pub(super) struct Rounds {
    start: Instant,
    stall: Duration,
    pub(super) next: Instant,
    /// Whatever was posted before this has had its warning.
    warned: Stamp,
}

impl Rounds {
    pub(super) fn new(stall: Duration) -> Self {
        let start = Instant::now();
        Self { start, stall, next: start, warned: 0 }
    }

    pub(super) fn make(&mut self, engine: &Engine, now: Instant) {
        if now < self.next {
            return;
        }
        let period = (self.stall / 8).clamp(Duration::from_millis(5), Duration::from_secs(1));
        self.next = now + period;
        let stamp = |time: Duration| time.as_millis() as Stamp;

        let mut state = engine.lock();
        state.slots.watch.clock = stamp(now - self.start);
        state.sweep_collectives();
        state.settle();
        // A stamp may be a period older than its request.
        let stalled_before = state.slots.watch.clock.saturating_sub(stamp(self.stall + period));
        // Looking costs time under the lock, in proportion to what is pending.
        if stalled_before <= self.warned + stamp(self.stall / 8) {
            return;
        }
        let stalled = state.pending(self.warned..stalled_before);
        self.warned = stalled_before;
        state.slots.watch.counters.stalls += stalled.len() as u64;
        let rank = state.me.index();
        drop(state);

        if !stalled.is_empty() {
            let limit = humantime::format_duration(self.stall);
            let mut message = format!("rank {rank} has waited more than {limit} for:");
            for pending in stalled.iter().take(MOST_LISTED) {
                let _ =
                    write!(message, "\n  {}", Pending { age: Duration::ZERO, ..pending.clone() });
            }
            if stalled.len() > MOST_LISTED {
                let _ = write!(message, "\n  and {} more", stalled.len() - MOST_LISTED);
            }
            warn(message);
        }
    }
}
