//! Typed, writable memory with one owner.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::span::Span;
use crate::{AllocError, Allocation, Block, Element, MemoryKind, Pages, View, copy};

/// Elements on the host with one owner, who can write them. It derefs to `[T]`.
///
/// A buffer comes from a pool or a `Vec`, and its memory goes back there when it is dropped. It
/// splits into owned parts, so that one can be given to an operation while another is computed:
///
/// ```
/// # use rankwise_memory::Buffer;
/// let (mut ghost, mut interior) = Buffer::from(vec![0.0_f64; 4]).split_at(1);
/// ghost[0] = 1.0;
/// interior.fill(2.0);
/// ghost.try_join(interior).expect("the parts are neighbours");
/// assert_eq!(*ghost, [1.0, 2.0, 2.0, 2.0]);
/// ```
pub struct Buffer<T> {
    /// Initialised, writable, aligned `T`s that no other block, buffer or view in use overlaps.
    span: Span,
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// The caller upholds what the field `span` promises.
    #[inline]
    pub(crate) const fn from_span(span: Span) -> Self {
        Self { span, element: PhantomData }
    }

    /// An empty buffer, which allocates nothing.
    #[inline]
    pub const fn new() -> Self {
        Self::from_span(Span::empty::<T>())
    }

    /// Allocates `len` zeroed elements on the ordinary heap.
    ///
    /// # Errors
    ///
    /// If there is no such memory, where a `Vec` would abort.
    pub fn zeroed(len: usize) -> Result<Self, AllocError> {
        Ok(Self::from_span(Block::zeroed(array_layout::<T>(len)?)?.span))
    }

    /// Makes the buffer read-only and cloneable, with no copy.
    #[inline]
    pub fn freeze(self) -> View<T> {
        View::from_span(self.span)
    }

    /// Splits the buffer into the first `middle` elements and the rest, with no copy.
    ///
    /// The memory is freed once both parts are dropped.
    ///
    /// # Panics
    ///
    /// If `middle` is past the end.
    #[inline]
    #[track_caller]
    pub fn split_at(mut self, middle: usize) -> (Self, Self) {
        let tail = self.split_off(middle);
        (self, tail)
    }

    /// Keeps the first `at` elements and returns the rest, with no copy.
    ///
    /// # Panics
    ///
    /// If `at` is past the end.
    #[inline]
    #[track_caller]
    #[must_use = "use `truncate` if the rest is not needed"]
    pub fn split_off(&mut self, at: usize) -> Self {
        Self::from_span(self.span.split_off::<T>(at))
    }

    /// Appends the part that was split from this one's end, with no copy.
    ///
    /// An empty buffer joins any other.
    ///
    /// # Errors
    ///
    /// Hands `next` back if it does not follow this buffer directly in the same allocation.
    #[inline]
    pub fn try_join(&mut self, next: Self) -> Result<(), Self> {
        self.span.join(next.span).map_err(Self::from_span)
    }

    /// Shortens the buffer to at most `len` elements. The rest is freed along with it.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.span.truncate::<T>(len);
    }

    /// The same memory as bytes.
    #[inline]
    pub fn into_bytes(self) -> Buffer<u8> {
        Buffer::from_span(self.span)
    }

    /// The same memory as another element type.
    ///
    /// # Errors
    ///
    /// Hands the buffer back unless it is a whole number of aligned `U`.
    #[inline]
    pub fn cast<U: Element>(self) -> Result<Buffer<U>, Self> {
        self.span.fit::<U>().map(Buffer::from_span).map_err(Self::from_span)
    }

    /// The elements as a `Vec`: the very one that this buffer was made from, if it still has the
    /// start of it and no other part is alive, and otherwise a copy.
    pub fn into_vec(mut self) -> Vec<T> {
        let (start, len) = (self.as_ptr(), self.len());
        let vector = self
            .span
            .allocation
            .as_mut()
            .and_then(Arc::get_mut)
            .and_then(|allocation| (allocation as &mut dyn Any).downcast_mut::<Vector<T>>())
            .filter(|vector| vector.0.as_ptr() == start);
        let Some(vector) = vector else { return copy::to_vec(&self) };
        let mut elements = std::mem::take(&mut vector.0);
        elements.truncate(len);
        elements
    }

    /// Whether the memory is ordinary or pinned.
    #[inline]
    pub fn kind(&self) -> MemoryKind {
        self.span.kind
    }

    /// The kind of pages that the pool gave.
    pub fn pages(&self) -> Pages {
        self.allocation().map_or(Pages::Ordinary, |allocation| allocation.pages())
    }

    /// The owner of the memory. An empty buffer may have none.
    #[inline]
    pub fn allocation(&self) -> Option<&Arc<dyn Allocation>> {
        self.span.allocation.as_ref()
    }
}

/// The layout of `len` elements.
#[inline]
pub(crate) fn array_layout<T>(len: usize) -> Result<Layout, AllocError> {
    Layout::array::<T>(len).map_err(|_| AllocError::TooLarge { len, element_size: size_of::<T>() })
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the span is initialised and aligned, and any bytes make a valid `T`.
        unsafe { self.span.elements().as_ref() }
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`; besides, the span is writable and this buffer is its only user.
        unsafe { self.span.elements().as_mut() }
    }
}

impl<T: Element> AsMut<[T]> for Buffer<T> {
    #[inline]
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<'a, T: Element> IntoIterator for &'a mut Buffer<T> {
    type Item = &'a mut T;
    type IntoIter = std::slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

/// A `Vec` whose elements are reached only through spans.
struct Vector<T>(Vec<T>);

impl<T: Element> Allocation for Vector<T> {
    fn is_quiet(&self) -> bool {
        true
    }
}

impl<T: Element> From<Vec<T>> for Buffer<T> {
    /// Takes over the `Vec`'s memory, with no copy.
    fn from(mut elements: Vec<T>) -> Self {
        if elements.capacity() == 0 {
            return Self::new();
        }
        let len = size_of_val(elements.as_slice());
        let start = NonNull::new(elements.as_mut_ptr()).expect("a Vec is never null").cast();
        Self::from_span(Span::new(start, len, MemoryKind::Host, Arc::new(Vector(elements))))
    }
}

impl<T: Element> From<Box<[T]>> for Buffer<T> {
    fn from(elements: Box<[T]>) -> Self {
        elements.into_vec().into()
    }
}

impl<T: Element> FromIterator<T> for Buffer<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

impl<T: Element> From<Buffer<T>> for Vec<T> {
    fn from(buffer: Buffer<T>) -> Self {
        buffer.into_vec()
    }
}

impl<T: Element> From<Buffer<T>> for Block {
    #[inline]
    fn from(buffer: Buffer<T>) -> Self {
        Self { span: buffer.span }
    }
}

/// Implements the traits by which a buffer or a view stands in for its slice.
macro_rules! like_a_slice {
    ($owner:ident) => {
        impl<T: Element> Default for $owner<T> {
            #[inline]
            fn default() -> Self {
                Self::new()
            }
        }

        impl<T: Element> AsRef<[T]> for $owner<T> {
            #[inline]
            fn as_ref(&self) -> &[T] {
                self
            }
        }

        impl<T: Element + fmt::Debug> fmt::Debug for $owner<T> {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(formatter)
            }
        }

        impl<T: Element + PartialEq, S: AsRef<[T]> + ?Sized> PartialEq<S> for $owner<T> {
            fn eq(&self, other: &S) -> bool {
                **self == *other.as_ref()
            }
        }

        impl<T: Element + Eq> Eq for $owner<T> {}

        impl<T: Element + Hash> Hash for $owner<T> {
            fn hash<H: Hasher>(&self, state: &mut H) {
                (**self).hash(state);
            }
        }

        impl<'a, T: Element> IntoIterator for &'a $owner<T> {
            type Item = &'a T;
            type IntoIter = std::slice::Iter<'a, T>;

            fn into_iter(self) -> Self::IntoIter {
                self.iter()
            }
        }
    };
}

like_a_slice!(Buffer);
like_a_slice!(View);
