//! PMI-1, as MPICH's and Intel MPI's `mpiexec`, Flux and `srun --mpi=pmi2` speak it: lines of
//! `key=value` on an inherited socket, one request at a time. Flux's RFC 13 specifies it.

pub(super) mod wire;

use std::os::fd::RawFd;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::time::Duration;

use async_trait::async_trait;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::SendFlags;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use self::wire::{Answer, MAX_LINE_LEN};
use super::invitation::{Courier, Roster};
use crate::environment::Environment;
use crate::{BootstrapError, sys};

const NAME: &str = "PMI-1";

const SOCKET: &str = "PMI_FD";
pub(super) const IDENTITY: [&str; 3] = [SOCKET, "PMI_RANK", "PMI_SIZE"];

const KEY: &str = "rankwise-root";

/// How long an aborting rank gives the launcher to act, so that it does not see an exit first.
const ABORT_TIME: Duration = Duration::from_secs(1);

pub(super) fn socket_number(environment: &Environment) -> Option<RawFd> {
    environment.parse(SOCKET, "a number").ok()
}

pub(super) struct Pmi {
    rank: usize,
    size: usize,
    /// `None` if the descriptor that the variable names was not inherited.
    number: Option<RawFd>,
    socket: Option<StdUnixStream>,
    job: String,
    /// An answer is outstanding, so no other request can be made.
    waiting: bool,
}

impl Pmi {
    pub(super) fn new(environment: &Environment) -> Result<Self, BootstrapError> {
        let size = environment.size("PMI_SIZE")?;
        let rank = environment.rank("PMI_RANK", size)?;
        let number = environment.parse(SOCKET, "the number of the launcher's socket")?;
        let number = sys::is_inherited(number).then_some(number);
        Ok(Self { rank, size, number, socket: None, job: String::new(), waiting: false })
    }

    async fn ask(&mut self, request: &str, expected: &str) -> Result<Answer, BootstrapError> {
        let line = self.exchange(request).await?;
        Answer::parse(&line, expected).map_err(|problem| BootstrapError::launcher(NAME, problem))
    }

    async fn exchange(&mut self, request: &str) -> Result<Vec<u8>, BootstrapError> {
        let socket = self.socket.as_ref().ok_or(BootstrapError::NotJoined)?;
        self.waiting = true;
        let mut line = Vec::new();
        let exchange = async {
            // Registered afresh, since a later request may come from another runtime.
            let mut stream = UnixStream::from_std(socket.try_clone()?)?;
            // Slurm takes whatever one read gives it for a whole request.
            stream.write_all(format!("{request}\n").as_bytes()).await?;
            BufReader::new(stream.take(MAX_LINE_LEN as u64)).read_until(b'\n', &mut line).await
        };
        exchange.await.map_err(|error| BootstrapError::launcher(NAME, error.to_string()))?;
        self.waiting = false;
        Ok(line)
    }

    fn field(answer: &Answer, key: &str) -> Result<String, BootstrapError> {
        let missing = || BootstrapError::launcher(NAME, format!("its answer has no {key}"));
        answer.get(key).map(str::to_owned).ok_or_else(missing)
    }

    async fn get(&mut self, key: &str) -> Result<String, BootstrapError> {
        let request = format!("cmd=get kvsname={} key={key}", self.job);
        Self::field(&self.ask(&request, "get_result").await?, "value")
    }
}

#[async_trait]
impl Courier for Pmi {
    fn name(&self) -> &'static str {
        NAME
    }

    async fn connect(&mut self) -> Result<Roster, BootstrapError> {
        let socket = self.number.take().and_then(|number| sys::duplicate(number).ok());
        let socket = socket.filter(|socket| rustix::net::sockopt::socket_type(socket).is_ok());
        let socket = StdUnixStream::from(socket.ok_or_else(|| {
            let problem = "names no inherited socket; whatever stands between the launcher and \
                           this program must leave it open";
            BootstrapError::variable(SOCKET, problem)
        })?);
        socket.set_nonblocking(true).map_err(BootstrapError::while_trying("use PMI_FD"))?;
        self.socket = Some(socket);

        // Slurm knows PMI-1 only by these exact words.
        self.ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init").await?;
        self.ask("cmd=get_maxes", "maxes").await?;
        self.job = Self::field(&self.ask("cmd=get_my_kvsname", "my_kvsname").await?, "kvsname")?;

        let (rank, size) = (self.rank, self.size);
        // A launcher need not give a mapping.
        let mapping = self.get("PMI_process_mapping").await.unwrap_or_default();
        let neighbours = wire::neighbours(&mapping, rank, size).unwrap_or_else(|| vec![rank]);
        Ok(Roster { job: self.job.clone(), rank, size, neighbours })
    }

    async fn broadcast(&mut self, line: Option<String>) -> Result<String, BootstrapError> {
        if let Some(line) = line {
            let request = format!("cmd=put kvsname={} key={KEY} value={line}", self.job);
            self.ask(&request, "put_result").await?;
        }
        self.ask("cmd=barrier_in", "barrier_out").await?;
        self.get(KEY).await
    }

    async fn finalize(&mut self) -> Result<(), BootstrapError> {
        if self.socket.is_some() && !self.waiting {
            self.ask("cmd=finalize", "finalize_ack").await?;
            self.socket = None;
        }
        Ok(())
    }

    fn abort(&self, code: i32, _reason: &str) {
        let Some(socket) = &self.socket else { return };
        let request = format!("cmd=abort exitcode={code}\n");
        if rustix::net::send(socket, request.as_bytes(), SendFlags::NOSIGNAL).is_ok() {
            let patience = Timespec::try_from(ABORT_TIME).ok();
            let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], patience.as_ref());
        }
    }
}
