//! The files that ranks write when [`Config::trace_directory`](crate::Config) is set.
//!
//! Each rank appends [`Record`]s to a file of its own, so a crash costs at most that rank's last
//! moment. `rankwise run --trace` and `rankwise trace` merge the files for Perfetto.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::thread::Thread;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rankwise_launch::background::start_thread;
use serde::{Deserialize, Serialize};

use super::Operation;
use crate::runtime::warn;

/// The extension of a rank's file.
pub const EXTENSION: &str = "ranktrace";

/// The first bytes of a file. Records have no stable encoding, so this names the release.
const SIGNATURE: &str = concat!("rankwise trace ", env!("CARGO_PKG_VERSION"), "\n");
/// How long records gather after a write.
const GATHER_TIME: Duration = Duration::from_millis(1);

/// One entry of a rank's file. Times are nanoseconds since the Unix epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Record {
    /// The first of each file.
    Joined {
        /// When the rank joined its job.
        at: u64,
        /// Its number.
        rank: usize,
        /// The number of ranks.
        size: usize,
        /// Its component's name.
        name: String,
    },
    /// An operation has begun.
    Begin {
        /// When.
        at: u64,
        /// Unique within the file.
        id: u64,
        /// What it is.
        operation: Operation,
    },
    /// An operation has ended.
    End {
        /// When.
        at: u64,
        /// That of its `Begin`.
        id: u64,
        /// How.
        conclusion: Conclusion,
    },
}

/// How an operation ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Conclusion {
    /// As it should.
    Done,
    /// A receive got its message.
    Received {
        /// The sender's rank in the world.
        source: usize,
        /// The message's tag.
        tag: u64,
        /// Its length.
        bytes: usize,
        /// Grows with each message that arrives, so it orders those of one sender as they were sent.
        arrival: u64,
    },
    /// It was cancelled or dropped before it had any effect.
    Cancelled,
    /// In some other way, such as a failure or a preemption.
    Other(String),
}

impl Conclusion {
    /// In a word or a few.
    pub fn summary(&self) -> &str {
        match self {
            Self::Done | Self::Received { .. } => "done",
            Self::Cancelled => "cancelled",
            Self::Other(how) => how,
        }
    }
}

/// The records in a file's `contents`, up to the first that is not whole. `None` if it is not a
/// trace of this release.
pub fn read(contents: &[u8]) -> Option<impl Iterator<Item = Record>> {
    let mut rest = contents.strip_prefix(SIGNATURE.as_bytes())?;
    Some(std::iter::from_fn(move || {
        let record;
        (record, rest) = postcard::take_from_bytes(rest).ok()?;
        Some(record)
    }))
}

/// Collects a rank's records, for a thread that writes them.
#[derive(Debug)]
pub(crate) struct Recorder {
    next_id: AtomicU64,
    unwritten: Mutex<Unwritten>,
    /// `None` after a write has failed.
    file: Mutex<Option<File>>,
    writer: Thread,
}

#[derive(Debug)]
struct Unwritten {
    bytes: Vec<u8>,
    /// What is left of `trace_limit`, or `None` once it has been passed.
    room: Option<usize>,
}

impl Recorder {
    pub(crate) fn create(
        directory: &Path,
        limit: usize,
        (rank, size): (usize, usize),
        name: &str,
    ) -> io::Result<Arc<Self>> {
        // The size keeps a job of one that some rank starts from taking rank 0's file.
        let mut file = File::create_new(directory.join(format!("{rank}-of-{size}.{EXTENSION}")))?;
        let joined = Record::Joined { at: now(), rank, size, name: name.into() };
        file.write_all(&encode(&joined, SIGNATURE.into()))?;

        let introduction = Arc::new(OnceLock::<Weak<Self>>::new());
        let introduced = Arc::clone(&introduction);
        let writer = std::thread::Builder::new().name("rankwise-trace".into());
        let writer = start_thread(writer, Box::new(move || keep_writing(introduced.wait())))?;
        let recorder = Arc::new(Self {
            next_id: AtomicU64::new(0),
            unwritten: Mutex::new(Unwritten { bytes: Vec::new(), room: Some(limit) }),
            file: Mutex::new(Some(file)),
            writer: writer.thread().clone(),
        });
        introduction.get_or_init(|| Arc::downgrade(&recorder));
        Ok(recorder)
    }

    /// Returns the id to [`end`](Self::end) it with.
    pub(crate) fn begin(&self, at: u64, operation: Operation) -> u64 {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.add(&Record::Begin { at, id, operation });
        id
    }

    pub(crate) fn end(&self, at: u64, id: u64, conclusion: Conclusion) {
        self.add(&Record::End { at, id, conclusion });
    }

    fn add(&self, record: &Record) {
        let mut unwritten = self.unwritten.lock();
        let (Some(room), before) = (unwritten.room, unwritten.bytes.len()) else { return };
        unwritten.bytes = encode(record, std::mem::take(&mut unwritten.bytes));
        unwritten.room = room.checked_sub(unwritten.bytes.len() - before);
        let is_full = unwritten.room.is_none();
        drop(unwritten);
        if is_full {
            warn("this rank's trace ends here, at `trace_limit`; raise that setting to see more");
        }
        if before == 0 {
            self.writer.unpark();
        }
    }

    /// Writes what has gathered. Call it before the process exits.
    pub(crate) fn flush(&self) {
        // Taken first, so that two flushes keep their order.
        let mut file = self.file.lock();
        let bytes = std::mem::take(&mut self.unwritten.lock().bytes);
        if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(&bytes)) {
            *file = None;
            warn(format_args!("this rank's trace ends here, since it cannot be written: {error}"));
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.flush();
        self.writer.unpark();
    }
}

fn keep_writing(recorder: &Weak<Recorder>) {
    while let Some(()) = recorder.upgrade().map(|recorder| recorder.flush()) {
        std::thread::sleep(GATHER_TIME);
        std::thread::park();
    }
}

fn encode(record: &Record, bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(record, bytes).expect("every record has an encoding")
}

/// The time for a record. It is the wall clock, since hosts have no other in common.
pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}
