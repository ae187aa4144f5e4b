//! A matched message that is still on its sender's device, and fetching it to the host.

use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use rankwise_memory::Buffer;
use rankwise_proto::endpoint::{Detached, Failure};

use super::courier::start;
use super::strand::{STAGED_PIECE, STRANDS, Strand, pieces, pipeline};
use crate::engine::{Body, Engine};

/// The duty to fetch a message. Dropping it has the message fetched to the host's memory, where any
/// receive can take it, so no turn of events loses one.
pub(crate) struct Fetch(Option<Order>);

pub(super) struct Order {
    pub(super) engine: Arc<Engine>,
    pub(super) message: Detached,
    /// What the engine has set aside for the message.
    reserved: Mutex<Option<Body>>,
}

impl Fetch {
    pub(crate) fn new(engine: Arc<Engine>, message: Detached, reserved: Option<Body>) -> Self {
        Self(Some(Order { engine, message, reserved: reserved.into() }))
    }

    #[cfg(feature = "cuda")]
    pub(super) fn order(&self) -> &Order {
        self.0.as_ref().expect("it is taken only with its holder")
    }

    /// Takes the duty over.
    #[cfg(feature = "cuda")]
    pub(super) fn into_order(mut self) -> Order {
        self.0.take().expect("it is taken only with its holder")
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        if let Some(order) = self.0.take() {
            start(Box::pin(async move {
                let outcome = order.pull_to_host().await;
                order.conclude(outcome.map(Body::Pooled));
            }));
        }
    }
}

impl Order {
    /// The strand for the piece with this index.
    pub(super) fn strand(&self, piece: usize) -> Strand<'_> {
        let Detached { arrival, transfer, .. } = self.message;
        Strand::new(&self.engine, arrival.source, transfer, piece % STRANDS, true)
    }

    /// Room for the whole message in the host's memory.
    pub(super) fn room(&self) -> Result<Buffer<u8>, Failure> {
        let (arrival, reserved) = (&self.message.arrival, self.reserved.lock().take());
        match reserved.or_else(|| self.engine.room_for(arrival)) {
            Some(Body::Pooled(room)) => Ok(room),
            _ => Err(Failure::NoMemory(arrival.length)),
        }
    }

    async fn pull_to_host(&self) -> Result<Buffer<u8>, Failure> {
        self.strand(0).await_payload().await?;
        let (mut rest, source) = (self.room()?, &*self.engine.source(self.message.arrival.source));
        let steps = pieces(0..rest.len(), STAGED_PIECE).enumerate().map(move |(index, piece)| {
            let room;
            (room, rest) = std::mem::take(&mut rest).split_at(piece.len());
            async move {
                let _turn = source.turns.acquire().await;
                self.strand(index).pull(piece.start, room).await
            }
        });
        let join = |mut whole: Buffer<u8>, next| {
            whole.try_join(next).expect("they were one");
            whole
        };
        Ok(pipeline(steps).boxed().await?.into_iter().reduce(join).unwrap_or_default())
    }

    /// Ends both the send and the arrival.
    pub(super) fn conclude(self, outcome: Result<Body, Failure>) {
        if outcome.is_err() {
            self.engine.forget_departed_sources();
        }
        self.engine.dismiss(&self.message);
        self.engine.fetched(self.message, outcome);
    }
}
