//! Processes that wait to be admitted.

use futures_util::stream::{FuturesUnordered, StreamExt};
use rankwise_launch::Secret;
use rankwise_launch::admission::{Applicant, Door, Line};
use rankwise_launch::process::{Command, Output, Process, Scheduler};

use super::GrowthError;
use crate::{Comm, Error, PeerId, Result};

/// How much of what a failed newcomer wrote last is quoted, in bytes.
const LAST_WORDS: usize = 1024;

/// Processes that one rank has [spawned](Comm::spawn) or [invited](Comm::invite), until it brings them to
/// [`grow`](Comm::grow) or [`replace`](Comm::replace). They get their ranks in the order in which they come.
///
/// Dropping it turns them away, and ends those that were spawned.
#[derive(Debug)]
#[must_use = "newcomers are admitted by `grow` or `replace`, and dropping this turns them away"]
pub struct Newcomers {
    door: Door,
    secret: Secret,
    sponsor: usize,
    pub(super) count: usize,
    pub(super) lines: Vec<Line>,
    pub(super) processes: Vec<Process>,
}

impl Comm {
    /// Starts waiting for `count` processes that somebody else starts. Only this rank is involved.
    ///
    /// Each is given the [address](Newcomers::address) and the [secret](Newcomers::secret), and calls
    /// [`init`](crate::Runtime::init) as any rank does. A job on one host takes newcomers from others
    /// only if it was started with `RANKWISE_INTERFACE`.
    ///
    /// # Errors
    ///
    /// If the job cannot have so many, or the system refuses a socket.
    #[inline]
    pub fn invite(&self, count: usize) -> Result<Newcomers> {
        let (directory, sponsor) = (&self.engine().directory, self.rank());
        if count > PeerId::LIMIT - directory.entries().len() {
            return Err(GrowthError::TooMany { count }.into());
        }
        let secret = directory.secret.clone();
        let door = Door::open(directory.address, secret.clone(), count).map_err(|error| {
            GrowthError::NotAdmitted { sponsor, reason: format!("cannot listen for them: {error}") }
        })?;
        Ok(Newcomers { door, secret, sponsor, count, lines: Vec::new(), processes: Vec::new() })
    }

    /// Schedules a process for each command, and [invites](Self::invite) them. Only this rank is involved.
    ///
    /// Once admitted they are [detached](Process::detach), so that they outlive this rank. Under
    /// `rankwise run` and `#[rankwise::main]` they then belong to the launcher, which relays their output,
    /// counts their failures as any rank's, and takes them with it when it ends.
    /// Under others their output is discarded; to keep
    /// their handles instead, schedule [directed](Newcomers::direct) commands yourself.
    ///
    /// # Errors
    ///
    /// As for `invite`, or if the scheduler refuses the commands.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: whatever a dropped call had scheduled is ended.
    ///
    /// # Examples
    ///
    /// ```
    /// use rankwise::launch::process::{Command, Local};
    ///
    /// # async fn example(world: rankwise::Comm) -> Result<(), Box<dyn std::error::Error>> {
    /// let this_program = Command::new(std::env::current_exe()?);
    /// let newcomers = world.spawn(&Local::new()?, vec![this_program; 2]).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// They become ranks once they are given to [`grow`](Self::grow).
    pub async fn spawn(
        &self,
        scheduler: &dyn Scheduler,
        commands: Vec<Command>,
    ) -> Result<Newcomers> {
        let mut newcomers = self.invite(commands.len())?;
        if !commands.is_empty() {
            let commands = commands.into_iter().map(|command| newcomers.direct(command));
            newcomers.processes = scheduler.schedule_group(commands.collect()).await?;
        }
        Ok(newcomers)
    }
}

impl Newcomers {
    /// What each is to have in `RANKWISE_JOIN`.
    pub fn address(&self) -> String {
        self.door.address()
    }

    /// What each is to have in `RANKWISE_SECRET`, or in the file that `RANKWISE_SECRET_FILE` names.
    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// `command`, with the variables that make its process one of these newcomers.
    pub fn direct(&self, command: Command) -> Command {
        self.door.direct(command)
    }

    /// The [bootstrap](crate::Builder::bootstrap) that makes a runtime in this process one of them.
    pub fn bootstrap(&self) -> Applicant {
        self.door.applicant()
    }

    /// Waits, with no time limit, until all have come. Growth then has nothing to wait for, which matters
    /// where the other ranks do nothing else while they are in it.
    ///
    /// # Errors
    ///
    /// If one that was spawned has ended. The error quotes the end of its standard error.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    ///
    /// # Examples
    ///
    /// ```
    /// # rankwise::__private::example(1, async |world| {
    /// let mut newcomers = world.invite(1)?;
    /// let runtime = rankwise::Runtime::builder().bootstrap(newcomers.bootstrap()).build();
    /// let admit = async {
    ///     newcomers.arrived().await?;
    ///     world.grow(Some(newcomers)).await
    /// };
    /// let (grown, _) = tokio::try_join!(admit, runtime.init())?;
    /// assert_eq!((grown.size(), runtime.world()?.rank()), (2, 1));
    /// # runtime.shutdown().await?; Ok(()) });
    /// ```
    pub async fn arrived(&mut self) -> Result<()> {
        let waits = self.processes.iter().map(Process::wait).enumerate();
        let mut exits =
            FuturesUnordered::from_iter(waits.map(async |(index, wait)| (index, wait.await)));
        loop {
            // One that has given up leaves its place to another.
            if self.lines.len() == self.count {
                self.lines.retain(|line| !line.has_ended());
            }
            if self.lines.len() == self.count {
                return Ok(());
            }
            tokio::select! {
                line = self.door.accept() => self.lines.push(line),
                Some((index, _)) = exits.next() => {
                    let output = self.processes.swap_remove(index).output().await;
                    return Err(self.failure(obituary(&output)));
                }
            }
        }
    }

    pub(super) fn failure(&self, reason: String) -> Error {
        GrowthError::NotAdmitted { sponsor: self.sponsor, reason }.into()
    }
}

fn obituary(Output { ending, stderr, .. }: &Output) -> String {
    match String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(LAST_WORDS)..]).trim() {
        "" => format!("one of them {ending}"),
        words => format!("one of them {ending}, having written: {words}"),
    }
}
