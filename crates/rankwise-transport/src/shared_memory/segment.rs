//! The memory of one ring, mapped by its two ends. The loom models put their own in its place.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use rankwise_memory::{Mapping, copy};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};

use super::ring::{Cell, Control};
use crate::prefetch::{prefetch_for_reading, prefetch_for_writing};

/// How many frames a ring holds.
pub(super) const CELLS: u32 = 256;
/// How many loans one rank can have out with another. Past that, it copies.
pub(super) const LOANS: u32 = 1024;

/// How many times larger a ring of bytes is than each of its 64 shuttles.
const RING_OVER_SHUTTLE: u32 = 128;

const _: () = assert!(size_of::<Cell>() == 64);

/// A cell with the interface of loom's.
#[repr(transparent)]
pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline]
    pub(super) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline]
    pub(super) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Makes an unnamed file of zeros that can never raise SIGBUS: it is committed, and sealed against shrinking.
pub(super) fn create_file(name: &str, len: usize) -> io::Result<OwnedFd> {
    let file = create_sparse_file(name, len)?;
    commit(file.as_fd(), 0..len)?;
    Ok(file)
}

/// Like [`create_file`], except that each part has to be [committed](commit) before it is touched.
pub(super) fn create_sparse_file(name: &str, len: usize) -> io::Result<OwnedFd> {
    if len > longest_file() {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let file = fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, len as u64)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

pub(super) fn commit(file: BorrowedFd<'_>, bytes: Range<usize>) -> io::Result<()> {
    let (offset, len) = (bytes.start as u64, bytes.len() as u64);
    Ok(rustix::io::retry_on_intr(|| fs::fallocate(file, FallocateFlags::empty(), offset, len))?)
}

/// Growing a file past this limit is a fatal signal rather than an error.
pub(super) fn longest_file() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Maps the whole of a file, at a multiple of `alignment`.
pub(super) fn map_file(file: BorrowedFd<'_>, alignment: usize) -> io::Result<Mapping> {
    let len = usize::try_from(fs::fstat(file)?.st_size).map_err(io::Error::other)?;
    Mapping::shared(file, Layout::from_size_align(len, alignment).map_err(io::Error::other)?)
}

/// The length of the file of a segment whose ring has `size` bytes.
pub(super) fn file_size(size: u32) -> usize {
    size_of::<Control>() + with_shuttles(size)
}

#[inline]
fn with_shuttles(size: u32) -> usize {
    size as usize + size as usize / 2
}

/// A [`Control`], followed by a ring of bytes whose size is a power of two, and by half as many bytes of shuttles.
pub(super) struct Segment {
    control: NonNull<Control>,
    size: u32,
    _mapping: Mapping,
}

// SAFETY: the memory belongs to no thread, and the ring orders every access to it that is not atomic.
unsafe impl Send for Segment {}
// SAFETY: as above.
unsafe impl Sync for Segment {}

impl Segment {
    /// Makes a segment with a ring of `size` bytes, and returns the file by which the other end attaches to it.
    pub(super) fn create(size: u32) -> io::Result<(Self, OwnedFd)> {
        let file = create_file("rankwise-ring", file_size(size))?;
        Ok((Self::attach(file.as_fd())?, file))
    }

    pub(super) fn attach(file: BorrowedFd<'_>) -> io::Result<Self> {
        let size =
            u32::try_from((fs::fstat(file)?.st_size - size_of::<Control>() as i64) / 3 * 2).ok();
        let size = size
            .filter(|size| size.is_power_of_two() && *size >= RING_OVER_SHUTTLE)
            .ok_or(io::ErrorKind::InvalidData)?;
        let mapping = map_file(file, align_of::<Control>())?;
        Ok(Self { control: mapping.start().cast(), size, _mapping: mapping })
    }

    #[inline]
    pub(super) fn control(&self) -> &Control {
        // SAFETY: the mapping is aligned and long enough, any bytes make a `Control`, and all of it is in cells.
        unsafe { self.control.as_ref() }
    }

    /// The size of the ring of bytes.
    #[inline]
    pub(super) fn size(&self) -> u32 {
        self.size
    }

    #[inline]
    pub(super) fn shuttle_size(&self) -> u32 {
        self.size / RING_OVER_SHUTTLE
    }

    #[inline]
    fn bytes(&self, start: usize, len: usize) -> *mut u8 {
        assert!(start + len <= with_shuttles(self.size), "a body lies within its segment");
        self.control.as_ptr().wrapping_add(1).cast::<u8>().wrapping_add(start)
    }

    /// # Safety
    ///
    /// Nothing else may touch these bytes meanwhile.
    #[inline]
    pub(super) unsafe fn write(&self, start: usize, bytes: &[u8]) {
        // SAFETY: `bytes` checked the range, and the caller has it to itself.
        let room =
            unsafe { std::slice::from_raw_parts_mut(self.bytes(start, bytes.len()), bytes.len()) };
        copy::over(room, bytes);
    }

    /// # Safety
    ///
    /// Nothing may write these bytes meanwhile.
    #[inline]
    pub(super) unsafe fn read<R>(
        &self,
        start: usize,
        len: usize,
        visit: impl FnOnce(&[u8]) -> R,
    ) -> R {
        // SAFETY: `bytes` checked the range, and the caller keeps writers out of it.
        visit(unsafe { std::slice::from_raw_parts(self.bytes(start, len), len) })
    }

    #[inline]
    pub(super) fn claim_cell(&self, cell: &Cell) {
        prefetch_for_writing(std::ptr::from_ref(cell).cast());
    }

    #[inline]
    pub(super) fn fetch_cell(&self, cell: &Cell) {
        prefetch_for_reading(std::ptr::from_ref(cell).cast());
    }

    #[inline]
    pub(super) fn claim_bytes(&self, start: usize, len: usize) {
        self.lines(start, len).for_each(prefetch_for_writing);
    }

    #[inline]
    pub(super) fn fetch_bytes(&self, start: usize, len: usize) {
        self.lines(start, len).for_each(prefetch_for_reading);
    }

    #[inline]
    fn lines(&self, start: usize, len: usize) -> impl Iterator<Item = *const u8> {
        let first = self.bytes(start, len).cast_const();
        (0..len.div_ceil(64)).map(move |line| first.wrapping_add(64 * line))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::ring::Cargo;
    use super::super::shuttle::Shuttles;
    use super::*;

    /// Both ends of a segment whose shuttles hold 128 bytes each.
    fn ends() -> (Shuttles, Shuttles) {
        let (made, file) = Segment::create(16 << 10).unwrap();
        let attached = Segment::attach(file.as_fd()).unwrap();
        (Shuttles::of_writer(Arc::new(made)), Shuttles::of_reader(Arc::new(attached)))
    }

    #[test]
    fn a_cargo_takes_the_first_row_of_shuttles_that_is_long_enough() {
        let (mut near, mut far) = ends();
        assert_eq!((far.load(&[0]), near.load(&[0; 8193]), near.load(&[])), (None, None, None));
        let cargoes = [128, 129, 128, 7680].map(|len| near.load(&vec![len as u8; len]).unwrap());
        assert_eq!(cargoes.map(|cargo| cargo.first), [0, 1, 3, 4]);
        assert_eq!(near.load(&[0]), None);
        for cargo in [cargoes[0], cargoes[2], cargoes[3]] {
            let expected = vec![cargo.len as u8; cargo.len as usize];
            assert_eq!(far.unload(cargo, <[u8]>::to_vec), Some(expected));
        }
        assert_eq!(far.load(&[0; 7809]), None);
        assert_eq!(far.load(&[0; 7808]), Some(Cargo { first: 3, len: 7808 }));
        assert_eq!(far.unload(cargoes[1], <[u8]>::to_vec), Some(vec![129; 129]));
        assert_eq!(far.load(&[0; 384]), Some(Cargo { first: 0, len: 384 }));
    }

    #[test]
    fn a_cargo_that_the_other_end_cannot_have_loaded_is_refused() {
        let (mut near, mut far) = ends();
        let all = near.load(&[7; 8192]).unwrap();
        for (first, len) in [(0, 0), (0, 8193), (63, 129), (64, 1), (u32::MAX, 1), (1, u32::MAX)] {
            assert_eq!(far.unload(Cargo { first, len }, <[u8]>::len), None);
        }
        assert_eq!(far.unload(all, <[u8]>::len), Some(8192));
        assert_eq!(far.unload(Cargo { first: 5, len: 1 }, <[u8]>::len), None);
    }
}
