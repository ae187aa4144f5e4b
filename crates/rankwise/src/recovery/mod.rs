//! Carrying on after ranks have died.
//!
//! The operations are methods of [`Comm`], and mean what they do in MPI's proposal for fault tolerance (ULFM):
//!
//! | | |
//! |---|---|
//! | [`failed_ranks`](Comm::failed_ranks) | who is known here to have died |
//! | [`revoke`](Comm::revoke) | have everything on the communicator fail, on every rank, so that none stays waiting |
//! | [`agree`](Comm::agree) | decide on one value and one list of the absent, whoever dies meanwhile |
//! | [`shrink`](Comm::shrink) | make a communicator of the survivors |
//! | [`retry`](Comm::retry) | the loop of these that most programs need |
//!
//! They need no particular rank, and neither the launcher nor the root of start-up. To replace the dead, see
//! [`membership`](crate::membership).

mod request;

use std::sync::atomic::Ordering::Relaxed;

use rankwise_proto::agreement::{Ballot, Topic};

pub use self::request::Agreeing;
use crate::{Comm, Departure, Error, Result};

/// What the ranks have [agreed](Comm::agree) on. It is the same on all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agreed {
    /// The bitwise and of the flags of every rank that is not absent, and perhaps of some that are.
    pub flags: u64,
    /// The ranks that have died or left, in order. Among them is each that a rank which is not absent
    /// knew to be gone when it called. One that dies during the agreement may or may not be.
    pub absent: Vec<usize>,
}

/// The flags with which [`Comm::retry`] agrees on how an attempt went.
const SUCCEEDED: u64 = 0b01;
const MAY_RETRY: u64 = 0b10;

impl Comm {
    /// The ranks that are known here to be gone and not to have left in good order, in order.
    ///
    /// Other ranks may know of more or fewer. [`agree`](Self::agree) gives a list that they all share.
    #[inline]
    pub fn failed_ranks(&self) -> Vec<usize> {
        let departures = self.engine().departures(self.group()).into_iter().enumerate();
        let failed =
            departures.filter(|(_, how)| how.as_ref().is_some_and(|it| *it != Departure::Left));
        failed.map(|(rank, _)| rank).collect()
    }

    /// Has the messages, probes and collectives of this communicator fail with [`Error::Revoked`], here
    /// at once and on every other rank shortly, both those that are waiting and all later ones.
    ///
    /// A rank that sees a failure calls it so that the others, which may be waiting for this rank and
    /// not for the dead one, come to recover too. One call is enough, and more do no harm. If any rank
    /// that stays alive hears of it, all do.
    ///
    /// Messages that no receive has matched are discarded, and a transfer that is under way ends as it
    /// would have. Agreements, shrinking and growth go on working, and so do other communicators.
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// if world.rank() == 0 {
    ///     world.revoke();
    /// } else {
    ///     assert!(matches!(world.recv::<u8>(0, 7).await, Err(rankwise::Error::Revoked)));
    /// }
    /// world.shrink().await?.barrier().await?;
    /// # Ok(()) });
    /// ```
    pub fn revoke(&self) {
        self.engine().revoke(self.roster().context(), self.group());
    }

    /// Whether this rank has heard that the communicator is [revoked](Self::revoke).
    pub fn is_revoked(&self) -> bool {
        self.engine().is_revoked(self.roster().context())
    }

    /// Decides on the bitwise and of all the ranks' `flags`, and on who is absent.
    ///
    /// Every rank that lives gets the same result, however many die before or during the call. A
    /// communicator's agreements pair up in call order, apart from its collectives and whatever the
    /// handle's [key](Self::keyed). Shrinking and growth count among them.
    ///
    /// # Errors
    ///
    /// [`Error::Expelled`] if the others take this rank for gone. Deaths are no error.
    ///
    /// # Cancel safety
    ///
    /// A dropped request still does its part, and this rank's result is lost.
    ///
    /// # Examples
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let is_ready = world.rank() != 2;
    /// let agreed = world.agree(is_ready.into()).await?;
    /// assert_eq!((agreed.flags, agreed.absent), (0, vec![]));
    /// # Ok(()) });
    /// ```
    #[inline]
    pub fn agree(&self, flags: u64) -> Agreeing<Agreed> {
        let [topic] = self.topics();
        Agreeing::post(self, topic, Ballot { flags, ..Ballot::default() }, |comm, decision| {
            Agreed { flags: decision.flags, absent: comm.absent(&decision) }
        })
    }

    /// Makes a communicator of the ranks that have neither died nor left, in their present order.
    ///
    /// It is an [agreement](Self::agree): every rank calls it, and all get the same members. A rank that
    /// dies during the call may be among them, and then shows in the next operation.
    ///
    /// # Errors
    ///
    /// [`Error::Expelled`] if the others take this rank for gone.
    ///
    /// # Cancel safety
    ///
    /// A dropped request still does its part, so the others get a communicator with this rank in it.
    ///
    /// # Examples
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// if world.rank() == 0 {
    ///     return Ok(());
    /// }
    /// let survivors = world.shrink().await?;
    /// assert_eq!((survivors.rank(), survivors.size()), (world.rank() - 1, 2));
    /// # Ok(()) });
    /// ```
    #[inline]
    pub fn shrink(&self) -> Agreeing<Self> {
        let [topic] = self.topics();
        Agreeing::post(self, topic, self.ballot_with_context(), |comm, decision| {
            let survivors = comm.group().peers().filter(|peer| !decision.absent.contains(peer));
            comm.of_peers(survivors, decision.highest).expect("a rank that decides is not absent")
        })
    }

    /// Runs `step` until it has succeeded on every rank that lives, shrinking this handle after each
    /// attempt that has not. Every rank calls it.
    ///
    /// So either all the survivors go on with the result of the same attempt, or all try again. `step`
    /// has to find its share of the work from the communicator that it is given, and should change
    /// nothing that the next attempt needs. Each attempt costs one agreement.
    ///
    /// # Errors
    ///
    /// If `step` fails on some rank with an error that is not [recoverable](Error::is_recoverable), or
    /// twice in a row although nobody is gone. A rank on which it succeeded then gets [`Error::Revoked`].
    /// The handle has been shrunk all the same, and is fit for use.
    ///
    /// # Cancel safety
    ///
    /// It is not cancel safe: the ranks' agreements would no longer pair up.
    ///
    /// # Examples
    ///
    /// ```
    /// use rankwise::reduce::Sum;
    ///
    /// # rankwise::__private::example(3, async |mut world| {
    /// let total = world
    ///     .retry(async |comm| {
    ///         let share: usize = (comm.rank()..100).step_by(comm.size()).sum();
    ///         Ok(comm.all_reduce(share as u64, Sum).await?)
    ///     })
    ///     .await?;
    /// assert_eq!(total, 4950);
    /// # Ok(()) });
    /// ```
    pub async fn retry<T>(&mut self, mut step: impl AsyncFnMut(&Self) -> Result<T>) -> Result<T> {
        let mut was_in_vain = false;
        loop {
            let result = step(self).await;
            let flags = match &result {
                Ok(_) => SUCCEEDED | MAY_RETRY,
                Err(error) => {
                    self.revoke();
                    if error.is_recoverable() { MAY_RETRY } else { 0 }
                }
            };
            let flags = self.agree(flags).await?.flags;
            if flags & SUCCEEDED != 0 {
                return result;
            }
            let mut survivors = self.shrink().await?;
            let is_in_vain = survivors.size() == self.size();
            survivors.key = self.key;
            *self = survivors;
            if flags & MAY_RETRY == 0 || is_in_vain && was_in_vain {
                return result.and(Err(Error::Revoked));
            }
            was_in_vain = is_in_vain;
        }
    }

    /// Sets aside the communicator's next agreements.
    pub(crate) fn topics<const COUNT: usize>(&self) -> [Topic; COUNT] {
        let first = self.agreements().fetch_add(COUNT as u64, Relaxed);
        let context = self.roster().context();
        std::array::from_fn(|index| Topic { context, number: first + index as u64 })
    }

    /// A ballot whose sum has, as its `highest`, a context for a new communicator. Every rank
    /// proposes one, since any may be the only one to survive.
    pub(crate) fn ballot_with_context(&self) -> Ballot {
        let highest = self.engine().proposer.lock().fresh();
        Ballot {
            highest: highest.expect("2⁴² communicators take years to make"),
            ..Ballot::default()
        }
    }

    /// The ranks that a decision lists as absent, in order.
    pub(crate) fn absent(&self, decision: &Ballot) -> Vec<usize> {
        let ranks = self.group().peers().enumerate();
        ranks.filter(|(_, peer)| decision.absent.contains(peer)).map(|(rank, _)| rank).collect()
    }
}

impl Error {
    /// Whether the cause is that another rank is gone or has revoked the communicator, which
    /// [shrinking](Comm::shrink) or [healing](Comm::heal) it gets past.
    pub fn is_recoverable(&self) -> bool {
        matches!(self, Self::RankGone { .. } | Self::Revoked)
    }
}
