//! Errors.

use std::any::Any;
use std::{fmt, io};

use rankwise_launch::BootstrapError;
use rankwise_launch::process::ScheduleError;
use rankwise_memory::{AllocError, SelectError};

use crate::collective::CollectiveError;
use crate::config::ConfigError;
use crate::hooks::HookError;
use crate::membership::GrowthError;
use crate::runtime::Flavor;
use crate::{Departure, Message};

/// A result whose error is rankwise's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rank that the operation depends on has left or died.
    ///
    /// Trying again does not help, but messages between the other ranks go on. To run collectives
    /// again, [`revoke`](crate::Comm::revoke) the communicator and [`shrink`](crate::Comm::shrink) it,
    /// or have [`heal`](crate::Comm::heal) replace the rank. If it [left](Departure::Left), it most
    /// likely returned from `main` before its part was done.
    #[error("rank {rank} {departure}")]
    RankGone {
        /// Its rank in the operation's communicator.
        rank: usize,
        /// How it went.
        departure: Departure,
    },

    /// Some rank has [revoked](crate::Comm::revoke) the communicator.
    #[error("the communicator has been revoked; `shrink` it to go on")]
    Revoked,

    /// The other ranks take this one for gone, and will never deal with it again.
    #[error(
        "this rank is out of the job, which has found that it {departure}; exit, and join anew"
    )]
    Expelled {
        /// How they take it to have gone.
        departure: Departure,
    },

    /// A rank asked to [evict](crate::Comm::evict) itself.
    #[error("a rank cannot evict itself; shut its runtime down instead")]
    SelfEviction,

    /// A scheduler did not accept the processes that were to be [spawned](crate::Comm::spawn).
    #[error(transparent)]
    Schedule(#[from] ScheduleError),

    /// The job could not take newcomers in.
    #[error(transparent)]
    Growth(#[from] GrowthError),

    /// The request was [cancelled](crate::Request::cancel) in time.
    #[error("the request was cancelled")]
    Cancelled,

    /// The communicator has no such rank.
    #[error("there is no rank {rank} in a communicator of {size}; ranks count from 0")]
    NoSuchRank {
        /// The rank that was named.
        rank: usize,
        /// The size of the communicator.
        size: usize,
    },

    /// A message was given the tag [`ANY_TAG`](crate::ANY_TAG).
    #[error("the tag u64::MAX is reserved for `ANY_TAG`, and cannot be sent with; use another")]
    ReservedTag,

    /// A message holds other elements than the receive asked for.
    #[error(
        "rank {} sent {sent} with tag {}, but the receive asked for {wanted}; use one type on both sides, or a tag for each type",
        message.source(), message.tag()
    )]
    WrongType {
        /// The elements that were asked for.
        wanted: &'static str,
        /// The elements that were sent.
        sent: String,
        /// The message, which can be [cast](Message::cast) to what it is.
        message: Box<Message<u8>>,
    },

    /// A message is longer than the buffer that it was to be received into.
    #[error(
        "rank {} sent {len} elements with tag {}, but the buffer holds {capacity}; pass a longer one, or use `recv`, which takes any length",
        message.source(), message.tag()
    )]
    Truncated {
        /// The length of the message, in elements.
        len: usize,
        /// The length of the buffer, in elements.
        capacity: usize,
        /// The whole message, which can be [cast](Message::cast) to its elements.
        message: Box<Message<u8>>,
    },

    /// A message is not as long as the layout that it was to fill.
    #[error("rank {} sent {len} elements for a layout of {wanted}; give both sides layouts of one length", message.source())]
    WrongLength {
        /// The length of the message, in elements.
        len: usize,
        /// The length of the layout.
        wanted: usize,
        /// The whole message, which can be [cast](Message::cast) to its elements.
        message: Box<Message<u8>>,
    },

    /// A synchronous send will never be matched, since its receiver has dropped the communicator.
    #[error("rank {rank} has dropped the communicator without receiving the message")]
    Unmatched {
        /// The receiver.
        rank: usize,
    },

    /// The `system` pool had no memory for a message, which is left for the next receive.
    #[error(
        "there is no memory for a message of {bytes} bytes; receive it into a buffer, or raise the pool's budget"
    )]
    NoRoom {
        /// The length of the message.
        bytes: usize,
    },

    /// A message could not be copied from the GPU that held it, and is discarded.
    #[error("rank {rank} could not read the message from its GPU; its own error says why")]
    Unreadable {
        /// The rank whose GPU held it.
        rank: usize,
    },

    /// Too many sends are waiting for their receivers.
    #[error("{limit} sends are pending already; await some, or raise `pending_send_limit`")]
    TooManySends {
        /// The setting `pending_send_limit`.
        limit: usize,
    },

    /// A serde value could not be encoded.
    #[error(
        "cannot encode a {value}: {reason}; see the limits of `send_value` in its documentation"
    )]
    Encode {
        /// The value's type.
        value: &'static str,
        /// What the encoder said.
        reason: String,
    },

    /// A message is not the serde value that the receive asked for.
    #[error("what rank {} sent with tag {} is not a {wanted}: {reason}; use one type on both sides", message.source(), message.tag())]
    Decode {
        /// The type that was asked for.
        wanted: &'static str,
        /// What the decoder said.
        reason: String,
        /// The message.
        message: Box<Message<u8>>,
    },

    /// A persistent request was started, or its buffer asked for, while it was active.
    #[error("the persistent request is active; await it first")]
    Active,

    /// A persistent request was awaited while it was inactive.
    #[error("the persistent request is inactive; start it first")]
    Inactive,

    /// An [`AnyRequest`](crate::AnyRequest) that completes once was started.
    #[error(
        "the request is not persistent, so it cannot be started; wrap one that is with `AnyRequest::persistent`"
    )]
    NotPersistent,

    /// A [`RequestSet`](crate::RequestSet) no longer holds the request.
    #[error("the set holds no request under this key; it has given its result or was removed")]
    UnknownKey,

    /// The operating system refused something that joining the job needs.
    #[error("start-up could not {action}: {cause}")]
    StartUp {
        /// What was being done.
        action: &'static str,
        /// What went wrong.
        cause: io::Error,
    },

    /// The settings are wrong.
    #[error(transparent)]
    Config(Box<ConfigError>),

    /// This rank could not join or leave its job.
    #[error(transparent)]
    Bootstrap(#[from] BootstrapError),

    /// A hook failed.
    #[error(transparent)]
    Hook(#[from] HookError),

    /// Memory could not be allocated.
    #[error(transparent)]
    Alloc(#[from] AllocError),

    /// A pool could not be chosen or added.
    #[error(transparent)]
    Select(#[from] SelectError),

    /// A layout is wrong, or does not fit its array.
    #[error(transparent)]
    Layout(#[from] crate::LayoutError),

    /// A communicator or a grid could not be made as asked.
    #[error(transparent)]
    Comm(#[from] crate::CommError),

    /// A collective failed.
    #[error(transparent)]
    Collective(#[from] CollectiveError),

    /// A device, a kernel or a job failed.
    #[cfg(feature = "gpu")]
    #[error(transparent)]
    Gpu(#[from] crate::gpu::Error),

    /// The runtime has not joined its job yet.
    #[error("the runtime is not initialised; await `Runtime::init` first")]
    NotInitialized,

    /// The runtime is finalised.
    #[error(
        "the runtime has shut down, and cannot be used again; finish with it before `shutdown`"
    )]
    ShutDown,

    /// A hook called `init` or `shutdown` on the runtime that is waiting for it.
    #[error("a hook called `{method}` on the runtime that is waiting for it; spawn a task instead")]
    Reentrant {
        /// The method that it called.
        method: &'static str,
    },

    /// `init` found no tokio runtime.
    #[error("no tokio runtime is running; await `init` inside one, or give the builder its handle")]
    NoTokio,

    /// `init` ran on another kind of tokio runtime than the builder asked for.
    #[error(
        "the builder asked for a {asked} tokio runtime, but `init` runs on a {provided} one; change either"
    )]
    WrongFlavor {
        /// What the builder asked for.
        asked: Flavor,
        /// What `init` found.
        provided: Flavor,
    },
}

// It is boxed since it is the largest by far, and every request's result has room for an error.
impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::Config(Box::new(error))
    }
}

/// An [`Error`], and the buffer or payload of the operation that failed. `?` keeps only the error.
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// What the operation was given.
    pub buffer: B,
}

impl<B> Failed<B> {
    pub(crate) fn new(error: Error, buffer: B) -> Self {
        Self { error, buffer }
    }
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Self {
        failed.error
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Failed").field("error", &self.error).finish_non_exhaustive()
    }
}

/// What a user's code panicked with.
pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message")
}
