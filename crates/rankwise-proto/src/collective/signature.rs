//! What the ranks of a collective must agree on, in the 64 bits that each message has room for.

use std::fmt;

/// A collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each is the collective of its name")]
pub enum Operation {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    ReduceScatter,
    Gather,
    AllGather,
    Scatter,
    AllToAll,
    Scan,
    ExclusiveScan,
}

/// The names of the operations, in their order.
const OPERATIONS: [&str; 11] = [
    "barrier",
    "broadcast",
    "reduce",
    "all_reduce",
    "reduce_scatter",
    "gather",
    "all_gather",
    "scatter",
    "all_to_all",
    "scan",
    "exclusive_scan",
];

impl Operation {
    /// The name of the method that starts it.
    pub fn name(self) -> &'static str {
        OPERATIONS[self as usize]
    }

    /// Whether every rank's result depends on every rank.
    pub(super) fn hears_from_all(self) -> bool {
        use Operation::*;
        matches!(self, Barrier | AllReduce | ReduceScatter | AllGather | AllToAll)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// The names that a signature can spell out. Others it only tells apart.
const KNOWN: [&str; 30] = [
    "nothing",
    "u8",
    "u16",
    "u32",
    "u64",
    "u128",
    "usize",
    "i8",
    "i16",
    "i32",
    "i64",
    "i128",
    "isize",
    "f16",
    "bf16",
    "f32",
    "f64",
    "Sum",
    "Product",
    "Min",
    "Max",
    "Mean",
    "BitAnd",
    "BitOr",
    "BitXor",
    "LogicalAnd",
    "LogicalOr",
    "LogicalXor",
    "MinLocation",
    "MaxLocation",
];

/// The identity of an element type or of a reduction.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Label {
    name: &'static str,
    hash: u64,
    /// The place of the name in `KNOWN`, or else a number past its end that depends on the hash.
    code: u8,
}

impl PartialEq for Label {
    /// The hash covers the name.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Label {
    /// The label of what a collective does not have.
    pub const NOTHING: Self = Self::new(KNOWN[0], 0);

    /// Makes a label. Two are the same if both their names and their `detail`s are.
    pub const fn new(name: &'static str, detail: u64) -> Self {
        const HASHES: [u64; KNOWN.len()] = {
            let (mut hashes, mut code) = ([0; KNOWN.len()], 0);
            while code < KNOWN.len() {
                hashes[code] = hash_text(KNOWN[code]);
                code += 1;
            }
            hashes
        };
        let (text, mut code) = (hash_text(name), 0);
        let hash = mix(text, detail);
        while code < KNOWN.len() && HASHES[code] != text {
            code += 1;
        }
        if code == KNOWN.len() {
            code += hash as usize % (256 - KNOWN.len());
        }
        Self { name, hash, code: code as u8 }
    }
}

/// One rank's call of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The collective.
    pub operation: Operation,
    /// Its root, or 0 if it has none.
    pub root: usize,
    /// The element type.
    pub element: Label,
    /// The reduction.
    pub reduction: Label,
    /// The number of elements that each rank reduces, or 0 if it is no reduction.
    pub length: usize,
    /// For a reduce-scatter, what [`digest`](Self::digest) makes of the parts' lengths, or else 0.
    pub partition: u64,
}

/// Says all that the ranks must agree on, as in "reduce of 8 f32 by Sum with root 0".
impl fmt::Display for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Operation::*;
        let Self { operation, root, element, reduction, length, .. } = *self;
        match operation {
            Barrier => write!(formatter, "{operation}"),
            _ if reduction == Label::NOTHING => {
                write!(formatter, "{operation} of {}", element.name)
            }
            _ => {
                write!(formatter, "{operation} of {length} {} by {}", element.name, reduction.name)
            }
        }?;
        match operation {
            Broadcast | Reduce | Gather | Scatter => write!(formatter, " with root {root}"),
            _ => Ok(()),
        }
    }
}

/// A [`Call`] in 64 bits.
///
/// The high bits are short fields, from which [`Call::difference`] tells what differs. The low 29
/// are a hash of everything else plus the length, so that a difference that the fields are too short
/// for is still noticed, and where only the length differs, it can be read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature(pub u64);

/// A field of a signature: its lowest bit and its width.
type Field = (u32, u32);
const OPERATION: Field = (60, 4);
const ROOT: Field = (46, 14);
const ELEMENT: Field = (38, 8);
const REDUCTION: Field = (30, 8);
/// Whether the length cannot be read back from the check.
const OPAQUE: Field = (29, 1);
const CHECK: Field = (0, 29);
/// A prime, so that lengths which differ by a power of two differ in the check.
const MODULUS: u64 = (1 << 29) - 3;

impl Signature {
    fn get(self, (shift, width): Field) -> u64 {
        self.0 >> shift & ((1 << width) - 1)
    }
}

impl Call {
    /// Sums up the lengths of a reduce-scatter's parts.
    pub fn digest(lengths: impl IntoIterator<Item = usize>) -> u64 {
        lengths.into_iter().fold(1, |hash, length| mix(hash, length as u64))
    }

    /// What this call's messages carry.
    #[inline]
    pub fn signature(&self) -> Signature {
        let place = |(shift, width): Field, value: u64| (value & ((1 << width) - 1)) << shift;
        let length = self.length as u64;
        Signature(
            place(OPERATION, self.operation as u64)
                | place(ROOT, self.root as u64)
                | place(ELEMENT, self.element.code.into())
                | place(REDUCTION, self.reduction.code.into())
                | place(OPAQUE, (length >= MODULUS || self.partition != 0).into())
                | place(CHECK, (self.base() + length) % MODULUS),
        )
    }

    #[inline]
    fn base(&self) -> u64 {
        mix(mix(self.element.hash, self.reduction.hash), self.partition ^ self.root as u64) >> 35
    }

    /// Says how `other`'s call, which has the signature `theirs`, differs from this one of `rank`.
    #[cold]
    pub fn difference(&self, rank: usize, other: usize, theirs: Signature) -> String {
        let ours = self.signature();
        let differs = |field| ours.get(field) != theirs.get(field);
        let named = |names: &[&'static str], field| {
            names.get(theirs.get(field) as usize).copied().unwrap_or("another").to_owned()
        };
        let (what, ours, theirs) = if differs(OPERATION) {
            ("operation", self.operation.to_string(), named(&OPERATIONS, OPERATION))
        } else if differs(ROOT) {
            ("root", self.root.to_string(), theirs.get(ROOT).to_string())
        } else if differs(ELEMENT) {
            ("element type", self.element.name.to_owned(), named(&KNOWN, ELEMENT))
        } else if differs(REDUCTION) {
            ("reduction", self.reduction.name.to_owned(), named(&KNOWN, REDUCTION))
        } else if self.reduction == Label::NOTHING {
            ("element type", self.element.name.to_owned(), "another".to_owned())
        } else if self.partition != 0 {
            return format!("ranks {rank} and {other} disagree on the lengths of the parts");
        } else if theirs.get(OPAQUE) == 1 {
            ("length", self.length.to_string(), "another".to_owned())
        } else {
            let length = (theirs.get(CHECK) + 2 * MODULUS - self.base()) % MODULUS;
            ("length", self.length.to_string(), length.to_string())
        };
        format!("the {what} is {ours} on rank {rank} but {theirs} on rank {other}")
    }
}

#[inline]
const fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

const fn hash_text(text: &str) -> u64 {
    let (mut hash, mut bytes) = (1, text.as_bytes());
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = (mix(hash, *byte as u64), rest);
    }
    hash
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: Call = Call {
        operation: Operation::Reduce,
        root: 3,
        element: Label::new("f32", 7),
        reduction: Label::new("Sum", 0),
        length: 1000,
        partition: 0,
    };

    #[test]
    fn each_difference_is_noticed_and_named() {
        let cases = [
            (Call { operation: Operation::Scan, ..CALL }, "operation is reduce on rank 0 but scan"),
            (Call { root: 12, ..CALL }, "root is 3 on rank 0 but 12"),
            (Call { element: Label::new("i32", 8), ..CALL }, "type is f32 on rank 0 but i32"),
            (Call { element: Label::new("Point", 9), ..CALL }, "type is f32 on rank 0 but another"),
            (
                Call { reduction: Label::new("Max", 0), ..CALL },
                "reduction is Sum on rank 0 but Max",
            ),
            (Call { length: 0, ..CALL }, "length is 1000 on rank 0 but 0"),
            (Call { length: 1 << 28, ..CALL }, "length is 1000 on rank 0 but 268435456"),
            (Call { length: 1000 + (1 << 32), ..CALL }, "length is 1000 on rank 0 but another"),
        ];
        for (theirs, expected) in cases {
            assert_ne!(theirs.signature(), CALL.signature());
            let said = CALL.difference(0, 1, theirs.signature());
            assert!(said.ends_with(&format!("{expected} on rank 1")), "{said}");
        }
    }

    #[test]
    fn what_the_fields_are_too_short_for_is_still_noticed() {
        let long = |length| Call { length, ..CALL }.signature();
        assert_ne!(long(1 << 30), long(1 << 31));
        assert_ne!(Call { root: 3 + (1 << 14), ..CALL }.signature(), CALL.signature());
        let parts = |lengths| Call { partition: Call::digest(lengths), ..CALL }.signature();
        assert_ne!(parts([400, 600]), parts([600, 400]));
        let layout = |detail| Call { element: Label::new("Point", detail), ..CALL }.signature();
        assert!((1..5000).all(|detail| layout(detail) != layout(0)));
    }
}
