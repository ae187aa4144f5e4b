//! The lock itself. The loom models compile it once more.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Instant;

use super::system::{
    AtomicBool, AtomicU64, INTERVAL, STREAK, can_fence_all_threads, fence_all_threads,
    fence_on_demand, number_this_thread, this_thread, yield_now,
};

/// How many threads can ever be favoured. A flag is never passed on, since its thread may be about to raise it.
const FLAGS: usize = 1 << u8::BITS;
/// The favour of no thread: neither one that has a number, nor one that has none yet.
const NOBODY: u64 = u64::MAX;

/// What a [`Lock`] guards. It can leave work for when the lock is released.
pub(in crate::engine) trait Guarded {
    fn has_deferred(&self) -> bool;

    fn take_deferred(&mut self) -> impl FnOnce() + use<Self>;
}

/// A spin lock. It is for holding microseconds at most, and releasing it is a plain store.
pub(in crate::engine) struct Lock<T> {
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
    pub(in crate::engine) fn new(value: T) -> Self {
        Self {
            favour: AtomicU64::new(NOBODY),
            is_locked: AtomicBool::new(false),
            value: UnsafeCell::new(value),
            flags: std::array::from_fn(|_| AtomicBool::new(false)),
            history: UnsafeCell::default(),
        }
    }

    #[inline(always)]
    pub(in crate::engine) fn lock(&self) -> Guard<'_, T> {
        Guard { lock: self, flag: self.acquire(), value: PhantomData }
    }

    /// Takes the lock, and returns the flag whose lowering releases it.
    #[inline(always)]
    fn acquire(&self) -> &AtomicBool {
        let favour = self.favour.load(Relaxed);
        let flag = self.flag(favour);
        // A flag that is up already means that this thread holds the lock, and must not get it again.
        if favour >> u8::BITS == this_thread() && !flag.load(Relaxed) {
            flag.store(true, Relaxed);
            // Pairs with `fence_all_threads` in `end_favour`.
            fence_on_demand();
            if self.favour.load(Relaxed) == favour {
                return flag;
            }
            // Release: as for a guard, whose store this one follows.
            flag.store(false, Release);
        }
        self.acquire_plainly()
    }

    #[cfg(test)]
    pub(super) fn favoured_thread(&self) -> Option<u64> {
        Some(self.favour.load(Relaxed)).filter(|&it| it != NOBODY).map(|it| it >> u8::BITS)
    }

    #[inline(always)]
    fn flag(&self, favour: u64) -> &AtomicBool {
        &self.flags[usize::from(favour as u8)]
    }

    #[inline(never)]
    fn acquire_plainly(&self) -> &AtomicBool {
        // Acquire: pairs with the release of the last holder's flag.
        while self.is_locked.compare_exchange(false, true, Acquire, Relaxed).is_err() {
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
        yield_now();
    }
}

impl History {
    /// Returns the favour that the calling thread has earned, if it has.
    #[inline]
    fn note_locking(&mut self) -> Option<u64> {
        if self.thread != this_thread() || self.thread == 0 {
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

/// A [`Lock`], held. Dropping it unlocks, and then does what was deferred.
pub(in crate::engine) struct Guard<'a, T: Guarded> {
    lock: &'a Lock<T>,
    flag: &'a AtomicBool,
    /// Only its own thread touches a favoured thread's flag.
    value: PhantomData<*mut T>,
}

impl<T: Guarded> Guard<'_, T> {
    /// Lets others take the lock while `work` runs. What is deferred stays so.
    pub(in crate::engine) fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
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
