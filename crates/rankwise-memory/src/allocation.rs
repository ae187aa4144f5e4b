//! Who owns the memory behind blocks, buffers and views.

use std::any::Any;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

/// Where memory lives, and so who can read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Ordinary memory of the host.
    Host,
    /// Host memory that is locked in place, so that a device can copy it on its own.
    Pinned,
    /// Memory of the device with this ordinal, which the host cannot read.
    Device(u16),
}

impl MemoryKind {
    /// Whether the host can read and write memory of this kind.
    #[inline]
    pub const fn is_host(self) -> bool {
        matches!(self, Self::Host | Self::Pinned)
    }
}

/// The kind of pages behind some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pages {
    /// Nothing was done to get huge pages, or nothing came of it.
    Ordinary,
    /// Transparent huge pages, which the kernel supplies as far as it can and may later split.
    Transparent,
    /// Huge pages from those that the administrator has set aside, which are guaranteed.
    Explicit,
}

/// The owner of some memory. Its `Drop` gives the memory back.
///
/// Every [`Block`](crate::Block), [`Buffer`](crate::Buffer) and [`View`](crate::View) of that
/// memory holds a reference to it.
///
/// `Drop` and [`recycle`](Self::recycle) may do anything, such as send a message. The other methods
/// are called with the messaging engine locked, and must only read or set the allocation's fields.
pub trait Allocation: Any + Send + Sync {
    /// The allocation that this one wraps, if it only adds to another.
    ///
    /// The methods that describe or retire the memory pass to it by default.
    fn inner(&self) -> Option<&Arc<dyn Allocation>> {
        None
    }

    /// How another process on this host can map the memory, if it can.
    fn export(&self) -> Option<Export<'_>> {
        self.inner()?.export()
    }

    /// The kind of pages that the memory was given.
    fn pages(&self) -> Pages {
        self.inner().map_or(Pages::Ordinary, |inner| inner.pages())
    }

    /// Notes whether it is another process that reads this memory next, and so has it in its cache.
    fn set_lent(&self, _is_lent: bool) {}

    /// Notes that a peer may go on reading this memory, and will never say when it has finished.
    ///
    /// The memory must not be reused, zeroed or trimmed from now on. This process's own mapping
    /// still goes once the pool and its blocks are dropped.
    fn retire(&self) {
        if let Some(inner) = self.inner() {
            inner.retire();
        }
    }

    /// Whether [`retire`](Self::retire) has taken effect.
    fn is_retired(&self) -> bool {
        self.inner().is_some_and(|inner| inner.is_retired())
    }

    /// Whether letting go of it neither panics nor calls rankwise, except to drop other blocks.
    ///
    /// The messaging engine drops such an allocation on the spot, and any other once it is unlocked.
    fn is_quiet(&self) -> bool {
        false
    }

    /// Takes the last reference of a block, buffer or view, in place of dropping it.
    ///
    /// A cache keeps the `Arc` here to spare the next allocation a trip to the heap. This is only
    /// a short cut: when two threads let go at the same moment, `Drop` runs without it.
    fn recycle(self: Arc<Self>) {}
}

impl dyn Allocation {
    /// Finds the allocation of type `A`, be it this one or one that it wraps.
    pub fn downcast_ref<A: Allocation>(&self) -> Option<&A> {
        (self as &dyn Any).downcast_ref().or_else(|| self.inner()?.downcast_ref())
    }
}

impl std::fmt::Debug for dyn Allocation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Allocation").field("export", &self.export()).finish_non_exhaustive()
    }
}

/// A file of memory that another process on this host can map.
#[derive(Clone, Copy, Debug)]
pub struct Export<'a> {
    /// Tells this arena from every other, whichever process made it.
    pub id: u64,
    /// The file. Its size is sealed.
    pub fd: BorrowedFd<'a>,
    /// The address at which this process maps the file's first byte.
    pub base: usize,
    /// The size of the file in bytes.
    pub len: usize,
}

impl Export<'_> {
    /// Where `elements` start in the file, or `None` unless they lie wholly inside it.
    #[inline]
    pub fn offset_of<T>(&self, elements: &[T]) -> Option<u64> {
        let offset = elements.as_ptr().addr().checked_sub(self.base)?;
        (size_of_val(elements) <= self.len.checked_sub(offset)?).then_some(offset as u64)
    }
}
