//! The engine's part in messages whose payload lies on a device: it matches them, and carries what
//! the [`transfer`](crate::transfer) tasks of the two ends say to each other.

use std::sync::{Arc, Weak};

use rankwise_proto::context::ASIDE;
use rankwise_proto::endpoint::{Arrival, Detached, Failure, Owner, Send, Token};
use rankwise_proto::frame::Envelope;
use rankwise_proto::{Pattern, PeerId};
use rustc_hash::FxHashMap;
use tokio::sync::mpsc::UnboundedSender;

use super::slots::{Operation, Slots};
use super::{Body, Engine, Held, Outcome, Parcel, Phase, Sink};
use crate::transfer::Fetch;

/// Who fetches detached messages.
#[derive(Default)]
pub(super) struct Fetchers {
    engine: Weak<Engine>,
    /// By token, the receives into a device. Each fetches for itself.
    claimants: FxHashMap<Token, UnboundedSender<Fetch>>,
}

impl Slots {
    /// Has a message fetched once the engine is unlocked.
    #[cold]
    pub(super) fn order_fetch(&mut self, receive: Token, message: Detached) -> Result<(), Failure> {
        let engine = self.fetchers.engine.upgrade().ok_or(Failure::Closed)?;
        if let Some(claimant) = self.fetchers.claimants.get(&receive).cloned() {
            self.afterwards.add(move || drop(claimant.send(Fetch::new(engine, message, None))));
        } else {
            let room = self.reserve(receive, &message.arrival)?;
            self.afterwards.discard(Fetch::new(engine, message, room));
        }
        Ok(())
    }
}

impl Engine {
    pub(crate) fn enable_fetching(self: &Arc<Self>) {
        self.lock().slots.fetchers.engine = Arc::downgrade(self);
    }

    /// Posts a receive that is given any detached message that it matches, until it is
    /// [unclaimed](Self::unclaim).
    #[cfg(feature = "cuda")]
    pub(crate) fn claim(
        &self,
        (pattern, element): (Pattern, u64),
        group: &Arc<crate::comm::Group>,
        claimant: UnboundedSender<Fetch>,
    ) -> Token {
        self.listen(
            || Operation::Receive { pattern, element },
            None,
            Some(group),
            |slots, token| {
                slots.fetchers.claimants.insert(token, claimant);
            },
        )
    }

    /// It has to come before the token is given up.
    #[cfg(feature = "cuda")]
    pub(crate) fn unclaim(&self, token: Token) {
        let claimant = self.lock().slots.fetchers.claimants.remove(&token);
        drop(claimant);
    }

    /// Room for a message that can no longer be left with its sender.
    pub(crate) fn room_for(&self, arrival: &Arrival) -> Option<Body> {
        self.lock().slots.room(None, arrival)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn is_closed(&self) -> bool {
        self.lock().phase == Phase::Closed
    }

    pub(crate) fn has_departed(&self, peer: PeerId) -> bool {
        self.lock().endpoint.departure(peer).is_some()
    }

    /// Lets the sender of a detached message complete.
    pub(crate) fn dismiss(&self, message: &Detached) {
        let mut state = self.lock();
        if state.phase != Phase::Closed {
            state.endpoint.dismiss(message);
            state.settle();
        }
    }

    /// Ends the arrival of a detached message.
    pub(crate) fn fetched(&self, message: Detached, outcome: Result<Body, Failure>) {
        let mut locked = self.lock();
        let state = &mut *locked;
        if state.phase == Phase::Closed {
            return state.slots.afterwards.discard(outcome);
        }
        if let Some(wildcard) = state.endpoint.fetched(&mut state.slots, message, outcome)
            && let Some(senders) = state.slots.get(wildcard).senders.clone()
            && let Some(failure) = state.desertion(&senders)
        {
            state.endpoint.cancel(&mut state.slots, wildcard, failure);
        }
        locked.settle();
    }

    /// Sends a part of a transfer. Unlike a user's message it is neither counted nor limited, and
    /// can be sent while the rank is leaving.
    pub(crate) fn send_aside(&self, peer: PeerId, tag: u64, source: Parcel) -> Token {
        let mut locked = self.lock();
        let state = &mut *locked;
        let token = state.slots.open(Operation::Watch);
        if state.phase == Phase::Closed {
            state.slots.sent(token, source, Err(Failure::Closed));
        } else {
            let envelope = Envelope { context: ASIDE, tag, element: 0 };
            let send = Send { peer, envelope, source, synchronous: false };
            state.endpoint.send(&mut state.slots, token, send);
            locked.settle();
        }
        token
    }

    /// Receives a part of a transfer. Only one that brings a buffer shows as pending.
    pub(crate) fn receive_aside(
        &self,
        peer: PeerId,
        tag: u64,
        sink: Option<Box<dyn Sink>>,
    ) -> Token {
        let pattern = Pattern { context: ASIDE, source: Some(peer), tag: Some(tag) };
        let landing = Operation::Receive { pattern, element: 0 };
        let sink = sink.map(Held::sink);
        let mut locked = self.lock();
        let state = &mut *locked;
        let token = state.slots.open(if sink.is_some() { landing } else { Operation::Watch });
        state.slots.get(token).sink = sink;
        if state.phase == Phase::Closed {
            state.slots.failed(token, Failure::Closed);
        } else {
            state.endpoint.receive(&mut state.slots, token, pattern);
            locked.settle();
        }
        token
    }

    /// Takes the outcome of a part of a transfer.
    pub(crate) fn take_aside(&self, token: Token) -> Outcome {
        let mut state = self.lock();
        let finished = state.slots.vacate(token);
        if let Outcome::Received(arrival, _) = &finished.outcome {
            state.slots.watch.count_restored(arrival.length);
        }
        drop(state);
        finished.outcome
    }
}
