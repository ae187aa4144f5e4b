//! Reducing device buffers: the built-in way, and the trait for others.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join};
use parking_lot::Mutex;
use rankwise_memory::{DeviceSpan, Element, ElementType};
use tokio::sync::oneshot;

use super::DeviceComm;
use super::exchange::Exchange;
use crate::gpu::Fold;
use crate::reduce::{self, Number, Reduction};
use crate::{Error, Result};

/// A [`Reduction`] of numbers that also runs on a GPU: any built-in one but those of locations.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not reduce `{T}` on a GPU",
    note = "closures, `MinLocation` and `MaxLocation` run only on the host"
)]
pub trait DeviceReduction<T: Element>: Reduction<T> {
    /// What the GPU runs.
    const FOLD: Fold;
}

macro_rules! on_device {
    ($($name:ident)*) => {$(
        impl<T: Number> DeviceReduction<T> for reduce::$name where Self: Reduction<T> {
            const FOLD: Fold = Fold::$name;
        }
    )*};
}

on_device!(Sum Product Min Max Mean BitAnd BitOr BitXor LogicalAnd LogicalOr LogicalXor);

/// Who gets the result of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipients {
    /// Every rank gets all of it.
    All,
    /// This rank gets all of it.
    Root(usize),
    /// Each rank gets its part, cut as [`Parts::even`](crate::Parts::even) does.
    Each,
}

/// A way to reduce device buffers, such as a binding to NCCL. See [`DeviceComm::with_reducer`].
#[async_trait]
pub trait DeviceReducer: Send + Sync + 'static {
    /// Does this rank's part in a reduction on which all ranks have agreed, and whose input is ready.
    ///
    /// The reductions of a handle and its clones come one at a time, in the order of their calls. This
    /// runs on the thread that moves all device messages, so it must not block. When it returns, the
    /// GPU must have let go of the spans, and no clone of them may be left. An error ends the
    /// reduction on every rank.
    async fn reduce(&self, call: &ReductionCall<'_>) -> Result<()>;
}

/// One rank's part in a reduction, as a [`DeviceReducer`] sees it.
#[non_exhaustive]
pub struct ReductionCall<'a> {
    /// How the values are combined.
    pub fold: Fold,
    /// What they are.
    pub element: ElementType,
    /// Who gets the result.
    pub recipients: Recipients,
    /// This rank's values, which are as many on every rank.
    pub input: DeviceSpan,
    /// Where its result goes, if it gets any. Unless it gets only a part, that is the input.
    pub output: Option<DeviceSpan>,
    exchange: &'a Exchange,
}

impl ReductionCall<'_> {
    /// The communicator and the GPU.
    pub fn comm(&self) -> &DeviceComm {
        &self.exchange.gpu
    }

    /// Resolves if a death, a revocation or another rank's error ends the reduction. A reducer that
    /// waits for other ranks has to watch this.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect.
    pub async fn interruption(&self) -> Error {
        self.exchange.interruption().await
    }

    /// Does the reduction in the built-in way, which a reducer can leave some calls to. Each rank
    /// reduces one part of all the buffers in a single kernel, and then sends it to the recipients.
    ///
    /// # Errors
    ///
    /// Those of [`DeviceComm::all_reduce`].
    ///
    /// # Cancel safety
    ///
    /// It must not be dropped: the other ranks would be left waiting.
    pub async fn built_in(&self) -> Result<()> {
        let Self { exchange, input, .. } = self;
        let (me, ranks) = (exchange.rank(), exchange.bytes.len());
        let part = |rank| (rank, input.slice(exchange.part(rank)));
        let parts = || exchange.others().map(part).collect::<Vec<_>>();
        let (_, own) = part(me);

        let kernel = self.comm().device.fold(self.fold, self.element).await?;
        let others = exchange.allocate(own.len() * (ranks - 1)).await?;
        let place = |index: usize| others.slice(index * own.len()..(index + 1) * own.len());
        let places: Vec<_> =
            exchange.others().map(|rank| (rank, place(rank - usize::from(rank > me)))).collect();
        exchange.step(0, parts(), places).await?;

        let result = match (&self.output, self.recipients) {
            (Some(output), Recipients::Each) => output.clone(),
            (Some(_), _) => own.clone(),
            (None, _) => place(0),
        };
        kernel.run([result.clone(), own.clone(), others.clone()], me as u32, ranks as u32).await?;

        let (sends, receives) = match self.recipients {
            Recipients::All => {
                (exchange.others().map(|rank| (rank, result.clone())).collect(), parts())
            }
            Recipients::Root(root) if root == me => (Vec::new(), parts()),
            Recipients::Root(root) => (vec![(root, result)], Vec::new()),
            Recipients::Each => return Ok(()),
        };
        exchange.step(1, sends, receives).await
    }
}

impl fmt::Debug for ReductionCall<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fold, element, recipients, input, .. } = self;
        write!(formatter, "{fold:?} of {element} in {input:?} for {recipients:?}")
    }
}

/// A user's reducer, and the queue for it.
pub(super) struct Turns {
    reducer: Box<dyn DeviceReducer>,
    /// Ends when all the reductions called so far are over.
    latest: Mutex<Over>,
}

type Over = Shared<BoxFuture<'static, ()>>;

/// A reduction's place in the queue, until it is dropped.
pub(super) struct Turn {
    turns: Arc<Turns>,
    earlier: Over,
    _own: oneshot::Sender<()>,
}

impl Turns {
    pub(super) fn new(reducer: impl DeviceReducer) -> Self {
        Self { reducer: Box::new(reducer), latest: Mutex::new(async {}.boxed().shared()) }
    }

    pub(super) fn next(self: &Arc<Self>) -> Turn {
        let ((own, end), mut latest) = (oneshot::channel(), self.latest.lock());
        // One that fails before its turn must not let the next pass those before it.
        let all = join(latest.clone(), end).map(drop).boxed().shared();
        Turn { turns: Arc::clone(self), earlier: std::mem::replace(&mut latest, all), _own: own }
    }
}

/// Reduces `input`, and gives the new memory with this rank's part if each rank gets one.
pub(super) async fn reduce(
    exchange: &Exchange,
    turn: Option<Turn>,
    (fold, recipients): (Fold, Recipients),
    input: DeviceSpan,
) -> Result<Option<DeviceSpan>> {
    let output = match recipients {
        Recipients::Each => Some(exchange.allocate(exchange.part(exchange.rank()).len()).await?),
        Recipients::Root(root) if root != exchange.rank() => None,
        _ => Some(input.clone()),
    };
    let call =
        ReductionCall { fold, element: exchange.element, recipients, input, output, exchange };
    if let Some(turn) = turn {
        turn.earlier.clone().await;
        turn.turns.reducer.reduce(&call).await?;
    } else {
        call.built_in().await?;
    }
    Ok(call.output.filter(|_| recipients == Recipients::Each))
}
