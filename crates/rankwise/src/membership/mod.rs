//! Changing who is in a job while it runs.
//!
//! The operations are methods of [`Comm`], and this module holds their types.
//!
//! | | |
//! |---|---|
//! | [`spawn`](Comm::spawn), [`invite`](Comm::invite) | any one rank gets [`Newcomers`], from a scheduler or from outside |
//! | [`grow`](Comm::grow), [`replace`](Comm::replace) | all ranks admit them, after the others or in the places of the dead |
//! | [`heal`](Comm::heal) | both steps, with one newcomer for each rank that is gone |
//! | [`members`](Comm::members), [`members_after`](Comm::members_after) | who is in the job, as a numbered view |
//! | [`drain`](Comm::drain) | wait until nobody counts on this rank, before it leaves |
//! | [`evict`](Comm::evict) | put a wedged rank out |
//!
//! A rank is a place in one communicator, and a newcomer can take it over. A [`PeerId`] is one process, and
//! is never given to another. The ids of a job's first processes are their ranks in its world.

pub(crate) mod admission;
mod error;
mod growth;
mod newcomers;
mod view;

use rankwise_launch::process::{Command, Scheduler};

use self::admission::Placing;
pub use self::error::GrowthError;
pub use self::newcomers::Newcomers;
pub use self::view::{Member, Members};
use crate::{Comm, Error, PeerId, Result};

/// How many times in a row [`Comm::heal`] lets its newcomers fail to get in.
const HEALING_ATTEMPTS: usize = 3;

impl Comm {
    /// This process's id in its job.
    pub fn id(&self) -> PeerId {
        self.engine().directory.me
    }

    /// The id of the process that has a rank, if there is such a rank.
    pub fn id_of(&self, rank: usize) -> Option<PeerId> {
        self.group().peer(rank)
    }

    /// The rank that a process has, if it is in this communicator.
    pub fn rank_of(&self, id: PeerId) -> Option<usize> {
        self.group().rank(id)
    }

    /// Whether this process was admitted to a running job. Its [world](crate::Runtime::world) is then
    /// the communicator that the others got from [`grow`](Self::grow) or [`replace`](Self::replace).
    pub fn is_newcomer(&self) -> bool {
        self.id().index() >= self.engine().directory.terms.founders
    }

    /// Who is in the job, as far as this rank knows. It is cheap enough to call for each request.
    ///
    /// A view that is kept holds up the [drain](Self::drain) of each member that it does not show draining.
    pub fn members(&self) -> Members {
        self.engine().members()
    }

    /// Waits for a [view](Self::members) whose number is above `number`. Any number of tasks can.
    ///
    /// # Errors
    ///
    /// [`Error::ShutDown`] or [`Error::Expelled`], once this rank is no longer in the job.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    ///
    /// # Examples
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// if world.rank() == 0 {
    ///     let members = world.members_after(0).await?;
    ///     assert_eq!(members.len(), 1, "the other rank has left");
    /// }
    /// # Ok(()) });
    /// ```
    pub async fn members_after(&self, number: u64) -> Result<Members> {
        self.engine().members_after(number).await.map_err(|failure| self.error(failure))
    }

    /// Shows this rank as draining in every [view](Self::members) from now on, and waits until no rank,
    /// this one included, holds a view from before.
    ///
    /// A client that picks its server from a view, and keeps the view until it has its answer, therefore
    /// loses no request to a server that drains and then shuts down. The rank works as ever meanwhile.
    ///
    /// # Errors
    ///
    /// [`Error::ShutDown`] or [`Error::Expelled`], once this rank is no longer in the job.
    ///
    /// # Cancel safety
    ///
    /// If it is dropped the rank may stay draining, and another call waits on.
    ///
    /// # Examples
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// if world.rank() == 1 {
    ///     world.drain().await?;
    /// }
    /// world.barrier().await?;
    /// assert!(!world.members().serving().any(|id| id == rankwise::PeerId(1)));
    /// # Ok(()) });
    /// ```
    pub async fn drain(&self) -> Result<()> {
        self.engine().drain().await.map_err(|failure| self.error(failure))
    }

    /// Puts a rank out of the job, as if it had died: here at once, and on every other rank shortly.
    ///
    /// Use it on a rank that is alive but makes no progress. One call on any rank is enough. The process
    /// is not ended; if it comes round it is refused, and finds itself [expelled](Error::Expelled). The
    /// buffers that it was lent stay out of their pools until it has let go of them or exited.
    ///
    /// # Errors
    ///
    /// If there is no such rank, it is this one, or this one is no longer in the job.
    pub fn evict(&self, rank: usize) -> Result<()> {
        if rank == self.rank() {
            return Err(Error::SelfEviction);
        }
        self.engine().evict(self.peer(rank)?).map_err(|failure| self.error(failure))
    }

    /// Admits newcomers, and makes a communicator of the ranks that are not gone and then of them.
    ///
    /// Every rank calls it, in its order among the [agreements](Self::agree). Any one may bring
    /// newcomers, and is their *sponsor*. It waits up to [`startup_timeout`](crate::Config::startup_timeout)
    /// for them, and other traffic goes on meanwhile. This communicator must hold all the job's living
    /// members, and stays usable.
    ///
    /// # Errors
    ///
    /// A [`GrowthError`], the same on every rank. No newcomer is then admitted, and those that were
    /// spawned are ended. One that dies late in the call is admitted, and shows as a failed rank.
    ///
    /// # Cancel safety
    ///
    /// The call starts a task. If the future is dropped the job grows all the same, and this rank's
    /// result is lost.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use rankwise::launch::process::{Command, Local};
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let newcomers = match world.rank() {
    ///     0 => Some(world.spawn(&Local::new()?, vec![Command::new("./worker"); 2]).await?),
    ///     _ => None,
    /// };
    /// assert_eq!(world.grow(newcomers).await?.size(), world.size() + 2);
    /// # Ok(()) });
    /// ```
    #[inline]
    pub fn grow(
        &self,
        newcomers: Option<Newcomers>,
    ) -> impl Future<Output = Result<Self>> + Send + use<> {
        growth::start(self, Ok(newcomers), Placing::After)
    }

    /// Like [`grow`](Self::grow), except that every rank keeps its number. The newcomers take those of
    /// the ranks that have died or left, from the lowest up, and any more come last. A place that none
    /// takes stays in the communicator, as a rank that is gone.
    ///
    /// # Errors
    ///
    /// As for `grow`.
    ///
    /// # Cancel safety
    ///
    /// As for `grow`.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// # rankwise::__private::example(2, async |world| {
    /// // Somebody else starts the process, as RANKWISE_JOIN=<address> RANKWISE_SECRET=<secret> ./worker
    /// let newcomers = (world.rank() == 0).then(|| world.invite(1)).transpose()?;
    /// newcomers.iter().for_each(|newcomers| println!("join at {}", newcomers.address()));
    /// let world = world.replace(newcomers).await?;
    /// # Ok(()) });
    /// ```
    #[inline]
    pub fn replace(
        &self,
        newcomers: Option<Newcomers>,
    ) -> impl Future<Output = Result<Self>> + Send + use<> {
        growth::start(self, Ok(newcomers), Placing::Instead)
    }

    /// [Revokes](Self::revoke) this communicator, and makes one in which a new process of `command` has
    /// [replaced](Self::replace) each rank that is gone. Every rank calls it, and the lowest
    /// [spawns](Self::spawn) them.
    ///
    /// It starts over if the sponsor dies. A rank that dies meanwhile may be left unreplaced; the next
    /// operation then fails, and the program heals again.
    ///
    /// # Errors
    ///
    /// As for [`grow`](Self::grow). Newcomers that fail to get in are started three times in all.
    ///
    /// # Cancel safety
    ///
    /// It is not cancel safe: the ranks' agreements would no longer pair up.
    ///
    /// # Examples
    ///
    /// ```no_run
    /// use rankwise::launch::process::{Command, Local};
    ///
    /// # rankwise::__private::example(2, async |mut world| {
    /// # async fn compute(_: &rankwise::Comm) -> rankwise::Result<()> { Ok(()) }
    /// let program = Command::this_program()?;
    /// while let Err(error) = compute(&world).await {
    ///     if !error.is_recoverable() {
    ///         return Err(error.into());
    ///     }
    ///     world = world.heal(&Local::new()?, &program).await?;
    /// }
    /// # Ok(()) });
    /// ```
    pub async fn heal(&self, scheduler: &dyn Scheduler, command: &Command) -> Result<Self> {
        self.revoke();
        let mut attempts = 1;
        loop {
            let absent = self.agree(0).await?.absent;
            let is_lowest = (0..self.rank()).all(|rank| absent.binary_search(&rank).is_ok());
            let offer = if is_lowest && !absent.is_empty() {
                self.spawn(scheduler, vec![command.clone(); absent.len()]).await.map(Some)
            } else {
                Ok(None)
            };
            match growth::start(self, offer, Placing::Instead).await {
                Err(Error::Growth(GrowthError::SponsorLost { .. })) => {}
                Err(Error::Growth(GrowthError::NotAdmitted { .. }))
                    if attempts < HEALING_ATTEMPTS =>
                {
                    attempts += 1;
                }
                result => return result,
            }
        }
    }
}
