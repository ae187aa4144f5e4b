//! Starting one process on this host.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use rustix::thread::CpuSet;

use crate::process::child::{Child, STARTING};
use crate::process::supervise::{Carrier, Pump, supervise};
use crate::process::{Command, Ending, OutputWriter, Supervisor};
use crate::sys;

struct Direct;

impl Carrier for Direct {}

/// Runs `command` to its end.
pub(super) async fn run(
    command: &Command,
    cores: Option<CpuSet>,
    writers: [OutputWriter; 2],
    host: &str,
    supervisor: &mut Supervisor,
) -> Ending {
    let turn = match supervisor.while_queued(STARTING.acquire()).await {
        Ok(turn) => turn,
        Err(ending) => return ending,
    };
    let started = start(command, cores, writers).await;
    drop(turn);
    match started {
        Ok((child, pumps)) => {
            supervisor.started(host);
            supervise(child, pumps, &mut Direct, command, supervisor).await
        }
        // The system reports a missing directory just as it does a missing program.
        Err(error) => Ending::NotStarted(match command.get_current_dir() {
            Some(directory) if !directory.is_dir() => {
                format!("cannot enter the directory {}", directory.display())
            }
            _ => format!("{}: {error}", command.get_program().display()),
        }),
    }
}

async fn start(
    command: &Command,
    cores: Option<CpuSet>,
    [stdout_writer, stderr_writer]: [OutputWriter; 2],
) -> io::Result<(Child, [Pump; 2])> {
    let (stdout, child_stdout) = stream(command, io::stdout().as_fd())?;
    let (stderr, child_stderr) = stream(command, io::stderr().as_fd())?;
    let pumps = [Pump::new(stdout, stdout_writer)?, Pump::new(stderr, stderr_writer)?];

    let mut process = command.carried_by(command.get_program());
    process.args(command.get_args()).stdout(child_stdout).stderr(child_stderr);
    if let Some(directory) = command.get_current_dir() {
        process.current_dir(directory);
    }
    if command.is_bound {
        sys::die_with_parent(&mut process);
    }
    Ok((Child::spawn(process, cores, Signal::KILL).await?, pumps))
}

/// The reading and writing ends of a stream whose bytes may be shown on `ours`.
fn stream(command: &Command, ours: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    if command.mirrors_terminal
        && ours.is_terminal()
        && let Ok(ends) = terminal_like(ours)
    {
        return Ok(ends);
    }
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// A pseudo-terminal of the same size as `model`, which passes bytes on unchanged.
fn terminal_like(model: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let reader = openpt(flags)?;
    unlockpt(&reader)?;
    let writer = ioctl_tiocgptpeer(&reader, flags)?;
    let mut settings = tcgetattr(&writer)?;
    settings.make_raw();
    tcsetattr(&writer, OptionalActions::Now, &settings)?;
    tcsetwinsize(&writer, tcgetwinsize(model)?)?;
    Ok((reader, writer))
}
