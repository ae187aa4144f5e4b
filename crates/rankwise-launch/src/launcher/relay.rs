//! Merging the ranks' output, line by line.
//!
//! A task for each stream of each rank cuts it at line ends. One thread writes all the pieces, so
//! lines stay whole even where both streams lead to one file. Every queue on the way is bounded,
//! so a slow reader slows the ranks.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::background::{self, Task};
use crate::process::{OutputReader, Process};

/// The longest line that is sure to arrive whole.
const MAX_LINE_LEN: usize = 16 << 20;

/// How long rank 0's unfinished line, a prompt or a progress bar, is held back from a terminal.
const PROMPT_TIME: Duration = Duration::from_millis(30);

const READ_SIZE: usize = 16 << 10;
const QUEUED_PIECES: usize = 16;
const STDERR: usize = 1;

type Captured = [Vec<u8>; 2];

struct Piece {
    author: Author,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
struct Author {
    /// `None` for the launcher.
    rank: Option<usize>,
    /// 0 for standard output, and 1 for standard error.
    stream: usize,
}

pub(super) struct Relay {
    pieces: mpsc::Sender<Piece>,
    readers: Vec<Task>,
    written: BoxFuture<'static, io::Result<io::Result<Captured>>>,
    terminals: [bool; 2],
}

impl Relay {
    pub(super) fn new(captures: bool, prefixes: bool) -> io::Result<Self> {
        let (pieces, mut queue) = mpsc::channel(QUEUED_PIECES);
        let (report, written) = background::reply();
        let write = move || {
            let mut page =
                Page { prefixes, merged: !captures && streams_are_one(), open: [None; 2] };
            let mut captured = Captured::default();
            let result =
                std::iter::from_fn(|| queue.blocking_recv()).try_for_each(|piece: Piece| {
                    let stream = piece.author.stream;
                    let text = page.lay_out(piece);
                    match stream {
                        _ if captures => io::Write::write_all(&mut captured[stream], &text),
                        STDERR => write_all(io::stderr().as_fd(), &text),
                        _ => write_all(io::stdout().as_fd(), &text),
                    }
                });
            report(result.map(|()| captured));
        };
        let thread = std::thread::Builder::new().name("rankwise-output".into());
        background::start_thread(thread, Box::new(write))?;
        let terminals =
            [io::stdout().is_terminal(), io::stderr().is_terminal()].map(|is| is && !captures);
        Ok(Self { pieces, readers: Vec::new(), written: Box::pin(written), terminals })
    }

    pub(super) fn follow(&mut self, rank: usize, process: &mut Process) {
        for (stream, reader) in
            [process.take_stdout(), process.take_stderr()].into_iter().enumerate()
        {
            let (author, prompts) =
                (Author { rank: Some(rank), stream }, rank == 0 && self.terminals[stream]);
            if let Some(reader) = reader {
                self.start_reader(Box::pin(cut_into_lines(
                    reader,
                    author,
                    prompts,
                    self.pieces.clone(),
                )));
            }
        }
    }

    /// Writes a line of the launcher's own, without waiting for it.
    pub(super) fn remark(&mut self, text: String) {
        let pieces = self.pieces.clone();
        self.start_reader(Box::pin(async move { drop(pieces.send(remark(&text)).await) }));
    }

    fn start_reader(&mut self, reader: BoxFuture<'static, ()>) {
        self.readers.push(Task::spawn(&Handle::current(), reader));
    }

    /// Waits until a write has failed. It is cancel safe.
    pub(super) fn broken(&self) -> impl Future<Output = ()> + use<> {
        let pieces = self.pieces.clone();
        async move { pieces.closed().await }
    }

    /// Writes the rest of the ranks' output and then `remarks`, and returns what was captured.
    pub(super) async fn finish(self, remarks: Vec<String>) -> io::Result<Captured> {
        for reader in self.readers {
            reader.join().await;
        }
        for text in remarks {
            let _ = self.pieces.send(remark(&text)).await;
        }
        drop(self.pieces);
        self.written.await?
    }
}

fn remark(text: &str) -> Piece {
    Piece {
        author: Author { rank: None, stream: STDERR },
        bytes: format!("rankwise: {text}\n").into(),
    }
}

async fn cut_into_lines(
    mut reader: OutputReader,
    author: Author,
    prompts: bool,
    pieces: mpsc::Sender<Piece>,
) {
    let mut pending = Vec::new();
    let mut due = None;
    loop {
        let searched = pending.len();
        pending.reserve(READ_SIZE);
        let read = match due {
            Some(due) => timeout_at(due, reader.read_buf(&mut pending)).await.ok(),
            None => Some(reader.read_buf(&mut pending).await),
        };
        let ended = matches!(read, Some(Ok(0) | Err(_)));
        let length = match pending[searched..].iter().rposition(|&byte| byte == b'\n') {
            Some(newline) => searched + newline + 1,
            None if ended || read.is_none() || pending.len() > MAX_LINE_LEN => pending.len(),
            None => 0,
        };
        if length > 0 {
            let rest = pending.split_off(length);
            let bytes = std::mem::replace(&mut pending, rest);
            due = None;
            if pieces.send(Piece { author, bytes }).await.is_err() {
                return;
            }
        }
        if ended {
            return;
        }
        if prompts && !pending.is_empty() {
            due.get_or_insert_with(|| Instant::now() + PROMPT_TIME);
        }
    }
}

/// What has been written so far, as far as it bears on the next piece.
struct Page {
    prefixes: bool,
    /// Both streams lead to the same place.
    merged: bool,
    /// The author of each stream's last line, if that is unfinished.
    open: [Option<Author>; 2],
}

impl Page {
    fn lay_out(&mut self, Piece { author, bytes }: Piece) -> Vec<u8> {
        let open = &mut self.open[if self.merged { 0 } else { author.stream }];
        let previous = std::mem::replace(open, (!bytes.ends_with(b"\n")).then_some(author));
        let continues = previous == Some(author);
        let mut text = if previous.is_some() && !continues { vec![b'\n'] } else { Vec::new() };
        match author.rank.filter(|_| self.prefixes) {
            None if text.is_empty() => return bytes,
            None => text.extend(bytes),
            Some(rank) => {
                let prefix = format!("[{rank}] ");
                for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
                    if index > 0 || !continues {
                        text.extend_from_slice(prefix.as_bytes());
                    }
                    text.extend_from_slice(line);
                }
            }
        }
        text
    }
}

fn streams_are_one() -> bool {
    let identity = |stream| rustix::fs::fstat(stream).ok().map(|file| (file.st_dev, file.st_ino));
    identity(io::stdout().as_fd()) == identity(io::stderr().as_fd())
}

/// Unlike `Write::write_all`, it copes with a stream that someone has made non-blocking.
fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => {
                let _ = poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_line_is_continued_by_its_author_and_closed_for_others() {
        let mut page = Page { prefixes: true, merged: true, open: [None; 2] };
        let pieces = [(0, 0, "a"), (0, 0, "b\nc"), (1, 0, "d\n\n"), (0, 0, "e"), (0, 1, "f\n")];
        let text = pieces.map(|(rank, stream, text)| {
            page.lay_out(Piece { author: Author { rank: Some(rank), stream }, bytes: text.into() })
        });
        assert_eq!(text.concat(), b"[0] ab\n[0] c\n[1] d\n[1] \n[0] e\n[0] f\n");
    }
}
