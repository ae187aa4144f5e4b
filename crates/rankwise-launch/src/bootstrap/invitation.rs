//! Joining through an MPI launcher, which carries one line from rank 0 to the others: a fresh
//! secret, and where the hub is.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::time::{sleep, timeout_at};

use super::meeting::{Directions, Guide, Way};
use crate::rendezvous::{Endpoint, Listener, Locate, connect_unix, short_name};
use crate::{BootstrapError, Secret, address, secret};

/// The longest invitation. Slurm reads a whole PMI command in 1,024 bytes.
pub(super) const MAX_LEN: usize = 600;

/// How long a rank that has given up stays, so that its neighbours do not count it as missing.
const ROLL_CALL_TIME: Duration = Duration::from_millis(500);

/// How long an aborting rank waits for the launcher to read its standard error.
const LAST_WORDS_TIME: Duration = Duration::from_secs(1);

/// A launcher that can carry a line of text from rank 0 to the others.
#[async_trait]
pub(super) trait Courier: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    async fn connect(&mut self) -> Result<Roster, BootstrapError>;

    /// Waits for every rank, and returns the `line` that rank 0 gave.
    async fn broadcast(&mut self, line: Option<String>) -> Result<String, BootstrapError>;

    async fn finalize(&mut self) -> Result<(), BootstrapError>;

    fn abort(&self, code: i32, reason: &str);
}

/// What the launcher knows of the job.
#[derive(Debug)]
pub(super) struct Roster {
    pub(super) job: String,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// The ranks that are known to be on this host, in order.
    pub(super) neighbours: Vec<usize>,
}

impl Roster {
    fn presence(&self, rank: usize) -> String {
        short_name(format!("present {} {rank}", self.job))
    }
}

#[derive(Debug)]
pub(super) struct Invitation {
    secret: Secret,
    endpoints: Vec<Endpoint>,
}

impl Invitation {
    /// As many of the endpoints as fit, after the secret.
    pub(super) fn to_line(&self) -> String {
        let mut line = self.secret.expose().to_owned();
        for field in self.endpoints.iter().map(|endpoint| format!(",{endpoint}")) {
            if line.len() + field.len() <= MAX_LEN {
                line += &field;
            }
        }
        line
    }

    pub(super) fn from_line(line: &str) -> Option<Self> {
        let (secret, endpoints) = line.split_once(',').filter(|_| line.len() <= MAX_LEN)?;
        let endpoints =
            endpoints.split(',').map(|field| field.parse().ok()).collect::<Option<_>>()?;
        Some(Self { secret: Secret::from_text(secret).ok()?, endpoints })
    }
}

pub(super) struct Invited {
    courier: Box<dyn Courier>,
    interface: Option<IpAddr>,
}

impl Invited {
    pub(super) fn new(courier: impl Courier, interface: Option<IpAddr>) -> Self {
        Self { courier: Box::new(courier), interface }
    }

    /// Rank 0 cannot know which of its addresses the others reach, so it offers them all.
    fn listen(&self, roster: &Roster) -> Result<(Listener, Vec<Endpoint>), BootstrapError> {
        let one_host = roster.neighbours.len() == roster.size;
        let listener = match self.interface {
            _ if one_host => Listener::private(),
            chosen => Listener::tcp((chosen.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), 0).into()),
        };
        let listener =
            listener.map_err(BootstrapError::while_trying("listen for the other ranks"))?;
        let endpoints = if one_host || self.interface.is_some() {
            vec![listener.endpoint()]
        } else {
            let at = |(_, ip)| Endpoint::Tcp(SocketAddr::new(ip, listener.port()).into());
            address::interfaces()?.into_iter().map(at).collect()
        };
        Ok((listener, endpoints))
    }
}

#[async_trait]
impl Guide for Invited {
    fn name(&self) -> &'static str {
        self.courier.name()
    }

    async fn directions(&mut self, deadline: Instant) -> Result<Directions, BootstrapError> {
        let name = self.name();
        let silent = |_| BootstrapError::launcher(name, "it did not answer in time");
        let roster =
            timeout_at(deadline.into(), self.courier.connect()).await.map_err(silent)??;
        let Roster { rank, size, .. } = roster;
        let (listener, line) = if rank == 0 {
            let (listener, endpoints) = self.listen(&roster)?;
            (Some(listener), Some(Invitation { secret: secret::generate()?, endpoints }.to_line()))
        } else {
            (None, None)
        };

        // The launcher's barrier does not say whom it waits for, but neighbours can see each other.
        let _present = Listener::unix(roster.presence(rank));
        let Ok(line) = timeout_at(deadline.into(), self.courier.broadcast(line)).await else {
            let absent = |&other: &usize| connect_unix(&roster.presence(other)).is_err();
            let missing = roster.neighbours.iter().copied().filter(absent).collect();
            sleep(ROLL_CALL_TIME).await;
            return Err(BootstrapError::TimedOut { missing });
        };

        let garbled = || BootstrapError::launcher(name, "it garbled rank 0's address");
        let Invitation { secret, endpoints } = Invitation::from_line(&line?).ok_or_else(garbled)?;
        let offered = move || std::future::ready(Ok(endpoints.clone())).boxed();
        let way = listener.map_or_else(|| Way::Find(Locate::Among(Box::new(offered))), Way::Keep);
        Ok(Directions { rank, size, secret, way })
    }

    async fn leave(&mut self) -> Result<(), BootstrapError> {
        const PATIENCE: Duration = Duration::from_secs(10);
        let name = self.name();
        let finalized = tokio::time::timeout(PATIENCE, self.courier.finalize()).await;
        finalized.map_err(|_| BootstrapError::launcher(name, "it did not answer a farewell"))?
    }

    fn abort(&self, code: i32, reason: &str) {
        // A launcher may act on an abort before it reads the pipe in which the reason waits.
        let deadline = Instant::now() + LAST_WORDS_TIME;
        let unread = || rustix::io::ioctl_fionread(std::io::stderr()).is_ok_and(|bytes| bytes > 0);
        while unread() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.courier.abort(code, reason);
    }
}
