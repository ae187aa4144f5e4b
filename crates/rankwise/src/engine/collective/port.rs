//! What a running collective can ask of the rest of the engine. A send that needs no request comes this way too.

use rankwise_memory::{Buffer, SharedPool};
use rankwise_proto::endpoint::{Endpoint, Send, Token};
use rankwise_proto::frame::Envelope;
use rankwise_proto::{Pattern, PeerId};

use super::content::Content;
use super::couriers::Couriers;
use crate::engine::body::Parcel;
use crate::engine::crowd::Crowd;
use crate::engine::held::Held;
use crate::engine::network::Network;
use crate::engine::pace::Pace;
use crate::engine::slots::{Operation, Slots};

/// Whose business the end of a send or a receive is, if not a request's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Errand {
    /// A running collective's, and the register that waits for it, if one does.
    Run(u32, Option<u32>),
    /// The message is another rank's notice.
    Notice,
    /// The message is for the engine's [recovery](crate::engine::recovery).
    Control,
    /// Nobody's.
    Forgotten,
}

/// Who is to read some memory where it lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    Here,
    OnHost,
    /// One peer on this host, which is given it.
    Only(PeerId),
}

pub(in crate::engine) struct Port<'a> {
    pub(super) endpoint: &'a mut Endpoint<Slots>,
    pub(super) slots: &'a mut Slots,
    pub(super) network: &'a mut Network,
    pub(super) pace: &'a mut Pace,
    pub(super) shared: &'a SharedPool,
    pub(super) couriers: &'a Couriers,
    pub(super) crowd: &'a Crowd,
}

impl Port<'_> {
    /// Copies a message to its link, if nothing stands in its way.
    #[inline(always)]
    pub(in crate::engine) fn try_send(
        &mut self,
        peer: PeerId,
        envelope: Envelope,
        bytes: &[u8],
    ) -> bool {
        self.pace.note_small_send();
        let is_sent = self.endpoint.try_send(self.network, peer, envelope, bytes);
        if is_sent {
            self.slots.watch.count_sent(bytes.len());
        }
        is_sent
    }

    /// Passes a message to its link by reference, if nothing stands in its way.
    pub(in crate::engine) fn try_lend(
        &mut self,
        peer: PeerId,
        envelope: Envelope,
        parcel: &mut Parcel,
    ) -> bool {
        let length = parcel.len();
        let is_sent = self.endpoint.try_lend(self.network, peer, envelope, parcel);
        if is_sent {
            self.pace.note_send(length);
            self.slots.watch.count_sent(length);
        }
        is_sent
    }

    pub(in crate::engine) fn send(
        &mut self,
        errand: Errand,
        peer: PeerId,
        envelope: Envelope,
        parcel: Parcel,
    ) -> Token {
        let token = self.slots.open(Operation::Send {
            peer,
            context: envelope.context,
            tag: envelope.tag,
            length: parcel.len(),
        });
        self.slots.get(token).errand = Some(errand);
        self.pace.note_send(parcel.len());
        let send = Send { peer, envelope, source: parcel, synchronous: false };
        self.endpoint.send(self.slots, token, send);
        token
    }

    /// Posts a receive. The message lands in `buffer` only if it is copied and has the envelope's signature.
    pub(super) fn receive(
        &mut self,
        errand: Errand,
        peer: PeerId,
        Envelope { context, tag, element }: Envelope,
        buffer: Option<Buffer<u8>>,
    ) -> Token {
        let pattern = Pattern { context, source: Some(peer), tag: Some(tag) };
        let token = self.slots.open(Operation::Receive { pattern, element });
        let slot = self.slots.get(token);
        slot.errand = Some(errand);
        slot.is_orphan = errand == Errand::Forgotten;
        slot.sink = buffer.map(|buffer| Held::sink(Box::new(buffer)));
        self.endpoint.receive(self.slots, token, pattern);
        token
    }

    /// Memory that suits `reader`, or else any.
    pub(super) fn allocate(&mut self, bytes: usize, reader: Reader) -> Result<Buffer<u8>, String> {
        let shared = || self.shared.allocate_bytes(bytes).ok();
        let best = match reader {
            Reader::Here => None,
            Reader::OnHost => shared(),
            Reader::Only(peer) => self.couriers.take(peer, bytes).or_else(shared),
        };
        best.map_or_else(|| self.slots.pool.scratch(bytes), Ok).map_err(|error| error.to_string())
    }

    /// Drops a content after the lock, since freeing a long one may take a system call.
    #[inline]
    pub(super) fn discard(&mut self, content: Content) {
        if matches!(content, Content::Buffer(_) | Content::View(_)) {
            self.slots.afterwards.discard(content);
        }
    }
}
