//! The steps of a schedule, on real memory.
//!
//! A step that has to wait, or to have a copy made first, changes nothing that it would not find
//! again, and is tried afresh later.

use std::mem;

use rankwise_memory::{Buffer, View, copy};
use rankwise_proto::PeerId;
use rankwise_proto::collective::bundle::{self, Part};
use rankwise_proto::collective::{Combine, Register, Step};
use rankwise_transport::shared_memory::is_borrowed;
use smallvec::SmallVec;

use super::content::{Content, Home};
use super::port::{Errand, Port, Reader};
use super::run::{Cell, Receiving, Run, Stop};
use super::task::{Task, operand};
use crate::engine::body::Parcel;
use crate::engine::network::SHORTEST_LOAN;
use crate::reduce::Reducer;

/// The most bytes, of all operands together, that are copied or reduced under the engine's lock.
const UNDER_LOCK: usize = 128 << 10;
/// A longer copy is made there too, if one for every rank would come to no more than this: some 25 µs.
const COPIES_UNDER_LOCK: usize = 512 << 10;

/// What becomes of a register that is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Manner {
    Kept,
    Given,
    Lent,
}

impl Run {
    #[inline]
    pub(super) fn step(&mut self, step: &Step, port: &mut Port<'_>) -> Result<(), Stop> {
        match *step {
            Step::Send { to, register } => self.send(to, register, Manner::Kept, port),
            Step::Give { to, register } => self.send(to, register, Manner::Given, port),
            Step::Lend { to, register } => self.send(to, register, Manner::Lent, port),
            Step::Receive { from, register } => {
                self.receive(from, register, Receiving::Anything, None, port);
                Ok(())
            }
            Step::Overwrite { from, register } => self.receive_over(from, register, port),
            Step::Combine(ref combine) => self.combine(combine, port),
            _ => self.rearrange(step, port),
        }
    }

    #[inline]
    fn send(
        &mut self,
        to: usize,
        register: Register,
        manner: Manner,
        port: &mut Port<'_>,
    ) -> Result<(), Stop> {
        let (peer, envelope) = (self.roster.peer(to), self.envelope);
        let content =
            if manner == Manner::Kept { self.arrive(register)? } else { self.settle(register)? };
        if content.len() >= SHORTEST_LOAN || !port.try_send(peer, envelope, content.bytes()) {
            let (view, register) = self.view_to_send(to, register, manner, port)?;
            let mut parcel = Parcel::View(view);
            if !port.try_lend(peer, envelope, &mut parcel) {
                let errand = Errand::Run(self.id, register.map(|register| register as u32));
                let token = port.send(errand, peer, envelope, parcel);
                self.note_transfer(token, register);
            }
        }
        if manner == Manner::Given {
            port.discard(mem::take(self.content(register)));
        }
        Ok(())
    }

    /// What to hand to the link, and the register that must wait for the send, if one must.
    fn view_to_send(
        &mut self,
        to: usize,
        register: Register,
        manner: Manner,
        port: &mut Port<'_>,
    ) -> Result<(View<u8>, Option<Register>), Stop> {
        let is_near = self.roster.layout().share_host(self.roster.rank(), to);
        let cell = &self.scratch.cells[register];
        let by_courier =
            !cell.is_shared && self.uses_courier(cell.content.len(), self.roster.peer(to), port);
        let is_buffer = cell.home.is_some() || matches!(cell.content, Content::Buffer(_));
        let needs_copy = match manner {
            _ if cell.content.len() < SHORTEST_LOAN => manner != Manner::Given,
            _ if !is_near => false,
            _ if by_courier => true,
            // A reader on this host does not say when it has finished, so it cannot have a buffer.
            Manner::Kept if is_buffer => true,
            Manner::Lent => !(is_buffer && is_in_arena(&cell.content, port)),
            Manner::Kept => !is_in_arena(&cell.content, port),
            Manner::Given => !is_in_arena(&cell.content, port) && !is_a_loan(&cell.content),
        };
        if needs_copy {
            let reader = match (is_near, by_courier) {
                (true, true) => Reader::Only(self.roster.peer(to)),
                (true, false) => Reader::OnHost,
                (false, _) => Reader::Here,
            };
            return Ok((self.duplicate(register, reader, port)?.into_view(), None));
        }

        let cell = &mut self.scratch.cells[register];
        let view = match mem::take(&mut cell.content) {
            Content::Buffer(buffer) if manner != Manner::Given => {
                let (home, view) = Home::leave(buffer);
                cell.home = Some(home);
                view
            }
            content => content.into_view(),
        };
        cell.content = match manner {
            Manner::Given => Content::Empty,
            Manner::Lent => Content::Elsewhere(view.len()),
            Manner::Kept => Content::View(view.clone()),
        };
        Ok((view, cell.home.is_some().then_some(register)))
    }

    #[inline]
    fn note_transfer(&mut self, token: u32, register: Option<Register>) {
        self.scratch.tokens.push(token);
        self.transfers += 1;
        if let Some(register) = register {
            self.scratch.cells[register].transfers += 1;
        }
    }

    #[inline]
    fn receive(
        &mut self,
        from: usize,
        register: Register,
        receiving: Receiving,
        buffer: Option<Buffer<u8>>,
        port: &mut Port<'_>,
    ) {
        self.scratch.cells[register].receiving = Some(receiving);
        self.post_receive(self.roster.peer(from), register, buffer, port);
    }

    /// Posts the receive of a register that is receiving.
    #[inline]
    pub(super) fn post_receive(
        &mut self,
        peer: PeerId,
        register: Register,
        buffer: Option<Buffer<u8>>,
        port: &mut Port<'_>,
    ) {
        let errand = Errand::Run(self.id, Some(register as u32));
        let token = port.receive(errand, peer, self.envelope, buffer);
        self.note_transfer(token, Some(register));
    }

    fn receive_over(
        &mut self,
        from: usize,
        register: Register,
        port: &mut Port<'_>,
    ) -> Result<(), Stop> {
        let is_near = self.roster.layout().share_host(self.roster.rank(), from);
        let content = match self.content(register) {
            lent @ Content::Elsewhere(_) => lent,
            _ => self.settle(register)?,
        };
        let length = content.len();
        let buffer = match content {
            Content::Buffer(buffer) if !is_near && length >= SHORTEST_LOAN => {
                Some(mem::take(buffer))
            }
            _ => None,
        };
        self.receive(from, register, Receiving::Over(length), buffer, port);
        Ok(())
    }

    /// A copy of a register. If it is long, the first call has it made and the second returns it.
    fn duplicate(
        &mut self,
        register: Register,
        reader: Reader,
        port: &mut Port<'_>,
    ) -> Result<Content, Stop> {
        let spare = self.spare();
        if !matches!(self.content(spare), Content::Empty) {
            return Ok(mem::take(self.content(spare)));
        }
        let length = self.content(register).len();
        if length < SHORTEST_LOAN {
            return Ok(Content::copy(self.content(register).bytes()));
        }
        let mut copy =
            port.allocate(length, reader).map_err(|why| Stop::Failed(self.refusal(why)))?;
        if 2 * length <= UNDER_LOCK || length * self.roster.size() <= COPIES_UNDER_LOCK {
            copy::over(&mut copy, self.content(register).bytes());
            return Ok(Content::Buffer(copy));
        }
        let original = mem::take(self.content(register));
        Err(self.copy_task((register, original), (spare, Content::Buffer(copy))))
    }

    #[inline]
    fn combine(
        &mut self,
        combine @ Combine { terms, last }: &Combine,
        port: &mut Port<'_>,
    ) -> Result<(), Stop> {
        let mut length = None;
        for term in terms {
            let content = if term.written {
                self.settle(term.register)?
            } else {
                self.arrive(term.register)?
            };
            if *length.get_or_insert(content.len()) != content.len() {
                return Err(Stop::Failed(self.other_length()));
            }
            if term.written && !content.try_to_own() {
                let copy = self.duplicate(term.register, self.reader(), port)?;
                port.discard(mem::replace(self.content(term.register), copy));
            }
        }
        let (Some(reducer), Some(length @ 1..)) = (&self.reducer, length) else { return Ok(()) };

        if try_to_combine(&mut self.scratch.cells, combine, reducer, length) {
            return Ok(());
        }
        let cells = &mut self.scratch.cells;
        let operands =
            terms.iter().map(|&term| (term, mem::take(&mut cells[term.register].content)));
        let (reducer, element_size) = (Some(reducer.clone()), self.element_size);
        self.next += 1;
        Err(Stop::Working(Box::new(Task {
            operands: operands.collect(),
            reducer,
            last: *last,
            element_size,
            done: 0,
        })))
    }

    /// Who may come to read what this rank makes.
    fn reader(&self) -> Reader {
        if self.roster.layout().has_neighbours(self.roster.rank()) {
            Reader::OnHost
        } else {
            Reader::Here
        }
    }

    /// Takes a step that neither sends, receives nor reduces.
    fn rearrange(&mut self, step: &Step, port: &mut Port<'_>) -> Result<(), Stop> {
        match *step {
            Step::Allocate { register, bytes: 0 } => *self.content(register) = Content::copy(&[]),
            Step::Allocate { register, bytes } => {
                let buffer = port.allocate(bytes, self.reader());
                *self.content(register) =
                    Content::Buffer(buffer.map_err(|why| Stop::Failed(self.refusal(why)))?);
            }
            Step::Share { from, into } => self.share(from, into, port)?,
            Step::Copy { from, into } => self.copy(from, into, port)?,
            Step::Move { from, into } => *self.content(into) = mem::take(self.settle(from)?),
            Step::Split { register, at, tail } => {
                *self.content(tail) = self.settle(register)?.split_off(at)
            }
            Step::Join { register, tail } => {
                self.settle(register)?;
                let tail = mem::take(self.settle(tail)?);
                if !self.content(register).join(tail) {
                    return Err(Stop::Failed(
                        self.refusal("the pieces of its buffer do not fit together"),
                    ));
                }
            }
            Step::Pack { ref parts, limit, into } => {
                for &part in parts {
                    self.arrive(part)?;
                }
                let part = |&register: &Register| match &self.scratch.cells[register].content {
                    Content::Elsewhere(length) => Part::Elsewhere(*length),
                    content => Part::Here(content.bytes()),
                };
                *self.content(into) =
                    Content::View(bundle::pack(parts.iter().map(part), limit).into());
            }
            Step::Unpack { from, ref parts } => {
                let bundle = mem::take(self.settle(from)?).into_view();
                let found = bundle::unpack(&bundle, parts.len())
                    .ok_or_else(|| Stop::Failed(self.other_length()))?;
                for (&register, part) in parts.iter().zip(found) {
                    *self.content(register) = match part {
                        Part::Here(range) => Content::View(bundle.slice(range)),
                        Part::Elsewhere(length) => Content::Elsewhere(length),
                    };
                }
            }
            Step::Clear(register) => {
                self.arrive(register)?;
                let cell = &mut self.scratch.cells[register];
                (cell.content, cell.home) = (Content::Empty, None);
            }
            _ => unreachable!("{step:?} does more than rearrange"),
        }
        Ok(())
    }

    fn share(&mut self, from: Register, into: Register, port: &mut Port<'_>) -> Result<(), Stop> {
        let has_neighbours = self.reader() == Reader::OnHost;
        self.scratch.cells[into].is_shared = true;
        let content = if from == into { self.settle(from)? } else { self.arrive(from)? };
        let is_fit = content.len() < SHORTEST_LOAN || !has_neighbours || is_in_arena(content, port);
        let shared = match content {
            Content::Inline(..) | Content::Heap(_) if is_fit && from == into => return Ok(()),
            _ if is_fit && from == into => mem::take(content),
            _ => self.duplicate(from, Reader::OnHost, port)?,
        };
        let shared = if let Content::Buffer(buffer) = shared {
            Content::View(buffer.freeze())
        } else {
            shared
        };
        port.discard(mem::replace(self.content(into), shared));
        Ok(())
    }

    fn copy(&mut self, from: Register, into: Register, port: &mut Port<'_>) -> Result<(), Stop> {
        let length = self.arrive(from)?.len();
        let target = self.settle(into)?;
        if matches!(target, Content::Empty) || !target.try_to_own() {
            let copy = self.duplicate(from, self.reader(), port)?;
            port.discard(mem::replace(self.content(into), copy));
            return Ok(());
        }
        if target.len() != length {
            return Err(Stop::Failed(self.other_length()));
        }
        let (source, target) = (mem::take(self.content(from)), mem::take(self.content(into)));
        self.next += 1;
        Err(self.copy_task((from, source), (into, target)))
    }
}

/// Reduces terms of `length` bytes each if that can be done under the lock, and returns whether it could.
pub(super) fn try_to_combine(
    cells: &mut [Cell],
    Combine { terms, last }: &Combine,
    reducer: &Reducer,
    length: usize,
) -> bool {
    if reducer.is_custom() || length * terms.len() > UNDER_LOCK {
        return false;
    }
    if let [left, right] = &**terms {
        let [one, other] =
            cells.get_disjoint_mut([left.register, right.register]).expect("terms differ");
        let (one, other) = (&mut one.content, &mut other.content);
        reducer
            .apply(&mut [operand(left, one, 0..length), operand(right, other, 0..length)], *last);
        return true;
    }
    let mut taken: SmallVec<[_; 16]> =
        terms.iter().map(|term| mem::take(&mut cells[term.register].content)).collect();
    let operands = terms.iter().zip(&mut taken).map(|(term, it)| operand(term, it, 0..length));
    reducer.apply(&mut operands.collect::<SmallVec<[_; 16]>>(), *last);
    for (term, content) in terms.iter().zip(taken) {
        cells[term.register].content = content;
    }
    true
}

/// Whether this rank's peers on its host can map the bytes.
fn is_in_arena(content: &Content, port: &Port<'_>) -> bool {
    port.shared.arena().offset_of(content.bytes()).is_some()
}

/// Whether the bytes are a peer's, and so can go back to it by reference.
fn is_a_loan(content: &Content) -> bool {
    match content {
        Content::Buffer(buffer) => buffer.allocation(),
        Content::View(view) => view.allocation(),
        _ => None,
    }
    .is_some_and(|allocation| is_borrowed(&**allocation))
}
