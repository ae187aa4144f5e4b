//! Memory pools and typed buffers for rankwise.
//!
//! A [`Pool`] hands out untyped [`Block`]s. A [`Registry`] chooses a pool by name or by [`Hints`],
//! and its [`PoolHandle`] allocates [`Buffer`]s of [`Element`]s. A buffer has one owner and is
//! writable; freezing it gives a read-only [`View`] that clones with no copy. [`Payload`] and
//! [`Destination`] are what messages are sent from and received into.
//!
//! ```
//! use std::sync::Arc;
//!
//! use rankwise_memory::{Registry, SharedPool};
//!
//! let pools = Registry::new(Arc::new(SharedPool::new()?));
//! let pool = pools.select("shared=true, page_size?=2MiB")?;
//!
//! let mut weights = pool.zeroed::<f32>(1 << 20)?;
//! weights[7] = 1.0;
//! let weights = weights.freeze();
//! assert_eq!(weights.slice(6..8), [0.0, 1.0]);
//!
//! drop(weights);
//! assert_eq!(pool.usage().in_use, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Programs use all of this through the `rankwise` crate.

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(target_os = "linux"))]
compile_error!("rankwise runs on Linux only");

mod allocation;
#[cfg(feature = "ndarray")]
mod array;
mod block;
mod buffer;
mod cache;
#[doc(hidden)]
pub mod copy;
mod device;
mod element;
mod error;
mod hints;
mod payload;
mod pool;
mod pools;
#[doc(hidden)]
pub mod postpone;
mod registry;
mod scrap;
mod size;
mod span;
mod values;
mod view;

pub use allocation::{Allocation, Export, MemoryKind, Pages};
pub use block::Block;
pub use buffer::Buffer;
/// The traits behind [`Element`], for implementing it by hand.
pub use bytemuck::{Pod, Zeroable};
pub use cache::{BlockCache, Reuse, Usage};
pub use device::{DeviceError, DeviceMemory, DeviceSpan, DeviceWork, Exported};
pub use element::{Element, ElementType, Field};
pub use error::{AllocError, SelectError};
#[cfg(feature = "half")]
pub use half::{bf16, f16};
pub use hints::{Hint, Hints, IntoHints, Placement};
pub use payload::{Destination, Payload};
pub use pool::{Bid, Pool, PoolHandle};
pub use pools::{HugePool, Mapping, NumaPool, SharedPool, SystemPool};
pub use registry::{Explanation, Registry, Round};
pub use size::ByteSize;
pub use values::Values;
pub use view::View;

const _: () = assert!(size_of::<Buffer<u8>>() <= 40 && size_of::<View<u8>>() <= 40);
