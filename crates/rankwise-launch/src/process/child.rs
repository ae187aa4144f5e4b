//! A child of this program, leading a process group of its own.
//!
//! Each child has a small thread that spawns it and then waits for it. That keeps `fork` off the
//! runtime, costs no descriptor, and gives the parent-death signal, which fires when the spawning
//! *thread* ends, a thread that outlives the child. The child is reaped only once nobody can signal
//! it any more, so a signal never reaches a stranger that was given the same id.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::sync::{Semaphore, SetOnce};

use super::Ending;
use super::guardian::Ward;
use crate::background;

/// The waiting thread needs little, and there may be thousands.
const STACK_SIZE: usize = 256 << 10;

/// A process holds twice its descriptors while it starts, so only a few start at a time.
pub(super) static STARTING: Semaphore = Semaphore::const_new(4);

/// A running or exited child. Dropping it ends its process group, unless it was detached.
#[derive(Debug)]
pub(super) struct Child {
    leader: Arc<Leader>,
    ending: Arc<SetOnce<Ending>>,
    farewell: Signal,
}

#[derive(Debug)]
struct Leader {
    process: std::process::Child,
    /// `None` once detached.
    ward: Mutex<Option<Ward>>,
}

impl Child {
    /// Starts `command`, on `cores` if given. `farewell` is the signal that ends it for good.
    pub(super) async fn spawn(
        command: Command,
        cores: Option<CpuSet>,
        farewell: Signal,
    ) -> io::Result<Self> {
        let (reply, spawned) = background::reply();
        let watch = move || match Leader::spawn(command, cores, farewell) {
            Err(error) => reply(Err(error)),
            Ok(leader) => {
                let ending = Arc::new(SetOnce::new());
                reply(Ok(Self { leader: leader.clone(), ending: ending.clone(), farewell }));
                let how = leader.wait();
                drop(leader);
                let _ = ending.set(how);
            }
        };
        let thread = std::thread::Builder::new().name("rankwise-child".into());
        background::start_thread(thread.stack_size(STACK_SIZE), Box::new(watch))?;
        spawned.await?
    }

    /// Waits until the leader has exited. It is cancel safe, and can be called again.
    pub(super) async fn wait(&self) -> Ending {
        self.ending.wait().await.clone()
    }

    pub(super) fn signal(&self, signal: Signal) {
        // It fails only if nothing is left of the group.
        let _ = kill_process_group(Pid::from_child(&self.leader.process), signal);
    }

    /// Lets the group outlive this value and this program.
    pub(super) fn detach(&self) {
        self.leader.ward.lock().take();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.leader.ward.lock().is_some() {
            self.signal(self.farewell);
        }
    }
}

impl Leader {
    fn spawn(
        mut command: Command,
        cores: Option<CpuSet>,
        farewell: Signal,
    ) -> io::Result<Arc<Self>> {
        Ward::prepare();
        // The child inherits this thread's cores. Pinning is for speed, so a refusal is no failure.
        if let Some(Err(error)) = cores.map(|cores| sched_setaffinity(None, &cores)) {
            tracing::warn!(%error, "cannot pin a process to its cores");
        }
        let process = command.process_group(0).spawn()?;
        let ward = Mutex::new(Some(Ward::new(Pid::from_child(&process), farewell)));
        Ok(Arc::new(Self { process, ward }))
    }

    fn wait(&self) -> Ending {
        let id = Pid::from_child(&self.process);
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        match rustix::io::retry_on_intr(|| waitid(WaitId::Pid(id), options)) {
            Ok(status) => match status.and_then(|status| status.terminating_signal()) {
                Some(signal) => Ending::Signaled(signal),
                None => Ending::Exited(status.and_then(|status| status.exit_status()).unwrap_or(1)),
            },
            Err(error) => {
                Ending::Lost(format!("cannot wait for it ({error}); is SIGCHLD ignored?"))
            }
        }
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.ward.get_mut().take();
        // The waiting thread held a reference until the exit, so this does not block.
        let _ = self.process.wait();
    }
}

/// Has a `cat` discard `source`, so that its writer can outlive this program without `SIGPIPE`.
/// `held` stays open for as long as that lasts.
pub(super) async fn discard(source: OwnedFd, held: Option<OwnedFd>) -> io::Result<()> {
    let mut cat = Command::new("cat");
    cat.current_dir("/").stdin(source).stdout(Stdio::null());
    cat.stderr(held.map_or_else(Stdio::null, Stdio::from));
    Child::spawn(cat, None, Signal::KILL).await?.detach();
    Ok(())
}
