//! Posting requests, and taking them back.

use std::sync::Arc;

use rankwise_proto::endpoint::{Arrival, Failure, Owner, Send, Token};
use rankwise_proto::frame::Envelope;
use rankwise_proto::{Pattern, PeerId};

use super::body::{Body, Parcel, Sink};
use super::collective::Port;
use super::slots::{Operation, Outcome, Slots};
use super::{Engine, Held, Locked, Phase};
use crate::Error;
use crate::comm::Group;

/// A send behind others drives the engine once for each this many of its bytes, and so many times at most.
const BYTES_PER_TURN: usize = 64 << 10;
const MOST_TURNS: usize = 4;

/// Where a message goes, and what it holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub(crate) peer: PeerId,
    pub(crate) envelope: Envelope,
    pub(crate) element_name: &'static str,
}

impl Engine {
    /// Sends a small message at once and with no request, if nothing stands in its way.
    pub(crate) fn try_send(&self, label: &Label, bytes: &[u8]) -> bool {
        self.send_at_once(
            label,
            #[inline(always)]
            |port| port.try_send(label.peer, label.envelope, bytes),
        )
    }

    /// Like [`try_send`](Self::try_send), for a message that can travel by reference. That leaves the parcel empty.
    pub(crate) fn try_lend(&self, label: &Label, parcel: &mut Parcel) -> bool {
        self.send_at_once(label, |port| port.try_lend(label.peer, label.envelope, parcel))
    }

    #[inline(always)]
    fn send_at_once(&self, label: &Label, send: impl FnOnce(&mut Port<'_>) -> bool) -> bool {
        if self.monitor.follows_requests() {
            return false;
        }
        let mut locked = self.lock();
        if locked.phase != Phase::Running {
            return false;
        }
        locked.endpoint.name_element(label.peer, label.envelope.element, label.element_name);
        let sent = send(&mut locked.port());
        locked.settle();
        sent
    }

    pub(crate) fn send(
        &self,
        label: &Label,
        parcel: Parcel,
        synchronous: bool,
    ) -> Result<Token, (Box<Error>, Parcel)> {
        let (Label { peer, envelope, element_name }, length) = (*label, parcel.len());
        let operation =
            || Operation::Send { peer, context: envelope.context, tag: envelope.tag, length };
        let watched = self.follow(operation);
        let mut locked = self.lock();
        if locked.endpoint.pending_sends() >= self.pending_send_limit {
            locked.turn();
        }
        let state = &mut *locked;
        if state.phase != Phase::Running {
            return Err((Error::ShutDown.into(), parcel));
        }
        if state.endpoint.pending_sends() >= self.pending_send_limit {
            return Err((Error::TooManySends { limit: self.pending_send_limit }.into(), parcel));
        }
        let token = state.slots.open(operation());
        state.slots.get(token).watched = watched;
        state.endpoint.name_element(peer, envelope.element, element_name);
        state.endpoint.send(
            &mut state.slots,
            token,
            Send { peer, envelope, source: parcel, synchronous },
        );
        state.pace.note_send(length);
        if state.endpoint.pending_sends() > 1 {
            // A task that posts a series of long sends would otherwise leave their receiver idle until it waits.
            for _ in 0..(length / BYTES_PER_TURN).min(MOST_TURNS) {
                if !locked.move_frames() {
                    break;
                }
            }
        }
        locked.settle();
        Ok(token)
    }

    /// Posts a receive of elements with the id `element`. `group` is who could send to it.
    #[inline(always)]
    pub(crate) fn receive(
        &self,
        Pattern { context, source, tag }: Pattern,
        element: u64,
        sink: Option<Box<dyn Sink>>,
        group: &Arc<Group>,
    ) -> Token {
        match (sink, source, tag) {
            (None, Some(source), Some(tag)) => self.receive_exactly(context, source, tag, element),
            (Some(sink), Some(source), Some(tag)) => {
                self.receive_exactly_into(context, source, tag, element, sink)
            }
            (sink, ..) => {
                let pattern = Pattern { context, source, tag };
                self.listen_for_any(Operation::Receive { pattern, element }, sink, group)
            }
        }
    }

    /// The two commonest receives are compiled apart from the others, and get their patterns in registers.
    #[inline(never)]
    fn receive_exactly(&self, context: u64, source: PeerId, tag: u64, element: u64) -> Token {
        let pattern = move || Pattern { context, source: Some(source), tag: Some(tag) };
        self.listen(
            move || Operation::Receive { pattern: pattern(), element },
            None,
            None,
            |_, _| {},
        )
    }

    #[inline(never)]
    fn receive_exactly_into(
        &self,
        context: u64,
        source: PeerId,
        tag: u64,
        element: u64,
        sink: Box<dyn Sink>,
    ) -> Token {
        let pattern = move || Pattern { context, source: Some(source), tag: Some(tag) };
        self.listen(
            move || Operation::Receive { pattern: pattern(), element },
            Some(sink),
            None,
            |_, _| {},
        )
    }

    #[inline(never)]
    fn listen_for_any(
        &self,
        operation: Operation,
        sink: Option<Box<dyn Sink>>,
        group: &Arc<Group>,
    ) -> Token {
        self.listen(|| operation, sink, Some(group), |_, _| {})
    }

    pub(crate) fn probe(&self, pattern: Pattern, group: &Arc<Group>) -> Token {
        self.listen_for_any(Operation::Probe { pattern }, None, group)
    }

    /// The operation is made afresh for each use, which keeps it out of memory.
    ///
    /// A wildcard needs its `group`. `on_open` learns the token before anything can match.
    #[inline(always)]
    pub(super) fn listen(
        &self,
        operation: impl Fn() -> Operation,
        sink: Option<Box<dyn Sink>>,
        group: Option<&Arc<Group>>,
        on_open: impl FnOnce(&mut Slots, Token),
    ) -> Token {
        let (Operation::Receive { pattern, .. } | Operation::Probe { pattern }) = operation()
        else {
            unreachable!("only receives and probes listen");
        };
        let watched = self.follow(&operation);
        let sink = sink.map(Held::sink);
        let mut locked = self.lock();
        let state = &mut *locked;
        let token = state.slots.open(operation());
        on_open(&mut state.slots, token);
        let slot = state.slots.get(token);
        // A vacant slot holds nothing, and this spares the code to drop that.
        std::mem::forget(sink.map(|sink| slot.sink.replace(sink)));
        std::mem::forget(watched.map(|watched| slot.watched.replace(watched)));
        if state.phase != Phase::Running {
            state.slots.failed(token, Failure::Closed);
            return token;
        }
        let may_match = state.endpoint.unexpected_count() > 0;
        match operation() {
            Operation::Probe { .. } => state.endpoint.probe(&mut state.slots, token, pattern),
            _ => state.endpoint.receive(&mut state.slots, token, pattern),
        }
        if let (None, Some(group)) = (pattern.source, group) {
            state.slots.get(token).senders = Some(Arc::clone(group));
            if let Some(failure) = state.desertion(group) {
                state.endpoint.cancel(&mut state.slots, token, failure);
            }
        }
        if may_match {
            locked.settle();
        }
        token
    }

    /// Drives the engine once, and returns the message that a receive posted now would match.
    pub(crate) fn peek(&self, pattern: Pattern, group: &Group) -> Result<Option<Arrival>, Failure> {
        let mut state = self.lock();
        if state.phase != Phase::Running {
            return Err(Failure::Closed);
        }
        state.stay_awake();
        state.turn();
        if let Some(arrival) = state.endpoint.peek(pattern) {
            return Ok(Some(arrival));
        }
        let failure = match pattern.source {
            _ if state.endpoint.is_revoked(pattern.context) => Some(Failure::Revoked),
            Some(peer) => state
                .endpoint
                .departure(peer)
                .map(|departure| Failure::Departed(peer, departure.clone())),
            None => state.desertion(group),
        };
        failure.map_or(Ok(None), Err)
    }

    /// Asks for a request to end as cancelled. It may end otherwise all the same.
    pub(crate) fn cancel(&self, token: Token) {
        let mut locked = self.lock();
        let state = &mut *locked;
        match state.slots.get(token).operation {
            Operation::Send { .. } => state.endpoint.withdraw(&mut state.slots, token),
            Operation::Collective { run } => state.cancel_run(run, token),
            Operation::Agreement { .. } => {}
            _ => state.endpoint.cancel(&mut state.slots, token, Failure::Cancelled),
        }
        locked.settle();
    }

    /// Lets go of a request: a send goes on, and a receive gives up its place and its message.
    pub(crate) fn release(&self, token: Token) {
        let mut locked = self.lock();
        let state = &mut *locked;
        if let Operation::Send { .. } | Operation::Collective { .. } | Operation::Agreement { .. } =
            state.slots.get(token).operation
        {
            return locked.orphan(token);
        }
        state.pace.leave(token, &mut state.slots);
        match state.slots.get(token).outcome.take() {
            Some(Outcome::Received(arrival, body)) => state.restore(arrival, body),
            Some(_) => {}
            None => state.endpoint.retract(&mut state.slots, token),
        }
        state.slots.bury(token);
        locked.settle();
    }

    /// Lets go of a receive, which keeps its place and discards its message.
    pub(crate) fn abandon(&self, token: Token) {
        self.lock().orphan(token);
    }

    /// Offers again a message that was taken from its slot and never looked at.
    pub(crate) fn restore(&self, arrival: Arrival, body: Body) {
        self.lock().restore(arrival, body);
    }

    /// The name that a sender gave for an element id.
    pub(crate) fn element_name(&self, element: u64) -> String {
        self.lock().endpoint.element_name(element).unwrap_or("an unknown type").to_owned()
    }
}

impl Locked<'_> {
    fn orphan(&mut self, token: Token) {
        let state = &mut **self;
        state.pace.leave(token, &mut state.slots);
        let slot = state.slots.get(token);
        if slot.outcome.is_some() {
            return state.slots.bury(token);
        }
        slot.is_orphan = true;
        let (operation, waker) = (slot.operation, slot.waker.take());
        if let Operation::Receive { pattern, .. } = operation {
            state.slots.abandoned.insert((pattern.context, token));
        }
        if let Some(waker) = waker {
            state.slots.afterwards.discard(waker);
        }
    }
}
