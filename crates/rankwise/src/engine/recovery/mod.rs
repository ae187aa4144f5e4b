//! The engine's side of recovery and membership.
//!
//! Engines tell each other of agreements, revocations, evictions and drains in [`Control`] messages,
//! which they act on in the turn in which they come. So none of it needs a task on any rank, and a
//! rank that is busy, or has dropped the communicator, does its part all the same.

mod agreeing;
mod members;
mod rumour;

use std::sync::Arc;

use litemap::LiteMap;
use rankwise_proto::PeerId;
use rankwise_proto::agreement::{Agreements, Ballot, Message, Topic};
use rankwise_proto::endpoint::Token;
use rankwise_proto::frame::Envelope;
use serde::{Deserialize, Serialize};

use self::members::Roll;
pub(crate) use self::members::{Epoch, Intake};
use self::rumour::Rumour;
pub(super) use self::rumour::relays;
use super::body::Parcel;
use super::collective::Errand;
use super::state::{Phase, State};
use crate::Departure;

/// The envelope of a control message. No communicator has its context.
pub(super) const CONTROL: Envelope = Envelope { context: u64::MAX - 1, tag: 0, element: 0 };

#[derive(Serialize, Deserialize)]
enum Control {
    Agreement(Topic, Message),
    /// With everybody who has to hear it.
    Rumour(Rumour, Vec<PeerId>),
    /// The sender is draining.
    Draining,
    /// The sender holds no view any more in which the receiver is not draining.
    Released,
}

pub(super) struct Recovery {
    agreements: Agreements,
    /// The agreements that this rank is in: their slots and their members.
    open: LiteMap<Topic, (Token, Vec<PeerId>)>,
    /// Decisions that list a peer as absent whose departure has yet to reach this rank.
    held: Vec<(Token, Ballot)>,
    /// What this rank has heard, and those of its audience who are not known to be gone.
    rumours: LiteMap<Rumour, Vec<PeerId>>,
    /// How the others take this rank to have gone, if they do.
    expulsion: Option<Departure>,
    roll: Roll,
}

impl Recovery {
    pub(super) fn new(me: PeerId, founders: usize) -> Self {
        Self {
            agreements: Agreements::new(me),
            open: LiteMap::new(),
            held: Vec::new(),
            rumours: LiteMap::new(),
            expulsion: None,
            roll: Roll::new(founders),
        }
    }
}

impl State {
    /// A rank that is leaving says nothing: the others will find it gone, and make up for that.
    fn send_control(&mut self, peers: impl IntoIterator<Item = PeerId>, control: &Control) {
        if self.phase != Phase::Running {
            return;
        }
        let body = postcard::to_stdvec(control).expect("every control message has an encoding");
        let (body, mut port) = (rankwise_memory::View::from(body), self.port());
        for peer in peers {
            if !port.try_send(peer, CONTROL, &body) {
                port.send(Errand::Forgotten, peer, CONTROL, Parcel::View(body.clone()));
            }
        }
    }

    #[cold]
    pub(super) fn on_control(&mut self, sender: PeerId, body: &[u8]) {
        match postcard::from_bytes(body) {
            _ if self.phase == Phase::Closed => {}
            Ok(Control::Agreement(topic, message)) => {
                self.recovery.agreements.handle(sender, topic, message);
                self.carry_out_agreements();
            }
            Ok(Control::Rumour(rumour, audience)) => self.spread(rumour, audience),
            Ok(Control::Draining) => self.note_draining(sender),
            Ok(Control::Released) => self.note_release(sender),
            Err(error) => self.slots.afterwards.add(move || {
                tracing::warn!(%sender, %error, "ignored a malformed control message");
            }),
        }
    }

    #[cold]
    pub(super) fn mourn_in_recovery(&mut self, peer: PeerId) {
        self.note_release(peer);
        self.retell_rumours(peer);
        if self.recovery.open.values().any(|(_, members)| members.contains(&peer)) {
            self.fence_if_alive(peer);
        }
        self.recovery.agreements.depart(peer);
        self.carry_out_agreements();
    }

    /// Acts on the news that the others take this rank for gone. Its transports see them gone next.
    #[cold]
    pub(super) fn be_expelled(&mut self, departure: Departure) {
        if self.recovery.expulsion.is_some() {
            return;
        }
        let reversed = self.recovery.expulsion.insert(departure).reversed();
        self.fail_agreements();
        self.network.withdraw(self.me);
        // The transport that has not heard the news would report its peers much later, if at all.
        let others: Vec<_> = self.present().filter(|&peer| peer != self.me).collect();
        self.with_inbox(|_, inbox| others.iter().for_each(|&it| inbox.gone(it, reversed.clone())));
        self.note_change();
    }

    pub(super) fn close_recovery(&mut self) {
        self.fail_agreements();
        self.note_change();
    }

    /// The peers that are not gone, this one included.
    pub(super) fn present(&self) -> impl Iterator<Item = PeerId> {
        (0..self.endpoint.peer_count() as u32)
            .map(PeerId)
            .filter(|&peer| self.endpoint.departure(peer).is_none())
    }
}

/// Wakes the tasks that wait for a change of membership, once the engine's lock is released.
struct Alert(Arc<tokio::sync::Notify>);

impl Drop for Alert {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}
