//! What both ends of a transfer do with a device.

use futures_util::future::{BoxFuture, Shared};
use rankwise_memory::{Buffer, DeviceError, DeviceMemory};

use super::strand::STAGED_PIECE;
use crate::{Error, gpu};

/// Ends when the device work that an operation follows is over.
pub(crate) type Readiness = Shared<BoxFuture<'static, gpu::Result<()>>>;

/// Room for one piece. All are cut from blocks of one size, so that few have to be pinned.
pub(super) async fn staging(
    device: &dyn DeviceMemory,
    length: usize,
) -> Result<Buffer<u8>, DeviceError> {
    let mut room = device.staging(STAGED_PIECE).await?;
    room.truncate(length);
    Ok(room)
}

pub(crate) fn gpu_error(error: DeviceError) -> gpu::Error {
    error.downcast().map_or_else(
        |other| gpu::Error::System { action: "use a device", cause: other.to_string() },
        |error| *error,
    )
}

pub(crate) fn device_error(error: DeviceError) -> Error {
    gpu_error(error).into()
}
