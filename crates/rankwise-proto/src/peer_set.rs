//! A set of peers.

use serde::{Deserialize, Serialize};

use crate::PeerId;

/// A set of peers, in the order of their ids.
///
/// It is a sorted vector, which is as fast as a `BTreeSet` for as many peers as a job has, and a
/// tenth of the code for each crate that uses it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<PeerId>")]
pub struct PeerSet(Vec<PeerId>);

impl PeerSet {
    /// Adds `peer`, and returns whether it is new.
    pub fn insert(&mut self, peer: PeerId) -> bool {
        self.0.binary_search(&peer).map_err(|place| self.0.insert(place, peer)).is_err()
    }

    /// Takes `peer` out, and returns whether it was there.
    pub fn remove(&mut self, peer: &PeerId) -> bool {
        self.0.binary_search(peer).map(|place| self.0.remove(place)).is_ok()
    }

    /// Whether `peer` is there.
    pub fn contains(&self, peer: &PeerId) -> bool {
        self.0.binary_search(peer).is_ok()
    }
}

impl std::ops::Deref for PeerSet {
    type Target = [PeerId];

    fn deref(&self) -> &[PeerId] {
        &self.0
    }
}

impl From<Vec<PeerId>> for PeerSet {
    fn from(mut peers: Vec<PeerId>) -> Self {
        crate::sort_by_key(&mut peers, |&peer| peer);
        peers.dedup();
        Self(peers)
    }
}

impl FromIterator<PeerId> for PeerSet {
    fn from_iter<I: IntoIterator<Item = PeerId>>(peers: I) -> Self {
        Vec::from_iter(peers).into()
    }
}

impl Extend<PeerId> for PeerSet {
    fn extend<I: IntoIterator<Item = PeerId>>(&mut self, peers: I) {
        for peer in peers {
            self.insert(peer);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_agrees_with_the_standard_set(first: Vec<u8>, changes: Vec<(bool, u8)>) {
            let peer = |number: u8| PeerId(u32::from(number % 32));
            let mut ours = PeerSet::from_iter(first.iter().copied().map(peer));
            let mut model = BTreeSet::from_iter(first.into_iter().map(peer));
            for (adds, peer) in changes.into_iter().map(|(adds, number)| (adds, peer(number))) {
                prop_assert_eq!(ours.contains(&peer), model.contains(&peer));
                if adds {
                    prop_assert_eq!(ours.insert(peer), model.insert(peer));
                } else {
                    prop_assert_eq!(ours.remove(&peer), model.remove(&peer));
                }
            }
            prop_assert!(ours.iter().eq(&model));
        }
    }
}
