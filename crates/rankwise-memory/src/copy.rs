//! Copying payloads, at the same speed wherever they lie.
//!
//! glibc copies more than about 2 KiB with `rep movsb`. On AMD's Zen 3 that takes 20 to 50 times as long if the
//! destination lies 1 to 31 bytes further into its page than the source. This is common: a long `Vec` starts 16 bytes
//! into a page and a pool's block at its start, and two `Vec`s of whole pages lie 16 bytes apart.

const PAGE: usize = 4 << 10;
/// A copy of up to this many bytes is made with vector instructions.
const SHORT: usize = 2 << 10;

/// The elements to copy at a time, if copying all at once could be slow.
#[inline(always)]
fn step<T>(into: *const T, from: &[T]) -> Option<usize> {
    let lead = into.addr().wrapping_sub(from.as_ptr().addr()) % PAGE;
    (size_of_val(from) > SHORT && (1..32).contains(&lead)).then(|| (SHORT / size_of::<T>()).max(1))
}

/// Like [`slice::copy_from_slice`].
#[inline(always)]
pub fn over<T: Copy>(into: &mut [T], from: &[T]) {
    match step(into.as_ptr(), from) {
        Some(step) if into.len() == from.len() => in_steps(into, from, step),
        _ => into.copy_from_slice(from),
    }
}

#[inline(never)]
fn in_steps<T: Copy>(into: &mut [T], from: &[T], step: usize) {
    into.chunks_mut(step)
        .zip(from.chunks(step))
        .for_each(|(into, from)| into.copy_from_slice(from));
}

/// Like [`Vec::extend_from_slice`].
#[inline]
pub fn append<T: Copy>(into: &mut Vec<T>, from: &[T]) {
    into.reserve(from.len());
    match step(into.as_ptr_range().end, from) {
        Some(step) => from.chunks(step).for_each(|from| into.extend_from_slice(from)),
        None => into.extend_from_slice(from),
    }
}

/// Like [`slice::to_vec`].
#[inline]
pub fn to_vec<T: Copy>(from: &[T]) -> Vec<T> {
    let mut all = Vec::with_capacity(from.len());
    append(&mut all, from);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_whole_from_any_place_in_a_page() {
        let source: Vec<_> = (0..3 * PAGE).map(|index| (index % 251) as u8).collect();
        let (mut into, mut longer) = (vec![0; 5000], Vec::with_capacity(5001));
        let mut stepped = 0;
        for from in source.windows(5000).take(PAGE) {
            stepped += usize::from(step(into.as_ptr(), from).is_some());
            over(&mut into, from);
            longer.splice(.., [7]);
            append(&mut longer, from);
            assert!(into == from && longer[0] == 7 && longer[1..] == *from && to_vec(from) == from);
        }
        assert_eq!(stepped, 31);
    }

    #[test]
    fn elements_may_be_empty_or_longer_than_a_step() {
        assert_eq!(to_vec(&[(); 9]).len(), 9);
        let source = vec![[5_u8; PAGE]; 3];
        assert_eq!(step(source.as_ptr().wrapping_byte_add(16), &source), Some(1));
    }
}
