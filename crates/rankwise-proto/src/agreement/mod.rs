//! Agreeing on a value while members die.
//!
//! The lowest member that is not gone leads. Each of the others sends it a [`Ballot`], and it
//! proposes their sum. Once every member that is not gone has acknowledged the proposal, the leader
//! commits it. That is four messages for each member, and four hops.
//!
//! When the leader dies, everybody votes again, to the next one. If that one holds a proposal it
//! proposes the same. If it holds none, then none was committed, since that would have taken its
//! acknowledgement, and it is free to sum the ballots afresh.
//!
//! A member that has decided keeps nothing, and can still help those that have not. A proposal
//! exists only once every member has started, so whoever hears of one on a topic that it does not
//! know must have finished that topic, and all the others hold what it decided.
//!
//! A member may be taken for gone although it is alive, provided that all the others come to do so
//! too. The members that nobody takes for gone then still decide alike.

mod round;
#[cfg(test)]
mod simulator;

use std::collections::VecDeque;

use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use self::round::Round;
use crate::{PeerId, PeerSet};

/// Names one agreement. No member starts the same topic twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Topic {
    /// The communicator.
    pub context: u64,
    /// How many agreements it has had before.
    pub number: u64,
}

/// What one member brings to an agreement, or the sum of what several did.
///
/// A decision includes the ballot of every member that it does not list as absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    /// Summed by bitwise and.
    pub flags: u64,
    /// Summed by taking the greatest.
    pub highest: u64,
    /// The members that are gone. It comes to include those that any voter knew of when it started.
    pub absent: PeerSet,
    /// What some members have to say to all.
    pub notes: LiteMap<PeerId, Vec<u8>>,
}

impl Default for Ballot {
    /// The ballot that changes no sum.
    fn default() -> Self {
        Self { flags: u64::MAX, highest: 0, absent: PeerSet::default(), notes: LiteMap::new() }
    }
}

impl Ballot {
    fn add(&mut self, other: Self) {
        self.flags &= other.flags;
        self.highest = self.highest.max(other.highest);
        self.absent.extend(other.absent.iter().copied());
        for (peer, note) in other.notes {
            self.notes.insert(peer, note);
        }
    }
}

/// What one member tells another about a topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// To the member that the sender takes for the leader.
    Vote {
        /// The sender's ballot.
        ballot: Ballot,
        /// Whether the sender holds a proposal.
        holds_proposal: bool,
    },
    /// From a leader: hold this.
    Propose(Ballot),
    /// To a leader: the sender holds its proposal.
    Acknowledge,
    /// Decide on the proposal that you hold.
    Commit,
}

/// What the owner of [`Agreements`] has to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Deliver this unless its receiver is gone, and after the earlier messages to that receiver.
    Send(PeerId, Topic, Message),
    /// An agreement is over.
    Decide(Topic, Ballot),
}

/// One peer's side of any number of agreements. See the [module](self) for the protocol.
#[derive(Debug)]
pub struct Agreements {
    me: PeerId,
    gone: PeerSet,
    rounds: LiteMap<Topic, Round>,
    /// Votes on topics that this peer has yet to start.
    early: LiteMap<Topic, LiteMap<PeerId, Message>>,
    actions: VecDeque<Action>,
}

impl Agreements {
    /// The side of the peer `me`.
    pub fn new(me: PeerId) -> Self {
        let (gone, rounds, early, actions) = Default::default();
        Self { me, gone, rounds, early, actions }
    }

    /// Joins an agreement. Every member gives the same `members`, itself among them.
    pub fn start(&mut self, topic: Topic, members: Vec<PeerId>, mut ballot: Ballot) {
        ballot.absent.extend(members.iter().copied().filter(|member| self.gone.contains(member)));
        self.rounds.insert(topic, Round::new(topic, self.me, members, ballot));
        let votes = self.early.remove(&topic).unwrap_or_default();
        self.advance(topic, |round, actions| {
            votes.into_iter().for_each(|(voter, vote)| round.handle(voter, vote, actions));
        });
    }

    /// Acts on a message.
    pub fn handle(&mut self, sender: PeerId, topic: Topic, message: Message) {
        if self.gone.contains(&sender) {
            return;
        }
        if self.rounds.contains_key(&topic) {
            return self.advance(topic, |round, actions| round.handle(sender, message, actions));
        }
        let answer = match message {
            Message::Vote { holds_proposal: false, .. } => {
                self.early.entry(topic).or_default().insert(sender, message);
                return;
            }
            Message::Vote { holds_proposal: true, .. } | Message::Propose(_) => Message::Commit,
            Message::Acknowledge | Message::Commit => return,
        };
        self.actions.push_back(Action::Send(sender, topic, answer));
    }

    /// Notes that a peer is gone for good.
    pub fn depart(&mut self, peer: PeerId) {
        self.gone.insert(peer);
        self.early.iter_mut().for_each(|(_, votes)| drop(votes.remove(&peer)));
        self.early.retain(|_, votes| !votes.is_empty());
        for topic in self.rounds.keys().copied().collect::<Vec<_>>() {
            self.advance(topic, |round, _| round.depart(peer));
        }
    }

    /// The next thing to do. Call it after each of the other methods, until it returns `None`.
    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// The members from which this peer needs to hear next about a topic.
    pub fn awaited(&self, topic: Topic) -> Vec<PeerId> {
        self.rounds.get(&topic).map(Round::awaited).unwrap_or_default()
    }

    fn advance(&mut self, topic: Topic, event: impl FnOnce(&mut Round, &mut VecDeque<Action>)) {
        let Some(round) = self.rounds.get_mut(&topic) else { return };
        event(round, &mut self.actions);
        if let Some(decision) = round.advance(&mut self.actions) {
            self.rounds.remove(&topic);
            self.actions.push_back(Action::Decide(topic, decision));
        }
    }
}
