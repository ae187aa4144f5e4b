//! Making messages of the frames that come, and keeping count of their senders' credit.

use super::receiving::Progress;
use super::{Arrival, Carried, Endpoint, MESSAGE_COST, Owner, Violation};
use crate::PeerId;
use crate::frame::{Envelope, Header, Kind};

impl<O: Owner> Endpoint<O> {
    /// Notes a new message, and charges it to its sender's window if its payload comes unasked.
    #[inline(always)]
    pub(super) fn arrive(
        &mut self,
        source: PeerId,
        header: &Header,
        charged: bool,
    ) -> Result<Arrival, Violation> {
        let length = isize::try_from(header.length)
            .map_err(|_| Violation("a message longer than any memory"))?;
        let length = length.cast_unsigned();
        if charged {
            let peer = &mut self.peers[source.index()];
            if length + MESSAGE_COST > self.window - peer.held - peer.owed {
                return Err(Violation("more than it had credit for"));
            }
            peer.held += length + MESSAGE_COST;
        }
        Ok(Arrival { source, envelope: header.envelope, length, order: self.tick() })
    }

    /// Frees a message's credit. The sender hears of it a quarter of a window at a time.
    #[inline(always)]
    pub(super) fn refund(&mut self, arrival: &Arrival) {
        let (peer, cost) = (&mut self.peers[arrival.source.index()], arrival.length + MESSAGE_COST);
        peer.held -= cost;
        peer.owed += cost;
        if peer.owed >= self.window / 4 {
            self.grant(arrival.source);
        }
    }

    #[cold]
    fn grant(&mut self, peer: PeerId) {
        let owed = std::mem::take(&mut self.peers[peer.index()].owed);
        self.control(peer, Header::message(Kind::Credit, Envelope::default(), owed, 0), &[]);
    }

    #[inline(always)]
    pub(super) fn on_whole(
        &mut self,
        owner: &mut O,
        peer: PeerId,
        header: &Header,
        carried: Carried<'_, O::Body>,
    ) -> Result<(), Violation> {
        if carried.len() as u64 != header.length {
            return Err(Violation("a message whose length is not its payload's"));
        }
        let arrival = self.arrive(peer, header, true)?;
        if let Some(token) = self.posted.take(arrival.pattern()) {
            self.receives.remove(token);
            self.refund(&arrival);
            match carried {
                Carried::Copied(bytes) => owner.deliver(token, arrival, bytes),
                Carried::Lent(body, _) => owner.received(token, arrival, Some(body)),
            }
            return Ok(());
        }
        let body = match carried {
            Carried::Copied(bytes) => owner.copy(&arrival, bytes),
            Carried::Lent(body, _) => body,
        };

        let key = self.keep(arrival, Progress::Whole, Some(body), true);
        self.leave_waiting(owner, key);
        Ok(())
    }

    pub(super) fn on_envelope(
        &mut self,
        owner: &mut O,
        peer: PeerId,
        header: &Header,
        progress: Progress,
    ) -> Result<(), Violation> {
        let (transfer, pushed) = (header.transfer, matches!(progress, Progress::Arriving { .. }));
        if self.transfers.contains_key(&(peer, transfer)) {
            return Err(Violation("two messages under one number"));
        }
        let arrival = self.arrive(peer, header, pushed)?;
        let key = self.keep(arrival, progress, None, pushed);
        self.transfers.insert((peer, transfer), key);
        self.offer(owner, key);
        if self.is_leaving {
            self.decline(peer, transfer, Kind::Refuse);
        }
        Ok(())
    }

    pub(super) fn on_data(
        &mut self,
        owner: &mut O,
        peer: PeerId,
        transfer: u32,
        carried: Carried<'_, O::Body>,
    ) -> Result<(), Violation> {
        const UNASKED: Violation = Violation("data that belongs to no message");
        let key = *self.transfers.get(&(peer, transfer)).ok_or(UNASKED)?;
        let incoming = &mut self.incoming[key as usize];
        let Progress::Arriving { filled } = incoming.progress else { return Err(UNASKED) };
        let (length, end) = (incoming.arrival.length, filled + carried.len());
        match carried {
            Carried::Lent(body, lent) if filled == 0 && lent == length => {
                if let Some(reserved) = incoming.body.replace(body) {
                    owner.discard(reserved);
                }
            }
            Carried::Copied(bytes) if end <= length && (end > filled || length == 0) => {
                if let Some(room) = incoming.room(owner, filled) {
                    O::fill(&mut room[..bytes.len()], bytes);
                }
            }
            _ => return Err(Violation("data that does not fit its message")),
        }
        self.advance(owner, peer, transfer, key, end);
        Ok(())
    }

    /// Where the body of a `Data` frame belongs, for a link that can put it there as it arrives. Call
    /// [`filled`](Self::filled) with how much it put. Any other frame, or a wrong one, has no room.
    pub fn room(&mut self, owner: &mut O, peer: PeerId, header: &Header) -> Option<&mut [u8]> {
        let (key, filled) = self.arriving(peer, header)?;
        self.incoming[key as usize].room(owner, filled)
    }

    /// Acts as on a `Data` frame whose body is the first `count` bytes of its [`room`](Self::room).
    pub fn filled(&mut self, owner: &mut O, peer: PeerId, header: &Header, count: usize) {
        if let Some((key, filled)) = self.arriving(peer, header) {
            self.advance(owner, peer, header.transfer, key, filled + count);
        }
    }

    /// The key of the message that a `Data` frame continues, and how much of it has come.
    fn arriving(&self, peer: PeerId, header: &Header) -> Option<(u32, usize)> {
        let key = *self.transfers.get(&(peer, header.transfer))?;
        match (header.kind()?, self.incoming[key as usize].progress) {
            (Kind::Data, Progress::Arriving { filled }) => Some((key, filled)),
            _ => None,
        }
    }

    /// Notes that a message has come up to `end`, and delivers it if that is all.
    fn advance(&mut self, owner: &mut O, peer: PeerId, transfer: u32, key: u32, end: usize) {
        let incoming = &mut self.incoming[key as usize];
        if end < incoming.arrival.length {
            incoming.progress = Progress::Arriving { filled: end };
            return;
        }
        self.transfers.remove(&(peer, transfer));
        self.complete(owner, key);
    }

    pub(super) fn complete(&mut self, owner: &mut O, key: u32) {
        let incoming = &mut self.incoming[key as usize];
        incoming.progress = Progress::Whole;
        if let Some(token) = incoming.receive {
            self.deliver(owner, token, key);
        } else if incoming.is_discarded {
            self.discard(owner, key);
        }
    }
}

impl<B> Carried<'_, B> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Copied(bytes) => bytes.len(),
            Self::Lent(_, length) => *length,
        }
    }
}
