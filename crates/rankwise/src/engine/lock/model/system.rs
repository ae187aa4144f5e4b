//! Loom's atomics and threads, with a favour at every other locking. `membarrier` is a fence on both sides.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use loom::sync::atomic::fence;
pub(super) use loom::sync::atomic::{AtomicBool, AtomicU64};
pub(super) use loom::thread::yield_now;

pub(super) const STREAK: u32 = 2;
pub(super) const INTERVAL: Duration = Duration::ZERO;

loom::thread_local! {
    static THREAD: Cell<u64> = Cell::new(0);
}

pub(super) fn this_thread() -> u64 {
    THREAD.with(Cell::get)
}

pub(super) fn number_this_thread() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    if this_thread() == 0 {
        THREAD.with(|thread| thread.set(NEXT.fetch_add(1, Relaxed)));
    }
    this_thread()
}

pub(super) fn can_fence_all_threads() -> bool {
    true
}

pub(super) fn fence_on_demand() {
    fence(SeqCst);
}

pub(super) fn fence_all_threads() {
    fence(SeqCst);
}
