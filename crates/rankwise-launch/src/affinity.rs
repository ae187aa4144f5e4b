//! The cores that a program may use, and moving one of its threads among them.

use std::io;

use parking_lot::RwLock;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Shared by the threads that are moving. Their masks are then not the program's.
static MOVING: RwLock<()> = RwLock::new(());

/// The mask of the program's main thread.
pub(crate) fn of_program() -> io::Result<CpuSet> {
    let _at_rest = MOVING.write();
    Ok(sched_getaffinity(Some(rustix::process::getpid()))?)
}

/// Moves the calling thread to `core`, if it may run there, and leaves it as free to move on as it was.
///
/// # Errors
///
/// If the system forbids it, or takes the thread's cores away meanwhile.
pub fn move_thread(core: usize) -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    if core >= CpuSet::MAX_CPU || !allowed.is_set(core) {
        return Ok(());
    }
    let _moving = MOVING.read();
    // This returns on the new core.
    sched_setaffinity(None, &mask([core]))?;
    // Linux remembers the mask that was asked for. Only a full one follows a cpuset that grows later.
    let freed =
        sched_setaffinity(None, &mask(0..CpuSet::MAX_CPU)).and_then(|()| sched_getaffinity(None));
    if freed != Ok(allowed) {
        sched_setaffinity(None, &allowed)?;
    }
    Ok(())
}

pub(crate) fn mask(cores: impl IntoIterator<Item = usize>) -> CpuSet {
    let mut set = CpuSet::new();
    cores.into_iter().for_each(|core| set.set(core));
    set
}

#[cfg(test)]
mod tests {
    use rustix::thread::sched_getcpu;

    use super::*;

    fn own_cores() -> Vec<usize> {
        let allowed = sched_getaffinity(None).unwrap();
        (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
    }

    #[test]
    fn a_thread_gets_to_any_of_its_cores_and_keeps_them_all() {
        let cores = own_cores();
        for &core in &cores {
            assert!((0..100).any(|_| move_thread(core).is_ok() && sched_getcpu() == core));
            assert_eq!(own_cores(), cores);
        }
    }

    #[test]
    fn a_pinned_thread_stays_pinned() {
        let cores = own_cores();
        let pinned = move || {
            sched_setaffinity(None, &mask([cores[0]])).unwrap();
            for &core in cores.iter().chain(&[usize::MAX]) {
                move_thread(core).unwrap();
                assert_eq!(own_cores(), cores[..1]);
            }
        };
        std::thread::spawn(pinned).join().unwrap();
    }
}
