//! Sorting that is compiled once.
//!
//! The standard library's sort is compiled anew for each call, at about a tenth of a second each. Off
//! the path of a message, that costs users more than an indirect call for each comparison does.

use std::cmp::Ordering;

/// Sorts as [`slice::sort_by_key`] does: items with equal keys keep their order.
pub fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    let compare = |one: usize, other: usize| key(&items[one]).cmp(&key(&items[other]));
    for (place, source) in swaps(items.len(), &compare).into_iter().enumerate() {
        items.swap(place, source);
    }
}

/// For each place in turn, the place to swap it with.
fn swaps(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut sources: Vec<_> = (0..count).collect();
    sources.sort_by(|&one, &other| compare(one, other));
    for place in 0..count {
        // What lay in an earlier place has been swapped out of it by now.
        while sources[place] < place {
            sources[place] = sources[sources[place]];
        }
    }
    sources
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn it_agrees_with_the_standard_sort(mut items: Vec<(u8, u32)>) {
            let mut expected = items.clone();
            expected.sort_by_key(|&(key, _)| key % 16);
            super::sort_by_key(&mut items, |&(key, _)| key % 16);
            prop_assert_eq!(items, expected);
        }
    }
}
