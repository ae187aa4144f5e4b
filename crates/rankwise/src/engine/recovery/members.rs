//! Who is in the job: views of it, draining, and taking newcomers in.
//!
//! A drain ends when no rank holds a view from before it. So each view holds the [`Epoch`] in which it
//! was taken, a drain starts a new one, and the end of the old one is what tells the draining rank.

use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock, Weak};

use rankwise_proto::endpoint::Failure;
use rankwise_proto::{Departure, PeerId, PeerSet};
use rankwise_transport::tcp::Tcp;
use tokio::sync::Notify;

use super::{Alert, Control};
use crate::comm::Group;
use crate::engine::Engine;
use crate::engine::crowd::Crowd;
use crate::engine::state::{Phase, State};
use crate::hooks::Event;
use crate::membership::{Member, Members};

pub(super) struct Roll {
    /// How many peers the job started with.
    founders: usize,
    draining: PeerSet,
    /// Those that have yet to release this rank from its drain.
    holders: PeerSet,
    is_growing: bool,
    /// Made for the first view.
    epoch: Option<Arc<Epoch>>,
    /// The present view, if it has been asked for.
    view: Option<Members>,
    changes: Arc<Notify>,
}

impl Roll {
    pub(super) fn new(founders: usize) -> Self {
        let (draining, holders, changes) = Default::default();
        Self { founders, draining, holders, is_growing: false, epoch: None, view: None, changes }
    }
}

/// The time between two drains. It must not be dropped under the engine's lock.
pub(crate) struct Epoch {
    engine: Weak<Engine>,
    /// Whose drain ended it, and the next epoch, which must not end before this one.
    end: OnceLock<(PeerId, Arc<Epoch>)>,
}

impl Drop for Epoch {
    fn drop(&mut self) {
        if let (Some(&(drainer, _)), Some(engine)) = (self.end.get(), self.engine.upgrade()) {
            let mut state = engine.lock();
            state.send_control([drainer], &Control::Released);
            state.settle();
        }
    }
}

/// What a rank learns of the job when newcomers are admitted, itself perhaps among them.
#[derive(Default)]
pub(crate) struct Intake {
    /// The TCP transport and a copy of its descriptor, if the job has had no need of it until now.
    pub(crate) remote: Option<(Tcp, OwnedFd)>,
    /// Peers that are gone, and how.
    pub(crate) departures: Vec<(PeerId, Departure)>,
    pub(crate) draining: Vec<PeerId>,
}

impl Engine {
    /// Waits until `look` finds something, or this rank is no longer in the job.
    async fn until<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> Result<T, Failure> {
        let changes = Arc::clone(&self.lock().recovery.roll.changes);
        loop {
            let changed = changes.notified();
            {
                let mut state = self.lock();
                state.standing()?;
                let found = look(&mut state);
                state.settle();
                if let Some(found) = found {
                    return Ok(found);
                }
            }
            changed.await;
        }
    }

    pub(crate) fn members(self: &Arc<Self>) -> Members {
        self.lock().view(self)
    }

    pub(crate) async fn members_after(self: &Arc<Self>, number: u64) -> Result<Members, Failure> {
        self.until(|state| (state.view_number() > number).then(|| state.view(self))).await
    }

    /// How each of a group's members has gone, in the order of their ranks.
    pub(crate) fn departures(&self, group: &Group) -> Vec<Option<Departure>> {
        let state = self.lock();
        group.peers().map(|peer| state.endpoint.departure(peer).cloned()).collect()
    }

    pub(crate) async fn drain(&self) -> Result<(), Failure> {
        // Either a growth passes the news on to its newcomers, or they are told here.
        self.until(|state| (!state.recovery.roll.is_growing).then(|| state.start_draining()))
            .await?;
        self.until(|state| state.recovery.roll.holders.is_empty().then_some(())).await
    }

    /// Claims the right to grow the job, and returns `false` if another call has it.
    pub(crate) fn start_growing(&self) -> bool {
        !std::mem::replace(&mut self.lock().recovery.roll.is_growing, true)
    }

    pub(crate) fn stop_growing(&self) {
        let mut state = self.lock();
        state.recovery.roll.is_growing = false;
        state.note_change();
    }

    /// Takes in the peers that the directory has and the engine does not.
    pub(crate) fn take_in(&self, Intake { remote, departures, draining }: Intake) {
        let (directory, mut state) = (&self.directory, self.lock());
        if state.phase == Phase::Closed {
            return state.slots.afterwards.discard(remote);
        }
        let (entries, known) = (directory.entries(), state.endpoint.peer_count());
        state.network.extend(directory, &entries, remote);
        for (peer, entry) in (0..).map(PeerId).zip(entries.iter()).skip(known) {
            let is_vacant = departures.iter().any(|&(gone, _)| gone == peer);
            state.endpoint.add_peer((entry.is_none() && !is_vacant).then_some(Departure::Left));
            if entry.is_some() && known > 0 {
                let waker = state.slots.watch.events.push(Event::Joined { rank: peer.index() });
                state.slots.afterwards.wakers.extend(waker);
            }
        }
        state.with_inbox(|_, inbox| {
            departures.into_iter().for_each(|(it, how)| inbox.gone(it, how))
        });
        state.recovery.roll.draining.extend(draining);
        state.crowd = Crowd::among(directory.rivals(state.present()), state.me);
        state.note_change();
        self.bell.ring();
    }
}

impl State {
    pub(super) fn note_change(&mut self) {
        let roll = &mut self.recovery.roll;
        self.slots.afterwards.discard((roll.view.take(), Alert(Arc::clone(&roll.changes))));
    }

    /// Counts a step for each admission and each drain, and two for a departure less its drain. So it
    /// depends on where the peers stand, and not on the order in which this rank has learned of it.
    fn view_number(&self) -> u64 {
        let (roll, ids) = (&self.recovery.roll, self.endpoint.peer_count());
        let gone = ids - self.present().count();
        (ids.saturating_sub(roll.founders) + roll.draining.len() + 2 * gone) as u64
    }

    fn view(&mut self, engine: &Arc<Engine>) -> Members {
        if let Some(view) = &self.recovery.roll.view {
            return view.clone();
        }
        let draining = &self.recovery.roll.draining;
        let member = |id| Member { id, is_draining: draining.contains(&id) };
        let (number, members) = (self.view_number(), self.present().map(member).collect());
        let roll = &mut self.recovery.roll;
        let first = || Arc::new(Epoch { engine: Arc::downgrade(engine), end: OnceLock::new() });
        let epoch = Arc::clone(roll.epoch.get_or_insert_with(first));
        roll.view.insert(Members::new(number, members, epoch)).clone()
    }

    fn start_draining(&mut self) {
        if !self.recovery.roll.draining.contains(&self.me) {
            self.recovery.roll.holders = self.present().collect();
            let others: Vec<_> = self.present().filter(|&peer| peer != self.me).collect();
            self.send_control(others, &Control::Draining);
            self.note_draining(self.me);
        }
    }

    pub(super) fn note_draining(&mut self, drainer: PeerId) {
        if self.endpoint.departure(drainer).is_some() {
            return;
        }
        self.recovery.roll.draining.insert(drainer);
        self.note_change();
        let Some(epoch) = &mut self.recovery.roll.epoch else {
            return self.send_control([drainer], &Control::Released);
        };
        let next = Arc::new(Epoch { engine: Weak::clone(&epoch.engine), end: OnceLock::new() });
        let ended = std::mem::replace(epoch, Arc::clone(&next));
        ended.end.get_or_init(|| (drainer, next));
        self.slots.afterwards.discard(ended);
    }

    /// Acts on a peer's release of this rank, which its departure implies.
    pub(super) fn note_release(&mut self, peer: PeerId) {
        self.recovery.roll.holders.remove(&peer);
        if self.endpoint.departure(peer).is_some() {
            self.recovery.roll.draining.remove(&peer);
        }
        self.note_change();
    }
}
