//! The sender's end of a transfer.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use rankwise_memory::{DeviceError, DeviceMemory, DeviceSpan, View};
use rankwise_proto::Departure;
use rankwise_proto::endpoint::{Failure, Token};
use tokio::sync::watch;

use super::device::staging;
use super::strand::{Ask, STAGED_PIECE, STRANDS, Strand};
use super::{Readiness, device_error};
use crate::engine::{Label, Outcome, Parcel};
use crate::request::{Effort, Ticket};
use crate::{Comm, Error, Result};

/// A send from a device. It is posted, and has to be [served](Self::serve).
pub(crate) struct Outgoing {
    comm: Comm,
    label: Label,
    token: Token,
    /// Until the send has ended.
    ticket: Arc<Mutex<Option<Ticket>>>,
    device: Arc<dyn DeviceMemory>,
    span: DeviceSpan,
    ready: Readiness,
}

impl Outgoing {
    pub(crate) fn post(
        comm: &Comm,
        label: Label,
        device: Arc<dyn DeviceMemory>,
        span: DeviceSpan,
        ready: Readiness,
    ) -> Result<Self> {
        let posted = comm.engine().send(&label, Parcel::Detached(span.len()), true);
        let token = posted.map_err(|(error, _)| *error)?;
        let ticket = Arc::new(Mutex::new(Some(Ticket::new(comm, token))));
        Ok(Self { comm: comm.clone(), label, token, ticket, device, span, ready })
    }

    /// What withdraws the send, unless it has been matched.
    pub(crate) fn withdrawal(&self) -> impl Fn() + Send + Sync + use<> {
        let ticket = Arc::clone(&self.ticket);
        move || ticket.lock().iter().for_each(Ticket::cancel)
    }

    /// Answers the receiver until the send has ended and the device has let go of the payload.
    pub(crate) async fn serve(self) -> Served {
        let (end, ended) = watch::channel(());
        let ending = async {
            poll_fn(|context| {
                let ticket = self.ticket.lock();
                ticket.as_ref().expect("it is taken below").poll_ending(context, Effort::Drive)
            })
            .await;
            drop(end);
        };
        let strands = self.span.len().div_ceil(STAGED_PIECE).clamp(1, STRANDS);
        let answering = (0..strands).map(|index| self.answer_all(index, ended.clone()));
        let ((), failures) = tokio::join!(ending, join_all(answering));
        // The token names the strands, so it is given up only now that they are silent.
        let ticket = self.ticket.lock().take().expect("it is taken once");
        Served { ticket, failure: failures.into_iter().flatten().next() }
    }

    /// Serves one strand, and returns the first error of the device that the receiver was told of.
    async fn answer_all(&self, index: usize, mut ended: watch::Receiver<()>) -> Option<Error> {
        let strand = Strand::new(self.comm.engine(), self.label.peer, self.token, index, false);
        let mut failure = None;
        loop {
            let heard = tokio::select! {
                biased;
                _ = ended.changed() => return failure,
                heard = strand.listen(None).body() => heard,
            };
            let Ok((body, length)) = heard else { return failure };
            let answer = match postcard::from_bytes(body.bytes(length)) {
                Ok(Ask::Ready) => tokio::select! {
                    _ = ended.changed() => return failure,
                    ready = self.ready.clone() => ready.map(|()| vec![1].into()).map_err(Error::from),
                },
                Ok(Ask::Stage(piece)) if self.holds(&piece, STAGED_PIECE) => {
                    self.stage(piece).await.map_err(device_error)
                }
                Ok(Ask::Export(piece)) if self.holds(&piece, self.device.export_size()) => {
                    self.export(&strand, piece).await;
                    continue;
                }
                _ => Ok(View::default()),
            };
            let answer = answer.unwrap_or_else(|error| {
                failure.get_or_insert(error);
                View::default()
            });
            // If the receiver has gone, the send fails too.
            let _ = strand.say(answer).await;
        }
    }

    fn holds(&self, piece: &Range<usize>, longest: usize) -> bool {
        !piece.is_empty() && piece.end <= self.span.len() && piece.len() <= longest
    }

    async fn stage(&self, piece: Range<usize>) -> Result<View<u8>, DeviceError> {
        let room = staging(&*self.device, piece.len()).await?;
        Ok(self.device.copy_out(self.span.slice(piece), room).await?.freeze())
    }

    /// Lends a copy of a piece. If that fails, the receiver asks for it to be staged.
    async fn export(&self, strand: &Strand<'_>, piece: Range<usize>) {
        let exported = match self.device.export(self.span.slice(piece)).await {
            Ok(exported) => exported,
            Err(error) => {
                tracing::debug!(target: "rankwise", %error, "device memory cannot be exported");
                return drop(strand.say(View::default()).await);
            }
        };
        let given_back = strand.listen(None);
        let _ = strand.say(exported.handle).await;
        match given_back.body().await {
            Ok(_) | Err(Failure::Departed(_, Departure::Crashed)) => {}
            // The peer may be alive, and reading.
            Err(_) => std::mem::forget(exported.hold),
        }
    }
}

/// A send that has ended. If it has failed and this is dropped, the shutdown's report lists it.
pub(crate) struct Served {
    ticket: Ticket,
    /// Of this rank's device.
    failure: Option<Error>,
}

impl Served {
    pub(crate) fn into_result(mut self) -> Result<()> {
        match self.ticket.take().outcome {
            Outcome::Sent(_, Err(failure)) => Err(self.ticket.comm.error(failure)),
            _ => self.failure.map_or(Ok(()), Err),
        }
    }
}
