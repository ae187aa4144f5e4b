//! Starting the ranks of a rankwise job, and how they find each other.
//!
//! - [`Launcher`] runs a program as the ranks of a job, as `rankwise run` does.
//! - [`process`] is what it starts them with: processes on this host or on Slurm.
//! - [`admission`] lets processes into a job that is running.
//! - [`bootstrap`] is the ranks' side: joining the job, whichever launcher started it.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(target_os = "linux"))]
compile_error!("rankwise runs on Linux only");

mod address;
pub mod admission;
#[doc(hidden)]
pub mod affinity;
#[doc(hidden)]
pub mod background;
pub mod bootstrap;
mod descriptors;
mod environment;
mod inquiry;
mod launcher;
pub mod process;
mod rendezvous;
mod secret;
mod sys;
pub mod variables;

pub use address::{DEFAULT_PORT, InvalidAddress, RootAddress};
pub use bootstrap::{Bootstrap, BootstrapError, InProcess, Placement, Solo, detect, is_rank};
pub use descriptors::reserve as reserve_descriptors;
pub use inquiry::{Waits, Witness};
pub use launcher::{Failure, Hosts, LaunchError, Launcher, OnFailure, Outcome};
pub use rankwise_proto::handshake::Secret;
