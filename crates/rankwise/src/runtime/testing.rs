//! What `#[rankwise::test]` expands to.
//!
//! The test that the harness runs is a launcher. Its ranks are the same test binary, told by
//! arguments to run that one test, and by a variable that they are its ranks.

use std::process::{ExitCode, exit};
use std::time::Duration;

use rankwise_launch::process::Command;
use rankwise_launch::process::Ending::{Exited, Lost, Signaled};
use rankwise_launch::{Launcher, Outcome};

use super::Runtime;
use super::entry::{Ending, Entry, launch, this_file};
use crate::Comm;

/// Holds the name of the test of which this process is a rank.
const RANK_OF: &str = "RANKWISE_TEST_RANK_OF";
/// Names a program to run each rank under, such as a script that starts a debugger.
const WRAPPER: &str = "RANKWISE_TEST_WRAPPER";
/// Each rank prints this, since a harness that finds no such test reports success.
const STARTED: &str = "(rank started)";

/// One annotated test.
#[derive(Debug)]
pub struct Test {
    /// The options shared with `main`.
    pub entry: Entry,
    /// The function's path, the crate's name first.
    pub path: &'static str,
    /// The ranks that must fail.
    pub dies: Vec<usize>,
    /// Variables for the ranks, on top of this process's.
    pub variables: Vec<(&'static str, std::ffi::OsString)>,
    /// When to end the ranks and fail.
    pub timeout: &'static str,
}

impl Test {
    /// Runs `body` if this process is a rank, and otherwise starts and judges the ranks.
    ///
    /// # Panics
    ///
    /// If the test fails.
    #[track_caller]
    pub fn run<T: Ending>(self, body: impl AsyncFnOnce(&Runtime, &Comm) -> T) {
        let name = self.path.split_once("::").map_or(self.path, |(_, name)| name);
        if std::env::var_os(RANK_OF).is_some_and(|test| test == name) {
            println!("{STARTED}");
            // The harness gets no say: it would invert the result of a `#[should_panic]` test.
            exit(i32::from(self.entry.run_rank(body) != ExitCode::SUCCESS));
        }

        let outcome = match launch(self.launcher(name)) {
            Ok(outcome) => outcome,
            Err(error) => panic!("cannot run the ranks: {error}"),
        };
        let stdout = String::from_utf8_lossy(outcome.stdout());
        // Printed, not written, so that the harness shows it only on failure or on request.
        stdout.lines().filter(|line| !is_boilerplate(line)).for_each(|line| println!("{line}"));
        eprint!("{}", String::from_utf8_lossy(outcome.stderr()));

        if let Err(problem) = self.judge(&outcome) {
            panic!("{problem}");
        }
        let started = stdout.matches(STARTED).count();
        assert!(started >= self.entry.ranks, "only {started} rank(s) found the test `{name}`");
    }

    #[track_caller]
    #[inline]
    fn launcher(&self, name: &str) -> Launcher {
        let timeout: Duration = match humantime::parse_duration(self.timeout) {
            Ok(timeout) => timeout,
            Err(error) => panic!("`timeout` cannot be {:?}: {error}", self.timeout),
        };
        let options = ["--exact", "--include-ignored", "--nocapture", "--quiet"];
        let program = match std::env::var_os(WRAPPER) {
            Some(wrapper) => Command::new(wrapper).args([this_file()]),
            None => Command::new(this_file()),
        };
        let mut program = program.args(options).args([name]).env(RANK_OF, name);
        for (variable, value) in &self.variables {
            program = program.env(variable, value);
        }
        self.entry.launcher(program).prefix_output(true).capture_output(true).time_limit(timeout)
    }

    #[inline]
    fn judge(&self, outcome: &Outcome) -> Result<(), String> {
        if self.dies.is_empty() {
            return outcome.failure().map_or(Ok(()), |failure| Err(failure.to_string()));
        }
        let newcomers = outcome.newcomers().iter().map(|(&id, ending)| (id, ending));
        let endings = Vec::from_iter(outcome.endings().iter().enumerate().chain(newcomers));
        if let Some(rank) = self.dies.iter().find(|&rank| endings.iter().all(|(it, _)| it != rank))
        {
            return Err(format!("`dies` names rank {rank}, but there are only {}", endings.len()));
        }
        for (rank, ending) in &endings {
            match (ending, self.dies.contains(rank)) {
                (Exited(0), true) => return Err(format!("rank {rank} should have died")),
                (Exited(0), false) | (Exited(_) | Signaled(_) | Lost(_), true) => {}
                _ => return Err(format!("rank {rank} {ending}")),
            }
        }
        Ok(())
    }
}

/// Whether a rank's line, after its prefix, is only the harness's or ours.
fn is_boilerplate(line: &str) -> bool {
    let text = line.split_once(']').map_or(line, |(_, text)| text).trim();
    matches!(text, "" | "running 1 test" | STARTED)
}
