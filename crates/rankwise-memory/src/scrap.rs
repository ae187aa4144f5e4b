//! Memory for short copies, which each thread reuses with no call to the allocator and no atomic count.

#![allow(unsafe_code)]

use std::cell::{RefCell, UnsafeCell};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::span::Span;
use crate::{Allocation, Buffer, Element, MemoryKind, View, copy};

const BYTES: usize = 256;
/// How many a thread keeps.
const KEPT: usize = 128;

#[repr(align(16))]
struct Scrap(UnsafeCell<[u8; BYTES]>);

// SAFETY: its bytes are reached only through spans, whose wrappers order all access to them.
unsafe impl Sync for Scrap {}

thread_local! {
    /// Each is the only reference to its scrap.
    static SPARE: RefCell<Vec<Arc<Scrap>>> = const { RefCell::new(Vec::new()) };
}

impl Allocation for Scrap {
    fn is_quiet(&self) -> bool {
        true
    }

    fn recycle(self: Arc<Self>) {
        // Anyone can call this, with a copy of a reference that a buffer still has.
        if Arc::weak_count(&self) == 0 && crate::span::is_last(&self) {
            // On a thread that is ending, it is freed.
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < KEPT {
                    spare.push(self);
                }
            });
        }
    }
}

impl View<u8> {
    /// A view of up to this many bytes is made from a slice without a call to the allocator, as a rule.
    pub const LONGEST_CHEAP_COPY: usize = BYTES;
}

impl<T: Element> From<&[T]> for Buffer<T> {
    /// Copies the elements to ordinary memory.
    #[inline(always)]
    fn from(elements: &[T]) -> Self {
        let bytes: &[u8] = bytemuck::cast_slice(elements);
        if bytes.len() > BYTES || bytes.is_empty() || align_of::<T>() > align_of::<Scrap>() {
            return copy::to_vec(elements).into();
        }
        let scrap = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let scrap = scrap.unwrap_or_else(|| Arc::new(Scrap(UnsafeCell::new([0; BYTES]))));
        let start = NonNull::from(&scrap.0).cast::<u8>();
        // SAFETY: the bytes fit, and this is the only reference to the scrap.
        unsafe { start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Self::from_span(Span::new(start, bytes.len(), MemoryKind::Host, scrap))
    }
}

impl<T: Element> From<&[T]> for View<T> {
    /// Copies the elements to ordinary memory.
    #[inline(always)]
    fn from(elements: &[T]) -> Self {
        Buffer::from(elements).freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_any_length_hold_their_own_elements() {
        let all: Vec<u32> = (0..100).collect();
        for _ in 0..2 {
            let copies: Vec<_> = (0..100).map(|start| View::from(&all[start..])).collect();
            assert!(copies.iter().enumerate().all(|(start, copy)| **copy == all[start..]));
        }
    }

    #[test]
    fn a_scrap_is_reused_only_once_nothing_views_it() {
        let first = View::from(&[1_u8][..]);
        let (address, twin) = (first.as_ptr(), first.clone());
        Arc::clone(first.allocation().unwrap()).recycle();
        drop(first);
        let second = View::from(&[2_u8][..]);
        assert_eq!((twin[0], second[0]), (1, 2));
        drop(twin);
        assert_eq!(View::from(&[3_u8][..]).as_ptr(), address);
    }
}
