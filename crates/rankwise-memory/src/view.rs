//! Typed, read-only memory with any number of owners.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::span::Span;
use crate::{Allocation, Buffer, Element, MemoryKind, copy};

/// Read-only elements on the host. It derefs to `[T]`, and clones with no copy.
///
/// The memory goes back to its pool when the last view is dropped.
///
/// ```
/// # use rankwise_memory::Buffer;
/// let whole = Buffer::from(vec![1_u32, 2, 3]).freeze();
/// let tail = whole.slice(1..);
/// assert_eq!(tail, [2, 3]);
///
/// drop(tail);
/// assert!(whole.try_into_buffer().is_ok()); // the last view is writable again
/// ```
#[derive(Clone)]
pub struct View<T> {
    /// Initialised, aligned `T`s that nothing writes.
    span: Span,
    element: PhantomData<T>,
}

impl View<u8> {
    /// Makes a view of memory that `allocation` keeps alive, such as a peer's.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `start` must be initialised host memory that stays valid, and that
    /// nothing else writes, for as long as any view made from this one lives. If `writable`, the
    /// holder of the last reference to `allocation` must be free to write them, so no other
    /// process may be reading. Ranges given with the same `allocation` must be parts of one piece
    /// of memory, and if `allocation` [exports](Allocation::export) a file, that file must hold
    /// them.
    #[inline]
    pub unsafe fn from_raw_parts(
        start: NonNull<u8>,
        len: usize,
        allocation: Arc<dyn Allocation>,
        writable: bool,
    ) -> Self {
        let mut span = Span::new(start, len, MemoryKind::Host, allocation);
        span.writable = writable;
        Self::from_span(span)
    }
}

impl<T: Element> View<T> {
    /// The caller upholds what the field `span` promises.
    #[inline]
    pub(crate) const fn from_span(span: Span) -> Self {
        Self { span, element: PhantomData }
    }

    /// An empty view, which allocates nothing.
    #[inline]
    pub const fn new() -> Self {
        Self::from_span(Span::empty::<T>())
    }

    /// A view of some of the elements, with no copy. It keeps all of the memory alive.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[inline]
    #[track_caller]
    #[must_use]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        self.clone().into_slice(range)
    }

    /// Like [`slice`](Self::slice), and makes no second view.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[inline]
    #[track_caller]
    #[must_use]
    pub fn into_slice(mut self, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        self.span.narrow::<T>(start..end);
        self
    }

    /// Shortens the view to at most `len` elements.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.span.truncate::<T>(len);
    }

    /// Appends a view of the elements that come next, as [`Buffer::try_join`] does.
    ///
    /// # Errors
    ///
    /// Hands `next` back if it does not follow this view directly in the same allocation.
    #[inline]
    pub fn try_join(&mut self, next: Self) -> Result<(), Self> {
        self.span.join(next.span).map_err(Self::from_span)
    }

    /// The same memory as bytes.
    #[inline]
    pub fn into_bytes(self) -> View<u8> {
        View::from_span(self.span)
    }

    /// The same memory as another element type.
    ///
    /// # Errors
    ///
    /// Hands the view back unless it is a whole number of aligned `U`.
    #[inline]
    pub fn cast<U: Element>(self) -> Result<View<U>, Self> {
        self.span.fit::<U>().map(View::from_span).map_err(Self::from_span)
    }

    /// Whether nothing else in this process refers to the allocation: no other view, and no other
    /// part of a buffer that was split.
    #[inline]
    pub fn is_unique(&self) -> bool {
        self.span.is_unique()
    }

    /// Makes the elements writable, with no copy.
    ///
    /// # Errors
    ///
    /// Hands the view back unless it [is unique](Self::is_unique), or if another process may
    /// still be reading the memory.
    #[inline]
    pub fn try_into_buffer(self) -> Result<Buffer<T>, Self> {
        if self.span.writable
            && self.is_unique()
            && !self.allocation().is_some_and(|allocation| allocation.is_retired())
        {
            Ok(Buffer::from_span(self.span))
        } else {
            Err(self)
        }
    }

    /// Makes the elements writable, copying them to the heap only if they are shared.
    #[inline]
    pub fn into_buffer(self) -> Buffer<T> {
        self.try_into_buffer().unwrap_or_else(|shared| copy::to_vec(&shared).into())
    }

    /// The elements as a `Vec`, with no copy if they came from one and are not shared.
    pub fn into_vec(self) -> Vec<T> {
        self.try_into_buffer().map_or_else(|shared| copy::to_vec(&shared), Buffer::into_vec)
    }

    /// Whether the memory is ordinary or pinned.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.span.kind
    }

    /// The owner of the memory. An empty view may have none.
    #[inline]
    pub fn allocation(&self) -> Option<&Arc<dyn Allocation>> {
        self.span.allocation.as_ref()
    }
}

impl<T: Element> Deref for View<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the span is initialised and aligned, nothing writes it, and any bytes make a
        // valid `T`.
        unsafe { self.span.elements().as_ref() }
    }
}

impl<T: Element> From<Buffer<T>> for View<T> {
    #[inline]
    fn from(buffer: Buffer<T>) -> Self {
        buffer.freeze()
    }
}

impl<T: Element> From<Vec<T>> for View<T> {
    fn from(elements: Vec<T>) -> Self {
        Buffer::from(elements).freeze()
    }
}

impl<T: Element> From<Box<[T]>> for View<T> {
    fn from(elements: Box<[T]>) -> Self {
        Buffer::from(elements).freeze()
    }
}

impl<T: Element> FromIterator<T> for View<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Buffer::from_iter(elements).freeze()
    }
}

impl<T: Element> From<View<T>> for Vec<T> {
    fn from(view: View<T>) -> Self {
        view.into_vec()
    }
}

impl From<View<u8>> for bytes::Bytes {
    /// Shares the memory, with no copy.
    fn from(view: View<u8>) -> Self {
        Self::from_owner(view)
    }
}
