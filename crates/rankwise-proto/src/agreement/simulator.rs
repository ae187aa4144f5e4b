//! Runs agreements under seeded schedules, with members going at arbitrary steps.
//!
//! Each step is one of: a member starts its next agreement, a link delivers its next message, a
//! member learns of a departure, or a member goes. What a dying member had sent is cut off at a
//! random point on each link, and what is left may arrive before or after the news of its death.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::{Action, Agreements, Ballot, Message, Topic};
use crate::{PeerId, PeerSet};

const SCHEDULES: u64 = 10_000;
const TOPICS: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    Running,
    /// Taken for gone, and running until it finds that out.
    Evicted,
    Dead,
}

struct Member {
    agreements: Agreements,
    life: Life,
    /// For each topic that it has started, whom it then knew to be gone.
    started: Vec<PeerSet>,
    decisions: BTreeMap<u64, Ballot>,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Start(usize),
    Deliver(usize, usize),
    /// The first member learns that the second is gone.
    Learn(usize, usize),
    Expel(usize),
}

struct Simulation {
    random: Rng,
    members: Vec<Member>,
    /// The peers in the order of their ranks, which is not that of their ids.
    order: Vec<PeerId>,
    links: BTreeMap<(usize, usize), VecDeque<(Topic, Message)>>,
    /// Every step that could be next.
    possible: Vec<Step>,
    messages: usize,
}

fn peer(member: usize) -> PeerId {
    PeerId(member as u32)
}

impl Simulation {
    fn new(mut random: Rng, size: usize) -> Self {
        let member = |index| Member {
            agreements: Agreements::new(peer(index)),
            life: Life::Running,
            started: Vec::new(),
            decisions: BTreeMap::new(),
        };
        let mut order: Vec<_> = (0..size).map(peer).collect();
        random.shuffle(&mut order);
        Self {
            random,
            members: (0..size).map(member).collect(),
            order,
            links: BTreeMap::new(),
            possible: (0..size).flat_map(|index| [Step::Start(index); TOPICS as usize]).collect(),
            messages: 0,
        }
    }

    /// Takes one step, and returns `false` if there is none left.
    fn step(&mut self) -> bool {
        if self.possible.is_empty() {
            return false;
        }
        let step = self.possible.swap_remove(self.random.usize(..self.possible.len()));
        let (Step::Start(actor)
        | Step::Deliver(_, actor)
        | Step::Learn(actor, _)
        | Step::Expel(actor)) = step;
        let member = &mut self.members[actor];
        match step {
            _ if member.life == Life::Dead => {}
            Step::Start(_) => {
                let topic = Topic { context: 0, number: member.started.len() as u64 };
                member.started.push(member.agreements.gone.clone());
                let ballot = Ballot {
                    flags: !(1 << actor),
                    highest: actor as u64,
                    notes: [(peer(actor), vec![topic.number as u8])].into_iter().collect(),
                    ..Ballot::default()
                };
                member.agreements.start(topic, self.order.clone(), ballot);
            }
            Step::Deliver(from, to) => {
                let link = self.links.entry((from, to)).or_default();
                if let Some((topic, message)) = link.pop_front() {
                    member.agreements.handle(peer(from), topic, message);
                }
            }
            Step::Learn(_, gone) => member.agreements.depart(peer(gone)),
            Step::Expel(_) => member.life = Life::Dead,
        }
        while let Some(action) = self.members[actor].agreements.next_action() {
            match action {
                Action::Send(to, topic, message) => {
                    self.messages += 1;
                    self.links.entry((actor, to.index())).or_default().push_back((topic, message));
                    self.possible.push(Step::Deliver(actor, to.index()));
                }
                Action::Decide(topic, ballot) => {
                    let former = self.members[actor].decisions.insert(topic.number, ballot);
                    assert_eq!(former, None, "member {actor} decided twice");
                }
            }
        }
        true
    }

    fn running(&self) -> Vec<usize> {
        let ranks = self.order.iter().map(|peer| peer.index());
        ranks.filter(|&member| self.members[member].life == Life::Running).collect()
    }

    /// Ends a member, as often as not the leader, unless it is the last.
    fn strike(&mut self, evicts: bool) {
        let running = self.running();
        if running.len() == 1 {
            return;
        }
        let victim =
            running[if self.random.bool() { 0 } else { self.random.usize(..running.len()) }];
        let others = (0..self.members.len()).filter(|&other| other != victim);
        self.possible.extend(others.map(|other| Step::Learn(other, victim)));
        if evicts {
            self.members[victim].life = Life::Evicted;
            return self.possible.push(Step::Expel(victim));
        }
        self.members[victim].life = Life::Dead;
        for (_, link) in self.links.range_mut((victim, 0)..(victim + 1, 0)) {
            link.truncate(self.random.usize(..=link.len()));
        }
    }

    fn check(&self, has_evictions: bool) {
        let survivors = self.running();
        for number in 0..TOPICS {
            let decision = |member: usize| self.members[member].decisions.get(&number);
            let decided = decision(survivors[0]).expect("a survivor hangs");
            for (index, member) in self.members.iter().enumerate() {
                let is_counted = !decided.absent.contains(&peer(index));
                if member.life == Life::Running {
                    assert_eq!(decision(index), Some(decided), "survivor {index} differs or hangs");
                    assert!(is_counted, "survivor {index} is called absent");
                    assert!(member.agreements.rounds.is_empty());
                    assert!(member.agreements.early.is_empty(), "survivor {index} keeps a vote");
                } else if !has_evictions {
                    let own = decision(index);
                    assert!(own.is_none_or(|own| own == decided), "{index} differed, then died");
                }
                if is_counted {
                    assert_eq!(decided.flags & 1 << index, 0);
                    assert!(decided.highest >= index as u64);
                    assert_eq!(decided.notes[&peer(index)], [number as u8]);
                    assert!(
                        member.started[number as usize]
                            .iter()
                            .all(|it| decided.absent.contains(it))
                    );
                }
            }
            assert_eq!(decided.flags >> self.members.len(), u64::MAX >> self.members.len());
        }
    }
}

/// Returns how many members went while a survivor had yet to decide.
fn run(seed: u64, has_evictions: bool) -> usize {
    let mut random = Rng::with_seed(seed);
    let size = random.usize(2..=7);
    // An undisturbed topic takes five steps for each member.
    let span = 6 * size * TOPICS as usize;
    let mut strikes: Vec<_> = (0..random.usize(1..size)).map(|_| random.usize(..span)).collect();
    strikes.sort_unstable();
    let mut simulation = Simulation::new(random, size);
    let (mut steps, mut timely) = (0, 0);
    for strike in strikes {
        while steps < strike && simulation.step() {
            steps += 1;
        }
        timely += usize::from(!simulation.possible.is_empty());
        let evicts = has_evictions && simulation.random.bool();
        simulation.strike(evicts);
    }
    while simulation.step() {}
    let checked = std::panic::catch_unwind(|| simulation.check(has_evictions));
    assert!(checked.is_ok(), "the schedule with the seed {seed} fails");
    timely
}

#[test]
fn all_decide_alike_and_none_hangs_whenever_members_die() {
    let deaths: usize = (0..SCHEDULES).map(|seed| run(seed, false)).sum();
    assert!(deaths as u64 > SCHEDULES, "only {deaths} deaths came in time to matter");
}

#[test]
fn survivors_decide_alike_although_members_that_are_taken_for_gone_go_on() {
    (SCHEDULES..2 * SCHEDULES).for_each(|seed| _ = run(seed, true));
}

#[test]
fn an_undisturbed_agreement_takes_four_messages_for_each_follower() {
    for size in [1, 2, 60] {
        let mut simulation = Simulation::new(Rng::with_seed(0), size);
        while simulation.step() {}
        simulation.check(false);
        assert_eq!(simulation.messages, 4 * (size - 1) * TOPICS as usize);
    }
}
