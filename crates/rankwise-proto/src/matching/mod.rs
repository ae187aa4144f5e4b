//! Pairing messages with receives, in time that does not depend on the unrelated ones that wait.
//!
//! A pattern has one of four shapes, by which of its source and tag are wildcards, and a message fits exactly one
//! pattern of each shape. So a receive waits in the one queue of its pattern, and a new message compares the fronts of
//! four queues; a message waits in four queues, and a new receive takes the front of one.

mod queues;

use self::queues::Queues;
use crate::PeerId;

const SHAPES: usize = 4;

/// Which messages a receive takes. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    /// The lane of the communicator.
    pub context: u64,
    /// The sender.
    pub source: Option<PeerId>,
    /// The tag.
    pub tag: Option<u64>,
}

impl Pattern {
    #[inline]
    fn shape(self) -> usize {
        usize::from(self.source.is_none()) | usize::from(self.tag.is_none()) << 1
    }

    /// The pattern of the given shape that takes whatever this one does.
    #[inline]
    fn widened(self, shape: usize) -> Self {
        Self {
            source: self.source.filter(|_| shape & 1 == 0),
            tag: self.tag.filter(|_| shape & 2 == 0),
            ..self
        }
    }
}

/// Receives that wait for a message, by key.
#[derive(Debug, Default)]
pub(crate) struct Posted {
    shapes: [Queues; SHAPES],
    wildcards: usize,
}

impl Posted {
    #[inline(always)]
    pub(crate) fn insert(&mut self, pattern: Pattern, key: u32, order: u64) {
        self.wildcards += usize::from(pattern.shape() != 0);
        self.shapes[pattern.shape()].insert(pattern, key, order);
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, pattern: Pattern, key: u32) {
        self.wildcards -= usize::from(pattern.shape() != 0);
        self.shapes[pattern.shape()].remove(pattern, key);
    }

    /// Removes the earliest receive that takes a message with the given exact pattern.
    #[inline(always)]
    pub(crate) fn take(&mut self, exact: Pattern) -> Option<u32> {
        if self.wildcards > 0 {
            return self.take_among_wildcards(exact.widened(0));
        }
        self.shapes[0].pop(exact)
    }

    fn take_among_wildcards(&mut self, exact: Pattern) -> Option<u32> {
        let shapes = self.shapes.iter_mut().enumerate();
        let ((_, key), shape) = shapes
            .filter_map(|(shape, queues)| Some((queues.front(exact.widened(shape))?, shape)))
            .min()?;
        self.remove(exact.widened(shape), key);
        Some(key)
    }
}

/// Messages that wait for a receive, by key.
///
/// The queues of a shape are kept only once a receive of that shape has asked, so a program without wildcards pays
/// nothing for them.
#[derive(Debug, Default)]
pub(crate) struct Unexpected {
    shapes: [Option<Queues>; SHAPES],
    messages: Vec<Option<(Pattern, u64)>>,
    len: usize,
}

impl Unexpected {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn insert(&mut self, exact: Pattern, key: u32, order: u64) {
        if self.messages.len() <= key as usize {
            self.messages.resize(key as usize + 1, None);
        }
        self.messages[key as usize] = Some((exact, order));
        self.len += 1;
        for (shape, queues) in self.shapes.iter_mut().enumerate() {
            if let Some(queues) = queues {
                queues.insert(exact.widened(shape), key, order);
            }
        }
    }

    /// Removes a message, if it is here.
    pub(crate) fn remove(&mut self, key: u32) {
        let Some((exact, _)) = self.messages.get_mut(key as usize).and_then(Option::take) else {
            return;
        };
        self.len -= 1;
        for (shape, queues) in self.shapes.iter_mut().enumerate() {
            if let Some(queues) = queues {
                queues.remove(exact.widened(shape), key);
            }
        }
    }

    /// The earliest message that `pattern` takes.
    #[inline(always)]
    pub(crate) fn find(&mut self, pattern: Pattern) -> Option<u32> {
        if self.len == 0 { None } else { self.search(pattern.widened(0)) }
    }

    fn search(&mut self, pattern: Pattern) -> Option<u32> {
        let shape = pattern.shape();
        let queues = self.shapes[shape].get_or_insert_with(|| Self::index(&self.messages, shape));
        queues.front(pattern).map(|(_, key)| key)
    }

    #[cold]
    fn index(messages: &[Option<(Pattern, u64)>], shape: usize) -> Queues {
        let mut queues = Queues::default();
        for (key, message) in (0..).zip(messages) {
            if let Some((exact, order)) = *message {
                queues.insert(exact.widened(shape), key, order);
            }
        }
        queues
    }
}
