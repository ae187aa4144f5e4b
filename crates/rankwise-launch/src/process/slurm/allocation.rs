//! An allocation of our own, held by a `salloc` for as long as a pipe from this program is open.
//!
//! So it needs no shared file system, and is given up even if this program is killed.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::time::sleep;

use super::poller::{JobId, Poller, Status};
use super::tools::{self, Remarks, unavailable, unsatisfiable};
use crate::process::child::Child;
use crate::process::{Affinity, Command, Ending, Host, ScheduleError};

/// What `salloc` runs once it has the allocation. It kills any steps that are left before it lets
/// go, since Slurm would only ask them to end, and then give them half a minute.
const HOLDER: &str = r#"echo "Granted job allocation $SLURM_JOB_ID" >&2 # as salloc says, unless --quiet
echo granted
read -r _
steps=$(squeue --noheader --steps --format=%i --jobs="$SLURM_JOB_ID" | grep '[0-9]$')
[ -z "$steps" ] || scancel --signal=KILL $steps"#;

/// How often `salloc`'s remarks are read until it has submitted the job. Slurm is not asked.
const GLANCE: Duration = Duration::from_millis(5);

/// The options that ask for room for `commands` among `hosts`, on `count` of them if given.
pub(super) fn request(commands: &[Command], hosts: &[Host], count: Option<usize>) -> Vec<String> {
    let most = |of: fn(&Command) -> u64| commands.iter().map(of).max().unwrap_or(0);
    let cores = most(|command| command.least_cores() as u64) as usize;
    let mut options = vec![format!("--ntasks={}", commands.len())];

    let has_room =
        |name: &String| hosts.iter().any(|host| host.name == *name && host.free_cores >= cores);
    let named =
        Vec::from_iter(commands.iter().filter_map(|command| match command.get_affinity() {
            Affinity::Required(name) => Some(name.as_str()),
            Affinity::Preferred(name) if has_room(name) => Some(name),
            _ => None,
        }));
    let names = Vec::from_iter(BTreeSet::from_iter(named.iter().copied()));
    let confined = named.len() == commands.len();
    if !names.is_empty() {
        options.push(format!("--nodelist={}", names.join(",")));
    }
    let count = count.or(confined.then_some(names.len()));

    let usable = hosts.iter().filter(|host| !confined || names.contains(&host.name.as_str()));
    let mut places =
        Vec::from_iter(usable.map(|host| host.cores / cores).filter(|&places| places > 0));
    places.sort_unstable_by(|a, b| b.cmp(a));
    places.truncate(count.unwrap_or(usize::MAX));
    if !places.is_empty() && places.iter().sum::<usize>() < commands.len() {
        let count = count.unwrap_or(places.len());
        options.extend([format!("--nodes={count}"), "--exclusive".into(), "--overcommit".into()]);
    } else {
        options.push(format!("--cpus-per-task={cores}"));
        options.extend(count.map(|count| format!("--nodes={count}")));
    }

    let memory = most(|command| command.get_resources().memory.unwrap_or(0));
    if memory > 0 {
        options.push(format!("--mem-per-cpu={}M", memory.div_ceil(1 << 20).div_ceil(cores as u64)));
    }
    if let gpus @ 1.. = most(|command| command.get_resources().gpus as u64) {
        options.push(format!("--gpus-per-task={gpus}"));
    }
    let limits: Option<Vec<_>> = commands.iter().map(minutes).collect();
    options.extend(limits.into_iter().flatten().max().map(|minutes| format!("--time={minutes}")));
    options
}

/// The time limit for Slurm, which counts whole minutes. The exact one is kept by this program.
pub(super) fn minutes(command: &Command) -> Option<u32> {
    let time = command.get_time_limit()?.saturating_add(command.get_grace_period());
    u32::try_from(time.as_secs() / 60 + 1).ok()
}

/// A submitted request. Dropping it withdraws the request, or gives up what was granted.
#[derive(Debug)]
pub(super) struct Allocation {
    salloc: Child,
    /// The holder's standard input.
    leash: OwnedFd,
    announcement: Receiver,
    remarks: Remarks,
    pub(super) job: JobId,
}

impl Allocation {
    /// Returns once Slurm has accepted the request.
    pub(super) async fn submit(options: &[String], poller: &Poller) -> Result<Self, ScheduleError> {
        let ((stdin, leash), (announcement, stdout)) = (io::pipe()?, io::pipe()?);
        let mut salloc = tools::command("salloc");
        salloc
            .args(options)
            .args(["/bin/sh", "-c", HOLDER])
            .stdin(stdin)
            .stdout(Stdio::from(stdout));
        let remarks = Remarks::of(&mut salloc)?;
        let salloc = Child::spawn(salloc, None, Signal::TERM).await;
        let salloc = salloc.map_err(|error| unavailable(format!("salloc: {error}")))?;

        let (job, pending) = loop {
            let exited = tokio::time::timeout(GLANCE, salloc.wait()).await.is_ok();
            let said = remarks.read();
            let job_after =
                |words| said.split(words).nth(1)?.split(';').next()?.trim().parse().ok();
            match (job_after("Granted job allocation"), job_after("Pending job allocation")) {
                (Some(job), _) => break (job, false),
                (_, Some(job)) => break (job, true),
                _ if exited && said.contains("Unable to contact") => return Err(unavailable(said)),
                _ if exited => return Err(unsatisfiable(said)),
                _ => {}
            }
        };
        if pending {
            let status = poller.until(job, |_| true).await;
            if status.is_hopeless() {
                return Err(unsatisfiable(hopeless(&status)));
            }
        }
        let announcement = Receiver::from_owned_fd(announcement.into())?;
        Ok(Self { salloc, leash: leash.into(), announcement, remarks, job })
    }

    /// Waits until it is granted, or returns how its processes end instead.
    pub(super) async fn granted(&mut self, poller: &Poller) -> Result<(), Ending> {
        let watched = async {
            // Most requests that can be met at once are, and need no polling.
            sleep(Duration::from_secs(1)).await;
            poller.until(self.job, Status::is_hopeless).await
        };
        tokio::select! {
            announced = self.announcement.read_u8() => match announced {
                Ok(_) => {
                    // From here on the leash ends it, and a signal would get ahead of the holder.
                    self.salloc.detach();
                    Ok(())
                }
                Err(_) => {
                    let status = poller.until(self.job, |_| true).await;
                    Err(status.ending().unwrap_or_else(|| Ending::NotStarted(self.remarks.read())))
                }
            },
            status = watched => Err(Ending::NotStarted(hopeless(&status))),
        }
    }

    /// Lets it outlive this program, for as long as the result is open.
    pub(super) fn detach(&self) -> io::Result<OwnedFd> {
        self.leash.try_clone()
    }
}

fn hopeless(status: &Status) -> String {
    format!("Slurm would keep it pending for good ({}); ask for less", status.reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_say_what_the_commands_need() {
        let host = |name: &str, free_cores| Host {
            name: name.into(),
            address: None,
            cores: 4,
            free_cores,
        };
        let hosts = [host("a", 4), host("b", 0)];
        let options = |command: Command, count, nodes| {
            request(&vec![command; count], &hosts, nodes).join(" ")
        };
        let plain = || Command::new("true");

        assert_eq!(
            options(
                plain().cores(2).memory(3 << 20).gpus(1).time_limit(Duration::from_secs(59)),
                4,
                None
            ),
            "--ntasks=4 --cpus-per-task=2 --mem-per-cpu=2M --gpus-per-task=1 --time=2"
        );
        assert_eq!(options(plain(), 9, None), "--ntasks=9 --nodes=2 --exclusive --overcommit");
        assert_eq!(options(plain(), 5, Some(1)), "--ntasks=5 --nodes=1 --exclusive --overcommit");
        let preferring = |name: &str| plain().affinity(Affinity::Preferred(name.into()));
        assert_eq!(
            options(preferring("a"), 1, None),
            "--ntasks=1 --nodelist=a --cpus-per-task=1 --nodes=1"
        );
        assert_eq!(options(preferring("b"), 1, None), "--ntasks=1 --cpus-per-task=1");
    }
}
