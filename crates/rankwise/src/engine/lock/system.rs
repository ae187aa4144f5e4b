//! What the lock needs of the system. The loom models put their own in its place.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::compiler_fence;
pub(super) use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
pub(super) use std::thread::yield_now;
use std::time::Duration;

use rankwise_launch::background::start_thread;
use rustix::thread::{MembarrierCommand, membarrier};

/// How many times in a row a thread takes the lock before it is favoured.
pub(super) const STREAK: u32 = 1024;
/// The least time between two favours.
pub(super) const INTERVAL: Duration = Duration::from_millis(2);

thread_local! {
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

/// This thread's number, or 0 before it has been [given](number_this_thread) one.
#[inline(always)]
pub(super) fn this_thread() -> u64 {
    THREAD.get()
}

pub(super) fn number_this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if THREAD.get() == 0 {
        THREAD.set(NEXT.fetch_add(1, Relaxed));
    }
    THREAD.get()
}

/// A full fence for whoever calls [`fence_all_threads`], and no instruction here.
#[inline(always)]
pub(super) fn fence_on_demand() {
    compiler_fence(SeqCst);
}

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

pub(super) fn can_fence_all_threads() -> bool {
    static REGISTRATION: Once = Once::new();
    // The kernel takes tens of milliseconds over it.
    REGISTRATION.call_once(|| {
        let register = || {
            let outcome = membarrier(MembarrierCommand::RegisterPrivateExpedited);
            IS_REGISTERED.store(outcome.is_ok(), Release);
        };
        let _ =
            start_thread(thread::Builder::new().name("rankwise-fence".into()), Box::new(register));
    });
    IS_REGISTERED.load(Acquire)
}

pub(super) fn fence_all_threads() {
    if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
        // A sandbox has closed since the registration. No processor holds a store back for nearly this long.
        IS_REGISTERED.store(false, Relaxed);
        thread::sleep(Duration::from_millis(50));
    }
}
