//! Growing a job, in three agreements among its members.
//!
//! 1. They learn who the sponsor is and how many it brings, and set that many ids aside for good.
//! 2. The sponsor [interviews](Newcomers::interview) the newcomers, and all learn the outcome.
//! 3. Each takes the newcomers in, and all learn that all have. Only then do the newcomers start.
//!
//! Newcomers have their seats on their hosts and their listeners before any member knows of them. So
//! if they die, or their sponsor does and they give up, they are found gone as any peer would be.

use std::os::fd::OwnedFd;

use rankwise_proto::agreement::{Ballot, Topic};
use rankwise_transport::Transport;
use rankwise_transport::tcp::{Listener, Tcp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::admission::{Placing, Welcome};
use super::{GrowthError, Newcomers};
use crate::engine::Intake;
use crate::job::{Entry, refused};
use crate::recovery::Agreeing;
use crate::{Comm, Error, PeerId, Result};

/// A member's note in the first agreement. Most have nothing to say.
#[derive(Default, Serialize, Deserialize)]
struct Stance {
    objection: Option<GrowthError>,
    /// How many newcomers it brings, and where they go.
    offer: Option<(usize, Placing)>,
    /// Where it listens in case the job comes to need TCP.
    contact: Option<[u8; 19]>,
    is_draining: bool,
}

/// The sponsor's note in the second agreement.
type Verdict = Result<Vec<Entry>, GrowthError>;

/// One rank's part in one growth.
struct Growth {
    comm: Comm,
    topics: [Topic; 3],
    /// Whether this is the rank's only growth.
    is_alone: bool,
    newcomers: Option<Newcomers>,
    listener: Option<Listener>,
}

impl Drop for Growth {
    fn drop(&mut self) {
        if self.is_alone {
            self.comm.engine().stop_growing();
        }
    }
}

/// Starts this rank's part. If `offer` is a failure to get newcomers, every rank fails with it.
///
/// It, its callers and its helpers are inline, so that only a program that grows compiles them.
#[inline]
pub(super) fn start(
    comm: &Comm,
    offer: Result<Option<Newcomers>>,
    placing: Placing,
) -> impl Future<Output = Result<Comm>> + Send + use<> {
    let (topics, is_alone) = (comm.topics(), comm.engine().start_growing());
    let mut growth =
        Growth { comm: comm.clone(), topics, is_alone, newcomers: None, listener: None };
    let task = comm.engine().directory.tokio.spawn(async move {
        let stance = growth.prepare(offer, placing).unwrap_or_else(|error| Stance {
            objection: Some(growth.for_all(error)),
            ..Stance::default()
        });
        growth.run(stance, placing).await
    });
    async { task.await.unwrap_or(Err(Error::NoTokio)) }
}

impl Growth {
    #[inline]
    fn prepare(&mut self, offer: Result<Option<Newcomers>>, placing: Placing) -> Result<Stance> {
        let Self { comm, .. } = self;
        let (directory, members) = (&comm.engine().directory, comm.members());
        if !self.is_alone {
            return Err(GrowthError::Overlapping { rank: comm.rank() }.into());
        }
        if let Some(outsider) = members.iter().find(|member| comm.rank_of(member.id).is_none()) {
            return Err(GrowthError::NotEverybody { outsider: outsider.id }.into());
        }
        self.newcomers = offer?.filter(|newcomers| newcomers.count > 0);
        if !directory.has_tcp() && directory.may_need_tcp() {
            self.listener = Some(directory.listen()?);
        }
        Ok(Stance {
            objection: None,
            offer: self.newcomers.as_ref().map(|newcomers| (newcomers.count, placing)),
            contact: self.listener.as_ref().map(|listener| listener.contact().to_bytes()),
            is_draining: !members.serving().any(|id| id == comm.id()),
        })
    }

    async fn run(mut self, stance: Stance, placing: Placing) -> Result<Comm> {
        let comm = self.comm.clone();
        let (engine, directory) = (comm.engine(), &comm.engine().directory);
        let has_a_say = !matches!(
            stance,
            Stance { objection: None, offer: None, contact: None, is_draining: false }
        );
        let opening =
            self.agree(0, comm.ballot_with_context(), has_a_say.then_some(stance)).await?;
        let is_gone = |peer: &PeerId| opening.absent.contains(peer);
        let stances: Vec<(_, Stance)> =
            notes(&opening).filter(|(peer, _)| !is_gone(peer)).collect();
        let first = directory.entries().len();
        let Some((sponsor, count, placing)) = self.find_sponsor(&stances, first)? else {
            let order = placing.order(comm.group().peers(), is_gone, std::iter::empty());
            return Ok(self.communicator(&order, opening.highest));
        };

        directory.amend(|entries| {
            if !directory.has_tcp() {
                entries.iter_mut().flatten().for_each(|entry| entry.contact = None);
                for (peer, Stance { contact, .. }) in &stances {
                    entries[peer.index()].iter_mut().for_each(|entry| entry.contact = *contact);
                }
            }
            entries.resize(first + count, None);
        });
        let is_living = |peer| comm.rank_of(peer).is_some() && !is_gone(&peer);
        let living = (0..first as u32).map(PeerId).zip(directory.entries().to_vec());
        let mut entries: Vec<_> = living.map(|(peer, it)| it.filter(|_| is_living(peer))).collect();

        let verdict = self.interview(entries.clone()).await;
        let outcome = self.agree(1, Ballot::default(), verdict).await?;
        let verdict = notes::<Verdict>(&outcome).next().map(|(_, verdict)| verdict);
        let admitted = verdict.unwrap_or(Err(GrowthError::SponsorLost { sponsor }))?;

        entries.extend(admitted.into_iter().map(Some));
        directory.amend(|known| known[first..].copy_from_slice(&entries[first..]));
        // A rank that cannot reach the newcomers has no place in the job any more.
        let remote = self.start_tcp().inspect_err(|_| engine.close())?;
        engine.take_in(Intake { remote, ..Intake::default() });
        self.agree(2, Ballot::default(), None::<()>).await?;

        let ids = (first as u32..entries.len() as u32).map(PeerId);
        let (order, context) = (placing.order(comm.group().peers(), is_gone, ids), opening.highest);
        let grown = self.communicator(&order, context);
        if let Some(newcomers) = self.newcomers.take() {
            let departures = order.iter().copied().zip(engine.departures(grown.group()));
            let vacant = departures.filter_map(|(peer, how)| Some((peer, how?)));
            let vacant = vacant.filter(|(peer, _)| is_gone(peer)).collect();
            let draining = stances.iter().filter(|(_, stance)| stance.is_draining);
            let (draining, has_tcp) =
                (draining.map(|&(peer, _)| peer).collect(), directory.has_tcp());
            let welcome = Welcome { entries, has_tcp, context, order, vacant, draining };
            // One that is too slow to take its welcome gives up by itself.
            let _ = timeout(directory.startup_timeout, newcomers.welcome(&welcome)).await;
        }
        Ok(grown)
    }

    /// The rank that brings newcomers, how many, and where they go, if there is one and none objects.
    #[inline]
    fn find_sponsor(
        &self,
        stances: &[(PeerId, Stance)],
        ids: usize,
    ) -> Result<Option<(usize, usize, Placing)>, GrowthError> {
        if let Some(objection) = stances.iter().find_map(|(_, stance)| stance.objection.clone()) {
            return Err(objection);
        }
        let offers =
            stances.iter().filter_map(|(peer, it)| Some((self.comm.rank_of(*peer)?, it.offer?)));
        let mut offers: Vec<_> = offers.collect();
        rankwise_proto::sort_by_key(&mut offers, |&(rank, _)| rank);
        match offers[..] {
            [] => Ok(None),
            [(_, (count, _))] if count > PeerId::LIMIT - ids => Err(GrowthError::TooMany { count }),
            [(sponsor, (count, placing))] => Ok(Some((sponsor, count, placing))),
            [(first, _), (second, _), ..] => Err(GrowthError::SeveralSponsors { first, second }),
        }
    }

    /// It is `None` on every rank but the sponsor.
    async fn interview(&mut self, entries: Vec<Option<Entry>>) -> Option<Verdict> {
        let (newcomers, directory) = (self.newcomers.as_mut()?, &self.comm.engine().directory);
        let limit = directory.startup_timeout;
        let verdict = timeout(limit, newcomers.interview(directory, entries)).await;
        let verdict = verdict.unwrap_or_else(|_| {
            let (come, count) = (newcomers.lines.len(), newcomers.count);
            Err(newcomers.failure(format!(
                "{come} of {count} had come when the `startup_timeout` of {} was up",
                humantime::format_duration(limit)
            )))
        });
        Some(verdict.map_err(|error| self.for_all(error)))
    }

    /// Starts the TCP transport, if the newcomers are the first to need it.
    #[inline]
    fn start_tcp(&mut self) -> Result<Option<(Tcp, OwnedFd)>> {
        let directory = &self.comm.engine().directory;
        let Some(listener) = self.listener.take().filter(|_| directory.needs_tcp()) else {
            return Ok(None);
        };
        let remote = directory.connect(listener)?;
        let descriptor = remote.descriptor().expect("TCP has a descriptor").try_clone_to_owned();
        Ok(Some((remote, descriptor.map_err(refused("copy a descriptor"))?)))
    }

    fn agree(
        &self,
        step: usize,
        mut ballot: Ballot,
        note: Option<impl Serialize>,
    ) -> Agreeing<Ballot> {
        let note = note.map(|note| postcard::to_stdvec(&note).expect("every note has an encoding"));
        if let Some(note) = note {
            ballot.notes.insert(self.comm.id(), note);
        }
        Agreeing::post(&self.comm, self.topics[step], ballot, |_, decision| decision)
    }

    #[inline]
    fn communicator(&self, order: &[PeerId], context: u64) -> Comm {
        self.comm
            .of_peers(order.iter().copied(), context)
            .expect("a rank that decides is not absent")
    }

    /// One of this rank's errors, as every rank is to return it.
    #[inline]
    fn for_all(&self, error: Error) -> GrowthError {
        match error {
            Error::Growth(error) => error,
            other => {
                GrowthError::NotAdmitted { sponsor: self.comm.rank(), reason: other.to_string() }
            }
        }
    }
}

fn notes<T: DeserializeOwned>(decision: &Ballot) -> impl Iterator<Item = (PeerId, T)> {
    decision.notes.iter().filter_map(|(&peer, note)| Some((peer, postcard::from_bytes(note).ok()?)))
}
