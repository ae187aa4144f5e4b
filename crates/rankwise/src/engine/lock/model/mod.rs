//! Loom models of the lock: the real module, compiled once more over loom's memory.

#![allow(unsafe_code, clippy::duplicate_mod)]

#[path = "../favoured.rs"]
mod favoured;
mod system;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use self::favoured::{Guarded, Lock};

struct Count(UnsafeCell<u32>);

impl Count {
    fn add(&mut self) -> u32 {
        // SAFETY: loom panics first if this races.
        self.0.with_mut(|count| unsafe {
            *count += 1;
            *count
        })
    }
}

impl Guarded for Count {
    fn has_deferred(&self) -> bool {
        false
    }

    fn take_deferred(&mut self) -> impl FnOnce() + use<> {
        || ()
    }
}

/// Has a favoured thread count twice, by `regular`, while another counts `intrusions` times.
fn check(intrusions: u32, regular: fn(&Lock<Count>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || {
        let lock = Arc::new(Lock::new(Count(UnsafeCell::new(0))));
        (0..system::STREAK).for_each(|_| drop(lock.lock()));
        assert_eq!(lock.favoured_thread(), Some(system::this_thread()));
        let shared = Arc::clone(&lock);
        let intruder =
            thread::spawn(move || (0..intrusions).fold(None, |_, _| Some(shared.lock().add())));
        regular(&lock);
        intruder.join().unwrap();
        assert_eq!(lock.lock().add(), intrusions + 3);
    });
}

#[test]
fn loom_a_favour_passes_between_threads_and_only_one_ever_has_the_value() {
    check(3, |lock| {
        lock.lock().add();
        lock.lock().add();
    });
}

#[test]
fn loom_a_favour_may_end_during_an_absence() {
    check(1, |lock| {
        let mut count = lock.lock();
        count.add();
        count.unlocked(|| ());
        count.add();
    });
}
