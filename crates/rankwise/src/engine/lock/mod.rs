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

mod favoured;
#[cfg(test)]
mod model;
mod system;

pub(super) use self::favoured::{Guard, Guarded, Lock};

#[cfg(test)]
mod tests {
    use std::thread;

    use rustix::thread::{MembarrierCommand, membarrier};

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
        lock.favoured_thread() == Some(system::this_thread())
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
                while lock.favoured_thread().is_none() {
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
