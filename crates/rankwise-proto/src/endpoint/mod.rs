//! One peer's side of point-to-point messaging: matching, flow control and cutting messages into frames.
//!
//! An [`Endpoint`] is told of requests and of frames, writes frames to a [`Wire`] when it is flushed, and reports to its
//! [`Owner`]. It holds payloads without knowing where they lie.
//!
//! # Flow control
//!
//! Each sender has a window of credit with each receiver. A message that fits travels at once, as one `Whole` frame or
//! as a `Push` followed by `Data`, and its credit comes back once it is matched. Any other message, and every synchronous
//! one, travels as an `Offer`, whose `Data` follows the receiver's `Accept`. The frames that start messages keep the
//! order of posting, which is what matching goes by, and they pass any `Data` that is still waiting.
//!
//! A message whose payload the endpoint cannot reach, as on a GPU, is a `Detached` offer. It is matched like any other,
//! and its receiver's owner is then asked to [`fetch`](Owner::fetch) it.

mod arriving;
mod receiving;
mod revoking;
mod sending;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;

use self::receiving::{Incoming, Progress, Receive, Way};
use self::sending::{Outbox, Outgoing};
use crate::context::Ranges;
use crate::frame::{Envelope, Header, Kind, Lending, Limits};
use crate::matching::{Pattern, Posted, Unexpected};
use crate::{Departure, PeerId};

pub use self::sending::Send;

/// What a message costs in credit besides its payload: about what it takes to keep it, so that empty ones are bounded too.
pub const MESSAGE_COST: usize = 256;

/// The owner's name for a request, from its posting until it is reported or taken back. Tokens index tables, so keep
/// them small.
pub type Token = u32;

/// A message as its receiver knows it, less the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// Who sent it.
    pub source: PeerId,
    /// What it is matched on.
    pub envelope: Envelope,
    /// Its length in bytes.
    pub length: usize,
    order: u64,
}

impl Arrival {
    /// Grows with each message that arrives at an endpoint.
    pub fn order(&self) -> u64 {
        self.order
    }

    #[inline]
    fn pattern(&self) -> Pattern {
        Pattern {
            context: self.envelope.context,
            source: Some(self.source),
            tag: Some(self.envelope.tag),
        }
    }
}

/// A detached message that has been matched, until it is [`fetched`](Endpoint::fetched).
#[derive(Clone, Copy, Debug)]
pub struct Detached {
    /// The message.
    pub arrival: Arrival,
    /// The token of its send, which that keeps until it is [dismissed](Endpoint::dismiss).
    pub transfer: u32,
    key: u32,
}

/// Why a request ended without its message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It was cancelled before it was matched.
    Cancelled,
    /// The peer that it depends on is gone.
    Departed(PeerId, Departure),
    /// There was no room for the message, of this many bytes, that it would have matched. The message still waits.
    NoRoom(usize),
    /// There was no memory at all for a message of this many bytes that was already on its way.
    NoMemory(usize),
    /// It is a synchronous send, and this peer has closed its context.
    Discarded(PeerId),
    /// This peer could not read the detached message that it matched.
    Unreadable(PeerId),
    /// Its context was revoked.
    Revoked,
    /// The endpoint was closed.
    Closed,
}

/// A frame that no correct peer sends. The link that carried it cannot be trusted any further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it sent {0}")]
pub struct Violation(&'static str);

/// The payload of a frame, as it reaches an endpoint.
#[derive(Debug)]
pub enum Carried<'a, B> {
    /// Bytes that are valid during the call only.
    Copied(&'a [u8]),
    /// Storage that the endpoint may keep, and its length.
    Lent(B, usize),
}

/// Keeps the requests and the memory of an [`Endpoint`].
pub trait Owner {
    /// The payload of a send.
    type Source: AsRef<[u8]>;
    /// The payload of a received message, whole or in the making.
    type Body;

    /// Keeps a whole message in memory of its own.
    fn copy(&mut self, arrival: &Arrival, bytes: &[u8]) -> Self::Body;

    /// Ends a receive with a whole message: [`copy`](Self::copy) and [`received`](Self::received) in one.
    #[inline]
    fn deliver(&mut self, receive: Token, arrival: Arrival, bytes: &[u8]) {
        let body = self.copy(&arrival, bytes);
        self.received(receive, arrival, Some(body));
    }

    /// Sets room aside for a message that is still with its sender, unless the receive has its own.
    ///
    /// # Errors
    ///
    /// What the receive is to fail with. The message is left for the next.
    fn reserve(&mut self, _receive: Token, _: &Arrival) -> Result<Option<Self::Body>, Failure> {
        Ok(None)
    }

    /// Finds room for a message that comes in pieces and has none reserved, or `None` if there is no memory.
    fn room(&mut self, receive: Option<Token>, arrival: &Arrival) -> Option<Self::Body>;

    /// The bytes of what [`room`](Self::room) returned: at least the message's length.
    fn room_mut(body: &mut Self::Body) -> &mut [u8];

    /// Copies a piece into a part of a room that is as long.
    #[inline]
    fn fill(room: &mut [u8], piece: &[u8]) {
        room.copy_from_slice(piece);
    }

    /// Takes back the room of a message whose sender died before it was whole.
    fn reclaim(&mut self, receive: Token, body: Self::Body);

    /// Takes a message that nobody will receive.
    fn discard(&mut self, body: Self::Body) {
        drop(body);
    }

    /// The length of a payload that is detached. Its send must be synchronous.
    fn detached_length(_source: &Self::Source) -> Option<usize> {
        None
    }

    /// A detached message has matched a receive. An owner that sends any has to get the payload from the sender's, and
    /// then call [`Endpoint::fetched`] and [`Endpoint::dismiss`].
    ///
    /// # Errors
    ///
    /// As for [`reserve`](Self::reserve).
    fn fetch(&mut self, _receive: Token, message: Detached) -> Result<(), Failure> {
        Err(Failure::Unreadable(message.arrival.source))
    }

    /// Whether anybody will look at what this receive gets.
    fn is_wanted(&self, receive: Token) -> bool;

    /// A receive has ended with a message. A probe, or a receive that is not wanted, may have no body.
    fn received(&mut self, receive: Token, arrival: Arrival, body: Option<Self::Body>);

    /// A receive or a probe has failed.
    fn failed(&mut self, receive: Token, failure: Failure);

    /// A send has ended.
    fn sent(&mut self, send: Token, source: Self::Source, outcome: Result<(), Failure>);

    /// A peer has ended the job.
    fn aborted(&mut self, peer: PeerId, code: i32);
}

/// Carries an [`Endpoint`]'s frames. Once it has refused one, call [`Endpoint::writable`] when it may have room.
pub trait Wire<S> {
    /// The sizes that suit the link to `peer`.
    fn limits(&self, peer: PeerId) -> Limits;

    /// Copies a frame, or returns `false` if there is no room.
    fn send(&mut self, peer: PeerId, header: &Header, body: &[u8]) -> bool;

    /// Sends a frame whose body is all of `source`, by reference.
    fn lend(&mut self, peer: PeerId, header: &Header, source: &mut S) -> Lending;

    /// Whether [`lend`](Self::lend) is likely to take `source`, so that its receiver need not set room aside.
    fn would_lend(&mut self, _peer: PeerId, _source: &S) -> bool {
        false
    }
}

#[derive(Debug)]
struct Peer {
    outbox: Outbox,
    /// What this peer's unmatched messages have cost it.
    held: usize,
    /// Credit that is free again, and that the peer has not been told of.
    owed: usize,
    departure: Option<Departure>,
}

impl Peer {
    fn new(window: usize, departure: Option<Departure>) -> Self {
        Self { outbox: Outbox::new(window), held: 0, owed: 0, departure }
    }
}

/// One peer's side of point-to-point messaging. See the [module](self) for the protocol.
pub struct Endpoint<O: Owner> {
    window: usize,
    peers: Vec<Peer>,
    /// The peers that have frames to send, on links that may have room.
    ready: Vec<PeerId>,
    /// Counts postings and arrivals, to order them.
    clock: u64,

    outgoing: Table<Outgoing<O::Source>>,
    pending_sends: usize,

    receives: Table<Receive>,
    posted: Posted,
    probes: Posted,
    incoming: Slab<Incoming<O::Body>>,
    unexpected: Unexpected,
    /// The keys of the incoming messages that are not whole yet.
    transfers: FxHashMap<(PeerId, u32), u32>,
    /// The contexts whose unmatched messages are discarded.
    closed: Ranges,
    revoked: FxHashSet<u64>,
    is_leaving: bool,
    element_names: FxHashMap<u64, Box<str>>,
}

impl<O: Owner> Endpoint<O> {
    /// An endpoint among `peers` peers, itself included. Each may have `window` bytes unmatched at each other, and all
    /// must agree on that figure.
    pub fn new(peers: usize, window: usize) -> Self {
        let peer = || Peer::new(window, None);
        Self {
            window,
            peers: std::iter::repeat_with(peer).take(peers).collect(),
            ready: Vec::new(),
            clock: 0,
            outgoing: Table::default(),
            pending_sends: 0,
            receives: Table::default(),
            posted: Posted::default(),
            probes: Posted::default(),
            incoming: Slab::new(),
            unexpected: Unexpected::default(),
            transfers: FxHashMap::default(),
            closed: Ranges::default(),
            revoked: FxHashSet::default(),
            is_leaving: false,
            element_names: FxHashMap::default(),
        }
    }

    /// Adds the peer with the next id, which may be gone already.
    pub fn add_peer(&mut self, departure: Option<Departure>) {
        self.peers.push(Peer::new(self.window, departure));
    }

    /// How many peers it knows, those that are gone included.
    pub fn peer_count(&self) -> usize {
        self.peers.len()
    }

    /// Acts on a frame. Frames from a peer that has departed are ignored.
    #[inline(always)]
    pub fn handle(
        &mut self,
        owner: &mut O,
        peer: PeerId,
        header: &Header,
        carried: Carried<'_, O::Body>,
    ) -> Result<(), Violation> {
        let state =
            self.peers.get(peer.index()).ok_or(Violation("a frame from outside the job"))?;
        if state.departure.is_some() {
            return Ok(());
        }
        match carried {
            // The commonest frame is told apart first, so that its body stays in registers.
            Carried::Copied(bytes) if header.is(Kind::Whole) => {
                self.on_whole(owner, peer, header, Carried::Copied(bytes))
            }
            carried => self.on_frame(owner, peer, header, carried),
        }
    }

    #[inline(never)]
    fn on_frame(
        &mut self,
        owner: &mut O,
        peer: PeerId,
        header: &Header,
        carried: Carried<'_, O::Body>,
    ) -> Result<(), Violation> {
        match header.kind().ok_or(Violation("a frame of an unknown kind"))? {
            Kind::Whole => self.on_whole(owner, peer, header, carried),
            Kind::Push => self.on_envelope(owner, peer, header, Progress::Arriving { filled: 0 }),
            kind @ (Kind::Offer | Kind::Detached) => {
                let way = match kind {
                    Kind::Detached => Way::Fetched,
                    _ if carried.len() == 0 => Way::Copied,
                    _ => Way::Lent,
                };
                let offered = Progress::Offered { transfer: header.transfer, way };
                self.on_envelope(owner, peer, header, offered)
            }
            Kind::Data => self.on_data(owner, peer, header.transfer, carried),
            kind @ (Kind::Accept
            | Kind::Skip
            | Kind::Refuse
            | Kind::Revoked
            | Kind::Discarded
            | Kind::Withdrawn) => self.on_answer(owner, peer, header.transfer, kind),
            Kind::Withdraw => {
                self.decline(peer, header.transfer, Kind::Withdrawn);
                Ok(())
            }
            Kind::Credit => self.on_credit(peer, header.length),
            Kind::Name => {
                let Carried::Copied(name) = carried else {
                    return Err(Violation("a name by reference"));
                };
                self.element_names
                    .insert(header.envelope.element, String::from_utf8_lossy(name).into());
                Ok(())
            }
            Kind::Abort => {
                owner.aborted(peer, header.transfer.cast_signed());
                Ok(())
            }
        }
    }

    /// Fails whatever depends on a peer that is gone. The messages that it delivered whole can still be received.
    ///
    /// Wildcard receives stay posted, since only the owner knows who else could send to them.
    pub fn depart(&mut self, owner: &mut O, peer: PeerId, departure: Departure) {
        let state = &mut self.peers[peer.index()];
        if state.departure.is_some() {
            return;
        }
        state.departure = Some(departure.clone());
        let failure = Failure::Departed(peer, departure);
        self.fail_sends(owner, peer, &failure);
        self.fail_receives(owner, peer, &failure);
    }

    /// Fails every request, and forgets every message and peer. Post nothing afterwards.
    pub fn close(&mut self, owner: &mut O) {
        let mut closed = std::mem::replace(self, Self::new(0, 0));
        self.element_names = std::mem::take(&mut closed.element_names);
        for (token, outgoing) in closed.outgoing.drain() {
            owner.sent(token, outgoing.into_source(), Err(Failure::Closed));
        }
        for incoming in closed.incoming.drain() {
            incoming.abandon(owner);
        }
        for (token, _) in closed.receives.drain() {
            owner.failed(token, Failure::Closed);
        }
    }

    /// Why a peer is gone, if it is.
    #[inline]
    pub fn departure(&self, peer: PeerId) -> Option<&Departure> {
        self.peers.get(peer.index())?.departure.as_ref()
    }

    /// What the unmatched messages of all peers have cost them in credit.
    pub fn held(&self) -> usize {
        self.peers.iter().map(|peer| peer.held).sum()
    }

    /// The name that some sender gave for an element id.
    pub fn element_name(&self, element: u64) -> Option<&str> {
        self.element_names.get(&element).map(|name| &**name)
    }

    #[inline]
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}

impl<O: Owner> std::fmt::Debug for Endpoint<O> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Endpoint");
        fields.field("pending_sends", &self.pending_sends).field("incoming", &self.incoming.len());
        fields.finish_non_exhaustive()
    }
}

/// Values by token.
struct Table<T>(Vec<Option<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Table<T> {
    #[inline]
    fn insert(&mut self, token: Token, value: T) {
        if self.0.len() <= token as usize {
            self.0.resize_with(token as usize + 1, || None);
        }
        self.0[token as usize] = Some(value);
    }

    #[inline]
    fn get_mut(&mut self, token: Token) -> Option<&mut T> {
        self.0.get_mut(token as usize)?.as_mut()
    }

    #[inline]
    fn remove(&mut self, token: Token) -> Option<T> {
        self.0.get_mut(token as usize)?.take()
    }

    fn tokens_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<Token> {
        (0..)
            .zip(&self.0)
            .filter(|(_, value)| value.as_ref().is_some_and(&wanted))
            .map(|(token, _)| token)
            .collect()
    }

    fn drain(&mut self) -> impl Iterator<Item = (Token, T)> {
        (0..).zip(self.0.drain(..)).filter_map(|(token, value)| Some((token, value?)))
    }
}
