//! PMIx, as Open MPI's `mpirun` and `srun --mpi=pmix` offer it. It has no stable wire format, so
//! the launcher's own client library speaks it for us.

mod library;

use std::ffi::CStr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_trait::async_trait;

use self::library::{Client, Library, RANK_WILDCARD};
use super::invitation::{Courier, Roster};
use super::{MAX_RANKS, family};
use crate::environment::Environment;
use crate::variables::PMIX_LIBRARY;
use crate::{BootstrapError, background};

const NAME: &str = "PMIx";

pub(super) const IDENTITY: [&str; 2] = ["PMIX_NAMESPACE", "PMIX_RANK"];

const LIBRARY: &str = "libpmix.so.2";
const KEY: &CStr = c"rankwise.root";

/// How long an aborting rank waits for the launcher to take note.
const ABORT_TIME: Duration = Duration::from_secs(2);

pub(super) struct Pmix {
    environment: Environment,
    client: Option<Client>,
    /// A fence is outstanding, which finalising would pull the library from under.
    waiting: bool,
}

impl Pmix {
    pub(super) fn new(environment: &Environment) -> Self {
        Self { environment: environment.clone(), client: None, waiting: false }
    }
}

/// Runs a call of the library, which may never return.
async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, BootstrapError> {
    let result = background::run_on_thread("rankwise-pmix", call).await;
    let result =
        result.map_err(BootstrapError::while_trying("call the PMIx library on a thread"))?;
    result.map_err(|problem| BootstrapError::launcher(NAME, problem))
}

/// The library that the user named, or else the launcher's own, or else the loader's.
fn load(environment: &Environment) -> Result<Library, String> {
    let path = match environment.raw(PMIX_LIBRARY) {
        Some(path) => path.into(),
        None => beside_launcher(environment).unwrap_or_else(|| LIBRARY.into()),
    };
    Library::load(path.as_os_str()).map_err(|error| {
        let detail = std::error::Error::source(&error).unwrap_or(&error);
        format!(
            "cannot load {}: {detail}; set {PMIX_LIBRARY} to the path of {LIBRARY}",
            path.display()
        )
    })
}

/// Why the library cannot be loaded, if it cannot.
pub(super) fn unavailable(environment: &Environment) -> Option<String> {
    load(environment).err()
}

fn beside_launcher(environment: &Environment) -> Option<PathBuf> {
    let launcher = family::ancestors().nth(family::distance(environment, &IDENTITY))?;
    let program = std::fs::read_link(format!("/proc/{launcher}/exe")).ok()?;
    let prefix = program.parent()?.parent()?;
    ["lib64", "lib"]
        .map(|folder| prefix.join(folder).join(LIBRARY))
        .into_iter()
        .find(|path| path.exists())
}

fn roster(client: &Client) -> Result<Roster, String> {
    let rank = client.rank() as usize;
    let size = client.get(RANK_WILDCARD, c"pmix.job.size")?;
    let size =
        (size.parse().ok().filter(|&size| rank < size && size <= MAX_RANKS)).ok_or_else(|| {
            format!("it made this rank {rank} of {size}; the most is {MAX_RANKS} ranks")
        })?;
    let peers = client.get(RANK_WILDCARD, c"pmix.lpeers").unwrap_or_default();
    let mut neighbours: Vec<usize> =
        peers.split(',').filter_map(|peer| peer.parse().ok()).collect();
    rankwise_proto::sort_by_key(&mut neighbours, |&rank| rank);
    Ok(Roster { job: client.namespace(), rank, size, neighbours })
}

#[async_trait]
impl Courier for Pmix {
    fn name(&self) -> &'static str {
        NAME
    }

    async fn connect(&mut self) -> Result<Roster, BootstrapError> {
        let environment = self.environment.clone();
        let client = blocking(move || load(&environment)?.init()).await?;
        self.waiting = true;
        self.client = Some(client);
        blocking(move || roster(&client)).await
    }

    async fn broadcast(&mut self, line: Option<String>) -> Result<String, BootstrapError> {
        let client = self.client.ok_or(BootstrapError::NotJoined)?;
        let line = blocking(move || {
            line.as_ref().map_or(Ok(()), |line| client.publish(KEY, line))?;
            client.fence()?;
            line.map_or_else(|| client.get(0, KEY), Ok)
        })
        .await;
        self.waiting = false;
        line
    }

    async fn finalize(&mut self) -> Result<(), BootstrapError> {
        match self.client.take_if(|_| !self.waiting) {
            Some(client) => blocking(move || client.finalize()).await,
            None => Ok(()),
        }
    }

    fn abort(&self, code: i32, reason: &str) {
        let Some(client) = self.client else { return };
        let (reason, deadline) = (reason.to_owned(), Instant::now() + ABORT_TIME);
        let abort = Box::new(move || client.abort(code, &reason));
        let Ok(thread) = background::start_thread(std::thread::Builder::new(), abort) else {
            return;
        };
        while !thread.is_finished() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
