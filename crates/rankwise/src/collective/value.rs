//! Collectives of serde values.

use rankwise_proto::collective::{Label, Operation};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::moving::content;
use super::request::Posted;
use super::{Collective, CollectiveError, Order};
#[cfg(doc)]
use crate::Error;
use crate::engine::{Content, Delivery};
use crate::request::value::{ENCODED, decode, encode};
use crate::{Comm, Result};

impl Comm {
    /// Like [`broadcast`](Self::broadcast), for any value that [`send_value`](Self::send_value) takes.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let path = (world.rank() == 0).then(|| "model.bin".to_owned());
    /// assert_eq!(world.broadcast_value(0, path.as_ref()).await?, "model.bin");
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), [`Error::Encode`],
    /// [`CollectiveError::Decode`] and [`CollectiveError::NoData`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn broadcast_value<V: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: Option<&V>,
    ) -> Collective<V> {
        let bytes = (self.rank() == root).then(|| encode(value.ok_or(CollectiveError::NoData)?));
        Collective::new(
            self.launch_encoded(Operation::Broadcast, root, bytes),
            root,
            |delivery, root| value_from(root, &delivery.into_parts().next().unwrap_or_default()),
        )
    }

    /// Like [`gather`](Self::gather), for any value that [`send_value`](Self::send_value) takes.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let name = format!("worker {}", world.rank());
    /// if let Some(names) = world.gather_values(0, &name).await? {
    ///     assert_eq!(names[2], "worker 2");
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), [`Error::Encode`] and
    /// [`CollectiveError::Decode`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn gather_values<V: Serialize + DeserializeOwned>(
        &self,
        root: usize,
        value: &V,
    ) -> Collective<Option<Vec<V>>> {
        Collective::new(
            self.launch_encoded(Operation::Gather, root, Some(encode(value))),
            root,
            |delivery, _| {
                (!matches!(delivery, Delivery::Nothing)).then(|| values(delivery)).transpose()
            },
        )
    }

    /// Like [`all_gather`](Self::all_gather), for any value that [`send_value`](Self::send_value) takes.
    ///
    /// ```
    /// # rankwise::__private::example(3, async |world| {
    /// let is_ready = world.rank() != 1;
    /// assert_eq!(world.all_gather_values(&is_ready).await?, [true, false, true]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every collective](crate::collective#errors), [`Error::Encode`] and
    /// [`CollectiveError::Decode`].
    ///
    /// # Cancel safety
    ///
    /// If it is dropped, it [still completes](crate::collective#cancel-safety) on the other ranks.
    pub fn all_gather_values<V: Serialize + DeserializeOwned>(
        &self,
        value: &V,
    ) -> Collective<Vec<V>> {
        let posted = self.launch_encoded(Operation::AllGather, 0, Some(encode(value)));
        Collective::new(posted, 0, |delivery, _| values(delivery))
    }

    fn launch_encoded(
        &self,
        operation: Operation,
        root: usize,
        bytes: Option<Result<Vec<u8>>>,
    ) -> Posted {
        const LABEL: Label = Order::label(ENCODED);
        let order = Order::untyped(operation, root, LABEL);
        match bytes.transpose() {
            Ok(bytes) => self.launch_reading(&order, bytes.map(content).as_slice(), None),
            Err(error) => self.launch_run(&order, &mut [], Some(error)),
        }
    }
}

fn value_from<V: DeserializeOwned>(rank: usize, content: &Content) -> Result<V> {
    let wanted = std::any::type_name::<V>();
    decode(content.bytes())
        .map_err(|reason| CollectiveError::Decode { rank, wanted, reason }.into())
}

fn values<V: DeserializeOwned>(delivery: Delivery) -> Result<Vec<V>> {
    delivery.into_parts().enumerate().map(|(rank, content)| value_from(rank, &content)).collect()
}
