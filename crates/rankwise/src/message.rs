//! What a receive gives.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use rankwise_memory::{Buffer, Element, Payload, View, copy};
use rankwise_proto::endpoint::Arrival;

use crate::engine::Stored;
use crate::{Comm, Error, Peer, Result};

/// Who sent a message, with which tag, and how long it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender.
    pub source: Peer,
    /// The tag that it was sent with.
    pub tag: u64,
    /// Its length: in elements after a receive, and in bytes after a probe.
    pub len: usize,
}

impl Status {
    /// What a request with the null peer reports.
    pub(crate) fn null(tag: u64) -> Self {
        Self { source: Peer::Null, tag, len: 0 }
    }

    #[inline]
    pub(crate) fn of<T>(comm: &Comm, arrival: &Arrival) -> Self {
        Self {
            source: comm.sender(arrival),
            tag: arrival.envelope.tag,
            len: arrival.length / size_of::<T>(),
        }
    }
}

/// A received message. It derefs to its elements.
///
/// A large one that was sent from the shared pool is read where its sender wrote it. That memory returns to the sender
/// when the message is dropped, and stays valid until then even if the sender dies.
pub struct Message<T> {
    source: Peer,
    tag: u64,
    bytes: usize,
    /// Aligned for `T`.
    stored: Stored,
    element: PhantomData<T>,
}

impl<T: Element> Message<T> {
    /// `bytes` is a whole number of elements.
    #[inline(always)]
    pub(crate) fn new(source: Peer, tag: u64, bytes: usize, mut stored: Stored) -> Self {
        let is_aligned = match &stored {
            // These move with the message.
            Stored::Inline(_) => align_of::<T>() <= align_of::<u64>(),
            other => other.bytes(bytes).as_ptr().cast::<T>().is_aligned(),
        };
        if !is_aligned && bytes > 0 {
            let elements: Vec<T> = bytemuck::pod_collect_to_vec(stored.bytes(bytes));
            stored = Stored::View(View::from(elements).into_bytes());
        }
        Self { source, tag, bytes, stored, element: PhantomData }
    }

    /// The sender.
    #[inline]
    pub fn source(&self) -> Peer {
        self.source
    }

    /// The tag that it was sent with.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// The sender, tag and length together.
    pub fn status(&self) -> Status {
        Status { source: self.source, tag: self.tag, len: self.len() }
    }

    /// Reads the same bytes as other elements, as after an [`Error::WrongType`] or an [`Error::Truncated`].
    ///
    /// # Errors
    ///
    /// [`Error::WrongType`], with the message, if they are not a whole number of `U`.
    pub fn cast<U: Element>(self) -> Result<Message<U>> {
        let Self { source, tag, bytes, stored, .. } = self;
        if bytes.is_multiple_of(size_of::<U>()) {
            return Ok(Message::new(source, tag, bytes, stored));
        }
        let message = Box::new(Message::new(source, tag, bytes, stored));
        Err(Error::WrongType { wanted: U::TYPE.name(), sent: T::TYPE.name().to_owned(), message })
    }

    /// The elements as a view, which clones and is sent on with no copy. Only a small message is copied for this.
    pub fn into_view(self) -> View<T> {
        match self.stored {
            Stored::View(view) => view.cast().expect("a message is aligned and whole"),
            _ => self[..].into(),
        }
    }

    /// The elements as a writable buffer. A large message is copied only if someone else can still see it.
    pub fn into_buffer(self) -> Buffer<T> {
        self.into_view().into_buffer()
    }

    /// The elements as a `Vec`. To get one with no copy, [receive into it](crate::Comm::recv_into).
    pub fn into_vec(self) -> Vec<T> {
        match self.stored {
            Stored::View(_) => self.into_view().into_vec(),
            _ => copy::to_vec(&self),
        }
    }
}

impl<T: Element> Clone for Message<T> {
    fn clone(&self) -> Self {
        // A copy of the bytes need not be aligned as they were.
        Self::new(self.source, self.tag, self.bytes, self.stored.clone())
    }
}

impl<T: Element> Deref for Message<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        if self.bytes == 0 { &[] } else { bytemuck::cast_slice(self.stored.bytes(self.bytes)) }
    }
}

impl<T: Element> AsRef<[T]> for Message<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<'a, T: Element> IntoIterator for &'a Message<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// Compares the elements alone.
impl<T: Element + PartialEq, S: AsRef<[T]> + ?Sized> PartialEq<S> for Message<T> {
    fn eq(&self, other: &S) -> bool {
        **self == *other.as_ref()
    }
}

impl<T: Element> From<Message<T>> for View<T> {
    fn from(message: Message<T>) -> Self {
        message.into_view()
    }
}

impl<T: Element> From<Message<T>> for Buffer<T> {
    fn from(message: Message<T>) -> Self {
        message.into_buffer()
    }
}

impl<T: Element> From<Message<T>> for Vec<T> {
    fn from(message: Message<T>) -> Self {
        message.into_vec()
    }
}

/// A message can be sent on as it is.
impl<T: Element> Payload for Message<T> {
    type Element = T;
    type Spare = ();
    type Owned = View<T>;

    const CAN_LEND: bool = true;

    fn elements(&self) -> &[T] {
        self
    }

    fn into_owned(self) -> View<T> {
        self.into_view()
    }

    fn into_spare(self) {}
}

/// Shows no elements, since an error that carries a message may end up in a log.
impl<T: Element> fmt::Debug for Message<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Message");
        fields
            .field("source", &self.source)
            .field("tag", &self.tag)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
