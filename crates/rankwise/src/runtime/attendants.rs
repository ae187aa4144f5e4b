//! What runs beside an initialised runtime: the delivery of events, the trace, and the answers to
//! its launcher.

use std::future::poll_fn;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use rankwise_launch::background::Task;
use rankwise_launch::{Waits, Witness};
use tokio::runtime::Handle;

use super::{Runtime, warn};
use crate::config::ConfigError;
use crate::hooks::OnFailure::Continue;
use crate::hooks::{Event, Events, call_hooks};
use crate::observe::trace::Recorder;
use crate::{Comm, Config, Departure, PeerId};

impl Runtime {
    /// Spawns the task that tells the hooks of `events`.
    pub(super) fn spawn_herald(&self, events: Arc<Events>) -> Task {
        // Weak, so that the task does not keep the runtime from being dropped.
        let inner = Arc::downgrade(&self.inner);
        let herald = async move {
            loop {
                poll_fn(|task| events.poll_any(task)).await;
                let Some(runtime) = inner.upgrade().map(|inner| Self { inner }) else { return };
                // In turn, so that hooks run one at a time, and none after `shutdown_bottom`.
                let delivery = async {
                    runtime.membership()?;
                    runtime.deliver(&events).await;
                    Ok(true)
                };
                if runtime.in_turn("an event", Box::pin(delivery)).await.is_err() {
                    return;
                }
            }
        };
        Task::spawn(&Handle::current(), Box::pin(herald))
    }

    pub(super) fn deliver<'a>(&'a self, events: &'a Events) -> BoxFuture<'a, ()> {
        Box::pin(async {
            for event in events.take_all() {
                match event {
                    Event::Joined { rank } => call_hooks!(self, Continue, peer_joined(rank)).await,
                    Event::Gone { rank, departure: Departure::Left } => {
                        call_hooks!(self, Continue, peer_left(rank)).await
                    }
                    Event::Gone { rank, ref departure } => {
                        call_hooks!(self, Continue, peer_died(rank, departure)).await
                    }
                    #[cfg(feature = "gpu")]
                    Event::GpuJob(ref event) => call_hooks!(self, Continue, gpu_job(event)).await,
                }
                .unwrap_or_else(warn);
            }
        })
    }

    pub(super) async fn introduce_peers(&self, world: &Comm) {
        for rank in world.group().peers().filter(|&peer| peer != world.id()).map(PeerId::index) {
            call_hooks!(self, Continue, peer_joined(rank)).await.unwrap_or_else(warn);
        }
    }
}

/// Tells a launcher that asks what this rank waits for.
pub(super) fn witness(world: &Comm) -> Witness {
    let engine = Arc::downgrade(world.engine());
    Box::new(move || {
        let mut waits = Waits::default();
        for pending in engine.upgrade().iter().flat_map(|engine| engine.pending()) {
            waits.add(&pending, pending.waits_for.iter().copied());
        }
        waits
    })
}

/// Makes the directory for the trace, so that a wrong one is refused before the job starts.
pub(super) fn prepare_trace(config: &Config) -> Result<(), ConfigError> {
    let Some(directory) = &config.trace_directory else { return Ok(()) };
    std::fs::create_dir_all(directory)
        .map_err(|error| config.refuse("trace_directory", &directory.to_string_lossy(), error))
}

/// A trace that cannot be written is no reason to fail a job that has started.
pub(super) fn start_trace(config: &Config, world: &Comm, name: &str) {
    let Some(directory) = &config.trace_directory else { return };
    // A newcomer goes by its id, since its rank may have been another's.
    let place = (world.id().index(), world.engine().directory.entries().len());
    match Recorder::create(directory, config.trace_limit, place, name) {
        Ok(recorder) => drop(world.engine().monitor.recorder.set(recorder)),
        Err(error) => warn(format_args!(
            "rank {} of `{name}` is not traced: cannot make a new file in {}: {error}",
            world.rank(),
            directory.display()
        )),
    }
}
