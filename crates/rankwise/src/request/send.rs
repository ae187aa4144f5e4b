//! Sends.

use std::any::Any;
use std::task::{Context, Poll, ready};

use rankwise_memory::{Element, Payload, View, copy};

use super::{Driver, Effort, Request, Ticket, charge, not_ready};
use crate::engine::{Held, Label, Outcome, Parcel, SHORTEST_LOAN};
use crate::{Comm, Error, Failed, Result};

/// A send in progress, of the payload `P`. See [`Comm::send`].
#[must_use = "the message is delivered all the same, but an error would go unseen"]
pub struct Sending<P: Payload>(Stage<P>);

enum Stage<P: Payload> {
    /// With the payload, emptied, if the engine holds only its view. Most sends end at once, and stay small this way.
    Posted(Box<(Ticket, Option<P>)>),
    Sent(P::Spare),
    Failed(Box<Failed<P>>),
    Taken,
}

impl<P: Payload + Send + Unpin + 'static> Sending<P> {
    #[inline]
    pub(crate) fn post<Q>(
        comm: &Comm,
        label: Result<Option<Label>>,
        payload: Q,
        synchronous: bool,
    ) -> Self
    where
        Q: Payload<Owned = P, Spare = P::Spare>,
    {
        let bytes: &[u8] = bytemuck::cast_slice(payload.elements());
        match label {
            // What is longer may be lent instead, unless it is not the payload's to give.
            Ok(Some(label))
                if synchronous
                    || bytes.len() >= SHORTEST_LOAN && Q::CAN_LEND
                    || !comm.engine().try_send(&label, bytes) =>
            {
                let payload = payload.into_owned_by(|elements| copy_to_send(comm, elements));
                Self::queue(comm, &label, payload, synchronous)
            }
            Ok(_) => Self(Stage::Sent(payload.into_spare())),
            Err(error) => Self::failed(error, payload.into_owned()),
        }
    }

    pub(crate) fn failed(error: Error, payload: P) -> Self {
        Self(Stage::Failed(Box::new(Failed::new(error, payload))))
    }

    fn queue(comm: &Comm, label: &Label, mut payload: P, synchronous: bool) -> Self {
        charge(size_of_val(payload.elements()));
        let (mut parcel, husk) = match payload.view_mut().map(std::mem::take) {
            Some(view) => (Parcel::View(view.into_bytes()), Some(payload)),
            None => (Parcel::Owned(Held::source(Box::new(payload))), None),
        };
        if !synchronous && husk.is_some() && comm.engine().try_lend(label, &mut parcel) {
            return Self(Stage::Sent(unpack(parcel, husk).into_spare()));
        }
        match comm.engine().send(label, parcel, synchronous) {
            Ok(token) => Self(Stage::Posted(Box::new((Ticket::new(comm, token), husk)))),
            Err((error, parcel)) => Self::failed(*error, unpack(parcel, husk)),
        }
    }
}

/// Copies a borrowed payload: to the shared pool if it is long, so that it need not be copied again.
fn copy_to_send<T: Element>(comm: &Comm, elements: &[T]) -> View<T> {
    let bytes: &[u8] = bytemuck::cast_slice(elements);
    let shared = || {
        let mut buffer = comm.engine().shared_pool.allocate_bytes(bytes.len()).ok()?;
        copy::over(&mut buffer, bytes);
        buffer.freeze().cast().ok()
    };
    (bytes.len() >= SHORTEST_LOAN).then(shared).flatten().unwrap_or_else(|| elements.into())
}

/// Puts a payload back together.
pub(super) fn unpack<P: Payload + 'static>(parcel: Parcel, husk: Option<P>) -> P {
    match (parcel, husk) {
        (Parcel::View(bytes), Some(mut payload)) => {
            if let (Some(view), Ok(elements)) = (payload.view_mut(), bytes.cast()) {
                *view = elements;
            }
            payload
        }
        (Parcel::Owned(source), _) => *(source.into_box() as Box<dyn Any>)
            .downcast()
            .expect("a send gets its own payload back"),
        _ => unreachable!("a parcel is a payload or its view"),
    }
}

impl<P: Payload + Send + Unpin + 'static> Request for Sending<P> {
    fn cancel(&mut self) {
        if let Stage::Posted(posted) = &self.0 {
            posted.0.cancel();
        }
    }

    fn is_active(&self) -> bool {
        !matches!(self.0, Stage::Taken)
    }

    fn poll_ready(&mut self, context: &mut Context<'_>, effort: Effort) -> Poll<()> {
        if let Stage::Posted(posted) = &mut self.0 {
            let (ticket, husk) = &mut **posted;
            let Outcome::Sent(parcel, outcome) = ready!(ticket.poll(context, effort)).outcome
            else {
                unreachable!("a send ends as a send");
            };
            let payload = unpack(parcel, husk.take());
            *self = match outcome {
                Ok(()) => Self(Stage::Sent(payload.into_spare())),
                Err(failure) => Self::failed(ticket.comm.error(failure), payload),
            };
        }
        Poll::Ready(())
    }

    #[inline]
    fn take_output(&mut self) -> Self::Output {
        match std::mem::replace(&mut self.0, Stage::Taken) {
            Stage::Sent(spare) => Ok(spare),
            Stage::Failed(failed) => Err(*failed),
            _ => not_ready(),
        }
    }

    #[inline(always)]
    fn try_take_output(&mut self) -> Option<Self::Output> {
        let Stage::Sent(_) = self.0 else { return None };
        let Stage::Sent(spare) = std::mem::replace(&mut self.0, Stage::Taken) else { not_ready() };
        Some(Ok(spare))
    }

    fn driver(&self) -> Option<Driver<'_>> {
        if let Stage::Posted(posted) = &self.0 { Some(posted.0.driver()) } else { None }
    }
}

future!([P: Payload + Send + Unpin + 'static] Sending<P> => Result<P::Spare, Failed<P>>);
