//! The one exchange that makes a communicator.
//!
//! Every rank of the parent gives a card to an all-gather, and rank 0 adds the new contexts to its
//! own. All then read the same cards, so they come to the same members, or to the same error.

use std::task::{Context, Poll, Waker};

use bytemuck::{Pod, Zeroable};
use rankwise_memory::{Element, ElementType};
use rankwise_proto::context::LANES;

use super::CommError;
use crate::collective::Moving;
use crate::request::{Driver, Effort, future, not_ready};
use crate::{Comm, Error, Parts, Request, Result, View};

/// A way to make a communicator.
#[derive(Clone, Copy)]
pub(super) enum Method {
    Duplicate,
    Split,
    SplitByHost,
    Subset,
    Grid,
    Slice,
}

impl Method {
    const NAMES: [&str; 6] = ["duplicate", "split", "split_by_host", "subset", "grid", "slice"];

    /// How many communicators it makes. A grid has two more for its exchanges.
    fn count(self) -> usize {
        if matches!(self, Self::Grid | Self::Slice) { 3 } else { 1 }
    }
}

/// Where a rank wants to be.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// The ranks with the same one go together. `None` is for no communicator at all.
    pub(super) color: Option<usize>,
    /// Sorts them, before their ranks in the parent do.
    pub(super) order: usize,
}

/// What a rank tells the others. On rank 0 it is followed by the first of the new contexts, their
/// end, and for each rank where the contexts that never concerned it begin.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    method: u64,
    /// A hash of the arguments that all must agree on.
    arguments: u64,
    standing: u64,
    color: u64,
    order: u64,
}

impl Card {
    const WORDS: usize = size_of::<Self>() / size_of::<Word>();
    const MEMBER: u64 = 0;
    const BYSTANDER: u64 = 1;
    const OBJECTOR: u64 = 2;

    fn method(&self) -> &'static str {
        Method::NAMES[self.method as usize]
    }
}

/// An element of its own, so that no user's all-gather can pair up with this one.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Word(u64);

impl Element for Word {
    const TYPE: ElementType = ElementType::of::<Self>("a new communicator");
}

impl Comm {
    /// Takes part in making communicators, even if this rank has no `place` but an error. `finish`
    /// gets [as many](Method::count) as the method makes, or none if this rank is in none.
    pub(super) fn found<R>(
        &self,
        method: Method,
        arguments: impl IntoIterator<Item = usize>,
        place: Result<Place>,
        finish: impl FnOnce(Vec<Self>) -> R + Send + 'static,
    ) -> NewComm<R> {
        let (standing, Place { color, order }) = match place {
            Ok(place @ Place { color: Some(_), .. }) => (Card::MEMBER, place),
            Ok(place) => (Card::BYSTANDER, place),
            Err(_) => (Card::OBJECTOR, Place::default()),
        };
        let (color, order) = (color.unwrap_or_default() as u64, order as u64);
        let card =
            Card { method: method as u64, arguments: hash(arguments), standing, color, order };
        let mut words = bytemuck::cast_slice::<_, Word>(&[card]).to_vec();
        if self.rank() == 0 {
            words.extend(self.propose(method.count()).into_iter().flatten().map(Word));
        }
        let exchange = Exchange { parent: self.clone(), cards: self.all_gather(words) };
        NewComm { exchange: Some(exchange), objection: place.err(), finish: Some(Box::new(finish)) }
    }

    fn propose(&self, count: usize) -> Option<impl Iterator<Item = u64>> {
        let mut proposer = self.engine().proposer.lock();
        let first = proposer.propose(self.group().peers())?;
        let mut end = first.context + LANES;
        for _ in 1..count {
            end = proposer.propose(self.group().peers())?.context + LANES;
        }
        Some([first.context, end].into_iter().chain(first.foreign_from))
    }
}

/// A hash that is the same in every build.
fn hash(numbers: impl IntoIterator<Item = usize>) -> u64 {
    numbers.into_iter().fold(1, |hash: u64, number| {
        (hash ^ number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_add(1)
    })
}

struct Exchange {
    parent: Comm,
    cards: Moving<Parts<Word>, View<Word>>,
}

/// The communicators that the cards put this rank in.
#[inline]
fn conclude(parent: &Comm, parts: &Parts<Word>) -> Result<Vec<Comm>, CommError> {
    let words = |rank: usize| bytemuck::cast_slice::<_, u64>(&parts[rank]).split_at(Card::WORDS);
    let &[first, end, ref foreign_from @ ..] = words(0).1 else { return Err(CommError::OutOfIds) };
    let card = |rank| bytemuck::cast_slice::<_, Card>(words(rank).0)[0];
    let cards: Vec<_> = (0..parent.size()).map(card).collect();

    let (own, agreement) = (cards[parent.rank()], check(&cards));
    let is_member = agreement.is_ok() && own.standing == Card::MEMBER;
    let unused = foreign_from[parent.rank()]..if is_member { first } else { end };
    parent.engine().skip_contexts(unused);
    agreement?;

    let mut members: Vec<_> = cards.iter().zip(parent.group().peers()).collect();
    members.retain(|(card, _)| card.standing == Card::MEMBER && card.color == own.color);
    rankwise_proto::sort_by_key(&mut members, |(card, _)| card.order);
    let peers = members.iter().map(|&(_, peer)| peer);
    let contexts = (first..end).step_by(LANES as usize);
    Ok(contexts.filter_map(|context| parent.of_peers(peers.clone(), context)).collect())
}

fn check(cards: &[Card]) -> Result<(), CommError> {
    let (first, method) = (&cards[0], cards[0].method());
    if let Some(rank) = cards.iter().position(|card| card.method != first.method) {
        Err(CommError::DifferentCalls { first: method, rank, other: cards[rank].method() })
    } else if let Some(rank) = cards.iter().position(|card| card.standing == Card::OBJECTOR) {
        Err(CommError::Refused { method, rank })
    } else if let Some(rank) = cards.iter().position(|card| card.arguments != first.arguments) {
        Err(CommError::DifferentArguments { method, rank })
    } else {
        Ok(())
    }
}

/// The making of a communicator, in progress. Its result is an `R`.
///
/// It is a [collective](crate::collective) of the parent: every rank of the parent makes the call,
/// and the calls pair up in order, or [by key](Comm::keyed). The new communicator has no key.
///
/// # Errors
///
/// Those of any collective, and a [`CommError`] on every rank if they differ in the call or if one
/// gave bad arguments. Either way the parent remains usable.
///
/// # Cancel safety
///
/// Dropping it is as good as dropping the communicator at once: the other ranks get theirs.
#[must_use = "the other ranks get their communicator all the same, but this one would drop its own"]
pub struct NewComm<R = Comm> {
    exchange: Option<Exchange>,
    /// What was wrong with this rank's own arguments.
    objection: Option<Error>,
    finish: Option<Box<dyn FnOnce(Vec<Comm>) -> R + Send>>,
}

impl<R: 'static> Request for NewComm<R> {
    /// [Aborts the key](Comm::abort_key) of a keyed call that has not ended. One with no key goes on.
    fn cancel(&mut self) {
        self.exchange.iter_mut().for_each(|exchange| exchange.cards.cancel());
    }

    fn is_active(&self) -> bool {
        self.exchange.is_some()
    }

    fn poll_ready(&mut self, context: &mut Context<'_>, effort: Effort) -> Poll<()> {
        let Some(exchange) = &mut self.exchange else { not_ready() };
        exchange.cards.poll_ready(context, effort)
    }

    fn take_output(&mut self) -> Result<R> {
        let (Some(mut exchange), Some(finish)) = (self.exchange.take(), self.finish.take()) else {
            not_ready()
        };
        let cards = exchange.cards.take_output().map_err(Error::from);
        let made = cards.and_then(|cards| Ok(conclude(&exchange.parent, &cards)?));
        self.objection.take().map_or(made, Err).map(finish)
    }

    fn driver(&self) -> Option<Driver<'_>> {
        self.exchange.as_ref()?.cards.driver()
    }
}

future!([R: 'static] NewComm<R> => Result<R>);

impl<R> Drop for NewComm<R> {
    /// Sees the exchange to its end, since only its result says which contexts to close.
    fn drop(&mut self) {
        let Some(Exchange { parent, mut cards }) = self.exchange.take() else { return };
        let close = move |cards: Result<_, _>| drop(cards.map(|cards| conclude(&parent, &cards)));
        if cards.poll_ready(&mut Context::from_waker(Waker::noop()), Effort::Watch).is_ready() {
            close(cards.take_output());
        } else if let Ok(tokio) = tokio::runtime::Handle::try_current() {
            tokio.spawn(async move { close(cards.await) });
        }
    }
}
