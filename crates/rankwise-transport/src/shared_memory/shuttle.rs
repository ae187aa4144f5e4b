//! Room for bodies that stays with whoever read it last.
//!
//! A line of a ring crosses between the cores twice for each use: once to be written, and once to be read. A line that
//! its writer has just read crosses once. So each segment has 64 *shuttles* after its ring. They start with its writer,
//! and a frame whose body lies in a row of them hands that to its reader, for a body that goes the other way. Nothing
//! else brings them back: a rank that has no row long enough uses the ring.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::ring::Cargo;
use super::segment::Segment;

/// The shuttles of one segment, as one of its ends sees them. A segment has one for each end.
pub(super) struct Shuttles {
    segment: Arc<Segment>,
    /// A bit for each that is at this end.
    here: u64,
}

impl Shuttles {
    pub(super) fn of_writer(segment: Arc<Segment>) -> Self {
        Self { segment, here: u64::MAX }
    }

    pub(super) fn of_reader(segment: Arc<Segment>) -> Self {
        Self { segment, here: 0 }
    }

    /// Copies `bytes` into a row of shuttles, if there is one here, and gives those up. A frame has to take the cargo.
    #[inline]
    pub(super) fn load(&mut self, bytes: &[u8]) -> Option<Cargo> {
        if self.here == 0 {
            return None;
        }
        let len = bytes.len().try_into().ok()?;
        let cargo = Cargo { first: first_row(self.here, self.count(len))?, len };
        let (start, row) = self.place(cargo)?;
        self.here &= !row;
        // SAFETY: the row was here, and the other end touches it only after the stamp of the frame that takes it there.
        unsafe { self.segment.write(start, bytes) };
        Some(cargo)
    }

    /// Shows a frame's cargo to `visit`, and keeps its shuttles. Returns `None` if the other end did not have them.
    #[inline]
    pub(super) fn unload<R>(&mut self, cargo: Cargo, visit: impl FnOnce(&[u8]) -> R) -> Option<R> {
        let (start, row) = self.place(cargo).filter(|(_, row)| self.here & row == 0)?;
        self.here |= row;
        // SAFETY: the other end gave the row up before the frame's stamp, and this end is borrowed meanwhile.
        Some(unsafe { self.segment.read(start, cargo.len as usize, visit) })
    }

    /// How many shuttles `len` bytes take.
    fn count(&self, len: u32) -> u32 {
        len.div_ceil(self.segment.shuttle_size())
    }

    /// Where a cargo starts in the segment, and the bits of its shuttles, if there are such.
    fn place(&self, Cargo { first, len }: Cargo) -> Option<(usize, u64)> {
        let count = self.count(len);
        (count > 0 && first.checked_add(count)? <= u64::BITS).then(|| {
            let start = self.segment.size() + first * self.segment.shuttle_size();
            (start as usize, u64::MAX >> (u64::BITS - count) << first)
        })
    }
}

/// The lowest bit that starts `count` ones in a row.
fn first_row(mut bits: u64, count: u32) -> Option<u32> {
    // Each bit that is left starts this many.
    let mut length = 1;
    while length < count && bits != 0 {
        let step = length.min(count - length);
        bits &= bits.unbounded_shr(step);
        length += step;
    }
    (bits != 0).then(|| bits.trailing_zeros())
}
