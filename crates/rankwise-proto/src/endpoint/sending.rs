//! The sending half of an endpoint.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::{Endpoint, Failure, MESSAGE_COST, Owner, Token, Violation, Wire};
use crate::frame::{Envelope, Header, Kind, Lending};
use crate::{Departure, PeerId};

/// About how many bytes one flush copies for one peer, so that a long message does not hold up its caller.
const FLUSH_BYTES: usize = 256 << 10;
/// How many bytes of a message are sent before the next long message to the same peer has its turn.
const TURN_BYTES: usize = 4 << 20;
/// Element names are cut to this many bytes, which every link can carry.
const NAME_BYTES: usize = 256;

/// A message to send.
#[derive(Debug)]
pub struct Send<S> {
    /// The receiver.
    pub peer: PeerId,
    /// What it is matched on.
    pub envelope: Envelope,
    /// Its payload.
    pub source: S,
    /// Whether it completes only once it is matched.
    pub synchronous: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// In the backlog, under this order.
    Queued(u64),
    Offered,
    Withdrawing,
    /// This many bytes have gone.
    Streaming(usize),
}

pub(super) struct Outgoing<S> {
    send: Send<S>,
    stage: Stage,
}

impl<S> Outgoing<S> {
    pub(super) fn into_source(self) -> S {
        self.send.source
    }

    pub(super) fn context(&self) -> u64 {
        self.send.envelope.context
    }
}

/// What waits to be written to one peer, from the most urgent queue to the least.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    control: VecDeque<(Header, &'static [u8])>,
    /// Sends whose first frame has not gone, by order. One that is withdrawn leaves a gap.
    backlog: VecDeque<(u64, Option<Token>)>,
    gaps: usize,
    streams: VecDeque<Token>,
    /// What the stream at the front has sent in its turn.
    turn: usize,
    credit: usize,
    is_ready: bool,
    last_named: Option<u64>,
    named: FxHashSet<u64>,
}

impl Outbox {
    pub(super) fn new(credit: usize) -> Self {
        Self { credit, ..Self::default() }
    }

    /// Gaps are closed only once they are half of the backlog, so that withdrawing all of it takes linear time.
    fn withdraw(&mut self, order: u64) {
        let place = self.backlog.partition_point(|&(earlier, _)| earlier < order);
        self.backlog[place].1 = None;
        self.gaps += 1;
        if 2 * self.gaps >= self.backlog.len() {
            self.backlog.retain(|(_, token)| token.is_some());
            self.gaps = 0;
        }
    }

    fn is_empty(&self) -> bool {
        self.control.is_empty() && self.backlog.is_empty() && self.streams.is_empty()
    }
}

/// The link has no room.
struct Full;

impl<O: Owner> Endpoint<O> {
    /// Sends a small message at once and with no request, if nothing stands in its way.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        wire: &mut impl Wire<O::Source>,
        peer: PeerId,
        envelope: Envelope,
        bytes: &[u8],
    ) -> bool {
        self.send_at_once(
            peer,
            envelope,
            bytes.len(),
            #[inline(always)]
            |header| bytes.len() <= wire.limits(peer).whole && wire.send(peer, header, bytes),
        )
    }

    /// Like [`try_send`](Self::try_send), for a message that can travel by reference.
    pub fn try_lend(
        &mut self,
        wire: &mut impl Wire<O::Source>,
        peer: PeerId,
        envelope: Envelope,
        source: &mut O::Source,
    ) -> bool {
        self.send_at_once(peer, envelope, source.as_ref().len(), |header| {
            wire.lend(peer, header, source) == Lending::Lent
        })
    }

    #[inline(always)]
    fn send_at_once(
        &mut self,
        peer: PeerId,
        envelope: Envelope,
        length: usize,
        write: impl FnOnce(&Header) -> bool,
    ) -> bool {
        if self.is_revoked(envelope.context) {
            return false;
        }
        let state = &mut self.peers[peer.index()];
        let (outbox, cost) = (&mut state.outbox, length + MESSAGE_COST);
        let sent = state.departure.is_none()
            && outbox.control.is_empty()
            && outbox.backlog.is_empty()
            && cost <= outbox.credit
            && write(&Header::message(Kind::Whole, envelope, length, 0));
        if sent {
            outbox.credit -= cost;
        }
        sent
    }

    /// Posts a send, which starts at the next [`flush`](Self::flush).
    pub fn send(&mut self, owner: &mut O, token: Token, send: Send<O::Source>) {
        let peer = send.peer;
        if self.is_revoked(send.envelope.context) {
            return owner.sent(token, send.source, Err(Failure::Revoked));
        }
        if let Some(departure) = self.departure(peer) {
            return owner.sent(token, send.source, Err(Failure::Departed(peer, departure.clone())));
        }
        let order = self.tick();
        self.outgoing.insert(token, Outgoing { send, stage: Stage::Queued(order) });
        self.pending_sends += 1;
        self.peers[peer.index()].outbox.backlog.push_back((order, Some(token)));
        self.writable(peer);
    }

    /// Tries to take a send back. It then ends as cancelled, unless it was matched or delivered first.
    pub fn withdraw(&mut self, owner: &mut O, token: Token) {
        let Some(outgoing) = self.outgoing.get_mut(token) else { return };
        let peer = outgoing.send.peer;
        match outgoing.stage {
            Stage::Queued(order) => {
                self.peers[peer.index()].outbox.withdraw(order);
                self.finish_send(owner, token, Err(Failure::Cancelled));
            }
            Stage::Offered => {
                outgoing.stage = Stage::Withdrawing;
                self.control(peer, Header::about(Kind::Withdraw, token), &[]);
            }
            Stage::Withdrawing | Stage::Streaming(_) => {}
        }
    }

    /// Tells a peer the name of an element type, unless it has been told. Call it before sending such elements.
    #[inline]
    pub fn name_element(&mut self, peer: PeerId, element: u64, name: &'static str) {
        let outbox = &mut self.peers[peer.index()].outbox;
        if outbox.last_named.replace(element) != Some(element) && outbox.named.insert(element) {
            let header =
                Header::message(Kind::Name, Envelope { element, ..Envelope::default() }, 0, 0);
            self.control(peer, header, &name.as_bytes()[..name.len().min(NAME_BYTES)]);
        }
    }

    /// Tells a peer that the job is ending.
    pub fn abort(&mut self, peer: PeerId, code: i32) {
        self.control(peer, Header::about(Kind::Abort, code.cast_unsigned()), &[]);
    }

    /// How many sends have been posted and have not ended.
    #[inline]
    pub fn pending_sends(&self) -> usize {
        self.pending_sends
    }

    /// Whether any frame waits to be written.
    pub fn has_unsent(&self) -> bool {
        self.peers.iter().any(|peer| !peer.outbox.is_empty())
    }

    /// Notes that the link to a peer may have room.
    #[inline]
    pub fn writable(&mut self, peer: PeerId) {
        let Some(state) = self.peers.get_mut(peer.index()) else { return };
        if !state.outbox.is_ready && !state.outbox.is_empty() {
            state.outbox.is_ready = true;
            self.ready.push(peer);
        }
    }

    /// Whether [`flush`](Self::flush) has anything to try.
    #[inline]
    pub fn needs_flush(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Writes a bounded amount to each peer that has frames waiting.
    pub fn flush(&mut self, owner: &mut O, wire: &mut impl Wire<O::Source>) {
        let mut ready = std::mem::take(&mut self.ready);
        ready.retain(|&peer| {
            let has_room = self.flush_peer(owner, wire, peer).is_ok();
            let outbox = &mut self.peers[peer.index()].outbox;
            outbox.is_ready = has_room && !outbox.is_empty();
            outbox.is_ready
        });
        self.ready = ready;
    }

    fn flush_peer(
        &mut self,
        owner: &mut O,
        wire: &mut impl Wire<O::Source>,
        peer: PeerId,
    ) -> Result<(), Full> {
        let mut written = 0;
        while written < FLUSH_BYTES {
            let outbox = &mut self.peers[peer.index()].outbox;
            let copied = if let Some((header, body)) = outbox.control.front() {
                copy(wire, peer, header, body)?;
                outbox.control.pop_front();
                0
            } else if let Some(&(_, Some(token))) = outbox.backlog.front() {
                self.start(owner, wire, token)?
            } else if outbox.backlog.pop_front().is_some() {
                outbox.gaps -= 1;
                0
            } else if let Some(&token) = outbox.streams.front() {
                self.stream(owner, wire, token)?
            } else {
                break;
            };
            written += copied + MESSAGE_COST;
        }
        Ok(())
    }

    /// Writes the first frame of the send at the front of a backlog, and returns how many bytes that copied.
    fn start(
        &mut self,
        owner: &mut O,
        wire: &mut impl Wire<O::Source>,
        token: Token,
    ) -> Result<usize, Full> {
        let Outgoing { send, stage } =
            self.outgoing.get_mut(token).expect("a backlog holds pending sends");
        let (peer, envelope, length) = (send.peer, send.envelope, send.source.as_ref().len());
        let outbox = &mut self.peers[peer.index()].outbox;
        let header = |kind| Header::message(kind, envelope, length, token);
        let cost = length + MESSAGE_COST;

        if send.synchronous || cost > outbox.credit {
            let offer = match O::detached_length(&send.source) {
                Some(length) => Header::message(Kind::Detached, envelope, length, token),
                None => header(Kind::Offer),
            };
            let body: &[u8] = if wire.would_lend(peer, &send.source) { &[1] } else { &[] };
            copy(wire, peer, &offer, body)?;
            *stage = Stage::Offered;
            outbox.backlog.pop_front();
            return Ok(0);
        }
        let whole = match wire.lend(peer, &header(Kind::Whole), &mut send.source) {
            Lending::Lent => Some(0),
            Lending::Full => return Err(Full),
            Lending::Copy if length <= wire.limits(peer).whole => {
                Some(copy(wire, peer, &header(Kind::Whole), send.source.as_ref())?)
            }
            Lending::Copy => {
                copy(wire, peer, &header(Kind::Push), &[])?;
                *stage = Stage::Streaming(0);
                outbox.streams.push_back(token);
                None
            }
        };
        outbox.credit -= cost;
        outbox.backlog.pop_front();
        if whole.is_some() {
            self.finish_send(owner, token, Ok(()));
        }
        Ok(whole.unwrap_or(0))
    }

    /// Writes the next data of the stream whose turn it is, and returns how many bytes that copied.
    fn stream(
        &mut self,
        owner: &mut O,
        wire: &mut impl Wire<O::Source>,
        token: Token,
    ) -> Result<usize, Full> {
        let Some(Outgoing { send, stage: Stage::Streaming(offset) }) = self.outgoing.get_mut(token)
        else {
            unreachable!("only streaming sends are queued as streams");
        };
        let (peer, header) = (send.peer, Header::about(Kind::Data, token));
        let lending =
            if *offset == 0 { wire.lend(peer, &header, &mut send.source) } else { Lending::Copy };
        let (copied, is_last) = match lending {
            Lending::Lent => (0, true),
            Lending::Full => return Err(Full),
            Lending::Copy => {
                let rest = &send.source.as_ref()[*offset..];
                let piece = &rest[..rest.len().min(wire.limits(peer).piece(*offset + rest.len()))];
                *offset += copy(wire, peer, &header, piece)?;
                (piece.len(), piece.len() == rest.len())
            }
        };
        let outbox = &mut self.peers[peer.index()].outbox;
        outbox.turn += copied;
        if is_last {
            outbox.turn = 0;
            outbox.streams.pop_front();
            self.finish_send(owner, token, Ok(()));
        } else if outbox.turn >= TURN_BYTES {
            outbox.turn = 0;
            outbox.streams.rotate_left(1);
        }
        Ok(copied)
    }

    /// Queues a frame that starts no message.
    pub(super) fn control(&mut self, peer: PeerId, header: Header, body: &'static [u8]) {
        let state = &mut self.peers[peer.index()];
        if state.departure.is_none() {
            state.outbox.control.push_back((header, body));
            self.writable(peer);
        }
    }

    /// Acts on the one answer that each offer gets.
    pub(super) fn on_answer(
        &mut self,
        owner: &mut O,
        peer: PeerId,
        token: Token,
        kind: Kind,
    ) -> Result<(), Violation> {
        let outgoing = self.outgoing.get_mut(token).filter(|outgoing| outgoing.send.peer == peer);
        let is_synchronous = outgoing.as_ref().is_some_and(|outgoing| outgoing.send.synchronous);
        let stage = outgoing.map(|outgoing| &mut outgoing.stage);
        match (kind, stage) {
            (Kind::Accept, Some(stage @ (Stage::Offered | Stage::Withdrawing))) => {
                *stage = Stage::Streaming(0);
                self.peers[peer.index()].outbox.streams.push_back(token);
                self.writable(peer);
            }
            (Kind::Discarded, Some(Stage::Offered | Stage::Withdrawing)) if is_synchronous => {
                self.finish_send(owner, token, Err(Failure::Discarded(peer)));
            }
            (Kind::Skip | Kind::Discarded, Some(Stage::Offered | Stage::Withdrawing)) => {
                self.finish_send(owner, token, Ok(()))
            }
            (Kind::Refuse, Some(Stage::Offered | Stage::Withdrawing)) => {
                self.finish_send(owner, token, Err(Failure::Departed(peer, Departure::Left)));
            }
            (Kind::Revoked, Some(Stage::Offered | Stage::Withdrawing)) => {
                self.finish_send(owner, token, Err(Failure::Revoked))
            }
            (Kind::Withdrawn, Some(Stage::Withdrawing)) => {
                self.finish_send(owner, token, Err(Failure::Cancelled))
            }
            _ => return Err(Violation("an answer to an offer that was not made")),
        }
        Ok(())
    }

    pub(super) fn on_credit(&mut self, peer: PeerId, bytes: u64) -> Result<(), Violation> {
        let credit = &mut self.peers[peer.index()].outbox.credit;
        let spent = self.window - *credit;
        *credit += usize::try_from(bytes)
            .ok()
            .filter(|&bytes| bytes <= spent)
            .ok_or(Violation("too much credit"))?;
        Ok(())
    }

    pub(super) fn fail_sends(&mut self, owner: &mut O, peer: PeerId, failure: &Failure) {
        self.peers[peer.index()].outbox = Outbox::default();
        for token in self.outgoing.tokens_where(|outgoing| outgoing.send.peer == peer) {
            self.finish_send(owner, token, Err(failure.clone()));
        }
    }

    fn finish_send(&mut self, owner: &mut O, token: Token, outcome: Result<(), Failure>) {
        if let Some(outgoing) = self.outgoing.remove(token) {
            self.pending_sends -= 1;
            let outcome = outcome.map_err(|failure| match failure {
                Failure::Cancelled if self.is_revoked(outgoing.context()) => Failure::Revoked,
                failure => failure,
            });
            owner.sent(token, outgoing.into_source(), outcome);
        }
    }
}

#[inline(never)]
fn copy<S>(
    wire: &mut impl Wire<S>,
    peer: PeerId,
    header: &Header,
    body: &[u8],
) -> Result<usize, Full> {
    wire.send(peer, header, body).then_some(body.len()).ok_or(Full)
}
