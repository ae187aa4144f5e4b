//! What a sponsor and its newcomers say to each other.
//!
//! | the sponsor sends | each newcomer answers |
//! |---|---|
//! | an [`Offer`] of an id, and a [`Briefing`] | an [`Application`] |
//! | every peer's address on its host | the peer that it has met on its own, or itself |
//! | a [`Welcome`], once every member has taken the newcomers in | |

use rankwise_launch::admission::{Line, Offer};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Newcomers;
use crate::job::{Directory, Entry, Terms};
use crate::{Departure, PeerId, Result};

#[derive(Serialize, Deserialize)]
pub(crate) struct Briefing {
    pub(crate) terms: Terms,
    pub(crate) encrypted: bool,
}

/// A newcomer's entry but for its host, or why it cannot join.
pub(crate) type Application = Result<Entry, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub(crate) entries: Vec<Option<Entry>>,
    pub(crate) has_tcp: bool,
    /// The new communicator's context and members.
    pub(crate) context: u64,
    pub(crate) order: Vec<PeerId>,
    /// Those of its members that are gone.
    pub(crate) vacant: Vec<(PeerId, Departure)>,
    pub(crate) draining: Vec<PeerId>,
}

/// Where newcomers go in the order of ranks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Placing {
    After,
    /// In the places of those that are gone.
    Instead,
}

impl Placing {
    pub(super) fn order(
        self,
        members: impl Iterator<Item = PeerId>,
        is_gone: impl Fn(&PeerId) -> bool,
        mut newcomers: impl Iterator<Item = PeerId>,
    ) -> Vec<PeerId> {
        let place = |member| match self {
            _ if !is_gone(&member) => Some(member),
            Self::After => None,
            Self::Instead => newcomers.next().or(Some(member)),
        };
        let mut order: Vec<_> = members.filter_map(place).collect();
        order.extend(newcomers);
        order
    }
}

impl Newcomers {
    /// Gives the newcomers the ids after those of `entries`, seats them on their hosts, and returns
    /// their entries. Those of `entries` are of the living members.
    pub(super) async fn interview(
        &mut self,
        directory: &Directory,
        mut entries: Vec<Option<Entry>>,
    ) -> Result<Vec<Entry>> {
        self.arrived().await?;
        let Directory { address, terms, encrypted, ref launcher, .. } = *directory;
        let (first, is_spawned) = (entries.len(), !self.processes.is_empty());
        let ids = first + self.count;
        for (id, line) in (first..).zip(&self.lines) {
            line.send(&Offer { id, ids, address, launcher: launcher.clone(), is_spawned });
            line.send(&Briefing { terms, encrypted });
        }
        for application in self.hear_all::<Application>().await? {
            let refused = |why| self.failure(format!("one of them cannot join, since {why}"));
            entries.push(Some(application.map_err(refused)?));
        }

        let addresses: Vec<_> =
            entries.iter().map(|it| it.map_or([0; 16], |it| it.address)).collect();
        self.tell_all(&addresses);
        for (id, met) in (first..).zip(self.hear_all::<PeerId>().await?) {
            // It has met only a lower peer, whose host is settled.
            if let (Some(&Some(met)), Some(entry)) = (entries.get(met.index()), entries[id]) {
                entries[id] = Some(Entry { host: met.host, ..entry });
            }
        }

        let hosts = || entries.iter().flatten().map(|entry| entry.host);
        let needs_tcp = directory.has_tcp() || terms.forces_tcp || hosts().min() != hosts().max();
        if needs_tcp && entries.iter().flatten().any(|entry| entry.contact.is_none()) {
            let reason = "they need TCP, and some rank has no address that other hosts reach; \
                          set RANKWISE_INTERFACE on every rank";
            return Err(self.failure(reason.into()));
        }
        Ok(entries.drain(first..).flatten().collect())
    }

    /// Lets the newcomers outlive this rank, and start.
    pub(super) async fn welcome(mut self, welcome: &Welcome) {
        for process in self.processes.drain(..) {
            // One that has ended already shows as a failed rank.
            let _ = process.detach().await;
        }
        self.tell_all(welcome);
        // The last message is written by the time that they hang up, and this rank may exit next.
        for line in &mut self.lines {
            line.receive::<()>().await;
        }
    }

    fn tell_all(&self, message: &impl Serialize) {
        self.lines.iter().for_each(|line| line.send(message));
    }

    async fn hear_all<T: DeserializeOwned>(&mut self) -> Result<Vec<T>> {
        let answers =
            self.lines.iter_mut().map(async |line: &mut Line| line.receive().await.ok_or(()));
        let answers = futures_util::future::try_join_all(answers).await;
        answers.map_err(|()| self.failure("one of them died or gave up on its way in".into()))
    }
}
