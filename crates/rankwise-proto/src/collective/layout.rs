//! Which ranks of a communicator share a host.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;

/// Where the ranks of a communicator are. It is the same on all of them.
#[derive(Clone, Debug)]
pub struct Layout {
    /// One group for each host, in the order of their lowest ranks.
    pub(super) hosts: Groups,
    /// One group for each run of consecutive ranks on a host, for what must go in rank order.
    pub(super) runs: Groups,
    pub(super) is_crowded: bool,
}

impl Layout {
    /// Makes the layout from the host of each rank, in rank order.
    pub fn new<H: Hash + Eq>(hosts: impl IntoIterator<Item = H>) -> Self {
        let mut numbers = HashMap::new();
        let number = |host| {
            let next = numbers.len();
            *numbers.entry(host).or_insert(next)
        };
        let hosts = Groups::new(hosts.into_iter().map(number).collect());
        Self { runs: hosts.runs(usize::MAX), hosts, is_crowded: false }
    }

    /// Says whether ranks outnumber cores, so that all their work counts and not only their rounds.
    #[must_use]
    pub fn crowded(self, is_crowded: bool) -> Self {
        Self { is_crowded, ..self }
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.hosts.members.len()
    }

    /// Whether two ranks share a host.
    #[inline]
    pub fn share_host(&self, one: usize, other: usize) -> bool {
        self.hosts.group_of[one] == self.hosts.group_of[other]
    }

    /// Whether any other rank is on `rank`'s host.
    pub fn has_neighbours(&self, rank: usize) -> bool {
        self.hosts.around(rank).len() > 1
    }
}

/// A partition of the ranks, in which the ranks of a group share a host.
#[derive(Clone, Debug)]
pub(super) struct Groups {
    /// Every rank, group by group. Reductions go in this order.
    pub(super) members: Vec<usize>,
    /// Each rank's group.
    pub(super) group_of: Vec<usize>,
    /// Where each group starts in `members`, and where the last ends.
    starts: Vec<usize>,
}

impl Groups {
    fn new(group_of: Vec<usize>) -> Self {
        let mut members: Vec<usize> = (0..group_of.len()).collect();
        crate::sort_by_key(&mut members, |&rank| group_of[rank]);
        let mut starts = vec![0];
        for group in members.chunk_by(|&one, &other| group_of[one] == group_of[other]) {
            starts.push(starts[starts.len() - 1] + group.len());
        }
        Self { members, group_of, starts }
    }

    /// The groups cut into runs of at most `longest` consecutive ranks.
    pub(super) fn runs(&self, longest: usize) -> Self {
        let runs = self.group_of.chunk_by(|one, other| one == other);
        let runs = runs.flat_map(|run| run.chunks(longest)).enumerate();
        Self::new(runs.flat_map(|(number, run)| run.iter().map(move |_| number)).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// Where some consecutive groups lie in `members`.
    pub(super) fn span(&self, groups: Range<usize>) -> Range<usize> {
        self.starts[groups.start]..self.starts[groups.end]
    }

    /// The ranks of a group, ascending.
    pub(super) fn group(&self, group: usize) -> &[usize] {
        &self.members[self.span(group..group + 1)]
    }

    /// The ranks of the group that `rank` is in.
    pub(super) fn around(&self, rank: usize) -> &[usize] {
        self.group(self.group_of[rank])
    }

    /// The other ranks of `rank`'s group, starting after it, so that not all turn to one at once.
    pub(super) fn neighbours(&self, rank: usize) -> Vec<usize> {
        let (before, after) = self.around(rank).split_at(self.position(rank));
        [&after[1..], before].concat()
    }

    /// Where `rank` stands in its group.
    pub(super) fn position(&self, rank: usize) -> usize {
        self.around(rank).partition_point(|&member| member < rank)
    }

    /// The member of `group` that takes the `turn`-th of the jobs that it shares out.
    pub(super) fn deputy(&self, group: usize, turn: usize) -> usize {
        let members = self.group(group);
        members[turn % members.len()]
    }

    /// The member that speaks for `group` in a collective that is rooted at `root`.
    pub(super) fn leader(&self, group: usize, root: usize) -> usize {
        if self.group_of[root] == group { root } else { self.group(group)[0] }
    }

    /// The size of the largest group.
    pub(super) fn largest(&self) -> usize {
        self.starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
    }
}
