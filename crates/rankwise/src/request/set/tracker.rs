//! Finding out which of a set's requests have ended, at a cost that follows what has changed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rankwise_proto::endpoint::Token;
use rustc_hash::FxHashMap;
use slab::Slab;
use tokio::task::coop;

use super::Key;
use super::signal::CompletionTicket;
use crate::engine::{Engine, Pause};
use crate::request::{BYTES_PER_UNIT, Driver, Effort, Request, charge};

enum Stage {
    /// Its key is in `unchecked`.
    Unchecked,
    /// It has this waker, whose ticket is in `tickets`.
    Watched(Waker),
    /// Its key is in `ready`.
    Ready,
    Inactive,
}

struct Entry<R> {
    request: R,
    serial: u64,
    stage: Stage,
    /// Whether its key is in `ready`, where it keeps its place while it is checked afresh.
    is_listed: bool,
}

impl<R> Entry<R> {
    fn find(entries: &mut Slab<Self>, key: Key) -> Option<&mut Self> {
        entries.get_mut(key.index).filter(|entry| entry.serial == key.serial)
    }
}

/// An engine that some request has needed, and the slot in whose name the set waits on it.
struct Watch {
    engine: Arc<Engine>,
    token: Token,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.engine.release(self.token);
    }
}

/// The lists may hold keys that have since been removed or have changed stage. Those are skipped.
pub(super) struct Tracker<R> {
    entries: Slab<Entry<R>>,
    serial: u64,
    /// With whether each is here because it was woken.
    unchecked: VecDeque<(Key, bool)>,
    tickets: FuturesUnordered<CompletionTicket>,
    ready: VecDeque<Key>,
    /// How many entries are unchecked or watched, and how many are ready.
    pending_count: usize,
    ready_count: usize,
    watches: Vec<Watch>,
    /// The watched keys, by the addresses of their wakers.
    watched: FxHashMap<usize, Key>,
    /// Wakers whose requests were found to have ended without them. Their tickets have yet to leave.
    spent: Vec<Waker>,
}

impl<R: Request> Tracker<R> {
    pub(super) fn new() -> Self {
        Self {
            entries: Slab::new(),
            serial: 0,
            unchecked: VecDeque::new(),
            tickets: FuturesUnordered::new(),
            ready: VecDeque::new(),
            pending_count: 0,
            ready_count: 0,
            watches: Vec::new(),
            watched: FxHashMap::default(),
            spent: Vec::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn has_pending(&self) -> bool {
        self.pending_count > 0
    }

    pub(super) fn has_ready(&self) -> bool {
        self.ready_count > 0
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.entries.iter().map(|(index, entry)| Key { serial: entry.serial, index })
    }

    pub(super) fn insert(&mut self, request: R) -> Key {
        self.serial += 1;
        let index = self.entries.insert(Entry {
            request,
            serial: self.serial,
            stage: Stage::Inactive,
            is_listed: false,
        });
        let key = Key { serial: self.serial, index };
        self.recheck(key);
        key
    }

    pub(super) fn get(&self, key: Key) -> Option<&R> {
        self.entries
            .get(key.index)
            .filter(|entry| entry.serial == key.serial)
            .map(|entry| &entry.request)
    }

    /// The request, which is checked afresh, since the caller may start, await or replace it.
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut R> {
        self.get(key)?;
        self.recheck(key);
        Some(&mut self.entries[key.index].request)
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<R> {
        self.get(key)?;
        self.set_stage(key, Stage::Inactive);
        Some(self.entries.remove(key.index).request)
    }

    fn recheck(&mut self, key: Key) {
        if matches!(self.entries[key.index].stage, Stage::Unchecked) {
            return;
        }
        self.set_stage(key, Stage::Unchecked);
        if self.unchecked.len() > 2 * self.entries.len() {
            self.unchecked.retain(|&(key, _)| Entry::find(&mut self.entries, key).is_some());
        }
        self.unchecked.push_back((key, false));
    }

    fn set_stage(&mut self, key: Key, stage: Stage) {
        let entry = &mut self.entries[key.index];
        match stage {
            Stage::Unchecked | Stage::Watched(_) => self.pending_count += 1,
            Stage::Ready => self.ready_count += 1,
            Stage::Inactive => {}
        }
        match std::mem::replace(&mut entry.stage, stage) {
            Stage::Unchecked => self.pending_count -= 1,
            Stage::Watched(waker) => {
                self.pending_count -= 1;
                self.watched.remove(&waker.data().addr());
                // Its ticket resolves, and so leaves.
                waker.wake();
            }
            Stage::Ready => self.ready_count -= 1,
            Stage::Inactive => {}
        }
    }

    /// Takes the result that has been ready for longest.
    pub(super) fn take(&mut self) -> Option<(Key, R::Output)> {
        while let Some(key) = self.ready.pop_front() {
            let Some(entry) = Entry::find(&mut self.entries, key) else { continue };
            entry.is_listed = false;
            if !matches!(entry.stage, Stage::Ready) {
                continue;
            }
            let output = entry.request.take_output();
            self.ready_count -= 1;
            entry.stage = Stage::Inactive;
            if !entry.request.is_persistent() {
                self.entries.remove(key.index);
            }
            return Some((key, output));
        }
        None
    }

    /// Finds what has ended, without driving. `waker` is woken when there may be more.
    ///
    /// Each request is checked once at most, so one that works in slices cannot keep this from returning.
    pub(super) fn collect(&mut self, waker: &Waker) {
        let mut context = Context::from_waker(waker);
        self.spent.drain(..).for_each(Waker::wake);
        self.gather_woken(&mut context);
        let watched = self.tickets.len();
        while let Some((key, was_woken)) = self.unchecked.pop_front() {
            self.check(key, was_woken);
        }
        // New tickets leave their wakers only when they are polled.
        if self.tickets.len() > watched && self.gather_woken(&mut context) {
            waker.wake_by_ref();
        }
    }

    /// Returns whether any request has been woken.
    fn gather_woken(&mut self, context: &mut Context<'_>) -> bool {
        while let Poll::Ready(Some((key, address))) = self.tickets.poll_next_unpin(context) {
            // A spent ticket says nothing about a request that has been given another since.
            let entry = Entry::find(&mut self.entries, key);
            if let Some(entry) = entry
                && let Stage::Watched(waker) = &entry.stage
                && waker.data().addr() == address
            {
                self.watched.remove(&address);
                entry.stage = Stage::Unchecked;
                self.unchecked.push_back((key, true));
            }
        }
        !self.unchecked.is_empty()
    }

    fn check(&mut self, key: Key, was_woken: bool) {
        let entry = Entry::find(&mut self.entries, key);
        let Some(Entry { request, stage: Stage::Unchecked, .. }) = entry else { return };
        if !request.is_active() {
            return self.set_stage(key, Stage::Inactive);
        }
        let mut is_ready = |waker: &Waker| {
            request.poll_ready(&mut Context::from_waker(waker), Effort::Watch).is_ready()
        };
        // One that was woken has most likely ended, and then needs no new ticket.
        let ticket = (!was_woken || !is_ready(Waker::noop())).then(|| CompletionTicket::new(key));
        let Some((ticket, waker)) = ticket.filter(|(_, waker)| !is_ready(waker)) else {
            return self.mark_ready(key);
        };
        if let Some(Driver(engine)) = request.driver()
            && !self.watches.iter().any(|watch| Arc::ptr_eq(&watch.engine, engine))
        {
            self.watches.push(Watch { engine: Arc::clone(engine), token: engine.watch() });
        }
        self.tickets.push(ticket);
        self.watched.insert(waker.data().addr(), key);
        self.set_stage(key, Stage::Watched(waker));
    }

    fn mark_ready(&mut self, key: Key) {
        self.set_stage(key, Stage::Ready);
        if self.ready.len() > 2 * self.entries.len() {
            self.ready.retain(|&key| Entry::find(&mut self.entries, key).is_some());
        }
        if !std::mem::replace(&mut self.entries[key.index].is_listed, true) {
            self.ready.push_back(key);
        }
    }

    /// Makes progress once, and finds what has ended.
    ///
    /// What this very call ends is checked directly, and its ticket is seen to by the next, so that the caller has it
    /// some twenty atomic instructions sooner.
    pub(super) fn test(&mut self) {
        self.collect(Waker::noop());
        for watch in &self.watches {
            watch.engine.drive(|waker| {
                let Some(key) = self.watched.remove(&waker.data().addr()) else {
                    return Some(waker);
                };
                if let Stage::Watched(own) =
                    std::mem::replace(&mut self.entries[key.index].stage, Stage::Unchecked)
                {
                    self.spent.push(own);
                }
                self.spent.push(waker);
                self.unchecked.push_back((key, true));
                None
            });
        }
        while let Some((key, was_woken)) = self.unchecked.pop_front() {
            self.check(key, was_woken);
        }
    }

    /// Makes progress until `is_enough`, or until the task should yield.
    pub(super) fn poll_until(
        &mut self,
        context: &mut Context<'_>,
        is_enough: fn(&Self) -> bool,
    ) -> Poll<()> {
        self.collect(Waker::noop());
        while !is_enough(self) {
            let pauses = self
                .watches
                .iter()
                .filter_map(|watch| watch.engine.wait(watch.token, context.waker()).err());
            let (pause, known) = (pauses.max(), self.ready_count);
            self.collect(Waker::noop());
            if self.ready_count == known || !coop::has_budget_remaining() {
                self.collect(context.waker());
                if !is_enough(self) {
                    pause.unwrap_or(Pause::Parked).schedule(context);
                    return Poll::Pending;
                }
            }
            // The next wait is a new one, and counts as work.
            self.rest();
            charge(BYTES_PER_UNIT);
        }
        self.rest();
        Poll::Ready(())
    }

    fn rest(&self) {
        self.watches.iter().for_each(|watch| watch.engine.rest(watch.token));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Topology;

    #[test]
    fn a_request_that_is_woken_before_its_end_leaves_no_ticket_behind() {
        crate::example::example(1, async |world| {
            let line = world.grid(Topology::new([1])?.periodic([true])).await?;
            let mut tracker = Tracker::new();
            for _ in 0..10 {
                // Its messages end in different turns.
                tracker.insert(line.exchange([[vec![0_u8; 1 << 20], vec![1; 1 << 20]]]));
                while tracker.take().is_none() {
                    tracker.test();
                    tokio::task::yield_now().await;
                }
            }
            tracker.test();
            assert!(tracker.tickets.is_empty(), "{} are left", tracker.tickets.len());
            Ok(())
        });
    }
}
