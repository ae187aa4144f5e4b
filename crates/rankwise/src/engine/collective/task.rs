//! Copies and reductions: the work of a collective that may take long.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rankwise_memory::copy;
use rankwise_proto::collective::Term;
use smallvec::SmallVec;

use super::content::Content;
use crate::error::panic_message;
use crate::reduce::{Operand, Reducer};

/// About how many bytes of all operands together one slice goes through: some 100 µs.
const SLICE_BYTES: usize = 2 << 20;
/// The same for a user's closure, which may be far slower.
const CUSTOM_SLICE_BYTES: usize = 128 << 10;

/// Work on the contents of some registers, which have been taken out so that it needs no lock.
pub(super) struct Task {
    /// Those of a copy are its source and then its target.
    pub(super) operands: SmallVec<[(Term, Content); 2]>,
    /// `None` for a copy.
    pub(super) reducer: Option<Reducer>,
    pub(super) last: bool,
    /// The size of what a slice must not cut in two.
    pub(super) element_size: usize,
    /// The bytes of each operand that are done.
    pub(super) done: usize,
}

impl Task {
    pub(super) fn is_done(&self) -> bool {
        self.done == self.operands[0].1.len()
    }

    /// Does the next slice. It fails with the message of a reduction that panics.
    pub(super) fn run_slice(&mut self) -> Result<(), String> {
        let is_custom = self.reducer.as_ref().is_some_and(Reducer::is_custom);
        let bytes = if is_custom { CUSTOM_SLICE_BYTES } else { SLICE_BYTES };
        let unit = 64 * self.element_size;
        let step = (bytes / self.operands.len()).next_multiple_of(unit).max(unit);
        let range = self.done..self.operands[0].1.len().min(self.done + step);
        self.done = range.end;

        let operands = self.operands.iter_mut();
        let mut operands: SmallVec<[_; 8]> =
            operands.map(|(term, content)| operand(term, content, range.clone())).collect();
        match (&self.reducer, &mut operands[..]) {
            (Some(reducer), operands) => {
                catch_unwind(AssertUnwindSafe(|| reducer.apply(operands, self.last)))
                    .map_err(|panic| panic_message(&*panic).to_owned())
            }
            (None, [Operand::Read(from, _), Operand::Written(into, _)]) => {
                copy::over(into, from);
                Ok(())
            }
            (None, _) => unreachable!("a copy has a source and a target"),
        }
    }
}

/// Some of the bytes of a term. One that is written has been made writable.
#[inline(always)]
pub(super) fn operand<'a>(
    term: &Term,
    content: &'a mut Content,
    range: std::ops::Range<usize>,
) -> Operand<'a> {
    if term.written {
        Operand::Written(&mut content.bytes_mut().expect("it is writable")[range], term.ranks)
    } else {
        Operand::Read(&content.bytes()[range], term.ranks)
    }
}
