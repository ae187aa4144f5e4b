//! Collectives in progress.

use std::marker::PhantomData;
use std::task::{Context, Poll, ready};

use rankwise_memory::{Buffer, copy};
use rankwise_proto::collective::{FaultKind, Operation};
use smallvec::SmallVec;

use super::Values;
use super::error::explain;
use crate::engine::{Breakdown, Content, Delivery, Outcome};
use crate::request::{Driver, Effort, Ticket, future, not_ready};
use crate::{Error, Failed, Request, Result};

/// A collective from its start until its result is taken.
pub(super) struct Posted {
    ticket: Ticket,
    operation: Operation,
    /// What was wrong with this rank's own arguments.
    objection: Option<Box<Error>>,
    is_cancelled: bool,
    /// Whether its result is in the engine, where it stays until it is taken.
    has_ended: bool,
}

impl Posted {
    #[inline]
    pub(super) fn new(ticket: Ticket, operation: Operation, objection: Option<Box<Error>>) -> Self {
        Self { ticket, operation, objection, is_cancelled: false, has_ended: false }
    }

    #[inline(always)]
    fn poll_ready(&mut self, context: &mut Context<'_>, effort: Effort) -> Poll<()> {
        if !self.has_ended {
            ready!(self.ticket.poll_ending(context, effort));
            self.has_ended = true;
        }
        Poll::Ready(())
    }

    /// The result, or else the error and the buffer that the engine could hand back.
    #[inline(always)]
    fn take(&mut self) -> Result<Delivery, Box<Failed<Option<Buffer<u8>>>>> {
        if !self.has_ended {
            not_ready();
        }
        match self.ticket.take_inline_delivery() {
            Some((words, length)) => Ok(Delivery::One(Content::Inline(words, length))),
            None => self.take_any(),
        }
    }

    fn take_any(&mut self) -> Result<Delivery, Box<Failed<Option<Buffer<u8>>>>> {
        match self.ticket.take().outcome {
            Outcome::Collective(Delivery::Failed(failed)) => Err(self.explain(*failed)),
            Outcome::Collective(delivery) => Ok(delivery),
            _ => unreachable!("a collective ends as a collective"),
        }
    }

    #[cold]
    fn explain(&mut self, failed: Breakdown) -> Box<Failed<Option<Buffer<u8>>>> {
        let error = match (self.objection.take(), failed.fault) {
            (Some(objection), _) => *objection,
            (_, None) => Error::ShutDown,
            (_, Some(fault)) if self.is_cancelled && fault.kind == FaultKind::Aborted => {
                Error::Cancelled
            }
            (_, Some(fault)) => explain(fault, self.operation, self.ticket.comm.key),
        };
        Box::new(Failed::new(error, failed.buffer))
    }
}

/// Writes the methods of [`Request`] that pass to the field `posted`.
macro_rules! delegate {
    () => {
        /// [Aborts the key](crate::Comm::abort_key) of a keyed collective that has not ended. One with no key goes on.
        fn cancel(&mut self) {
            self.posted.is_cancelled = true;
            self.posted.ticket.cancel();
        }

        fn is_active(&self) -> bool {
            self.posted.ticket.is_active()
        }

        #[inline]
        fn poll_ready(&mut self, context: &mut Context<'_>, effort: Effort) -> Poll<()> {
            self.posted.poll_ready(context, effort)
        }

        fn driver(&self) -> Option<Driver<'_>> {
            Some(self.posted.ticket.driver())
        }
    };
}

/// A collective in progress whose result is an `R`. See the [module](super) for what it promises.
#[must_use = "the collective takes place all the same, but its result or error would go unseen"]
pub struct Collective<R> {
    posted: Posted,
    /// Makes the result, given the root.
    finish: fn(Delivery, usize) -> Result<R>,
    root: usize,
}

impl<R> Collective<R> {
    #[inline]
    pub(super) fn new(
        posted: Posted,
        root: usize,
        finish: fn(Delivery, usize) -> Result<R>,
    ) -> Self {
        Self { posted, finish, root }
    }
}

impl<R: 'static> Request for Collective<R> {
    delegate!();

    #[inline]
    fn take_output(&mut self) -> Result<R> {
        (self.finish)(self.posted.take().map_err(|failed| failed.error)?, self.root)
    }
}

future!([R: 'static] Collective<R> => Result<R>);

/// What a rank has given to a collective, which the engine only reads.
pub(super) type Given = SmallVec<[Content; 1]>;

/// A collective in progress that takes payloads, and gives an `R`.
///
/// If it fails, the error carries the elements that this rank gave, unchanged, as a `B`: a [`View`](crate::View) or
/// [`Parts`](crate::Parts), empty if it gave none. See the [module](super) for what else it promises.
#[must_use = "the collective takes place all the same, but its result or error would go unseen"]
pub struct Moving<R, B> {
    posted: Posted,
    finish: fn(Delivery) -> R,
    given: Given,
    hand_back: fn(Given) -> B,
}

impl<R, B> Moving<R, B> {
    /// `launch` starts the collective, with what is `given`.
    #[inline]
    pub(super) fn new(
        given: Given,
        launch: impl FnOnce(&[Content]) -> Posted,
        finish: fn(Delivery) -> R,
        hand_back: fn(Given) -> B,
    ) -> Self {
        Self { posted: launch(&given), finish, given, hand_back }
    }
}

impl<R: 'static, B: 'static> Request for Moving<R, B> {
    delegate!();

    #[inline]
    fn take_output(&mut self) -> Self::Output {
        let given = std::mem::take(&mut self.given);
        match self.posted.take() {
            Ok(delivery) => {
                // The result may hold the same memory, and can be written only once it is alone in that.
                drop(given);
                Ok((self.finish)(delivery))
            }
            Err(failed) => Err(Failed::new(failed.error, (self.hand_back)(given))),
        }
    }
}

future!([R: 'static, B: 'static] Moving<R, B> => Result<R, Failed<B>>);

/// A reduction in progress that writes its result over the [`Values`] `V`, and gives an `R`.
///
/// If it fails, the error carries the values unless a peer or a transport may still touch them. Some of them may have
/// been reduced already. See the [module](super) for what else it promises.
#[must_use = "the collective takes place all the same, but its result or error would go unseen"]
pub struct InPlace<V, R = V> {
    posted: Posted,
    values: Option<V>,
    /// Whether the engine has the elements, and `values` is empty meanwhile.
    is_lent: bool,
    result: PhantomData<fn() -> R>,
}

/// What an [`InPlace`] gives: the values `V`, or an option of them where some ranks get no result.
pub trait Reduced<V>: 'static {
    /// Makes it from the values, if this rank gets any.
    #[doc(hidden)]
    fn from_values(values: Option<V>) -> Self;
}

impl<V: Values> Reduced<V> for V {
    #[inline(always)]
    fn from_values(values: Option<V>) -> V {
        values.expect("every rank gets a result")
    }
}

impl<V: Values> Reduced<V> for Option<V> {
    #[inline(always)]
    fn from_values(values: Self) -> Self {
        values
    }
}

impl<V: Values, R> InPlace<V, R> {
    #[inline(always)]
    pub(super) fn new(posted: Posted, values: V, is_lent: bool) -> Self {
        Self { posted, values: Some(values), is_lent, result: PhantomData }
    }

    fn restore(&self, mut values: V, content: Content) -> V {
        if self.is_lent {
            values.restore(content.into_writable());
        } else {
            overwrite(&mut values, content.bytes());
        }
        values
    }
}

#[inline(always)]
fn overwrite(values: &mut impl Values, result: &[u8]) {
    copy::over(bytemuck::cast_slice_mut(values.elements_mut()), result);
}

impl<V: Values, R: Reduced<V>> InPlace<V, R> {
    fn take_any_output(&mut self) -> Result<R, Failed<Option<V>>> {
        let (result, Some(values)) = (self.posted.take(), self.values.take()) else { not_ready() };
        match result {
            Ok(Delivery::One(content)) => Ok(R::from_values(Some(self.restore(values, content)))),
            Ok(_) => Ok(R::from_values(None)),
            Err(failed) if self.is_lent => {
                let Failed { error, buffer } = *failed;
                Err(Failed::new(
                    error,
                    buffer.map(|buffer| self.restore(values, Content::Buffer(buffer))),
                ))
            }
            Err(failed) => Err(Failed::new(failed.error, Some(values))),
        }
    }
}

impl<V: Values, R: Reduced<V>> Request for InPlace<V, R> {
    delegate!();

    #[inline(always)]
    fn take_output(&mut self) -> Self::Output {
        if let Some(values) = &mut self.values
            && !self.is_lent
            && let Some((words, length)) = self.posted.ticket.take_inline_delivery()
        {
            overwrite(values, &bytemuck::bytes_of(&words)[..length]);
            return Ok(R::from_values(self.values.take()));
        }
        self.take_any_output()
    }
}

future!([V: Values, R: Reduced<V>] InPlace<V, R> => Result<R, Failed<Option<V>>>);
