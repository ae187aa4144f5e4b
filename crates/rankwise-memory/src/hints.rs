//! How a caller says what memory it wants.

use std::fmt;
use std::str::FromStr;

use crate::{ByteSize, SelectError};

/// One property of memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Hint {
    /// `shared=true`: other ranks on this host can read it in place.
    Shared(bool),
    /// `pinned=true`: it is on the host, and a device can copy it on its own.
    Pinned(bool),
    /// `device=0`: it is on the device with this ordinal or, if pinned, for that device.
    Device(u16),
    /// `page_size=2MiB`: it is made of pages of this many bytes.
    PageSize(usize),
    /// `node=0` or `node=interleave`: its NUMA placement.
    Node(Placement),
    /// `alignment=4KiB`: its address is a multiple of this power of two.
    Alignment(usize),
    /// Any other `key=value`, for a pool of your own to understand.
    Custom {
        /// The key, in lower case.
        key: String,
        /// The value.
        value: String,
    },
}

/// Which NUMA nodes hold some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Placement {
    /// This node alone.
    Bind(u16),
    /// Every node that the process may use, page by page in turn.
    Interleave,
}

impl Hint {
    /// A [`Custom`](Self::Custom) hint.
    pub fn custom(key: &str, value: impl Into<String>) -> Self {
        Self::Custom { key: key.to_lowercase(), value: value.into() }
    }

    /// The part before the `=`.
    pub fn key(&self) -> &str {
        match self {
            Self::Shared(_) => "shared",
            Self::Pinned(_) => "pinned",
            Self::Device(_) => "device",
            Self::PageSize(_) => "page_size",
            Self::Node(_) => "node",
            Self::Alignment(_) => "alignment",
            Self::Custom { key, .. } => key,
        }
    }

    /// Whether ordinary memory, aligned as its layout asks, has this property.
    pub fn is_ordinary(&self) -> bool {
        match self {
            Self::Shared(false) | Self::Pinned(false) | Self::Alignment(_) => true,
            Self::PageSize(size) => *size == rustix::param::page_size(),
            _ => false,
        }
    }

    fn parse(key: &str, value: &str) -> Result<Self, &'static str> {
        if key.is_empty() || value.is_empty() || value.contains(['=']) {
            return Err(SYNTAX);
        }
        let lower = value.to_lowercase();
        let flag = || lower.parse().map_err(|_| "expected `true` or `false`");
        let size = || {
            let bytes = ByteSize::parse(value).map(|size| size.0);
            bytes.filter(|bytes| bytes.is_power_of_two()).ok_or(NOT_A_POWER_OF_TWO)
        };
        Ok(match key.to_lowercase().replace('-', "_").as_str() {
            "shared" => Self::Shared(flag()?),
            "pinned" => Self::Pinned(flag()?),
            "device" => Self::Device(lower.parse().map_err(|_| "expected a device's ordinal")?),
            "page_size" => Self::PageSize(size()?),
            "alignment" => Self::Alignment(size()?),
            "node" if lower == "interleave" => Self::Node(Placement::Interleave),
            "node" => Self::Node(Placement::Bind(
                lower.parse().map_err(|_| "expected a node's number or `interleave`")?,
            )),
            _ => Self::custom(key, value),
        })
    }

    fn write_value(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shared(flag) | Self::Pinned(flag) => write!(formatter, "{flag}"),
            Self::Device(number) | Self::Node(Placement::Bind(number)) => {
                write!(formatter, "{number}")
            }
            Self::Node(Placement::Interleave) => formatter.write_str("interleave"),
            Self::PageSize(size) | Self::Alignment(size) => {
                write!(formatter, "{}", ByteSize(*size))
            }
            Self::Custom { value, .. } => formatter.write_str(value),
        }
    }
}

const SYNTAX: &str = "expected `key=value` or `key?=value`, with commas between hints";
const NOT_A_POWER_OF_TWO: &str = "expected a power of two, such as `4096`, `4KiB` or `2MiB`";

impl fmt::Display for Hint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}=", self.key())?;
        self.write_value(formatter)
    }
}

/// What a caller wants of its memory: requirements, and preferences that it can do without.
///
/// As text, hints are separated by commas. `key=value` requires and `key?=value` prefers.
///
/// ```
/// # use rankwise_memory::{Hint, Hints};
/// let typed = Hints::new().require(Hint::Shared(true)).prefer(Hint::PageSize(2 << 20));
/// assert_eq!(typed, "shared=true, page_size?=2MiB".parse()?);
/// # Ok::<(), rankwise_memory::SelectError>(())
/// ```
///
/// A [`Pool`](crate::Pool) only ever sees requirements, because the registry settles the
/// preferences first. The accessors report requirements alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    required: Vec<Hint>,
    preferred: Vec<Hint>,
}

/// The value of the required hint of one variant.
macro_rules! required {
    ($hints:ident, $variant:ident) => {
        $hints.required.iter().find_map(|hint| match hint {
            Hint::$variant(value) => Some(*value),
            _ => None,
        })
    };
}

impl Hints {
    /// The most hints that one choice can take.
    pub const LIMIT: usize = 32;

    /// No hints.
    pub const fn new() -> Self {
        Self { required: Vec::new(), preferred: Vec::new() }
    }

    /// Adds a hint that the memory must meet.
    #[must_use]
    pub fn require(mut self, hint: Hint) -> Self {
        self.required.push(hint);
        self
    }

    /// Adds a hint to meet if some pool can. Earlier preferences come first.
    #[must_use]
    pub fn prefer(mut self, hint: Hint) -> Self {
        self.preferred.push(hint);
        self
    }

    /// The requirements.
    #[inline]
    pub fn required(&self) -> &[Hint] {
        &self.required
    }

    /// The preferences.
    pub fn preferred(&self) -> &[Hint] {
        &self.preferred
    }

    /// The required [`Hint::Shared`].
    #[inline]
    pub fn shared(&self) -> Option<bool> {
        required!(self, Shared)
    }

    /// The required [`Hint::Pinned`].
    #[inline]
    pub fn pinned(&self) -> Option<bool> {
        required!(self, Pinned)
    }

    /// The required [`Hint::Device`].
    #[inline]
    pub fn device(&self) -> Option<u16> {
        required!(self, Device)
    }

    /// The required [`Hint::PageSize`].
    #[inline]
    pub fn page_size(&self) -> Option<usize> {
        required!(self, PageSize)
    }

    /// The required [`Hint::Node`].
    #[inline]
    pub fn node(&self) -> Option<Placement> {
        required!(self, Node)
    }

    /// The required [`Hint::Alignment`].
    #[inline]
    pub fn alignment(&self) -> Option<usize> {
        required!(self, Alignment)
    }

    /// The value of the required [`Hint::Custom`] with this key.
    pub fn custom(&self, wanted: &str) -> Option<&str> {
        self.required.iter().find_map(|hint| match hint {
            Hint::Custom { key, value } if key == wanted => Some(value.as_str()),
            _ => None,
        })
    }

    /// The requirements without the preferences.
    pub(crate) fn requirements(&self) -> Self {
        Self { required: self.required.clone(), preferred: Vec::new() }
    }

    /// Whether a hint with this key is required.
    pub(crate) fn settles(&self, key: &str) -> bool {
        self.required.iter().any(|hint| hint.key() == key)
    }

    /// Refuses what no pool could make sense of.
    fn validated(self) -> Result<Self, SelectError> {
        let all = || self.required.iter().chain(&self.preferred);
        if all().count() > Self::LIMIT {
            return Err(SelectError::TooManyHints);
        }
        for hint in all() {
            if matches!(hint, Hint::PageSize(size) | Hint::Alignment(size) if !size.is_power_of_two())
            {
                return Err(SelectError::bad_hint(&hint.to_string(), NOT_A_POWER_OF_TWO));
            }
        }
        for hint in &self.required {
            if let Some(rival) =
                self.required.iter().find(|it| it.key() == hint.key() && *it != hint)
            {
                return Err(SelectError::bad_hint(
                    &format!("{hint},{rival}"),
                    "one key cannot have two values",
                ));
            }
        }
        Ok(self)
    }
}

impl FromStr for Hints {
    type Err = SelectError;

    fn from_str(text: &str) -> Result<Self, SelectError> {
        let mut hints = Self::new();
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        for item in items.take(Self::LIMIT + 1) {
            let bad = |reason| SelectError::bad_hint(item, reason);
            let (key, value) = item.split_once('=').ok_or_else(|| bad(SYNTAX))?;
            let preferred_key = key.trim_end().strip_suffix('?');
            let hint =
                Hint::parse(preferred_key.unwrap_or(key).trim(), value.trim()).map_err(bad)?;
            hints = if preferred_key.is_some() { hints.prefer(hint) } else { hints.require(hint) };
        }
        hints.validated()
    }
}

impl fmt::Display for Hints {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let required = self.required.iter().map(|hint| (hint, "="));
        let preferred = self.preferred.iter().map(|hint| (hint, "?="));
        for (index, (hint, sign)) in required.chain(preferred).enumerate() {
            write!(formatter, "{}{}{sign}", if index == 0 { "" } else { "," }, hint.key())?;
            hint.write_value(formatter)?;
        }
        Ok(())
    }
}

/// Hints in any form: text, [`Hints`], or one required [`Hint`].
pub trait IntoHints {
    /// Converts to [`Hints`].
    ///
    /// # Errors
    ///
    /// If a hint is malformed or contradicts another, or there are more than [`Hints::LIMIT`].
    fn into_hints(self) -> Result<Hints, SelectError>;
}

impl IntoHints for Hints {
    fn into_hints(self) -> Result<Hints, SelectError> {
        self.validated()
    }
}

impl IntoHints for &Hints {
    fn into_hints(self) -> Result<Hints, SelectError> {
        self.clone().validated()
    }
}

impl IntoHints for Hint {
    fn into_hints(self) -> Result<Hints, SelectError> {
        Hints::new().require(self).validated()
    }
}

impl<S: AsRef<str> + ?Sized> IntoHints for &S {
    fn into_hints(self) -> Result<Hints, SelectError> {
        self.as_ref().parse()
    }
}

impl IntoHints for String {
    fn into_hints(self) -> Result<Hints, SelectError> {
        self.parse()
    }
}
