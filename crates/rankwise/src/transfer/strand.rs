//! What the two ends of a transfer say to each other.

use std::any::Any;
use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;

use futures_util::{StreamExt, stream};
use rankwise_memory::{Buffer, View};
use rankwise_proto::PeerId;
use rankwise_proto::endpoint::{Failure, Token};
use serde::{Deserialize, Serialize};

use crate::engine::{Body, Engine, Held, Outcome, Parcel};

/// Enough for one piece to leave a device, one to be on the wire, and one to enter the other device.
pub(super) const STRANDS: usize = 3;

/// The most bytes that are staged in one piece.
pub(super) const STAGED_PIECE: usize = 1 << 20;

/// What a receiver asks. The sender answers each with one message, which is empty if it has failed.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Ask {
    /// Say when the payload may be read.
    Ready,
    /// Send these bytes.
    Stage(Range<usize>),
    /// Send the handle of a copy of these bytes. Unless that fails, one more message gives it back.
    Export(Range<usize>),
}

/// One end of a conversation in which the two take turns, so that none of it outlives its transfer.
pub(super) struct Strand<'a> {
    pub(super) engine: &'a Engine,
    pub(super) peer: PeerId,
    /// The tag that this end sends with. The other's differs in the last bit.
    tag: u64,
}

impl<'a> Strand<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        peer: PeerId,
        transfer: Token,
        index: usize,
        asks: bool,
    ) -> Self {
        let strand = u64::from(transfer) * STRANDS as u64 + index as u64;
        Self { engine, peer, tag: strand << 1 | u64::from(asks) }
    }

    pub(super) async fn say(&self, bytes: impl Into<View<u8>>) -> Result<(), Failure> {
        let parcel = if self.peer == self.engine.directory.me {
            // A view would be lent to this rank itself, and so would not land in the room that it brought.
            Parcel::Owned(Held::source(Box::new(bytes.into())))
        } else {
            Parcel::View(bytes.into())
        };
        let token = self.engine.send_aside(self.peer, self.tag, parcel);
        match (Posted { engine: self.engine, token }).outcome().await {
            Outcome::Sent(_, outcome) => outcome,
            _ => unreachable!("a send ends as a send"),
        }
    }

    /// Posts the receive of the other end's next message.
    pub(super) fn listen(&self, room: Option<Buffer<u8>>) -> Posted<'a> {
        let sink = room.map(|room| Box::new(room) as _);
        let token = self.engine.receive_aside(self.peer, self.tag ^ 1, sink);
        Posted { engine: self.engine, token }
    }

    async fn ask_into(&self, ask: Ask, room: Option<Buffer<u8>>) -> Result<(Body, usize), Failure> {
        let answer = self.listen(room);
        self.say(postcard::to_stdvec(&ask).expect("a range can be encoded")).await?;
        answer.body().await
    }

    pub(super) async fn ask(&self, ask: Ask) -> Result<Vec<u8>, Failure> {
        let (body, length) = self.ask_into(ask, None).await?;
        Ok(body.bytes(length).to_vec())
    }

    /// Waits until the sender's payload may be read.
    pub(super) async fn await_payload(&self) -> Result<(), Failure> {
        if self.ask(Ask::Ready).await?.is_empty() {
            Err(Failure::Unreadable(self.peer))
        } else {
            Ok(())
        }
    }

    /// Fills `room` with the payload's bytes from `start` on.
    pub(super) async fn pull(&self, start: usize, room: Buffer<u8>) -> Result<Buffer<u8>, Failure> {
        let wanted = room.len();
        match self.ask_into(Ask::Stage(start..start + wanted), Some(room)).await? {
            (Body::Landed(room), length) if length == wanted => Ok(*(room.into_box()
                as Box<dyn Any>)
                .downcast()
                .expect("a receive gets its own buffer back")),
            _ => Err(Failure::Unreadable(self.peer)),
        }
    }
}

/// A send or a receive of a strand. Only a receive may be dropped before it ends.
pub(super) struct Posted<'a> {
    engine: &'a Engine,
    token: Token,
}

impl Posted<'_> {
    async fn outcome(self) -> Outcome {
        let Self { engine, token } = self;
        poll_fn(|context| {
            let ending = engine.wait(token, context.waker());
            ending.map_err(|pause| pause.schedule(context)).map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        std::mem::forget(self);
        engine.take_aside(token)
    }

    /// What a receive gets, and its length.
    pub(super) async fn body(self) -> Result<(Body, usize), Failure> {
        match self.outcome().await {
            Outcome::Received(arrival, body) => Ok((body, arrival.length)),
            Outcome::Failed(failure) => Err(failure),
            _ => unreachable!("a receive ends as a receive"),
        }
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.engine.release(self.token);
    }
}

/// Cuts `whole` into pieces of at most `size` bytes.
pub(super) fn pieces(
    whole: Range<usize>,
    size: usize,
) -> impl Iterator<Item = Range<usize>> + Send {
    whole.clone().step_by(size).map(move |start| start..whole.end.min(start + size))
}

/// Runs the steps in order, one on each strand at a time. None is cut short if another fails, so that
/// every question is answered and no device is still at work when this returns.
pub(super) async fn pipeline<T: Send, E: Send>(
    steps: impl Iterator<Item = impl Future<Output = Result<T, E>> + Send> + Send,
) -> Result<Vec<T>, E> {
    stream::iter(steps).buffered(STRANDS).collect::<Vec<_>>().await.into_iter().collect()
}
