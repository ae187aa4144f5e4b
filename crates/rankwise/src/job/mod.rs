//! This rank's part in a job: finding the others, and leaving them.

mod directory;
mod late;
mod thread;

use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use futures_util::FutureExt;
use futures_util::future::Shared;
use rankwise_launch::{Bootstrap, Placement};
use rankwise_memory::{Registry, SharedPool, SystemPool};
use rankwise_proto::PeerId;
use rankwise_proto::context::WORLD;
use rankwise_transport::SharedMemory;
use rankwise_transport::shared_memory::{Address, Host, Lobby};
use rankwise_transport::tcp::Tcp;
use tokio::sync::oneshot;

pub(crate) use self::directory::{Directory, Entry, Terms, contact_of};
use self::thread::Backstop;
use crate::comm::Group;
use crate::config::Transport;
use crate::engine::{Engine, Intake, Network};
use crate::{Comm, Config, Error, Result, ShutdownReport};

/// No sender's share of a receiver's `unexpected_limit` is smaller, however many there are.
const SMALLEST_WINDOW: usize = 16 << 10;

/// What each rank tells all the others first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    address: [u8; 16],
    unexpected_limit: u64,
    first_core: u64,
    cores: u64,
    /// Whether it asks for TCP between all ranks. If one does, all follow.
    forces_tcp: u64,
}

/// What a rank has once it has met the others, whether the job is starting or running.
struct Footing {
    directory: Directory,
    thread: Backstop,
    host: Host,
    remote: Option<Tcp>,
    intake: Intake,
    /// The members of its world, and that communicator's context.
    order: Vec<PeerId>,
    context: u64,
}

pub(crate) struct Job {
    world: Comm,
    shutdown_timeout: Duration,
    report: Shared<oneshot::Receiver<ShutdownReport>>,
    _thread: Backstop,
}

impl Job {
    pub(crate) async fn join(
        config: &Config,
        bootstrap: &mut dyn Bootstrap,
        pools: Registry,
        shared: Arc<SharedPool>,
    ) -> Result<Self> {
        let deadline = Instant::now() + config.startup_timeout;
        let placement = bootstrap.join(deadline).await?;
        let footing = match bootstrap.take_sponsor() {
            Some(sponsor) => late::join(config, bootstrap, sponsor, placement).boxed().await?,
            None => found(config, bootstrap, placement, deadline).boxed().await?,
        };
        let Footing { directory, mut thread, host, remote, intake, order, context } = footing;

        let (me, entries) = (directory.me, directory.entries());
        let routes = (0..entries.len() as u32).map(|peer| directory.route(&entries, PeerId(peer)));
        let neighbours: Vec<_> = directory.neighbours(&entries).map(|(peer, _)| peer).collect();
        // It is there even with no neighbours, since newcomers may be.
        let mut local = SharedMemory::new(host, &neighbours, Arc::clone(&shared))
            .map_err(refused("link to this host's ranks"))?;
        directory.hostmates_over_tcp(&entries).for_each(|peer| local.look_out_for(peer));
        let network = Network::new(me, routes.collect(), Some(local), remote);
        let (pool, bell) = (pools.get(SystemPool::NAME)?, Arc::clone(&thread.bell));
        let engine = Arc::new(Engine::new(config, directory, network, pool, shared, bell));
        engine.enable_fetching();
        engine.take_in(intake);
        let report = thread.run(Arc::clone(&engine))?.shared();

        let group = Arc::new(Group::new(order));
        let rank = group.rank(me).expect("a rank is in its own world");
        let world = Comm::new(engine, pools, group, rank, context);
        Ok(Self { world, shutdown_timeout: config.shutdown_timeout, report, _thread: thread })
    }

    pub(crate) fn world(&self) -> Comm {
        self.world.clone()
    }

    /// Waits for the pending sends, and tells the peers that this rank leaves in good order.
    pub(crate) async fn leave(&self) -> ShutdownReport {
        let (engine, start) = (self.world.engine(), Instant::now());
        engine.courier.finish_collectives(self.shutdown_timeout).await;
        engine.start_leaving(self.shutdown_timeout.saturating_sub(start.elapsed()));
        let report = self.report.clone().await.unwrap_or_default();
        report.with_outstanding(self.world.pools().outstanding())
    }

    /// Tells the peers to exit with `code`. The caller has to exit next.
    pub(crate) fn announce_abort(&self, code: i32) {
        self.world.engine().announce_abort(code);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.world.engine().close();
    }
}

/// Meets the other ranks of a job that is starting.
async fn found(
    config: &Config,
    bootstrap: &mut dyn Bootstrap,
    mut placement: Placement,
    deadline: Instant,
) -> Result<Footing> {
    let (me, size) = (PeerId(placement.rank as u32), placement.size);
    let lobby =
        Lobby::open(me, placement.secret.clone()).map_err(refused("listen on this host"))?;
    let card = Card {
        address: lobby.address().0,
        unexpected_limit: config.unexpected_limit as u64,
        first_core: first_core(),
        cores: cores() as u64,
        forces_tcp: (config.transport == Transport::Tcp).into(),
    };
    let cards = all_gather(bootstrap, card, size, deadline).await?;

    let addresses = cards.iter().map(|card| Address(card.address)).collect();
    let (mut thread, leader) = Backstop::start(lobby, addresses, deadline).await?;
    let hosts = all_gather(bootstrap, leader.0, size, deadline).await?;
    let host = thread.take_host().await?;

    let limit = cards.iter().map(|card| card.unexpected_limit as usize).min().unwrap_or_default();
    let forces_tcp = cards.iter().any(|card| card.forces_tcp != 0);
    let mut rivals = HashMap::<_, u64>::new();
    let is_crowded = cards.iter().zip(&hosts).any(|(card, host)| {
        let count = rivals.entry((host, card.first_core)).or_default();
        *count += 1;
        *count > card.cores
    });
    let window = (limit / size).max(SMALLEST_WINDOW);
    let terms = Terms { founders: size, window, forces_tcp, is_crowded };
    if forces_tcp && hosts.iter().all(|&host| host == leader.0) {
        placement.address = Ipv4Addr::LOCALHOST.into();
    }
    let entries = cards.iter().zip(hosts).map(|(&Card { address, first_core, .. }, host)| {
        Some(Entry { address, first_core, host: PeerId(host), contact: None })
    });
    let directory = Directory::new(config, bootstrap, &placement, terms, entries.collect());

    let mut remote = None;
    if directory.needs_tcp() {
        let listener = directory.listen()?;
        let contacts = all_gather(bootstrap, listener.contact().to_bytes(), size, deadline).await?;
        directory.amend(|entries| {
            entries.iter_mut().flatten().zip(contacts).for_each(|(it, at)| it.contact = Some(at));
        });
        remote = Some(directory.connect(listener)?);
    }
    let (order, intake) = ((0..size as u32).map(PeerId).collect(), Intake::default());
    Ok(Footing { directory, thread, host, remote, intake, order, context: WORLD })
}

async fn all_gather<T: Pod>(
    bootstrap: &mut dyn Bootstrap,
    mine: T,
    size: usize,
    deadline: Instant,
) -> Result<Vec<T>> {
    let all = bootstrap.all_gather(bytemuck::bytes_of(&mine), deadline).await?;
    let all: Option<Vec<T>> =
        all.iter().map(|bytes| bytemuck::try_pod_read_unaligned(bytes).ok()).collect();
    all.filter(|all| all.len() == size).ok_or_else(|| {
        refused("read the other ranks' addresses")(io::Error::other(
            "build every rank with the same release of rankwise",
        ))
    })
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn first_core() -> u64 {
    rankwise_launch::affinity::of_thread()
        .ok()
        .and_then(|cores| cores.first().copied())
        .unwrap_or(0) as u64
}

pub(crate) fn refused(action: &'static str) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::StartUp { action, cause }
}
