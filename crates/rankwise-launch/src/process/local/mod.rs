//! The scheduler of this host, which queues by cores.

mod cores;
mod start;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use self::cores::Cpu;
use super::{Affinity, Command, Host, Process, ScheduleError, Scheduler};
use crate::{background, descriptors};

/// Runs processes on this host, first come first served, each pinned to cores of its own.
///
/// It hands out the cores that this program may use. Its clones share one queue, and separate
/// schedulers know nothing of each other. A request for memory is checked against the host's total
/// but not enforced, and one for GPUs is refused, since every process here sees them all.
///
/// A group in which nobody names a number of cores splits all the free ones, in whole physical
/// cores if there are enough. A group that needs more cores than there are waits for all of them,
/// and is not pinned.
#[derive(Clone, Debug)]
pub struct Local {
    pool: Arc<Pool>,
    host: String,
    pins: bool,
    background: Handle,
}

#[derive(Debug)]
struct Pool {
    total: usize,
    /// The queue. It has a permit for each of `free`, less those about to be taken.
    permits: Semaphore,
    free: Mutex<Vec<Cpu>>,
}

/// Cores that go back to their pool when dropped.
#[derive(Debug)]
struct Lease {
    pool: Arc<Pool>,
    cpus: Vec<Cpu>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.pool.free.lock().extend(&self.cpus);
        self.pool.permits.add_permits(self.cpus.len());
    }
}

impl Pool {
    /// Waits for `needs[i]` cores for each process `i`, and returns their leases in that order.
    async fn lease(self: Arc<Self>, needs: Vec<usize>, spreads: bool) -> Vec<Arc<Lease>> {
        let needed: usize = needs.iter().sum();
        if let Ok(permits) = self.permits.acquire_many(needed.min(self.total) as u32).await {
            permits.forget();
        }
        let lease = |cpus| Arc::new(Lease { pool: self.clone(), cpus });
        let mut free = self.free.lock();
        if needed > self.total {
            vec![lease(cores::take(&mut free, self.total)); needs.len()]
        } else if spreads {
            let all = cores::take(&mut free, needed + self.permits.forget_permits(self.total));
            cores::split(&all, needs.len()).into_iter().map(lease).collect()
        } else {
            needs.iter().map(|&need| lease(cores::take(&mut free, need))).collect()
        }
    }
}

impl Local {
    /// A scheduler with an empty queue.
    ///
    /// # Errors
    ///
    /// If the system does not say which cores this process may use, or refuses it a thread.
    pub fn new() -> Result<Self, ScheduleError> {
        let free = cores::allowed()?;
        let (total, permits) = (free.len(), Semaphore::new(free.len()));
        Ok(Self {
            pool: Arc::new(Pool { total, permits, free: Mutex::new(free) }),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            pins: true,
            background: background::runtime()?,
        })
    }

    /// Whether processes are pinned to the cores set aside for them. The default is yes.
    #[must_use]
    pub fn pin(mut self, pin: bool) -> Self {
        self.pins = pin;
        self
    }

    fn check(&self, command: &Command) -> Result<(), ScheduleError> {
        let resources = command.get_resources();
        let system = rustix::system::sysinfo();
        let memory = u128::from(system.totalram) * u128::from(system.mem_unit);
        let reason = if command.least_cores() > self.pool.total {
            format!("it needs {} cores, and there are {}", command.least_cores(), self.pool.total)
        } else if let Some(bytes) = resources.memory.filter(|&bytes| u128::from(bytes) > memory) {
            format!("it needs {bytes} bytes of memory, and there are {memory}")
        } else if resources.gpus > 0 {
            "it hands out no GPUs, since every process here sees them all; ask for none".into()
        } else if let Affinity::Required(host) = command.get_affinity()
            && *host != self.host
        {
            format!("it needs the host {host:?}, and this one is {:?}", self.host)
        } else {
            return Ok(());
        };
        Err(ScheduleError::Unsatisfiable { scheduler: self.name().into(), reason })
    }

    fn enqueue(
        &self,
        commands: Vec<Command>,
        spreads: bool,
    ) -> Result<Vec<Process>, ScheduleError> {
        commands.iter().try_for_each(|command| self.check(command))?;
        descriptors::reserve(2 * commands.len())?;
        let needs: Vec<_> = commands.iter().map(Command::least_cores).collect();
        let pins = self.pins && needs.iter().sum::<usize>() <= self.pool.total;

        // The members wait as one, and their place in the queue goes when the last is cancelled.
        let leases = self.pool.clone().lease(needs, spreads);
        let leases =
            leases.map(|all| Arc::new(Mutex::new(Vec::from_iter(all.into_iter().map(Some)))));
        let leases = leases.shared();

        let members = commands.into_iter().enumerate().map(|(index, command)| {
            let (process, mut supervisor, writers) = Process::supervised();
            let (leases, host) = (leases.clone(), self.host.clone());
            background::spawn(
                &self.background,
                Box::pin(async move {
                    let ending = match supervisor.while_queued(leases).await {
                        Ok(leases) => {
                            let lease = { leases }.lock()[index].take();
                            let cores =
                                lease.as_ref().filter(|_| pins).map(|own| cores::mask(&own.cpus));
                            start::run(&command, cores, writers, &host, &mut supervisor)
                                .boxed()
                                .await
                        }
                        Err(ending) => ending,
                    };
                    supervisor.ended(ending);
                }),
            );
            process
        });
        Ok(members.collect())
    }
}

#[async_trait]
impl Scheduler for Local {
    fn name(&self) -> &str {
        "local"
    }

    async fn hosts(&self) -> Result<Vec<Host>, ScheduleError> {
        let (cores, free_cores) = (self.pool.total, self.pool.free.lock().len());
        Ok(vec![Host { name: self.host.clone(), address: None, cores, free_cores }])
    }

    async fn schedule(&self, command: Command) -> Result<Process, ScheduleError> {
        Ok(self.enqueue(vec![command], false)?.remove(0))
    }

    async fn schedule_group(&self, commands: Vec<Command>) -> Result<Vec<Process>, ScheduleError> {
        let spreads = commands.iter().all(|command| command.get_resources().cores.is_none());
        self.enqueue(commands, spreads)
    }
}
