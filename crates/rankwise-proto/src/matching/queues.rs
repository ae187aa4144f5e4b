//! Many ordered queues over one table of keys, with removal from the middle.
//!
//! Nearly every key joins at the back of its queue, so a queue is a doubly linked list. The rare key that returns to an
//! earlier place goes into a tree beside the lists, which keeps the worst case logarithmic.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Pattern;

const NONE: u32 = u32::MAX;

/// A pattern as plain words, which stay in registers. Queues hold one shape only, so a wildcard can be any value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Name(u64, u64, u64);

impl Name {
    /// A copy for a call that takes it in memory, so that the original can stay in registers.
    #[inline(always)]
    fn apart(self) -> Self {
        Self(self.0, self.1, self.2)
    }
}

impl From<Pattern> for Name {
    #[inline(always)]
    fn from(Pattern { context, source, tag }: Pattern) -> Self {
        Self(context, source.map_or(0, |peer| peer.0.into()), tag.unwrap_or(0))
    }
}

#[derive(Clone, Copy, Debug)]
struct Link {
    previous: u32,
    next: u32,
    order: u64,
    displaced: bool,
}

#[derive(Debug)]
struct Ends {
    front: u32,
    back: u32,
}

/// The ends of each list. Most programs wait on one pattern at a time, which is then found with no hashing.
#[derive(Debug, Default)]
struct Lists {
    first: Option<(Name, Ends)>,
    others: FxHashMap<Name, Ends>,
}

impl Lists {
    #[inline(always)]
    fn get_mut(&mut self, name: Name) -> Option<&mut Ends> {
        match &mut self.first {
            Some((first, ends)) if *first == name => Some(ends),
            _ if self.others.is_empty() => None,
            _ => self.others.get_mut(&name.apart()),
        }
    }

    #[inline(always)]
    fn insert(&mut self, name: Name, ends: Ends) {
        match self.first {
            None => self.first = Some((name, ends)),
            Some(_) => self.insert_other(name.apart(), ends),
        }
    }

    #[inline(never)]
    fn insert_other(&mut self, name: Name, ends: Ends) {
        self.others.insert(name, ends);
    }

    #[inline(always)]
    fn remove(&mut self, name: Name) {
        if self.first.take_if(|(first, _)| *first == name).is_none() {
            self.others.remove(&name.apart());
        }
    }
}

/// A queue for each pattern, sorted by `order`. A key is in at most one.
#[derive(Debug, Default)]
pub(super) struct Queues {
    lists: Lists,
    links: Vec<Link>,
    displaced: BTreeMap<(Name, u64), u32>,
}

impl Queues {
    #[inline(always)]
    pub(super) fn insert(&mut self, pattern: Pattern, key: u32, order: u64) {
        let pattern = Name::from(pattern);
        let mut link = Link { previous: NONE, next: NONE, order, displaced: false };
        if self.links.len() <= key as usize {
            self.links.resize(key as usize + 1, link);
        }
        match self.lists.get_mut(pattern) {
            None => self.lists.insert(pattern, Ends { front: key, back: key }),
            Some(ends) if self.links[ends.back as usize].order < order => {
                self.links[ends.back as usize].next = key;
                link.previous = std::mem::replace(&mut ends.back, key);
            }
            Some(_) => {
                link.displaced = true;
                self.displace(pattern.apart(), order, key);
            }
        }
        self.links[key as usize] = link;
    }

    /// The order and key at the front of a queue.
    #[inline(always)]
    pub(super) fn front(&mut self, pattern: Pattern) -> Option<(u64, u32)> {
        let pattern = Name::from(pattern);
        let listed = self
            .lists
            .get_mut(pattern)
            .map(|ends| (self.links[ends.front as usize].order, ends.front));
        if self.displaced.is_empty() {
            listed
        } else {
            self.displaced_front(pattern.apart()).into_iter().chain(listed).min()
        }
    }

    /// Removes the key at the front of a queue.
    #[inline(always)]
    pub(super) fn pop(&mut self, pattern: Pattern) -> Option<u32> {
        if !self.displaced.is_empty() {
            return self.pop_among_displaced(pattern.widened(0));
        }
        let ends = self.lists.get_mut(pattern.into())?;
        let key = ends.front;
        match self.links[key as usize].next {
            NONE => self.lists.remove(pattern.into()),
            next => (ends.front, self.links[next as usize].previous) = (next, NONE),
        }
        Some(key)
    }

    #[cold]
    fn displace(&mut self, pattern: Name, order: u64, key: u32) {
        self.displaced.insert((pattern, order), key);
    }

    #[cold]
    fn remove_displaced(&mut self, pattern: Name, order: u64) {
        self.displaced.remove(&(pattern, order));
    }

    #[cold]
    fn pop_among_displaced(&mut self, pattern: Pattern) -> Option<u32> {
        let (_, key) = self.front(pattern)?;
        self.remove(pattern, key);
        Some(key)
    }

    #[cold]
    fn displaced_front(&self, pattern: Name) -> Option<(u64, u32)> {
        self.displaced
            .range((pattern, 0)..=(pattern, u64::MAX))
            .next()
            .map(|(&(_, order), &key)| (order, key))
    }

    /// Removes a key that was inserted under `pattern`.
    #[inline(always)]
    pub(super) fn remove(&mut self, pattern: Pattern, key: u32) {
        let pattern = Name::from(pattern);
        let Link { previous, next, order, displaced } = self.links[key as usize];
        if displaced {
            return self.remove_displaced(pattern.apart(), order);
        }
        if (previous, next) == (NONE, NONE) {
            return self.lists.remove(pattern);
        }
        let ends = self.lists.get_mut(pattern).expect("a listed key has a list");
        match previous {
            NONE => ends.front = next,
            _ => self.links[previous as usize].next = next,
        }
        match next {
            NONE => ends.back = previous,
            _ => self.links[next as usize].previous = previous,
        }
    }
}
