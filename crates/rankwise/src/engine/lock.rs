//! The engine's lock, which costs no atomic instruction while one thread has it to itself.
//!
//! A message takes the lock several times, nearly always on the same thread, and each exchange that takes a plain lock
//! costs as much as a hundred other instructions. So a thread that takes it many times in a row is *favoured*: from
//! then on it raises a flag of its own, and checks that it is still favoured. Any other thread takes the plain lock,
//! ends the favour, and waits for that flag to fall.
//!
//! Each of the two writes and then reads what the other writes, which needs a fence on both sides. The newcomer pays
//! for both, with `membarrier`: that has every running thread of the process fence where it stands. It takes some
//! microseconds, so favours are granted at a bounded rate. Where the system refuses the call, none is granted; if it
//! begins to only later, the last one is ended by waiting.

#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};
use std::thread;
use std::time::{Duration, Instant};

use rankwise_launch::background::start_thread;
use rustix::thread::{MembarrierCommand, membarrier};

/// How many times in a row a thread takes the lock before it is favoured.
const STREAK: u32 = 1024;
/// The least time between two favours.
const INTERVAL: Duration = Duration::from_millis(2);
/// How many threads can ever be favoured. A flag is never passed on, since its thread may be about to raise it.
const FLAGS: usize = 1 << u8::BITS;
/// The favour of no thread: neither one that has a number, nor one that has none yet.
const NOBODY: u64 = u64::MAX;

thread_local! {
    /// This thread's number, from 1, once it has taken a plain lock.
    static THREAD: Cell<u64> = const { Cell::new(0) };
}

/// What a [`Lock`] guards. It can leave work for when the lock is released.
pub(super) trait Guarded {
    fn has_deferred(&self) -> bool;

    fn take_deferred(&mut self) -> impl FnOnce() + use<Self>;
}

/// A spin lock. It is for holding microseconds at most, and releasing it is a plain store.
pub(super) struct Lock<T> {
    /// The favoured thread's number, above the eight bits of its flag's. It changes only under the plain lock.
    favour: AtomicU64,
    is_locked: AtomicBool,
    value: UnsafeCell<T>,
    flags: [AtomicBool; FLAGS],
    /// Guarded by the plain lock.
    history: UnsafeCell<History>,
}

#[derive(Default)]
struct History {
    /// The last thread to take the plain lock, and how many times in a row it has.
    thread: u64,
    streak: u32,
    last_favour: Option<Instant>,
    /// The thread of each flag that is in use.
    threads: Vec<u64>,
}

// SAFETY: it gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T: Guarded> Lock<T> {
    pub(super) fn new(value: T) -> Self {
        Self {
            favour: AtomicU64::new(NOBODY),
            is_locked: AtomicBool::new(false),
            value: UnsafeCell::new(value),
            flags: [const { AtomicBool::new(false) }; FLAGS],
            history: UnsafeCell::default(),
        }
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> Guard<'_, T> {
        Guard { lock: self, flag: self.acquire(), value: PhantomData }
    }

    /// Takes the lock, and returns the flag whose lowering releases it.
    #[inline(always)]
    fn acquire(&self) -> &AtomicBool {
        let favour = self.favour.load(Relaxed);
        let flag = self.flag(favour);
        // A flag that is up already means that this thread holds the lock, and must not get it again.
        if favour >> u8::BITS == THREAD.get() && !flag.load(Relaxed) {
            flag.store(true, Relaxed);
            // Pairs with `fence_all_threads` in `end_favour`.
            compiler_fence(SeqCst);
            if self.favour.load(Relaxed) == favour {
                return flag;
            }
            // Release: as for a guard, whose store this one follows.
            flag.store(false, Release);
        }
        self.acquire_plainly()
    }

    #[inline(always)]
    fn flag(&self, favour: u64) -> &AtomicBool {
        &self.flags[usize::from(favour as u8)]
    }

    #[inline(never)]
    fn acquire_plainly(&self) -> &AtomicBool {
        // Acquire: pairs with the release of the last holder's flag.
        while self.is_locked.swap(true, Acquire) {
            wait_until_lowered(&self.is_locked);
        }
        if self.favour.load(Relaxed) != NOBODY {
            self.end_favour();
        }
        // SAFETY: this thread holds the plain lock.
        let Some(favour) = unsafe { &mut *self.history.get() }.note_locking() else {
            return &self.is_locked;
        };
        self.flag(favour).store(true, Relaxed);
        self.favour.store(favour, Relaxed);
        // Release: whoever takes the plain lock next sees the favour and its flag.
        self.is_locked.store(false, Release);
        self.flag(favour)
    }

    #[cold]
    fn end_favour(&self) {
        let favour = self.favour.swap(NOBODY, SeqCst);
        // After this the favoured thread's flag is seen to be up, or else that thread sees that its favour has ended.
        fence_all_threads();
        wait_until_lowered(self.flag(favour));
    }
}

fn wait_until_lowered(flag: &AtomicBool) {
    // Acquire: pairs with the release that lowers it.
    while flag.load(Acquire) {
        thread::yield_now();
    }
}

impl History {
    /// Returns the favour that the calling thread has earned, if it has.
    #[inline]
    fn note_locking(&mut self) -> Option<u64> {
        if self.thread != THREAD.get() || self.thread == 0 {
            (self.thread, self.streak) = (number_this_thread(), 0);
        }
        self.streak += 1;
        if self.streak < STREAK { None } else { self.grant_favour() }
    }

    #[cold]
    fn grant_favour(&mut self) -> Option<u64> {
        self.streak = 0;
        if !can_fence_all_threads() || self.last_favour.is_some_and(|it| it.elapsed() < INTERVAL) {
            return None;
        }
        if !self.threads.contains(&self.thread) && self.threads.len() < FLAGS {
            self.threads.push(self.thread);
        }
        let flag = self.threads.iter().position(|&thread| thread == self.thread)?;
        self.last_favour = Some(Instant::now());
        Some(self.thread << u8::BITS | flag as u64)
    }
}

fn number_this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if THREAD.get() == 0 {
        THREAD.set(NEXT.fetch_add(1, Relaxed));
    }
    THREAD.get()
}

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

fn can_fence_all_threads() -> bool {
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

fn fence_all_threads() {
    if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
        // A sandbox has closed since the registration. No processor holds a store back for nearly this long.
        IS_REGISTERED.store(false, Relaxed);
        thread::sleep(Duration::from_millis(50));
    }
}

/// A [`Lock`], held. Dropping it unlocks, and then does what was deferred.
pub(super) struct Guard<'a, T: Guarded> {
    lock: &'a Lock<T>,
    flag: &'a AtomicBool,
    /// Only its own thread touches a favoured thread's flag.
    value: PhantomData<*mut T>,
}

impl<T: Guarded> Guard<'_, T> {
    /// Lets others take the lock while `work` runs. What is deferred stays so.
    pub(super) fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        /// Takes the lock again, after a panic too.
        struct Absence<'g, 'a, T: Guarded>(&'g mut Guard<'a, T>);

        impl<T: Guarded> Drop for Absence<'_, '_, T> {
            fn drop(&mut self) {
                self.0.flag = self.0.lock.acquire();
            }
        }

        release(self.flag);
        let _absence = Absence(self);
        work()
    }
}

#[inline(always)]
fn release(flag: &AtomicBool) {
    // Release: pairs with the acquire of whichever other thread takes the lock next.
    flag.store(false, Release);
}

impl<T: Guarded> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: Guarded> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: Guarded> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release_and_go_on<T: Guarded>(lock: &Lock<T>, flag: &AtomicBool) {
            // SAFETY: the lock is held, and the borrow ends before it is released.
            let deferred = unsafe { &mut *lock.value.get() }.take_deferred();
            release(flag);
            deferred();
        }

        if self.has_deferred() {
            release_and_go_on(self.lock, self.flag)
        } else {
            release(self.flag)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Counts {
        total: u64,
        is_in_use: bool,
        clashes: u64,
    }

    impl Guarded for Counts {
        fn has_deferred(&self) -> bool {
            false
        }

        fn take_deferred(&mut self) -> impl FnOnce() + use<> {
            || ()
        }
    }

    fn count(lock: &Lock<Counts>) {
        let mut counts = lock.lock();
        counts.clashes += u64::from(std::mem::replace(&mut counts.is_in_use, true));
        std::hint::black_box(&mut *counts).total += 1;
        std::hint::black_box(&mut *counts).is_in_use = false;
    }

    fn is_favoured(lock: &Lock<Counts>) -> bool {
        lock.favour.load(Relaxed) >> u8::BITS == THREAD.get()
    }

    fn new_lock() -> Lock<Counts> {
        membarrier(MembarrierCommand::RegisterPrivateExpedited)
            .expect("these tests need membarrier");
        Lock::new(Counts::default())
    }

    #[test]
    fn a_thread_that_ends_a_favour_never_shares_the_lock_with_the_favoured_one() {
        const FAVOURS: u64 = 200;
        let lock = new_lock();
        let intrude = || {
            for _ in 0..FAVOURS {
                while lock.favour.load(Relaxed) == NOBODY {
                    thread::yield_now();
                }
                count(&lock);
            }
        };
        let regular = thread::scope(|scope| {
            let intruder = scope.spawn(intrude);
            (0..).take_while(|_| !intruder.is_finished()).map(|_| count(&lock)).count()
        });
        let counts = lock.lock();
        assert_eq!((counts.total, counts.clashes), (FAVOURS + regular as u64, 0));
    }

    #[test]
    fn a_favour_passes_from_a_thread_that_has_ended_and_outlasts_an_absence() {
        let lock = new_lock();
        let earn_favour = || {
            while !is_favoured(&lock) {
                count(&lock);
            }
        };
        thread::scope(|scope| scope.spawn(earn_favour).join().unwrap());
        earn_favour();
        let mut counts = lock.lock();
        let before = counts.total;
        counts.unlocked(|| count(&lock));
        assert!(is_favoured(&lock));
        counts.unlocked(|| thread::scope(|scope| scope.spawn(|| count(&lock)).join().unwrap()));
        assert!(!is_favoured(&lock));
        assert_eq!(counts.total, before + 2);
    }
}
