//! Frames over TCP, between ranks that have proved the job's secret.
//!
//! Each pair of ranks shares at most one connection, made when one of them first needs it and
//! encrypted with TLS 1.3 unless the job says otherwise. A lone message is written at once, and a
//! burst is gathered until the next poll. Besides the links that frames ask for, each rank keeps at
//! most three of its own making, over which the job watches itself and spreads the news of who is
//! gone.
//!
//! ```
//! use std::net::Ipv4Addr;
//! use std::time::Duration;
//!
//! use rankwise_proto::{PeerId, handshake::Secret};
//! use rankwise_transport::tcp::{Listener, Options};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let all_gather = |contact| vec![contact];
//! let me = PeerId(0);
//! let listener = Listener::bind(Options {
//!     me,
//!     secret: Secret::from_text("tGq3vKx0p9WbZr5mYc8dHs2f")?,
//!     address: Ipv4Addr::LOCALHOST.into(),
//!     encrypted: true,
//!     heartbeat_timeout: Duration::from_secs(10),
//! })?;
//! let contacts = all_gather(listener.contact());
//! let transport = listener.join(&contacts, |peer| peer != me)?;
//! # Ok(())
//! # }
//! ```

mod channel;
mod connect;
mod greeting;
mod link;
mod lobby;
mod news;
mod poller;
mod setup;
mod tls;
mod watch;

use std::mem::ManuallyDrop;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use std::{fmt, io, mem};

use rankwise_proto::frame::{Header, Limits, MAX_BODY};
use rankwise_proto::stream::Signal;
use rankwise_proto::{Departure, PeerId, PeerSet};

use self::connect::Call;
use self::greeting::Identity;
use self::link::{Delivery, Link};
use self::lobby::Lobby;
use self::news::News;
use self::poller::{Poller, Source};
pub use self::setup::{Contact, Listener, Options, SetupError};
use self::watch::Watch;
use crate::{Inbox, Transport};

/// The most that one read takes from a socket. All links share the one buffer.
const READ_BYTES: usize = 96 << 10;

/// A link whose socket is full keeps the rest of a chunk. Chunks are as large as they can be while
/// one for every peer makes no more than this.
const CHUNKS_TOTAL: usize = 64 << 20;

/// The largest whole message, and the smallest chunk.
const SMALL_CHUNK: usize = 64 << 10;

/// After this many uses in a row, the likeliest link leaves the poller's set, where each packet for
/// it would cost the kernel a wake-up that nobody needs.
const STREAK: u32 = 64;

/// The TCP transport. [`Listener::join`] makes it.
pub struct Tcp {
    identity: Identity,
    stage: Stage,
    poller: Poller,
    /// `None` once this rank takes no more calls.
    lobby: ManuallyDrop<Option<Lobby>>,
    peers: ManuallyDrop<Vec<Peer>>,
    /// The largest piece of a message.
    chunk: usize,
    /// The peers that are not [`State::Idle`].
    active: PeerSet,
    /// The calls to be made, and when; `None` is at once.
    calls_due: Vec<(PeerId, Option<Instant>)>,
    /// The links that were sent to since the last poll.
    bursting: Vec<PeerId>,
    /// The link that was last read from or sent to, which is the likeliest to have something next.
    recent: PeerId,
    /// How many times in a row it was.
    streak: u32,
    watch: Watch,
    news: News,

    // Kept between calls only so as not to allocate.
    scratch: Box<[u8]>,
    signals: Vec<Signal>,
}

impl Drop for Tcp {
    /// The code that drops TLS sessions is large. Left to the compiler, it would be compiled again in
    /// each part of each crate that can drop a transport.
    fn drop(&mut self) {
        *self.lobby = None;
        *self.peers = Vec::new();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Member,
    /// It has said that it leaves, and goes on relaying until that news is safe with a rank that
    /// stays.
    Leaving,
    /// It has finished its streams, and waits for the other ends to read them and hang up.
    Closing,
}

struct Peer {
    address: SocketAddr,
    state: State,
    /// Why it is gone, once that is known.
    fate: Option<Departure>,
    /// Whether the owner hears of it: it is carried here, and has not been reported gone.
    reportable: bool,
    /// For how many ticks it has owed an answer and sent nothing.
    quiet: u32,
    /// The last tick at which the watch asked after it.
    probed: u64,
}

enum State {
    Idle,
    Calling(Box<Call>),
    Open(Box<Link>),
    /// It is not at its address. Whether it left or crashed is for the news to say.
    Absent(Box<io::Error>),
}

impl Peer {
    #[inline]
    fn link(&mut self) -> Option<&mut Link> {
        match &mut self.state {
            State::Open(link) => Some(link),
            _ => None,
        }
    }
}

impl Tcp {
    /// A transport that knows no peer yet, not even this one.
    fn new(
        identity: Identity,
        listener: TcpListener,
        heartbeat_timeout: Duration,
    ) -> io::Result<Self> {
        let me = identity.me;
        let poller = Poller::new()?;
        Ok(Self {
            identity,
            stage: Stage::Member,
            lobby: ManuallyDrop::new(Some(Lobby::new(listener, &poller)?)),
            poller,
            peers: ManuallyDrop::default(),
            chunk: SMALL_CHUNK,
            active: PeerSet::default(),
            calls_due: Vec::new(),
            bursting: Vec::new(),
            recent: me,
            streak: 0,
            watch: Watch::new(heartbeat_timeout),
            news: News::default(),
            scratch: vec![0; READ_BYTES].into(),
            signals: Vec::new(),
        })
    }

    /// Adds the peers with the next ids. `None` stands for one that is gone already, and `carries`
    /// is as for [`Listener::join`].
    pub fn extend(
        &mut self,
        contacts: impl IntoIterator<Item = Option<Contact>>,
        carries: impl Fn(PeerId) -> bool,
    ) {
        for (peer, contact) in (self.peers.len() as u32..).map(PeerId).zip(contacts) {
            if let (Some(lobby), Some(contact)) = (&mut *self.lobby, contact) {
                lobby.expect(contact.address.ip());
            }
            self.peers.push(Peer {
                address: contact.map_or((Ipv4Addr::UNSPECIFIED, 0).into(), |it| it.address),
                state: State::Idle,
                fate: contact.is_none().then_some(Departure::Left),
                reportable: contact.is_some() && peer != self.identity.me && carries(peer),
                quiet: 0,
                probed: 0,
            });
        }
        // With encryption they stay small, so that the receiver decrypts one while the sender encrypts the next.
        if self.identity.tls.is_none() {
            self.chunk = (CHUNKS_TOTAL / self.peers.len().max(1)).clamp(SMALL_CHUNK, MAX_BODY);
        }
        self.catch_up();
        if self.stage == Stage::Member {
            self.start_watch();
        }
    }

    /// Puts a peer out of the job, and tells the others. Nothing more is reported about it.
    pub fn evict(&mut self, peer: PeerId) {
        self.cast_out(peer, Departure::Evicted);
    }

    /// Acts on a death that was seen before the peer's sockets closed, and tells the others.
    pub fn note_crash(&mut self, peer: PeerId, inbox: &mut dyn Inbox) {
        self.declare(peer, Departure::Crashed);
        self.cut(peer, inbox);
        self.review(inbox);
    }

    fn cast_out(&mut self, peer: PeerId, departure: Departure) {
        self.peers[peer.index()].reportable = false;
        self.declare(peer, departure);
        self.poller.ring();
    }

    /// Moves a peer to another state, and returns the one that it was in.
    fn set_state(&mut self, peer: PeerId, state: State) -> State {
        match state {
            State::Idle => self.active.remove(&peer),
            _ => self.active.insert(peer),
        };
        let entry = &mut self.peers[peer.index()];
        if let Some(link) = entry.link() {
            link.unlist(&self.poller);
        }
        entry.quiet = 0;
        mem::replace(&mut entry.state, state)
    }

    /// Runs `action` on every link.
    fn each_link(&mut self, mut action: impl FnMut(&mut Link, &Poller)) {
        for peer in self.active.iter() {
            if let Some(link) = self.peers[peer.index()].link() {
                action(link, &self.poller);
            }
        }
    }

    #[inline]
    fn note_use(&mut self, peer: PeerId) {
        if peer != self.recent {
            if self.end_streak() {
                self.recent = peer;
            }
            return;
        }
        self.streak = self.streak.wrapping_add(1);
        if self.streak == STREAK
            && !self.poller.is_asleep()
            && let Some(link) = self.peers[peer.index()].link()
        {
            link.unlist(&self.poller);
        }
    }

    /// Leaves the likeliest link to the poller again, and returns whether the kernel allowed it.
    #[inline]
    fn end_streak(&mut self) -> bool {
        self.streak = 0;
        self.peers[self.recent.index()].link().is_none_or(|link| link.list(&self.poller))
    }

    #[inline]
    fn end_bursts(&mut self) -> bool {
        let mut wrote = false;
        while let Some(peer) = self.bursting.pop() {
            wrote |= self.peers[peer.index()].link().is_some_and(|link| link.flush(&self.poller));
        }
        wrote
    }

    /// Reads a link, acts on its signals and on its end, and returns whether it had anything.
    #[inline]
    fn receive(
        &mut self,
        peer: PeerId,
        inbox: &mut dyn Inbox,
        read: impl FnOnce(&mut Link, &mut [u8], &mut Delivery<'_>) -> io::Result<usize>,
    ) -> bool {
        let entry = &mut self.peers[peer.index()];
        let listening = entry.reportable.then_some(&mut *inbox as _);
        let Some(link) = entry.link() else { return false };
        let mut delivery = Delivery { peer, inbox: listening, signals: &mut self.signals };
        let outcome = read(link, &mut self.scratch, &mut delivery);
        if let Ok(0) = outcome {
            return false;
        }
        self.note_use(peer);
        let mut outcome = outcome.map(drop);
        if !self.signals.is_empty() {
            let mut signals = mem::take(&mut self.signals);
            let heeded = signals.drain(..).try_for_each(|signal| self.heed(peer, signal, inbox));
            outcome = heeded.and(outcome);
            self.signals = signals;
        }
        if let Err(error) = outcome {
            self.lose_link(peer, &error, inbox);
        }
        true
    }

    /// Serves the links that the poller finds ready.
    fn receive_ready(&mut self, inbox: &mut dyn Inbox) -> bool {
        let mut any = false;
        for peer in self.poller.ready_links() {
            any = true;
            let entry = &mut self.peers[peer.index()];
            if entry.link().is_some_and(|link| link.resume(&self.poller)) && entry.reportable {
                inbox.writable(peer);
            }
            self.receive(peer, inbox, Link::receive);
        }
        any
    }
}

impl Transport for Tcp {
    fn limits(&self) -> Limits {
        Limits { whole: SMALL_CHUNK, chunk: self.chunk, pieces: 1 }
    }

    fn send(&mut self, peer: PeerId, header: &Header, body: &[u8]) -> bool {
        let entry = &mut self.peers[peer.index()];
        if entry.fate.is_some() || self.stage != Stage::Member {
            return false;
        }
        let Some(link) = entry.link() else {
            self.call(peer);
            return false;
        };
        let was_in_burst = link.in_burst();
        let taken = link.send(header, body, self.chunk, &self.poller);
        // With nobody to poll, it takes `service` to write what a burst has left.
        if self.poller.is_asleep() && link.needs_flush() {
            self.poller.ring();
        }
        if link.in_burst() && !was_in_burst {
            self.bursting.push(peer);
            self.note_use(peer);
        }
        taken
    }

    fn poll(&mut self, inbox: &mut dyn Inbox) -> bool {
        let mut worked = self.end_bursts();
        // Reading the likeliest link unasked saves a system call on the way of its next message.
        let recent = self.recent;
        worked |= self.receive(recent, inbox, Link::receive);
        let is_full = self.peers[recent.index()].link().map(|link| link.is_full());
        if is_full == Some(true) {
            self.end_streak();
        }
        if is_full != Some(false) || self.active.len() > 1 {
            worked |= self.receive_ready(inbox);
        }
        self.settle(inbox);
        worked
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.descriptor())
    }

    fn service(&mut self, now: Instant, inbox: &mut dyn Inbox) -> Option<Instant> {
        for source in self.poller.slow_events() {
            match (source, &mut *self.lobby) {
                (Source::Listener, Some(lobby)) => lobby.knock(now),
                (Source::Guest(key), Some(lobby)) => {
                    if let Some((peer, greeting)) = lobby.attend(key, &self.identity) {
                        self.admit(peer, greeting, inbox);
                    }
                }
                (Source::Call(peer), _) => self.attend_call(peer, now, inbox),
                _ => {}
            }
        }
        if let Some(lobby) = &mut *self.lobby {
            lobby.accept(now, &self.identity, &self.poller);
        }
        self.poll(inbox);
        if self.watch.is_due(now) {
            self.tick(inbox);
        }
        self.review(inbox);
        self.log_news();
        self.make_calls(now);
        let calls = self.calls_due.iter().map(|(_, due)| due.unwrap_or(now));
        calls.chain(self.lobby.as_ref().and_then(Lobby::due)).chain(self.watch.next_tick()).min()
    }

    fn sleep(&mut self) -> bool {
        self.end_bursts();
        self.poller.set_asleep(true);
        self.end_streak()
    }

    fn wake(&mut self) {
        self.poller.set_asleep(false);
    }

    fn sever(&mut self, peer: PeerId) {
        self.cast_out(peer, Departure::Broken("it broke the protocol".into()));
    }

    fn leave(&mut self) -> bool {
        if self.stage == Stage::Member {
            self.announce_leave();
            self.poller.ring();
        }
        self.stage == Stage::Closing && self.active.is_empty()
    }
}

impl fmt::Debug for Tcp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Tcp");
        fields.field("me", &self.identity.me).field("stage", &self.stage);
        fields.field("active", &self.active).finish_non_exhaustive()
    }
}
