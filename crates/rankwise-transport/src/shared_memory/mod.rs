//! The transport between the ranks of one host.
//!
//! A link carries frames one way, and its sender makes it on first use: it calls the receiver's Unix socket, the two
//! prove that they hold the job's secret, and the sender passes a ring and its pool's arena as unnamed files. The socket
//! stays open to wake a sleeper and to say when a borrower's memory is gone. Who has left or died is read from a board
//! that the whole host shares, so it needs no link.

mod board;
mod door;
mod inbound;
mod links;
mod loan;
mod lobby;
#[cfg(test)]
mod model;
mod outbound;
mod ring;
mod segment;
mod shuttle;
mod sleep;
mod socket;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rankwise_memory::{SharedPool, View};
use rankwise_proto::PeerId;
use rankwise_proto::frame::{Header, Lending, Limits};
use rankwise_proto::handshake::Secret;

use self::board::Board;
pub use self::board::Presence;
use self::door::Door;
use self::links::Link;
use self::loan::Loan;
pub use self::loan::is_borrowed;
pub use self::lobby::{Address, Host, Lobby};
use self::ring::Body;
use crate::sys::Epoll;
use crate::{Inbox, Transport};

/// How often the board is read. It bounds how late a death is seen; a small process is seen sooner, by its sockets.
const WATCH_PERIOD: Duration = Duration::from_millis(40);
/// About how many bytes one poll reads from one link.
const POLL_BYTES: usize = 256 << 10;
/// The rings of bytes that a rank writes share this much, within the bounds below. Their shuttles take half as much again.
const RINGS_TOTAL: usize = 4 << 20;
const SMALLEST_RING: usize = 16 << 10;
const LARGEST_RING: usize = 512 << 10;
/// After a hosted block had to be copied, this many loans are made before another is hosted.
const HOSTING_PAUSE: u32 = 4096;

/// The size of each ring that a rank writes, which is smaller where its file would be longer than is allowed.
fn ring_size(neighbours: usize, longest_file: usize) -> u32 {
    let mut size =
        (RINGS_TOTAL / neighbours.next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING);
    while size > SMALLEST_RING && segment::file_size(size as u32) > longest_file {
        size /= 2;
    }
    size as u32
}

/// Rings and loans between the ranks of one host. See the [module](self).
pub struct SharedMemory {
    me: PeerId,
    secret: Secret,
    board: Arc<Board>,
    pool: Arc<SharedPool>,
    door: Door,
    /// Where newcomers to this host get the board.
    lobby: Door,
    epoll: Epoll,
    ring_size: u32,
    /// By peer; `None` for this rank and those on other hosts.
    links: Vec<Option<Link>>,
    /// The peers with an open link in either direction.
    linked: Vec<PeerId>,
    has_neighbours: bool,
    /// The peers on this host that another transport reaches, until they go, and then those that crashed.
    watched: Vec<PeerId>,
    crashed: Vec<PeerId>,
    next_watch: Instant,
    /// The peer whose blocks are worth hosting, since the last loan went to it.
    favoured: Option<PeerId>,
    hosting_pause: u32,
    looks_on_sending: bool,
    is_batching: bool,
    /// The peers that were sent frames in this batch.
    unwoken: Vec<PeerId>,
}

impl SharedMemory {
    /// Starts carrying frames to `neighbours`, the other ranks on this host, all of which have met.
    ///
    /// # Errors
    ///
    /// If the kernel refuses a descriptor.
    pub fn new(host: Host, neighbours: &[PeerId], pool: Arc<SharedPool>) -> io::Result<Self> {
        let Host {
            lobby: Lobby { me, secret, links: door, door: lobby, .. },
            board,
            addresses,
            ..
        } = host;
        let epoll = Epoll::new()?;
        epoll.add(&door, links::DOOR, rustix::event::epoll::EventFlags::IN)?;
        epoll.add(&lobby, links::DOOR, rustix::event::epoll::EventFlags::IN)?;
        let mut links: Vec<_> = addresses.iter().map(|_| None).collect();
        for peer in neighbours {
            links[peer.index()] = Some(Link::new(addresses[peer.index()]));
        }
        Ok(Self {
            me,
            secret,
            board,
            pool,
            door,
            lobby,
            epoll,
            ring_size: ring_size(neighbours.len(), segment::longest_file()),
            links,
            linked: Vec::new(),
            has_neighbours: !neighbours.is_empty(),
            watched: Vec::new(),
            crashed: Vec::new(),
            next_watch: Instant::now(),
            favoured: None,
            hosting_pause: 0,
            looks_on_sending: false,
            is_batching: false,
            unwoken: Vec::new(),
        })
    }

    /// Starts carrying frames to a newcomer that has met this host's ranks.
    pub fn add_neighbour(&mut self, peer: PeerId, address: Address) {
        self.links.resize_with(self.links.len().max(peer.index() + 1), || None);
        self.links[peer.index()] = Some(Link::new(address));
        self.has_neighbours = true;
    }

    /// Starts looking out for the death of a peer on this host that another transport reaches.
    pub fn look_out_for(&mut self, peer: PeerId) {
        self.watched.push(peer);
    }

    /// Another of those peers that a [`watch`](Self::watch) has found dead.
    pub fn next_crashed(&mut self) -> Option<PeerId> {
        self.crashed.pop()
    }

    /// Puts a neighbour, or this rank itself, out of the job for the whole host. Nothing more is
    /// reported about it. What it has borrowed stays out of use until it lets go or exits.
    pub fn evict(&mut self, peer: PeerId) {
        if peer == self.me || self.is_alive(peer) {
            self.board.mark_evicted(peer);
        }
        self.forget(peer);
    }

    /// Whether a peer is a neighbour that has neither left nor died, whatever was reported about it.
    pub fn is_alive(&self, peer: PeerId) -> bool {
        matches!(self.links.get(peer.index()), Some(Some(_))) && self.board.check(peer).is_none()
    }

    /// Says that a frame for `peer` is likely within 100 ns or so, in which time its cache line can be fetched.
    #[inline]
    pub fn expect_answer(&mut self, peer: PeerId) {
        if let Some(Link { outbound: Some(outbound), .. }) = self.link(peer) {
            outbound.writer.expect_answer();
        }
    }

    /// Says whether a frame for a peer is likely to cross with one from it, whose line a send then asks for.
    #[inline]
    pub fn look_on_sending(&mut self, looks: bool) {
        self.looks_on_sending = looks;
    }

    #[inline]
    fn link(&mut self, peer: PeerId) -> Option<&mut Link> {
        self.links.get_mut(peer.index())?.as_mut()
    }

    fn favour(&mut self, favoured: Option<PeerId>) {
        let former = std::mem::replace(&mut self.favoured, favoured);
        for peer in [former.filter(|_| former != favoured), favoured].into_iter().flatten() {
            if let Some(inbound) = self.link(peer).and_then(|link| link.inbound.as_ref()) {
                inbound.lender.is_favoured.store(Some(peer) == favoured, Relaxed);
            }
        }
    }

    /// Reads from one peer, and returns whether that or anything else about its link was news.
    #[inline(never)]
    fn poll_link(&mut self, peer: PeerId, inbox: &mut dyn Inbox) -> bool {
        let Some(Link { inbound, outbound, .. }) = self.link(peer) else { return false };

        let reading =
            inbound.as_mut().filter(|inbound| inbound.reader.has_frame()).map(|inbound| {
                let is_answer = outbound.as_mut().is_some_and(|outbound| {
                    outbound.writer.expect_answer();
                    outbound.writer.note_arrival()
                });
                // In an exchange the peer has claimed its next cell by now, and a look would take that from it.
                inbound.read(outbound.as_mut(), if is_answer { 1 } else { POLL_BYTES }, inbox)
            });
        let has_cleared = outbound.as_mut().is_some_and(|outbound| {
            outbound.collect_returns(|body| inbox.returned(body));
            outbound.take_clearance()
        });
        if has_cleared {
            inbox.writable(peer);
        }
        if let Some(Err(_)) = reading {
            self.break_off(peer, "it referred to memory that was not its to send", inbox);
        }
        has_cleared || reading.is_some()
    }

    /// Puts off waking the receivers of copied frames until [`end_batch`](Self::end_batch).
    ///
    /// To look whether one sleeps, its frame must first have reached it. In a batch the frames for many travel at once.
    #[inline]
    pub fn begin_batch(&mut self) {
        self.is_batching = true;
    }

    /// Wakes those that were sent frames since [`begin_batch`](Self::begin_batch), if they sleep.
    #[inline]
    pub fn end_batch(&mut self) {
        self.is_batching = false;
        while let Some(peer) = self.unwoken.pop() {
            if self.board.sleep_flag(peer).must_wake()
                && let Some(Link { outbound: Some(outbound), .. }) = self.link(peer)
            {
                outbound.socket.ring();
            }
        }
    }
}

impl Transport for SharedMemory {
    #[inline]
    fn limits(&self) -> Limits {
        let longest = ring::longest_body(self.ring_size);
        Limits { whole: longest.min(16 << 10), chunk: longest.min(64 << 10), pieces: 8 }
    }

    #[inline(always)]
    fn send(&mut self, peer: PeerId, header: &Header, body: &[u8]) -> bool {
        let Some(Some(Link { outbound: Some(outbound), inbound, .. })) =
            self.links.get_mut(peer.index())
        else {
            self.dial(peer);
            return false;
        };
        let is_shuttled = body.len() > ring::BYTES_WITH_CELL
            && outbound.shuttle(
                header,
                body,
                inbound.as_mut().map(|inbound| &mut inbound.shuttles),
            );
        if !is_shuttled && !outbound.write(header, Body::Copied(body)) {
            return false;
        }
        if self.looks_on_sending {
            inbound.iter().for_each(|inbound| inbound.reader.fetch_next());
        }
        if self.is_batching {
            self.unwoken.push(peer);
        } else if self.board.sleep_flag(peer).must_wake() {
            outbound.socket.ring();
        }
        outbound.writer.prepare(if is_shuttled { 0 } else { body.len() });
        true
    }

    fn lend(&mut self, peer: PeerId, header: &Header, body: &mut View<u8>) -> Lending {
        let Some(Some(Link { outbound: Some(outbound), inbound, .. })) =
            self.links.get_mut(peer.index())
        else {
            self.dial(peer);
            return Lending::Full;
        };
        let lending = match Loan::of(body) {
            None => outbound.lend(header, body, self.pool.arena()),
            Some(loan) => {
                match inbound.as_ref().and_then(|inbound| loan.locate(&inbound.lender, body)) {
                    Some(extent) if body.is_unique() => {
                        if !outbound.write(header, Body::Returned(extent)) {
                            return Lending::Full;
                        }
                        loan.settle();
                        *body = View::new();
                        Lending::Lent
                    }
                    _ if loan.is_hosted() => {
                        self.hosting_pause = HOSTING_PAUSE;
                        self.favour(None);
                        return Lending::Copy;
                    }
                    _ => Lending::Copy,
                }
            }
        };
        if lending == Lending::Lent {
            if self.board.sleep_flag(peer).must_wake() {
                outbound.socket.ring();
            }
            self.hosting_pause = self.hosting_pause.saturating_sub(1);
            self.favour((self.hosting_pause == 0).then_some(peer));
        }
        lending
    }

    fn would_lend(&self, body: &View<u8>) -> bool {
        self.pool.arena().offset_of(body).is_some()
    }

    fn poll(&mut self, inbox: &mut dyn Inbox) -> bool {
        let mut has_news = false;
        for index in 0..self.linked.len() {
            let peer = self.linked[index];
            has_news |= self.link(peer).is_some_and(Link::look) && self.poll_link(peer, inbox);
        }
        has_news
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }

    fn service(&mut self, now: Instant, inbox: &mut dyn Inbox) -> Option<Instant> {
        self.serve_sockets(now, inbox);
        if now >= self.next_watch {
            self.next_watch = now + WATCH_PERIOD;
            self.watch(now, inbox);
        }
        (self.has_neighbours || !self.watched.is_empty() || self.is_admitting())
            .then_some(self.next_watch)
    }

    fn sleep(&mut self) -> bool {
        self.pool.evict_guest();
        self.board.sleep_flag(self.me).raise();
        self.linked.iter().all(|peer| self.links[peer.index()].as_ref().is_none_or(Link::is_idle))
    }

    fn wake(&mut self) {
        self.board.sleep_flag(self.me).lower();
    }

    fn sever(&mut self, peer: PeerId) {
        self.forget(peer);
    }

    fn leave(&mut self) -> bool {
        self.board.mark_left(self.me);
        for link in self.links.iter().flatten() {
            link.inbound.iter().for_each(|inbound| inbound.lender.socket.ring());
            link.outbound.iter().for_each(|outbound| outbound.socket.ring());
        }
        true
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        self.favour(None);
        self.pool.evict_guest();
    }
}

impl std::fmt::Debug for SharedMemory {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("SharedMemory")
            .field("me", &self.me)
            .field("linked", &self.linked)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_shrink_to_fit_many_neighbours_or_a_limit_on_files() {
        assert_eq!(
            [1, 8, 9, 5000].map(|count| ring_size(count, usize::MAX) >> 10),
            [512, 512, 256, 16]
        );
        assert_eq!(
            [800, 600, 100, 0].map(|limit| ring_size(1, limit << 10) >> 10),
            [512, 256, 32, 16]
        );
    }
}
