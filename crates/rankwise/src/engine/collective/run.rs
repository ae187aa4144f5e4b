//! One collective in flight: its schedule, its registers, and how far it has come.

use std::mem;
use std::sync::Arc;

use rankwise_memory::{Buffer, copy};
use rankwise_proto::PeerId;
use rankwise_proto::collective::{Call, Fault, FaultKind, Register, Schedule, Signature, Term};
use rankwise_proto::endpoint::{Failure, Token};
use rankwise_proto::frame::Envelope;
use smallvec::smallvec;

use super::Roster;
use super::content::{Content, Home};
use super::couriers::Couriers;
use super::port::Port;
use super::task::Task;
use super::{Delivery, Launch, Order};
use crate::engine::body::{Body, Sink, Stored};
use crate::engine::held::Held;
use crate::engine::network::SHORTEST_LOAN;
use crate::engine::slots::Outcome;
use crate::reduce::Reducer;

/// Why a run stops before its end.
pub(super) enum Stop {
    /// It needs the transfers of this register to end, or with `None`, all of them.
    Waiting(Option<Register>),
    /// It needs this done first.
    Working(Box<Task>),
    Failed(Box<Fault>),
}

#[derive(Default)]
pub(super) struct Cell {
    pub(super) content: Content,
    /// The sends and receives that use it.
    pub(super) transfers: u32,
    pub(super) receiving: Option<Receiving>,
    /// Set while the content is really a buffer, of which views are out.
    pub(super) home: Option<Home>,
    /// Whether several ranks of this host are to read it.
    pub(super) is_shared: bool,
    /// A message that has yet to be copied over the content.
    pub(super) incoming: Option<Box<Content>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Receiving {
    Anything,
    /// Exactly this many bytes, over what the register holds.
    Over(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Behind an earlier collective with its key.
    Queued,
    Waiting(Option<Register>),
    /// Its task is in the queue, or with a thread.
    Working,
}

/// The parts of a run that are kept for the next, so that starting one allocates nothing.
#[derive(Default)]
pub(super) struct Scratch {
    /// The schedule's registers, and then one in which to make copies.
    pub(super) cells: Vec<Cell>,
    /// Every send and receive that was posted. Those that have ended may be others' by now.
    pub(super) tokens: Vec<Token>,
}

impl Scratch {
    /// Takes the result out of its registers.
    #[inline]
    pub(super) fn deliver(&mut self, outputs: std::ops::Range<Register>) -> Delivery {
        match &mut self.cells[outputs] {
            [] => Delivery::Nothing,
            [only] => Delivery::One(mem::take(&mut only.content)),
            all => {
                Delivery::Each(all.iter_mut().map(|cell| mem::take(&mut cell.content)).collect())
            }
        }
    }
}

pub(super) struct Run {
    pub(super) id: u32,
    /// The slot of the request.
    pub(super) request: Token,
    pub(super) roster: Arc<Roster>,
    pub(super) envelope: Envelope,
    pub(super) is_keyed: bool,
    pub(super) call: Call,
    pub(super) bytes: usize,
    pub(super) element_size: usize,
    pub(super) reducer: Option<Reducer>,
    pub(super) schedule: Arc<Schedule>,
    pub(super) next: usize,
    pub(super) stage: Stage,
    pub(super) scratch: Scratch,
    /// The sends and receives that have not ended.
    pub(super) transfers: usize,
    /// The addresses of a buffer that is to be handed back on failure too.
    pub(super) caller_buffer: std::ops::Range<usize>,
}

impl Run {
    pub(super) fn new(
        id: u32,
        request: Token,
        launch: Launch,
        inputs: &mut [Content],
        mut scratch: Scratch,
    ) -> Self {
        let Launch { roster, envelope, is_keyed, order, bytes, schedule } = launch;
        let Order { call, element_size, reducer } = order;
        scratch.cells.resize_with(schedule.registers + 1, Cell::default);
        let mut caller_buffer = 0..0;
        for (cell, input) in scratch.cells[schedule.inputs.clone()].iter_mut().zip(inputs) {
            if let Content::Buffer(buffer) = input {
                caller_buffer = buffer.as_ptr().addr()..buffer.as_ptr().addr() + buffer.len();
            }
            cell.content = mem::take(input);
        }
        let stage = Stage::Queued;
        Self {
            id,
            request,
            roster,
            envelope,
            is_keyed,
            call,
            bytes,
            element_size,
            reducer,
            schedule,
            next: 0,
            stage,
            scratch,
            transfers: 0,
            caller_buffer,
        }
    }

    /// Takes steps until one must wait, or the collective is over.
    pub(super) fn advance(&mut self, port: &mut Port<'_>) -> Result<Delivery, Stop> {
        loop {
            let schedule = Arc::clone(&self.schedule);
            while let Some(step) = schedule.steps.get(self.next) {
                self.step(step, port)?;
                self.next += 1;
            }
            let cells = &mut self.scratch.cells;
            if !schedule.has_sequel() {
                break;
            }
            let length = |register: Register| cells[register].content.len();
            let sequel = schedule.sequel(self.roster.layout(), self.roster.rank(), &length);
            self.schedule = Arc::new(sequel.expect("it has a sequel"));
            cells.resize_with(self.schedule.registers + 1, Cell::default);
            self.next = 0;
        }
        if self.transfers > 0 {
            return Err(Stop::Waiting(None));
        }
        for register in self.schedule.outputs.clone() {
            self.settle(register)?;
        }
        Ok(self.scratch.deliver(self.schedule.outputs.clone()))
    }

    #[inline]
    pub(super) fn content(&mut self, register: Register) -> &mut Content {
        &mut self.scratch.cells[register].content
    }

    /// The register in which a step can have a copy made, which it finds there when it is retried.
    pub(super) fn spare(&self) -> Register {
        self.scratch.cells.len() - 1
    }

    /// Waits until a register can be read.
    #[inline]
    pub(super) fn arrive(&mut self, register: Register) -> Result<&mut Content, Stop> {
        let cell = &mut self.scratch.cells[register];
        if cell.receiving.is_some() {
            return Err(Stop::Waiting(Some(register)));
        }
        if let Some(incoming) = cell.incoming.take() {
            let spare = self.spare();
            let (from, into) = (*incoming, mem::take(self.content(register)));
            return Err(self.copy_task((spare, from), (register, into)));
        }
        Ok(self.content(register))
    }

    /// Waits until nothing else uses a register.
    #[inline]
    pub(super) fn settle(&mut self, register: Register) -> Result<&mut Content, Stop> {
        self.arrive(register)?;
        let cell = &self.scratch.cells[register];
        if cell.transfers > 0 {
            return Err(Stop::Waiting(Some(register)));
        }
        if cell.home.is_some() {
            self.thaw(register).map_err(Stop::Failed)?;
        }
        Ok(self.content(register))
    }

    /// Takes back a buffer of which views were out.
    fn thaw(&mut self, register: Register) -> Result<(), Box<Fault>> {
        let cell = &mut self.scratch.cells[register];
        let Some(home) = cell.home.take() else { return Ok(()) };
        cell.content = Content::Empty;
        let buffer = home.come_back().ok_or_else(|| self.refusal("a peer has kept its buffer"))?;
        *self.content(register) = Content::Buffer(buffer);
        Ok(())
    }

    /// A task that copies one content over another. Each goes to its register afterwards, except that
    /// a source in the spare one is dropped.
    pub(super) fn copy_task(&self, from: (Register, Content), into: (Register, Content)) -> Stop {
        let operand =
            |(register, content), written| (Term { register, ranks: 1, written }, content);
        let operands = smallvec![operand(from, false), operand(into, true)];
        Stop::Working(Box::new(Task {
            operands,
            reducer: None,
            last: false,
            element_size: 1,
            done: 0,
        }))
    }

    /// Puts a task's operands back.
    pub(super) fn resume(&mut self, task: Task) {
        for (term, content) in task.operands {
            if term.written || term.register != self.spare() {
                *self.content(term.register) = content;
            }
        }
    }

    /// Acts on the end of a send or a receive. `sink` is the buffer of one whose message is not in it.
    pub(super) fn on_transfer(
        &mut self,
        register: Option<Register>,
        outcome: Outcome,
        sink: Option<Held<dyn Sink>>,
        port: &mut Port<'_>,
    ) -> Result<(), Box<Fault>> {
        self.transfers -= 1;
        if let Some(register) = register {
            self.scratch.cells[register].transfers -= 1;
            if let Some(sink) = sink {
                *self.content(register) = Content::Buffer(buffer_of(sink));
            }
        }
        let (arrival, body) = match outcome {
            Outcome::Received(arrival, body) => (arrival, body),
            Outcome::Sent(parcel, outcome) => {
                // A view with a home has to be gone before its buffer is needed again.
                if register.is_none() && !parcel.as_ref().is_empty() {
                    port.slots.afterwards.discard(parcel);
                }
                return outcome.map_err(|failure| self.fault_of(failure));
            }
            Outcome::Failed(failure) => return Err(self.fault_of(failure)),
            Outcome::Probed(_) | Outcome::Collective(_) | Outcome::Agreed(_) => {
                unreachable!("a run only sends and receives")
            }
        };
        let register = register.expect("a receive has a register");
        if arrival.envelope.element != self.envelope.element {
            let (rank, theirs) = (self.roster.rank(), Signature(arrival.envelope.element));
            let detail = self.call.difference(rank, self.rank_of(arrival.source), theirs);
            return Err(Box::new(Fault { kind: FaultKind::Mismatch, rank, detail }));
        }
        match self.scratch.cells[register].receiving.take() {
            Some(Receiving::Over(length)) => self.overwrite(register, length, body, arrival.length),
            _ => {
                *self.content(register) = match body {
                    Body::Stored(Stored::View(view))
                        if self.uses_courier(view.len(), arrival.source, port) =>
                    {
                        Content::View(port.couriers.welcome(arrival.source, view))
                    }
                    body => Content::received(body, arrival.length),
                };
                Ok(())
            }
        }
    }

    /// Whether a part of this length, between two ranks of a host, travels by [courier](Couriers).
    pub(super) fn uses_courier(&self, bytes: usize, peer: PeerId, port: &Port<'_>) -> bool {
        self.reducer.is_none()
            && Couriers::suit(bytes, self.roster.size())
            && !port.crowd.shares_home(peer)
    }

    fn overwrite(
        &mut self,
        register: Register,
        length: usize,
        body: Body,
        sent: usize,
    ) -> Result<(), Box<Fault>> {
        if sent != length {
            return Err(self.other_length());
        }
        if let Body::Landed(sink) = body {
            *self.content(register) = Content::Buffer(buffer_of(sink));
            return Ok(());
        }
        let (message, cell) = (Content::received(body, sent), &self.scratch.cells[register]);
        if cell.home.as_ref().is_some_and(|home| home.address == message.bytes().as_ptr().addr()) {
            drop(message);
            return self.thaw(register);
        }
        self.thaw(register)?;
        match self.content(register).bytes_mut() {
            Some(bytes) if length < SHORTEST_LOAN => copy::over(bytes, message.bytes()),
            Some(_) => self.scratch.cells[register].incoming = Some(Box::new(message)),
            None => *self.content(register) = message,
        }
        Ok(())
    }

    /// Puts the caller's buffer together again, if no piece of it is with a peer or a transport.
    pub(super) fn salvage(&mut self, port: &mut Port<'_>) -> Option<Buffer<u8>> {
        let mut pieces = Vec::new();
        for register in 0..self.scratch.cells.len() {
            let _ = self.thaw(register);
            match mem::take(self.content(register)) {
                Content::Buffer(piece) if self.caller_buffer.contains(&piece.as_ptr().addr()) => {
                    pieces.push(piece)
                }
                other => port.discard(other),
            }
        }
        pieces.sort_by_key(|piece| piece.as_ptr());
        let mut whole = Buffer::new();
        for piece in pieces {
            whole.try_join(piece).unwrap_or_else(|apart| port.discard(Content::Buffer(apart)));
        }
        if !whole.is_empty() && whole.len() == self.caller_buffer.len() {
            return Some(whole);
        }
        port.discard(Content::Buffer(whole));
        None
    }

    fn rank_of(&self, peer: PeerId) -> usize {
        self.roster.rank_of(peer).expect("a collective deals only with members")
    }

    #[cold]
    fn fault_of(&self, failure: Failure) -> Box<Fault> {
        match failure {
            Failure::Departed(peer, departure) => {
                Box::new(Fault::departed(self.rank_of(peer), &departure))
            }
            Failure::NoRoom(bytes) | Failure::NoMemory(bytes) => {
                self.refusal(format!("there is no memory for {bytes} bytes"))
            }
            Failure::Cancelled | Failure::Revoked | Failure::Closed => {
                self.refusal("it is shutting down")
            }
            Failure::Discarded(_) | Failure::Unreadable(_) => {
                unreachable!("a collective sends nothing synchronously")
            }
        }
    }

    #[cold]
    pub(super) fn refusal(&self, reason: impl Into<String>) -> Box<Fault> {
        Box::new(Fault {
            kind: FaultKind::Refused,
            rank: self.roster.rank(),
            detail: reason.into(),
        })
    }

    /// For data that does not fit the call although its signature does.
    #[cold]
    pub(super) fn other_length(&self) -> Box<Fault> {
        let rank = self.roster.rank();
        let detail = format!("rank {rank} got data of another length than its own");
        Box::new(Fault { kind: FaultKind::Mismatch, rank, detail })
    }
}

/// The buffer that [`Port::receive`] was given.
pub(super) fn buffer_of(sink: Held<dyn Sink>) -> Buffer<u8> {
    *(sink.into_box() as Box<dyn std::any::Any>)
        .downcast()
        .expect("a collective receives into buffers")
}
