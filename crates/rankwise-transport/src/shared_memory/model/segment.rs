//! A segment of loom's atomics and cells, small enough to wrap within a few frames.

#![allow(unsafe_code)]

pub(super) use loom::cell::UnsafeCell;
pub(super) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::ring::{Cell, Control, Padded};

pub(super) const CELLS: u32 = 2;
pub(super) const LOANS: u32 = 2;
const SIZE: usize = 256;

pub(super) struct Segment {
    control: Control,
    /// Bodies in the models are at most a line long. The last line is the first shuttle.
    lines: [UnsafeCell<[u8; 64]>; SIZE / 64 + 1],
}

// SAFETY: loom checks every access to the cells, which is what the models are for.
unsafe impl Sync for Segment {}

impl Segment {
    pub(super) fn new() -> Self {
        let cell = |_| Cell {
            stamp: AtomicU32::new(0),
            form: AtomicU32::new(0),
            content: UnsafeCell::new(bytemuck::Zeroable::zeroed()),
        };
        let control = Control {
            cells: std::array::from_fn(cell),
            read: Padded(AtomicU64::new(0)),
            returns: std::array::from_fn(|_| AtomicU32::new(0)),
        };
        Self { control, lines: std::array::from_fn(|_| UnsafeCell::new([0; 64])) }
    }

    pub(super) fn control(&self) -> &Control {
        &self.control
    }

    pub(super) fn size(&self) -> u32 {
        SIZE as u32
    }

    pub(super) fn shuttle_size(&self) -> u32 {
        64
    }

    pub(super) unsafe fn write(&self, start: usize, bytes: &[u8]) {
        // SAFETY: loom panics first if this races.
        self.lines[start / 64]
            .with_mut(|line| unsafe { &mut *line }[..bytes.len()].copy_from_slice(bytes));
    }

    pub(super) unsafe fn read<R>(
        &self,
        start: usize,
        len: usize,
        visit: impl FnOnce(&[u8]) -> R,
    ) -> R {
        // SAFETY: loom panics first if this races.
        self.lines[start / 64].with(|line| visit(&unsafe { &*line }[..len]))
    }

    pub(super) fn claim_cell(&self, _: &Cell) {}

    pub(super) fn fetch_cell(&self, _: &Cell) {}

    pub(super) fn claim_bytes(&self, _: usize, _: usize) {}

    pub(super) fn fetch_bytes(&self, _: usize, _: usize) {}
}
