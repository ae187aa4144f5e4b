//! Collectives that are made once and started many times.

use std::task::{Context, Poll};

use rankwise_memory::{Buffer, Element, Payload, View, copy};
use rankwise_proto::collective::Operation;

use super::moving::contents;
use super::{CollectiveError, Parts, Values};
use crate::reduce::{Reducer, Reduction};
use crate::request::{Driver, Effort, buffer_access, future};
use crate::{AnyRequest, Comm, Error, Persistent, Request, Result};

/// One start's result, and the buffer if that start had taken it and can hand it back.
type Round<B, R> = AnyRequest<(Result<R>, Option<Box<B>>)>;
/// Starts the collective once. It takes the buffer only to write the result over it.
type Starter<B, R> = Box<dyn Fn(&Comm, &mut Option<Box<B>>) -> Option<Round<B, R>> + Send>;

/// A collective that keeps its buffer `B` and is [started](Persistent) many times, each time giving an `R`.
///
/// Each start counts as a call in the communicator's order, or in its key's, and may meet a plain call on another rank.
/// A reduction writes its result over the buffer, on the ranks that get one. The other collectives send a copy of the
/// buffer, and give what their plain forms do.
///
/// ```
/// use rankwise::reduce::Sum;
/// use rankwise::request::start_all;
///
/// # rankwise::__private::example(3, async |world| {
/// let mut gradients = world.persistent_all_reduce(vec![0.0_f32; 1000], Sum);
/// let mut losses = world.persistent_all_gather(0.0_f32);
/// for step in 0..5 {
///     gradients.buffer_mut()?.fill(step as f32);
///     *losses.buffer_mut()? = 0.5;
///     start_all([&mut gradients, &mut losses])?;
///     (&mut gradients).await?;
///     assert_eq!(gradients.buffer()?[0], 3.0 * step as f32);
///     assert_eq!((&mut losses).await?.concat(), [0.5; 3]);
/// }
/// # Ok(()) });
/// ```
///
/// # Cancel safety
///
/// Giving up a wait for `&mut request` loses nothing. If the request itself is dropped while it is active, that round
/// [still completes](super#cancel-safety) on the other ranks.
#[must_use = "a persistent request does nothing until it is started"]
pub struct PersistentCollective<B, R = ()> {
    comm: Comm,
    buffer: Option<Box<B>>,
    starter: Starter<B, R>,
    round: Option<Round<B, R>>,
}

impl<B: Send + 'static, R: 'static> PersistentCollective<B, R> {
    buffer_access!();
}

impl<B: Send + 'static, R: 'static> Persistent for PersistentCollective<B, R> {
    fn start(&mut self) -> Result<()> {
        self.check_startable()?;
        self.round = (self.starter)(&self.comm, &mut self.buffer);
        Ok(())
    }

    fn check_startable(&self) -> Result<()> {
        match (&self.round, &self.buffer) {
            (Some(_), _) => Err(Error::Active),
            (None, None) => Err(CollectiveError::BufferLost.into()),
            (None, Some(_)) => Ok(()),
        }
    }
}

impl<B: Send + 'static, R: 'static> Request for PersistentCollective<B, R> {
    fn cancel(&mut self) {
        self.round.iter_mut().for_each(Request::cancel);
    }

    fn is_active(&self) -> bool {
        self.round.is_some()
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn poll_ready(&mut self, context: &mut Context<'_>, effort: Effort) -> Poll<()> {
        self.round.as_mut().map_or(Poll::Ready(()), |round| round.poll_ready(context, effort))
    }

    fn take_output(&mut self) -> Result<R> {
        let (result, buffer) = self.round.take().ok_or(Error::Inactive)?.take_output();
        self.buffer = self.buffer.take().or(buffer);
        result
    }

    fn driver(&self) -> Option<Driver<'_>> {
        Some(Driver(self.comm.engine()))
    }
}

future!([B: Send + 'static, R: 'static] PersistentCollective<B, R> => Result<R>);

/// The persistent forms of the collectives.
impl Comm {
    /// A [`barrier`](Self::barrier) to start many times.
    ///
    /// ```
    /// use rankwise::Persistent;
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut barrier = world.persistent_barrier();
    /// for _step in 0..3 {
    ///     barrier.start()?;
    ///     (&mut barrier).await?;
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    #[inline]
    pub fn persistent_barrier(&self) -> PersistentCollective<()> {
        self.repeat((), |comm, ()| comm.barrier())
    }

    /// A [`broadcast`](Self::broadcast) to start many times. Only the root's buffer is read.
    ///
    /// ```
    /// use rankwise::Persistent;
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut rate = world.persistent_broadcast(0, 0.0_f32);
    /// *rate.buffer_mut()? = 0.5;
    /// rate.start()?;
    /// assert_eq!((&mut rate).await?, [0.5]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_broadcast<P: Payload + Send + 'static>(
        &self,
        root: usize,
        buffer: P,
    ) -> PersistentCollective<P, View<P::Element>> {
        self.repeat(buffer, move |comm, buffer| {
            comm.broadcast(root, (comm.rank() == root).then(|| comm.snapshot(buffer.elements())))
        })
    }

    /// A [`gather`](Self::gather) to start many times.
    ///
    /// ```
    /// use rankwise::Persistent;
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut reports = world.persistent_gather(0, world.rank());
    /// reports.start()?;
    /// if let Some(parts) = (&mut reports).await? {
    ///     assert_eq!(parts.concat(), [0, 1]);
    /// }
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_gather<P: Payload + Send + 'static>(
        &self,
        root: usize,
        buffer: P,
    ) -> PersistentCollective<P, Option<Parts<P::Element>>> {
        self.repeat(buffer, move |comm, buffer| comm.gather(root, comm.snapshot(buffer.elements())))
    }

    /// An [`all_gather`](Self::all_gather) to start many times.
    ///
    /// ```
    /// use rankwise::Persistent;
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut loads = world.persistent_all_gather(10 * world.rank());
    /// loads.start()?;
    /// assert_eq!((&mut loads).await?.concat(), [0, 10]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_all_gather<P: Payload + Send + 'static>(
        &self,
        buffer: P,
    ) -> PersistentCollective<P, Parts<P::Element>> {
        self.repeat(buffer, |comm, buffer| comm.all_gather(comm.snapshot(buffer.elements())))
    }

    /// A [`scatter`](Self::scatter) to start many times. Only the root's parts are read, and the others need have none.
    ///
    /// ```
    /// use rankwise::Persistent;
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut work = world.persistent_scatter(0, vec![10_usize, 11]);
    /// work.start()?;
    /// assert_eq!((&mut work).await?, [10 + world.rank()]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_scatter<P: Payload + Send + 'static>(
        &self,
        root: usize,
        parts: Vec<P>,
    ) -> PersistentCollective<Vec<P>, View<P::Element>> {
        self.repeat(parts, move |comm, parts| comm.scatter(root, Some(comm.snapshots(parts))))
    }

    /// An [`all_to_all`](Self::all_to_all) to start many times.
    ///
    /// ```
    /// use rankwise::Persistent;
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut shuffle = world.persistent_all_to_all(vec![world.rank(); 2]);
    /// shuffle.start()?;
    /// assert_eq!((&mut shuffle).await?.concat(), [0, 1]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_all_to_all<P: Payload + Send + 'static>(
        &self,
        parts: Vec<P>,
    ) -> PersistentCollective<Vec<P>, Parts<P::Element>> {
        self.repeat(parts, |comm, parts| comm.all_to_all(comm.snapshots(parts)))
    }

    /// A [`reduce_scatter`](Self::reduce_scatter) to start many times.
    ///
    /// ```
    /// use rankwise::{Persistent, reduce::Sum};
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut shard = world.persistent_reduce_scatter(vec![[1_u32; 4]; 2], Sum);
    /// shard.start()?;
    /// assert_eq!((&mut shard).await?, [2; 4]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_reduce_scatter<P: Payload + Send + 'static>(
        &self,
        parts: Vec<P>,
        reduction: impl Reduction<P::Element>,
    ) -> PersistentCollective<Vec<P>, Buffer<P::Element>> {
        let reducer = reduction.into_reducer();
        self.repeat(parts, move |comm, parts| {
            comm.reduce_parts(contents(comm.snapshots(parts)), reducer.clone())
        })
    }

    /// An [`all_reduce`](Self::all_reduce) to start many times.
    ///
    /// ```
    /// use rankwise::{Persistent, reduce::Sum};
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut sums = world.persistent_all_reduce([1_u32, 2], Sum);
    /// sums.start()?;
    /// (&mut sums).await?;
    /// assert_eq!(*sums.buffer()?, [2, 4]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_all_reduce<V: Values>(
        &self,
        values: V,
        reduction: impl Reduction<V::Element>,
    ) -> PersistentCollective<V> {
        self.repeat_in_place(Operation::AllReduce, 0, values, reduction.into_reducer(), true)
    }

    /// A [`reduce`](Self::reduce) to start many times. It changes only the root's values.
    ///
    /// ```
    /// use rankwise::{Persistent, reduce::Sum};
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut total = world.persistent_reduce(0, 5_u32, Sum);
    /// total.start()?;
    /// (&mut total).await?;
    /// assert_eq!(*total.buffer()?, [10, 5][world.rank()]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_reduce<V: Values>(
        &self,
        root: usize,
        values: V,
        reduction: impl Reduction<V::Element>,
    ) -> PersistentCollective<V> {
        self.repeat_in_place(
            Operation::Reduce,
            root,
            values,
            reduction.into_reducer(),
            self.rank() == root,
        )
    }

    /// A [`scan`](Self::scan) to start many times.
    ///
    /// ```
    /// use rankwise::{Persistent, reduce::Sum};
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut so_far = world.persistent_scan(5_u32, Sum);
    /// so_far.start()?;
    /// (&mut so_far).await?;
    /// assert_eq!(*so_far.buffer()?, [5, 10][world.rank()]);
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_scan<V: Values>(
        &self,
        values: V,
        reduction: impl Reduction<V::Element>,
    ) -> PersistentCollective<V> {
        self.repeat_in_place(Operation::Scan, 0, values, reduction.into_reducer(), true)
    }

    /// An [`exclusive_scan`](Self::exclusive_scan) to start many times. It leaves rank 0's values as they are.
    ///
    /// ```
    /// use rankwise::{Persistent, reduce::Sum};
    ///
    /// # rankwise::__private::example(2, async |world| {
    /// let mut before = world.persistent_exclusive_scan(7 + world.rank(), Sum);
    /// before.start()?;
    /// (&mut before).await?;
    /// assert_eq!(*before.buffer()?, 7);
    /// # Ok(()) });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// As for [every persistent collective](PersistentCollective#cancel-safety).
    pub fn persistent_exclusive_scan<V: Values>(
        &self,
        values: V,
        reduction: impl Reduction<V::Element>,
    ) -> PersistentCollective<V> {
        self.repeat_in_place(
            Operation::ExclusiveScan,
            0,
            values,
            reduction.into_reducer(),
            self.rank() > 0,
        )
    }

    /// Makes a persistent collective that leaves its buffer alone.
    pub(crate) fn repeat<
        B: Send + 'static,
        R: 'static,
        E: Into<Error>,
        Q: Request<Output = Result<R, E>>,
    >(
        &self,
        buffer: B,
        start: impl Fn(&Self, &B) -> Q + Send + 'static,
    ) -> PersistentCollective<B, R> {
        let starter: Starter<B, R> = Box::new(move |comm, buffer| {
            Some(AnyRequest::new(start(comm, buffer.as_ref()?), |result| {
                (result.map_err(E::into), None)
            }))
        });
        PersistentCollective {
            comm: self.clone(),
            buffer: Some(Box::new(buffer)),
            starter,
            round: None,
        }
    }

    fn repeat_in_place<V: Values>(
        &self,
        operation: Operation,
        root: usize,
        values: V,
        reducer: Reducer,
        gets_result: bool,
    ) -> PersistentCollective<V> {
        let starter: Starter<V, ()> = Box::new(move |comm, values| {
            if !gets_result {
                let copy = comm.snapshot(values.as_mut()?.elements_mut());
                let request = comm.in_place::<_, Option<_>>(operation, root, copy, reducer.clone());
                return Some(AnyRequest::new(request, |result| {
                    (result.map(drop).map_err(Error::from), None)
                }));
            }
            let request =
                comm.in_place::<_, Option<V>>(operation, root, *values.take()?, reducer.clone());
            Some(AnyRequest::new(request, |result| match result {
                Ok(values) => (Ok(()), values.map(Box::new)),
                Err(failed) => (Err(failed.error), failed.buffer.map(Box::new)),
            }))
        });
        PersistentCollective {
            comm: self.clone(),
            buffer: Some(Box::new(values)),
            starter,
            round: None,
        }
    }

    /// A copy, in memory that this host's ranks can read in place if there is room in that.
    fn snapshot<T: Element>(&self, elements: &[T]) -> Buffer<T> {
        let shared = self.engine().shared_pool.allocate_bytes(size_of_val(elements));
        let Some(mut buffer) = shared.ok().and_then(|bytes| bytes.cast().ok()) else {
            return copy::to_vec(elements).into();
        };
        copy::over(&mut buffer, elements);
        buffer
    }

    fn snapshots<P: Payload>(&self, parts: &[P]) -> impl Iterator<Item = Buffer<P::Element>> {
        parts.iter().map(|part| self.snapshot(part.elements()))
    }
}
