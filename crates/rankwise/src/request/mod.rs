//! Operations in progress: awaiting them one at a time, or many in a [`RequestSet`].
//!
//! A request is posted by the call that makes it. It is `Future + Send + Unpin + 'static`, owns its buffers, and
//! completes even if nobody polls it and while the thread that posted it computes. Dropping one never blocks, and
//! forgetting one is sound.

/// Implements `Future`, and `Debug` with no bounds, for a [`Request`].
macro_rules! future {
    ([$($generics:tt)*] $name:ident $(<$($parameter:ident),*>)? => $output:ty) => {
        impl<$($generics)*> std::future::Future for $name $(<$($parameter),*>)? {
            type Output = $output;

            #[inline(always)]
            fn poll(
                self: std::pin::Pin<&mut Self>,
                context: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Self::Output> {
                $crate::request::poll(self.get_mut(), context)
            }
        }

        impl<$($generics)*> std::fmt::Debug for $name $(<$($parameter),*>)? {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let is_active = $crate::Request::is_active(self);
                formatter.debug_struct(stringify!($name)).field("is_active", &is_active).finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use future;

mod any;
mod persistent;
mod probe;
mod receive;
mod reception;
mod send;
mod send_recv;
mod set;
mod ticket;
#[cfg(feature = "serde")]
pub(crate) mod value;

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::task::coop;

pub use self::any::AnyRequest;
pub(crate) use self::persistent::buffer_access;
pub use self::persistent::{Persistent, PersistentRecv, PersistentSend, start_all};
pub use self::probe::Probe;
pub use self::receive::{Incoming, Recv, RecvInto};
pub use self::send::Sending;
pub use self::send_recv::{SendRecv, SendRecvError};
pub use self::set::{Key, RequestSet, Tested};
pub(crate) use self::ticket::Ticket;
#[cfg(feature = "serde")]
pub use self::value::{RecvValue, Value};
use crate::engine::Engine;

/// A request counts once against tokio's cooperative budget for each this many bytes, since its task goes on to use them.
const BYTES_PER_UNIT: usize = 4 << 10;

/// A thread gives its core away once its tasks have spent this many of those units: about 100 µs of work.
const UNITS_PER_YIELD: usize = 512;

thread_local! {
    static UNITS_SINCE_YIELD: Cell<usize> = const { Cell::new(0) };
}

/// An operation in progress that a [`RequestSet`] can hold.
///
/// Users need only [`cancel`](Self::cancel) and [`is_active`](Self::is_active). The rest lets a set learn that a request
/// has ended without taking its result, and is there for implementing new kinds of request.
pub trait Request: Future + Send + Unpin + 'static {
    /// Asks for the request to end early. Await it to learn who won: it gives either its usual result, or
    /// [`Error::Cancelled`](crate::Error::Cancelled) and its buffer.
    ///
    /// A receive is cancelled unless it has matched a message, and a send unless it is on its way or matched.
    fn cancel(&mut self);

    /// Whether there is a result to come or to take.
    fn is_active(&self) -> bool;

    /// Whether the request can be started again after its result is taken, so that a set should keep it.
    fn is_persistent(&self) -> bool {
        false
    }

    /// Returns `Ready` once the result can be [taken](Self::take_output), and goes on doing so until it is.
    fn poll_ready(&mut self, context: &mut Context<'_>, effort: Effort) -> Poll<()>;

    /// Takes the result.
    ///
    /// # Panics
    ///
    /// Unless [`poll_ready`](Self::poll_ready) has returned `Ready`. As with any future, that includes awaiting a
    /// request a second time.
    fn take_output(&mut self) -> Self::Output;

    /// Takes the result if that needs no waiting, where it is faster than the two calls above. `None` is always right.
    #[inline]
    fn try_take_output(&mut self) -> Option<Self::Output> {
        None
    }

    /// What a set has to drive for this request to make the fastest progress, if anything.
    fn driver(&self) -> Option<Driver<'_>> {
        None
    }
}

/// What [`Request::poll_ready`] is to do if the request has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Make progress, which may take some microseconds.
    Drive,
    /// Only leave the waker. The caller drives.
    Watch,
}

/// The part of a runtime that moves its messages. A request that wraps another passes this on.
#[derive(Clone, Copy)]
pub struct Driver<'a>(pub(crate) &'a Arc<Engine>);

impl std::fmt::Debug for Driver<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Driver").finish_non_exhaustive()
    }
}

/// Every request's `Future::poll`.
#[inline(always)]
pub(crate) fn poll<R: Request>(request: &mut R, context: &mut Context<'_>) -> Poll<R::Output> {
    let budget = ready!(coop::poll_proceed(context));
    if let Some(output) = request.try_take_output() {
        budget.made_progress();
        return Poll::Ready(output);
    }
    ready!(request.poll_ready(context, Effort::Drive));
    budget.made_progress();
    Poll::Ready(request.take_output())
}

/// Spends the task's cooperative budget on a payload, so that a loop of large messages yields as often as one of small.
#[inline]
pub(crate) fn charge(bytes: usize) {
    if bytes >= BYTES_PER_UNIT {
        spend(bytes / BYTES_PER_UNIT);
    }
}

fn spend(units: usize) {
    let mut context = Context::from_waker(std::task::Waker::noop());
    for _ in (0..units.min(128)).take_while(|_| coop::has_budget_remaining()) {
        if let Poll::Ready(budget) = coop::poll_proceed(&mut context) {
            budget.made_progress();
        }
    }
    // The thread that fires the timers may be another, waiting for this very core.
    let units = UNITS_SINCE_YIELD.get() + units;
    UNITS_SINCE_YIELD.set(if units < UNITS_PER_YIELD { units } else { 0 });
    if units >= UNITS_PER_YIELD {
        std::thread::yield_now();
    }
}

#[cold]
#[track_caller]
pub(crate) fn not_ready() -> ! {
    panic!(
        "a request was awaited again after it had given its result, or was taken before it was ready"
    )
}
