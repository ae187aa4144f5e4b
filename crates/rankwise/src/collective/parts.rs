//! A run of elements for each rank.

use std::ops::Deref;

use rankwise_memory::{Element, View, copy};

/// A run of elements for each rank, in rank order. It derefs to a slice of [`View`]s.
///
/// Gathering gives one, so `parts[rank]` is what that rank sent, however long. Long parts from ranks on this host are
/// read where they lie, and are copied together only by [`concat`](Self::concat). To scatter one long buffer, cut it
/// into `Parts` with no copy:
///
/// ```
/// use rankwise::Parts;
///
/// let parts = Parts::even(vec![1_u8, 2, 3, 4, 5], 2);
/// assert_eq!(parts[0], [1, 2, 3]);
/// assert_eq!(parts[1], [4, 5]);
/// assert_eq!(parts.concat(), [1, 2, 3, 4, 5]);
/// ```
#[derive(Clone)]
pub struct Parts<T>(Vec<View<T>>);

impl<T: Element> Parts<T> {
    /// Cuts `whole` into `count` parts whose lengths differ by at most one, the longer ones first.
    pub fn even(whole: impl Into<View<T>>, count: usize) -> Self {
        let whole = whole.into();
        let start = |part: usize| whole.len() / count * part + part.min(whole.len() % count);
        (0..count).map(|part| whole.slice(start(part)..start(part + 1))).collect()
    }

    /// Cuts `whole` into parts of the given lengths.
    ///
    /// # Errors
    ///
    /// Hands `whole` back unless the lengths add up to its own.
    pub fn with_lengths(
        whole: impl Into<View<T>>,
        lengths: impl IntoIterator<Item = usize>,
    ) -> Result<Self, View<T>> {
        let (whole, mut end) = (whole.into(), 0_usize);
        let part = |length| {
            let start = end;
            end = start.checked_add(length).filter(|&end| end <= whole.len())?;
            Some(whole.slice(start..end))
        };
        let parts: Option<Self> = lengths.into_iter().map(part).collect();
        parts.filter(|_| end == whole.len()).ok_or(whole)
    }

    /// Copies all the elements into one `Vec`.
    pub fn concat(&self) -> Vec<T> {
        let mut all = Vec::with_capacity(self.iter().map(|part| part.len()).sum());
        self.iter().for_each(|part| copy::append(&mut all, part));
        all
    }
}

impl<T> Deref for Parts<T> {
    type Target = [View<T>];

    #[inline]
    fn deref(&self) -> &[View<T>] {
        &self.0
    }
}

impl<T: Element + std::fmt::Debug> std::fmt::Debug for Parts<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

impl<T> FromIterator<View<T>> for Parts<T> {
    fn from_iter<I: IntoIterator<Item = View<T>>>(parts: I) -> Self {
        Self(parts.into_iter().collect())
    }
}

impl<T> IntoIterator for Parts<T> {
    type Item = View<T>;
    type IntoIter = std::vec::IntoIter<View<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Parts<T> {
    type Item = &'a View<T>;
    type IntoIter = std::slice::Iter<'a, View<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
