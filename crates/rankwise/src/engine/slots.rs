//! The engine's record of each request, from its posting until its result is taken.

use std::alloc::Layout;
use std::collections::{BTreeSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use rankwise_memory::postpone::Chore;
use rankwise_memory::{Block, PoolHandle, View, copy};
use rankwise_proto::agreement::{Ballot, Topic};
use rankwise_proto::endpoint::{Arrival, Detached, Failure, Owner, Token};
use rankwise_proto::frame::words_of;
use rankwise_proto::{Pattern, PeerId};
use smallvec::SmallVec;

use super::body::{Body, Parcel, Sink, Stored, Words, is_compatible};
use super::collective::{Delivery, Errand};
use super::detached::Fetchers;
use super::held::Held;
use super::pace::Waiter;
use super::report::{ShutdownReport, Undelivered};
use super::watch::{Stamp, Watch};
use crate::comm::Group;
use crate::observe::Watched;

/// A longer message that no receive has brought a buffer for is kept in the pool.
const LONGEST_ON_HEAP: usize = 1 << 10;

/// What a request waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Send {
        peer: PeerId,
        context: u64,
        tag: u64,
        length: usize,
    },
    Receive {
        pattern: Pattern,
        element: u64,
    },
    Probe {
        pattern: Pattern,
    },
    /// The end of the run with this id.
    Collective {
        run: u32,
    },
    Agreement {
        topic: Topic,
    },
    /// Nothing: it stands for a set of requests while a task waits on that set.
    Watch,
}

/// How a request ended.
pub(crate) enum Outcome {
    Sent(Parcel, Result<(), Failure>),
    Received(Arrival, Body),
    Probed(Arrival),
    Failed(Failure),
    Collective(Delivery),
    Agreed(Box<Ballot>),
}

/// What a request takes out of its slot.
pub(crate) struct Finished {
    pub(crate) outcome: Outcome,
    /// The buffer that a receive brought, unless the message has landed in it.
    pub(crate) sink: Option<Box<dyn Sink>>,
}

pub(super) struct Slot {
    is_occupied: bool,
    pub(super) operation: Operation,
    pub(super) outcome: Option<Outcome>,
    pub(super) waker: Option<Waker>,
    pub(super) waiter: Waiter,
    pub(super) sink: Option<Held<dyn Sink>>,
    /// Whether the receive's buffer is out with a message that is arriving in it.
    is_landing: bool,
    /// For a wildcard: who could send to it.
    pub(super) senders: Option<Arc<Group>>,
    /// Whether the request was dropped or abandoned, and the slot goes when it ends.
    pub(super) is_orphan: bool,
    /// For a send or a receive that is part of a collective, and has no request.
    pub(super) errand: Option<Errand>,
    pub(super) posted: Stamp,
    pub(super) watched: Option<Box<Watched>>,
}

impl Slot {
    /// Whether this is a receive whose message is of the right type, and is where it belongs.
    #[inline]
    pub(super) fn is_delivered(&self) -> bool {
        matches!(
            (&self.operation, &self.outcome, &self.sink),
            (Operation::Receive { element, .. }, Some(Outcome::Received(arrival, _)), None)
                if is_compatible(arrival.envelope.element, *element)
        )
    }

    /// Whether this is a receive with a buffer that the message belongs in.
    #[inline]
    fn has_sink_for(&self, arrival: &Arrival) -> bool {
        matches!(
            (&self.operation, &self.sink),
            (Operation::Receive { element, .. }, Some(sink))
                if is_compatible(arrival.envelope.element, *element) && arrival.length <= sink.bytes().len()
        )
    }

    #[inline]
    fn new(operation: Operation) -> Self {
        Self {
            is_occupied: false,
            operation,
            outcome: None,
            waker: None,
            waiter: Waiter::default(),
            sink: None,
            is_landing: false,
            senders: None,
            is_orphan: false,
            errand: None,
            posted: 0,
            watched: None,
        }
    }
}

/// What has to wait until the engine is unlocked, since it runs code that may call the engine.
#[derive(Default)]
pub(super) struct Afterwards {
    pub(super) wakers: SmallVec<[Waker; 2]>,
    chores: Vec<Chore>,
}

impl Afterwards {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.wakers.is_empty() && self.chores.is_empty()
    }

    /// Drops the wakers that `claim` accepts.
    #[inline]
    pub(super) fn leave_out(&mut self, claim: &mut dyn FnMut(&Waker) -> bool) {
        if !self.wakers.is_empty() {
            self.wakers.retain(|waker| !claim(waker));
        }
    }

    pub(super) fn discard(&mut self, value: impl Send + 'static) {
        self.add(move || drop(value));
    }

    pub(super) fn add(&mut self, chore: impl FnOnce() + Send + 'static) {
        self.chores.push(Box::new(chore));
    }

    #[inline]
    pub(super) fn add_all(&mut self, chores: Vec<Chore>) {
        if !chores.is_empty() {
            self.chores.extend(chores);
        }
    }

    pub(super) fn run(self) {
        self.wakers.into_iter().for_each(Waker::wake);
        for chore in self.chores {
            // The panic hook has reported it, and it is no business of whoever happens to drive.
            let _ = catch_unwind(AssertUnwindSafe(chore));
        }
    }
}

pub(super) struct Slots {
    /// The abandoned receives that are pending, each after its context.
    pub(super) abandoned: BTreeSet<(u64, Token)>,
    /// Slots are large, so they are reused where they lie. A vacant one holds nothing.
    slots: Vec<Slot>,
    vacant: Vec<Token>,
    /// About how many requests have ended with no waker to tell, and have not been taken.
    pub(super) unseen: usize,
    pub(super) afterwards: Afterwards,
    /// Where long messages are kept when no receive has brought a buffer.
    pub(super) pool: PoolHandle,
    /// The slots with errands that have ended.
    pub(super) errands: VecDeque<Token>,
    pub(super) report: ShutdownReport,
    /// Whether the shutdown's deadline has passed.
    pub(super) is_overdue: bool,
    /// The exit code with which a peer has ended the job.
    pub(super) abort: Option<i32>,
    pub(super) watch: Watch,
    pub(super) fetchers: Fetchers,
}

impl Slots {
    pub(super) fn new(pool: PoolHandle) -> Self {
        Self {
            abandoned: BTreeSet::new(),
            slots: Vec::new(),
            vacant: Vec::new(),
            unseen: 0,
            afterwards: Afterwards::default(),
            pool,
            errands: VecDeque::new(),
            report: ShutdownReport::default(),
            is_overdue: false,
            abort: None,
            watch: Watch::default(),
            fetchers: Fetchers::default(),
        }
    }

    /// Takes a slot that holds nothing but its operation.
    #[inline(always)]
    pub(super) fn open(&mut self, operation: Operation) -> Token {
        let token = self.vacant.pop().unwrap_or_else(|| self.grow());
        let slot = &mut self.slots[token as usize];
        (slot.is_occupied, slot.operation, slot.posted) = (true, operation, self.watch.clock);
        token
    }

    #[cold]
    fn grow(&mut self) -> Token {
        self.slots.push(Slot::new(Operation::Watch));
        self.slots.len() as Token - 1
    }

    /// Frees the slot of a request that has ended and waits no longer, and returns its outcome and its buffer.
    #[inline(always)]
    pub(super) fn vacate(&mut self, token: Token) -> Finished {
        self.vacant.push(token);
        self.unseen = self.unseen.saturating_sub(1);
        let slot = &mut self.slots[token as usize];
        debug_assert!(!slot.waiter.is_listed(), "a request leaves the pace before its slot");
        (slot.is_occupied, slot.is_landing, slot.senders) = (false, false, None);
        let outcome = slot.outcome.take().expect("only a request that has ended is taken");
        Finished { outcome, sink: slot.sink.take().map(Held::into_box) }
    }

    /// Like [`vacate`](Self::vacate), for an outcome that owns nothing and a request with no buffer.
    #[inline(always)]
    pub(super) fn vacate_plain(&mut self, token: Token) {
        // This spares the code to drop them.
        std::mem::forget(self.vacate(token));
    }

    #[inline]
    pub(super) fn remove(&mut self, token: Token) -> Slot {
        self.vacant.push(token);
        std::mem::replace(&mut self.slots[token as usize], Slot::new(Operation::Watch))
    }

    #[inline]
    pub(super) fn get(&mut self, token: Token) -> &mut Slot {
        &mut self.slots[token as usize]
    }

    pub(super) fn find(&mut self, token: Token) -> Option<&mut Slot> {
        self.slots.get_mut(token as usize).filter(|slot| slot.is_occupied)
    }

    pub(super) fn find_ref(&self, token: Token) -> Option<&Slot> {
        self.slots.get(token as usize).filter(|slot| slot.is_occupied)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Token, &Slot)> {
        (0..).zip(&self.slots).filter(|(_, slot)| slot.is_occupied)
    }

    /// Has `waker` woken when the request ends.
    #[inline]
    pub(super) fn register(&mut self, token: Token, waker: &Waker) {
        let registered = &mut self.slots[token as usize].waker;
        if !registered.as_ref().is_some_and(|registered| registered.will_wake(waker))
            && let Some(former) = registered.replace(waker.clone())
        {
            self.afterwards.discard(former);
        }
    }

    #[inline(always)]
    pub(super) fn finish(&mut self, token: Token, outcome: Outcome) {
        let slot = &mut self.slots[token as usize];
        self.watch.count(&slot.operation, &outcome);
        // There is none yet, and this spares the code to drop one.
        std::mem::forget(slot.outcome.replace(outcome));
        if let (Some(watched), Some(outcome)) = (slot.watched.take(), &slot.outcome) {
            self.afterwards.conclude(watched, outcome);
        }
        if slot.errand.is_some() {
            self.errands.push_back(token);
        } else if slot.is_orphan {
            self.bury(token);
        } else if let Some(waker) = slot.waker.take() {
            self.afterwards.wakers.push(waker);
        } else {
            self.unseen += 1;
        }
    }

    /// Frees the slot of a request whose result nobody will take.
    pub(super) fn bury(&mut self, token: Token) {
        let slot = self.remove(token);
        if let (Operation::Receive { pattern, .. }, true) = (slot.operation, slot.is_orphan) {
            self.abandoned.remove(&(pattern.context, token));
        }
        if let (Operation::Send { peer, tag, length, .. }, Some(Outcome::Sent(_, Err(failure)))) =
            (slot.operation, &slot.outcome)
            && !matches!(
                failure,
                Failure::Cancelled | Failure::Revoked | Failure::Discarded(_) | Failure::Closed
            )
        {
            self.report.add(Undelivered::new(peer, tag, length, failure));
        }
        self.afterwards.discard(slot);
    }

    #[inline(never)]
    fn deliver_long(&mut self, receive: Token, arrival: Arrival, bytes: &[u8]) {
        let body = self.copy(&arrival, bytes);
        self.received(receive, arrival, Some(body));
    }

    /// The buffer that a receive brought, if the message belongs in it.
    #[inline(always)]
    fn take_sink(&mut self, receive: Option<Token>, arrival: &Arrival) -> Option<Held<dyn Sink>> {
        let slot = self.get(receive?);
        if !slot.has_sink_for(arrival) {
            return None;
        }
        slot.is_landing = true;
        slot.sink.take()
    }
}

impl Owner for Slots {
    type Source = Parcel;
    type Body = Body;

    fn copy(&mut self, _: &Arrival, bytes: &[u8]) -> Body {
        // The heap gives memory of this size back to the system too readily for a stream of messages.
        let pooled =
            (bytes.len() > LONGEST_ON_HEAP).then(|| self.pool.copied(bytes).ok()).flatten();
        pooled.map_or_else(|| Body::Stored(Stored::copy(bytes)), Body::Pooled)
    }

    /// The commonest cases are written out, so that their outcomes are made in the slot and not copied there.
    #[inline(always)]
    fn deliver(&mut self, receive: Token, arrival: Arrival, bytes: &[u8]) {
        if let Some(mut sink) = self.take_sink(Some(receive), &arrival) {
            copy::over(&mut sink.bytes_mut()[..bytes.len()], bytes);
            self.received(receive, arrival, Some(Body::Landed(sink)));
        } else if bytes.len() <= size_of::<Words>() {
            self.received(receive, arrival, Some(Body::Stored(Stored::Inline(words_of(bytes)))));
        } else if bytes.len() <= View::LONGEST_CHEAP_COPY {
            self.received(receive, arrival, Some(Body::Stored(Stored::View(bytes.into()))));
        } else {
            self.deliver_long(receive, arrival, bytes);
        }
    }

    fn reserve(&mut self, receive: Token, arrival: &Arrival) -> Result<Option<Body>, Failure> {
        let slot = self.get(receive);
        let is_own = matches!(slot.errand, Some(Errand::Notice | Errand::Control));
        if slot.has_sink_for(arrival) || arrival.length <= LONGEST_ON_HEAP || is_own {
            return Ok(None);
        }
        let room =
            self.pool.scratch(arrival.length).map_err(|_| Failure::NoRoom(arrival.length))?;
        Ok(Some(Body::Pooled(room)))
    }

    fn room(&mut self, receive: Option<Token>, arrival: &Arrival) -> Option<Body> {
        // The data is on its way and cannot be refused, so the pool's budget has to give.
        let on_heap =
            || Block::zeroed(Layout::array::<u8>(arrival.length).ok()?).ok()?.into_buffer().ok();
        let landed = self.take_sink(receive, arrival).map(Body::Landed);
        landed.or_else(|| self.pool.scratch(arrival.length).ok().or_else(on_heap).map(Body::Pooled))
    }

    #[inline]
    fn room_mut(body: &mut Body) -> &mut [u8] {
        match body {
            Body::Landed(sink) => sink.bytes_mut(),
            Body::Pooled(buffer) => buffer,
            Body::Stored(_) => unreachable!("`room` returns nothing stored"),
        }
    }

    #[inline]
    fn fill(room: &mut [u8], piece: &[u8]) {
        copy::over(room, piece);
    }

    fn reclaim(&mut self, receive: Token, body: Body) {
        let slot = self.get(receive);
        match body {
            Body::Landed(sink) if std::mem::take(&mut slot.is_landing) => slot.sink = Some(sink),
            body => self.afterwards.discard(body),
        }
    }

    fn discard(&mut self, body: Body) {
        self.afterwards.discard(body);
    }

    #[inline]
    fn detached_length(source: &Parcel) -> Option<usize> {
        matches!(source, Parcel::Detached(_)).then(|| source.len())
    }

    fn fetch(&mut self, receive: Token, message: Detached) -> Result<(), Failure> {
        self.order_fetch(receive, message)
    }

    #[inline]
    fn is_wanted(&self, receive: Token) -> bool {
        !self.slots[receive as usize].is_orphan
    }

    #[inline(always)]
    fn received(&mut self, receive: Token, arrival: Arrival, body: Option<Body>) {
        match body {
            Some(body) => self.finish(receive, Outcome::Received(arrival, body)),
            None => self.finish(receive, Outcome::Probed(arrival)),
        }
    }

    fn failed(&mut self, receive: Token, failure: Failure) {
        self.finish(receive, Outcome::Failed(failure));
    }

    #[inline]
    fn sent(&mut self, send: Token, source: Parcel, mut outcome: Result<(), Failure>) {
        // A receiver may hear this rank's goodbye and leave before the engine closes. The deadline came first.
        if self.is_overdue && matches!(outcome, Err(Failure::Departed(..))) {
            outcome = Err(Failure::Closed);
        }
        if let (Err(failure @ Failure::Closed), Operation::Send { peer, tag, length, .. }) =
            (&outcome, self.get(send).operation)
        {
            self.report.add(Undelivered::new(peer, tag, length, failure));
        }
        self.finish(send, Outcome::Sent(source, outcome));
    }

    fn aborted(&mut self, _: PeerId, code: i32) {
        self.abort.get_or_insert(code);
    }
}
