//! The queue of frames from one process to another, and of finished loans back.
//!
//! A frame is one cache line, a [`Cell`]: a stamp, the header, and a body of up to 16 bytes or the place of a lent one.
//! The reader waits on the stamp of the next cell, so a small message crosses between cores as a single line. A longer
//! body lies in a ring of bytes beside the cells, at a position that both ends work out for themselves, or in
//! [shuttles](super::shuttle).
//!
//! The reader tells the writer how far it has come only once it has passed an eighth of either ring. A body takes at
//! most a quarter of the bytes, and skips less than that to avoid the end, so a writer that finds no room has frames
//! unread whose reading will be told.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use rankwise_proto::frame::{Header, words_of};

use super::segment::{AtomicU32, AtomicU64, CELLS, LOANS, Segment, UnsafeCell};

const LINE: u32 = 64;
const INLINE: usize = 16;
/// How far ahead of a burst its cells are claimed from the reader's cache.
const CELLS_AHEAD: u32 = 16;
/// How far ahead the reader of a burst fetches its cells.
const READ_AHEAD: u32 = 8;
/// A writer that has written more frames than this without waiting is taken to be streaming.
const SHORT_BURST: u32 = 2;
/// The most bytes that are claimed for the next body. For a longer one, claiming delays more than it saves.
const BYTES_AHEAD: usize = 2 << 10;
/// A body of up to this many bytes is expected to be followed by another as long, whose lines then cross between the
/// cores together with its cell and not after it.
pub(super) const BYTES_WITH_CELL: usize = 1 << 10;
/// The longest body of a burst that is claimed and fetched ahead. Past it the writer is the slower end, and a reader
/// that is ahead of it would only take its lines away.
const BURST_BODY: usize = 512;
/// How many frames ahead the writer of a burst claims its bodies, and the reader fetches them.
const BODIES_CLAIMED: usize = 4;
const BODIES_FETCHED: usize = 2;

/// The part of a segment that comes before the ring of bytes. All zeros is its first state.
#[repr(C)]
pub(super) struct Control {
    pub(super) cells: [Cell; CELLS as usize],
    /// The [`Position`] of the reader, as last told.
    pub(super) read: Padded<AtomicU64>,
    /// Each is empty, or one more than the number of a finished loan.
    pub(super) returns: [AtomicU32; LOANS as usize],
}

/// Keeps a value off the lines that the processor fetches together with its neighbours'.
#[repr(C, align(128))]
pub(super) struct Padded<T>(pub(super) T);

#[repr(C, align(64))]
pub(super) struct Cell {
    /// One more than the count of frames before the one in this cell.
    pub(super) stamp: AtomicU32,
    /// The body's form in the top three bits, then [`IN_BURST`], and its length or its loan's number in the rest.
    pub(super) form: AtomicU32,
    pub(super) content: UnsafeCell<(Header, [u64; 2])>,
}

const FORM_SHIFT: u32 = 29;
/// Marks a frame that its writer is likely to follow with another at once.
const IN_BURST: u32 = 1 << 28;
const COPIED: u32 = 0;
const LENT: u32 = 1;
const GIVEN: u32 = 2;
const RETURNED: u32 = 3;
const SHUTTLED: u32 = 4;
const SHUTTLED_BACK: u32 = 5;

/// Some bytes of an arena, under the number of their loan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) loan: u32,
    pub(super) offset: u64,
    pub(super) len: u64,
}

/// Some bytes in a row of shuttles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cargo {
    pub(super) first: u32,
    pub(super) len: u32,
}

/// The body of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Body<'a> {
    Copied(&'a [u8]),
    /// In the writer's arena, for reading.
    Lent(Extent),
    /// In the writer's arena, for the reader alone to read and write.
    Given(Extent),
    /// In the reader's own arena: part of a loan, which this frame ends.
    Returned(Extent),
    /// In shuttles of this segment.
    Shuttled(Cargo),
    /// In shuttles of the segment that leads the other way.
    ShuttledBack(Cargo),
}

/// Counts of cells and bytes since the start. They wrap, which sizes that are powers of two allow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    cells: u32,
    bytes: u32,
}

impl Position {
    /// Where the next body starts in a ring of `size` bytes, and the position after its frame.
    #[inline]
    fn advance(self, body: usize, size: u32) -> (usize, Self) {
        if body <= INLINE {
            return (0, Self { cells: self.cells.wrapping_add(1), ..self });
        }
        let taken = (body as u32).next_multiple_of(LINE);
        let offset = self.bytes & (size - 1);
        let (start, skipped) =
            if offset + taken <= size { (offset, 0) } else { (0, size - offset) };
        (
            start as usize,
            Self {
                cells: self.cells.wrapping_add(1),
                bytes: self.bytes.wrapping_add(skipped + taken),
            },
        )
    }

    #[inline]
    fn since(self, earlier: Self) -> Self {
        Self {
            cells: self.cells.wrapping_sub(earlier.cells),
            bytes: self.bytes.wrapping_sub(earlier.bytes),
        }
    }
}

#[inline]
fn cell(segment: &Segment, count: u32) -> &Cell {
    &segment.control().cells[(count % CELLS) as usize]
}

/// Where the body `distance` frames after one at `start` lies, if all are as long and the ring does not end between.
#[inline]
fn later_body(start: usize, length: usize, distance: usize, size: u32) -> Option<usize> {
    let later = start + distance * length.next_multiple_of(LINE as usize);
    (later + length <= size as usize).then_some(later)
}

/// How many bytes of the ring the next frame is expected to take, after a body of `length` bytes.
#[inline]
fn expected_after(length: usize) -> usize {
    if length > INLINE && length <= BYTES_WITH_CELL { length } else { 0 }
}

/// The longest body that a ring of `size` bytes takes.
pub(super) const fn longest_body(size: u32) -> usize {
    size as usize / 4
}

/// The end that writes frames. A segment has one.
pub(super) struct Writer {
    segment: Arc<Segment>,
    written: Position,
    read: Position,
    returned: u32,
    /// How many frames have been written since the writer last waited.
    burst: u32,
    /// How many had been written when a frame last came the other way.
    answered: u32,
    /// The length of the last frame's body, if the reader [expects](Reader::expect) another.
    expected: usize,
}

impl Writer {
    pub(super) fn new(segment: Arc<Segment>) -> Self {
        Self {
            segment,
            written: Position::default(),
            read: Position::default(),
            returned: 0,
            burst: 0,
            answered: 0,
            expected: 0,
        }
    }

    /// Writes a frame, or returns `false` if there is no room.
    #[inline(always)]
    pub(super) fn write(&mut self, header: &Header, body: Body<'_>) -> bool {
        let by_reference =
            |form: u32, it: Extent| (form << FORM_SHIFT | it.loan, [it.offset, it.len], &[][..]);
        let by_shuttle =
            |form: u32, it: Cargo| (form << FORM_SHIFT | it.len, [it.first.into(), 0], &[][..]);
        let (form, words, bytes) = match body {
            Body::Copied(bytes) if bytes.len() <= INLINE => {
                (bytes.len() as u32, words_of(bytes), &[][..])
            }
            Body::Copied(bytes) => (bytes.len() as u32, [0; 2], bytes),
            Body::Lent(extent) => by_reference(LENT, extent),
            Body::Given(extent) => by_reference(GIVEN, extent),
            Body::Returned(extent) => by_reference(RETURNED, extent),
            Body::Shuttled(cargo) => by_shuttle(SHUTTLED, cargo),
            Body::ShuttledBack(cargo) => by_shuttle(SHUTTLED_BACK, cargo),
        };
        assert!(
            bytes.len() <= longest_body(self.segment.size()),
            "a body is within the transport's limits"
        );
        let (start, end) = self.written.advance(bytes.len(), self.segment.size());
        if !self.has_room_until(end) {
            return false;
        }

        if !bytes.is_empty() {
            // SAFETY: the reader has told that it is past these bytes, and comes back only after the stamp below.
            unsafe { self.segment.write(start, bytes) };
        }
        let cell = cell(&self.segment, self.written.cells);
        // SAFETY: likewise for the cell.
        cell.content.with_mut(|content| unsafe { content.write((*header, words)) });
        self.burst = self.burst.saturating_add(1);
        let is_small = form as usize <= BURST_BODY;
        cell.form.store(
            if is_small && self.burst > SHORT_BURST { form | IN_BURST } else { form },
            Relaxed,
        );
        // Release: pairs with the acquire in `Reader::has_frame`.
        cell.stamp.store(end.cells, Release);
        self.written = end;
        self.expected = expected_after(bytes.len());
        true
    }

    /// Whether a frame that takes none of the ring of bytes can be written.
    #[inline]
    pub(super) fn has_cell(&mut self) -> bool {
        self.has_room_until(self.written.advance(0, self.segment.size()).1)
    }

    #[inline(always)]
    fn has_room_until(&mut self, end: Position) -> bool {
        self.reaches(end) || {
            self.read = self.told();
            self.reaches(end)
        }
    }

    /// Claims from the reader's cache the lines that another frame like the last would write, so that it need not wait
    /// for them. The next cell is left alone, since the reader is about to look at it.
    pub(super) fn prepare(&self, body: usize) {
        let ahead = match self.burst {
            0 | 1 => 0..0,
            SHORT_BURST => 1..CELLS_AHEAD,
            _ => 0..CELLS_AHEAD,
        };
        for distance in ahead {
            self.segment.claim_cell(cell(&self.segment, self.written.cells.wrapping_add(distance)));
        }
        let (start, end) = self.written.advance(body, self.segment.size());
        if body > INLINE && body <= BYTES_AHEAD && self.reaches(end) {
            self.segment.claim_bytes(start, body);
            if self.burst > SHORT_BURST
                && body <= BURST_BODY
                && let Some(start) = later_body(start, body, BODIES_CLAIMED, self.segment.size())
            {
                self.segment.claim_bytes(start, body);
            }
        }
    }

    /// Notes that the writer has turned to reading.
    #[inline]
    pub(super) fn end_burst(&mut self) {
        self.burst = 0;
    }

    /// Claims the next frame's lines, so that their journey overlaps the making of an answer.
    #[inline]
    pub(super) fn expect_answer(&self) {
        if self.expected > 0 {
            let (start, _) = self.written.advance(self.expected, self.segment.size());
            self.segment.claim_bytes(start, self.expected);
        }
        self.segment.claim_cell(cell(&self.segment, self.written.cells));
    }

    /// Notes that a frame has come the other way, and returns whether any was written since the one before.
    #[inline]
    pub(super) fn note_arrival(&mut self) -> bool {
        std::mem::replace(&mut self.answered, self.written.cells) != self.written.cells
    }

    #[inline]
    fn reaches(&self, end: Position) -> bool {
        let unread = end.since(self.read);
        unread.cells <= CELLS && unread.bytes <= self.segment.size()
    }

    /// Where the reader was when the writer last needed to know.
    pub(super) fn known(&self) -> Position {
        self.read
    }

    /// Where the reader has last said that it is.
    pub(super) fn told(&self) -> Position {
        // Acquire: pairs with the release in `Reader::tell`, after which the reader touches nothing before this place.
        let word = self.segment.control().read.0.load(Acquire);
        Position { cells: word as u32, bytes: (word >> 32) as u32 }
    }

    /// Whether [`take_return`](Self::take_return) would give a loan.
    pub(super) fn has_return(&self) -> bool {
        self.next_return().load(Relaxed) != 0
    }

    #[inline]
    fn next_return(&self) -> &AtomicU32 {
        &self.segment.control().returns[(self.returned % LOANS) as usize]
    }

    /// The next loan that the reader has finished with.
    #[inline]
    pub(super) fn take_return(&mut self) -> Option<u32> {
        let entry = self.next_return();
        // Acquire: pairs with the release in `Returner::give_back`, which follows the last use of the loan.
        let loan = entry.load(Acquire).checked_sub(1)?;
        // The entry is next written for a loan made after this, and so is ordered by that loan's stamp.
        entry.store(0, Relaxed);
        self.returned = self.returned.wrapping_add(1);
        Some(loan)
    }
}

/// The end that reads frames. A segment has one.
pub(super) struct Reader {
    segment: Arc<Segment>,
    read: Position,
    told: Position,
    /// Whether the last frame was marked [`IN_BURST`].
    is_in_burst: bool,
    /// The length of the last frame's body, if another is [expected](Self::expect).
    expected: usize,
}

impl Reader {
    pub(super) fn new(segment: Arc<Segment>) -> Self {
        Self {
            segment,
            read: Position::default(),
            told: Position::default(),
            is_in_burst: false,
            expected: 0,
        }
    }

    #[inline]
    pub(super) fn has_frame(&self) -> bool {
        // Acquire: pairs with the release in `Writer::write`.
        cell(&self.segment, self.read.cells).stamp.load(Acquire) == self.read.cells.wrapping_add(1)
    }

    /// Asks for the next cell.
    #[inline]
    pub(super) fn fetch_next(&self) {
        self.segment.fetch_cell(cell(&self.segment, self.read.cells));
    }

    /// Asks for the lines of the next body, in case the next look finds its frame.
    #[inline]
    pub(super) fn expect(&self) {
        if self.expected > 0 {
            let (start, _) = self.read.advance(self.expected, self.segment.size());
            self.segment.fetch_bytes(start, self.expected);
        }
    }

    /// Shows the next frame to `visit`, if there is one.
    #[inline]
    pub(super) fn read<R>(&mut self, visit: impl FnOnce(&Header, Body<'_>) -> R) -> Option<R> {
        if !self.has_frame() {
            return None;
        }
        let cell = cell(&self.segment, self.read.cells);
        // SAFETY: the stamp says that the writer has finished with the cell, and it stays away until told.
        let (header, words) = cell.content.with(|content| unsafe { content.read() });
        let form = cell.form.load(Relaxed);
        let was_in_burst = std::mem::replace(&mut self.is_in_burst, form & IN_BURST != 0);
        let fetch = |distance| {
            self.segment
                .fetch_cell(self::cell(&self.segment, self.read.cells.wrapping_add(distance)));
        };
        match (was_in_burst, self.is_in_burst) {
            (true, true) => fetch(READ_AHEAD),
            (false, true) => (1..=READ_AHEAD).for_each(fetch),
            (_, false) => {}
        }
        let (form, number) = (form >> FORM_SHIFT, form & (IN_BURST - 1));
        let len = if form == COPIED { number as usize } else { 0 };
        let (start, end) = self.read.advance(len, self.segment.size());
        (self.read, self.expected) = (end, expected_after(len));
        if self.is_in_burst
            && len > INLINE
            && let Some(start) = later_body(start, len, BODIES_FETCHED, self.segment.size())
        {
            self.segment.fetch_bytes(start, len);
        }

        // The commonest form is told apart first, which spares it a jump through a table.
        if form == COPIED && len <= INLINE {
            return Some(visit(&header, Body::Copied(&bytemuck::bytes_of(&words)[..len])));
        }
        let extent = Extent { loan: number, offset: words[0], len: words[1] };
        let cargo = Cargo { first: words[0] as u32, len: number };
        let body = match form {
            LENT => Body::Lent(extent),
            GIVEN => Body::Given(extent),
            RETURNED => Body::Returned(extent),
            SHUTTLED => Body::Shuttled(cargo),
            SHUTTLED_BACK => Body::ShuttledBack(cargo),
            _ => {
                // SAFETY: as for the cell.
                return Some(unsafe {
                    self.segment.read(start, len, |bytes| visit(&header, Body::Copied(bytes)))
                });
            }
        };
        Some(visit(&header, body))
    }

    /// Tells the writer how far the reading has come, if that is due, and returns whether it was.
    #[inline]
    pub(super) fn tell(&mut self) -> bool {
        let untold = self.read.since(self.told);
        let is_due = untold.cells > CELLS / 8 || untold.bytes >= self.segment.size() / 8;
        if is_due {
            self.told = self.read;
            // Release: pairs with the acquire in `Writer::told`.
            self.segment
                .control()
                .read
                .0
                .store(u64::from(self.read.bytes) << 32 | u64::from(self.read.cells), Release);
        }
        is_due
    }
}

/// Hands loans back to the writer, from any thread of the reader's process. A segment has one.
///
/// There is always room, since no more than [`LOANS`] are out at a time.
pub(super) struct Returner {
    segment: Arc<Segment>,
    count: AtomicU32,
}

impl Returner {
    pub(super) fn new(segment: Arc<Segment>) -> Self {
        Self { segment, count: AtomicU32::new(0) }
    }

    pub(super) fn give_back(&self, loan: u32) {
        // AcqRel: whoever takes an entry for its second lap has then seen the loan that followed its emptying.
        let count = self.count.fetch_add(1, AcqRel);
        // Release: pairs with the acquire in `Writer::take_return`.
        self.segment.control().returns[(count % LOANS) as usize].store(loan + 1, Release);
    }
}
