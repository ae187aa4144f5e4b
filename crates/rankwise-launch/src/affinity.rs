//! The cores that a program may use, and moving one of its threads among them.

use std::io;

use parking_lot::RwLock;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Shared by the threads that are moving. Their masks are then not the program's.
static MOVING: RwLock<()> = RwLock::new(());

/// The cores that the calling thread may use, in order.
///
/// # Errors
///
/// If the system does not say.
pub fn of_thread() -> io::Result<Vec<usize>> {
    Ok(cores_in(&sched_getaffinity(None)?))
}

/// The same for the program's main thread.
pub(crate) fn of_program() -> io::Result<Vec<usize>> {
    let _at_rest = MOVING.write();
    Ok(cores_in(&sched_getaffinity(Some(rustix::process::getpid()))?))
}

fn cores_in(set: &CpuSet) -> Vec<usize> {
    (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect()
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

    #[test]
    fn a_thread_gets_to_any_of_its_cores_and_keeps_them_all() {
        let cores = of_thread().unwrap();
        for &core in &cores {
            assert!((0..100).any(|_| move_thread(core).is_ok() && sched_getcpu() == core));
            assert_eq!(of_thread().unwrap(), cores);
        }
    }

    #[test]
    fn a_pinned_thread_stays_pinned() {
        let cores = of_thread().unwrap();
        let pinned = move || {
            sched_setaffinity(None, &mask([cores[0]])).unwrap();
            for &core in cores.iter().chain(&[usize::MAX]) {
                move_thread(core).unwrap();
                assert_eq!(of_thread().unwrap(), cores[..1]);
            }
        };
        std::thread::spawn(pinned).join().unwrap();
    }
}
