//! Receives.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use futures_util::stream::FusedStream;
use rankwise_memory::{Destination, Element};

use super::reception::{Reception, receives};
use crate::engine::Sink;
use crate::{Comm, Departure, Error, Failed, Message, Result, Source, Status};

/// A receive in progress. See [`Comm::recv`].
#[must_use = "a receive that is dropped takes no message"]
pub struct Recv<T> {
    reception: Reception,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> Recv<T> {
    #[inline(always)]
    pub(crate) fn post(comm: &Comm, source: Source, tag: u64) -> Self {
        Self { reception: Reception::post(comm, source, tag, T::TYPE, None), element: PhantomData }
    }

    /// The elements of a receive that is ready, if it has them and they can be read where they lie.
    /// Dropping the receive still offers the message again.
    pub(crate) fn peek(&mut self) -> Option<&[T]> {
        bytemuck::try_cast_slice(self.reception.peek()?).ok()
    }
}

receives!([T: Element] Recv<T>, |this| this.reception.take_message(T::TYPE), this.reception.try_take_message());
future!([T: Element] Recv<T> => Result<Message<T>>);

/// A receive into the buffer `B`, in progress. See [`Comm::recv_into`].
#[must_use = "a receive that is dropped takes no message"]
pub struct RecvInto<B> {
    reception: Reception,
    buffer: PhantomData<fn() -> B>,
}

impl<B: Destination> RecvInto<B> {
    #[inline(always)]
    pub(crate) fn post(comm: &Comm, source: Source, tag: u64, buffer: Box<B>) -> Self {
        Self {
            reception: Reception::post(comm, source, tag, B::Element::TYPE, Some(buffer)),
            buffer: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn take_boxed(&mut self) -> (Result<Status>, Box<B>) {
        let (result, sink): (_, Box<dyn Sink>) = self.reception.take_buffer::<B::Element>();
        (result, (sink as Box<dyn Any>).downcast().expect("a receive gets its own buffer back"))
    }
}

receives!([B: Destination] RecvInto<B>, |this| match this.take_boxed() {
    (Ok(status), buffer) => Ok((*buffer, status)),
    (Err(error), buffer) => Err(Failed::new(error, *buffer)),
});
future!([B: Destination] RecvInto<B> => Result<(B, Status), Failed<B>>);

/// A stream of messages. See [`Comm::incoming`].
#[must_use = "a stream takes no message unless it is polled"]
pub struct Incoming<T> {
    comm: Comm,
    source: Source,
    tag: u64,
    next: Option<Recv<T>>,
    has_ended: bool,
}

impl<T: Element> Incoming<T> {
    pub(crate) fn new(comm: Comm, source: Source, tag: u64) -> Self {
        Self { comm, source, tag, next: None, has_ended: source == Source::Null }
    }
}

impl<T: Element> Stream for Incoming<T> {
    type Item = Result<Message<T>>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { comm, source, tag, next, has_ended } = self.get_mut();
        if *has_ended {
            return Poll::Ready(None);
        }
        let result =
            ready!(super::poll(next.get_or_insert_with(|| comm.recv(*source, *tag)), context));
        *next = None;
        *has_ended = !matches!(result, Ok(_) | Err(Error::WrongType { .. }));
        Poll::Ready(
            Some(result).filter(|it| {
                !matches!(it, Err(Error::RankGone { departure: Departure::Left, .. }))
            }),
        )
    }
}

impl<T: Element> FusedStream for Incoming<T> {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl<T> std::fmt::Debug for Incoming<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Incoming")
            .field("source", &self.source)
            .field("tag", &self.tag)
            .finish_non_exhaustive()
    }
}
