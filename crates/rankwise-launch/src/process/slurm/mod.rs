//! The Slurm scheduler.

mod allocation;
mod layout;
mod poller;
mod step;
mod tools;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::allocation::Allocation;
use self::layout::Layout;
use self::poller::{JobId, Poller};
use self::step::Spot;
use self::tools::unsatisfiable;
use super::{Affinity, Command, Ending, Host, Process, ScheduleError, Scheduler};
use crate::{background, descriptors};

const NAME: &str = "Slurm";

/// Runs processes on a Slurm cluster, through Slurm's own commands.
///
/// Outside an allocation, each process or group gets one of its own, which ends with it. Inside
/// one (in a batch script, or under `salloc`), processes are steps of that job and wait for its
/// cores. Each process is carried by an `srun` on this host, so the cluster needs no shared file
/// system beyond the program and its directory.
///
/// A group that needs more cores than the partition has takes all of its hosts, or the number
/// given to [`nodes`](Self::nodes), and shares their cores.
///
/// # Examples
///
/// ```no_run
/// use rankwise_launch::process::{Command, Scheduler, Slurm};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let slurm = Slurm::new()?.partition("gpu").option("--account=search");
/// let process = slurm.schedule(Command::new("./train").cores(8).gpus(1)).await?;
/// println!("the training {}", process.wait().await);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Slurm {
    srun: PathBuf,
    /// The job that this program runs in.
    inside: Option<JobId>,
    partition: Option<String>,
    nodes: Option<usize>,
    options: Vec<String>,
    poller: Poller,
    usage: Arc<Mutex<Usage>>,
}

/// The cores that this scheduler's processes hold, by host; `None` for those that are queued.
type Usage = HashMap<Option<String>, usize>;

/// One process's entry in the [`Usage`].
struct Share {
    usage: Arc<Mutex<Usage>>,
    host: Option<String>,
    cores: usize,
}

impl Share {
    fn new(usage: &Arc<Mutex<Usage>>, host: Option<String>, cores: usize) -> Self {
        *usage.lock().entry(host.clone()).or_default() += cores;
        Self { usage: usage.clone(), host, cores }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *self.usage.lock().entry(self.host.take()).or_default() -= self.cores;
    }
}

/// Resolves to a spot for each member of a group, once they may start.
type Grant = BoxFuture<'static, Result<Arc<[Spot]>, Ending>>;

impl Slurm {
    /// The cluster that Slurm's commands in `PATH` lead to.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ScheduleError::Unavailable) if there is no `srun` in `PATH`.
    pub fn new() -> Result<Self, ScheduleError> {
        let srun = tools::find_srun()?;
        let (poller, polling) = Poller::new();
        background::spawn(&background::runtime()?, Box::pin(polling));
        Ok(Self {
            srun,
            inside: std::env::var("SLURM_JOB_ID").ok().and_then(|job| job.parse().ok()),
            partition: std::env::var("SALLOC_PARTITION").ok(),
            nodes: None,
            options: Vec::new(),
            poller,
            usage: Arc::default(),
        })
    }

    /// Asks for new allocations even though this program runs inside one.
    #[must_use]
    pub fn outside_allocation(mut self) -> Self {
        self.inside = None;
        self
    }

    /// Takes new allocations from this partition instead of the default one.
    #[must_use]
    pub fn partition(mut self, name: impl Into<String>) -> Self {
        self.partition = Some(name.into());
        self
    }

    /// Spreads each group's new allocation over this many hosts.
    #[must_use]
    pub fn nodes(mut self, count: usize) -> Self {
        self.nodes = Some(count);
        self
    }

    /// Gives `salloc` another option for new allocations, such as `--account=search`.
    #[must_use]
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    async fn enqueue(
        self,
        commands: Vec<Command>,
        together: bool,
    ) -> Result<Vec<Process>, ScheduleError> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        // Two pipes and its remarks, and one to spare for what the caller has for each.
        descriptors::reserve(4 * commands.len())?;
        let grant = match self.inside {
            Some(job) => self.share_allocation(job, &commands, together).await?,
            None => self.ask_for_allocation(&commands, together).await?,
        };
        let grant = grant.shared();

        let members = commands.into_iter().enumerate().map(|(index, command)| {
            let (process, mut supervisor, writers) = Process::supervised();
            let (grant, slurm) = (grant.clone(), self.clone());
            let mut share = Share::new(&self.usage, None, command.least_cores());
            background::spawn(
                &tokio::runtime::Handle::current(),
                Box::pin(async move {
                    let life = async {
                        let spot = supervisor.while_queued(grant).await??[index].clone();
                        let on_start = |host: &str| {
                            share = Share::new(&slurm.usage, Some(host.into()), share.cores)
                        };
                        step::run(
                            (&slurm.srun, slurm.poller),
                            &command,
                            spot,
                            writers,
                            &mut supervisor,
                            on_start,
                        )
                        .await
                    };
                    let (Ok(ending) | Err(ending)) = life.await;
                    drop(share);
                    supervisor.ended(ending);
                }),
            );
            process
        });
        Ok(members.collect())
    }

    async fn ask_for_allocation(
        &self,
        commands: &[Command],
        together: bool,
    ) -> Result<Grant, ScheduleError> {
        let all = layout::cluster().await?;
        check_names(commands, |name| all.iter().any(|listed| listed.host.name == name))?;
        let mut options = vec![step::job_name(&commands[0])];
        options.extend(self.partition.iter().map(|name| format!("--partition={name}")));
        options.extend(allocation::request(
            commands,
            &self.in_partition(all),
            self.nodes.filter(|_| together),
        ));
        options.extend_from_slice(&self.options);
        let mut allocation = Allocation::submit(&options, &self.poller).await?;

        let (commands, poller) = (commands.to_vec(), self.poller.clone());
        Ok(Box::pin(async move {
            allocation.granted(&poller).await?;
            let job = allocation.job;
            let layout =
                Layout::of(job).await.map_err(|error| Ending::NotStarted(error.to_string()))?;
            Ok(spots(job, Some(Arc::new(allocation)), &layout, &commands, false))
        }))
    }

    async fn share_allocation(
        &self,
        job: JobId,
        commands: &[Command],
        together: bool,
    ) -> Result<Grant, ScheduleError> {
        let layout = Layout::of(job).await?;
        check_names(commands, |name| layout.hosts.iter().any(|(host, _)| host == name))?;
        for command in commands {
            let allowed = |name: &String| !matches!(command.get_affinity(), Affinity::Required(host) if host != name);
            let sizes =
                layout.hosts.iter().filter(|(name, _)| allowed(name)).map(|&(_, cores)| cores);
            let (needed, most) = (command.least_cores(), sizes.max().unwrap_or(0));
            if needed > most {
                return Err(unsatisfiable(format!(
                    "it needs {needed} cores on one host, and job {job} has {most}"
                )));
            }
            let (needed, most) = (command.get_resources().memory.unwrap_or(0), layout.memory);
            if most > 0 && needed > most {
                return Err(unsatisfiable(format!(
                    "it needs {needed} bytes of memory, and job {job} has {most}"
                )));
            }
            if command.get_resources().gpus > 0 && !layout.has_devices {
                return Err(unsatisfiable(format!("it needs GPUs, and job {job} has none")));
            }
        }

        let spots = if together {
            // Members that waited for other steps one by one would not start together.
            let steps = tools::ask(
                "squeue",
                &["--noheader", "--steps", "--format=%i", &format!("--jobs={job}")],
            )
            .await?;
            let busy = steps.lines().any(|step| step.ends_with(|c: char| c.is_ascii_digit()))
                || self.usage.lock().values().any(|&cores| cores > 0);
            spots(job, None, &layout, commands, busy)
        } else {
            let has_room = |name: &String| {
                let needed = self.cores_in_use(name) + commands[0].least_cores();
                layout.hosts.iter().any(|(host, cores)| host == name && needed <= *cores)
            };
            let host = match commands[0].get_affinity() {
                Affinity::Required(name) => Some(name.clone()),
                Affinity::Preferred(name) if has_room(name) => Some(name.clone()),
                _ => None,
            };
            [Spot { job, allocation: None, host, overlaps: false, has_devices: layout.has_devices }]
                .into()
        };
        Ok(Box::pin(std::future::ready(Ok(spots))))
    }

    fn cores_in_use(&self, host: &str) -> usize {
        self.usage.lock().get(&Some(host.into())).copied().unwrap_or(0)
    }

    fn in_partition(&self, all: Vec<layout::Listed>) -> Vec<Host> {
        let wanted = |partition: &str| match &self.partition {
            Some(names) => names.split(',').any(|name| name == partition.trim_end_matches('*')),
            None => partition.ends_with('*'),
        };
        let mut hosts = Vec::from_iter(
            all.into_iter().filter(|listed| wanted(&listed.partition)).map(|listed| listed.host),
        );
        hosts.dedup();
        hosts
    }
}

fn check_names(commands: &[Command], exists: impl Fn(&str) -> bool) -> Result<(), ScheduleError> {
    commands.iter().try_for_each(|command| match command.get_affinity() {
        Affinity::Required(name) if !exists(name) => Err(unsatisfiable(format!(
            "it needs the host {name:?}, and has no such host that is up"
        ))),
        _ => Ok(()),
    })
}

/// Places a group. Its members get shares of their own only if all of them can at once.
fn spots(
    job: JobId,
    allocation: Option<Arc<Allocation>>,
    layout: &Layout,
    commands: &[Command],
    busy: bool,
) -> Arc<[Spot]> {
    let (places, fit) = layout.place(commands);
    // GPUs that no member asked for by number are for all of them, and only overlapping steps share.
    let has_devices = layout.has_devices;
    let shared_devices =
        has_devices && commands.iter().all(|command| command.get_resources().gpus == 0);
    let overlaps = busy || !fit || shared_devices;
    let spot = |host: usize| Spot {
        job,
        allocation: allocation.clone(),
        host: Some(layout.hosts[host].0.clone()),
        overlaps,
        has_devices,
    };
    places.into_iter().map(spot).collect()
}

#[async_trait]
impl Scheduler for Slurm {
    fn name(&self) -> &str {
        NAME
    }

    /// The hosts of the partition that are up, or of this program's allocation. In the latter, only
    /// this scheduler's own processes count against the free cores.
    async fn hosts(&self) -> Result<Vec<Host>, ScheduleError> {
        let all = layout::cluster().await?;
        let Some(job) = self.inside else { return Ok(self.in_partition(all)) };
        let addresses: HashMap<_, _> =
            all.into_iter().map(|listed| (listed.host.name, listed.host.address)).collect();
        let hosts = Layout::of(job).await?.hosts.into_iter().map(|(name, cores)| Host {
            address: addresses.get(&name).cloned().unwrap_or_else(|| Some(name.clone())),
            free_cores: cores.saturating_sub(self.cores_in_use(&name)),
            name,
            cores,
        });
        Ok(hosts.collect())
    }

    async fn schedule(&self, command: Command) -> Result<Process, ScheduleError> {
        Ok(background::run(Box::pin(self.clone().enqueue(vec![command], false))).await??.remove(0))
    }

    async fn schedule_group(&self, commands: Vec<Command>) -> Result<Vec<Process>, ScheduleError> {
        background::run(Box::pin(self.clone().enqueue(commands, true))).await?
    }
}
