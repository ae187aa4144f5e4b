//! The life of the backstop thread.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use rankwise_launch::background::start_thread;
use rankwise_proto::PeerId;
use rankwise_transport::shared_memory::{Address, Host, Lobby};
use tokio::sync::oneshot;

use super::refused;
use crate::engine::{Bell, Engine};
use crate::{Result, ShutdownReport};

/// The backstop thread. It is this rank's sign of life on its host from before the engine exists, and meanwhile lets
/// the host's other ranks in. Dropping this waits for the thread, which ends once there is no open engine for it.
pub(super) struct Backstop {
    thread: Option<JoinHandle<()>>,
    pub(super) bell: Arc<Bell>,
    host: Option<oneshot::Receiver<io::Result<Host>>>,
    work: Option<oneshot::Sender<Work>>,
}

type Work = (Arc<Engine>, Vec<OwnedFd>, oneshot::Sender<ShutdownReport>);

impl Backstop {
    /// Starts the thread, and returns the leader of this host once the thread has met it.
    pub(super) async fn start(
        lobby: Lobby,
        addresses: Vec<Address>,
        deadline: Instant,
    ) -> Result<(Self, PeerId)> {
        let bell = Arc::new(Bell::new().map_err(refused("make an eventfd"))?);
        let (met, leader) = oneshot::channel();
        let (served, host) = oneshot::channel();
        let (work, next) = oneshot::channel::<Work>();
        let stop = Arc::clone(&bell);
        let body = move || {
            let (mut host, _presence) = match lobby.meet(addresses, deadline) {
                Ok(meeting) => meeting,
                Err(error) => return drop(met.send(Err(error))),
            };
            // Nobody listens any more if start-up has failed or was dropped, and then there will be no work either.
            let _ = met.send(Ok(host.leader()));
            let _ = served.send(host.serve(stop.as_fd()).map(|()| host));
            if let Ok((engine, descriptors, report)) = next.blocking_recv() {
                match catch_unwind(AssertUnwindSafe(|| engine.run_backstop(descriptors))) {
                    Ok(left) => drop(report.send(left)),
                    // A user's waker can panic here, and nobody would then end the pending requests.
                    Err(_) => engine.close(),
                }
            }
        };
        let thread = std::thread::Builder::new().name("rankwise".into());
        let thread = start_thread(thread, Box::new(body)).map_err(refused("start a thread"))?;
        // Until it has met the leader the thread cannot be stopped, so it is not waited for if this future is dropped.
        let mut backstop = Self { thread: None, bell, host: Some(host), work: Some(work) };
        let leader = meeting(leader).await?;
        backstop.thread = Some(thread);
        Ok((backstop, leader))
    }

    /// Stops letting ranks in.
    pub(super) async fn take_host(&mut self) -> Result<Host> {
        self.bell.ring();
        meeting(self.host.take().expect("the host is taken once")).await
    }

    pub(super) fn run(&mut self, engine: Arc<Engine>) -> Result<oneshot::Receiver<ShutdownReport>> {
        let descriptors = engine.descriptors().map_err(refused("copy a descriptor"))?;
        let (report, receiver) = oneshot::channel();
        if let Some(work) = self.work.take() {
            let _ = work.send((engine, descriptors, report));
        }
        Ok(receiver)
    }
}

async fn meeting<T>(result: oneshot::Receiver<io::Result<T>>) -> Result<T> {
    result
        .await
        .unwrap_or_else(|gone| Err(io::Error::other(gone)))
        .map_err(refused("meet the ranks on this host"))
}

impl Drop for Backstop {
    fn drop(&mut self) {
        self.work = None;
        self.bell.ring();
        // A waker that the thread runs may drop the last handle of the runtime.
        if let Some(thread) =
            self.thread.take().filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
    }
}
