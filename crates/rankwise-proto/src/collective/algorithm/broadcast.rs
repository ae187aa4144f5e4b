//! Broadcast.
//!
//! On a host, one rank puts the data in shared memory and the others read it there. Between hosts,
//! short data goes down a binomial tree. For long data only the length does, and the data follows in
//! segments, along a chain or, where that would take too long to fill, down a binary tree. Between two
//! hosts nobody passes a segment on, so there is only one.

use super::{DATA, Lengths, Planner};
use crate::collective::schedule::Step;
use crate::collective::tree::Tree;

impl Planner<'_> {
    pub(super) fn broadcast(&mut self) {
        let (hosts, root) = (&self.layout.hosts, self.shape.root);
        let leader = hosts.leader(hosts.group_of[self.rank], root);
        if self.rank != leader {
            return self.plan.push(Step::Receive { from: leader, register: DATA });
        }
        if hosts.group_of[self.rank] == hosts.group_of[root] {
            self.plan.send_on_host(DATA, &hosts.neighbours(root));
        }
        if hosts.len() == 1 {
            return;
        }

        let tree = Tree::over_all(hosts, root, usize::MAX, self.rank);
        let register = match tree.parent {
            Some(parent) => self.plan.receive(parent),
            None => self.pack([DATA], self.tuning.segment),
        };
        let children = tree.children(self.rank).map(|child| child.head);
        for to in children.filter(|&child| !self.layout.share_host(child, self.rank)) {
            self.plan.push(Step::Send { to, register });
        }
        if self.rank != root {
            self.plan.push(Step::Unpack { from: register, parts: [DATA].into() });
        }
        self.plan_sequel();
    }

    /// What the hosts' leaders do once they know the length.
    pub(super) fn broadcast_bulk(&mut self, lengths: Lengths<'_>) {
        if lengths(DATA) > self.tuning.segment {
            self.pipeline(lengths(DATA));
        }
        if self.rank != self.shape.root {
            self.plan.send_on_host(DATA, &self.layout.hosts.neighbours(self.rank));
        }
    }

    fn pipeline(&mut self, bytes: usize) {
        let (hosts, root) = (&self.layout.hosts, self.shape.root);
        let (count, first) = (hosts.len(), hosts.group_of[root]);
        let segments = if count == 2 { 1 } else { bytes.div_ceil(self.tuning.segment) };
        let cuts = self.cuts(bytes, segments);
        let fan_out = if cuts.len() + 2 >= count { 1 } else { 2 };
        // Hosts are numbered from the root's, as in a heap.
        let own = (hosts.group_of[self.rank] + count - first) % count;
        let leader = |place: usize| hosts.leader((place + first) % count, root);

        if own > 0 {
            self.plan.push(Step::Allocate { register: DATA, bytes });
        }
        let segments = self.plan.split(DATA, &cuts);
        if own > 0 {
            let from = leader((own - 1) / fan_out);
            self.plan
                .steps
                .extend(segments.iter().map(|&register| Step::Overwrite { from, register }));
        }
        for &register in &segments {
            let children = fan_out * own + 1..count.min(fan_out * (own + 1) + 1);
            self.plan
                .steps
                .extend(children.map(|child| Step::Send { to: leader(child), register }));
        }
        self.plan.join(&segments);
    }
}
