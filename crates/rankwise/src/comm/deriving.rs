//! Making communicators from communicators.

use super::founding::{Method, Place};
use super::{CommError, NewComm};
use crate::{Comm, Result};

impl Comm {
    /// Makes a communicator of the same ranks, whose messages and collectives never meet this one's.
    ///
    /// Give one to each library, so that its tags and wildcards are its own business. A clone, by
    /// contrast, is another handle to the same communicator.
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// let private = world.duplicate().await?;
    /// if world.rank() == 0 {
    ///     private.send(1, 0, 1_u8).await?;
    ///     world.send(1, 0, 2_u8).await?;
    /// } else {
    ///     assert_eq!(*world.recv::<u8>(0, 0).await?, [2]);
    ///     assert_eq!(*private.recv::<u8>(0, 0).await?, [1]);
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// See [`NewComm`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the other ranks still get their communicator.
    #[inline]
    pub fn duplicate(&self) -> NewComm {
        self.split_as(Method::Duplicate, 0, 0)
    }

    /// Makes a communicator for each `color`, of the ranks that give that colour.
    ///
    /// They are ranked by `order`, and where that is equal, as they are here. A rank that wants no
    /// part gives a colour that the others do not use, and drops its result.
    ///
    /// ```
    /// use rankwise::reduce::Sum;
    ///
    /// # rankwise::__private::example(4, async |world| {
    /// let half = world.split(world.rank() % 2, 0).await?;
    /// assert_eq!((half.rank(), half.size()), (world.rank() / 2, 2));
    /// let total = half.all_reduce(world.rank(), Sum).await?;
    /// assert_eq!(total, [0 + 2, 1 + 3][world.rank() % 2]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// See [`NewComm`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the other ranks still get their communicators.
    #[inline]
    pub fn split(&self, color: usize, order: usize) -> NewComm {
        self.split_as(Method::Split, color, order)
    }

    /// Makes a communicator for each host, of the ranks that share memory there, in their order here.
    ///
    /// With the setting `transport = "tcp"` no ranks share memory, and each is alone in its own.
    ///
    /// ```
    /// # rankwise::__private::example(2, async |world| {
    /// let host = world.split_by_host().await?;
    /// let leaders = world.split(usize::from(host.rank() != 0), 0).await?;
    /// if host.rank() == 0 {
    ///     println!("{} ranks here, on one of {} hosts", host.size(), leaders.size());
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// See [`NewComm`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the other ranks still get their communicators.
    #[inline]
    pub fn split_by_host(&self) -> NewComm {
        let host = self.host_of(self.rank()).expect("this rank is a member");
        self.split_as(Method::SplitByHost, host.index(), 0)
    }

    /// Makes a communicator of the listed ranks, in the order of the list.
    ///
    /// Every rank calls it with the same list. Those that are not on it get `None`.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let pair = world.subset([2, 0]).await?;
    /// assert_eq!(pair.map(|pair| pair.rank()), [Some(1), None, Some(0)][world.rank()]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`NewComm`], and if a listed rank [does not exist](crate::Error::NoSuchRank) or
    /// [comes twice](CommError::RepeatedRank).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, the other ranks still get their communicator.
    pub fn subset(&self, ranks: impl IntoIterator<Item = usize>) -> NewComm<Option<Self>> {
        // A longer list is wrong by then, and may be endless.
        let ranks: Vec<_> = ranks.into_iter().take(self.size() + 1).collect();
        let place = self.place_among(&ranks);
        self.found(Method::Subset, ranks, place, |mut made| made.pop())
    }

    /// The rank in `other` of the process that has `rank` here, if it is in both.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// if let Some(pair) = world.subset([2, 0]).await? {
    ///     assert_eq!(pair.translate(0, &world), Some(2));
    ///     assert_eq!(world.translate(1, &pair), None);
    /// }
    /// # Ok(()) });
    /// ```
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        let is_same_job = std::sync::Arc::ptr_eq(self.engine(), other.engine());
        other.group().rank(self.group().peer(rank).filter(|_| is_same_job)?)
    }

    #[inline]
    fn split_as(&self, method: Method, color: usize, order: usize) -> NewComm {
        self.found(method, [], Ok(Place { color: Some(color), order }), |mut made| made.remove(0))
    }

    fn place_among(&self, ranks: &[usize]) -> Result<Place> {
        let mut is_listed = vec![false; self.size()];
        for &rank in ranks {
            self.peer(rank)?;
            if std::mem::replace(&mut is_listed[rank], true) {
                return Err(CommError::RepeatedRank { rank }.into());
            }
        }
        let order = ranks.iter().position(|&rank| rank == self.rank());
        Ok(order.map_or_else(Place::default, |order| Place { color: Some(0), order }))
    }
}
