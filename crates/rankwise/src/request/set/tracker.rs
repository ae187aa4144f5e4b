//! Finding out which of a set's requests have ended, at a cost that follows what has changed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use rankwise_proto::endpoint::Token;
use slab::Slab;
use tokio::task::coop;

use super::Key;
use super::tickets::Tickets;
use crate::engine::{Engine, Pause};
use crate::request::{BYTES_PER_UNIT, Driver, Effort, Request, charge};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Its key is in `unchecked`.
    Unchecked,
    /// It has the waker of its place's ticket.
    Watched,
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
    tickets: Tickets,
    ready: VecDeque<Key>,
    /// How many entries are unchecked or watched, and how many are ready.
    pending_count: usize,
    ready_count: usize,
    watches: Vec<Watch>,
}

impl<R: Request> Tracker<R> {
    pub(super) fn new() -> Self {
        Self {
            entries: Slab::new(),
            serial: 0,
            unchecked: VecDeque::new(),
            tickets: Tickets::new(),
            ready: VecDeque::new(),
            pending_count: 0,
            ready_count: 0,
            watches: Vec::new(),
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
        let entry =
            Entry { request, serial: self.serial, stage: Stage::Inactive, is_listed: false };
        let index = self.entries.insert(entry);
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

    #[inline]
    fn set_stage(&mut self, key: Key, stage: Stage) {
        let entry = &mut self.entries[key.index];
        match stage {
            Stage::Unchecked | Stage::Watched => self.pending_count += 1,
            Stage::Ready => self.ready_count += 1,
            Stage::Inactive => {}
        }
        match std::mem::replace(&mut entry.stage, stage) {
            Stage::Unchecked | Stage::Watched => self.pending_count -= 1,
            Stage::Ready => self.ready_count -= 1,
            Stage::Inactive => {}
        }
    }

    /// Takes the result that has been ready for longest.
    #[inline]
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

    /// Finds what has ended, without driving.
    ///
    /// Each request is checked once at most, so one that works in slices cannot keep this from returning.
    #[inline]
    fn collect(&mut self) {
        self.gather_woken();
        self.check_all();
    }

    #[inline]
    fn gather_woken(&mut self) {
        self.tickets.gather(|place| note_wake(&mut self.entries, &mut self.unchecked, place));
    }

    #[inline]
    fn check_all(&mut self) {
        while let Some((key, was_woken)) = self.unchecked.pop_front() {
            self.check(key, was_woken);
        }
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
        if was_woken && is_ready(Waker::noop()) || is_ready(self.tickets.waker(key.index)) {
            return self.mark_ready(key);
        }
        if let Some(Driver(engine)) = request.driver()
            && !self.watches.iter().any(|watch| Arc::ptr_eq(&watch.engine, engine))
        {
            self.watches.push(Watch { engine: Arc::clone(engine), token: engine.watch() });
        }
        self.set_stage(key, Stage::Watched);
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

    /// The engines to drive, and a claim on the wakers of this set's requests that doing so would wake. Those requests
    /// are checked directly, and their tickets are spared.
    #[inline]
    fn watches_and_claim(&mut self) -> (&[Watch], impl FnMut(&Waker) -> bool) {
        let Self { watches, tickets, entries, unchecked, .. } = self;
        (watches, |waker: &Waker| {
            tickets.place_of(waker).map(|place| note_wake(entries, unchecked, place)).is_some()
        })
    }

    /// Makes progress once, and finds what has ended.
    pub(super) fn test(&mut self) {
        self.collect();
        let (watches, mut claim) = self.watches_and_claim();
        watches.iter().for_each(|watch| watch.engine.drive(&mut claim));
        drop(claim);
        self.check_all();
    }

    /// Makes progress until `is_enough`, or until the task should yield.
    pub(super) fn poll_until(
        &mut self,
        context: &mut Context<'_>,
        is_enough: fn(&Self) -> bool,
    ) -> Poll<()> {
        self.collect();
        while !is_enough(self) {
            let known = self.ready_count;
            let (watches, mut claim) = self.watches_and_claim();
            let wait = |watch: &Watch| {
                watch.engine.wait_claiming(watch.token, context.waker(), &mut claim).err()
            };
            let pause = watches.iter().filter_map(wait).max();
            drop(claim);
            self.collect();
            if self.ready_count == known || !coop::has_budget_remaining() {
                self.tickets.register(context.waker());
                self.collect();
                // New tickets leave their wakers only now.
                self.gather_woken();
                if !is_enough(self) {
                    let least = if self.unchecked.is_empty() { Pause::Parked } else { Pause::Turn };
                    pause.map_or(least, |pause| pause.max(least)).schedule(context);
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

/// Has the request in a place checked again, if it is being watched.
#[inline]
fn note_wake<R>(entries: &mut Slab<Entry<R>>, unchecked: &mut VecDeque<(Key, bool)>, index: usize) {
    if let Some(entry) = entries.get_mut(index).filter(|entry| entry.stage == Stage::Watched) {
        entry.stage = Stage::Unchecked;
        unchecked.push_back((Key { serial: entry.serial, index }, true));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Topology;

    #[test]
    fn a_request_that_is_woken_before_its_end_has_no_more_than_one_ticket() {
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
            assert!(tracker.tickets.len() <= 1, "{} are left", tracker.tickets.len());
            Ok(())
        });
    }
}
