//! A request's claim on its slot in the engine.

use std::task::{Context, Poll};

use rankwise_proto::endpoint::{Arrival, Token};

use super::{Driver, Effort};
use crate::Comm;
use crate::engine::{Body, Ending, Finished, Words};

/// Dropping it before it has given the result lets go of the request.
pub(crate) struct Ticket {
    pub(crate) comm: Comm,
    token: Option<Token>,
}

impl Ticket {
    #[inline]
    pub(crate) fn new(comm: &Comm, token: Token) -> Self {
        Self { comm: comm.clone(), token: Some(token) }
    }

    /// Waits for the request to end, and takes its result.
    #[inline(always)]
    pub(crate) fn poll(&mut self, context: &mut Context<'_>, effort: Effort) -> Poll<Finished> {
        self.poll_ending(context, effort).map(|_| self.take())
    }

    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.token.is_some()
    }

    /// Waits for the request to end, and leaves its result in the engine.
    #[inline]
    pub(crate) fn poll_ending(&self, context: &mut Context<'_>, effort: Effort) -> Poll<Ending> {
        let (engine, Some(token)) = (self.comm.engine(), self.token) else { super::not_ready() };
        let ending = match effort {
            Effort::Watch => engine.check(token, context.waker()),
            Effort::Drive => engine.wait(token, context.waker()),
        };
        ending.map_err(|pause| pause.schedule(context)).map_or(Poll::Pending, Poll::Ready)
    }

    /// Takes the result of a request that has ended.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Finished {
        self.comm.engine().take(self.token.take().unwrap_or_else(|| super::not_ready()))
    }

    /// Takes the result of a collective, if it has one that is held inline, with its length.
    #[inline(always)]
    pub(crate) fn take_inline_delivery(&mut self) -> Option<(Words, usize)> {
        let result = self.comm.engine().take_inline_delivery(self.token?)?;
        self.token = None;
        Some(result)
    }

    /// Takes the message of a receive, if it has one, that is as it should be, and `take` accepts it.
    #[inline(always)]
    pub(crate) fn take_if_delivered<R>(
        &mut self,
        take: impl FnOnce(&Arrival, &mut Body) -> Option<R>,
    ) -> Option<(Arrival, R)> {
        let taken = self.comm.engine().take_if_delivered(self.token?, take)?;
        self.token = None;
        Some(taken)
    }

    /// Takes the message of a receive, if it has one that is held inline, of elements with this id and size.
    #[inline(always)]
    pub(crate) fn take_if_inline(&mut self, element: u64, size: usize) -> Option<(Arrival, Words)> {
        let taken = self.comm.engine().take_if_inline(self.token?, element, size)?;
        self.token = None;
        Some(taken)
    }

    /// Notes that nobody waits for the request for now, so that another drives in its place.
    #[cfg(feature = "cuda")]
    pub(crate) fn rest(&self) {
        self.token.iter().for_each(|&token| self.comm.engine().rest(token));
    }

    pub(crate) fn cancel(&self) {
        if let Some(token) = self.token {
            self.comm.engine().cancel(token);
        }
    }

    pub(crate) fn abandon(&mut self) {
        if let Some(token) = self.token.take() {
            self.comm.engine().abandon(token);
        }
    }

    #[inline]
    pub(crate) fn driver(&self) -> Driver<'_> {
        Driver(self.comm.engine())
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if let Some(token) = self.token {
            self.comm.engine().release(token);
        }
    }
}
