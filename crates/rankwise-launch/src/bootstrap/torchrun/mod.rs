//! `torchrun --no-python`, and whatever else sets PyTorch's variables.
//!
//! Anybody can read torchrun's store, so it carries rank 0's address and never the secret.

mod handout;
pub(super) mod store;

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::time::Instant;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::time::timeout_at;

use self::store::Store;
use super::meeting::{Directions, Guide, Way};
use crate::background::Task;
use crate::environment::Environment;
use crate::rendezvous::{Endpoint, Listener, Locate, short_name};
use crate::{BootstrapError, RootAddress, Secret, secret};

pub(super) const IDENTITY: [&str; 4] = ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"];

pub(super) struct Torchrun {
    rank: usize,
    size: usize,
    master: RootAddress,
    /// Tells this job from others, and this attempt at it from earlier ones.
    key: String,
    layout: Layout,
    interface: Option<IpAddr>,
    handout: Option<Task>,
}

enum Layout {
    OneHost,
    /// The agent serves its store on the master's port.
    Store(Secret),
    /// The master's port is free for rank 0.
    Direct(Secret),
}

impl Torchrun {
    pub(super) fn new(
        environment: &Environment,
        interface: Option<IpAddr>,
    ) -> Result<Self, BootstrapError> {
        let size = environment.size("WORLD_SIZE")?;
        let rank = environment.rank("RANK", size)?;
        let master = RootAddress {
            port: environment.parse::<NonZeroU16>("MASTER_PORT", "a port")?.get(),
            ..environment.parse("MASTER_ADDR", "the name or address of a host")?
        };
        let layout =
            if size == 1 || environment.size("LOCAL_WORLD_SIZE").is_ok_and(|here| here == size) {
                Layout::OneHost
            } else if environment.text("TORCHELASTIC_USE_AGENT_STORE")? == Some("True") {
                Layout::Store(secret::required(environment)?)
            } else {
                Layout::Direct(secret::required(environment)?)
            };
        let [run, attempt] = ["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"]
            .map(|name| environment.raw(name).unwrap_or_default().display());
        // Agents count their restarts apart, so between hosts the count is no part of the key.
        let key = match layout {
            Layout::OneHost => format!("{master} {run} {attempt} {:?}", rustix::process::geteuid()),
            _ => format!("/rankwise/{run}/root"),
        };
        Ok(Self { rank, size, master, key, layout, interface, handout: None })
    }

    async fn on_one_host(&mut self, deadline: Instant) -> Result<(Secret, Way), BootstrapError> {
        let [hub, handout] =
            ["hub", "secret"].map(|role| short_name(format!("{role} {}", self.key)));
        if self.rank > 0 {
            let secret = handout::fetch(&handout, deadline).await?;
            return Ok((secret, Way::Find(Locate::At(Endpoint::Unix(hub)))));
        }
        let secret = secret::generate()?;
        let listening =
            Listener::unix(hub).and_then(|hub| Ok((hub, handout::offer(handout, secret.clone())?)));
        let (listener, handout) = listening.map_err(|error| match error.kind() {
            io::ErrorKind::AddrInUse => BootstrapError::DuplicateRank { rank: 0 },
            _ => BootstrapError::while_trying("listen for the other ranks")(error),
        })?;
        self.handout = Some(handout);
        Ok((secret, Way::Keep(listener)))
    }

    /// Listens, and says where in the store.
    async fn publish(&self) -> io::Result<Listener> {
        let stream = self.master.connect().await?;
        let named = self.master.to_bind().ip();
        let everywhere = if named.is_loopback() { named } else { Ipv6Addr::UNSPECIFIED.into() };
        let listener = Listener::tcp((self.interface.unwrap_or(everywhere), 0).into())?;
        let ip = self.interface.unwrap_or(stream.local_addr()?.ip());
        // The master's name may be loopback on its own host, and yet reach that host from others.
        let address = if ip.is_loopback() && self.interface.is_none() {
            RootAddress { port: listener.port(), ..self.master.clone() }
        } else {
            SocketAddr::new(ip, listener.port()).into()
        };
        Store::open(stream).await?.set(&self.key, &address.to_string()).await?;
        Ok(listener)
    }

    async fn through_store(&self, deadline: Instant) -> Result<Way, BootstrapError> {
        if self.rank == 0 {
            let published = timeout_at(deadline.into(), self.publish()).await;
            return published.unwrap_or_else(|late| Err(late.into())).map(Way::Keep).map_err(
                |error| {
                    BootstrapError::launcher(
                        "torchrun",
                        format!("its store at {}: {error}", self.master),
                    )
                },
            );
        }
        // The key may be left from before a restart, so it is read again until its address answers.
        let (master, key) = (self.master.clone(), self.key.clone());
        Ok(Way::Find(Locate::Among(Box::new(move || {
            let (master, key) = (master.clone(), key.clone());
            async move {
                let address = Store::open(master.connect().await?).await?.get(&key).await?;
                Ok(vec![Endpoint::Tcp(address.parse().map_err(io::Error::other)?)])
            }
            .boxed()
        }))))
    }
}

#[async_trait]
impl Guide for Torchrun {
    fn name(&self) -> &'static str {
        "torchrun"
    }

    async fn directions(&mut self, deadline: Instant) -> Result<Directions, BootstrapError> {
        let (secret, way) = match &self.layout {
            Layout::OneHost => self.on_one_host(deadline).await?,
            Layout::Store(secret) => (secret.clone(), self.through_store(deadline).await?),
            Layout::Direct(secret) => (secret.clone(), Way::through(&self.master, self.rank)?),
        };
        Ok(Directions { rank: self.rank, size: self.size, secret, way })
    }

    async fn leave(&mut self) -> Result<(), BootstrapError> {
        self.handout = None;
        Ok(())
    }
}
