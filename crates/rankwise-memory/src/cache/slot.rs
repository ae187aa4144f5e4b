//! The owner of a cached block, which sends it home after each use.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::shelves::Place;
use super::{Home, State};
use crate::span::is_last;
use crate::{Allocation, Block};

/// A slot is in use, idle on a shelf, or finished. The same `Arc` goes round between the first
/// two, so that neither allocating nor freeing touches the heap.
pub(super) struct Slot {
    /// Never read or written through this field while the slot lives.
    block: Block,
    place: Place,
    home: Arc<Home>,
    // Both flags are set by a holder of the slot before it lets go, and matter only to the last
    // holder. Dropping an `Arc` orders the two, so they need no ordering of their own.
    retired: AtomicBool,
    finished: AtomicBool,
    /// Only a hint.
    lent: AtomicBool,
}

impl Slot {
    pub(super) fn new(block: Block, place: Place, home: Arc<Home>) -> Arc<Self> {
        Arc::new(Self {
            block,
            place,
            home,
            retired: false.into(),
            finished: false.into(),
            lent: false.into(),
        })
    }

    /// Hands out the memory of a slot that is new, or was just taken from its shelf.
    #[inline]
    pub(super) fn lend(self: Arc<Self>) -> Block {
        let (start, len, kind) = (self.block.as_ptr(), self.block.len(), self.block.kind());
        // SAFETY: `block` owns that memory for as long as the slot lives, and nothing uses it
        // now: a slot is shelved only by its last holder, when every span of it is gone.
        unsafe { Block::from_raw_parts(start, len, kind, self) }
    }

    /// Whether another process has read the memory since this was last asked.
    #[inline]
    pub(super) fn take_lent(&self) -> bool {
        self.lent.load(Relaxed) && self.lent.swap(false, Relaxed)
    }

    /// Frees the memory of a slot that is no longer counted, as in use or as idle.
    pub(super) fn finish(self: Arc<Self>) {
        self.finished.store(true, Relaxed);
    }
}

impl Allocation for Slot {
    fn inner(&self) -> Option<&Arc<dyn Allocation>> {
        self.block.allocation()
    }

    fn set_lent(&self, is_lent: bool) {
        self.lent.store(is_lent, Relaxed);
    }

    fn retire(&self) {
        self.retired.store(true, Relaxed);
        if let Some(inner) = self.inner() {
            inner.retire();
        }
    }

    // The inner allocation is not asked, since it may also hold other slots' memory.
    fn is_retired(&self) -> bool {
        self.retired.load(Relaxed)
    }

    fn is_quiet(&self) -> bool {
        true
    }

    fn recycle(self: Arc<Self>) {
        // Anyone with a clone of the `Arc` can call this, so it checks for itself.
        if is_last(&self) && !self.is_retired() && !self.finished.load(Relaxed) {
            // SAFETY: the slot keeps its home alive. `take_back` lets go of the slot only after
            // unlocking, or else shelves it, where nobody reaches it before the store that
            // unlocks; and that store is the last use of the home. Cloning the `Arc` instead would
            // double the atomic instructions of an allocation and its release.
            let home = unsafe { &*Arc::as_ptr(&self.home) };
            State::take_back(home.state.lock(), self.place, Some(self));
        }
    }
}

impl Drop for Slot {
    /// A slot that is still in use gets here when the short cut of `recycle` was missed.
    fn drop(&mut self) {
        if *self.finished.get_mut() {
            return;
        }
        let successor = (!self.is_retired()).then(|| {
            let block = std::mem::replace(&mut self.block, Block::from(Vec::<u8>::new()));
            Self::new(block, self.place, Arc::clone(&self.home))
        });
        State::take_back(self.home.state.lock(), self.place, successor);
    }
}
