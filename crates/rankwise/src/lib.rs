//! Typed async messaging between processes and hosts, with no MPI to install.
//!
//! A *job* is a group of processes, its *ranks*. Each has a [`Comm`], through which it sends to the
//! others and takes part in collectives with them.
//!
//! ```no_run
//! use rankwise::{Comm, Result, reduce::Sum};
//!
//! #[rankwise::main(ranks = 2)] // joins its launcher's job, or starts 2 processes if there is none
//! async fn main(world: Comm) -> Result<()> {
//!     if world.rank() == 0 {
//!         world.send(1, 0, vec![1.0_f32, 2.0]).await?;
//!     } else if world.rank() == 1 {
//!         assert_eq!(world.recv::<f32>(0, 0).await?, [1.0, 2.0]);
//!     }
//!     assert_eq!(world.all_reduce(1_usize, Sum).await?, world.size());
//!     Ok(())
//! }
//! ```
//!
//! Three rules hold throughout:
//!
//! - An operation is posted by the call that makes it, and goes on whether or not its [`Request`]
//!   is polled. Each says under "Cancel safety" what dropping that does.
//! - An operation owns its buffer, and hands it back with its result or in its [`Failed`].
//! - When a rank dies, what depends on it fails with [`Error::RankGone`], and the rest goes on.
//!
//! # Where to look
//!
//! | to | see |
//! |---|---|
//! | start a program, a test or a service | [`macro@main`], [`macro@test`], [`Runtime`] |
//! | send and receive | [`Comm::send`], [`Comm::recv`], [`Element`](trait@Element), [`Payload`] |
//! | wait for many operations | [`RequestSet`], [`request`] |
//! | broadcast, gather or reduce | [`collective`], [`reduce`] |
//! | work in groups or on a grid | [`Comm::split`], [`grid`], [`layout`] |
//! | send with no copy, or limit memory | [`memory`] |
//! | outlive a rank, or add some | [`recovery`], [`membership`] |
//! | start processes, here or on Slurm | [`launch`] |
//! | configure, extend or watch a runtime | [`config`], [`hooks`], [`observe`] |
//!
//! # Features
//!
//! | feature | adds |
//! |---|---|
//! | `serde` (default) | `send_value`, `recv_value` and the collectives of serde values |
//! | `half` | the elements `f16` and `bf16` |
//! | `slurm` | the scheduler `launch::process::Slurm`; running under `srun` needs no feature |
//! | `ndarray` | reducing, receiving into and sending the arrays of ndarray 0.17 |
//! | `gpu` | the module `gpu`: jobs that can be preempted, on the host's threads; and `half` |
//! | `cuda` | the same on NVIDIA GPUs; building needs no CUDA toolkit |

// Off the path of a message, `#[inline]` is there so that only a program that calls a function
// compiles it, and futures are boxed so that they are compiled once.

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod collective;
mod comm;
pub mod config;
mod engine;
mod error;
mod example;
#[cfg(feature = "gpu")]
pub mod gpu;
pub mod hooks;
mod job;
pub mod layout;
pub mod membership;
pub mod memory;
mod message;
pub mod observe;
mod rank;
pub mod recovery;
pub mod reduce;
pub mod request;
pub mod runtime;
mod transfer;

pub use collective::{CollectiveError, Parts};
pub use comm::grid::{self, Grid, Halo, Topology};
pub use comm::{Comm, CommError, NewComm};
pub use config::Config;
pub use engine::{ShutdownReport, Undelivered};
pub use error::{Error, Failed, Result};
pub use hooks::Hook;
pub use layout::{LayoutError, Strided};
pub use memory::{Buffer, Destination, Element, Payload, View};
#[cfg(feature = "half")]
pub use memory::{bf16, f16};
pub use message::{Message, Status};
pub use rank::{ANY_TAG, Peer, Source};
pub use rankwise_launch as launch;
pub use rankwise_macros::{main, test};
pub use rankwise_proto::{Departure, PeerId};
pub use request::{AnyRequest, Persistent, Request, RequestSet};
pub use runtime::{Builder, Runtime, abort};

/// What the macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use crate::example::example;
    pub use crate::runtime::entry::{Entry, Parameter};
    pub use crate::runtime::testing::Test;
}
