//! The workloads of two ranks whose payloads start and end in private memory.

use bytemuck::cast_slice_mut;
use rankwise::Buffer;
use rankwise::memory::SharedPool;
use rankwise_benches::Result;
use rankwise_benches::workload::{Memory, Workload, check, stamp, term, total, window};

use crate::job::Rank;
use crate::wire::Wire;

pub(crate) const WORKLOADS: [&str; 4] = ["pingpong", "broadcast", "stream", "allreduce"];

pub(crate) fn time(
    rank: &Rank,
    workload: &Workload,
    memory: Memory,
    wire: impl Wire,
) -> Result<f64> {
    // A stream of bytes has no empty message.
    let (words, link) = ((workload.size / 8).max(1), Link { rank, memory, wire });
    match workload.name.as_str() {
        "stream" => link.stream(words, window(workload.size)),
        "allreduce" => link.all_reduce(words),
        name => link.pingpong(words, name == "broadcast" || memory == Memory::Pool),
    }
}

struct Link<'a, W> {
    rank: &'a Rank<'a>,
    memory: Memory,
    wire: W,
}

impl<W: Wire> Link<'_, W> {
    /// The same kind of memory as `workloads` would have: a pool's has huge pages.
    fn allocate(&self, words: usize) -> Result<Buffer<u64>> {
        Ok(match self.memory {
            Memory::Pool => {
                SharedPool::new()?.allocate_bytes(8 * words)?.cast().map_err(|_| "unaligned")?
            }
            Memory::Vec => vec![0; words].into(),
        })
    }

    /// Repeats a read or write of `words` from the byte `done` on, until that is at least `enough`.
    #[inline]
    fn transfer(
        &mut self,
        step: impl Fn(&mut W, &mut [u8]) -> Result<usize>,
        words: &mut [u64],
        mut done: usize,
        enough: usize,
    ) -> Result<usize> {
        while done < enough {
            match step(&mut self.wire, &mut cast_slice_mut(words)[done..])? {
                0 => self.rank.pause(),
                moved => done += moved,
            }
        }
        Ok(done)
    }

    fn send(&mut self, words: &mut [u64]) -> Result<()> {
        self.transfer(W::write, words, 0, size_of_val(words)).map(drop)
    }

    fn receive(&mut self, words: &mut [u64]) -> Result<()> {
        self.transfer(W::read, words, 0, size_of_val(words)).map(drop)
    }

    /// A broadcast is the same with one buffer in place of two, as is a ping-pong in a pool's buffers.
    fn pingpong(mut self, words: usize, has_one_buffer: bool) -> Result<f64> {
        let (rank, mut out, mut inbox) = (self.rank, self.allocate(words)?, self.allocate(words)?);
        rank.time(1, |round| {
            let value = stamp(round, round % 2, 0);
            if round % 2 == rank.number {
                out.fill(value);
                return self.send(&mut out);
            }
            let inbox = if has_one_buffer { &mut out } else { &mut inbox };
            self.receive(inbox)?;
            check(inbox, words, value)
        })
    }

    fn stream(mut self, words: usize, width: usize) -> Result<f64> {
        let (rank, batch, mut window) =
            (self.rank, self.wire.batch(), self.allocate(words * width)?);
        rank.time(width, |round| {
            let mut done = 0;
            for index in 0..width {
                let (start, end, value) =
                    (index * words, (index + 1) * words, stamp(round, 0, index));
                if rank.number == 1 {
                    // Reading far ahead would push this message out of the cache.
                    let ahead = (end + batch.max(4096) / 8).min(window.len());
                    done = self.transfer(W::read, &mut window[..ahead], done, 8 * end)?;
                    check(&window[start..end], words, value)?;
                    continue;
                }
                window[start..end].fill(value);
                if 8 * end - done >= batch || index + 1 == width {
                    done = self.transfer(W::write, &mut window[..end], done, 8 * end)?;
                }
            }
            if rank.number == 0 { self.receive(&mut [0]) } else { self.send(&mut [0]) }
        })
    }

    /// Each sends all its values, and adds the other's to those that have left. On two ranks that
    /// moves no more than reducing a half each would.
    fn all_reduce(mut self, words: usize) -> Result<f64> {
        let (rank, depth, mut values) = (self.rank, self.wire.depth(), self.allocate(words)?);
        rank.time(1, |round| {
            values.fill(bytemuck::cast([term(round, rank.number); 2]));
            let (bytes, mut sent, mut added) = (cast_slice_mut(&mut values[..]), 0, 0);
            while added < bytes.len() {
                let ahead = bytes.len().min(added + depth);
                if sent < ahead && (ahead - sent >= depth / 2 || ahead == bytes.len()) {
                    sent += self.wire.write(&mut bytes[sent..ahead])?;
                }
                match self.wire.add(&mut bytes[added..sent & !3])? {
                    0 => rank.pause(),
                    moved => added += moved,
                }
            }
            check(&values, words, total(round, 2))
        })
    }
}
