//! Ending collectives early, on every rank, with nothing left behind.
//!
//! The rank on which a collective fails sends a notice to all the others, unless the cause is a crash,
//! which they all see for themselves. Each then buries the collective's channel: it fails what runs on
//! it now or later, and discards the messages that have come on it or still will.

use std::sync::Arc;

use rankwise_proto::collective::{Fault, FaultKind, Notice};
use rankwise_proto::endpoint::Token;
use rankwise_proto::frame::Envelope;
use rankwise_proto::{Departure, Pattern, PeerId};
use rustc_hash::FxHashMap;

use super::Roster;
use super::content::Content;
use super::port::Errand;
use super::run::{Stage, buffer_of};
use super::{Breakdown, Channel, Collectives, Delivery, Graveyard, channel};
use crate::engine::Engine;
use crate::engine::body::Parcel;
use crate::engine::recovery::CONTROL;
use crate::engine::slots::Operation;
use crate::engine::state::{Phase, State};
use crate::runtime::warn;

/// The envelope of a notice. No communicator has its context.
const NOTICE: Envelope = Envelope { context: u64::MAX, tag: 0, element: 0 };

/// How many failures a rank that leaves tells the others of.
const LAST_WORDS: usize = 16;

impl Engine {
    /// Ends the collectives with a key, here and on the other ranks.
    pub(crate) fn abort_collectives(&self, roster: &Roster, key: u64) {
        let mut state = self.lock();
        if state.phase == Phase::Running {
            state.proclaim(roster, roster.keyed_channel(key), aborted_by(roster));
            state.settle();
        }
    }
}

/// A collective of device buffers has no run, but a channel, whose faults spread like any other's.
#[cfg(feature = "cuda")]
impl Engine {
    /// Ends the collective on a channel, here and on the other ranks.
    pub(crate) fn raise_fault(&self, roster: &Roster, channel: Channel, fault: Fault) {
        let mut state = self.lock();
        state.proclaim(roster, channel, fault);
        state.settle();
    }

    /// What has ended the collective on a channel, if anything has.
    pub(crate) fn fault(
        &self,
        roster: &Roster,
        channel: Channel,
        key: Option<u64>,
    ) -> Option<Fault> {
        let state = self.lock();
        let graveyard = &state.collectives.graveyard;
        let abort = || graveyard.cause(roster.keyed_channel(key?));
        graveyard.cause(channel).or_else(abort).cloned().or_else(|| state.casualty(roster))
    }
}

fn aborted_by(roster: &Roster) -> Fault {
    Fault { kind: FaultKind::Aborted, rank: roster.rank(), detail: String::new() }
}

impl State {
    /// Aborts the key of the run with this id and request, if it has a key and has not ended.
    pub(in crate::engine) fn cancel_run(&mut self, id: u32, request: Token) {
        let run = self.collectives.runs.get(id as usize);
        if let Some(run) = run.filter(|run| run.request == request && run.is_keyed) {
            self.raise(id, aborted_by(&run.roster));
        }
    }

    /// Whether nothing is known that would fail a new collective.
    #[inline]
    pub(super) fn is_sound(&self, roster: &Roster, channel: Channel) -> bool {
        let graveyard = &self.collectives.graveyard;
        (graveyard.is_empty() || graveyard.cause(channel).is_none())
            && (self.collectives.casualties.is_empty() || self.casualty(roster).is_none())
    }

    /// Returns whether a new run can go ahead, and fails it if not.
    #[cold]
    pub(super) fn admit(&mut self, id: u32, refusal: Option<String>) -> bool {
        let run = &self.collectives.runs[id as usize];
        if self.phase != Phase::Running {
            self.fail_run(id, None);
        } else if let Some(fault) = self.collectives.graveyard.cause(channel(run.envelope)) {
            self.fail_run(id, Some(fault.clone()));
        } else if let Some(fault) =
            refusal.map(|why| *run.refusal(why)).or_else(|| self.casualty(&run.roster))
        {
            self.raise(id, fault);
        } else {
            return true;
        }
        false
    }

    /// A member of `roster` that is gone, and not in good order.
    fn casualty(&self, roster: &Roster) -> Option<Fault> {
        self.collectives.casualties.iter().find_map(|&peer| {
            Some(Fault::departed(roster.rank_of(peer)?, self.endpoint.departure(peer)?))
        })
    }

    /// Fails the runs of every communicator that `peer` was in, unless it left in good order: then it
    /// may well have done its part, and only a run that still needs it fails.
    pub(in crate::engine) fn mourn_in_collectives(&mut self, peer: PeerId) {
        self.run_errands();
        self.promote();
        self.run_errands();
        if self.endpoint.departure(peer) == Some(&Departure::Left) {
            return;
        }
        self.collectives.casualties.push(peer);
        for id in self.run_ids() {
            let run = self.collectives.runs.get(id as usize);
            if let Some(fault) = run.and_then(|run| self.casualty(&run.roster)) {
                self.raise(id, fault);
            }
        }
    }

    /// Fails the runs on one lane of a revoked communicator, now and later.
    pub(in crate::engine) fn revoke_collectives(&mut self, context: u64) {
        let fault = Fault { kind: FaultKind::Revoked, rank: 0, detail: String::new() };
        self.bury(Notice { context, tag: 0, fault });
    }

    /// Fails every run, once the endpoint has been closed.
    pub(in crate::engine) fn close_collectives(&mut self) {
        self.promote();
        self.dismiss_couriers();
        self.collectives.graveyard = Graveyard::default();
        self.run_ids().into_iter().for_each(|id| self.fail_run(id, None));
        self.run_errands();
    }

    fn run_ids(&self) -> Vec<u32> {
        self.collectives.runs.iter().map(|(id, _)| id as u32).collect()
    }

    /// Fails a run for a reason that this rank has found, and tells the others.
    #[cold]
    pub(super) fn raise(&mut self, id: u32, fault: Fault) {
        let run = &self.collectives.runs[id as usize];
        let (roster, channel) = (run.roster.clone(), channel(run.envelope));
        let fault = self.collectives.graveyard.cause(channel).cloned().unwrap_or(fault);
        self.fail_run(id, Some(fault.clone()));
        self.proclaim(&roster, channel, fault);
    }

    fn proclaim(&mut self, roster: &Roster, (context, tag): Channel, fault: Fault) {
        if self.phase == Phase::Closed || self.collectives.graveyard.cause((context, tag)).is_some()
        {
            return;
        }
        let notice = Notice { context, tag, fault };
        if notice.fault.kind != FaultKind::Crashed {
            self.tell(roster, &notice);
        }
        self.bury(notice);
    }

    fn tell(&mut self, roster: &Roster, notice: &Notice) {
        let body = rankwise_memory::View::from(notice.encode());
        let mut port = self.port();
        for peer in roster.others() {
            port.send(Errand::Forgotten, peer, NOTICE, Parcel::View(body.clone()));
        }
    }

    /// Tells the others why this rank's latest collectives failed, before it leaves. Its leaving may
    /// reach them before the news that it acts on, and they would take that for the cause.
    pub(in crate::engine) fn say_last_words(&mut self) {
        for (roster, notice) in std::mem::take(&mut self.collectives.graveyard.last_words) {
            self.tell(&roster, &notice);
        }
    }

    /// Receives the notices that have come, and the strays only to drop them.
    pub(super) fn answer_callers(&mut self) {
        let waiting = self.slots.errands.len();
        for (peer, envelope) in std::mem::take(&mut self.collectives.graveyard.callers) {
            if envelope.context == NOTICE.context {
                self.port().receive(Errand::Notice, peer, NOTICE, None);
            } else if envelope.context == CONTROL.context {
                self.port().receive(Errand::Control, peer, CONTROL, None);
            } else {
                self.drain(envelope.context, Some(envelope.tag));
            }
        }
        self.slots.errands.rotate_left(waiting);
    }

    pub(super) fn on_notice(&mut self, body: &[u8]) {
        if let Some(notice) = Notice::decode(body)
            && self.collectives.graveyard.cause((notice.context, notice.tag)).is_none()
        {
            self.bury(notice);
        }
    }

    fn bury(&mut self, Notice { context, tag, fault }: Notice) {
        self.promote();
        let is_crash = matches!(fault.kind, FaultKind::Crashed | FaultKind::Revoked);
        let victims: Vec<_> = match self.collectives.keys.get(&(context, tag)) {
            Some(queue) if !is_crash => queue.iter().copied().collect(),
            _ => {
                let runs = self.collectives.runs.iter().map(|(_, run)| run);
                let runs = runs.filter(|run| run.envelope.context == context);
                runs.filter(|run| is_crash || run.envelope.tag == tag).map(|run| run.id).collect()
            }
        };
        victims.into_iter().for_each(|id| self.fail_run(id, Some(fault.clone())));
        if self.endpoint.is_closed(context) {
            return;
        }
        let tag = (!is_crash).then_some(tag);
        self.collectives.graveyard.bury(context, tag, fault, self.slots.watch.clock);
        self.drain(context, tag);
    }

    /// Forgets old failures, and fails the collectives that this rank has finished without all that
    /// was sent for them. Ranks that disagree leave such messages when none of them expects any.
    pub(in crate::engine) fn sweep_collectives(&mut self) {
        let Collectives { graveyard, rosters, runs, brief, .. } = &mut self.collectives;
        let has_started =
            |(context, tag)| rosters.get(&context).is_some_and(|it| it.has_started(tag));
        graveyard.forget_old(self.slots.watch.clock, |channel| {
            Roster::is_in_call_order(channel.0) && !has_started(channel)
        });
        if self.phase != Phase::Running || self.endpoint.unexpected_count() == 0 {
            return;
        }
        let unmatched = self.endpoint.unmatched().map(|it| (channel(it.envelope), it.source));
        let mut strays: FxHashMap<_, _> = unmatched.filter(|&(it, _)| has_started(it)).collect();
        for envelope in runs.iter().map(|(_, run)| run.envelope).chain(brief.envelope()) {
            strays.remove(&channel(envelope));
        }
        for (channel @ (context, number), sender) in strays {
            let Some(roster) = self.collectives.rosters.get(&context).cloned() else { continue };
            let (rank, Some(sender)) = (roster.rank(), roster.rank_of(sender)) else { continue };
            let detail = format!(
                "rank {rank} has finished collective number {number} without the data that rank {sender} sent for it"
            );
            let warning = format!("the ranks disagree in a collective: {detail}");
            self.slots.afterwards.add(move || warn(warning));
            self.proclaim(&roster, channel, Fault { kind: FaultKind::Mismatch, rank, detail });
        }
    }

    /// Discards the messages that wait on a channel, or with no tag, on a whole context.
    fn drain(&mut self, context: u64, tag: Option<u64>) {
        while let Some(arrival) = self.endpoint.peek(Pattern { context, source: None, tag }) {
            self.port().receive(Errand::Forgotten, arrival.source, arrival.envelope, None);
        }
    }

    /// Ends a run on this rank alone. With no fault, that is because the rank has shut down.
    pub(super) fn fail_run(&mut self, id: u32, fault: Option<Fault>) {
        self.postponing(|state| state.wind_up(id, fault));
    }

    fn wind_up(&mut self, id: u32, fault: Option<Fault>) {
        let run = &mut self.collectives.runs[id as usize];
        let tokens = std::mem::take(&mut run.scratch.tokens);
        let is_working = run.stage == Stage::Working;
        tokens.into_iter().for_each(|token| self.call_off(id, token));
        if is_working {
            let tasks = &mut self.collectives.tasks;
            let queued =
                tasks.iter().position(|(run, _)| *run == id).and_then(|place| tasks.remove(place));
            let Some((_, task)) = queued else {
                self.collectives.doomed.entry(id).or_insert(fault);
                return;
            };
            self.collectives.runs[id as usize].resume(*task);
        }
        let (run, mut port) = self.run_and_port(id);
        let buffer = run.salvage(&mut port);
        if let Some(fault) = fault.clone() {
            let ((context, tag), roster) = (channel(run.envelope), Arc::clone(&run.roster));
            let last_words = &mut self.collectives.graveyard.last_words;
            last_words.truncate(LAST_WORDS - 1);
            last_words.push_front((roster, Notice { context, tag, fault }));
        }
        self.end_run(id, Delivery::Failed(Box::new(Breakdown { fault, buffer })));
    }

    /// Takes back a send or a receive of a run, if it is still that run's, as far as that can be done.
    fn call_off(&mut self, id: u32, token: Token) {
        let Some(slot) = self.slots.find(token) else { return };
        let Some(Errand::Run(owner, register)) = slot.errand else { return };
        if owner != id {
            return;
        }
        slot.errand = Some(Errand::Forgotten);
        if let (Some(sink), Some(register)) = (slot.sink.take(), register) {
            *self.collectives.runs[id as usize].content(register as usize) =
                Content::Buffer(buffer_of(sink));
        }
        match (slot.operation, &slot.outcome) {
            (Operation::Send { .. }, None) => self.endpoint.withdraw(&mut self.slots, token),
            (_, None) => {
                self.endpoint.retract(&mut self.slots, token);
                self.slots.remove(token);
                return;
            }
            (_, Some(_)) => {}
        }
        // A send that has ended must let go of its view, for the buffer to come home.
        if register.is_some() {
            self.slots.get(token).outcome.take();
        }
    }
}
