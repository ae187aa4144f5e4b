//! What can be sent, and what can be received into.

use bytes::{Bytes, BytesMut};

use crate::{Buffer, Element, View, copy};

/// Something that can be sent: a run of elements in one piece.
///
/// A send that finishes at the call only reads [`elements`](Self::elements). One that cannot
/// holds the [`Owned`](Self::Owned) form until it does, so a borrowed slice is copied at most once.
///
/// | payload | a pending send holds | a completed send returns |
/// |---|---|---|
/// | `Vec<T>`, `Box<[T]>` | itself | itself, for reuse |
/// | a scalar, an array, `Bytes` | itself | `()` |
/// | `&[T]`, `&mut [T]`, `&Vec<T>`, `&[T; N]`, `&Buffer<T>` | a copy in a `View<T>` | `()` |
/// | [`Buffer<T>`], [`View<T>`], `&View<T>` | a `View<T>` of the same memory | `()` |
///
/// With the feature `ndarray`, `Buffer::from(array)` makes a payload of an array with no copy. An
/// array is no payload itself, since its memory need not be in the order of its indices.
///
/// Implement it to send a container of your own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as it is",
    label = "not a payload",
    note = "a payload is an element, or a `Vec`, boxed slice, array, slice, `Buffer` or `View` of elements",
    note = "derive `Element` for a plain struct; for text or any other serde value, use `send_value`",
    note = "for an array of ndarray, pass `Buffer::from(array)`, which takes its memory over"
)]
pub trait Payload: Sized {
    /// What the payload is made of.
    type Element: Element;
    /// What a completed send hands back.
    type Spare: Send + Unpin + 'static;
    /// What a pending send holds, and a failed one hands back.
    type Owned: Payload<Element = Self::Element, Spare = Self::Spare, Owned = Self::Owned>
        + Send
        + Unpin
        + 'static;

    /// The elements to send. Every call must give the same ones.
    fn elements(&self) -> &[Self::Element];

    /// Converts to a form that can outlive the call.
    fn into_owned(self) -> Self::Owned;

    /// The same, except that a borrowed payload has `copy` make its view, in whichever memory suits the send.
    #[inline]
    fn into_owned_by(
        self,
        copy: impl FnOnce(&[Self::Element]) -> View<Self::Element>,
    ) -> Self::Owned {
        let _ = copy;
        self.into_owned()
    }

    /// Keeps what is worth reusing once the elements have been sent.
    fn into_spare(self) -> Self::Spare;

    /// Converts to a view, as the collectives hold their input. Unless it is overridden, it copies a
    /// payload whose owned form [has no view](Self::view_mut).
    fn into_view(self) -> View<Self::Element> {
        let mut owned = self.into_owned();
        owned
            .view_mut()
            .map(std::mem::take)
            .unwrap_or_else(|| copy::to_vec(owned.elements()).into())
    }

    /// Whether the owned form has a [view](Self::view_mut) of the very same memory. A send then tries
    /// to pass that by reference before it copies.
    const CAN_LEND: bool = false;

    /// The view that holds the elements, if one does. A send may take it, leaving an empty one,
    /// to pass the memory by reference.
    #[inline]
    fn view_mut(&mut self) -> Option<&mut View<Self::Element>> {
        None
    }
}

/// Implements [`Payload`] for containers that deref to a slice. Each entry gives the generics, the
/// type and its element, then how it becomes its owned and its spare form.
macro_rules! payloads {
    ($(
        [$($generics:tt)*] $payload:ty, $element:ty,
        |$this:pat_param| $owned:ty = $into_owned:expr, |$sent:pat_param| $spare:ty = $into_spare:expr
        $(, lends = $lends:expr)? $(, view = $view:path)? $(, copies = $copy:ty)?;
    )*) => {$(
        impl<$($generics)*> Payload for $payload {
            type Element = $element;
            type Spare = $spare;
            type Owned = $owned;

            $(const CAN_LEND: bool = $lends;)?

            #[inline]
            fn elements(&self) -> &[$element] {
                &self[..]
            }

            #[inline]
            fn into_owned(self) -> $owned {
                let $this = self;
                $into_owned
            }

            #[inline]
            fn into_spare(self) -> Self::Spare {
                let $sent = self;
                $into_spare
            }

            $(fn into_owned_by(self, copy: impl FnOnce(&[T]) -> $copy) -> $copy {
                copy(&self[..])
            })?

            $(fn into_view(self) -> View<$element> {
                $view(self)
            })?
        }
    )*};
}

payloads! {
    [T: Element] Vec<T>, T, |this| Self = this, |this| Self = this, view = View::from;
    [T: Element] Box<[T]>, T, |this| Self = this, |this| Self = this, view = View::from;
    [T: Element, const N: usize] [T; N], T, |this| Self = this, |_| () = ();
    [] Bytes, u8, |this| Self = this, |_| () = ();
    [T: Element] &[T], T, |this| View<T> = this.into(), |_| () = (), copies = View<T>;
    [T: Element] &mut [T], T, |this| View<T> = View::from(&this[..]), |_| () = (), copies = View<T>;
    [T: Element] &Buffer<T>, T, |this| View<T> = View::from(&this[..]), |_| () = (), copies = View<T>;
    [T: Element] &Vec<T>, T, |this| View<T> = View::from(&this[..]), |_| () = (), copies = View<T>;
    [T: Element, const N: usize] &[T; N], T, |this| View<T> = View::from(&this[..]), |_| () = (), copies = View<T>;
    [T: Element] Buffer<T>, T, |this| View<T> = this.freeze(), |_| () = (), lends = true;
    [T: Element] &View<T>, T, |this| View<T> = this.clone(), |_| () = (), lends = true;
}

#[diagnostic::do_not_recommend]
impl<T: Element> Payload for T {
    type Element = T;
    type Spare = ();
    type Owned = T;

    #[inline]
    fn elements(&self) -> &[T] {
        std::slice::from_ref(self)
    }

    #[inline]
    fn into_owned(self) -> T {
        self
    }

    #[inline]
    fn into_spare(self) {}
}

impl<T: Element> Payload for View<T> {
    type Element = T;
    type Spare = ();
    type Owned = Self;

    const CAN_LEND: bool = true;

    #[inline]
    fn elements(&self) -> &[T] {
        self
    }

    #[inline]
    fn into_owned(self) -> Self {
        self
    }

    #[inline]
    fn into_spare(self) {}

    #[inline]
    fn view_mut(&mut self) -> Option<&mut Self> {
        Some(self)
    }
}

/// Something that can be received into. The receive owns it until it completes.
///
/// Its length, not its capacity, is the room for the message. Implement it to receive into a
/// container of your own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be received into",
    label = "not an owned run of elements",
    note = "a receive owns its buffer: pass a `Vec`, boxed slice, array or `Buffer` by value, and it is handed back",
    note = "to receive into part of a `Buffer`, split that part off"
)]
pub trait Destination: Send + Unpin + 'static {
    /// What the destination is made of.
    type Element: Element;

    /// The room for a message. Every call must give the same elements.
    fn elements_mut(&mut self) -> &mut [Self::Element];
}

macro_rules! destinations {
    ($([$($generics:tt)*] $destination:ty, $element:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> Destination for $destination {
            type Element = $element;

            #[inline]
            fn elements_mut(&mut self) -> &mut [$element] {
                self
            }
        }
    )*};
}

destinations! {
    [T: Element] Vec<T>, T;
    [T: Element] Box<[T]>, T;
    [T: Element, const N: usize] [T; N], T;
    [T: Element] Buffer<T>, T;
    [] BytesMut, u8;
}
