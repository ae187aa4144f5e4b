//! The trait of every source of memory, and typed allocation from one.

use std::alloc::Layout;
use std::fmt;
use std::sync::Arc;

use crate::buffer::array_layout;
use crate::{AllocError, Block, BlockCache, Buffer, Element, Hint, Hints, Usage, copy};

/// A source of untyped memory.
///
/// A pool that allocates through a [`BlockCache`] gets reuse, accounting, a budget and trimming
/// from it. This one is complete:
///
/// ```
/// # use std::alloc::Layout;
/// # use rankwise_memory::{AllocError, Bid, Block, BlockCache, Hint, Hints, Pool};
/// struct Frames(BlockCache);
///
/// impl Pool for Frames {
///     fn name(&self) -> &str {
///         "frames"
///     }
///
///     fn bid(&self, hints: &Hints) -> Bid {
///         let priority = if hints.custom("use").is_some() { 50 } else { 0 };
///         Bid::if_met(hints, priority, |hint| {
///             hint.is_ordinary() || *hint == Hint::custom("use", "frames")
///         })
///     }
///
///     fn allocate(&self, layout: Layout, _: &Hints) -> Result<Block, AllocError> {
///         self.0.allocate(layout, 0, Block::zeroed)
///     }
///
///     fn cache(&self) -> Option<&BlockCache> {
///         Some(&self.0)
///     }
/// }
/// ```
pub trait Pool: Send + Sync + 'static {
    /// The name by which the pool is looked up and configured.
    fn name(&self) -> &str;

    /// Offers to serve allocations that must meet all of `hints`, or declines.
    ///
    /// By convention a pool bids 0 when it can serve but nothing asks for it in particular, which
    /// leaves the choice with the default pool. The shipped pools bid from 10 to 40 otherwise.
    fn bid(&self, hints: &Hints) -> Bid;

    /// Allocates a block of at least the layout's size and alignment. Its contents are
    /// unspecified.
    ///
    /// Through a [`PoolHandle`], the size is never zero, and `hints` are empty or ones for which
    /// the pool has bid.
    ///
    /// # Errors
    ///
    /// If the memory cannot be had. A pool does not panic or abort for want of memory.
    fn allocate(&self, layout: Layout, hints: &Hints) -> Result<Block, AllocError>;

    /// Why the pool cannot work on this machine, if it cannot. Such a pool is listed but never
    /// chosen.
    fn unavailable(&self) -> Option<String> {
        None
    }

    /// The cache through which the pool allocates, if it has one.
    fn cache(&self) -> Option<&BlockCache> {
        None
    }

    /// How much memory the pool holds. Without a cache, and unless overridden, all is zero.
    fn usage(&self) -> Usage {
        self.cache().map(BlockCache::usage).unwrap_or_default()
    }

    /// Gives back to the system the memory that is kept for reuse.
    fn trim(&self) {
        if let Some(cache) = self.cache() {
            cache.trim();
        }
    }
}

impl fmt::Debug for dyn Pool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Pool").field(&self.name()).finish()
    }
}

/// A pool's answer to some hints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bid {
    /// It meets them. The highest priority wins.
    Priority(i32),
    /// It does not, for this reason.
    Declined(String),
}

impl Bid {
    /// Bids `priority` if `meets` holds for every hint, and otherwise declines, naming the first
    /// for which it does not.
    pub fn if_met(hints: &Hints, priority: i32, mut meets: impl FnMut(&Hint) -> bool) -> Self {
        match hints.required().iter().find(|hint| !meets(hint)) {
            None => Self::Priority(priority),
            Some(hint @ Hint::Custom { .. }) => Self::Declined(format!("does not know `{hint}`")),
            Some(hint) => Self::Declined(format!("cannot give `{hint}`")),
        }
    }

    /// The priority, unless the pool declined.
    pub fn priority(&self) -> Option<i32> {
        match self {
            Self::Priority(priority) => Some(*priority),
            Self::Declined(_) => None,
        }
    }
}

impl fmt::Display for Bid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Priority(priority) => write!(formatter, "bids {priority}"),
            Self::Declined(reason) => write!(formatter, "declines: {reason}"),
        }
    }
}

/// A pool, with the hints for which it was chosen. It allocates typed buffers.
///
/// Choosing takes far longer than allocating, so keep the handle; it clones cheaply.
///
/// # Errors
///
/// Every allocation fails with an [`AllocError`] if the pool has no room, is over its budget, or
/// gives memory that the host cannot read.
#[derive(Clone, Debug)]
pub struct PoolHandle {
    pool: Arc<dyn Pool>,
    hints: Arc<Hints>,
    alignment: usize,
}

impl PoolHandle {
    /// A handle to `pool`, with no hints.
    pub fn new(pool: Arc<dyn Pool>) -> Self {
        Self::with_hints(pool, Hints::new())
    }

    pub(crate) fn with_hints(pool: Arc<dyn Pool>, hints: Hints) -> Self {
        Self { pool, alignment: hints.alignment().unwrap_or(1), hints: Arc::new(hints) }
    }

    /// The pool's name.
    pub fn name(&self) -> &str {
        self.pool.name()
    }

    /// The pool itself.
    pub fn pool(&self) -> &Arc<dyn Pool> {
        &self.pool
    }

    /// What this handle's memory meets: the required hints, and the preferences that were kept.
    pub fn hints(&self) -> &Hints {
        &self.hints
    }

    /// How much memory the whole pool holds.
    pub fn usage(&self) -> Usage {
        self.pool.usage()
    }

    /// Gives the pool's cached memory back to the system now.
    pub fn trim(&self) {
        self.pool.trim();
    }

    /// Limits the bytes that the whole pool may hold, or lifts the limit.
    ///
    /// # Errors
    ///
    /// [`AllocError::Unsuitable`] if the pool has no [cache](Pool::cache) to keep the budget.
    pub fn set_budget(&self, budget: Option<usize>) -> Result<(), AllocError> {
        let cache = self.pool.cache().ok_or_else(|| {
            AllocError::unsuitable(self.name(), "it has no `BlockCache`, so it keeps no budget")
        })?;
        cache.set_budget(budget);
        Ok(())
    }

    /// Allocates `len` elements whose values are unspecified: zeros, or what an earlier buffer
    /// left. It makes no pass over the memory, which makes it the fastest way to allocate.
    ///
    /// # Errors
    ///
    /// As for [every allocation](Self#errors).
    #[inline]
    pub fn scratch<T: Element>(&self, len: usize) -> Result<Buffer<T>, AllocError> {
        self.block(array_layout::<T>(len)?)?.into_buffer().map_err(|_| {
            AllocError::unsuitable(self.name(), "a `Buffer` cannot hold a device's memory")
        })
    }

    /// Allocates `len` zeroed elements.
    ///
    /// # Errors
    ///
    /// As for [every allocation](Self#errors).
    #[inline]
    pub fn zeroed<T: Element>(&self, len: usize) -> Result<Buffer<T>, AllocError> {
        let mut buffer = self.scratch(len)?;
        bytemuck::fill_zeroes(&mut buffer);
        Ok(buffer)
    }

    /// Allocates `len` copies of `value`.
    ///
    /// # Errors
    ///
    /// As for [every allocation](Self#errors).
    #[inline]
    pub fn filled<T: Element>(&self, value: T, len: usize) -> Result<Buffer<T>, AllocError> {
        let mut buffer = self.scratch(len)?;
        buffer.fill(value);
        Ok(buffer)
    }

    /// Allocates a copy of `elements`.
    ///
    /// # Errors
    ///
    /// As for [every allocation](Self#errors).
    #[inline]
    pub fn copied<T: Element>(&self, elements: &[T]) -> Result<Buffer<T>, AllocError> {
        let mut buffer = self.scratch(elements.len())?;
        copy::over(&mut buffer, elements);
        Ok(buffer)
    }

    /// Like [`scratch`](Self::scratch), but waits for room in the pool's budget instead of
    /// failing. Those who wait are served in the order in which they began to.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use rankwise_memory::{PoolHandle, SystemPool};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), rankwise_memory::AllocError> {
    /// let pool = PoolHandle::new(Arc::new(SystemPool::new()));
    /// pool.set_budget(Some(1 << 20))?;
    ///
    /// let first = pool.scratch::<u8>(1 << 20)?;
    /// tokio::spawn(async move { drop(first) });
    /// let second = pool.reserve::<u8>(1 << 20).await?;
    /// # assert_eq!(second.len(), 1 << 20);
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`AllocError::OverBudget`] only if the whole budget would not be enough.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in the queue, and no memory is lost.
    pub async fn reserve<T: Element>(&self, len: usize) -> Result<Buffer<T>, AllocError> {
        match self.pool.cache() {
            Some(cache) => cache.when_room(|| self.scratch(len)).await,
            None => self.scratch(len),
        }
    }

    /// Allocates untyped memory of exactly the layout's size, of whatever kind the pool gives. An
    /// empty block is always on the host, and never reaches the pool.
    ///
    /// # Errors
    ///
    /// As for [every allocation](Self#errors).
    #[inline]
    pub fn block(&self, layout: Layout) -> Result<Block, AllocError> {
        let size = layout.size();
        let layout = layout
            .align_to(self.alignment)
            .map_err(|_| AllocError::out_of_memory(self.name(), size))?;
        if size == 0 {
            return Block::zeroed(layout);
        }
        let mut block = self.pool.allocate(layout, &self.hints)?;
        if !block.fits(layout) {
            return Err(AllocError::misfit(self.name(), &block, layout));
        }
        block.truncate(size);
        Ok(block)
    }
}
