//! Starting the ranks of a job, and seeing them to their end.

mod error;
mod job;
mod newcomers;
mod outcome;
mod relay;
mod signals;
mod venue;

use std::sync::Arc;
use std::time::Duration;

pub use self::error::LaunchError;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use self::job::Job;
pub use self::outcome::{Failure, Outcome};
use self::relay::Relay;
use self::signals::Signals;
pub use self::venue::Hosts;
use self::venue::Venue;
use crate::bootstrap::MAX_RANKS;
use crate::process::{Command, Local, Scheduler};
use crate::variables::{JOIN, LAUNCHER, RANK, ROOT, SECRET, SECRET_FILE, SIZE};
use crate::{BootstrapError, descriptors};

/// What becomes of the other ranks when one fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// They are ended: with `SIGTERM`, and after the command's grace period with `SIGKILL`.
    #[default]
    Abort,
    /// They run on. A rank's own `abort` still ends them.
    Continue,
}

/// Runs a program as the ranks of a job. It is what `rankwise run` does.
///
/// However the job ends, even by `SIGKILL` of this program, no rank and no process in a rank's
/// process group remains.
///
/// # Examples
///
/// ```
/// use rankwise_launch::Launcher;
/// use rankwise_launch::process::Command;
///
/// # #[tokio::main] async fn main() -> Result<(), rankwise_launch::LaunchError> {
/// let command = Command::new("sh").args(["-c", "exit $((RANKWISE_RANK == 2 ? 7 : 0))"]);
/// let outcome = Launcher::new(command).ranks(4).capture_output(true).run().await?;
/// assert_eq!(outcome.exit_code(), 7);
/// assert_eq!(outcome.failure().unwrap().to_string(), "rank 2 exited with code 7");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Launcher {
    command: Command,
    ranks: usize,
    on_failure: OnFailure,
    prefixes: bool,
    captures: bool,
    forwards_signals: bool,
    scheduler: Option<Arc<dyn Scheduler>>,
    hosts: Option<Hosts>,
}

impl Launcher {
    /// A job of one rank on this host. The resources of `command` are those of each rank.
    pub fn new(command: Command) -> Self {
        Self {
            command,
            ranks: 1,
            on_failure: OnFailure::Abort,
            prefixes: false,
            captures: false,
            forwards_signals: false,
            scheduler: None,
            hosts: None,
        }
    }

    /// Sets the number of ranks in the whole job, at most [`MAX_RANKS`].
    pub fn ranks(mut self, ranks: usize) -> Self {
        self.ranks = ranks;
        self
    }

    /// Says what becomes of the other ranks when one fails.
    pub fn on_failure(mut self, on_failure: OnFailure) -> Self {
        self.on_failure = on_failure;
        self
    }

    /// Starts each line of output with its rank, as in `[3] hello`.
    pub fn prefix_output(mut self, prefix: bool) -> Self {
        self.prefixes = prefix;
        self
    }

    /// Collects the ranks' output in the [`Outcome`] instead of passing it on, and keeps this
    /// program's standard input from rank 0.
    pub fn capture_output(mut self, capture: bool) -> Self {
        self.captures = capture;
        self
    }

    /// Passes on to the ranks each [`Signal`](crate::process::Signal) that this program catches. A
    /// second `SIGINT` or `SIGTERM` ends the job, whatever the ranks make of it. `SIGQUIT` is not
    /// passed on: it prints what each rank waits for, and the job goes on.
    ///
    /// The handlers stay for the rest of this program's life, so it is off by default.
    pub fn forward_signals(mut self, forward: bool) -> Self {
        self.forwards_signals = forward;
        self
    }

    /// Ends each rank once it has run for `limit`.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.command = self.command.time_limit(limit);
        self
    }

    /// Starts the ranks through `scheduler` instead of a [`Local`] one of their own.
    pub fn scheduler(mut self, scheduler: Arc<dyn Scheduler>) -> Self {
        self.scheduler = Some(scheduler);
        self
    }

    /// Makes this launcher one of several, each of which starts its own host's share of the ranks.
    pub fn hosts(mut self, hosts: Hosts) -> Self {
        self.hosts = Some(hosts);
        self
    }

    /// Runs the job to its end. A rank's failure is no error here, but part of the [`Outcome`].
    ///
    /// # Errors
    ///
    /// If the ranks cannot be started or cannot meet, or their output cannot be written.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future kills the ranks.
    ///
    /// # Examples
    ///
    /// ```
    /// use rankwise_launch::{Launcher, process::Command};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), rankwise_launch::LaunchError> {
    /// let outcome = Launcher::new(Command::new("true")).ranks(2).run().await?;
    /// assert!(outcome.failure().is_none());
    /// # Ok(()) }
    /// ```
    pub async fn run(self) -> Result<Outcome, LaunchError> {
        self.running().await
    }

    /// An `async fn` is compiled by each crate that awaits it, and a boxed future only by this one.
    fn running(self) -> BoxFuture<'static, Result<Outcome, LaunchError>> {
        Box::pin(self.start_and_follow())
    }

    async fn start_and_follow(self) -> Result<Outcome, LaunchError> {
        if !(1..=MAX_RANKS).contains(&self.ranks) {
            let reason = format!("a job has from 1 to {MAX_RANKS} ranks, not {}", self.ranks);
            return Err(LaunchError::Invalid { reason });
        }
        let scheduler = match &self.scheduler {
            Some(scheduler) => scheduler.clone(),
            None => Arc::new(Local::new()?),
        };
        let venue = Venue::open(self.ranks, self.hosts.as_ref(), &*scheduler).boxed().await?;
        let own = venue.own_ranks();
        // Two pipes for each rank here, and its connection to the hub.
        descriptors::reserve(3 * own.len())
            .map_err(BootstrapError::while_trying(format_args!("start {} ranks", own.len())))?;

        let signals = Signals::new(self.forwards_signals)
            .map_err(BootstrapError::while_trying("catch signals"))?;
        let mut relay = Relay::new(self.captures, self.prefixes)
            .map_err(BootstrapError::while_trying("start a thread"))?;
        let commands = own.clone().map(|rank| self.command_for(rank, &venue)).collect();
        let mut processes = scheduler.schedule_group(commands).await?;
        for (rank, process) in own.zip(&mut processes) {
            relay.follow(rank, process);
        }
        Job::new(venue, processes, self.on_failure, relay, signals)
            .run(self.command.get_time_limit())
            .boxed()
            .await
    }

    fn command_for(&self, rank: usize, venue: &Venue) -> Command {
        let attended = rank == 0 && !self.captures;
        let mut command = (self.command.clone().inherit_stdin(attended))
            .env(RANK, rank.to_string())
            .env(SIZE, self.ranks.to_string())
            .env(LAUNCHER, venue.endpoint.to_string())
            .env(SECRET, venue.secret.expose())
            .env_remove(SECRET_FILE)
            .env_remove(ROOT)
            .env_remove(JOIN);
        command.mirrors_terminal = attended;
        command.is_bound = true;
        command
    }
}

impl std::fmt::Debug for Launcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Launcher")
            .field("command", &self.command)
            .field("ranks", &self.ranks)
            .field("on_failure", &self.on_failure)
            .field("scheduler", &self.scheduler.as_ref().map(|scheduler| scheduler.name()))
            .field("hosts", &self.hosts)
            .finish_non_exhaustive()
    }
}
