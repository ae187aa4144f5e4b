//! What the registers of a running collective hold.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use rankwise_memory::{Block, Buffer, Element, View, copy};
use rankwise_proto::frame::words_of;

use crate::engine::body::{Body, INLINE, Stored};

/// A run of bytes, in whichever form it came.
#[derive(Debug, Default)]
#[repr(u64)]
pub(crate) enum Content {
    #[default]
    Empty,
    /// So few bytes that they need no allocation, and how many.
    Inline([u64; INLINE / 8], usize),
    Heap(Box<[u8]>),
    Buffer(Buffer<u8>),
    View(View<u8>),
    /// Only the length of a part that is with another rank.
    Elsewhere(usize),
}

impl Content {
    #[inline(always)]
    pub(crate) fn copy(bytes: &[u8]) -> Self {
        if bytes.len() > INLINE {
            return Self::Heap(copy::to_vec(bytes).into());
        }
        Self::Inline(words_of(bytes), bytes.len())
    }

    /// Becomes a copy of `bytes`. A short one is written where it stays, since moving what has just been written stalls
    /// the processor.
    #[inline(always)]
    pub(super) fn assign(&mut self, bytes: &[u8]) {
        if bytes.len() <= INLINE && self.owns_nothing() {
            mem::forget(mem::replace(self, Self::Inline(words_of(bytes), bytes.len())));
        } else {
            self.assign_any(bytes);
        }
    }

    fn assign_any(&mut self, bytes: &[u8]) {
        match self {
            Self::Heap(own) if own.len() == bytes.len() => copy::over(own, bytes),
            _ => *self = Self::copy(bytes),
        }
    }

    /// Becomes empty, with no call if there is nothing to drop.
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        if self.owns_nothing() {
            mem::forget(mem::take(self));
        } else {
            *self = Self::Empty;
        }
    }

    #[inline(always)]
    fn owns_nothing(&self) -> bool {
        matches!(self, Self::Empty | Self::Inline(..))
    }

    /// The same bytes, which are copied unless they are in a view.
    #[inline]
    pub(crate) fn twin(&self) -> Self {
        match self {
            Self::View(view) => Self::View(view.clone()),
            &Self::Inline(words, length) => Self::Inline(words, length),
            other => Self::copy(other.bytes()),
        }
    }

    /// The payload of a message of `length` bytes that has not landed in a buffer of ours.
    #[inline]
    pub(super) fn received(body: Body, length: usize) -> Self {
        match body.into_stored(length) {
            Stored::Inline(words) => Self::Inline(bytemuck::cast(words), length),
            Stored::Heap(bytes) => Self::Heap(bytes),
            Stored::View(view) => Self::View(view),
        }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // The commonest form is told apart first, which spares it a jump through a table.
        if let Self::Inline(words, length) = self {
            return &bytemuck::bytes_of(words)[..*length];
        }
        self.bytes_outside()
    }

    #[inline(never)]
    fn bytes_outside(&self) -> &[u8] {
        match self {
            Self::Empty | Self::Elsewhere(_) | Self::Inline(..) => &[],
            Self::Heap(bytes) => bytes,
            Self::Buffer(buffer) => buffer,
            Self::View(view) => view,
        }
    }

    /// The bytes, unless they are read-only.
    #[inline]
    pub(super) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        match self {
            Self::Empty | Self::Elsewhere(_) => Some(&mut []),
            Self::Inline(words, length) => Some(&mut bytemuck::bytes_of_mut(words)[..*length]),
            Self::Heap(bytes) => Some(bytes),
            Self::Buffer(buffer) => Some(buffer),
            Self::View(_) => None,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        if let Self::Elsewhere(length) = self { *length } else { self.bytes().len() }
    }

    /// Makes the bytes writable, and returns whether that could be done with no copy.
    #[inline]
    pub(super) fn try_to_own(&mut self) -> bool {
        let Self::View(view) = self else { return true };
        *self = mem::take(view).try_into_buffer().map_or_else(Self::View, Self::Buffer);
        matches!(self, Self::Buffer(_))
    }

    pub(super) fn into_view(self) -> View<u8> {
        match self {
            Self::View(view) => view,
            Self::Buffer(buffer) => buffer.freeze(),
            Self::Heap(bytes) => Buffer::from(bytes).freeze(),
            other => other.bytes().into(),
        }
    }

    /// The bytes as elements, copied only if they are few or not aligned.
    #[inline]
    pub(crate) fn into_elements<T: Element>(self) -> View<T> {
        let copy = |bytes: &[u8]| match bytemuck::try_cast_slice::<u8, T>(bytes) {
            Ok(elements) => elements.into(),
            Err(_) => bytemuck::pod_collect_to_vec::<u8, T>(bytes).into(),
        };
        match self {
            Self::Inline(..) | Self::Heap(_) if self.len() <= View::LONGEST_CHEAP_COPY => {
                copy(self.bytes())
            }
            _ => self.into_view().cast().unwrap_or_else(|view| copy(&view)),
        }
    }

    /// The bytes as writable elements, copied only if they are shared or not aligned.
    pub(crate) fn into_writable<T: Element>(self) -> Buffer<T> {
        match self {
            Self::Buffer(buffer) => {
                buffer.cast().unwrap_or_else(|odd| Self::View(odd.freeze()).into_writable())
            }
            other => other.into_elements().into_buffer(),
        }
    }

    /// Keeps the first `at` bytes, and returns the rest.
    pub(super) fn split_off(&mut self, at: usize) -> Self {
        match self {
            Self::Buffer(buffer) => Self::Buffer(buffer.split_off(at)),
            Self::View(view) => {
                let tail = view.slice(at..);
                view.truncate(at);
                Self::View(tail)
            }
            _ => {
                *self = Self::Buffer(mem::take(self).into_view().into_buffer());
                self.split_off(at)
            }
        }
    }

    /// Undoes [`split_off`](Self::split_off), and returns whether `tail` was indeed what it returned.
    pub(super) fn join(&mut self, tail: Self) -> bool {
        match (self, tail) {
            (Self::Buffer(head), Self::Buffer(tail)) => head.try_join(tail).is_ok(),
            (Self::View(head), Self::View(tail)) => head.try_join(tail).is_ok(),
            _ => false,
        }
    }
}

/// Where a buffer turns up again once the views that were made of it are gone.
///
/// A part of a split buffer is never the only user of its allocation, so freezing it could not be
/// undone, and it would not be writable in a peer. These views have an allocation of their own.
#[derive(Debug)]
pub(super) struct Home {
    block: Arc<Mutex<Option<Block>>>,
    pub(super) address: usize,
}

impl Home {
    pub(super) fn leave(buffer: Buffer<u8>) -> (Self, View<u8>) {
        let home = Self { block: Arc::default(), address: buffer.as_ptr().addr() };
        let place = Arc::clone(&home.block);
        let away = Block::from(buffer).on_quiet_release(move |block| *place.lock() = Some(block));
        (home, away.into_buffer().expect("a buffer's bytes are on the host").freeze())
    }

    /// The buffer, unless someone still has a view of it.
    pub(super) fn come_back(self) -> Option<Buffer<u8>> {
        self.block.lock().take()?.into_buffer().ok()
    }
}
