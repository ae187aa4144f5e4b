//! The steps of `init` and `shutdown`.

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use rankwise_launch::background::{self, Task};
use rankwise_launch::{Bootstrap, Solo};
use tokio::runtime::Handle;

use super::threading::within;
use super::{Phase, ProvidedThreading, Runtime, abort, attendants, pools, warn};
use crate::config::ShippedHook;
use crate::hooks::OnFailure::{Continue, Stop};
use crate::hooks::{TransportMap, call_hooks};
use crate::job::{Job, refused};
use crate::{Config, Error, Result};

/// What a runtime holds only while it is initialised.
pub(super) struct Membership {
    pub(super) job: Job,
    pub(super) bootstrap: tokio::sync::Mutex<Box<dyn Bootstrap>>,
    pub(super) tokio: Handle,
    _herald: Task,
    #[cfg(feature = "gpu")]
    _gpu_watch: Arc<dyn crate::gpu::Observer>,
}

tokio::task_local! {
    /// The address of the runtime whose turn this task holds.
    static HOLDING: usize;
}

impl Runtime {
    /// Reads the settings and joins the job. Returns whether this call did that work.
    ///
    /// Callers take turns: one that comes while another is at work waits, and then returns `false`.
    ///
    /// # Errors
    ///
    /// After a failure that comes before the other ranks are contacted (bad settings, a hook before
    /// [`init_bottom`](crate::Hook::init_bottom)) the runtime is still new, and `init` may be
    /// called again. After any later one it is finalised, and the others see this rank as crashed.
    /// On a finalised runtime, `init` returns [`Error::ShutDown`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has the effect of a failure at that step, except that no hook hears of
    /// it. A caller that is waiting for its turn can be dropped freely.
    ///
    /// # Examples
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rankwise::Result<()> {
    /// let runtime = rankwise::Runtime::builder().build();
    /// assert!(runtime.init().await?);
    /// assert!(!runtime.init().await?);
    /// # runtime.shutdown().await?; Ok(()) }
    /// ```
    pub async fn init(&self) -> Result<bool> {
        self.init_in_turn().await
    }

    /// An `async fn` is compiled by each crate that awaits it, and a boxed future only by this one.
    fn init_in_turn(&self) -> BoxFuture<'_, Result<bool>> {
        self.in_turn(
            "init",
            Box::pin(async {
                match self.membership() {
                    Ok(_) => return Ok(false),
                    Err(Error::NotInitialized) => {}
                    Err(error) => return Err(error),
                }
                within(
                    self.inner.plan.threading.find().ok(),
                    Box::pin(async {
                        let outcome = self.initialize().boxed().await;
                        if let Err(error) = &outcome {
                            call_hooks!(self, Continue, init_failed(error))
                                .await
                                .unwrap_or_else(warn);
                        }
                        outcome.map(|()| true)
                    }),
                )
                .await
            }),
        )
    }

    async fn initialize(&self) -> Result<()> {
        call_hooks!(self, Stop, init_top()).await?;

        let config = &self.load_config().await?;
        call_hooks!(self, Stop, config_loaded(config)).await?;

        let asked = &self.inner.plan.threading;
        call_hooks!(self, Stop, before_threading(asked)).await?;
        let tokio = asked.find()?;
        let provided = ProvidedThreading::by(&tokio);
        call_hooks!(self, Stop, after_threading(asked, provided)).await?;
        asked.check(provided)?;

        let (pools, shared) = pools::assemble(config, &self.inner.plan.pools)?;
        attendants::prepare_trace(config)?;

        // A bootstrap joins once, so from here on there is no second try.
        let unless_done = Finalize(self);
        let config = self.inner.config.get_or_init(|| config.clone());
        let mut bootstrap = self.take_bootstrap()?;
        let job = Job::join(config, &mut *bootstrap, pools, shared).boxed().await?;
        let world = job.world();
        attendants::start_trace(config, &world, self.name());
        bootstrap.on_inquiry(attendants::witness(&world));
        let membership = Arc::new(Membership {
            job,
            bootstrap: bootstrap.into(),
            tokio,
            _herald: self.spawn_herald(world.engine().events()),
            #[cfg(feature = "gpu")]
            _gpu_watch: super::gpu_watch::GpuWatch::start(&world, self.inner.plan.hooks.clone()),
        });
        abort::watch(&membership);
        *self.inner.phase.lock() = Phase::Initialized { membership, since: Instant::now() };

        if config.hooks.contains(&ShippedHook::TransportMap) {
            self.register_hook(TransportMap);
        }
        self.introduce_peers(&world).await;
        call_hooks!(self, Stop, init_bottom()).await?;
        std::mem::forget(unless_done);
        Ok(())
    }

    async fn load_config(&self) -> Result<Config> {
        let plan = &self.inner.plan;
        let mut config = match plan.config_file() {
            // The file may be on a slow network file system.
            Some(file) => {
                let reading =
                    background::run_on_thread("rankwise-config", move || Config::load(Some(&file)));
                reading.await.map_err(refused("read the settings on a thread"))??
            }
            None => Config::load(None)?,
        };
        plan.configure(&mut config)?;
        Ok(config)
    }

    fn take_bootstrap(&self) -> Result<Box<dyn Bootstrap>> {
        let before = std::mem::replace(&mut *self.inner.phase.lock(), Phase::Joining);
        match before {
            Phase::New { bootstrap: Some(bootstrap) } => Ok(bootstrap),
            _ => Ok(rankwise_launch::detect()?.unwrap_or_else(|| Box::new(Solo))),
        }
    }

    /// Leaves the job in good order. Returns whether this call did that work, which it does only
    /// on an initialised runtime.
    ///
    /// It waits for pending sends up to [`Config::shutdown_timeout`], and does not wait for the
    /// other ranks to leave. What was not delivered is logged, and kept in
    /// [`shutdown_report`](Self::shutdown_report).
    ///
    /// # Errors
    ///
    /// The first failure of a hook or of the bootstrap. The runtime is finalised all the same.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before the runtime is finalised, the next call starts over, hooks
    /// included. The communicators may refuse new requests in between.
    ///
    /// # Examples
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> rankwise::Result<()> {
    /// let runtime = rankwise::Runtime::builder().build();
    /// runtime.init().await?;
    /// assert!(runtime.shutdown().await?);
    /// assert!(!runtime.shutdown().await?);
    /// # Ok(()) }
    /// ```
    pub async fn shutdown(&self) -> Result<bool> {
        self.shutdown_in_turn().await
    }

    fn shutdown_in_turn(&self) -> BoxFuture<'_, Result<bool>> {
        self.in_turn(
            "shutdown",
            Box::pin(async {
                let Ok(membership) = self.membership() else { return Ok(false) };
                within(
                    Some(membership.tokio.clone()),
                    self.leave(membership).map_ok(|()| true).boxed(),
                )
                .await
            }),
        )
    }

    async fn leave(&self, membership: Arc<Membership>) -> Result<()> {
        let world = membership.job.world();
        self.deliver(&world.engine().events()).await;
        let top = call_hooks!(self, Continue, shutdown_top()).await;

        let report = membership.job.leave().await;
        let report = self.inner.report.get_or_init(|| report);
        let finalize = Finalize(self);
        if let [first, ..] = report.undelivered() {
            let (rank, count) = (world.rank(), report.undelivered_count());
            warn(format_args!("rank {rank} left {count} send(s) undelivered, the first: {first}"));
        }
        world.engine().monitor.flush();
        let left = membership.bootstrap.lock().await.leave().await;
        drop((membership, finalize));

        let bottom = call_hooks!(self, Continue, shutdown_bottom(report)).await;
        let errors = [
            top.err().map(Error::from),
            left.err().map(Error::from),
            bottom.err().map(Error::from),
        ];
        let mut errors = errors.into_iter().flatten();
        let first = errors.next();
        errors.for_each(warn);
        first.map_or(Ok(()), Err)
    }

    /// Runs `work` once no other `init` or `shutdown` is at work.
    pub(super) fn in_turn<'a>(
        &'a self,
        method: &'static str,
        work: BoxFuture<'a, Result<bool>>,
    ) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let address = Arc::as_ptr(&self.inner).addr();
            if HOLDING.try_get() == Ok(address) {
                return Err(Error::Reentrant { method });
            }
            let _turn = self.inner.turn.lock().await;
            HOLDING.scope(address, work).await
        })
    }
}

/// Finalises a runtime when dropped, so that no early return or cancellation leaves it half alive.
struct Finalize<'a>(&'a Runtime);

impl Drop for Finalize<'_> {
    fn drop(&mut self) {
        let mut phase = self.0.inner.phase.lock();
        let uptime = phase.uptime();
        let before = std::mem::replace(&mut *phase, Phase::Finalized { uptime });
        // The job's teardown joins a thread, which queries should not have to wait for.
        drop(phase);
        drop(before);
    }
}
