//! The collectives that move data without reducing it.

use rankwise_memory::{Element, Payload, View};
use rankwise_proto::collective::{Label, Operation};

use super::request::Given;
use super::{Collective, CollectiveError, Moving, Order, Parts};
use crate::engine::{Content, Delivery, SHORTEST_LOAN};
use crate::request::charge;
use crate::{Comm, Error};

impl Comm {
    /// Completes once every rank has called it.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// world.barrier().await?;
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    #[inline]
    pub fn barrier(&self) -> Collective<()> {
        let order = Order::untyped(Operation::Barrier, 0, Label::NOTHING);
        let posted = self.launch_short(&order, &[&[]]);
        let posted =
            posted.unwrap_or_else(|| self.launch_run(&order, &mut [Content::copy(&[])], None));
        Collective::new(posted, 0, |_, _| Ok(()))
    }

    /// Gives every rank the root's payload. The others pass `None`, and need not know its length.
    ///
    /// The ranks of a host all read one copy, which is the root's own if that is in the shared pool.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let weights = (world.rank() == 0).then(|| vec![0.5_f32; 1000]);
    /// let weights = world.broadcast(0, weights).await?;
    /// assert_eq!(weights.len(), 1000);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), and [`CollectiveError::NoData`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn broadcast<P: Payload>(
        &self,
        root: usize,
        payload: Option<P>,
    ) -> Moving<View<P::Element>, View<P::Element>> {
        let order = Order::moving::<P::Element>(Operation::Broadcast, root);
        let given = match payload {
            Some(payload) if self.rank() == root => [content(payload)].into(),
            _ => Given::new(),
        };
        let objection =
            (self.rank() == root && given.is_empty()).then(|| CollectiveError::NoData.into());
        Moving::new(given, |given| self.launch_reading(&order, given, objection), one, given_view)
    }

    /// Gives the root every rank's payload, whatever their lengths. The others get `None`.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let mine = vec![7_u8; world.rank()];
    /// if let Some(parts) = world.gather(0, mine).await? {
    ///     assert_eq!(parts[2], [7, 7]);
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn gather<P: Payload>(
        &self,
        root: usize,
        payload: P,
    ) -> Moving<Option<Parts<P::Element>>, View<P::Element>> {
        let order = Order::moving::<P::Element>(Operation::Gather, root);
        let finish = |delivery| (!matches!(delivery, Delivery::Nothing)).then(|| each(delivery));
        Moving::new(
            [content(payload)].into(),
            |given| self.launch_reading(&order, given, None),
            finish,
            given_view,
        )
    }

    /// Gives every rank every rank's payload, whatever their lengths.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let parts = world.all_gather(10 * world.rank()).await?;
    /// assert_eq!(parts.concat(), [0, 10, 20]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors).
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn all_gather<P: Payload>(
        &self,
        payload: P,
    ) -> Moving<Parts<P::Element>, View<P::Element>> {
        let order = Order::moving::<P::Element>(Operation::AllGather, 0);
        Moving::new(
            [content(payload)].into(),
            |given| self.launch_reading(&order, given, None),
            each,
            given_view,
        )
    }

    /// Gives each rank one of the root's payloads, whatever their lengths. The others pass `None`.
    ///
    /// To scatter one long buffer, cut it into [`Parts`].
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let rows = (world.rank() == 0).then(|| rankwise::Parts::even(vec![1.0_f64; 300], 3));
    /// let mine = world.scatter(0, rows).await?;
    /// assert_eq!(mine.len(), 100);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), [`CollectiveError::PartCount`] and
    /// [`CollectiveError::NoData`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn scatter<P: Payload>(
        &self,
        root: usize,
        parts: Option<impl IntoIterator<Item = P>>,
    ) -> Moving<View<P::Element>, Parts<P::Element>> {
        let order = Order::moving::<P::Element>(Operation::Scatter, root);
        let is_root = self.rank() == root;
        let objection = match parts.filter(|_| is_root) {
            Some(parts) => return self.launch_with_parts(order, contents(parts), one),
            None => is_root.then(|| CollectiveError::NoData.into()),
        };
        Moving::new(
            Given::new(),
            |given| self.launch_reading(&order, given, objection),
            one,
            given_parts,
        )
    }

    /// Sends one payload to each rank, and gives what each has sent to this one, whatever their lengths.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let outgoing = (0..3).map(|to| [world.rank(), to]);
    /// let incoming = world.all_to_all(outgoing).await?;
    /// assert_eq!(incoming[2], [2, world.rank()]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), and [`CollectiveError::PartCount`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn all_to_all<P: Payload>(
        &self,
        parts: impl IntoIterator<Item = P>,
    ) -> Moving<Parts<P::Element>, Parts<P::Element>> {
        let order = Order::moving::<P::Element>(Operation::AllToAll, 0);
        self.launch_with_parts(order, contents(parts), each)
    }

    /// Starts a collective to which this rank has to give a part for each.
    pub(super) fn launch_with_parts<T: Element, R>(
        &self,
        order: Order,
        parts: Given,
        finish: fn(Delivery) -> R,
    ) -> Moving<R, Parts<T>> {
        let (given, size) = (parts.len(), self.size());
        let objection =
            (given != size).then(|| Error::from(CollectiveError::PartCount { given, size }));
        Moving::new(
            parts,
            |given| self.launch_reading(&order, given, objection),
            finish,
            given_parts,
        )
    }
}

/// Takes a payload over. A long one is copied only if it [has to be](Payload::into_view).
#[inline(always)]
pub(super) fn content<P: Payload>(payload: P) -> Content {
    let bytes: &[u8] = bytemuck::cast_slice(payload.elements());
    if bytes.len() < SHORTEST_LOAN {
        return Content::copy(bytes);
    }
    charge(bytes.len());
    Content::View(payload.into_view().into_bytes())
}

pub(super) fn contents<P: Payload>(parts: impl IntoIterator<Item = P>) -> Given {
    parts.into_iter().map(content).collect()
}

fn given_view<T: Element>(mut given: Given) -> View<T> {
    given.pop().map(Content::into_elements).unwrap_or_default()
}

fn given_parts<T: Element>(given: Given) -> Parts<T> {
    given.into_iter().map(Content::into_elements).collect()
}

#[inline(always)]
fn elements<T: Element>(content: Content) -> View<T> {
    charge(content.bytes().len());
    content.into_elements()
}

fn one<T: Element>(delivery: Delivery) -> View<T> {
    if let Delivery::One(content) = delivery { elements(content) } else { View::new() }
}

fn each<T: Element>(delivery: Delivery) -> Parts<T> {
    delivery.into_parts().map(elements).collect()
}
