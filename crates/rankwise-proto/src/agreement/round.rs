//! One member's part in one agreement.

use std::collections::VecDeque;

use super::{Action, Ballot, Message, Topic};
use crate::{PeerId, PeerSet};

#[derive(Debug)]
pub(super) struct Round {
    topic: Topic,
    me: PeerId,
    /// In the order in which they lead.
    members: VecDeque<PeerId>,
    /// The other members that neither this one nor any that it has heard from takes for gone.
    others: PeerSet,
    /// Those of them that have not voted to this one or, once it has proposed, acknowledged.
    silent: PeerSet,
    /// This member's ballot, the votes that it has had, and everybody who is gone.
    sum: Ballot,
    proposal: Option<Ballot>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// It has not voted, or it leads and collects the votes.
    Gathering,
    /// This leader has its vote, or has no more need of it.
    Following(PeerId),
    Proposing,
    Committed,
}

impl Round {
    pub(super) fn new(topic: Topic, me: PeerId, members: Vec<PeerId>, ballot: Ballot) -> Self {
        let is_other = |member: &PeerId| *member != me && !ballot.absent.contains(member);
        let others: PeerSet = members.iter().copied().filter(is_other).collect();
        Self {
            topic,
            me,
            members: members.into(),
            silent: others.clone(),
            others,
            sum: ballot,
            proposal: None,
            stage: Stage::Gathering,
        }
    }

    pub(super) fn depart(&mut self, peer: PeerId) {
        if self.others.remove(&peer) {
            self.silent.remove(&peer);
            self.sum.absent.insert(peer);
        }
    }

    pub(super) fn handle(
        &mut self,
        sender: PeerId,
        message: Message,
        actions: &mut VecDeque<Action>,
    ) {
        if !self.others.contains(&sender) {
            return;
        }
        match message {
            Message::Vote { ballot, .. } => {
                ballot.absent.iter().for_each(|&peer| self.depart(peer));
                self.sum.add(ballot);
                if self.stage != Stage::Proposing {
                    self.silent.remove(&sender);
                }
            }
            Message::Propose(proposal) => {
                // A former leader's proposal may still be on its way, and must not replace this one.
                let former = self.members.iter().copied().take_while(|&member| member != sender);
                let gone: Vec<_> = former.chain(proposal.absent.iter().copied()).collect();
                gone.into_iter().for_each(|peer| self.depart(peer));
                self.proposal = Some(proposal);
                self.stage = Stage::Following(sender);
                actions.push_back(Action::Send(sender, self.topic, Message::Acknowledge));
            }
            Message::Acknowledge => drop(self.silent.remove(&sender)),
            Message::Commit if self.proposal.is_some() => {
                // The members that have acknowledged wait for this one to say so.
                if self.stage == Stage::Proposing {
                    self.tell_all(&Message::Commit, actions);
                }
                self.stage = Stage::Committed;
            }
            Message::Commit => {}
        }
    }

    /// Sends whatever has become due, and returns the decision once there is one.
    pub(super) fn advance(&mut self, actions: &mut VecDeque<Action>) -> Option<Ballot> {
        if self.stage == Stage::Committed {
            return self.proposal.take();
        }
        while self.members.pop_front_if(|it| *it != self.me && !self.others.contains(it)).is_some()
        {
        }
        let leader = self.members[0];
        if leader != self.me {
            if std::mem::replace(&mut self.stage, Stage::Following(leader))
                != Stage::Following(leader)
            {
                let holds_proposal = self.proposal.is_some();
                let vote = Message::Vote { ballot: self.sum.clone(), holds_proposal };
                actions.push_back(Action::Send(leader, self.topic, vote));
            }
            return None;
        }
        if self.stage != Stage::Proposing {
            self.stage = Stage::Gathering;
            if self.proposal.is_none() && !self.silent.is_empty() {
                return None;
            }
            let proposal = self.proposal.get_or_insert_with(|| self.sum.clone()).clone();
            self.tell_all(&Message::Propose(proposal), actions);
            self.silent = self.others.clone();
            self.stage = Stage::Proposing;
        }
        if !self.silent.is_empty() {
            return None;
        }
        self.tell_all(&Message::Commit, actions);
        self.proposal.take()
    }

    pub(super) fn awaited(&self) -> Vec<PeerId> {
        match self.stage {
            Stage::Following(leader) => vec![leader],
            _ => self.silent.to_vec(),
        }
    }

    fn tell_all(&self, message: &Message, actions: &mut VecDeque<Action>) {
        actions.extend(self.others.iter().map(|&to| Action::Send(to, self.topic, message.clone())));
    }
}
