//! The collectives of device buffers.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rankwise_memory::{DeviceMemory, DeviceSpan, Element};
use rankwise_proto::collective::Operation;

use super::exchange::{Call, Exchange};
use super::reducer::{self, Recipients};
use super::request::{Task, hand_back};
use super::{DeviceCollective, DeviceComm, DeviceReduction};
use crate::gpu::{DeviceBuffer, DevicePayload, Fold};
use crate::transfer::device_error;
use crate::{Failed, Result};

/// A collective that works in the buffer `B`.
type InPlace<B> = DeviceCollective<Result<B, Failed<Option<B>>>>;

/// A collective that hands back its input `B`, and gives new memory.
type Giving<B> =
    DeviceCollective<Result<(B, DeviceBuffer<<B as DevicePayload>::Element>), Failed<Option<B>>>>;

/// These pair up with the communicator's other collectives, and have the same
/// [order, errors and cancel safety](crate::collective). Every rank passes a device buffer. If a rank's
/// GPU fails it gets [`Error::Gpu`](crate::Error::Gpu), and the others
/// [`Refused`](crate::CollectiveError::Refused). An error holds the buffer, unless a GPU that has
/// faulted was using it.
impl DeviceComm {
    /// Copies the root's buffer over the others', which are as long.
    ///
    /// ```no_run
    /// # use rankwise::gpu::*;
    /// # async fn example(gpu: DeviceComm, weights: DeviceBuffer<f32>) -> rankwise::Result<()> {
    /// let weights = gpu.broadcast(0, weights).await?;
    /// # Ok(()) }
    /// ```
    pub fn broadcast<B: DevicePayload>(&self, root: usize, buffer: B) -> InPlace<B> {
        let call = (Operation::Broadcast, Some(root), None);
        self.launch(
            call,
            buffer,
            |buffer, ()| buffer,
            move |exchange, span| {
                let (mut sends, mut receives) = (Vec::new(), Vec::new());
                if exchange.rank() == root {
                    sends.extend(exchange.others().map(|rank| (rank, span.clone())));
                } else {
                    receives.push((root, span));
                }
                exchange.step(0, sends, receives).boxed()
            },
        )
    }

    /// Gives every rank all the ranks' buffers, whatever their lengths, joined in rank order.
    ///
    /// ```no_run
    /// # use rankwise::gpu::*;
    /// # async fn example(gpu: DeviceComm, shard: DeviceBuffer<f32>) -> rankwise::Result<()> {
    /// let (shard, whole) = gpu.all_gather(shard).await?;
    /// # Ok(()) }
    /// ```
    pub fn all_gather<B: DevicePayload>(&self, buffer: B) -> Giving<B> {
        self.launch((Operation::AllGather, None, None), buffer, with_new, |exchange, span| {
            join(exchange, exchange.bytes.clone(), move |_| span.clone()).boxed()
        })
    }

    /// Cuts the buffer, which is as long on all ranks, into a part for each rank as
    /// [`Parts::even`](crate::Parts::even) does. Gives all the ranks' parts for this one, joined in
    /// rank order.
    ///
    /// ```no_run
    /// # use rankwise::gpu::*;
    /// # async fn example(gpu: DeviceComm, tokens: DeviceBuffer<f32>) -> rankwise::Result<()> {
    /// let (tokens, mine) = gpu.all_to_all(tokens).await?;
    /// # Ok(()) }
    /// ```
    pub fn all_to_all<B: DevicePayload>(&self, buffer: B) -> Giving<B> {
        self.launch((Operation::AllToAll, None, None), buffer, with_new, |exchange, span| {
            let lengths = vec![exchange.part(exchange.rank()).len(); exchange.bytes.len()];
            join(exchange, lengths, move |rank| span.slice(exchange.part(rank))).boxed()
        })
    }

    /// Reduces the ranks' buffers on their GPUs, and hands each back with the result in it.
    ///
    /// The values are combined in rank order, `f16` and `bf16` in `f32`, and the result is the same
    /// to the bit on every rank. The first use of a reduction and a type compiles a kernel with NVRTC.
    ///
    /// ```no_run
    /// # use rankwise::gpu::*;
    /// # async fn example(gpu: DeviceComm, gradients: DeviceBuffer<f32>) -> rankwise::Result<()> {
    /// let gradients = gpu.all_reduce(gradients, rankwise::reduce::Mean).await?;
    /// # Ok(()) }
    /// ```
    pub fn all_reduce<B: DevicePayload, R: DeviceReduction<B::Element>>(
        &self,
        buffer: B,
        _: R,
    ) -> InPlace<B> {
        self.launch_reduction((R::FOLD, Recipients::All), buffer, |buffer, _| buffer)
    }

    /// Like [`all_reduce`](Self::all_reduce), but only the root's buffer gets the result. The others
    /// are left as they are.
    ///
    /// ```no_run
    /// # use rankwise::gpu::*;
    /// # async fn example(gpu: DeviceComm, counts: DeviceBuffer<u32>) -> rankwise::Result<()> {
    /// let counts = gpu.reduce(0, counts, rankwise::reduce::Sum).await?;
    /// # Ok(()) }
    /// ```
    pub fn reduce<B: DevicePayload, R: DeviceReduction<B::Element>>(
        &self,
        root: usize,
        buffer: B,
        _: R,
    ) -> InPlace<B> {
        self.launch_reduction((R::FOLD, Recipients::Root(root)), buffer, |buffer, _| buffer)
    }

    /// Like [`all_reduce`](Self::all_reduce), but leaves the buffer as it is and gives this rank's
    /// part of the result, cut as [`Parts::even`](crate::Parts::even) does.
    ///
    /// ```no_run
    /// # use rankwise::gpu::*;
    /// # async fn example(gpu: DeviceComm, gradients: DeviceBuffer<f32>) -> rankwise::Result<()> {
    /// let (gradients, shard) = gpu.reduce_scatter(gradients, rankwise::reduce::Sum).await?;
    /// # Ok(()) }
    /// ```
    pub fn reduce_scatter<B: DevicePayload, R: DeviceReduction<B::Element>>(
        &self,
        buffer: B,
        _: R,
    ) -> Giving<B> {
        self.launch_reduction((R::FOLD, Recipients::Each), buffer, |buffer, part| {
            with_new(buffer, part.expect("each rank gets a part"))
        })
    }

    fn launch_reduction<B: DevicePayload, R: Send + 'static>(
        &self,
        (fold, recipients): (Fold, Recipients),
        buffer: B,
        finish: fn(B, Option<DeviceSpan>) -> R,
    ) -> DeviceCollective<Result<R, Failed<Option<B>>>> {
        let (operation, root) = match recipients {
            Recipients::All => (Operation::AllReduce, None),
            Recipients::Root(root) => (Operation::Reduce, Some(root)),
            Recipients::Each => (Operation::ReduceScatter, None),
        };
        let turn = self.reducer.as_ref().map(|turns| turns.next());
        self.launch((operation, root, Some(fold)), buffer, finish, move |exchange, span| {
            reducer::reduce(exchange, turn, (fold, recipients), span).boxed()
        })
    }

    fn launch<B: DevicePayload, T: Send + 'static, R: Send + 'static>(
        &self,
        (operation, root, fold): (Operation, Option<usize>, Option<Fold>),
        buffer: B,
        finish: fn(B, T) -> R,
        body: impl for<'a> FnOnce(&'a Exchange, DeviceSpan) -> BoxFuture<'a, Result<T>> + Send + 'static,
    ) -> DeviceCollective<Result<R, Failed<Option<B>>>> {
        let (span, ready) = self.borrow(buffer);
        let ready = root.map_or(Ok(()), |root| self.comm.peer(root).map(drop)).and(ready);
        let call = Call { operation, element: B::Element::TYPE, root, fold, bytes: span.len() };
        let (agreement, lent) = (Exchange::propose(self, &call), span.clone());
        let unfinished = self.comm.engine().courier.collectives.subscribe();
        let work = async move {
            let (_unfinished, exchange) = (unfinished, agreement.await?);
            let result = async {
                exchange.follow(ready?).await?;
                body(&exchange, lent).await
            };
            result.await.map_err(|error| exchange.fail(error))
        };
        let finish =
            move |result| hand_back(span, result).map(|(buffer, output)| finish(buffer, output));
        DeviceCollective { task: Task::spawn(work, finish), comm: self.comm.clone() }
    }
}

fn with_new<B: DevicePayload>(buffer: B, new: DeviceSpan) -> (B, DeviceBuffer<B::Element>) {
    (buffer, DeviceBuffer::reclaim(new).expect("a device allocates its own buffers"))
}

/// Sends each rank its `part`, and joins what they send, which has these `lengths`.
async fn join(
    exchange: &Exchange,
    lengths: Vec<usize>,
    part: impl Fn(usize) -> DeviceSpan,
) -> Result<DeviceSpan> {
    let whole = exchange.allocate(lengths.iter().sum()).await?;
    let places =
        lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end));
    let places: Vec<_> = places.map(|place| whole.slice(place)).collect();
    let own = &places[exchange.rank()];
    if !own.is_empty() {
        exchange
            .gpu
            .device
            .copy_within(part(exchange.rank()), own.clone())
            .await
            .map_err(device_error)?;
    }
    let sends: Vec<_> = exchange.others().map(|rank| (rank, part(rank))).collect();
    let receives: Vec<_> = exchange.others().map(|rank| (rank, places[rank].clone())).collect();
    exchange.step(0, sends, receives).await.map(|()| whole)
}
