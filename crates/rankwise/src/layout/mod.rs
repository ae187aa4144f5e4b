//! Parts of an array that do not lie in one piece: a column, or a face of a block.
//!
//! A [`Strided`] layout picks elements out of a slice. [`Comm::send_strided`] sends them as an
//! ordinary message, so the receiver may use another layout of the same length, or none.
//!
//! [`Comm::send_strided`]: crate::Comm::send_strided

mod error;
mod request;

use std::ops::Range;

use rankwise_memory::copy;
use smallvec::SmallVec;

pub use self::error::LayoutError;
pub use self::request::RecvStrided;
pub(crate) use self::request::expect_len;

/// About how much memory one slice of a long copy goes through: some 100 µs.
const SLICE_BYTES: usize = 1 << 20;
const CACHE_LINE: usize = 64;

/// Which elements of a slice make up a message, and in what order.
///
/// It counts in elements, and so serves for any element type.
///
/// ```
/// use rankwise::Strided;
///
/// let matrix = [
///     0, 1, 2, 3,
///     4, 5, 6, 7,
///     8, 9, 10, 11,
/// ];
/// assert_eq!(Strided::column([3, 4], 1)?.pack(&matrix)?, [1, 5, 9]);
/// assert_eq!(Strided::block([3, 4], [1..3, 2..4])?.pack(&matrix)?, [6, 7, 10, 11]);
/// assert_eq!(Strided::new(0, [(3, 5)])?.pack(&matrix)?, [0, 5, 10]);
/// # Ok::<_, rankwise::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strided {
    offset: usize,
    /// The slowest first, and never none. Those that continue each other have been merged.
    axes: SmallVec<[Axis; 3]>,
    len: usize,
    extent: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Axis {
    count: usize,
    stride: usize,
}

impl Strided {
    /// Starts at the element `offset`, and goes along `axes`, which are `(count, stride)` pairs.
    /// The last varies fastest, so swapping two of them transposes.
    ///
    /// # Errors
    ///
    /// - [`Overlap`](LayoutError::Overlap) unless each stride steps past all that the smaller ones
    ///   cover, as in any array.
    /// - [`TooLarge`](LayoutError::TooLarge) if it reaches past the end of any memory.
    pub fn new(
        offset: usize,
        axes: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<Self, LayoutError> {
        let axes = axes.into_iter().map(|(count, stride)| Axis { count, stride });
        let mut axes: SmallVec<[_; 3]> = axes.filter(|axis| axis.count != 1).collect();
        if axes.iter().any(|axis| axis.count == 0) {
            let axes = SmallVec::from_elem(Axis { count: 0, stride: 1 }, 1);
            return Ok(Self { offset: 0, axes, len: 0, extent: 0 });
        }
        let extent = span(&axes)?.checked_add(offset).ok_or(LayoutError::TooLarge)?;
        axes.dedup_by(|inner, outer| {
            let is_continued = inner.count.checked_mul(inner.stride) == Some(outer.stride);
            if is_continued {
                *outer = Axis { count: outer.count * inner.count, stride: inner.stride };
            }
            is_continued
        });
        if axes.is_empty() {
            axes.push(Axis { count: 1, stride: 1 });
        }
        Ok(Self { offset, len: axes.iter().map(|axis| axis.count).product(), axes, extent })
    }

    /// A block of an array of the given shape, whose last index varies fastest.
    ///
    /// # Errors
    ///
    /// [`OutOfShape`](LayoutError::OutOfShape) if a range does not lie within its axis, and
    /// [`TooLarge`](LayoutError::TooLarge) if no memory could hold the array.
    pub fn block<const N: usize>(
        shape: [usize; N],
        ranges: [Range<usize>; N],
    ) -> Result<Self, LayoutError> {
        let (mut axes, mut offset, mut stride) = ([(0, 0); N], 0_usize, 1_usize);
        for (axis, (len, range)) in shape.into_iter().zip(ranges).enumerate().rev() {
            if range.start > range.end || range.end > len {
                return Err(LayoutError::OutOfShape { axis, range, len });
            }
            let whole = stride.checked_mul(len).ok_or(LayoutError::TooLarge)?;
            axes[axis] = (range.len(), stride);
            // Only the offset of an empty block can saturate, and that is never used.
            offset = offset.saturating_add(range.start * stride);
            stride = whole;
        }
        Self::new(offset, axes)
    }

    /// The layer of an array in which the index along `axis` is `index`.
    ///
    /// # Errors
    ///
    /// As for [`block`](Self::block), and if there is [no such axis](LayoutError::NoSuchAxis).
    pub fn face<const N: usize>(
        shape: [usize; N],
        axis: usize,
        index: usize,
    ) -> Result<Self, LayoutError> {
        let mut ranges = shape.map(|len| 0..len);
        let range = ranges.get_mut(axis).ok_or(LayoutError::NoSuchAxis { axis, axes: N })?;
        *range = index..index.checked_add(1).ok_or(LayoutError::TooLarge)?;
        Self::block(shape, ranges)
    }

    /// A column of a matrix of `[rows, columns]` that is stored row by row.
    ///
    /// # Errors
    ///
    /// As for [`block`](Self::block).
    #[inline]
    pub fn column(shape: [usize; 2], column: usize) -> Result<Self, LayoutError> {
        Self::face(shape, 1, column)
    }

    /// How many elements it picks.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it picks none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The least length of a slice that holds them all.
    pub fn extent(&self) -> usize {
        self.extent
    }

    /// Copies its elements out of `array`, as for a collective.
    ///
    /// # Errors
    ///
    /// [`TooShort`](LayoutError::TooShort) if the array is shorter than the [extent](Self::extent).
    pub fn pack<T: Copy>(&self, array: &[T]) -> Result<Vec<T>, LayoutError> {
        self.check(array.len())?;
        let mut packed = Vec::with_capacity(self.len);
        self.append(array, &mut packed);
        Ok(packed)
    }

    /// Like [`pack`](Self::pack), and lets the runtime's other tasks run between slices of the copy.
    ///
    /// ```
    /// # rankwise::__private::example(1, async |world| {
    /// let matrix = vec![1.0_f32; 2 << 20];
    /// let column = rankwise::Strided::column([1 << 20, 2], 0)?;
    /// let send = world.send(0, 0, column.pack_in_slices(&matrix).await?);
    /// assert_eq!(world.recv::<f32>(0, 0).await?.len(), 1 << 20);
    /// # send.await?; Ok(()) });
    /// ```
    ///
    /// # Errors
    ///
    /// As for `pack`.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: it only reads the array.
    pub async fn pack_in_slices<T: Copy>(&self, array: &[T]) -> Result<Vec<T>, LayoutError> {
        self.check(array.len())?;
        let mut packed = Vec::with_capacity(self.len);
        while packed.len() < self.len {
            if !packed.is_empty() {
                tokio::task::yield_now().await;
            }
            self.piece(packed.len(), self.slice_len::<T>()).append(array, &mut packed);
        }
        Ok(packed)
    }

    fn append<T: Copy>(&self, array: &[T], packed: &mut Vec<T>) {
        self.for_each_line(|line, stride, _| match stride {
            1 => copy::append(packed, &array[line]),
            _ => packed.extend(array[line].iter().step_by(stride)),
        });
    }

    /// How many elements make one slice of a copy. A line costs a cache line however short it is.
    fn slice_len<T>(&self) -> usize {
        let run = self.axes.last().filter(|axis| axis.stride == 1).map_or(1, |axis| axis.count);
        let cost = size_of::<T>().max(CACHE_LINE.div_ceil(run.max(1)));
        (SLICE_BYTES / cost).max(1)
    }

    /// The layout of up to `most` elements from the one numbered `first`, which is 0 or where an
    /// earlier piece of that size has ended.
    #[inline]
    fn piece(&self, first: usize, most: usize) -> Self {
        let (mut offset, mut inner) = (self.offset, self.len);
        for (level, &Axis { count, stride }) in self.axes.iter().enumerate() {
            inner /= count;
            let step = first / inner % count;
            offset += step * stride;
            if inner <= most {
                let axes = self.axes[level + 1..].iter().map(|axis| (axis.count, axis.stride));
                let cut = ((most / inner).min(count - step), stride);
                return Self::new(offset, [cut].into_iter().chain(axes)).expect("it is a part");
            }
        }
        unreachable!("a step along the last axis is one element")
    }

    /// Copies its elements out of `array` and into `packed`.
    ///
    /// # Errors
    ///
    /// As for [`unpack`](Self::unpack).
    pub fn pack_into<T: Copy>(&self, array: &[T], packed: &mut [T]) -> Result<(), LayoutError> {
        self.check_both(array.len(), packed.len())?;
        self.for_each_line(|line, stride, part| {
            let (from, into) = (&array[line], &mut packed[part]);
            match stride {
                1 => copy::over(into, from),
                _ => into.iter_mut().zip(from.iter().step_by(stride)).for_each(|(a, b)| *a = *b),
            }
        });
        Ok(())
    }

    /// Copies `packed` to its places in `array`, and leaves the other elements alone.
    ///
    /// # Errors
    ///
    /// As for [`pack`](Self::pack), and [`WrongLength`](LayoutError::WrongLength) unless `packed` is
    /// as [long](Self::len) as the layout. Nothing is copied then.
    pub fn unpack<T: Copy>(&self, packed: &[T], array: &mut [T]) -> Result<(), LayoutError> {
        self.check_both(array.len(), packed.len())?;
        self.for_each_line(|line, stride, part| {
            let (from, into) = (&packed[part], &mut array[line]);
            match stride {
                1 => copy::over(into, from),
                _ => into.iter_mut().step_by(stride).zip(from).for_each(|(a, b)| *a = *b),
            }
        });
        Ok(())
    }

    fn check(&self, len: usize) -> Result<(), LayoutError> {
        if len < self.extent {
            return Err(LayoutError::TooShort { len, extent: self.extent });
        }
        Ok(())
    }

    fn check_both(&self, array: usize, packed: usize) -> Result<(), LayoutError> {
        if packed != self.len {
            return Err(LayoutError::WrongLength { len: packed, wanted: self.len });
        }
        self.check(array)
    }

    /// Gives `visit` each line along the fastest axis: what it spans of the array, its stride, and
    /// its part of the packed elements.
    #[inline]
    fn for_each_line(&self, mut visit: impl FnMut(Range<usize>, usize, Range<usize>)) {
        let Some((&Axis { count, stride }, outer)) = self.axes.split_last() else { return };
        if count == 0 {
            return;
        }
        let (span, mut done) = ((count - 1) * stride + 1, 0);
        walk(outer, self.offset, &mut |start| {
            visit(start..start + span, stride, done..done + count);
            done += count;
        });
    }
}

/// Gives `visit` each position that `axes` lead to from `start`.
fn walk(axes: &[Axis], start: usize, visit: &mut impl FnMut(usize)) {
    let Some((axis, inner)) = axes.split_first() else { return visit(start) };
    let starts = (0..axis.count).map(|step| start + step * axis.stride);
    match inner {
        [] => starts.for_each(visit),
        _ => starts.for_each(|start| walk(inner, start, visit)),
    }
}

/// How many elements lie from the first that `axes` pick to the last, if none is picked twice.
fn span(axes: &[Axis]) -> Result<usize, LayoutError> {
    let mut axes = SmallVec::<[_; 3]>::from_slice(axes);
    rankwise_proto::sort_by_key(&mut axes, |axis| axis.stride);
    axes.into_iter().try_fold(1_usize, |covered, Axis { count, stride }| {
        if stride < covered {
            return Err(LayoutError::Overlap { stride, covered });
        }
        let reach = (count - 1).checked_mul(stride);
        reach.and_then(|reach| reach.checked_add(covered)).ok_or(LayoutError::TooLarge)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_size_make_up_the_whole() {
        let array = Vec::from_iter(0..1000);
        for axes in [&[(50, 1)][..], &[(9, 7)], &[(3, 1), (4, 5)], &[(2, 400), (5, 20), (3, 2)]] {
            let layout = Strided::new(11, axes.iter().copied()).unwrap();
            for most in 1..60 {
                let mut packed = Vec::new();
                while packed.len() < layout.len() {
                    let piece = layout.piece(packed.len(), most);
                    assert!((1..=most).contains(&piece.len()));
                    piece.append(&array, &mut packed);
                }
                assert_eq!(packed, layout.pack(&array).unwrap());
            }
        }
    }
}
