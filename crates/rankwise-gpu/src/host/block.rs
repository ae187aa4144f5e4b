//! What one block of a host kernel sees.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Condvar, Mutex};

use crate::{Geometry, Yielding};

/// One block of a host kernel's grid, which saves a state of type `S` when it yields.
#[derive(Debug)]
pub struct HostBlock<'a, S = ()> {
    pub(super) index: usize,
    pub(super) grid: &'a Grid,
    pub(super) restored: Option<S>,
    pub(super) saved: Option<S>,
}

/// A block has saved its state and must return: pass this on with `?`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Yielded;

impl<S> HostBlock<'_, S> {
    /// The block's number in the grid, with x changing fastest and z slowest.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The job's geometry. A block is one call, which does the work of all its threads.
    pub fn geometry(&self) -> &Geometry {
        &self.grid.geometry
    }

    /// Takes the state that the block saved, or gives `None` if it is at its start.
    pub fn restore(&mut self) -> Option<S> {
        self.restored.take()
    }

    /// Saves `state` and fails with [`Yielded`], if the job has been asked to yield.
    ///
    /// Under [`Yielding::AtGridCheckpoints`] this also waits for all other blocks, which get the
    /// same answer. In a kernel that was declared without checkpoints it never yields.
    ///
    /// # Errors
    ///
    /// [`Yielded`], which the kernel returns with `?`. When the job resumes the block starts again
    /// from its top, and [`restore`](Self::restore) gives it `state`.
    ///
    /// # Examples
    ///
    /// ```
    /// use rankwise_gpu::{HostBlock, Yielded};
    ///
    /// fn count(block: &mut HostBlock<'_, u64>, steps: &u64) -> Result<(), Yielded> {
    ///     for step in block.restore().unwrap_or(0)..*steps {
    ///         block.checkpoint(&step)?;
    ///         // One step of the work.
    ///     }
    ///     Ok(())
    /// }
    /// ```
    #[inline]
    pub fn checkpoint(&mut self, state: &S) -> Result<(), Yielded>
    where
        S: Clone,
    {
        let leave = match self.grid.yielding {
            Yielding::AtCheckpoints => self.grid.is_asked_to_yield(),
            Yielding::AtGridCheckpoints => self.grid.meet(),
            Yielding::Never | Yielding::BetweenBlocks => false,
        };
        if leave {
            self.saved = Some(state.clone());
            return Err(Yielded);
        }
        Ok(())
    }
}

/// What the blocks of a job share.
#[derive(Debug)]
pub(super) struct Grid {
    pub(super) geometry: Geometry,
    pub(super) yielding: Yielding,
    /// Only a request, so it orders nothing.
    asked_to_yield: AtomicBool,
    barrier: Mutex<Barrier>,
    opened: Condvar,
}

/// Unlike the standard library's, it carries a verdict and lets blocks that have ended drop out.
#[derive(Debug, Default)]
struct Barrier {
    members: usize,
    arrived: usize,
    round: u64,
    leave: bool,
}

impl Grid {
    pub(super) fn new(geometry: Geometry, yielding: Yielding) -> Self {
        let (asked_to_yield, barrier, opened) = Default::default();
        Self { geometry, yielding, asked_to_yield, barrier, opened }
    }

    pub(super) fn begin(&self, blocks: usize) {
        self.asked_to_yield.store(false, Ordering::Relaxed);
        self.barrier.lock().members = blocks;
    }

    pub(super) fn ask_to_yield(&self) {
        self.asked_to_yield.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn is_asked_to_yield(&self) -> bool {
        self.asked_to_yield.load(Ordering::Relaxed)
    }

    /// A block has returned, so the others no longer wait for it.
    pub(super) fn drop_out(&self) {
        let mut barrier = self.barrier.lock();
        barrier.members -= 1;
        self.open_if_full(&mut barrier);
    }

    /// Waits for the other blocks, and says whether all are to yield.
    fn meet(&self) -> bool {
        let mut barrier = self.barrier.lock();
        let round = barrier.round;
        barrier.arrived += 1;
        self.open_if_full(&mut barrier);
        self.opened.wait_while(&mut barrier, |barrier| barrier.round == round);
        barrier.leave
    }

    fn open_if_full(&self, barrier: &mut Barrier) {
        if barrier.arrived > 0 && barrier.arrived == barrier.members {
            let (round, leave) = (barrier.round + 1, self.is_asked_to_yield());
            *barrier = Barrier { arrived: 0, round, leave, ..*barrier };
            self.opened.notify_all();
        }
    }
}
