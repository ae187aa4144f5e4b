//! GPU jobs with async preemption and deadlines. They need no ranks and no [`Runtime`](crate::Runtime).
//!
//! The feature `gpu` gives the scheduler and the [`HostDevice`], and `cuda` adds NVIDIA GPUs. A
//! [`Job`] is a [`Request`], so it fits in a [`RequestSet`](crate::RequestSet), and through
//! [`AnyRequest`](crate::AnyRequest) beside sends, receives and collectives. With `cuda`, `Comm::on`
//! sends, receives and reduces a GPU's own memory.
//!
//! ```
//! use rankwise::RequestSet;
//! use rankwise::gpu::{Geometry, HostBlock, HostDevice, Yielding};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> rankwise::Result<()> {
//! let greet = |block: &mut HostBlock, name: &&str| Ok(println!("{name}: {}", block.index()));
//! let kernel = HostDevice::new(2)?.kernel("greet", Yielding::BetweenBlocks, |_, _| Ok(()), greet);
//!
//! let mut jobs = RequestSet::new();
//! for name in ["first", "second"] {
//!     jobs.insert(kernel.submit(Geometry::new(4, 1), name)?);
//! }
//! while let Some((_, result)) = jobs.wait_any().await {
//!     println!("{} has finished", result?);
//! }
//! # Ok(()) }
//! ```

#[cfg(feature = "cuda")]
mod comm;

use std::task::{Context, Poll};

use futures_util::FutureExt;
pub use rankwise_gpu::*;
use tokio::task::coop;

#[cfg(feature = "cuda")]
pub use self::comm::{
    DeviceCollective, DeviceComm, DeviceRecv, DeviceReducer, DeviceReduction, DeviceSend,
    Recipients, ReductionCall, Traffic,
};
use crate::Request;
use crate::request::{Effort, not_ready};

/// A job that is ready, or that its owner has preempted, is inactive: a set skips it until it is
/// [run](Job::run). A cancelled one gives [`Error::Cancelled`] of this module.
impl<A: 'static> Request for Job<A> {
    fn cancel(&mut self) {
        Job::cancel(self);
    }

    fn is_active(&self) -> bool {
        self.is_under_way()
    }

    fn poll_ready(&mut self, context: &mut Context<'_>, effort: Effort) -> Poll<()> {
        if effort == Effort::Drive {
            self.run();
        }
        let ended = self.poll_ended(context);
        if ended.is_pending() && !self.is_under_way() {
            // It has yielded since the set asked whether it is active, so the set must ask again.
            context.waker().wake_by_ref();
        }
        ended
    }

    fn take_output(&mut self) -> Self::Output {
        coop::unconstrained(self).now_or_never().unwrap_or_else(|| not_ready())
    }
}

impl<A> From<JobError<A>> for crate::Error {
    fn from(failure: JobError<A>) -> Self {
        Self::Gpu(failure.into())
    }
}
