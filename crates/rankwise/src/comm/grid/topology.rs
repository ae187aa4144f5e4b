//! The arithmetic of a grid.

use crate::{CommError, Peer};

/// The most places in a grid, which is as many peers as can be told apart.
const MOST_PLACES: usize = u32::MAX as usize;

/// The shape of a [`Grid`](super::Grid) with `N` axes: how many ranks lie along each, and which wrap
/// around.
///
/// Ranks are numbered with the last coordinate varying fastest.
///
/// ```
/// use rankwise::{Peer, Topology};
///
/// let cylinder = Topology::balanced(6)?.periodic([true, false]);
/// assert_eq!(cylinder.extents(), [3, 2]);
/// assert_eq!(cylinder.coordinates(5), Some([2, 1]));
/// assert_eq!(cylinder.rank_at([-1, 1]), 5);
/// assert_eq!(cylinder.rank_at([0, 2]), Peer::Null);
/// # Ok::<_, rankwise::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology<const N: usize> {
    extents: [usize; N],
    periodic: [bool; N],
}

impl<const N: usize> Topology<N> {
    /// A grid with this many ranks along each axis. None wraps around.
    ///
    /// # Errors
    ///
    /// [`CommError::GridExtents`] if an extent is 0, or their product is 2³² or more.
    pub fn new(extents: [usize; N]) -> Result<Self, CommError> {
        if !(1..=MOST_PLACES).contains(&product(extents)) {
            return Err(CommError::GridExtents { extents: extents.to_vec() });
        }
        Ok(Self { extents, periodic: [false; N] })
    }

    /// The grid of `ranks` whose extents are most alike, the longest first. None wraps around.
    ///
    /// # Errors
    ///
    /// As for [`fit`](Self::fit).
    pub fn balanced(ranks: usize) -> Result<Self, CommError> {
        Self::fit(ranks, [None; N])
    }

    /// Like [`balanced`](Self::balanced), but with some of the extents fixed.
    ///
    /// ```
    /// assert_eq!(rankwise::Topology::fit(24, [None, Some(2), None])?.extents(), [4, 2, 3]);
    /// # Ok::<_, rankwise::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`CommError::NoFit`] if no grid with those extents has exactly `ranks` places.
    pub fn fit(ranks: usize, extents: [Option<usize>; N]) -> Result<Self, CommError> {
        let fixed = product(extents.into_iter().flatten());
        let free = extents.iter().filter(|extent| extent.is_none()).count();
        let is_possible = (1..=MOST_PLACES).contains(&ranks) && ranks.is_multiple_of(fixed);
        let factors = is_possible.then(|| factors(ranks / fixed, free, ranks)).flatten();
        let mut factors = factors.ok_or(CommError::NoFit { ranks, extents: extents.to_vec() })?;
        Self::new(extents.map(|extent| extent.or_else(|| factors.pop()).unwrap_or(1)))
    }

    /// Says along which axes the last rank and the first are neighbours.
    #[must_use]
    pub fn periodic(self, periodic: [bool; N]) -> Self {
        Self { periodic, ..self }
    }

    /// How many ranks lie along each axis.
    pub fn extents(&self) -> [usize; N] {
        self.extents
    }

    /// Which axes wrap around.
    pub fn is_periodic(&self) -> [bool; N] {
        self.periodic
    }

    /// How many ranks it has.
    pub fn size(&self) -> usize {
        self.extents.iter().product()
    }

    /// Where a rank lies, if there is such a rank.
    pub fn coordinates(&self, rank: usize) -> Option<[usize; N]> {
        (rank < self.size()).then(|| digits(rank, self.extents))
    }

    /// The rank at some coordinates. Past an edge they wrap around if the axis is periodic, and
    /// otherwise give the null peer.
    pub fn rank_at(&self, coordinates: [isize; N]) -> Peer {
        self.rank_from([0; N], coordinates.map(|coordinate| coordinate as i128))
    }

    /// The rank that lies `offset` away from `origin`.
    pub(super) fn rank_from(&self, origin: [usize; N], offset: [i128; N]) -> Peer {
        let rank = (0..N).try_fold(0, |rank, axis| {
            let (extent, at) = (self.extents[axis], origin[axis] as i128 + offset[axis]);
            let wrapped = at.rem_euclid(extent as i128);
            (self.periodic[axis] || wrapped == at).then(|| rank * extent + wrapped as usize)
        });
        rank.into()
    }

    /// The grid that has only the listed axes, in the order of the list.
    pub(super) fn select<const M: usize>(
        &self,
        axes: [usize; M],
    ) -> Result<Topology<M>, CommError> {
        for (place, &axis) in axes.iter().enumerate() {
            if axis >= N {
                return Err(CommError::NoSuchAxis { axis, axes: N });
            } else if axes[..place].contains(&axis) {
                return Err(CommError::RepeatedAxis { axis });
            }
        }
        let extents = axes.map(|axis| self.extents[axis]);
        Ok(Topology { extents, periodic: axes.map(|axis| self.periodic[axis]) })
    }
}

/// A number's digits in mixed bases, the most significant first.
pub(super) fn digits<const N: usize>(mut number: usize, bases: [usize; N]) -> [usize; N] {
    let mut digits = [0; N];
    for (digit, base) in digits.iter_mut().zip(bases).rev() {
        (number, *digit) = (number / base, number % base);
    }
    digits
}

fn product(extents: impl IntoIterator<Item = usize>) -> usize {
    extents.into_iter().fold(1, usize::saturating_mul)
}

/// `count` factors of `number` in rising order, none above `limit`. The largest is as small as it can
/// be, and then the next.
#[inline]
fn factors(number: usize, count: usize, limit: usize) -> Option<Vec<usize>> {
    if number == 1 {
        return Some(vec![1; count]);
    }
    let small = (1..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor));
    let divisors = small.clone().chain(small.rev().map(|divisor| number / divisor));
    let is_enough = |&largest: &usize| product(std::iter::repeat_n(largest, count)) >= number;
    divisors.take_while(|&divisor| divisor <= limit).filter(is_enough).find_map(|largest| {
        let mut factors = factors(number / largest, count - 1, largest)?;
        factors.push(largest);
        Some(factors)
    })
}
