//! Blocks that go back and forth between two ranks of a host.
//!
//! AMD's groups of cores each have their own last-level cache, and there it takes several times as
//! long to write a block that another group has read as to copy it within one. A buffer that is lent
//! makes its next writer pay that. So on those processors a part of middling length for one reader is
//! copied into the block that last came from that reader, which this rank has just read. That block
//! is given back, and the caller's own never leaves its cache. A reader with the same home core shares
//! that cache, and needs no copy.

use std::sync::Arc;

use parking_lot::Mutex;
use rankwise_memory::{Block, Buffer, View};
use rankwise_proto::PeerId;
use rustc_hash::FxHashMap;

use crate::engine::slots::Afterwards;

const SHORTEST: usize = 16 << 10;
/// The most bytes for all the ranks of a communicator together. Longer data is not in a cache anyway.
const LONGEST_IN_ALL: usize = 8 << 20;

/// For each peer, the last block that came from it and is no longer in use.
#[derive(Default)]
pub(in crate::engine) struct Couriers(Arc<Mutex<FxHashMap<PeerId, Block>>>);

impl Couriers {
    /// Whether `bytes` are best sent by courier, in a communicator of `ranks` ranks.
    pub(super) fn suit(bytes: usize, ranks: usize) -> bool {
        (SHORTEST..=LONGEST_IN_ALL / ranks).contains(&bytes) && has_distant_caches()
    }

    /// Arranges for a part that `peer` has given away to be kept once it is dropped.
    pub(super) fn welcome(&self, peer: PeerId, part: View<u8>) -> View<u8> {
        let waiting = Arc::downgrade(&self.0);
        let keep =
            move |block| drop(waiting.upgrade().map(|waiting| waiting.lock().insert(peer, block)));
        let kept = |part: Buffer<u8>| {
            let block = Block::from(part).on_quiet_release(keep);
            block.into_buffer().expect("a buffer's bytes are on the host").freeze()
        };
        part.try_into_buffer().map_or_else(|lent| lent, kept)
    }

    /// The block that is waiting to go to `peer`, if it is long enough.
    pub(super) fn take(&self, peer: PeerId, bytes: usize) -> Option<Buffer<u8>> {
        let mut block = self.0.lock().remove(&peer).filter(|block| block.len() >= bytes)?;
        block.truncate(bytes);
        block.into_buffer().ok()
    }

    /// Lets the blocks go back to their pools, those that are still in use too.
    pub(in crate::engine) fn dismiss(&mut self, afterwards: &mut Afterwards) {
        if Arc::weak_count(&self.0) > 0 || !self.0.lock().is_empty() {
            afterwards.discard(std::mem::take(self));
        }
    }
}

fn has_distant_caches() -> bool {
    // Only AMD's processors have these instructions.
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
