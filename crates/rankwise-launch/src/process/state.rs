//! Where a process is in its life, and how it ended.

use std::fmt;

use signal_hook::low_level::signal_name;

/// Where a process is in its life. It only ever moves down this list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// It waits for its resources.
    Queued,
    /// It has started.
    Running {
        /// The [name](super::Host::name) of its host.
        host: String,
    },
    /// It is over, and all of its output can be read.
    Ended(Ending),
}

/// Why a process is over.
///
/// `Display` completes a sentence whose subject is the process: "was killed by SIGSEGV".
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Ending {
    /// It exited by itself, with this code.
    Exited(i32),
    /// It was killed by the signal with this number.
    Signaled(i32),
    /// It was cancelled, through its handle or by the scheduler's own tools.
    Cancelled,
    /// It reached its time limit.
    TimedOut,
    /// It could not be started, for this reason: a missing program, say.
    NotStarted(String),
    /// The scheduler lost it, for this reason: a failed host, say.
    Lost(String),
}

impl Ending {
    /// Whether the process exited with code 0.
    pub fn success(&self) -> bool {
        *self == Self::Exited(0)
    }

    /// The status that a shell would report: the exit code, 128 plus the signal, 124 for a time
    /// limit (as `timeout` does) and 127 for a process that never started.
    pub fn exit_code(&self) -> u8 {
        match *self {
            Self::Exited(code) => exit_status(code),
            Self::Signaled(signal) => exit_status(signal.saturating_add(128)),
            Self::Cancelled => Self::Signaled(libc::SIGTERM).exit_code(),
            Self::TimedOut => 124,
            Self::NotStarted(_) => 127,
            Self::Lost(_) => 1,
        }
    }

    /// Completes a sentence whose subject is `count` processes.
    pub(crate) fn said_of(&self, count: usize) -> String {
        let (was, its) = if count == 1 { ("was", "its") } else { ("were", "their") };
        match self {
            Self::Exited(code) => format!("exited with code {code}"),
            Self::Signaled(number) => match signal_name(*number) {
                Some(name) => format!("{was} killed by {name}"),
                None => format!("{was} killed by signal {number}"),
            },
            Self::Cancelled => format!("{was} cancelled"),
            Self::TimedOut => format!("reached {its} time limit"),
            Self::NotStarted(reason) => format!("could not start: {reason}"),
            Self::Lost(reason) => format!("{was} lost: {reason}"),
        }
    }
}

/// The low byte of `code`, as `exit` keeps it, except that a failure never becomes a success.
pub(crate) fn exit_status(code: i32) -> u8 {
    (code as u8).max(u8::from(code != 0))
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.said_of(1))
    }
}

/// A signal that can be sent to a process. `signal as i32` is its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Signal {
    /// `SIGHUP`.
    Hangup = libc::SIGHUP,
    /// `SIGINT`.
    Interrupt = libc::SIGINT,
    /// `SIGQUIT`.
    Quit = libc::SIGQUIT,
    /// `SIGKILL`.
    Kill = libc::SIGKILL,
    /// `SIGUSR1`.
    User1 = libc::SIGUSR1,
    /// `SIGUSR2`.
    User2 = libc::SIGUSR2,
    /// `SIGTERM`.
    Terminate = libc::SIGTERM,
    /// `SIGTSTP`.
    Suspend = libc::SIGTSTP,
    /// `SIGCONT`.
    Continue = libc::SIGCONT,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plural_leaves_a_reason_as_it_is() {
        assert_eq!(Ending::TimedOut.said_of(2), "reached their time limit");
        assert_eq!(Ending::Signaled(9).said_of(2), "were killed by SIGKILL");
        let absent = Ending::NotStarted("it was not found".into());
        assert_eq!(absent.said_of(2), "could not start: it was not found");
    }

    #[test]
    fn a_failure_never_has_status_zero() {
        assert_eq!([0, 3, 256, 257, -1, i32::MIN].map(exit_status), [0, 3, 1, 1, 255, 1]);
    }
}
