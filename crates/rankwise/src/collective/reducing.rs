//! The collectives that reduce.

use rankwise_memory::{Buffer, Element, Payload};
use rankwise_proto::collective::{Call, Operation};

#[cfg(doc)]
use super::CollectiveError;
use super::moving::contents;
use super::request::Given;
use super::{InPlace, Moving, Order, Parts, Values};
use crate::Comm;
use crate::engine::{Content, SHORTEST_LOAN};
use crate::reduce::{Reducer, Reduction};
use crate::request::charge;

impl Comm {
    /// Reduces every rank's values, element by element, and hands them back with the result in them.
    ///
    /// The values are as many on every rank, and the result is the same to the bit. See
    /// [`reduce`](crate::reduce) for the reductions, and [`Values`] for what can be reduced.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// use rankwise::reduce::{Max, Sum};
    ///
    /// assert_eq!(world.all_reduce(world.rank(), Max).await?, 2);
    ///
    /// let gradients = world.pools().select("shared=true")?.filled(0.5_f32, 1 << 16)?;
    /// let summed = world.all_reduce(gradients, Sum).await?;
    /// assert_eq!(summed[0], 1.5);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), and [`CollectiveError::Panicked`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    #[inline]
    pub fn all_reduce<V: Values>(
        &self,
        values: V,
        reduction: impl Reduction<V::Element>,
    ) -> InPlace<V> {
        self.in_place(Operation::AllReduce, 0, values, reduction.into_reducer())
    }

    /// Like [`all_reduce`](Self::all_reduce), but only the root gets the result. The others get `None`.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let total = world.reduce(0, [1_u32, 2], rankwise::reduce::Sum).await?;
    /// assert_eq!(total, (world.rank() == 0).then_some([3, 6]));
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), and [`CollectiveError::Panicked`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn reduce<V: Values>(
        &self,
        root: usize,
        values: V,
        reduction: impl Reduction<V::Element>,
    ) -> InPlace<V, Option<V>> {
        self.in_place(Operation::Reduce, root, values, reduction.into_reducer())
    }

    /// Gives each rank the reduction of the values of the ranks up to and including itself.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let so_far = world.scan(10_u32, rankwise::reduce::Sum).await?;
    /// assert_eq!(so_far, [10, 20, 30][world.rank()]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), and [`CollectiveError::Panicked`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn scan<V: Values>(&self, values: V, reduction: impl Reduction<V::Element>) -> InPlace<V> {
        self.in_place(Operation::Scan, 0, values, reduction.into_reducer())
    }

    /// Gives each rank the reduction of the values of the ranks before it. Rank 0 gets `None`.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let my_rows = 10_usize;
    /// let first_row = world.exclusive_scan(my_rows, rankwise::reduce::Sum).await?.unwrap_or(0);
    /// assert_eq!(first_row, 10 * world.rank());
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), and [`CollectiveError::Panicked`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn exclusive_scan<V: Values>(
        &self,
        values: V,
        reduction: impl Reduction<V::Element>,
    ) -> InPlace<V, Option<V>> {
        self.in_place(Operation::ExclusiveScan, 0, values, reduction.into_reducer())
    }

    /// Takes a part for each rank, and gives this rank the reduction of every rank's part for it.
    ///
    /// The parts for one rank are as long on all, but may differ from those for another. To pass one
    /// long buffer, cut it into [`Parts`].
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let gradients = rankwise::Parts::even(vec![1.0_f32; 300], 3);
    /// let shard = world.reduce_scatter(gradients, rankwise::reduce::Sum).await?;
    /// assert_eq!(shard, [3.0; 100]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), [`CollectiveError::PartCount`] and
    /// [`CollectiveError::Panicked`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn reduce_scatter<P: Payload>(
        &self,
        parts: impl IntoIterator<Item = P>,
        reduction: impl Reduction<P::Element>,
    ) -> Moving<Buffer<P::Element>, Parts<P::Element>> {
        self.reduce_parts(contents(parts), reduction.into_reducer())
    }

    pub(super) fn reduce_parts<T: Element>(
        &self,
        parts: Given,
        reducer: Reducer,
    ) -> Moving<Buffer<T>, Parts<T>> {
        let lengths = || parts.iter().map(|part| part.bytes().len() / size_of::<T>());
        let mut order = Order::reducing::<T>(Operation::ReduceScatter, 0, lengths().sum(), reducer);
        order.call.partition = Call::digest(lengths());
        self.launch_with_parts(order, parts, |delivery| {
            delivery.into_parts().next().map(Content::into_writable).unwrap_or_default()
        })
    }

    #[inline]
    pub(super) fn in_place<V: Values, R>(
        &self,
        operation: Operation,
        root: usize,
        mut values: V,
        reducer: Reducer,
    ) -> InPlace<V, R> {
        let elements = values.elements_mut();
        let (length, bytes) = (elements.len(), size_of_val(elements));
        let order = Order::reducing::<V::Element>(operation, root, length, reducer);
        charge(bytes);
        if let Some(posted) = self.launch_short(&order, &[bytemuck::cast_slice(elements)]) {
            return InPlace::new(posted, values, false);
        }
        let lent = (bytes >= SHORTEST_LOAN).then(|| values.lend()).flatten();
        let is_lent = lent.is_some();
        let input = match lent {
            Some(buffer) => Content::Buffer(buffer.into_bytes()),
            None => Content::copy(bytemuck::cast_slice(values.elements_mut())),
        };
        let posted = self.launch_run(&order, &mut [input], None);
        InPlace::new(posted, values, is_lent)
    }
}
