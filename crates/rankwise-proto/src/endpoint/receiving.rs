//! Receives, and pairing them with the messages that [arrive](super::arriving).

use std::ops::Range;

use super::{Arrival, Detached, Endpoint, Failure, MESSAGE_COST, Owner, Token};
use crate::PeerId;
use crate::frame::{Header, Kind};
use crate::matching::Pattern;

#[derive(Clone, Copy, Debug)]
pub(super) struct Receive {
    pattern: Pattern,
    order: u64,
    stage: Stage,
}

impl Receive {
    pub(super) fn context(&self) -> u64 {
        self.pattern.context
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Waiting,
    Probing,
    /// The incoming message with this key is on its way. A cancellation takes effect only if it never comes.
    Matched {
        key: u32,
        is_cancelled: bool,
    },
}

/// A message that is unmatched, or not whole yet, or both.
pub(super) struct Incoming<B> {
    pub(super) arrival: Arrival,
    pub(super) progress: Progress,
    /// `None` before the first data, and after it if there was no memory.
    pub(super) body: Option<B>,
    pub(super) receive: Option<Token>,
    /// Whether it still holds its sender's credit.
    charged: bool,
    /// Whether its context was closed while it was arriving, so that the rest is only counted.
    pub(super) is_discarded: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Progress {
    Offered { transfer: u32, way: Way },
    Arriving { filled: usize },
    Whole,
}

/// How the payload of an offer is going to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Copied,
    /// Most likely by reference, so that it needs no room.
    Lent,
    Fetched,
}

impl<B> Incoming<B> {
    /// The part of the message that follows its first `filled` bytes, if there is memory for it.
    ///
    /// Unless it was reserved, room is found only for the first data, since a receive may have brought its own by then,
    /// and a lent body needs none.
    pub(super) fn room<O: Owner<Body = B>>(
        &mut self,
        owner: &mut O,
        filled: usize,
    ) -> Option<&mut [u8]> {
        if filled == 0 && self.body.is_none() && !self.is_discarded {
            self.body = owner.room(self.receive, &self.arrival);
        }
        Some(&mut O::room_mut(self.body.as_mut()?)[filled..self.arrival.length])
    }

    /// Gives up on a message, and returns the receive that it had matched.
    pub(super) fn abandon(self, owner: &mut impl Owner<Body = B>) -> Option<Token> {
        match (self.receive, self.body) {
            (Some(receive), Some(body)) => owner.reclaim(receive, body),
            (None, Some(body)) => owner.discard(body),
            (_, None) => {}
        }
        self.receive
    }
}

impl<O: Owner> Endpoint<O> {
    /// Posts a receive.
    #[inline(always)]
    pub fn receive(&mut self, owner: &mut O, token: Token, pattern: Pattern) {
        let order = self.tick();
        self.post(owner, token, Receive { pattern, order, stage: Stage::Waiting });
    }

    /// Posts a probe: it ends when a message that `pattern` takes is left unmatched, and leaves that message be.
    pub fn probe(&mut self, owner: &mut O, token: Token, pattern: Pattern) {
        let order = self.tick();
        self.post(owner, token, Receive { pattern, order, stage: Stage::Probing });
    }

    /// How many messages wait for a receive.
    #[inline]
    pub fn unexpected_count(&self) -> usize {
        self.unexpected.len()
    }

    /// The messages that no receive has matched, in no order.
    pub fn unmatched(&self) -> impl Iterator<Item = &Arrival> {
        let all = self.incoming.iter().map(|(_, incoming)| incoming);
        all.filter(|it| it.receive.is_none() && !it.is_discarded).map(|incoming| &incoming.arrival)
    }

    /// The message that a receive posted now would match.
    pub fn peek(&mut self, pattern: Pattern) -> Option<Arrival> {
        Some(self.incoming[self.unexpected.find(pattern)? as usize].arrival)
    }

    /// Takes the message that [`peek`](Self::peek) shows, with no receive, if it is whole.
    pub fn take_whole(&mut self, pattern: Pattern) -> Option<O::Body> {
        let key = self.unexpected.find(pattern)?;
        let incoming = &self.incoming[key as usize];
        if !matches!(incoming.progress, Progress::Whole) || incoming.body.is_none() {
            return None;
        }
        self.unexpected.remove(key);
        let Incoming { arrival, body, charged, .. } = self.incoming.remove(key as usize);
        if charged {
            self.refund(&arrival);
        }
        body
    }

    /// Accounts for a whole message of `length` bytes that the owner takes straight from its frame.
    /// If the frame is anything else this returns `false`, and it has to be [handled](Self::handle).
    #[inline]
    pub fn absorb(&mut self, peer: PeerId, header: &Header, length: usize) -> bool {
        header.is(Kind::Whole)
            && header.length == length as u64
            && self.departure(peer).is_none()
            && self.arrive(peer, header, true).map(|arrival| self.refund(&arrival)).is_ok()
    }

    /// Ends a receive or a probe with `failure`, unless it has matched a message.
    pub fn cancel(&mut self, owner: &mut O, token: Token, failure: Failure) {
        match self.receives.get_mut(token).map(|receive| &mut receive.stage) {
            Some(Stage::Matched { is_cancelled, .. }) => {
                *is_cancelled |= failure == Failure::Cancelled
            }
            Some(_) => {
                self.retract(owner, token);
                owner.failed(token, failure);
            }
            None => {}
        }
    }

    /// Forgets a receive or a probe that has not ended. A message that it had matched is offered again, at its place.
    pub fn retract(&mut self, owner: &mut O, token: Token) {
        let Some(Receive { pattern, stage, .. }) = self.receives.remove(token) else { return };
        match stage {
            Stage::Waiting => self.posted.remove(pattern, token),
            Stage::Probing => self.probes.remove(pattern, token),
            Stage::Matched { key, .. } => {
                self.incoming[key as usize].receive = None;
                self.offer(owner, key);
            }
        }
    }

    /// Offers again, at its place, a message that was received and never looked at.
    pub fn restore(&mut self, owner: &mut O, arrival: Arrival, body: O::Body) {
        let key = self.keep(arrival, Progress::Whole, Some(body), false);
        self.offer(owner, key);
    }

    /// Discards the unmatched messages of a context, now and whenever they come, and frees their
    /// credit. Their sends succeed, but for synchronous ones.
    pub fn close_context(&mut self, owner: &mut O, context: u64) {
        self.closed.insert(context..context.saturating_add(1));
        while let Some(key) = self.unexpected.find(Pattern { context, source: None, tag: None }) {
            self.unexpected.remove(key);
            self.discard(owner, key);
        }
    }

    /// Closes contexts on which nothing was or will be sent to this peer, so that the closed ones on
    /// either side can be remembered as one range.
    pub fn skip_contexts(&mut self, contexts: Range<u64>) {
        self.closed.insert(contexts);
    }

    /// Whether a context has been closed or skipped.
    pub fn is_closed(&self, context: u64) -> bool {
        self.closed.contains(context)
    }

    /// Says that no more receives will be posted. Offers that none has matched are refused, now and from now on, so that
    /// two peers that leave do not wait for each other.
    pub fn start_leaving(&mut self) {
        if !std::mem::replace(&mut self.is_leaving, true) {
            for (peer, transfer) in self.transfers.keys().copied().collect::<Vec<_>>() {
                self.decline(peer, transfer, Kind::Refuse);
            }
        }
    }

    #[inline(always)]
    fn post(&mut self, owner: &mut O, token: Token, receive: Receive) {
        let Receive { pattern, order, stage } = receive;
        if let Some(key) = self.unexpected.find(pattern) {
            if stage == Stage::Probing {
                return owner.received(token, self.incoming[key as usize].arrival, None);
            }
            self.unexpected.remove(key);
            self.receives.insert(token, receive);
            return self.pair(owner, token, key);
        }
        if self.is_revoked(pattern.context) {
            return owner.failed(token, Failure::Revoked);
        }
        if let Some((peer, departure)) =
            pattern.source.and_then(|peer| Some((peer, self.departure(peer)?)))
        {
            return owner.failed(token, Failure::Departed(peer, departure.clone()));
        }
        self.receives.insert(token, receive);
        let queues = if stage == Stage::Probing { &mut self.probes } else { &mut self.posted };
        queues.insert(pattern, token, order);
    }

    pub(super) fn keep(
        &mut self,
        arrival: Arrival,
        progress: Progress,
        body: Option<O::Body>,
        charged: bool,
    ) -> u32 {
        let incoming =
            Incoming { arrival, progress, body, receive: None, charged, is_discarded: false };
        self.incoming.insert(incoming) as u32
    }

    /// Gives a message to the earliest receive that takes it, or leaves it waiting.
    pub(super) fn offer(&mut self, owner: &mut O, key: u32) {
        match self.posted.take(self.incoming[key as usize].arrival.pattern()) {
            Some(token) => self.pair(owner, token, key),
            None => self.leave_waiting(owner, key),
        }
    }

    pub(super) fn leave_waiting(&mut self, owner: &mut O, key: u32) {
        let arrival = self.incoming[key as usize].arrival;
        if self.is_closed(arrival.envelope.context) {
            return self.discard(owner, key);
        }
        self.unexpected.insert(arrival.pattern(), key, arrival.order);
        while let Some(probe) = self.probes.take(arrival.pattern()) {
            self.receives.remove(probe);
            owner.received(probe, arrival, None);
        }
    }

    /// Forgets a message that is neither queued nor matched.
    #[cold]
    pub(super) fn discard(&mut self, owner: &mut O, key: u32) {
        let incoming = &mut self.incoming[key as usize];
        let (arrival, progress) = (incoming.arrival, incoming.progress);
        incoming.is_discarded = true;
        if let Some(body) = incoming.body.take() {
            owner.discard(body);
        }
        if std::mem::take(&mut incoming.charged) {
            self.refund(&arrival);
        }
        match progress {
            Progress::Whole => drop(self.incoming.remove(key as usize)),
            Progress::Offered { transfer, .. } if self.is_revoked(arrival.envelope.context) => {
                self.decline(arrival.source, transfer, Kind::Revoked);
            }
            Progress::Offered { transfer, .. } => {
                self.decline(arrival.source, transfer, Kind::Discarded)
            }
            Progress::Arriving { .. } => {}
        }
    }

    /// Joins a receive and a message, neither of which is queued.
    fn pair(&mut self, owner: &mut O, token: Token, key: u32) {
        let incoming = &mut self.incoming[key as usize];
        incoming.receive = Some(token);
        let (arrival, progress) = (incoming.arrival, incoming.progress);
        if std::mem::take(&mut incoming.charged) {
            self.refund(&arrival);
        }
        match progress {
            Progress::Whole => self.deliver(owner, token, key),
            Progress::Arriving { .. } => self.await_data(token, key),
            Progress::Offered { transfer, way } => {
                self.answer(owner, token, key, transfer, way);
            }
        }
    }

    /// Answers an offer for the first receive, from `token` on, that has room for it or does not want it.
    fn answer(&mut self, owner: &mut O, mut token: Token, key: u32, transfer: u32, way: Way) {
        let incoming = &mut self.incoming[key as usize];
        let arrival = incoming.arrival;
        while way != Way::Lent && owner.is_wanted(token) {
            let room = match way {
                Way::Fetched => {
                    owner.fetch(token, Detached { arrival, transfer, key }).map(|()| None)
                }
                _ => owner.reserve(token, &arrival),
            };
            match room {
                Ok(body) => {
                    incoming.body = body;
                    break;
                }
                Err(failure) => owner.failed(token, failure),
            }
            self.receives.remove(token);
            incoming.receive = self.posted.take(arrival.pattern());
            let Some(next) = incoming.receive else { return self.leave_waiting(owner, key) };
            token = next;
        }
        if owner.is_wanted(token) {
            incoming.progress = Progress::Arriving { filled: 0 };
            if way == Way::Fetched {
                self.transfers.remove(&(arrival.source, transfer));
            } else {
                self.control(arrival.source, Header::about(Kind::Accept, transfer), &[]);
            }
            self.await_data(token, key);
        } else {
            self.transfers.remove(&(arrival.source, transfer));
            self.control(arrival.source, Header::about(Kind::Skip, transfer), &[]);
            self.deliver(owner, token, key);
        }
    }

    fn await_data(&mut self, token: Token, key: u32) {
        if let Some(receive) = self.receives.get_mut(token) {
            receive.stage = Stage::Matched { key, is_cancelled: false };
        }
    }

    pub(super) fn deliver(&mut self, owner: &mut O, token: Token, key: u32) {
        let Incoming { arrival, body, .. } = self.incoming.remove(key as usize);
        self.receives.remove(token);
        if body.is_none() && owner.is_wanted(token) {
            owner.failed(token, Failure::NoMemory(arrival.length));
        } else {
            owner.received(token, arrival, body);
        }
    }

    /// Ends the arrival of a detached message, for whichever receive has matched it by now. Returns that receive if
    /// it is a wildcard and goes on waiting, because the sender has gone.
    pub fn fetched(
        &mut self,
        owner: &mut O,
        Detached { key, .. }: Detached,
        outcome: Result<O::Body, Failure>,
    ) -> Option<Token> {
        match outcome {
            Ok(body) => {
                self.incoming[key as usize].body = Some(body);
                self.complete(owner, key);
                None
            }
            Err(failure) => {
                self.unexpected.remove(key);
                let token = self.incoming.remove(key as usize).receive?;
                let receive = self.receives.remove(token)?;
                self.unmatch(owner, token, receive, &failure);
                self.receives.get_mut(token).map(|_| token)
            }
        }
    }

    /// Ends the send of a detached message, whose payload is no longer needed.
    pub fn dismiss(&mut self, message: &Detached) {
        self.control(message.arrival.source, Header::about(Kind::Skip, message.transfer), &[]);
    }

    /// Goes on with a receive whose message will never be whole.
    fn unmatch(&mut self, owner: &mut O, token: Token, receive: Receive, failure: &Failure) {
        match (receive.stage, receive.pattern.source, failure) {
            (Stage::Matched { is_cancelled: true, .. }, ..) => {
                owner.failed(token, Failure::Cancelled)
            }
            (_, None, Failure::Departed(..)) => {
                self.post(owner, token, Receive { stage: Stage::Waiting, ..receive })
            }
            _ => owner.failed(token, failure.clone()),
        }
    }

    /// Forgets an offer and gives its sender `answer`, unless it was matched first: then its answer is already on the way.
    pub(super) fn decline(&mut self, peer: PeerId, transfer: u32, answer: Kind) {
        let Some(&key) = self.transfers.get(&(peer, transfer)) else { return };
        if let Progress::Offered { .. } = self.incoming[key as usize].progress {
            self.transfers.remove(&(peer, transfer));
            self.unexpected.remove(key);
            self.incoming.remove(key as usize);
            self.control(peer, Header::about(answer, transfer), &[]);
        }
    }

    /// Forgets a departed peer's unfinished messages, and posts again the wildcards that had matched them.
    ///
    /// A receive that names the peer fails instead, since it must not pass a later message off as the lost one.
    pub(super) fn fail_receives(&mut self, owner: &mut O, peer: PeerId, failure: &Failure) {
        let mut unmatched = Vec::new();
        for (_, key) in self.transfers.extract_if(|&(source, _), _| source == peer) {
            self.unexpected.remove(key);
            let incoming = self.incoming.remove(key as usize);
            if incoming.charged {
                self.peers[peer.index()].held -= incoming.arrival.length + MESSAGE_COST;
            }
            let token = incoming.abandon(owner);
            unmatched.extend(token.and_then(|token| Some((token, self.receives.remove(token)?))));
        }
        crate::sort_by_key(&mut unmatched, |(_, receive)| receive.order);
        for (token, receive) in unmatched {
            self.unmatch(owner, token, receive, failure);
        }
        for token in self.receives.tokens_where(|receive| receive.pattern.source == Some(peer)) {
            self.cancel(owner, token, failure.clone());
        }
    }
}
