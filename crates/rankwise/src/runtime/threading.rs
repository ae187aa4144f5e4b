//! Which tokio runtime a [`Runtime`](super::Runtime) works on.

use std::fmt;
use std::future::poll_fn;

use futures_util::future::BoxFuture;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::{Error, Result};

/// The tokio runtime that a [`Builder`](super::Builder) asks for.
///
/// It must have its I/O and time drivers enabled, as `#[tokio::main]` does. Start-up, shutdown
/// and hooks use it. Requests do not depend on it: whichever task awaits one drives the engine.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Threading {
    /// The one on which `init` runs.
    #[default]
    Any,
    /// The one on which `init` runs, which must be of this flavour.
    Flavor(Flavor),
    /// This one, wherever `init` and `shutdown` are awaited.
    Handle(Handle),
}

/// A kind of tokio runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Flavor {
    /// All tasks share the thread that runs it.
    CurrentThread,
    /// Tasks run on a pool of worker threads.
    MultiThread,
}

impl fmt::Display for Flavor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CurrentThread => "current-thread",
            Self::MultiThread => "multi-thread",
        })
    }
}

/// The tokio runtime that `init` found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProvidedThreading {
    /// Its kind.
    pub flavor: Flavor,
    /// How many threads run its tasks.
    pub workers: usize,
}

impl ProvidedThreading {
    pub(super) fn by(tokio: &Handle) -> Self {
        let flavor = match tokio.runtime_flavor() {
            RuntimeFlavor::CurrentThread => Flavor::CurrentThread,
            _ => Flavor::MultiThread,
        };
        Self { flavor, workers: tokio.metrics().num_workers() }
    }
}

impl Threading {
    pub(super) fn find(&self) -> Result<Handle> {
        match self {
            Self::Handle(tokio) => Ok(tokio.clone()),
            Self::Any | Self::Flavor(_) => Handle::try_current().map_err(|_| Error::NoTokio),
        }
    }

    pub(super) fn check(&self, provided: ProvidedThreading) -> Result<()> {
        match *self {
            Self::Flavor(asked) if asked != provided.flavor => {
                Err(Error::WrongFlavor { asked, provided: provided.flavor })
            }
            _ => Ok(()),
        }
    }
}

/// Runs `future` in the caller's task, with the timers, sockets and spawner of `tokio`.
pub(super) async fn within<T>(tokio: Option<Handle>, mut future: BoxFuture<'_, T>) -> T {
    poll_fn(|task| {
        let _entered = tokio.as_ref().map(Handle::enter);
        future.as_mut().poll(task)
    })
    .await
}
