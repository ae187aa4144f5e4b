//! Operations in which every rank of a communicator takes part.
//!
//! They are methods of [`Comm`], and this module holds their types.
//!
//! | moves data | reduces it |
//! |---|---|
//! | [`barrier`](Comm::barrier), [`broadcast`](Comm::broadcast) | [`reduce`](Comm::reduce), [`all_reduce`](Comm::all_reduce) |
//! | [`gather`](Comm::gather), [`all_gather`](Comm::all_gather) | [`scan`](Comm::scan), [`exclusive_scan`](Comm::exclusive_scan) |
//! | [`scatter`](Comm::scatter), [`all_to_all`](Comm::all_to_all) | [`reduce_scatter`](Comm::reduce_scatter) |
//!
//! # Order
//!
//! The collectives of a communicator pair up in the order of the calls, and any number can be in flight. Tasks that
//! cannot agree on an order use [`Comm::keyed`].
//!
//! # Errors
//!
//! - [`CollectiveError::Mismatch`] if a rank gets data from one that disagrees on the operation, the root, the element
//!   type, the reduction or a reduction's length. It tells the others, and nobody gets wrong data, though a rank that
//!   only sends may succeed. Ranks that disagree so that none gets any data are left waiting.
//! - [`Error::RankGone`] once any rank of the communicator has died, or if one that is needed has left.
//! - [`CollectiveError::Refused`] if another rank's arguments were bad. That rank gets an error of its own, such as
//!   [`Error::NoSuchRank`] for a root that is out of range.
//!
//! Except after a death, the communicator remains usable. The error hands back what the rank gave: see [`Moving`] and
//! [`InPlace`].
//!
//! # Cancel safety
//!
//! A collective that is dropped still does its part, so it completes on the other ranks, and this rank's result is
//! lost. To wait for it again after a `select!` or a `timeout`, pass `&mut request`. A shutdown waits for it as for a
//! pending send.

mod error;
mod moving;
mod parts;
mod persistent;
mod reducing;
mod request;
#[cfg(feature = "serde")]
mod value;

use std::sync::Arc;

pub use rankwise_memory::Values;
use rankwise_proto::frame::Envelope;
use smallvec::SmallVec;

pub use self::error::CollectiveError;
#[cfg(feature = "cuda")]
pub(crate) use self::error::explain;
pub use self::parts::Parts;
pub use self::persistent::PersistentCollective;
use self::request::Posted;
pub use self::request::{Collective, InPlace, Moving, Reduced};
use crate::engine::{Content, Launch, Order};
use crate::request::Ticket;
use crate::{Comm, Error};

impl Comm {
    /// A handle to the same communicator whose collectives pair up by `key`, and not by the order of all calls.
    ///
    /// So independent tasks can each run collectives, in whatever order they are scheduled on each rank. A request id
    /// makes a good key. Collectives with the same key pair up in call order, and run one after another. A key costs
    /// nothing while none of its collectives is in flight, unless one has failed or was
    /// [aborted](Self::abort_key): then the key must not be used again. It is remembered until five minutes have
    /// passed and 4,096 later keys have failed.
    ///
    /// Unlike the others, a keyed collective with a root, and a keyed scan, ends on no rank before all have called it.
    /// Messages between two ranks are not affected by the key.
    ///
    /// ```
    /// use rankwise::reduce::Sum;
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// // Each rank starts with another request.
    /// let ids = if world.rank() == 0 { [7, 8] } else { [8, 7] };
    /// let sums = ids.map(|id| world.keyed(id).all_reduce(id, Sum));
    /// for (id, sum) in ids.into_iter().zip(sums) {
    ///     assert_eq!(sum.await?, 2 * id);
    /// }
    /// # Ok(()) });
    /// ```
    #[must_use]
    pub fn keyed(&self, key: u64) -> Self {
        let mut keyed = self.clone();
        keyed.key = Some(key);
        keyed
    }

    /// Ends the collectives with this [key](Self::keyed) on every rank that has not finished them, and those that any
    /// rank starts later, with [`CollectiveError::Aborted`].
    ///
    /// One rank's call is enough, whether or not it has started a collective with the key. Other keys, and collectives
    /// with none, are not affected.
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// if world.rank() == 0 {
    ///     world.abort_key(7);
    /// } else {
    ///     assert!(world.keyed(7).barrier().await.is_err());
    /// }
    /// world.barrier().await?;
    /// # Ok(()) });
    /// ```
    pub fn abort_key(&self, key: u64) {
        self.engine().abort_collectives(self.roster(), key);
    }

    /// Starts a collective by the engine's short cut, if it can take that.
    #[inline(always)]
    fn launch_short(&self, order: &Order, inputs: &[&[u8]]) -> Option<Posted> {
        if self.key.is_some() {
            return None;
        }
        let token = self.engine().start_brief(self.roster(), order, inputs)?;
        Some(Posted::new(Ticket::new(self, token), order.call.operation, None))
    }

    /// Starts a collective that only reads what it is given. With an `objection` it fails at once on every rank.
    #[inline]
    fn launch_reading(&self, order: &Order, given: &[Content], objection: Option<Error>) -> Posted {
        let short = match given {
            _ if objection.is_some() => None,
            [] => self.launch_short(order, &[]),
            [only] => self.launch_short(order, &[only.bytes()]),
            all => self.launch_short(
                order,
                &all.iter().map(Content::bytes).collect::<SmallVec<[_; 16]>>(),
            ),
        };
        short.unwrap_or_else(|| {
            let mut twins: SmallVec<[_; 8]> = given.iter().map(Content::twin).collect();
            self.launch_run(order, &mut twins, objection)
        })
    }

    /// Starts any collective. With an `objection` it fails at once on every rank.
    fn launch_run(
        &self,
        order: &Order,
        inputs: &mut [Content],
        objection: Option<Error>,
    ) -> Posted {
        let (mut order, roster) = (order.clone(), Arc::clone(self.roster()));
        let bad_root = self.peer(order.call.root).err().inspect(|_| order.call.root = 0);
        let objection = bad_root.or(objection).map(Box::new);
        let (operation, is_keyed) = (order.call.operation, self.key.is_some());
        let (context, tag) = match self.key {
            Some(key) => roster.keyed_channel(key),
            None => self.engine().next_channel(&roster),
        };
        let schedule = roster.schedule(order.shape(is_keyed), &self.engine().directory);
        let envelope = Envelope { context, tag, element: order.call.signature().0 };
        let bytes = inputs.iter().map(|input| input.bytes().len()).sum();
        let launch = Launch { roster, envelope, is_keyed, order, bytes, schedule };
        let token = self.engine().start_collective(
            launch,
            inputs,
            objection.as_ref().map(ToString::to_string),
        );
        Posted::new(Ticket::new(self, token), operation, objection)
    }
}
