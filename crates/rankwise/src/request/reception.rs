//! What every kind of receive does, whatever its types.

use std::task::{Context, Poll, ready};

use rankwise_memory::{Element, ElementType, copy};
use rankwise_proto::endpoint::Arrival;

use super::{Driver, Effort, Ticket, charge, not_ready};
use crate::engine::{Body, Ending, Outcome, Sink, Stored, is_compatible};
use crate::{Comm, Error, Message, Peer, Result, Source, Status};

/// The most bytes that one poll copies into a buffer.
const SLICE: usize = 1 << 20;

enum Stage {
    Waiting,
    /// The message is as it should be, and still in the engine. Only the other cases are held here, so that a request
    /// stays small.
    Delivered,
    /// The message has to be copied or refused. This many bytes of it are in the buffer.
    Arrived(Box<(Arrival, Body, usize)>),
    Null(u64),
    Failed(Box<Error>),
    Taken,
}

/// A receive from its posting until its result is taken. Dropping it sooner offers its message again.
pub(super) struct Reception {
    ticket: Option<Ticket>,
    stage: Stage,
    element: u64,
    /// The buffer that was brought, while neither the engine nor a body has it.
    sink: Option<Box<dyn Sink>>,
    pub(super) abandons_on_drop: bool,
}

impl Reception {
    #[inline(always)]
    pub(super) fn post(
        comm: &Comm,
        source: Source,
        tag: u64,
        element: ElementType,
        mut sink: Option<Box<dyn Sink>>,
    ) -> Self {
        let element = element.id();
        let (ticket, stage) = match comm.pattern(source, tag) {
            Ok(Some(pattern)) => {
                let token = comm.engine().receive(pattern, element, sink.take(), comm.group());
                (Some(Ticket::new(comm, token)), Stage::Waiting)
            }
            Ok(None) => (None, Stage::Null(tag)),
            Err(error) => (None, Stage::Failed(error.into())),
        };
        Self { ticket, stage, element, sink, abandons_on_drop: false }
    }

    pub(super) fn cancel(&self) {
        self.ticket.iter().for_each(Ticket::cancel);
    }

    pub(super) fn abandon(&mut self) {
        self.ticket.iter_mut().for_each(Ticket::abandon);
        self.stage = Stage::Taken;
    }

    pub(super) fn is_active(&self) -> bool {
        !matches!(self.stage, Stage::Taken)
    }

    pub(super) fn driver(&self) -> Option<Driver<'_>> {
        self.ticket.as_ref().map(Ticket::driver)
    }

    #[inline]
    pub(super) fn poll_ready(&mut self, context: &mut Context<'_>, effort: Effort) -> Poll<()> {
        if let (Stage::Waiting, Some(ticket)) = (&self.stage, &self.ticket)
            && ready!(ticket.poll_ending(context, effort)) == Ending::Delivered
        {
            self.stage = Stage::Delivered;
            return Poll::Ready(());
        }
        self.poll_copying(context)
    }

    /// The message of a receive that is ready, if it has one of the right type.
    pub(super) fn peek(&mut self) -> Option<&[u8]> {
        self.take_from_engine();
        let Stage::Arrived(arrived) = &self.stage else { return None };
        let (arrival, body, _) = &**arrived;
        is_compatible(arrival.envelope.element, self.element).then(|| body.bytes(arrival.length))
    }

    fn take_from_engine(&mut self) {
        if let (Stage::Waiting | Stage::Delivered, Some(ticket)) = (&self.stage, &mut self.ticket) {
            let finished = ticket.take();
            self.sink = finished.sink;
            self.stage = match finished.outcome {
                Outcome::Received(arrival, body) => Stage::Arrived(Box::new((arrival, body, 0))),
                Outcome::Failed(failure) => Stage::Failed(ticket.comm.error(failure).into()),
                _ => unreachable!("a receive ends as a receive"),
            };
        }
    }

    fn poll_copying(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Stage::Waiting = self.stage {
            self.take_from_engine();
        }
        if !self.copy_slice() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Copies some more of a message that did not land in the buffer, and returns whether there is no more to copy.
    fn copy_slice(&mut self) -> bool {
        let (Stage::Arrived(arrived), Some(sink)) = (&mut self.stage, &mut self.sink) else {
            return true;
        };
        let (arrival, body, copied) = &mut **arrived;
        let room = sink.bytes_mut().get_mut(..arrival.length);
        let Some(room) = room.filter(|_| is_compatible(arrival.envelope.element, self.element))
        else {
            return true;
        };
        let slice = *copied..room.len().min(*copied + SLICE);
        *copied = slice.end;
        copy::over(&mut room[slice.clone()], &body.bytes(arrival.length)[slice]);
        *copied == arrival.length
    }

    /// Takes a message that is as it should be, if `take` accepts its body. It gives its length in bytes too.
    #[inline(always)]
    fn take_delivered<T: Element, R>(
        &mut self,
        take: impl FnOnce(&mut Body) -> Option<R>,
    ) -> Option<(Status, usize, R)> {
        let ticket = self.ticket.as_mut()?;
        let (arrival, taken) = ticket.take_if_delivered(|arrival, body| {
            arrival.length.is_multiple_of(size_of::<T>()).then(|| take(body))?
        })?;
        self.stage = Stage::Taken;
        charge(arrival.length);
        Some((Status::of::<T>(&ticket.comm, &arrival), arrival.length, taken))
    }

    /// Takes any other message, if it holds `T`s. It is `Err` with the tag for the null peer.
    fn take_other<T: Element>(
        &mut self,
        element: ElementType,
    ) -> Result<Result<(Status, usize, Body), u64>> {
        if let Stage::Delivered = self.stage {
            self.take_from_engine();
        }
        match (std::mem::replace(&mut self.stage, Stage::Taken), &self.ticket) {
            (Stage::Arrived(arrived), Some(Ticket { comm, .. })) => {
                let (arrival, mut body, _) = *arrived;
                let (status, sent, length) =
                    (Status::of::<T>(comm, &arrival), arrival.envelope.element, arrival.length);
                charge(length);
                if is_compatible(sent, self.element) && length.is_multiple_of(size_of::<T>()) {
                    return Ok(Ok((status, length, body)));
                }
                if self.sink.is_none() && matches!(body, Body::Landed(_)) {
                    // The buffer may be this receive's own, and has to go back.
                    let copy = Body::Stored(Stored::copy(body.bytes(length)));
                    if let Body::Landed(sink) = std::mem::replace(&mut body, copy) {
                        self.sink = Some(sink.into_box());
                    }
                }
                let message = Box::new(message(status, length, body));
                Err(Error::WrongType {
                    wanted: element.name(),
                    sent: comm.engine().element_name(sent),
                    message,
                })
            }
            (Stage::Null(tag), _) => Ok(Err(tag)),
            (Stage::Failed(error), _) => Err(*error),
            _ => not_ready(),
        }
    }

    /// The result of a receive that brought no buffer, if its message has come, is as it should be and is held inline.
    #[inline(always)]
    pub(super) fn try_take_message<T: Element>(&mut self) -> Option<Result<Message<T>>> {
        let ticket = self.ticket.as_mut()?;
        let (arrival, words) = ticket.take_if_inline(self.element, size_of::<T>())?;
        // It was waiting or delivered, and this spares the code to drop any other.
        std::mem::forget(std::mem::replace(&mut self.stage, Stage::Taken));
        let (source, tag) = (ticket.comm.sender(&arrival), arrival.envelope.tag);
        Some(Ok(Message::new(source, tag, arrival.length, Stored::Inline(words))))
    }

    /// The result of a receive that brought no buffer. `element` is what it was posted with.
    #[inline(always)]
    pub(super) fn take_message<T: Element>(&mut self, element: ElementType) -> Result<Message<T>> {
        if let Some(result) = self.try_take_message() {
            return result;
        }
        self.take_any_message(element)
    }

    #[inline(never)]
    fn take_any_message<T: Element>(&mut self, element: ElementType) -> Result<Message<T>> {
        if let Some((status, length, stored)) = self.take_delivered::<T, _>(Body::take_allocated) {
            return Ok(Message::new(status.source, status.tag, length, stored));
        }
        Ok(match self.take_other::<T>(element)? {
            Ok((status, length, body)) => message(status, length, body),
            Err(tag) => Message::new(Peer::Null, tag, 0, Stored::copy(&[])),
        })
    }

    /// The result of a receive that brought a buffer, and that buffer.
    #[inline(always)]
    pub(super) fn take_buffer<T: Element>(&mut self) -> (Result<Status>, Box<dyn Sink>) {
        match self.take_delivered::<T, _>(Body::take_sink) {
            Some((status, _, sink)) => (Ok(status), sink),
            None => self.take_any_buffer::<T>(),
        }
    }

    fn take_any_buffer<T: Element>(&mut self) -> (Result<Status>, Box<dyn Sink>) {
        let taken = self.take_other::<T>(T::TYPE);
        let mut sink = self.sink.take().unwrap_or_else(|| not_ready());
        let capacity = sink.bytes_mut().len() / size_of::<T>();
        let result = taken.and_then(|taken| match taken {
            Ok((status, ..)) if status.len <= capacity => Ok(status),
            Ok((status, length, body)) => Err(Error::Truncated {
                len: status.len,
                capacity,
                message: Box::new(message(status, length, body)),
            }),
            Err(tag) => Ok(Status::null(tag)),
        });
        (result, sink)
    }
}

#[inline(always)]
fn message<T: Element>(status: Status, length: usize, body: Body) -> Message<T> {
    Message::new(status.source, status.tag, length, body.into_stored(length))
}

impl Drop for Reception {
    #[inline]
    fn drop(&mut self) {
        if self.abandons_on_drop {
            self.abandon();
        } else if let (Stage::Arrived(..), Some(ticket)) = (&self.stage, &self.ticket)
            && let Stage::Arrived(arrived) = std::mem::replace(&mut self.stage, Stage::Taken)
        {
            ticket.comm.engine().restore(arrived.0, arrived.1);
        }
    }
}

/// Implements [`Request`](super::Request) for a type whose field `reception` does the work.
macro_rules! receives {
    ([$($generics:tt)*] $name:ty, |$this:ident| $take:expr $(, $try_take:expr)?) => {
        impl<$($generics)*> $crate::Request for $name {
            fn cancel(&mut self) {
                self.reception.cancel();
            }

            fn is_active(&self) -> bool {
                self.reception.is_active()
            }

            #[inline]
            fn poll_ready(
                &mut self,
                context: &mut std::task::Context<'_>,
                effort: $crate::request::Effort,
            ) -> std::task::Poll<()> {
                self.reception.poll_ready(context, effort)
            }

            #[inline]
            fn take_output(&mut self) -> Self::Output {
                let $this = self;
                $take
            }

            $(
                #[inline(always)]
                fn try_take_output(&mut self) -> Option<Self::Output> {
                    let $this = self;
                    $try_take
                }
            )?

            fn driver(&self) -> Option<$crate::request::Driver<'_>> {
                self.reception.driver()
            }
        }

        impl<$($generics)*> $name {
            /// Gives up on the message but keeps this receive's place, so that the message is discarded whenever it
            /// comes. Use it for a reply that is no longer wanted, which would otherwise wait for a receive for ever.
            pub fn abandon(mut self) {
                self.reception.abandon();
            }

            /// Makes dropping this receive [abandon](Self::abandon) it. Use it for the reply to a call, so that none
            /// is left behind however the caller gives up: by a timeout, by `?`, or by being dropped itself.
            pub fn abandon_on_drop(mut self) -> Self {
                self.reception.abandons_on_drop = true;
                self
            }
        }
    };
}
pub(super) use receives;
