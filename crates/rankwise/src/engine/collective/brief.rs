//! The short cut for a collective of short data.
//!
//! Such a collective takes little longer than a cache line takes from one core to another, so the
//! bookkeeping of a run would be most of its time. One at a time does without. It follows the same
//! schedule and sends the same messages, but posts no receive: what it waits for is picked out of the
//! frames before matching. At anything unusual it becomes a run after all, from the step it is at.

use std::mem;
use std::sync::Arc;

use rankwise_proto::collective::{Register, Schedule, Step};
use rankwise_proto::endpoint::{Endpoint, Token};
use rankwise_proto::frame::{Envelope, Header};
use rankwise_proto::{Pattern, PeerId};

use super::content::Content;
use super::port::Port;
use super::run::{Cell, Receiving, Run, Scratch};
use super::steps::try_to_combine;
use super::{Collectives, Delivery, Launch, Order, Roster, channel, watching};
use crate::engine::body::{Body, Stored};
use crate::engine::network::SHORTEST_LOAN;
use crate::engine::slots::{Operation, Outcome, Slots};
use crate::engine::state::{Phase, State};
use crate::engine::{Engine, Locked};
use crate::observe;
use crate::reduce::Reducer;

/// The most messages that it waits for at once, since each frame is compared with all of them.
const MOST_AWAITED: usize = 16;
/// The most registers of a schedule that is worth starting this way.
const MOST_REGISTERS: usize = 64;
/// For how many different calls a plan is kept at hand.
const KEPT_PLANS: usize = 32;

/// The place for the one collective that takes the short cut.
#[derive(Default)]
pub(in crate::engine) struct Brief {
    flight: Option<Flight>,
    /// The registers, which are empty between flights.
    scratch: Scratch,
    /// Whose message each register that is receiving waits for. No peer is here twice.
    awaited: Vec<(PeerId, Register)>,
    /// What recent calls have needed, which can be read with no further lock or count.
    plans: Vec<Plan>,
    /// The plan that was used last.
    latest: usize,
    /// Whether a message has come since the last step.
    pub(super) is_due: bool,
    /// Whether one has come that only a run can deal with.
    is_spoiled: bool,
}

struct Plan {
    roster: Arc<Roster>,
    order: Order,
    signature: u64,
    schedule: Arc<Schedule>,
}

struct Flight {
    request: Token,
    next: usize,
    envelope: Envelope,
    bytes: usize,
}

/// Why a flight stops before its end.
enum Halt {
    Waiting,
    /// Its next step is for a run.
    Unusual,
}

impl Brief {
    /// Takes a frame if it is one of those awaited, and returns whether it did.
    #[inline(always)]
    pub(in crate::engine) fn intercept(
        &mut self,
        (endpoint, slots): (&mut Endpoint<Slots>, &mut Slots),
        peer: PeerId,
        header: &Header,
        body: Option<&[u8]>,
    ) -> bool {
        let Some(flight) = &self.flight else { return false };
        if channel(header.envelope) != channel(flight.envelope) || self.is_spoiled {
            return false;
        }
        let Some(place) = self.awaited.iter().position(|&(awaited, _)| awaited == peer) else {
            return false;
        };
        self.is_due = true;
        let cell = &mut self.scratch.cells[self.awaited[place].1];
        match body.filter(|body| header.envelope == flight.envelope && takes(cell, body.len())) {
            Some(body) if endpoint.absorb(peer, header, body.len()) => {
                slots.watch.count_received(body.len());
                cell.content.assign(body);
                cell.receiving = None;
                self.awaited.swap_remove(place);
                true
            }
            _ => {
                self.is_spoiled = true;
                false
            }
        }
    }

    /// Its request, what it is, and the peers that it waits for.
    pub(super) fn describe(&self) -> Option<(Token, observe::Operation, Vec<usize>)> {
        let Flight { request, envelope, bytes, .. } = self.flight.as_ref()?;
        let call = &self.plans[self.latest].order.call;
        let waits_for = self.awaited.iter().map(|(peer, _)| peer.index()).collect();
        Some((*request, watching::describe(call, *envelope, false, *bytes), waits_for))
    }

    pub(super) fn envelope(&self) -> Option<Envelope> {
        Some(self.flight.as_ref()?.envelope)
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.flight.is_none()
    }

    /// Makes the plan for a collective the latest, and returns whether it is at hand.
    #[inline]
    fn find_plan(&mut self, roster: &Arc<Roster>, order: &Order) -> bool {
        // Plans mostly come round in the order in which they were made.
        let suits = |&place: &usize| {
            let plan = &self.plans[place];
            Arc::ptr_eq(&plan.roster, roster) && plan.order.call == order.call
        };
        let place = (self.latest..self.plans.len()).chain(0..self.latest).find(suits);
        place.map(|place| self.latest = place).is_some()
    }

    /// Keeps a plan as the latest. The one that it may replace was not used last.
    fn keep_plan(&mut self, plan: Plan) {
        if self.plans.len() < KEPT_PLANS {
            self.latest = self.plans.len();
            self.plans.push(plan);
        } else {
            self.latest = (self.latest + 1) % KEPT_PLANS;
            self.plans[self.latest] = plan;
        }
    }

    /// Takes steps until the collective is over, or one cannot be taken.
    #[inline]
    fn advance(&mut self, port: &mut Port<'_>) -> Result<(), Halt> {
        let Self {
            flight: Some(flight), scratch, awaited, plans, latest, is_spoiled: false, ..
        } = self
        else {
            return Err(Halt::Unusual);
        };
        let Plan { roster, order, schedule, .. } = &plans[*latest];
        let cells = &mut scratch.cells[..];
        for step in &schedule.steps[flight.next..] {
            match *step {
                Step::Send { to, register } | Step::Give { to, register } => {
                    let content = arrived(cells, register)?;
                    if !port.try_send(roster.peer(to), flight.envelope, content.bytes()) {
                        return Err(Halt::Unusual);
                    }
                    if let Step::Give { .. } = step {
                        content.clear();
                    }
                }
                Step::Receive { from, register } | Step::Overwrite { from, register } => {
                    let (peer, length) = (roster.peer(from), arrived(cells, register)?.len());
                    let is_over = matches!(step, Step::Overwrite { .. });
                    let receiving =
                        if is_over { Receiving::Over(length) } else { Receiving::Anything };
                    if awaited.len() == MOST_AWAITED || awaited.iter().any(|it| it.0 == peer) {
                        return Err(Halt::Unusual);
                    }
                    let cell = &mut cells[register];
                    cell.receiving = Some(receiving);
                    match take_early(port, peer, flight.envelope, cell) {
                        Ok(()) => cell.receiving = None,
                        Err(Halt::Waiting) => awaited.push((peer, register)),
                        Err(Halt::Unusual) => {
                            cell.receiving = None;
                            return Err(Halt::Unusual);
                        }
                    }
                }
                Step::Combine(ref combine) => {
                    let length = arrived(cells, combine.terms[0].register)?.len();
                    for term in &combine.terms[1..] {
                        if arrived(cells, term.register)?.len() != length {
                            return Err(Halt::Unusual);
                        }
                    }
                    if let (Some(reducer), 1..) = (&order.reducer, length)
                        && !try_to_combine(cells, combine, reducer, length)
                    {
                        return Err(Halt::Unusual);
                    }
                }
                Step::Share { from, into } if from == into => drop(arrived(cells, from)?),
                Step::Share { from, into } | Step::Copy { from, into } => {
                    let copy = Content::copy(arrived(cells, from)?.bytes());
                    match arrived(cells, into)? {
                        Content::Empty => cells[into].content = copy,
                        target if target.len() == copy.len() => *target = copy,
                        _ => return Err(Halt::Unusual),
                    }
                }
                Step::Move { from, into } => {
                    cells[into].content = mem::take(arrived(cells, from)?);
                }
                Step::Clear(register) => arrived(cells, register)?.clear(),
                _ => return Err(Halt::Unusual),
            }
            flight.next += 1;
        }
        if awaited.is_empty() { Ok(()) } else { Err(Halt::Waiting) }
    }
}

/// It is kept out of line, or the compiler would merge it with the case that `end_brief` writes out.
#[inline(never)]
fn finish(slots: &mut Slots, request: Token, delivery: Delivery) {
    slots.finish(request, Outcome::Collective(delivery));
}

/// A register that is not waiting for a message.
#[inline]
fn arrived(cells: &mut [Cell], register: Register) -> Result<&mut Content, Halt> {
    let cell = &mut cells[register];
    if cell.receiving.is_some() { Err(Halt::Waiting) } else { Ok(&mut cell.content) }
}

/// Whether a message of `length` bytes is short, and what a register that is receiving expects.
#[inline]
fn takes(cell: &Cell, length: usize) -> bool {
    length < SHORTEST_LOAN && !matches!(cell.receiving, Some(Receiving::Over(it)) if it != length)
}

/// Fills a register that is receiving with a message that came before its step.
#[inline]
fn take_early(
    port: &mut Port<'_>,
    peer: PeerId,
    envelope: Envelope,
    cell: &mut Cell,
) -> Result<(), Halt> {
    let pattern =
        Pattern { context: envelope.context, source: Some(peer), tag: Some(envelope.tag) };
    let Some(arrival) = port.endpoint.peek(pattern) else {
        let is_gone = port.endpoint.departure(peer).is_some();
        return Err(if is_gone { Halt::Unusual } else { Halt::Waiting });
    };
    if arrival.envelope != envelope || !takes(cell, arrival.length) {
        return Err(Halt::Unusual);
    }
    let body = port.endpoint.take_whole(pattern).ok_or(Halt::Unusual)?;
    port.slots.watch.count_received(arrival.length);
    // The registers hold nothing of a pool's, so that they can be emptied under the lock.
    match body {
        Body::Stored(Stored::Heap(bytes)) => cell.content = Content::Heap(bytes),
        Body::Stored(stored) => cell.content.assign(stored.bytes(arrival.length)),
        pooled => {
            cell.content.assign(pooled.bytes(arrival.length));
            port.slots.afterwards.discard(pooled);
        }
    }
    Ok(())
}

impl Engine {
    /// Starts a collective in call order by the short cut, unless that is taken, closed, or not for the likes of it.
    pub(crate) fn start_brief(
        &self,
        roster: &Arc<Roster>,
        order: &Order,
        inputs: &[&[u8]],
    ) -> Option<Token> {
        if inputs.iter().any(|input| input.len() >= SHORTEST_LOAN)
            || order.reducer.as_ref().is_some_and(Reducer::is_custom)
            || self.monitor.follows_collectives()
        {
            return None;
        }
        let mut locked = self.lock();
        let brief = &mut locked.collectives.brief;
        if !brief.is_idle() || !brief.find_plan(roster, order) && !locked.plan_brief(roster, order)
        {
            return None;
        }
        let state = &mut *locked;
        if state.phase != Phase::Running || !state.is_sound(roster, roster.next_channel()) {
            return None;
        }
        let Brief { flight, scratch, plans, latest, .. } = &mut state.collectives.brief;
        let Plan { signature, schedule, .. } = &plans[*latest];
        if schedule.has_sequel() || schedule.registers > MOST_REGISTERS {
            return None;
        }
        if scratch.cells.len() < schedule.registers {
            scratch.cells.resize_with(schedule.registers, Cell::default);
        }
        let mut bytes = 0;
        for (cell, input) in scratch.cells[schedule.inputs.clone()].iter_mut().zip(inputs) {
            bytes += input.len();
            cell.content.assign(input);
        }
        let (context, tag) = roster.draw_channel();
        let envelope = Envelope { context, tag, element: *signature };
        let request = state.slots.open(Operation::Collective { run: u32::MAX });
        *flight = Some(Flight { request, next: 0, envelope, bytes });
        roster.add_user(false);
        state.attend_to_brief();
        state.run_errands();
        locked.settle();
        Some(request)
    }
}

impl Locked<'_> {
    /// Makes a plan if the call has a proper root, and returns whether the short cut can be taken after that.
    #[cold]
    fn plan_brief(&mut self, roster: &Arc<Roster>, order: &Order) -> bool {
        if order.call.root >= roster.size() {
            return false;
        }
        let directory = &self.engine.directory;
        let schedule = self.unlocked(|| roster.schedule(order.shape(false), directory));
        self.collectives.enlist(roster);
        let brief = &mut self.collectives.brief;
        if brief.is_idle() {
            let (roster, signature) = (Arc::clone(roster), order.call.signature().0);
            brief.keep_plan(Plan { roster, order: order.clone(), signature, schedule });
        }
        brief.is_idle()
    }
}

impl State {
    /// Takes the collective as far as it can go.
    pub(super) fn attend_to_brief(&mut self) {
        let Self { endpoint, slots, network, pace, crowd, collectives, .. } = self;
        let Collectives { brief, shared, couriers, .. } = collectives;
        brief.is_due = false;
        network.begin_batch();
        let outcome =
            brief.advance(&mut Port { endpoint, slots, network, pace, shared, couriers, crowd });
        network.end_batch();
        match outcome {
            Ok(()) => self.end_brief(),
            Err(Halt::Waiting) => {}
            Err(Halt::Unusual) => self.promote(),
        }
    }

    #[inline]
    fn end_brief(&mut self) {
        let Brief { flight, scratch, plans, latest, .. } = &mut self.collectives.brief;
        let (Some(Flight { request, .. }), Plan { roster, schedule, .. }) =
            (flight.as_ref(), &plans[*latest])
        else {
            return;
        };
        // The commonest case is written out, so that its outcome is made in the slot and not copied there.
        match scratch.cells[schedule.outputs.clone()] {
            [Cell { content: Content::Inline([a, b, c, d], length), .. }] => {
                let content = Content::Inline([a, b, c, d], length);
                self.slots.finish(*request, Outcome::Collective(Delivery::One(content)));
            }
            _ => finish(&mut self.slots, *request, scratch.deliver(schedule.outputs.clone())),
        }
        *flight = None;
        for cell in &mut scratch.cells[..schedule.registers] {
            cell.content.clear();
        }
        if roster.remove_user() {
            let context = roster.context();
            self.close_collective_lanes(context);
        }
    }

    /// Makes a run of the collective that is taking the short cut, if one is.
    pub(in crate::engine) fn promote(&mut self) {
        let brief = &mut self.collectives.brief;
        (brief.is_due, brief.is_spoiled) = (false, false);
        let Some(Flight { request, next, envelope, bytes }) = brief.flight.take() else { return };
        let Plan { roster, order, schedule, .. } = &brief.plans[brief.latest];
        let (roster, order, schedule) = (Arc::clone(roster), order.clone(), Arc::clone(schedule));
        let launch = Launch { roster, envelope, is_keyed: false, order, bytes, schedule };
        let spare = self.collectives.scratch.pop().unwrap_or_default();
        let (scratch, mut awaited) =
            (mem::replace(&mut brief.scratch, spare), mem::take(&mut brief.awaited));

        let entry = self.collectives.runs.vacant_entry();
        let id = entry.key() as u32;
        entry.insert(Run::new(id, request, launch, &mut [], scratch));
        self.slots.get(request).operation = Operation::Collective { run: id };
        let (run, mut port) = self.run_and_port(id);
        run.next = next;
        for (peer, register) in awaited.drain(..) {
            run.post_receive(peer, register, None, &mut port);
        }
        self.collectives.brief.awaited = awaited;
        self.advance_run(id);
    }
}
