//! One process as one job step, carried by an `srun` of its own.
//!
//! That gives each process its own streams, signals and exit status, with no file in between.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::allocation::{Allocation, minutes};
use super::poller::{JobId, Poller};
use super::tools::{self, Remarks};
use crate::process::child::{Child, STARTING};
use crate::process::supervise::{Carrier, Pump, supervise};
use crate::process::{Command, Ending, OutputWriter, Supervisor};
use crate::sys;

/// What runs on the host. It says on standard error whether the process starts, and becomes it.
///
/// The directory, the program and its arguments are its parameters, never part of its text. Each
/// has a `+` in front, since `srun` takes a lone `:` for its own wherever it stands.
///
/// It leaves a `tail` to kill the process's group once the process is gone. A cluster that tracks
/// processes without cgroups would let orphans live, and hold the step open on their account.
const PRELUDE: &str = r#"for _rankwise; do shift; set -- "$@" "${_rankwise#+}"; done
( (trap '' HUP INT QUIT TERM TSTP USR1 USR2
    tail --pid=$$ -s 0.5 -f /dev/null && kill -s KILL -- -$$) >/dev/null 2>&1 & )
say() { echo "rankwise-step $*" >&2; }
cd "$1" 2>/dev/null || { say no-directory; exit 127; }
shift
case $1 in */*) [ -f "$1" ] && [ -x "$1" ];; *) command -v -- "$1" >/dev/null;; esac ||
    { say no-program; exit 127; }
say started "$SLURM_STEP_ID" "$SLURMD_NODENAME"
exec "$@""#;

/// The longest line of Slurm's that is expected before the prelude's.
const MAX_LINE_LEN: usize = 4096;

/// How long Slurm is given to say why it ended a job.
const INQUEST_TIME: Duration = Duration::from_secs(10);

/// Where a step runs.
#[derive(Clone, Debug)]
pub(super) struct Spot {
    pub(super) job: JobId,
    /// The allocation, if it is ours to give up.
    pub(super) allocation: Option<Arc<Allocation>>,
    pub(super) host: Option<String>,
    /// It starts at once on whatever the job has there, instead of waiting for a share of its own.
    pub(super) overlaps: bool,
    pub(super) has_devices: bool,
}

impl Spot {
    fn options(&self, command: &Command) -> Vec<String> {
        let fixed = ["--nodes=1", "--ntasks=1", "--mpi=none", "--export=ALL", "--chdir=/"];
        let mut options = Vec::from(fixed.map(String::from));
        options.extend([format!("--jobid={}", self.job), job_name(command)]);
        options.extend(self.host.iter().map(|host| format!("--nodelist={host}")));
        if self.overlaps {
            options.extend(["--overlap", "--whole", "--cpu-bind=none"].map(String::from));
        } else {
            // A step that names no memory or GPUs would keep all of the job's from the next.
            let resources = command.get_resources();
            let memory = resources.memory.unwrap_or(0).div_ceil(1 << 20);
            let cores = command.least_cores();
            options.extend([
                "--exact".into(),
                format!("--cpus-per-task={cores}"),
                format!("--mem={memory}M"),
            ]);
            match resources.gpus {
                0 => options.extend(self.has_devices.then(|| "--gres=none".into())),
                gpus => options.push(format!("--gpus-per-task={gpus}")),
            }
        }
        if self.allocation.is_none() {
            options.extend(minutes(command).map(|minutes| format!("--time={minutes}")));
        }
        options
    }
}

/// The option that names a job or a step after its program.
pub(super) fn job_name(command: &Command) -> String {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy();
    format!("--job-name={}", name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"))
}

struct Step {
    spot: Spot,
    id: String,
    remarks: Remarks,
    poller: Poller,
}

/// Runs `command` to its end. `on_start` is told the host.
pub(super) async fn run(
    (srun, poller): (&Path, Poller),
    command: &Command,
    spot: Spot,
    [stdout_writer, mut stderr_writer]: [OutputWriter; 2],
    supervisor: &mut Supervisor,
    on_start: impl FnOnce(&str),
) -> Result<Ending, Ending> {
    let failed = |error: io::Error| Ending::NotStarted(format!("srun: {error}"));
    let started = supervisor.while_queued(start(srun, command, &spot)).await?;
    let (child, stdout, mut stderr, remarks) = started.map_err(failed)?;
    let mut step = Step { spot, id: String::new(), remarks, poller };

    let word = supervisor.while_queued(prelude(&mut stderr, &mut stderr_writer)).await?;
    let reason = match Vec::from_iter(word.as_deref().unwrap_or_default().split_whitespace())[..] {
        ["started", id, host] => {
            step.id = format!("{}.{id}", step.spot.job);
            let stderr =
                stderr.into_nonblocking_fd().and_then(|pipe| Pump::new(pipe, stderr_writer));
            let pumps =
                [Pump::new(stdout, stdout_writer).map_err(failed)?, stderr.map_err(failed)?];
            on_start(host);
            supervisor.started(host);
            return Ok(supervise(child, pumps, &mut step, command, supervisor).await);
        }
        ["no-program"] => {
            format!("{}: no such program on its host", command.get_program().display())
        }
        ["no-directory"] => {
            format!(
                "cannot enter the directory {} on its host",
                directory(command).map_err(failed)?.display()
            )
        }
        _ => {
            let srun = supervisor.while_queued(child.wait()).await?;
            let said = step.remarks.read();
            // Slurm may drop the last output of a task that is killed, the prelude's included.
            if said.contains("task 0:") {
                return Ok(step.interpret(srun).await);
            }
            return Err(step.inquest().await.unwrap_or(Ending::NotStarted(said)));
        }
    };
    Err(Ending::NotStarted(reason))
}

fn directory(command: &Command) -> io::Result<std::path::PathBuf> {
    std::path::absolute(command.get_current_dir().unwrap_or(".".as_ref()))
}

async fn start(
    srun: &Path,
    command: &Command,
    spot: &Spot,
) -> io::Result<(Child, OwnedFd, Receiver, Remarks)> {
    let _turn = STARTING.acquire().await;
    let ((stdout, child_stdout), (stderr, child_stderr)) = (io::pipe()?, io::pipe()?);
    let mut srun = command.carried_by(srun);
    for name in tools::inherited_options() {
        srun.env_remove(name);
    }
    // `srun` opens this path itself, which keeps the process's errors apart from its own.
    let errors = sys::pass_descriptor(&mut srun, child_stderr.into());
    srun.args(spot.options(command)).arg(format!("--error={errors}")).stdout(child_stdout);

    let directory = directory(command)?;
    let words = [directory.as_os_str(), command.get_program()].into_iter();
    let words = words.chain(command.get_args().iter().map(OsString::as_os_str));
    srun.args(["/bin/sh", "-c", PRELUDE, "sh"])
        .args(words.map(|word| OsString::from_iter([OsStr::new("+"), word])));

    let remarks = Remarks::of(&mut srun)?;
    // Killed outright, it would leave its step running.
    let child = Child::spawn(srun, None, Signal::TERM).await?;
    Ok((child, stdout.into(), Receiver::from_owned_fd(stderr.into())?, remarks))
}

/// Reads up to the prelude's line and no further, and passes on any that come before it.
async fn prelude(stderr: &mut Receiver, writer: &mut OutputWriter) -> Option<String> {
    loop {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") && line.len() < MAX_LINE_LEN {
            line.push(stderr.read_u8().await.ok()?);
        }
        match line.strip_prefix(b"rankwise-step ") {
            Some(word) => return Some(String::from_utf8_lossy(word).into()),
            None => writer.push(&line),
        }
    }
}

impl Step {
    /// How the step ended, if that is because Slurm ended the whole job.
    async fn inquest(&self) -> Option<Ending> {
        let settled = self.poller.until(self.spot.job, |status| status.state != "COMPLETING");
        tokio::time::timeout(INQUEST_TIME, settled).await.ok()?.ending()
    }
}

impl Carrier for Step {
    async fn signal(&self, srun: &Child, signal: Signal) {
        // `srun` has meanings of its own for most signals.
        let sent =
            tools::ask("scancel", &[&format!("--signal={}", signal.as_raw()), &self.id]).await;
        if let Err(error) = sent {
            tracing::debug!(%error, step = self.id, "cannot signal a step");
            if signal == Signal::KILL {
                srun.signal(Signal::TERM);
            }
        }
    }

    async fn interpret(&mut self, srun: Ending) -> Ending {
        let said = self.remarks.read();
        // Its status is the same for a signal as for an exit with 128 more. Its words are not.
        let ending = match srun {
            Ending::Exited(0) if !said.contains("error") => return srun,
            Ending::Exited(_) if said.contains("Exited with exit code") => return srun,
            Ending::Exited(code @ 129..=192) => Ending::Signaled(code - 128),
            Ending::Exited(0) => srun,
            _ => Ending::Lost(format!("its srun {srun}: {said}")),
        };
        match ending {
            // Slurm ends jobs with no other signals.
            Ending::Signaled(signal) if ![libc::SIGTERM, libc::SIGKILL].contains(&signal) => ending,
            _ => self.inquest().await.unwrap_or(ending),
        }
    }

    async fn detach(&mut self) -> io::Result<Option<OwnedFd>> {
        self.spot.allocation.as_deref().map(Allocation::detach).transpose()
    }
}
