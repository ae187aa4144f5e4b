//! The thread that transfers run on, and what a rank keeps between them.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rankwise_proto::PeerId;
use rustc_hash::FxHashMap;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use super::strand::STRANDS;
use crate::engine::Engine;

/// It is our own, so that transfers go on while the user's runtime is blocked. The first one starts it.
static THREAD: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    let built = builder.worker_threads(1).thread_name("rankwise-courier").enable_time().build();
    built.expect("a runtime with only a timer opens no descriptor")
});

#[cfg(feature = "cuda")]
pub(crate) fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    THREAD.spawn(task)
}

/// Starts a task that has no output, with no code compiled for its type.
pub(super) fn start(task: BoxFuture<'static, ()>) -> JoinHandle<()> {
    rankwise_launch::background::spawn(THREAD.handle(), task)
}

#[derive(Default)]
pub(crate) struct Courier {
    sources: Mutex<FxHashMap<PeerId, Arc<Source>>>,
    /// Each collective of device buffers holds a receiver.
    pub(crate) collectives: watch::Sender<()>,
    #[cfg(feature = "cuda")]
    pub(crate) traffic: Mutex<crate::gpu::Traffic>,
}

/// A peer that this rank fetches from.
pub(super) struct Source {
    /// One for each piece that may be on its way, which bounds what both ends stage. They are
    /// given in turn, so a small message waits for a few pieces of a huge one and no more.
    pub(super) turns: Semaphore,
    #[cfg(feature = "cuda")]
    pub(super) imports: super::landing::Imports,
}

impl Courier {
    /// Waits until the collectives have done their part, or `limit` has passed.
    pub(crate) async fn finish_collectives(&self, limit: Duration) {
        if !self.collectives.is_closed() {
            let collectives = self.collectives.clone();
            let wait = async move { drop(tokio::time::timeout(limit, collectives.closed()).await) };
            let _ = start(Box::pin(wait)).await;
        }
    }
}

impl Engine {
    pub(super) fn source(&self, peer: PeerId) -> Arc<Source> {
        if let Some(known) = self.courier.sources.lock().get(&peer) {
            return Arc::clone(known);
        }
        self.forget_departed_sources();
        let new = Source {
            turns: Semaphore::new(STRANDS),
            #[cfg(feature = "cuda")]
            imports: Default::default(),
        };
        Arc::clone(self.courier.sources.lock().entry(peer).or_insert(new.into()))
    }

    /// Unmaps the device memory of the peers that have gone.
    pub(super) fn forget_departed_sources(&self) {
        let known: Vec<_> = self.courier.sources.lock().keys().copied().collect();
        for peer in known.into_iter().filter(|&peer| self.has_departed(peer)) {
            self.courier.sources.lock().remove(&peer);
        }
    }
}
