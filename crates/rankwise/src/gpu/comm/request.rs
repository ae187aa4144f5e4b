//! Operations on device buffers in progress.

use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use rankwise_memory::DeviceSpan;
use tokio::task::{JoinHandle, coop};

use crate::gpu::DevicePayload;
use crate::request::{Effort, future, not_ready};
use crate::transfer::landing::Claim;
use crate::transfer::spawn;
use crate::{CollectiveError, Failed, Request, Result};

/// Gives an operation's result. Until it is called, dropping it undoes what can be undone.
type Finish<R> = Box<dyn FnOnce() -> R + Send>;

/// An operation that runs on the courier's thread, whatever becomes of this.
pub(super) enum Task<R> {
    Running(JoinHandle<Finish<R>>),
    Ended(Finish<R>),
    Taken,
}

impl<R: Send + 'static> Task<R> {
    /// Runs `work`. What it gives goes through `finish` when the result is taken.
    pub(super) fn spawn<T: Send + 'static>(
        work: impl Future<Output = T> + Send + 'static,
        finish: impl FnOnce(T) -> R + Send + 'static,
    ) -> Self {
        Self::Running(spawn(work.map(|output| Box::new(|| finish(output)) as Finish<R>)))
    }

    pub(super) fn ended(result: R) -> Self {
        Self::Ended(Box::new(|| result))
    }

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Self::Running(handle) = self {
            let joined = ready!(coop::unconstrained(handle).poll_unpin(context));
            *self =
                Self::Ended(joined.unwrap_or_else(|it| std::panic::resume_unwind(it.into_panic())));
        }
        Poll::Ready(())
    }

    fn take(&mut self) -> R {
        let Self::Ended(finish) = std::mem::replace(self, Self::Taken) else { not_ready() };
        finish()
    }
}

/// The result of an operation that was lent `span`, with the buffer.
pub(super) fn hand_back<B: DevicePayload, T>(
    span: DeviceSpan,
    result: Result<T>,
) -> Result<(B, T), Failed<Option<B>>> {
    match (B::reclaim(span), result) {
        (Some(buffer), Ok(value)) => Ok((buffer, value)),
        (None, Ok(_)) => Err(Failed::new(CollectiveError::BufferLost.into(), None)),
        (buffer, Err(error)) => Err(Failed::new(error, buffer)),
    }
}

/// Implements [`Request`] and `Future` for a type whose field `task` does the work.
macro_rules! request {
    ($name:ident<$parameter:ident> => $output:ty, $(#[$doc:meta])* |$this:ident| $cancel:expr) => {
        impl<$parameter: Send + 'static> Request for $name<$parameter> {
            $(#[$doc])*
            fn cancel(&mut self) {
                let $this = self;
                $cancel;
            }

            fn is_active(&self) -> bool {
                !matches!(self.task, Task::Taken)
            }

            fn poll_ready(&mut self, context: &mut Context<'_>, _: Effort) -> Poll<()> {
                self.task.poll_ready(context)
            }

            fn take_output(&mut self) -> Self::Output {
                self.task.take()
            }
        }

        future!([$parameter: Send + 'static] $name<$parameter> => $output);
    };
}

/// A send of the device buffer `B`, in progress. See [`DeviceComm::send`](super::DeviceComm::send).
#[must_use = "the message is delivered all the same, but an error would go unseen"]
pub struct DeviceSend<B> {
    pub(super) task: Task<Result<B, Failed<Option<B>>>>,
    pub(super) withdrawal: Option<Box<dyn Fn() + Send + Sync>>,
}

request!(DeviceSend<B> => Result<B, Failed<Option<B>>>, |this| this.withdrawal.iter().for_each(|it| it()));

/// A receive into a GPU, in progress, that gives an `R`. See [`DeviceComm::recv`](super::DeviceComm::recv).
#[must_use = "a receive that is dropped takes no message"]
pub struct DeviceRecv<R> {
    task: Task<R>,
    claim: Option<Claim>,
    /// What a drop does with the claim.
    let_go: fn(&Claim),
}

request!(DeviceRecv<R> => R, |this| this.claim.iter().for_each(Claim::cancel));

impl<R> DeviceRecv<R> {
    pub(super) fn new(task: Task<R>, claim: Option<Claim>) -> Self {
        Self { task, claim, let_go: Claim::release }
    }

    /// Gives up on the message but keeps this receive's place, so that the message is discarded
    /// whenever it comes.
    pub fn abandon(self) {
        drop(self.abandon_on_drop());
    }

    /// Makes dropping this receive [abandon](Self::abandon) it.
    pub fn abandon_on_drop(mut self) -> Self {
        self.let_go = Claim::abandon;
        self
    }
}

impl<R> Drop for DeviceRecv<R> {
    fn drop(&mut self) {
        self.claim.iter().for_each(self.let_go);
    }
}

/// A collective of device buffers, in progress, that gives an `R`.
#[must_use = "the collective takes place all the same, but its result or error would go unseen"]
pub struct DeviceCollective<R> {
    pub(super) task: Task<R>,
    pub(super) comm: crate::Comm,
}

request! {
    DeviceCollective<R> => R,
    /// [Aborts the key](crate::Comm::abort_key) of a keyed collective that has not ended. One with no key goes on.
    |this| if let (Some(key), Task::Running(handle)) = (this.comm.key, &this.task) && !handle.is_finished() {
        this.comm.abort_key(key);
    }
}
