//! A communicator for a GPU's own memory.

mod collective;
mod exchange;
mod messaging;
mod reducer;
mod request;

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use rankwise_memory::{DeviceError, DeviceMemory, DeviceSpan, DeviceWork};

use self::reducer::Turns;
pub use self::reducer::{DeviceReducer, DeviceReduction, Recipients, ReductionCall};
pub use self::request::{DeviceCollective, DeviceRecv, DeviceSend};
use super::cudarc::driver::CudaStream;
use super::{CudaDevice, DevicePayload, Job};
use crate::transfer::{Readiness, gpu_error};
use crate::{Comm, Result};

/// A [`Comm`] whose messages and collectives are of one GPU's memory. See [`Comm::on`].
///
/// Its messages are the communicator's own: they keep their order among the host's, and either kind
/// of receive takes either kind of message. Between ranks of one host they travel by CUDA IPC, and
/// otherwise through pinned memory, in a pipeline.
///
/// An operation owns its buffer, and first waits for what streams have been asked to do with it. It
/// hands the buffer back once the GPU has let go, so whatever is put on any stream after that is
/// ordered behind it. No tokio worker waits for the GPU.
#[derive(Clone)]
pub struct DeviceComm {
    comm: Comm,
    device: CudaDevice,
    /// What its operations wait for.
    ready: Readiness,
    reducer: Option<Arc<Turns>>,
}

/// How many bytes a rank has received into its GPUs, by the way that they came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// From device to device.
    pub mapped: u64,
    /// Through pinned memory.
    pub staged: u64,
}

impl Comm {
    /// A handle to this communicator that sends, receives and reduces the memory of `device`.
    ///
    /// ```no_run
    /// use rankwise::gpu::{CudaDevice, Device};
    /// use rankwise::reduce::Sum;
    ///
    /// # async fn example(world: rankwise::Comm) -> rankwise::Result<()> {
    /// let device = CudaDevice::open(0).await?;
    /// let gradients = device.upload(vec![0.5_f32; 1 << 20]).await?;
    /// let summed = world.on(&device).all_reduce(gradients, Sum).await?;
    /// # Ok(()) }
    /// ```
    pub fn on(&self, device: &CudaDevice) -> DeviceComm {
        let ready = async { Ok(()) }.boxed().shared();
        DeviceComm { comm: self.clone(), device: device.clone(), ready, reducer: None }
    }
}

impl DeviceComm {
    /// The communicator.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// The GPU.
    pub fn device(&self) -> &CudaDevice {
        &self.device
    }

    /// A handle whose operations touch no buffer until `job`, of the same device, has finished. They
    /// are still posted by their calls. If the job fails or is cancelled, so do they, and so do the
    /// receives that their messages match.
    ///
    /// ```no_run
    /// # use rankwise::gpu::*;
    /// # async fn example(gpu: DeviceComm, fill: Kernel<(DeviceBuffer<f32>,)>, rows: DeviceBuffer<f32>) -> rankwise::Result<()> {
    /// let filling = fill.submit(Geometry::new(4, 256), (rows.share(),))?;
    /// let rows = gpu.after(&filling).send(1, 0, rows).await?;
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn after<A>(&self, job: &Job<A>) -> Self {
        Self { ready: self.and(self.device.end_of_job(job)), ..self.clone() }
    }

    /// A handle whose operations touch no buffer until all that is on `stream` now is over.
    #[must_use]
    pub fn after_stream(&self, stream: &CudaStream) -> Self {
        Self { ready: self.and(CudaDevice::end_of_stream(stream)), ..self.clone() }
    }

    /// A handle whose reductions are done by `reducer`. Every rank has to use the same kind.
    #[must_use]
    pub fn with_reducer(&self, reducer: impl DeviceReducer) -> Self {
        Self { reducer: Some(Arc::new(Turns::new(reducer))), ..self.clone() }
    }

    /// What this rank has received into any GPU so far, on any communicator.
    pub fn traffic(&self) -> Traffic {
        *self.comm.engine().courier.traffic.lock()
    }

    /// What this handle waits for, and then `more`.
    fn and(
        &self,
        more: impl Future<Output = Result<(), DeviceError>> + Send + 'static,
    ) -> Readiness {
        let earlier = self.ready.clone();
        async { earlier.await.and(more.await.map_err(gpu_error)) }.boxed().shared()
    }

    fn memory(&self) -> Arc<dyn DeviceMemory> {
        Arc::new(self.device.clone())
    }

    /// Takes a buffer over. Unless it is another GPU's, this says when it may be touched.
    fn borrow(&self, buffer: impl DevicePayload) -> (DeviceSpan, Result<Readiness>) {
        let is_ours = buffer.context() == self.device.context();
        let (span, idle): (_, DeviceWork) = buffer.lend();
        let foreign = || {
            let reason = "the buffer belongs to another GPU or context".into();
            super::Error::BadLaunch { kernel: "message".into(), reason }.into()
        };
        (span, is_ours.then(|| self.and(idle)).ok_or_else(foreign))
    }
}

impl fmt::Debug for DeviceComm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("DeviceComm");
        fields.field("comm", &self.comm).field("device", &self.device).finish_non_exhaustive()
    }
}
