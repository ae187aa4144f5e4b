//! Naming communicators, and remembering which are gone.
//!
//! A communicator's contexts are made of the peer that proposed it and of that peer's own count, so
//! they are never reused and need no agreement but for being told to the members.
//!
//! A message can come before its receiver has heard of its communicator, and must then be kept. It
//! can also come after the receiver has dropped it, and must not be. So a receiver remembers what it
//! has closed, as ranges. For these to join up, a [`Proposal`] tells each member which of the
//! proposer's earlier contexts were for other peers only, and the member closes those too. What it
//! remembers then grows with the communicators that are alive, not with those that ever were.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::PeerId;

/// How many contexts a communicator takes, starting at its own. The first is for users' messages.
pub const LANES: u64 = 4;

/// The context on which detached messages are moved. It is no communicator's.
pub const ASIDE: u64 = 0;

/// The context of the communicator that a job starts with.
pub const WORLD: u64 = LANES;

/// The bits of a context below its proposer's id.
const COUNT_BITS: u32 = 44;

/// Hands out one peer's share of the contexts.
#[derive(Debug)]
pub struct Proposer {
    unused: Range<u64>,
    /// The end of the last communicator that any peer may be in.
    floor: u64,
    /// By peer, the end of the last one that it was to be in, if that is later.
    ends: FxHashMap<PeerId, u64>,
}

/// The context of a new communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// The first of its [`LANES`].
    pub context: u64,
    /// For each member: from this context up to the new one, none concerns it.
    pub foreign_from: Vec<u64>,
}

impl Proposer {
    /// The proposer of the peer `me`.
    pub fn new(me: PeerId) -> Self {
        let base = u64::from(me.0).checked_mul(1 << COUNT_BITS);
        let share = base.map(|base| base + WORLD + LANES..base + ((1 << COUNT_BITS) - LANES));
        let unused = share.unwrap_or_default();
        Self { floor: unused.start, unused, ends: FxHashMap::default() }
    }

    /// A context for a communicator of any peers, unless this peer's 2⁴² are used up.
    pub fn fresh(&mut self) -> Option<u64> {
        let context = self.take()?;
        self.floor = context + LANES;
        self.ends.clear();
        Some(context)
    }

    /// A context for a communicator of some or all of `members`, unless they are used up.
    pub fn propose(&mut self, members: impl IntoIterator<Item = PeerId>) -> Option<Proposal> {
        let context = self.take()?;
        let advance = |peer| self.ends.insert(peer, context + LANES).unwrap_or(self.floor);
        Some(Proposal { context, foreign_from: members.into_iter().map(advance).collect() })
    }

    fn take(&mut self) -> Option<u64> {
        let context = self.unused.next()?;
        self.unused.start = context + LANES;
        Some(context)
    }
}

/// A set of contexts, kept as ranges that neither touch nor overlap.
#[derive(Debug, Default)]
pub(crate) struct Ranges {
    /// In order.
    runs: Vec<Range<u64>>,
}

impl Ranges {
    #[inline]
    pub(crate) fn contains(&self, context: u64) -> bool {
        let next = self.runs.partition_point(|run| run.end <= context);
        self.runs.get(next).is_some_and(|run| run.start <= context)
    }

    pub(crate) fn insert(&mut self, mut new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let first = self.runs.partition_point(|run| run.end < new.start);
        let end = self.runs.partition_point(|run| run.start <= new.end);
        for old in self.runs.drain(first..end) {
            new = new.start.min(old.start)..new.end.max(old.end);
        }
        self.runs.insert(first, new);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn peers_have_shares_of_their_own() {
        let last = PeerId((1 << (64 - COUNT_BITS)) - 1);
        let [first, second, last] = [PeerId(0), PeerId(1), last].map(|me| Proposer::new(me).unused);
        assert!(WORLD + LANES <= first.start && first.end <= second.start);
        assert!(!last.is_empty() && last.end <= u64::MAX - (LANES - 1));
        assert_eq!(Proposer::new(PeerId(1 << (64 - COUNT_BITS))).fresh(), None);
    }

    #[test]
    fn a_share_ends() {
        let mut proposer = Proposer::new(PeerId(3));
        proposer.unused.start = proposer.unused.end - LANES;
        assert!(proposer.fresh().is_some());
        assert_eq!((proposer.fresh(), proposer.propose([PeerId(0)])), (None, None));
    }

    proptest! {
        #[test]
        fn ranges_hold_what_was_inserted(inserted in prop::collection::vec((0..40_u64, 0..6_u64), 0..12)) {
            let mut ranges = Ranges::default();
            inserted.iter().for_each(|&(start, len)| ranges.insert(start..start + len));
            let holds = |n| inserted.iter().any(|&(start, len)| (start..start + len).contains(&n));
            prop_assert!((0..50).all(|n| ranges.contains(n) == holds(n)));
            let runs = (0..50).filter(|&n| holds(n) && !holds(n + 1)).count();
            prop_assert_eq!(ranges.runs.len(), runs);
        }

        /// Each choice is a communicator with the member, without it, or of any peers.
        #[test]
        fn a_member_closes_all_but_what_may_concern_it(choices in prop::collection::vec(0..3, 0..40)) {
            let (mut proposer, mut closed) = (Proposer::new(PeerId(0)), Ranges::default());
            let mut open = Vec::new();
            for choice in choices {
                match choice {
                    0 => {
                        let proposal = proposer.propose([PeerId(0), PeerId(1)]).unwrap();
                        closed.insert(proposal.foreign_from[1]..proposal.context + LANES);
                    }
                    1 => drop(proposer.propose([PeerId(0), PeerId(2)])),
                    _ => open.extend(proposer.fresh()),
                }
            }
            prop_assert!(open.iter().all(|&context| !closed.contains(context)));
            prop_assert!(closed.runs.len() <= open.len() + 1);
        }
    }
}
