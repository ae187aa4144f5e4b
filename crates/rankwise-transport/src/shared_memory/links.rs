//! The slow side of the transport: making links, and ending them when a peer goes.

use std::io;
use std::time::Instant;

use rankwise_memory::postpone::run_or_postpone;
use rankwise_proto::{Departure, PeerId};
use rustix::event::epoll::EventFlags;

use super::SharedMemory;
use super::door::{Call, Guest, is_passing};
use super::inbound::Inbound;
use super::lobby::{Address, hand_out};
use super::outbound::{Dial, Dialled, Outbound};
use crate::Inbox;

/// In the epoll set, a socket's key is its peer, with this bit if it is the one that we read frames from.
const INBOUND: u64 = 1 << 32;
pub(super) const DOOR: u64 = u64::MAX;

/// Everything about one other rank on this host.
pub(super) struct Link {
    address: Address,
    pub(super) inbound: Option<Inbound>,
    /// Outlives its peer's departure, until the peer can no longer touch what it borrowed.
    pub(super) outbound: Option<Outbound>,
    dial: Option<Dial>,
    /// Why the last call failed. The next watch calls again or gives up.
    failure: Option<io::Error>,
    is_gone: bool,
}

impl Link {
    /// Notes that this rank has turned to reading, and returns whether a poll would have anything to report.
    #[inline(always)]
    pub(super) fn look(&mut self) -> bool {
        if let Some(outbound) = &mut self.outbound {
            outbound.writer.end_burst();
        }
        if let Some(inbound) = &self.inbound {
            inbound.reader.expect();
        }
        !self.is_idle()
    }

    pub(super) fn new(address: Address) -> Self {
        Self { address, inbound: None, outbound: None, dial: None, failure: None, is_gone: false }
    }

    /// Whether a poll would have nothing to report.
    pub(super) fn is_idle(&self) -> bool {
        !self.inbound.as_ref().is_some_and(|inbound| inbound.reader.has_frame())
            && !self.outbound.as_ref().is_some_and(Outbound::has_news)
    }
}

impl SharedMemory {
    /// Starts making the link to a peer, unless that has been started.
    #[cold]
    pub(super) fn dial(&mut self, peer: PeerId) {
        let Some(Some(link)) = self.links.get_mut(peer.index()) else { return };
        if link.is_gone || link.dial.is_some() || link.failure.is_some() {
            return;
        }
        let call = Call::start(&link.address.links(), &self.secret, self.me, peer);
        match call.and_then(|call| {
            self.epoll.add(&call.socket, peer.0.into(), EventFlags::IN).map(|()| call)
        }) {
            Ok(call) => link.dial = Some(Dial::Calling(call)),
            Err(error) => link.failure = Some(error),
        }
    }

    pub(super) fn serve_sockets(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        for key in self.epoll.ready() {
            let peer = PeerId(key as u32);
            match key {
                DOOR => self.admit(now),
                _ if key & INBOUND != 0 => self.serve_inbound(peer, inbox),
                _ => self.serve_outbound(peer, inbox),
            }
        }
    }

    pub(super) fn is_admitting(&self) -> bool {
        self.door.is_busy() || self.lobby.is_busy()
    }

    /// Reads the board, and tries again whatever failed. [`service`](crate::Transport::service)
    /// does so regularly; call this to learn of a death at once.
    pub fn watch(&mut self, now: Instant, inbox: &mut dyn Inbox) {
        self.heed_eviction(inbox);
        if self.is_admitting() {
            self.admit(now);
        }
        self.watched.retain(|&peer| {
            let departure = self.board.check(peer);
            self.crashed.extend((departure == Some(Departure::Crashed)).then_some(peer));
            departure.is_none()
        });
        for peer in (0..self.links.len() as u32).map(PeerId) {
            let Some(link) = self.link(peer).filter(|link| !link.is_gone) else { continue };
            match (link.failure.take(), self.board.check(peer)) {
                (_, Some(departure)) => self.depart(peer, departure, inbox),
                (Some(error), None) if is_passing(&error) => self.dial(peer),
                (Some(error), None) => {
                    self.break_off(peer, &format!("no link could be made to it: {error}"), inbox)
                }
                (None, None) => {}
            }
        }
    }

    /// Gives up on every neighbour if they have given up on this rank.
    fn heed_eviction(&mut self, inbox: &mut dyn Inbox) {
        let Some(own @ Departure::Evicted) = self.board.departure(self.me) else { return };
        let departure = own.reversed();
        inbox.expelled(own);
        for peer in (0..self.links.len() as u32).map(PeerId) {
            if self.forget(peer) {
                inbox.gone(peer, departure.clone());
            }
        }
        self.has_neighbours = false;
    }

    fn admit(&mut self, now: Instant) {
        hand_out(&self.board, &mut self.lobby, now);
        for guest in self.door.admit(now) {
            let peer = guest.peer;
            // A peer whose socket closes calls again.
            if let Err(error) = self.attach(guest) {
                run_or_postpone(
                    move || tracing::warn!(%peer, %error, "cannot take a link from this host, and will try again"),
                );
            }
        }
    }

    fn attach(&mut self, guest: Guest) -> io::Result<()> {
        let peer = guest.peer;
        if self.link(peer).is_none_or(|link| link.is_gone || link.inbound.is_some()) {
            return Ok(());
        }
        let inbound = Inbound::attach(guest, &self.board, &self.pool)?;
        self.epoll.add(&inbound.lender.socket, INBOUND | u64::from(peer.0), EventFlags::IN)?;
        // If this fails the peer has gone, which its socket will say.
        let _ = inbound.confirm();
        self.opened(peer).inbound = Some(inbound);
        Ok(())
    }

    fn opened(&mut self, peer: PeerId) -> &mut Link {
        if !self.linked.contains(&peer) {
            self.linked.push(peer);
        }
        self.link(peer).expect("links are made to neighbours only")
    }

    fn serve_inbound(&mut self, peer: PeerId, inbox: &mut dyn Inbox) {
        if let Some(inbound) = self.link(peer).and_then(|link| link.inbound.as_ref()) {
            let is_open = inbound.lender.socket.answer_rings();
            self.look_at(peer, is_open, inbox);
        }
    }

    fn serve_outbound(&mut self, peer: PeerId, inbox: &mut dyn Inbox) {
        let Some(Some(link)) = self.links.get_mut(peer.index()) else { return };
        if let Some(dial) = link.dial.take() {
            // A step that fails closes the socket, which a child that is being spawned may still hold.
            self.epoll.remove(dial.socket());
            let step = dial.step(self.ring_size, self.pool.arena().fd).and_then(|step| {
                let socket = match &step {
                    Dialled::NotYet(dial) => dial.socket(),
                    Dialled::Open(outbound) => &outbound.socket,
                };
                self.epoll.add(socket, peer.0.into(), EventFlags::IN).map(|()| step)
            });
            match step {
                Ok(Dialled::NotYet(dial)) => link.dial = Some(dial),
                Ok(Dialled::Open(outbound)) => {
                    self.opened(peer).outbound = Some(outbound);
                    inbox.writable(peer);
                }
                Err(error) => link.failure = Some(error),
            }
            self.look_at(peer, true, inbox);
        } else if let Some(outbound) = &link.outbound {
            let is_open = outbound.socket.answer_rings();
            self.look_at(peer, is_open, inbox);
            if let Some(outbound) =
                self.link(peer).and_then(|link| link.outbound.take_if(|_| !is_open))
            {
                self.epoll.remove(&outbound.socket);
                outbound.release();
                self.linked.retain(|&linked| linked != peer);
            }
        }
    }

    /// Reports a peer if the board says that it has gone, or if it has closed a link.
    fn look_at(&mut self, peer: PeerId, is_open: bool, inbox: &mut dyn Inbox) {
        if let Some(departure) =
            self.board.departure(peer).or((!is_open).then_some(Departure::Crashed))
        {
            self.depart(peer, departure, inbox);
        }
    }

    fn depart(&mut self, peer: PeerId, departure: Departure, inbox: &mut dyn Inbox) {
        // A neighbour that hangs up on this rank for being evicted has not crashed.
        self.heed_eviction(inbox);
        while self.poll_link(peer, inbox) {}
        if self.forget(peer) {
            inbox.gone(peer, departure);
        }
    }

    #[cold]
    pub(super) fn break_off(&mut self, peer: PeerId, reason: &str, inbox: &mut dyn Inbox) {
        if self.forget(peer) {
            inbox.gone(peer, Departure::Broken(reason.into()));
        }
    }

    /// Stops reading from a peer, and returns whether that is new.
    pub(super) fn forget(&mut self, peer: PeerId) -> bool {
        if self.favoured == Some(peer) {
            self.favour(None);
            self.pool.evict_guest();
        }
        let Some(Some(link)) = self.links.get_mut(peer.index()) else { return false };
        if let Some(inbound) = link.inbound.take() {
            self.epoll.remove(&inbound.lender.socket);
        }
        if let Some(dial) = link.dial.take() {
            self.epoll.remove(dial.socket());
        }
        !std::mem::replace(&mut link.is_gone, true)
    }
}
