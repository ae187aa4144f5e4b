//! Everything behind the engine's lock, and one turn of it.

use std::time::Instant;

use rankwise_memory::View;
use rankwise_memory::postpone::postponing;
use rankwise_proto::endpoint::{Arrival, Carried, Endpoint, Failure};
use rankwise_proto::frame::Header;
use rankwise_proto::{Departure, PeerId};
use rankwise_transport::Inbox;

use super::body::{Body, Stored};
use super::collective::{Brief, Collectives, Graveyard};
use super::crowd::Crowd;
use super::network::Network;
use super::pace::Pace;
use super::recovery::Recovery;
use super::slots::Slots;
use crate::comm::Group;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// No request can be posted, and the pending sends have until then.
    Leaving(Instant),
    Closed,
}

pub(super) struct State {
    pub(super) me: PeerId,
    pub(super) phase: Phase,
    pub(super) endpoint: Endpoint<Slots>,
    pub(super) slots: Slots,
    pub(super) network: Network,
    pub(super) pace: Pace,
    pub(super) crowd: Crowd,
    pub(super) collectives: Collectives,
    pub(super) recovery: Recovery,
    /// How many peers have gone.
    pub(super) departed: usize,
}

impl State {
    /// Receives and sends a bounded amount, and returns whether there was any.
    pub(super) fn exchange(&mut self) -> bool {
        let mut is_busy = self.with_inbox(Network::poll);
        if self.endpoint.needs_flush() || self.collectives.has_tasks() {
            self.flush();
            is_busy = true;
        }
        if is_busy {
            self.pace.note_activity();
        }
        is_busy
    }

    /// Writes a bounded amount, and lets collectives go on whose sends that ends.
    pub(super) fn flush(&mut self) {
        self.endpoint.flush(&mut self.slots, &mut self.network);
        self.run_errands();
    }

    /// Lets `call` report to the endpoint, and then acts on any departures among its reports.
    #[inline]
    pub(super) fn with_inbox<R>(
        &mut self,
        call: impl FnOnce(&mut Network, &mut dyn Inbox) -> R,
    ) -> R {
        let mut inbox = Dispatch {
            endpoint: &mut self.endpoint,
            slots: &mut self.slots,
            graveyard: &mut self.collectives.graveyard,
            brief: &mut self.collectives.brief,
            gone: Vec::new(),
            expulsion: None,
        };
        let result = call(&mut self.network, &mut inbox);
        if !inbox.gone.is_empty() || inbox.expulsion.is_some() {
            let Dispatch { gone, expulsion, .. } = inbox;
            self.mourn(&gone, expulsion);
        }
        self.run_errands();
        result
    }

    /// Does the transports' slow work, and returns when that is next due.
    pub(super) fn service(&mut self, now: Instant) -> Option<Instant> {
        self.postponing(|state| state.with_inbox(|network, inbox| network.service(now, inbox)))
    }

    /// Runs `work`, which may drop buffers from users' pools or log, and leaves those for afterwards.
    #[inline]
    pub(super) fn postponing<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        let (result, chores) = postponing(|| work(self));
        self.slots.afterwards.add_all(chores);
        result
    }

    /// Whether there is work that no descriptor would announce.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.endpoint.needs_flush()
            || self.network.has_own_frames()
            || self.collectives.has_tasks()
            || self.has_errands()
    }

    #[cold]
    fn mourn(&mut self, gone: &[(PeerId, bool)], expulsion: Option<Departure>) {
        if let Some(departure) = expulsion {
            self.be_expelled(departure);
        }
        for &(peer, is_at_fault) in gone {
            self.departed += 1;
            self.crowd.remove(peer);
            self.announce(peer);
            if is_at_fault {
                self.network.sever(peer);
            }
            self.mourn_in_collectives(peer);
            self.mourn_in_recovery(peer);
        }
        let wildcards =
            self.slots.iter().filter_map(|(token, slot)| Some((token, slot.senders.as_ref()?)));
        let deserted: Vec<_> =
            wildcards.filter_map(|(token, group)| Some((token, self.desertion(group)?))).collect();
        for (token, failure) in deserted {
            self.endpoint.cancel(&mut self.slots, token, failure);
        }
    }

    /// Why a wildcard receive can get nothing more, if every other member of its group has gone. It names one that did
    /// not leave in good order, if there is one.
    #[inline]
    pub(super) fn desertion(&self, group: &Group) -> Option<Failure> {
        if self.departed + 1 < group.size() {
            return None;
        }
        let mut named = None;
        for peer in group.peers().filter(|&peer| peer != self.me) {
            let departure = self.endpoint.departure(peer)?;
            if named.is_none_or(|(_, named)| named == &Departure::Left) {
                named = Some((peer, departure));
            }
        }
        named.map(|(peer, departure)| Failure::Departed(peer, departure.clone()))
    }

    pub(super) fn restore(&mut self, arrival: Arrival, body: Body) {
        self.slots.watch.count_restored(arrival.length);
        if self.phase == Phase::Closed {
            self.slots.afterwards.discard(body);
        } else {
            self.endpoint.restore(&mut self.slots, arrival, body);
        }
    }

    /// Fails every request and ends every link.
    pub(super) fn close(&mut self) {
        self.phase = Phase::Closed;
        self.endpoint.close(&mut self.slots);
        self.close_collectives();
        self.close_recovery();
        let network = std::mem::replace(&mut self.network, Network::alone(self.me));
        self.slots.afterwards.discard(network);
    }
}

/// Passes what the transports report to the endpoint.
struct Dispatch<'a> {
    endpoint: &'a mut Endpoint<Slots>,
    slots: &'a mut Slots,
    graveyard: &'a mut Graveyard,
    brief: &'a mut Brief,
    /// Who has gone, and whether for breaking the protocol.
    gone: Vec<(PeerId, bool)>,
    /// How the others take this rank to have gone.
    expulsion: Option<Departure>,
}

impl Dispatch<'_> {
    #[inline(always)]
    fn handle(&mut self, peer: PeerId, header: &Header, carried: Carried<'_, Body>) {
        let copied = if let Carried::Copied(bytes) = carried { Some(bytes) } else { None };
        if self.brief.intercept((self.endpoint, self.slots), peer, header, copied) {
            return;
        }
        self.graveyard.watch(peer, header);
        if let Err(violation) = self.endpoint.handle(self.slots, peer, header, carried) {
            self.depart(peer, Departure::Broken(violation.to_string().into()), true);
        }
    }

    #[cold]
    fn depart(&mut self, peer: PeerId, departure: Departure, is_at_fault: bool) {
        if self.endpoint.departure(peer).is_none() {
            self.endpoint.depart(self.slots, peer, departure.clone());
            self.slots.afterwards.add(move || tracing::debug!(%peer, %departure, "a peer is gone"));
            self.gone.push((peer, is_at_fault));
        }
    }
}

impl Inbox for Dispatch<'_> {
    fn frame(&mut self, peer: PeerId, header: &Header, body: &[u8]) {
        self.handle(peer, header, Carried::Copied(body));
    }

    fn lent(&mut self, peer: PeerId, header: &Header, body: View<u8>) {
        let length = body.len();
        let carried = Carried::Lent(Body::Stored(Stored::View(body)), length);
        let ((), chores) = postponing(|| self.handle(peer, header, carried));
        self.slots.afterwards.add_all(chores);
    }

    fn returned(&mut self, body: View<u8>) {
        self.slots.afterwards.add_all(postponing(|| drop(body)).1);
    }

    fn room(&mut self, peer: PeerId, header: &Header) -> Option<&mut [u8]> {
        self.endpoint.room(self.slots, peer, header)
    }

    fn filled(&mut self, peer: PeerId, header: &Header, count: usize) {
        self.endpoint.filled(self.slots, peer, header, count);
    }

    fn writable(&mut self, peer: PeerId) {
        self.endpoint.writable(peer);
    }

    fn gone(&mut self, peer: PeerId, departure: Departure) {
        self.depart(peer, departure, false);
    }

    fn expelled(&mut self, departure: Departure) {
        self.expulsion = Some(departure);
    }
}
