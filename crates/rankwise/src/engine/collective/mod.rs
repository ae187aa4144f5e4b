//! Collectives in flight.
//!
//! Each is a [`Run`] of a schedule. Its sends and receives are ordinary ones, whose slots name it as
//! their [`Errand`], and it takes its next steps in the same turn in which one of them ends. So it
//! needs no task and no waker, and goes on whether or not its request is polled. Long copies and
//! users' reductions become [`Task`]s, which whoever drives does a slice at a time, outside the lock.

mod brief;
mod content;
mod couriers;
mod failing;
mod graveyard;
mod order;
mod port;
mod roster;
mod run;
mod steps;
mod task;
mod watching;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rankwise_memory::{Buffer, SharedPool};
use rankwise_proto::PeerId;
use rankwise_proto::collective::{Fault, FaultKind, Schedule};
use rankwise_proto::endpoint::Token;
use rankwise_proto::frame::Envelope;
use rustc_hash::FxHashMap;
use slab::Slab;

pub(super) use self::brief::Brief;
pub(crate) use self::content::Content;
use self::couriers::Couriers;
pub(super) use self::graveyard::Graveyard;
pub(crate) use self::order::Order;
pub(super) use self::port::{Errand, Port};
pub(crate) use self::roster::Roster;
use self::run::{Run, Scratch, Stage, Stop};
use self::task::Task;
use super::slots::{Operation, Outcome, Slot};
use super::state::{Phase, State};
use super::{Engine, Locked};
use crate::observe::Watched;
use crate::reduce::Reducer;

/// How many ended runs' registers are kept for the next, and how many registers each may have.
const SPARE_SCRATCH: (usize, usize) = (16, 1024);

/// All that starts a collective but its data.
pub(crate) struct Launch {
    pub(crate) roster: Arc<Roster>,
    /// That of each of its messages, with the signature in the element's place.
    pub(crate) envelope: Envelope,
    /// Whether other collectives may have the same envelope, and it has to wait for those before it.
    pub(crate) is_keyed: bool,
    pub(crate) order: Order,
    /// How much this rank puts in.
    pub(crate) bytes: usize,
    pub(crate) schedule: Arc<Schedule>,
}

/// How a collective ended on this rank.
#[repr(u64)]
pub(crate) enum Delivery {
    Nothing,
    One(Content),
    /// A part from each rank.
    Each(Vec<Content>),
    Failed(Box<Breakdown>),
}

impl Delivery {
    pub(crate) fn into_parts(self) -> impl Iterator<Item = Content> {
        let (one, each) = match self {
            Self::One(content) => (Some(content), Vec::new()),
            Self::Each(contents) => (None, contents),
            Self::Nothing | Self::Failed(_) => (None, Vec::new()),
        };
        one.into_iter().chain(each)
    }
}

pub(crate) struct Breakdown {
    /// `None` if this rank has shut down.
    pub(crate) fault: Option<Fault>,
    /// The buffer that it was started with, if that is whole and nobody else can touch it.
    pub(crate) buffer: Option<Buffer<u8>>,
}

/// A context and a tag: what the messages of one collective, or of one key, have in common.
type Channel = (u64, u64);

fn channel(envelope: Envelope) -> Channel {
    (envelope.context, envelope.tag)
}

pub(super) struct Collectives {
    pub(super) brief: Brief,
    runs: Slab<Run>,
    /// For each key that is in use, its run and then those that wait for their turn.
    keys: FxHashMap<Channel, VecDeque<u32>>,
    /// The runs that have come to the front of their key.
    due: Vec<u32>,
    tasks: VecDeque<(u32, Box<Task>)>,
    /// The runs that failed while their task was with a thread, and why.
    doomed: FxHashMap<u32, Option<Fault>>,
    scratch: Vec<Scratch>,
    pub(super) graveyard: Graveyard,
    /// By the context of their collectives in call order, the communicators on which a run has ended.
    rosters: FxHashMap<u64, Arc<Roster>>,
    /// The peers that are gone, and not in good order.
    casualties: Vec<PeerId>,
    shared: Arc<SharedPool>,
    couriers: Couriers,
}

impl Collectives {
    pub(super) fn new(shared: Arc<SharedPool>) -> Self {
        Self {
            brief: Brief::default(),
            runs: Slab::new(),
            keys: FxHashMap::default(),
            due: Vec::new(),
            tasks: VecDeque::new(),
            doomed: FxHashMap::default(),
            scratch: Vec::new(),
            graveyard: Graveyard::default(),
            rosters: FxHashMap::default(),
            casualties: Vec::new(),
            shared,
            couriers: Couriers::default(),
        }
    }

    /// Forgets what it knows of a context that has been closed.
    pub(super) fn forget(&mut self, context: u64) {
        self.graveyard.clear(context);
        self.rosters.remove(&context);
    }

    /// Lists a communicator that has collectives in call order, if it is not listed yet.
    #[inline]
    fn enlist(&mut self, roster: &Arc<Roster>) {
        if roster.enlist() {
            self.rosters.insert(roster.context() + 1, Arc::clone(roster));
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.runs.is_empty() && self.brief.is_idle()
    }

    #[inline]
    pub(super) fn has_tasks(&self) -> bool {
        !self.tasks.is_empty()
    }
}

impl Engine {
    /// Draws the context and tag of a communicator's next collective in call order.
    pub(crate) fn next_channel(&self, roster: &Roster) -> Channel {
        let _locked = self.lock();
        roster.draw_channel()
    }

    /// Starts a collective, and returns the slot of its request. With a `refusal` it fails at once,
    /// here and on the other ranks.
    pub(crate) fn start_collective(
        &self,
        launch: Launch,
        inputs: &mut [Content],
        refusal: Option<String>,
    ) -> Token {
        let Launch { order: Order { call, .. }, envelope, is_keyed, bytes, .. } = &launch;
        let watched =
            self.monitor.collective(|| watching::describe(call, *envelope, *is_keyed, *bytes));
        let mut locked = self.lock();
        let request = locked.start_run(launch, inputs, refusal, watched);
        locked.settle();
        request
    }
}

impl State {
    #[inline]
    fn start_run(
        &mut self,
        launch: Launch,
        inputs: &mut [Content],
        refusal: Option<String>,
        watched: Option<Box<Watched>>,
    ) -> Token {
        let envelope = launch.envelope;
        launch.roster.add_user(launch.is_keyed);
        let Collectives { runs, scratch, keys, .. } = &mut self.collectives;
        let entry = runs.vacant_entry();
        let id = entry.key() as u32;
        let request = self.slots.open(Operation::Collective { run: id });
        self.slots.get(request).watched = watched;
        let run =
            entry.insert(Run::new(id, request, launch, inputs, scratch.pop().unwrap_or_default()));

        let mut is_due = true;
        if run.is_keyed {
            let queue = keys.entry(channel(envelope)).or_default();
            is_due = queue.is_empty();
            queue.push_back(id);
        }
        let is_plain = self.phase == Phase::Running
            && refusal.is_none()
            && self.is_sound(&self.collectives.runs[id as usize].roster, channel(envelope));
        if (is_plain || self.admit(id, refusal)) && is_due {
            self.advance_run(id);
        }
        self.run_errands();
        request
    }

    pub(super) fn dismiss_couriers(&mut self) {
        self.collectives.couriers.dismiss(&mut self.slots.afterwards);
    }

    #[inline]
    fn runs_and_port(&mut self) -> (&mut Slab<Run>, Port<'_>) {
        let Self { endpoint, slots, network, pace, crowd, collectives, .. } = self;
        let Collectives { runs, shared, couriers, .. } = collectives;
        (runs, Port { endpoint, slots, network, pace, shared, couriers, crowd })
    }

    #[inline]
    fn run_and_port(&mut self, id: u32) -> (&mut Run, Port<'_>) {
        let (runs, port) = self.runs_and_port();
        (&mut runs[id as usize], port)
    }

    #[inline]
    pub(super) fn port(&mut self) -> Port<'_> {
        self.runs_and_port().1
    }

    fn advance_run(&mut self, id: u32) {
        self.postponing(|state| state.take_steps(id));
    }

    #[inline]
    fn take_steps(&mut self, id: u32) {
        let (run, mut port) = self.run_and_port(id);
        port.network.begin_batch();
        let outcome = run.advance(&mut port);
        port.network.end_batch();
        match outcome {
            Ok(delivery) => self.end_run(id, delivery),
            Err(Stop::Waiting(register)) => run.stage = Stage::Waiting(register),
            Err(Stop::Working(task)) => {
                run.stage = Stage::Working;
                self.collectives.tasks.push_back((id, task));
            }
            Err(Stop::Failed(fault)) => {
                run.stage = Stage::Waiting(None);
                self.raise(id, *fault);
            }
        }
    }

    fn end_run(&mut self, id: u32, delivery: Delivery) {
        let Run { roster, request, envelope, is_keyed, reducer, mut scratch, .. } =
            self.collectives.runs.remove(id as usize);
        self.slots.finish(request, Outcome::Collective(delivery));
        if !is_keyed {
            self.collectives.enlist(&roster);
        }
        self.release_roster(&roster);
        let mut port = self.port();
        scratch.cells.drain(..).for_each(|cell| port.discard(cell.content));
        scratch.tokens.clear();
        if let Some(reducer) = reducer.filter(Reducer::is_custom) {
            self.slots.afterwards.discard(reducer);
        }

        let Collectives { scratch: spare, keys, due, .. } = &mut self.collectives;
        if spare.len() < SPARE_SCRATCH.0 && scratch.cells.capacity() <= SPARE_SCRATCH.1 {
            spare.push(scratch);
        }
        if is_keyed && let Entry::Occupied(mut queue) = keys.entry(channel(envelope)) {
            let place = queue.get().iter().position(|&queued| queued == id);
            place.and_then(|place| queue.get_mut().remove(place));
            match queue.get().front() {
                None => drop(queue.remove()),
                Some(&next) if place == Some(0) => due.push(next),
                Some(_) => {}
            }
        }
    }

    /// Whether [`run_errands`](Self::run_errands) has anything to do.
    #[inline]
    pub(super) fn has_errands(&self) -> bool {
        self.collectives.brief.is_due
            || !self.slots.errands.is_empty()
            || !self.collectives.due.is_empty()
            || self.collectives.graveyard.has_callers()
    }

    /// Acts on the sends and receives of collectives that have ended.
    #[inline(always)]
    pub(super) fn run_errands(&mut self) {
        if self.collectives.brief.is_due {
            self.attend_to_brief();
        }
        if self.has_errands() {
            self.run_all_errands();
        }
    }

    fn run_all_errands(&mut self) {
        while self.has_errands() {
            self.postponing(Self::run_errand);
        }
    }

    fn run_errand(&mut self) {
        // Notices go first: a rank that has sent one and left should be known by what it said.
        if self.collectives.graveyard.has_callers() {
            return self.answer_callers();
        }
        if let Some(id) = self.collectives.due.pop() {
            let Collectives { runs, keys, .. } = &self.collectives;
            let is_first =
                |run: &Run| keys.get(&channel(run.envelope)).and_then(VecDeque::front) == Some(&id);
            if runs.get(id as usize).is_some_and(|run| run.stage == Stage::Queued && is_first(run))
            {
                self.advance_run(id);
            }
            return;
        }
        let Some(token) = self.slots.errands.pop_front() else { return };
        let Slot { errand, outcome, sink, .. } = self.slots.remove(token);
        let (id, register, outcome) = match (errand, outcome) {
            (Some(Errand::Run(id, register)), Some(outcome)) => {
                (id, register.map(|it| it as usize), outcome)
            }
            (Some(Errand::Notice), Some(Outcome::Received(arrival, body))) => {
                return self.on_notice(body.bytes(arrival.length));
            }
            (Some(Errand::Control), Some(Outcome::Received(arrival, body))) => {
                return self.on_control(arrival.source, body.bytes(arrival.length));
            }
            (_, outcome) => return self.slots.afterwards.discard((outcome, sink)),
        };
        let (run, mut port) = self.run_and_port(id);
        match (run.on_transfer(register, outcome, sink, &mut port), run.stage) {
            (Err(fault), _) => self.raise(id, *fault),
            (Ok(()), Stage::Waiting(None)) if run.transfers == 0 => self.advance_run(id),
            (Ok(()), Stage::Waiting(awaited @ Some(_))) if awaited == register => {
                self.advance_run(id)
            }
            (Ok(()), _) => {}
        }
    }
}

impl Locked<'_> {
    /// Does a slice of the next task, with the lock released meanwhile.
    pub(super) fn work(&mut self) {
        let Some((id, mut task)) = self.collectives.tasks.pop_front() else { return };
        let outcome = self.unlocked(|| task.run_slice());
        let state = &mut **self;
        state.pace.note_activity();
        let doom = state.collectives.doomed.remove(&id);
        if outcome.is_ok() && doom.is_none() && !task.is_done() {
            return state.collectives.tasks.push_back((id, task));
        }
        state.postponing(|state| state.collectives.runs[id as usize].resume(*task));
        let run = &mut state.collectives.runs[id as usize];
        run.stage = Stage::Waiting(None);
        let rank = run.roster.rank();
        match (doom, outcome) {
            (Some(fault), _) => state.fail_run(id, fault),
            (None, Err(detail)) => {
                state.raise(id, Fault { kind: FaultKind::Panicked, rank, detail })
            }
            (None, Ok(())) => state.advance_run(id),
        }
        state.flush();
    }
}
