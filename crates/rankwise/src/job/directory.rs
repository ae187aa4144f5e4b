//! How every peer that a job has had is reached, and what a newcomer has to go by.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rankwise_launch::{Bootstrap, Placement, Secret};
use rankwise_proto::PeerId;
use rankwise_transport::shared_memory::Address;
use rankwise_transport::tcp::{Contact, Listener, Options, SetupError, Tcp};
use serde::{Deserialize, Serialize};

use super::refused;
use crate::engine::Route;
use crate::{Config, Error, Result};

/// One peer's whereabouts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Where it is reached from its own host.
    pub(crate) address: [u8; 16],
    /// Peers on one host whose lowest allowed cores are the same are taken to compete for the same cores.
    pub(crate) first_core: u64,
    /// The same for all the peers on a host: one that is or was there.
    pub(crate) host: PeerId,
    /// Where it is reached over TCP, if it listens.
    pub(crate) contact: Option<[u8; 19]>,
}

/// What is settled when a job starts, and holds for its newcomers too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// How many peers it started with.
    pub(crate) founders: usize,
    /// How many bytes each peer may have unmatched at each other.
    pub(crate) window: usize,
    pub(crate) forces_tcp: bool,
    /// Whether any of them had to share cores. All ranks choose their algorithms by this.
    pub(crate) is_crowded: bool,
}

pub(crate) struct Directory {
    pub(crate) me: PeerId,
    pub(crate) secret: Secret,
    /// Where this rank listens, whenever it does.
    pub(crate) address: IpAddr,
    pub(crate) terms: Terms,
    pub(crate) encrypted: bool,
    heartbeat_timeout: Duration,
    pub(crate) startup_timeout: Duration,
    pub(crate) launcher: Option<String>,
    pub(crate) tokio: tokio::runtime::Handle,
    has_tcp: AtomicBool,
    /// By peer. It is `None` for an id whose peer never got in, or was gone before this one came.
    entries: Mutex<Arc<[Option<Entry>]>>,
}

impl Directory {
    pub(super) fn new(
        config: &Config,
        bootstrap: &dyn Bootstrap,
        placement: &Placement,
        terms: Terms,
        entries: Vec<Option<Entry>>,
    ) -> Self {
        Self {
            me: PeerId(placement.rank as u32),
            secret: placement.secret.clone(),
            address: placement.address,
            terms,
            encrypted: config.encryption,
            heartbeat_timeout: config.heartbeat_timeout,
            startup_timeout: config.startup_timeout,
            launcher: bootstrap.launcher(),
            tokio: tokio::runtime::Handle::current(),
            has_tcp: AtomicBool::new(false),
            entries: Mutex::new(entries.into()),
        }
    }

    pub(crate) fn entries(&self) -> Arc<[Option<Entry>]> {
        Arc::clone(&self.entries.lock())
    }

    pub(crate) fn amend(&self, change: impl FnOnce(&mut Vec<Option<Entry>>)) {
        let mut entries = self.entries.lock();
        let mut amended = entries.to_vec();
        change(&mut amended);
        *entries = amended.into();
    }

    /// The peer that stands for a peer's host. Those that share no memory count as hosts of their own.
    pub(crate) fn host(&self, peer: PeerId) -> PeerId {
        let entry = self.entries.lock()[peer.index()].filter(|_| !self.terms.forces_tcp);
        entry.map_or(peer, |entry| entry.host)
    }

    /// Nothing is ever sent to a peer that has no entry, so its route does not matter.
    pub(crate) fn route(&self, entries: &[Option<Entry>], peer: PeerId) -> Route {
        match (entries[self.me.index()], entries[peer.index()]) {
            _ if peer == self.me => Route::Itself,
            (Some(mine), Some(theirs)) if self.terms.forces_tcp || mine.host != theirs.host => {
                Route::Remote
            }
            (_, Some(_)) => Route::SharedMemory,
            (_, None) => Route::Itself,
        }
    }

    /// The other peers that this one shares memory with, and their addresses.
    pub(crate) fn neighbours<'a>(
        &'a self,
        entries: &'a [Option<Entry>],
    ) -> impl Iterator<Item = (PeerId, Address)> + 'a {
        (0..).map(PeerId).zip(entries).filter_map(|(peer, entry)| {
            let is_neighbour = self.route(entries, peer) == Route::SharedMemory;
            Some((peer, Address(entry.filter(|_| is_neighbour)?.address)))
        })
    }

    /// The peers on this host that are reached over TCP all the same.
    pub(crate) fn hostmates_over_tcp<'a>(
        &'a self,
        entries: &'a [Option<Entry>],
    ) -> impl Iterator<Item = PeerId> + 'a {
        let host = |peer: PeerId| entries[peer.index()].map(|entry| entry.host);
        (0..entries.len() as u32).map(PeerId).filter(move |&peer| {
            self.route(entries, peer) == Route::Remote && host(peer) == host(self.me)
        })
    }

    /// Whether the job has started its TCP transport, which it then keeps.
    pub(crate) fn has_tcp(&self) -> bool {
        self.has_tcp.load(Relaxed)
    }

    /// A rank that listens on loopback alone meets no peer from another host.
    pub(crate) fn may_need_tcp(&self) -> bool {
        self.terms.forces_tcp || !self.address.is_loopback()
    }

    pub(crate) fn needs_tcp(&self) -> bool {
        let entries = self.entries();
        (0..entries.len() as u32).any(|peer| self.route(&entries, PeerId(peer)) == Route::Remote)
    }

    /// Those of `present` that run on the same cores as this rank, itself included.
    pub(crate) fn rivals(&self, present: impl Iterator<Item = PeerId>) -> Vec<PeerId> {
        let entries = self.entries();
        let place = |peer: PeerId| entries[peer.index()].map(|it| (it.host, it.first_core));
        present.filter(|&peer| place(peer) == place(self.me)).collect()
    }

    pub(crate) fn listen(&self) -> Result<Listener> {
        let Self { me, address, encrypted, heartbeat_timeout, .. } = *self;
        let secret = self.secret.clone();
        Listener::bind(Options { me, secret, address, encrypted, heartbeat_timeout })
            .map_err(failed)
    }

    /// Starts the TCP transport, for the peers whose route is remote.
    pub(crate) fn connect(&self, listener: Listener) -> Result<Tcp> {
        let entries = self.entries();
        // Links are made on first use, so a job may well get by with fewer.
        if let Err(error) = rankwise_launch::reserve_descriptors(entries.iter().flatten().count()) {
            tracing::warn!(%error, "this rank cannot link to every other");
        }
        self.has_tcp.store(true, Relaxed);
        let contacts: Vec<_> = entries.iter().map(contact_of).collect();
        let carries = |peer| self.route(&entries, peer) == Route::Remote;
        listener.join_running(&contacts, carries).map_err(failed)
    }
}

pub(crate) fn contact_of(entry: &Option<Entry>) -> Option<Contact> {
    entry.as_ref()?.contact.map(Contact::from_bytes)
}

fn failed(error: SetupError) -> Error {
    refused("link the ranks over TCP")(std::io::Error::other(error))
}
