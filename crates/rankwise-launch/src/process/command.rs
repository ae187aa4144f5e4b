//! What to run, with what, and where.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A process to schedule.
///
/// The program and its arguments reach the process unchanged: no shell ever reads them.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use rankwise_launch::process::{Affinity, Command};
///
/// let command = Command::new("./indexer")
///     .args(["--shard", "7"])
///     .env("RUST_LOG", "info")
///     .cores(4)
///     .time_limit(Duration::from_secs(600))
///     .affinity(Affinity::Preferred("node12".into()));
/// assert_eq!(command.get_resources().cores, Some(4));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Command {
    program: OsString,
    args: Vec<OsString>,
    /// In the order of their names.
    env: Vec<(OsString, Option<OsString>)>,
    current_dir: Option<PathBuf>,
    resources: Resources,
    time_limit: Option<Duration>,
    grace_period: Duration,
    affinity: Affinity,
    inherits_stdin: bool,
    /// Each of its two output streams is a terminal if that stream of this program is one.
    pub(crate) mirrors_terminal: bool,
    /// It will never be detached, so the kernel itself may end it with this program.
    pub(crate) is_bound: bool,
}

/// What a process needs in order to start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// Cores, counted in hardware threads. `None` is one, or more if the scheduler can spare them.
    pub cores: Option<usize>,
    /// Bytes of memory. `None` is the scheduler's default.
    pub memory: Option<u64>,
    /// GPUs.
    pub gpus: usize,
}

/// Which host a process should run on, by its [name](super::Host::name).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Affinity {
    /// Wherever there is room.
    #[default]
    Any,
    /// There if it has room now, and otherwise anywhere.
    Preferred(String),
    /// There, however long it takes.
    Required(String),
}

impl Command {
    /// Runs `program`, looked up in `PATH` unless it has a slash, with this program's environment
    /// and directory and an empty standard input.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            env: Vec::new(),
            current_dir: None,
            resources: Resources::default(),
            time_limit: None,
            grace_period: Duration::from_secs(3),
            affinity: Affinity::Any,
            inherits_stdin: false,
            mirrors_terminal: false,
            is_bound: false,
        }
    }

    /// Runs this program again, with the same arguments: as the ranks of a job, or in a dead one's place.
    ///
    /// # Errors
    ///
    /// If the program's file cannot be found, as when `/proc` is not mounted.
    pub fn this_program() -> std::io::Result<Self> {
        Ok(Self::new(std::env::current_exe()?).args(std::env::args_os().skip(1)))
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl Into<OsString>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.change_env(name.into(), Some(value.into()))
    }

    /// Keeps an environment variable from being inherited.
    pub fn env_remove(self, name: impl Into<OsString>) -> Self {
        self.change_env(name.into(), None)
    }

    fn change_env(mut self, name: OsString, value: Option<OsString>) -> Self {
        match self.env.binary_search_by_key(&&name, |(known, _)| known) {
            Ok(place) => self.env[place].1 = value,
            Err(place) => self.env.insert(place, (name, value)),
        }
        self
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.current_dir = Some(directory.into());
        self
    }

    /// Asks for `cores` cores.
    pub fn cores(mut self, cores: usize) -> Self {
        self.resources.cores = Some(cores);
        self
    }

    /// Asks for `bytes` of memory.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.resources.memory = Some(bytes);
        self
    }

    /// Asks for `gpus` GPUs.
    pub fn gpus(mut self, gpus: usize) -> Self {
        self.resources.gpus = gpus;
        self
    }

    /// Ends the process once it has run for `limit`. Time in the queue does not count.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Sets the time between `SIGTERM` and `SIGKILL` when the process is cancelled or out of time.
    /// The default is three seconds.
    pub fn grace_period(mut self, period: Duration) -> Self {
        self.grace_period = period;
        self
    }

    /// Says which host to run on.
    pub fn affinity(mut self, affinity: Affinity) -> Self {
        self.affinity = affinity;
        self
    }

    /// Lets the process read this program's standard input.
    pub fn inherit_stdin(mut self, inherit: bool) -> Self {
        self.inherits_stdin = inherit;
        self
    }

    /// The program.
    pub fn get_program(&self) -> &OsStr {
        &self.program
    }

    /// The arguments.
    pub fn get_args(&self) -> &[OsString] {
        &self.args
    }

    /// The changes to the environment; `None` removes a variable.
    pub fn get_envs(&self) -> impl Iterator<Item = (&OsStr, Option<&OsStr>)> {
        self.env.iter().map(|(name, value)| (name.as_os_str(), value.as_deref()))
    }

    /// The working directory, if one was set.
    pub fn get_current_dir(&self) -> Option<&Path> {
        self.current_dir.as_deref()
    }

    /// What was asked for.
    pub fn get_resources(&self) -> Resources {
        self.resources
    }

    /// The time limit, if one was set.
    pub fn get_time_limit(&self) -> Option<Duration> {
        self.time_limit
    }

    /// The time between `SIGTERM` and `SIGKILL`.
    pub fn get_grace_period(&self) -> Duration {
        self.grace_period
    }

    /// Which host to run on.
    pub fn get_affinity(&self) -> &Affinity {
        &self.affinity
    }

    /// Whether the process reads this program's standard input.
    pub fn get_inherit_stdin(&self) -> bool {
        self.inherits_stdin
    }

    /// The cores to set aside, where none can be spared.
    pub(crate) fn least_cores(&self) -> usize {
        self.resources.cores.unwrap_or(1).max(1)
    }

    /// A command for `program` with this one's environment and standard input.
    pub(crate) fn carried_by(&self, program: impl AsRef<OsStr>) -> std::process::Command {
        let mut carrier = std::process::Command::new(program);
        for name in crate::bootstrap::variables_of_this_rank() {
            carrier.env_remove(name);
        }
        for (name, value) in self.get_envs() {
            match value {
                Some(value) => carrier.env(name, value),
                None => carrier.env_remove(name),
            };
        }
        if !self.inherits_stdin {
            carrier.stdin(std::process::Stdio::null());
        } else if std::io::stdin().is_terminal() {
            crate::sys::give_up_terminal(&mut carrier);
        }
        carrier
    }
}

/// Shows the names of environment variables but not their values, which may be secrets.
impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Command")
            .field("program", &self.program)
            .field("args", &self.args)
            .field("env", &Vec::from_iter(self.get_envs().map(|(name, _)| name)))
            .field("current_dir", &self.current_dir)
            .field("resources", &self.resources)
            .field("time_limit", &self.time_limit)
            .field("affinity", &self.affinity)
            .finish_non_exhaustive()
    }
}
