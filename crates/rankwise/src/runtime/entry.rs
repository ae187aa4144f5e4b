//! What `#[rankwise::main]` expands to.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use futures_util::future::LocalBoxFuture;
use rankwise_launch::background::block_on;
use rankwise_launch::process::Command;
use rankwise_launch::{Launcher, OnFailure};

use super::{Builder, Flavor, Runtime, complain};
use crate::{Comm, Config};

/// The exit status of a Rust program that panicked.
const PANICKED: i32 = 101;

/// The options that `main` and `test` share.
#[derive(Debug)]
pub struct Entry {
    /// How many processes to start.
    pub ranks: usize,
    /// The kind of tokio runtime.
    pub flavor: Flavor,
    /// The number of its workers, if not tokio's default.
    pub worker_threads: Option<usize>,
    /// Describes the runtime, in each rank.
    pub builder: Option<fn() -> Builder>,
    /// What becomes of the other processes when one fails.
    pub on_failure: OnFailure,
}

/// What the annotated function may take.
#[diagnostic::on_unimplemented(
    message = "this function can take a `Comm` and a `Runtime`, not `{Self}`"
)]
pub trait Parameter {
    /// Makes the argument.
    fn provide(runtime: &Runtime, world: &Comm) -> Self;
}

impl Parameter for Comm {
    fn provide(_: &Runtime, world: &Comm) -> Self {
        world.clone()
    }
}

impl Parameter for Runtime {
    fn provide(runtime: &Runtime, _: &Comm) -> Self {
        runtime.clone()
    }
}

/// What the annotated function may return. Unlike `Termination`, it shows errors with `Display`.
#[diagnostic::on_unimplemented(
    message = "this function can return `()`, `ExitCode` or a `Result` of one, not `{Self}`"
)]
pub trait Ending {
    /// The exit status, or the message of a failure.
    fn conclude(self) -> Result<ExitCode, String>;
}

impl Ending for () {
    fn conclude(self) -> Result<ExitCode, String> {
        Ok(ExitCode::SUCCESS)
    }
}

impl Ending for ExitCode {
    fn conclude(self) -> Result<ExitCode, String> {
        Ok(self)
    }
}

impl<T: Ending, E: Display> Ending for Result<T, E> {
    fn conclude(self) -> Result<ExitCode, String> {
        // The alternate form is how `anyhow` and its like include the causes.
        self.map_err(|error| format!("{error:#}"))?.conclude()
    }
}

type Body<'a> = Box<dyn FnOnce(Runtime, Comm) -> LocalBoxFuture<'a, Result<ExitCode, String>> + 'a>;

impl Entry {
    /// Runs `body` as a rank, or starts the ranks that will.
    pub fn main<T: Ending>(self, body: impl AsyncFnOnce(&Runtime, &Comm) -> T) -> ExitCode {
        if self.ranks == 1 || rankwise_launch::is_rank() {
            return self.run_rank(body);
        }
        self.start_ranks()
    }

    fn start_ranks(&self) -> ExitCode {
        // A mistake in the settings is better said once than by every rank. A builder may name
        // another file, but is the ranks' alone to call.
        if self.builder.is_none() {
            Config::load(None).unwrap_or_else(|error| fail(error));
        }
        let program = Command::new(this_file()).args(std::env::args_os().skip(1));
        let launcher = self.launcher(program).forward_signals(true);
        launch(launcher).unwrap_or_else(|error| fail(error)).exit_code().into()
    }

    pub(super) fn launcher(&self, program: Command) -> Launcher {
        Launcher::new(program).ranks(self.ranks).on_failure(self.on_failure)
    }

    /// Runs `body` between `init` and `shutdown`.
    ///
    /// After an error or a panic it exits on the spot. The other ranks then see a crash no sooner
    /// than the launcher does, and neither a send nor a blocked task can hold the exit up.
    pub(super) fn run_rank<T: Ending>(
        &self,
        body: impl AsyncFnOnce(&Runtime, &Comm) -> T,
    ) -> ExitCode {
        // With its type erased, the user's code is compiled once, and none of what follows with it.
        self.run_erased(Box::new(|runtime, world| {
            Box::pin(async move { body(&runtime, &world).await.conclude() })
        }))
    }

    fn run_erased(&self, body: Body<'_>) -> ExitCode {
        let tokio = start_tokio(self.flavor, self.worker_threads);
        let runtime = self.builder.unwrap_or(Runtime::builder)().build();
        let rank = async {
            let joined = runtime.init().await.and_then(|_| runtime.world());
            let world = joined.unwrap_or_else(|error| fail(error));
            let ending = body(runtime.clone(), world.clone()).await;
            let failed = |error: &dyn Display| -> ! {
                fail(format_args!("rank {} failed: {error}", world.rank()))
            };
            let code = ending.unwrap_or_else(|error| failed(&error));
            runtime.shutdown().await.unwrap_or_else(|error| failed(&error));
            code
        };
        catch_unwind(AssertUnwindSafe(|| block_on(&tokio, rank))).unwrap_or_else(|_| exit(PANICKED))
    }
}

pub(super) fn this_file() -> std::path::PathBuf {
    std::env::current_exe()
        .unwrap_or_else(|error| fail(format_args!("cannot find this program's file: {error}")))
}

pub(super) fn launch(
    launcher: Launcher,
) -> Result<rankwise_launch::Outcome, rankwise_launch::LaunchError> {
    block_on(&start_tokio(Flavor::CurrentThread, None), launcher.run())
}

fn start_tokio(flavor: Flavor, worker_threads: Option<usize>) -> tokio::runtime::Runtime {
    let mut builder = match flavor {
        Flavor::CurrentThread => tokio::runtime::Builder::new_current_thread(),
        Flavor::MultiThread => tokio::runtime::Builder::new_multi_thread(),
    };
    if let Some(count) = worker_threads {
        builder.worker_threads(count);
    }
    let built = builder.enable_all().build();
    built.unwrap_or_else(|error| fail(format_args!("cannot start tokio: {error}")))
}

fn exit(code: i32) -> ! {
    let _jobs = super::abort::last_rites();
    std::process::exit(code)
}

fn fail(message: impl Display) -> ! {
    complain(message);
    exit(1)
}
