//! Numbers of bytes as text.

use std::fmt;

/// A number of bytes, written as in hints and settings.
///
/// It is shown exactly, in the largest unit that divides it, so that it reads back as it was.
///
/// ```
/// # use rankwise_memory::ByteSize;
/// assert_eq!(ByteSize::parse("1.5 GiB").unwrap().to_string(), "1536MiB");
/// assert_eq!(ByteSize(1000).to_string(), "1000");
/// assert_eq!(ByteSize::parse("plenty"), None);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(pub usize);

impl ByteSize {
    /// Reads a number with an optional unit, in any case: `KiB` is 1,024, and `kB` or `k` 1,000.
    ///
    /// It is `None` for other text, for a fraction with no unit, and for more than any allocation can hold.
    pub fn parse(text: &str) -> Option<Self> {
        // `1.000` is a thousand to some, and a fraction of a byte is nothing to anyone.
        if text.contains(['.']) && !text.contains(char::is_alphabetic) {
            return None;
        }
        let bytes = isize::try_from(parse_size::parse_size(text).ok()?).ok()?;
        Some(Self(bytes.unsigned_abs()))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let divides = |&(shift, _): &(u32, &str)| self.0 != 0 && self.0.trailing_zeros() >= shift;
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let (shift, unit) = units.into_iter().find(divides).unwrap_or((0, ""));
        write!(formatter, "{}{unit}", self.0 >> shift)
    }
}
