//! Payloads with their types erased, as the engine holds them.

use std::any::Any;
use std::mem;

use rankwise_memory::{Destination, Payload, View, copy};
use rankwise_proto::frame::words_of;

use super::held::Held;

/// The most bytes that a received message holds without an allocation.
pub(super) const INLINE: usize = 32;
pub(crate) type Words = [u64; INLINE / 8];

/// The payload of a pending send.
pub(crate) enum Parcel {
    /// It may travel by reference, and is empty afterwards if it did.
    View(View<u8>),
    /// It is copied, and handed back.
    Owned(Held<dyn Source>),
    /// This many bytes lie on a device, and are [fetched](super::detached) from there.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    Detached(usize),
}

impl Parcel {
    #[inline]
    pub(super) fn len(&self) -> usize {
        if let Self::Detached(length) = self { *length } else { self.as_ref().len() }
    }
}

impl AsRef<[u8]> for Parcel {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::View(view) => view,
            Self::Owned(source) => source.bytes(),
            Self::Detached(_) => &[],
        }
    }
}

/// Any owned [`Payload`].
pub(crate) trait Source: Any + Send {
    fn bytes(&self) -> &[u8];
}

impl<P: Payload + Send + 'static> Source for P {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self.elements())
    }
}

/// Any [`Destination`].
pub(crate) trait Sink: Any + Send {
    fn bytes_mut(&mut self) -> &mut [u8];
}

impl<D: Destination> Sink for D {
    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self.elements_mut())
    }
}

/// The payload of a message, in memory that is the message's own.
#[derive(Clone)]
#[repr(u64)]
pub(crate) enum Stored {
    Inline(Words),
    Heap(Box<[u8]>),
    View(View<u8>),
}

impl Stored {
    #[inline(always)]
    pub(crate) fn copy(bytes: &[u8]) -> Self {
        match bytes.len() {
            length if length <= INLINE => Self::Inline(words_of(bytes)),
            length if length <= View::LONGEST_CHEAP_COPY => Self::View(bytes.into()),
            _ => Self::Heap(copy::to_vec(bytes).into()),
        }
    }

    /// The payload, given the message's length.
    #[inline]
    pub(crate) fn bytes(&self, length: usize) -> &[u8] {
        match self {
            Self::Inline(words) => &bytemuck::bytes_of(words)[..length],
            Self::Heap(bytes) => bytes,
            Self::View(view) => view,
        }
    }
}

/// The payload of a received message, whole or in the making.
pub(crate) enum Body {
    Stored(Stored),
    /// In a buffer from our own pool.
    Pooled(rankwise_memory::Buffer<u8>),
    /// At the start of the buffer that a receive brought. That receive may since have been dropped.
    Landed(Held<dyn Sink>),
}

impl Body {
    /// The payload, given the message's length.
    pub(crate) fn bytes(&self, length: usize) -> &[u8] {
        match self {
            Self::Stored(stored) => stored.bytes(length),
            Self::Pooled(buffer) => buffer,
            Self::Landed(sink) => &sink.bytes()[..length],
        }
    }

    /// Takes the payload if it is in memory that was allocated for it, and leaves a body that owns nothing.
    #[inline(always)]
    pub(crate) fn take_allocated(&mut self) -> Option<Stored> {
        match self {
            Self::Stored(Stored::View(view)) => Some(Stored::View(mem::take(view))),
            Self::Stored(Stored::Heap(bytes)) => Some(Stored::Heap(mem::take(bytes))),
            Self::Pooled(buffer) => Some(Stored::View(mem::take(buffer).freeze())),
            Self::Stored(Stored::Inline(_)) | Self::Landed(_) => None,
        }
    }

    /// Likewise, for a payload in the buffer that a receive brought.
    #[inline(always)]
    pub(crate) fn take_sink(&mut self) -> Option<Box<dyn Sink>> {
        match mem::replace(self, Self::Stored(Stored::Inline(Words::default()))) {
            Self::Landed(sink) => Some(sink.into_box()),
            other => {
                *self = other;
                None
            }
        }
    }

    #[inline(always)]
    pub(crate) fn into_stored(self, length: usize) -> Stored {
        match self {
            Self::Stored(stored) => stored,
            Self::Pooled(buffer) => Stored::View(buffer.freeze()),
            Self::Landed(sink) => Stored::copy(&sink.bytes()[..length]),
        }
    }
}

/// Whether elements sent with the id `sent` may be received as those with the id `wanted`. Anything is bytes.
#[inline]
pub(crate) fn is_compatible(sent: u64, wanted: u64) -> bool {
    sent == wanted || wanted == <u8 as rankwise_memory::Element>::TYPE.id()
}
