//! How a collective of device buffers starts, moves its data, and fails.
//!
//! Its call posts an all-gather on the host, which takes its place among the communicator's
//! collectives and shows that the ranks agree. The data then goes straight from rank to rank, as
//! messages on a lane of their own. A rank that fails tells the others, as in any collective.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use rankwise_memory::{DeviceMemory, DeviceSpan, Element, ElementType, Pod, Zeroable};
use rankwise_proto::Pattern;
use rankwise_proto::collective::{Fault, FaultKind, Operation};
use rankwise_proto::frame::Envelope;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::DeviceComm;
use crate::collective::explain;
use crate::engine::Label;
use crate::gpu::Fold;
use crate::transfer::landing::Incoming;
use crate::transfer::serving::Outgoing;
use crate::transfer::{Readiness, device_error};
use crate::{CollectiveError, Error, Result};

/// The lane of a communicator that the data travels on.
const LANE: u64 = 3;
/// How many times a collective may [move](Exchange::step) data.
const STEPS: u64 = 2;
/// How often a collective that waits looks whether another rank has ended it.
const WATCH_PERIOD: Duration = Duration::from_millis(10);

/// One rank's call.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) operation: Operation,
    pub(super) element: ElementType,
    pub(super) root: Option<usize>,
    pub(super) fold: Option<Fold>,
    pub(super) bytes: usize,
}

#[derive(Serialize, Deserialize)]
struct Card {
    /// In words, all that the ranks must agree on.
    call: String,
    element: u64,
    bytes: usize,
    /// Rank 0's is the collective's first.
    tag: u64,
}

/// An element of its own, so that no user's all-gather can pair up with this one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Byte(u8);

impl Element for Byte {
    const TYPE: ElementType = ElementType::of::<Self>("a collective of device buffers");
}

impl Call {
    fn card(&self, has_own_reducer: bool) -> Card {
        static TAGS: AtomicU64 = AtomicU64::new(0);
        let Self { operation, element, bytes, .. } = *self;
        let count = if operation == Operation::AllGather {
            String::new()
        } else {
            format!("{} ", bytes / element.size())
        };
        let mut call = format!("`{operation}` of {count}{element}");
        call.extend(self.fold.map(|fold| format!(" with {fold:?}")));
        call.extend(self.fold.filter(|_| has_own_reducer).map(|_| " by a reducer of its own"));
        call.extend(self.root.map(|root| format!(" and root {root}")));
        Card { call, element: element.id(), bytes, tag: TAGS.fetch_add(STEPS, Relaxed) }
    }
}

/// A collective on which the ranks have agreed.
pub(super) struct Exchange {
    pub(super) gpu: DeviceComm,
    pub(super) element: ElementType,
    /// Of each rank's buffer.
    pub(super) bytes: Vec<usize>,
    operation: Operation,
    tag: u64,
}

impl Exchange {
    /// Takes a place among the collectives now, and resolves once all ranks have made the same call.
    pub(super) fn propose(
        gpu: &DeviceComm,
        call: &Call,
    ) -> impl Future<Output = Result<Self>> + Send + use<> {
        let (gpu, Call { operation, element, .. }) = (gpu.clone(), *call);
        let card =
            postcard::to_stdvec(&call.card(gpu.reducer.is_some())).expect("a card can be encoded");
        let cards = gpu.comm.all_gather(bytemuck::cast_slice::<_, Byte>(&card));
        async move {
            let decode = |bytes: &[Byte]| {
                postcard::from_bytes(bytemuck::cast_slice(bytes))
                    .expect("only cards are of this element")
            };
            let cards: Vec<Card> = cards.await?.iter().map(|bytes| decode(bytes)).collect();
            let first = &cards[0];
            if let Some(rank) =
                cards.iter().position(|it| (&it.call, it.element) != (&first.call, first.element))
            {
                let difference =
                    format!("rank 0 called {}, but rank {rank} {}", first.call, cards[rank].call);
                return Err(
                    CollectiveError::Mismatch { operation: operation.name(), difference }.into()
                );
            }
            Ok(Self {
                gpu,
                element,
                operation,
                tag: first.tag,
                bytes: cards.iter().map(|it| it.bytes).collect(),
            })
        }
    }

    pub(super) fn rank(&self) -> usize {
        self.gpu.comm.rank()
    }

    /// The other ranks, starting with the next, so that not all turn to the same one first.
    pub(super) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank() + 1..self.bytes.len()).chain(0..self.rank())
    }

    /// The bytes of a rank's part of the buffer. Their lengths differ by at most one element.
    pub(super) fn part(&self, rank: usize) -> Range<usize> {
        let (size, ranks) = (self.element.size(), self.bytes.len());
        let len = self.bytes[0] / size;
        let start = |part: usize| (len / ranks * part + part.min(len % ranks)) * size;
        start(rank)..start(rank + 1)
    }

    pub(super) async fn allocate(&self, bytes: usize) -> Result<DeviceSpan> {
        self.gpu.device.allocate(bytes).await.map_err(device_error)
    }

    fn channel(&self) -> (u64, u64) {
        (self.gpu.comm.roster().context() + LANE, self.tag)
    }

    /// Resolves when a death, a revocation, an abort or another rank has ended the collective.
    pub(super) async fn interruption(&self) -> Error {
        let comm = &self.gpu.comm;
        loop {
            tokio::time::sleep(WATCH_PERIOD).await;
            if let Some(error) = self.fault() {
                return error;
            }
            if comm.engine().is_closed() {
                return Error::ShutDown;
            }
        }
    }

    fn fault(&self) -> Option<Error> {
        let comm = &self.gpu.comm;
        let fault = comm.engine().fault(comm.roster(), self.channel(), comm.key)?;
        Some(explain(fault, self.operation, comm.key))
    }

    /// Waits for the device work that the collective follows.
    pub(super) async fn follow(&self, ready: Readiness) -> Result<()> {
        tokio::select! {
            ready = ready => Ok(ready?),
            error = self.interruption() => Err(error),
        }
    }

    /// Ends the collective on the other ranks too, and returns the error for this one.
    pub(super) fn fail(&self, error: Error) -> Error {
        match self.fault() {
            // This rank's own error says more than what it has told the others.
            Some(Error::Collective(CollectiveError::Refused { rank, .. }))
                if rank == self.rank() =>
            {
                return error;
            }
            Some(cause) => return cause,
            None => {}
        }
        let fault = match &error {
            Error::RankGone { rank, departure } => Fault::departed(*rank, departure),
            Error::Unreadable { rank } => {
                Fault { kind: FaultKind::Refused, rank: *rank, detail: error.to_string() }
            }
            _ => Fault { kind: FaultKind::Refused, rank: self.rank(), detail: error.to_string() },
        };
        self.gpu.comm.engine().raise_fault(self.gpu.comm.roster(), self.channel(), fault);
        error
    }

    /// Sends to some ranks and receives from some, all at once. When this returns, with or without an
    /// error, the GPU has let go of every span.
    pub(super) async fn step(
        &self,
        step: u64,
        sends: impl IntoIterator<Item = (usize, DeviceSpan)>,
        receives: impl IntoIterator<Item = (usize, DeviceSpan)>,
    ) -> Result<()> {
        let (Self { gpu, element, .. }, (context, first)) = (self, self.channel());
        let (comm, tag) = (&gpu.comm, first + step);
        let (mut transfers, mut cancels) = (Vec::new(), Vec::<Box<dyn Fn() + Send + Sync>>::new());
        let peers = |(rank, span): (usize, DeviceSpan)| {
            Some((comm.peer(rank).ok()?, span)).filter(|it| !it.1.is_empty())
        };
        for (peer, span) in receives.into_iter().filter_map(peers) {
            let pattern = Pattern { context, source: Some(peer), tag: Some(tag) };
            let incoming = Incoming::post(
                comm,
                pattern,
                *element,
                gpu.memory(),
                Some(span),
                gpu.ready.clone(),
            );
            let claim = incoming.claim();
            cancels.push(Box::new(move || claim.cancel()));
            transfers
                .push(async { incoming.run().await.map(|landed| drop(landed.accept())) }.boxed());
        }
        for (peer, span) in sends.into_iter().filter_map(peers) {
            let envelope = Envelope { context, tag, element: element.id() };
            let label = Label { peer, envelope, element_name: element.name() };
            let posted = Outgoing::post(comm, label, gpu.memory(), span, gpu.ready.clone());
            cancels.extend(posted.as_ref().ok().map(|it| Box::new(it.withdrawal()) as _));
            transfers.push(async { posted?.serve().await.into_result() }.boxed());
        }

        let (first_error, failed) = (parking_lot::Mutex::new(None), Notify::new());
        let note = |error| {
            first_error.lock().get_or_insert_with(|| self.fail(error));
            failed.notify_one();
        };
        let all =
            join_all(transfers.into_iter().map(|it| it.map(|result| result.unwrap_or_else(&note))));
        let calling_off = async {
            tokio::select! {
                () = failed.notified() => {}
                error = self.interruption() => note(error),
            }
            cancels.iter().for_each(|cancel| cancel());
            std::future::pending::<()>().await;
        };
        tokio::select! {
            _ = all => {}
            () = calling_off => {}
        }
        first_error.into_inner().map_or(Ok(()), Err)
    }
}
