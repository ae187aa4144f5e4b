//! Running agreements for requests.

use std::time::Instant;

use rankwise_proto::PeerId;
use rankwise_proto::agreement::{Action, Agreements, Ballot, Topic};
use rankwise_proto::endpoint::{Failure, Token};

use super::Control;
use crate::comm::Group;
use crate::engine::Engine;
use crate::engine::slots::{Operation, Outcome};
use crate::engine::state::{Phase, State};

impl Engine {
    /// Joins an agreement among `group`, and returns the slot of its request.
    pub(crate) fn agree(&self, topic: Topic, group: &Group, ballot: Ballot) -> Token {
        let watched = self.follow(|| Operation::Agreement { topic });
        let mut state = self.lock();
        let token = state.slots.open(Operation::Agreement { topic });
        state.slots.get(token).watched = watched;
        if let Err(failure) = state.standing() {
            state.slots.finish(token, Outcome::Failed(failure));
            return token;
        }
        let members: Vec<_> = group.peers().collect();
        state.recovery.open.insert(topic, (token, members.clone()));
        if state.departed > 0 {
            members.iter().for_each(|&member| state.fence_if_alive(member));
        }
        state.recovery.agreements.start(topic, members, ballot);
        state.carry_out_agreements();
        state.settle();
        token
    }
}

impl State {
    /// Fails unless this rank is running, and the others still count it in.
    pub(super) fn standing(&self) -> Result<(), Failure> {
        match &self.recovery.expulsion {
            _ if self.phase != Phase::Running => Err(Failure::Closed),
            Some(departure) => Err(Failure::Departed(self.me, departure.clone())),
            None => Ok(()),
        }
    }

    pub(super) fn carry_out_agreements(&mut self) {
        let mut is_news_due = false;
        while let Some(action) = self.recovery.agreements.next_action() {
            match action {
                Action::Send(peer, topic, message) => {
                    self.send_control([peer], &Control::Agreement(topic, message));
                }
                Action::Decide(topic, decision) => {
                    if let Some((token, _)) = self.recovery.open.remove(&topic) {
                        is_news_due |= !self.knows_of(&decision);
                        self.recovery.held.push((token, decision));
                    }
                }
            }
        }
        if is_news_due {
            self.look_for_deaths();
        }
        // So whoever an agreement lists as absent is gone in everything else that this rank says.
        while let Some(place) = self.recovery.held.iter().position(|(_, it)| self.knows_of(it)) {
            let (token, decision) = self.recovery.held.remove(place);
            self.slots.finish(token, Outcome::Agreed(Box::new(decision)));
        }
    }

    fn knows_of(&self, decision: &Ballot) -> bool {
        decision.absent.iter().all(|&peer| self.endpoint.departure(peer).is_some())
    }

    /// Finds the deaths on this host that no socket has reported, sooner than the next watch would.
    pub(super) fn look_for_deaths(&mut self) {
        self.postponing(|state| {
            state.with_inbox(|network, inbox| network.look_for_deaths(Instant::now(), inbox));
        });
    }

    pub(super) fn fail_agreements(&mut self) {
        let Err(failure) = self.standing() else { return };
        self.recovery.agreements = Agreements::new(self.me);
        let open = std::mem::take(&mut self.recovery.open).into_iter().map(|(_, (token, _))| token);
        for token in open.chain(self.recovery.held.drain(..).map(|(token, _)| token)) {
            self.slots.finish(token, Outcome::Failed(failure.clone()));
        }
    }

    /// The peers that an agreement waits for.
    pub(in crate::engine) fn awaited_in(&self, topic: Topic) -> Vec<PeerId> {
        self.recovery.agreements.awaited(topic)
    }
}
