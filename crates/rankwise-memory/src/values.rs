//! What a reduction works on in place.

use std::mem;

use crate::{Buffer, Element, copy};

/// Elements that a reduction takes by value, writes its result over, and hands back: a single element, an array, a
/// `Vec`, a boxed slice, a [`Buffer`] or, with the feature `ndarray`, an `Array`.
///
/// A buffer from the shared pool is the fastest: the ranks of a host reduce each other's in place, with no copy.
/// Implement the trait to reduce a container of your own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be reduced in place",
    label = "not an owned run of elements",
    note = "pass an element, or an array, `Vec`, boxed slice or `Buffer` of them, by value; it is handed back"
)]
pub trait Values: Send + Unpin + 'static {
    /// What the values are made of.
    type Element: Element;

    /// The elements. Every call must give the same ones.
    fn elements_mut(&mut self) -> &mut [Self::Element];

    /// Gives the elements up until [`restore`](Self::restore), if that takes no copy.
    fn lend(&mut self) -> Option<Buffer<Self::Element>> {
        None
    }

    /// Takes back what [`lend`](Self::lend) gave.
    fn restore(&mut self, elements: Buffer<Self::Element>) {
        copy::over(self.elements_mut(), &elements);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Element> Values for T {
    type Element = T;

    #[inline]
    fn elements_mut(&mut self) -> &mut [T] {
        std::slice::from_mut(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Element, const N: usize> Values for [T; N] {
    type Element = T;

    #[inline]
    fn elements_mut(&mut self) -> &mut [T] {
        self
    }
}

/// Implements [`Values`] for containers that become a buffer, and back in the given way.
macro_rules! containers {
    ($($container:ty, |$buffer:ident| $back:expr;)*) => {$(
        impl<T: Element> Values for $container {
            type Element = T;

            #[inline]
            fn elements_mut(&mut self) -> &mut [T] {
                self
            }

            fn lend(&mut self) -> Option<Buffer<T>> {
                Some(mem::take(self).into())
            }

            fn restore(&mut self, $buffer: Buffer<T>) {
                *self = $back;
            }
        }
    )*};
}

containers! {
    Buffer<T>, |elements| elements;
    Vec<T>, |elements| elements.into_vec();
    Box<[T]>, |elements| elements.into_vec().into();
}
