//! Forking, and the memory that forked processes share.
//!
//! Shared words are `Cell`s, so nothing assumes that they keep their value, and loops over them are
//! vectorised like those over plain slices. The callers order their accesses with the flags.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::cell::Cell;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::{io, ptr, slice};

use bytemuck::Pod;
use rankwise::memory::Mapping;
use rankwise_benches::Result;
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::process::Pid;

/// Address space. Only what is touched takes memory.
const LENGTH: usize = 32 << 30;
const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// `MADV_COLLAPSE`, which makes huge pages whatever the system's settings.
const COLLAPSE: i32 = 25;

/// A zeroed mapping that is handed out from its start. Processes that ask for the same things in the
/// same order get the same memory.
pub(crate) struct Arena {
    mapping: Mapping,
    used: Cell<usize>,
}

impl Arena {
    pub(crate) fn new() -> Result<Self> {
        let file = memfd_create("limits", MemfdFlags::CLOEXEC)?;
        ftruncate(&file, LENGTH as u64)?;
        let mapping = Mapping::shared(file.as_fd(), Layout::from_size_align(LENGTH, HUGE_PAGE)?)?;
        Ok(Self { mapping, used: Cell::new(0) })
    }

    /// A flag at the start of a cache line, and `len` words: in that line if they fit, or else after it.
    pub(crate) fn flag_and_words(&self, len: usize) -> (&AtomicU64, &[Cell<u64>]) {
        let flag = self.used.get().next_multiple_of(CACHE_LINE);
        let words = flag + if len < CACHE_LINE / 8 { 8 } else { CACHE_LINE };
        assert!(len <= LENGTH.saturating_sub(words) / 8 && words <= LENGTH, "the arena is full");
        let (start, end) = (self.mapping.start().as_ptr(), words + 8 * len);
        for page in (self.used.replace(end).next_multiple_of(HUGE_PAGE)..end).step_by(HUGE_PAGE) {
            // SAFETY: the page is in the mapping, and neither advice changes it. Both may be refused.
            unsafe {
                libc::madvise(start.add(page).cast(), 1, libc::MADV_POPULATE_WRITE);
                libc::madvise(start.add(page).cast(), HUGE_PAGE, COLLAPSE);
            }
        }
        // SAFETY: both lie in the mapping, which outlives the borrow of `self`. They are aligned,
        // are handed out once, and are valid with any bits.
        unsafe {
            let words = slice::from_raw_parts(start.add(words).cast(), len);
            (AtomicU64::from_ptr(start.add(flag).cast()), words)
        }
    }
}

/// Zeroes words by the processor's string instruction. That takes their lines from another core without their old
/// contents, which on some processors makes writing them much faster.
#[inline]
pub(crate) fn clear(words: &[Cell<u64>]) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this writes only `words`, as `Cell`s allow; the direction flag is clear on entry.
    unsafe {
        std::arch::asm!(
            "rep stosq",
            inout("rdi") words.as_ptr() => _,
            inout("rcx") words.len() => _,
            in("rax") 0,
            options(nostack, preserves_flags),
        );
    }
    let _ = words;
}

/// The same memory as other elements, of which it must hold a whole number, aligned.
#[inline]
pub(crate) fn cast<A: Pod, B: Pod>(cells: &[Cell<A>]) -> &[Cell<B>] {
    // SAFETY: a `Cell` has the layout of its content, and `Pod` types are valid with any bits.
    let (before, cast, after) = unsafe { cells.align_to() };
    assert!(before.is_empty() && after.is_empty(), "the memory does not fit the element");
    cast
}

/// Copies between slices of the same length, with the C library's `memmove`.
#[inline]
pub(crate) fn copy<T: Copy>(from: &[Cell<T>], into: &[Cell<T>]) {
    assert_eq!(from.len(), into.len());
    // SAFETY: both are valid for that length, and `Cell`s may be written through a shared borrow.
    unsafe { ptr::copy(from.as_ptr(), into.as_ptr().cast_mut(), from.len()) }
}

/// Gives the child's id in the parent, and `None` in the child.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: this program never starts a thread, so the child inherits no held lock.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        id => Ok(Pid::from_raw(id)),
    }
}
