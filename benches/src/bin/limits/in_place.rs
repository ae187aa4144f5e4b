//! The workloads whose payloads are written in shared memory, and read there.
//!
//! No block is acknowledged. Each workload's own answers show that a block was read by the time that
//! its turn comes again.

use std::cell::Cell;

use multiversion::multiversion;
use rankwise_benches::Result;
use rankwise_benches::workload::{Workload, check_sum, stamp, term, total, window};

use crate::job::{Rank, Slot};
use crate::system::{cast, clear, copy};

type Words = [Cell<u64>];

/// Which block is written next. On some processors that matters as much as avoiding a copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Blocks {
    /// The one that the writer has just read.
    LastRead,
    /// The next of so many of the writer's own.
    Rotating(usize),
    /// The same, [cleared](clear) before it is filled.
    Cleared(usize),
}

impl Blocks {
    pub(crate) fn choices(workload: &Workload, ranks: usize) -> Vec<Self> {
        let (name, size) = (workload.name.as_str(), workload.size);
        let (bytes, shallowest) = match name {
            "testsome" | "concurrent" => return vec![Self::LastRead, Self::Rotating(2)],
            // Beyond this, every rank reducing everything loses to each reducing a piece.
            "allreduce" if size * ranks > 4 << 20 => return Vec::new(),
            "stream" => (size * window(size), 1),
            "alltoall" => (size * ranks, 2),
            "broadcast" | "pingpong" => (size, 1),
            _ => (size, 2),
        };
        // Enough for a block to have left its reader's own caches.
        let deepest = ((4 << 20) / bytes.max(1)).clamp(shallowest, 512).next_power_of_two();
        let mut choices = [shallowest, deepest.min(8), deepest].map(Self::Rotating).to_vec();
        choices.dedup();
        if size >= 1 << 10 {
            choices.extend([Self::Cleared(shallowest), Self::Cleared(deepest)]);
        }
        if name != "stream" && (ranks == 2 || matches!(name, "broadcast" | "alltoall")) {
            choices.push(Self::LastRead);
        }
        choices
    }

    /// How many blocks of its own a writer has, unless it has none.
    fn depth(self) -> Option<usize> {
        match self {
            Self::LastRead => None,
            Self::Rotating(depth) | Self::Cleared(depth) => Some(depth),
        }
    }

    #[inline]
    fn fill(self, block: &Words, value: u64) {
        if let Self::Cleared(_) = self {
            clear(block);
        }
        fill(block, value);
    }
}

pub(crate) fn time(rank: &Rank, workload: &Workload, blocks: Blocks) -> Result<f64> {
    let (size, words, me) = (workload.size, workload.size / 8, rank.number);
    let write = |round, to, block: &Words| blocks.fill(block, stamp(round, me, to));
    let read = |round, from, block: &Words| check(block, stamp(round, from, 0));
    match workload.name.as_str() {
        "pingpong" | "broadcast" => broadcast(rank, words, blocks),
        "stream" => stream(rank, words, window(size), blocks),
        "testsome" => conversations(rank, 1, size, blocks),
        "concurrent" => conversations(rank, size, size, blocks),
        "barrier" => {
            let mesh = Mesh::new(rank, 0, blocks, false);
            rank.time(1, |round| mesh.exchange(round, |_, _| (), |_, _| Ok(())))
        }
        "halo" => {
            let mut mesh = Mesh::new(rank, words, blocks, false);
            mesh.peers.retain(|other| other.abs_diff(me) == 1);
            mesh.is_whole = rank.ranks == 2;
            rank.time(1, |round| {
                mesh.exchange(
                    round,
                    |_, out| write(round, 0, out),
                    |from, it| read(round, from, it),
                )
            })
        }
        "allgather" => {
            let mesh = Mesh::new(rank, words, blocks, false);
            rank.time(1, |round| {
                let mut own = Ok(());
                let write = |_, out: &Words| {
                    write(round, 0, out);
                    own = read(round, me, out);
                };
                mesh.exchange(round, write, |from, part| read(round, from, part)).and(own)
            })
        }
        "alltoall" => {
            let (mesh, own) = (Mesh::new(rank, words, blocks, true), vec![Cell::new(0); words]);
            rank.time(1, |round| {
                let read = |from, part: &Words| check(part, stamp(round, from, me));
                fill(&own, stamp(round, me, me));
                read(me, &own)?;
                mesh.exchange(round, |to, out| write(round, to, out), read)
            })
        }
        "allreduce" => {
            let (mesh, own) = (Mesh::new(rank, words, blocks, false), vec![Cell::new(0); words]);
            rank.time(1, |round| {
                fill(&own, bytemuck::cast([term(round, me); 2]));
                let add = |_, terms: &Words| {
                    add(cast(terms), cast(&own));
                    Ok(())
                };
                mesh.exchange(round, |_, out| copy(&own, out), add)?;
                check(&own, total(round, rank.ranks))
            })
        }
        name => Err(format!("there is no workload {name}").into()),
    }
}

#[inline]
fn fill(block: &Words, value: u64) {
    block.iter().for_each(|word| word.set(value));
}

#[inline]
fn check(block: &Words, expected: u64) -> Result<()> {
    check_sum(block.iter().map(Cell::get), block.len(), expected)
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub(crate) fn add(terms: &[Cell<f32>], sums: &[Cell<f32>]) {
    sums.iter().zip(terms).for_each(|(sum, term)| sum.set(sum.get() + term.get()));
}

/// The root rotates, so on two ranks this is a ping-pong. By its turn, a root has heard from every
/// rank that it has read all but the last `ranks - 2` blocks.
fn broadcast(rank: &Rank, words: usize, blocks: Blocks) -> Result<f64> {
    let count = blocks.depth().map_or(rank.ranks - 1, |depth| depth * rank.ranks);
    let slots = rank.slots(count, words);
    let mut turns = slots.iter().cycle().zip((0..rank.ranks).cycle());
    rank.time(1, |round| {
        let (slot, root) = turns.next().ok_or("there is no slot")?;
        if root == rank.number {
            blocks.fill(slot.words, stamp(round, root, 0));
            slot.publish(round + 1);
            return Ok(());
        }
        rank.wait(slot, round + 1);
        check(slot.words, stamp(round, root, 0))
    })
}

fn stream(rank: &Rank, words: usize, width: usize, blocks: Blocks) -> Result<f64> {
    let depth = blocks.depth().unwrap_or(1);
    let (slots, reply) = (rank.slots(depth * width, words), rank.slots(1, 0)[0]);
    let mut windows = slots.chunks(width).cycle();
    rank.time(width, |round| {
        for (index, slot) in windows.next().into_iter().flatten().enumerate() {
            if rank.number == 0 {
                blocks.fill(slot.words, stamp(round, 0, index));
                slot.publish(round + 1);
            } else {
                rank.wait(slot, round + 1);
                check(slot.words, stamp(round, 0, index))?;
            }
        }
        if rank.number == 0 {
            rank.wait(&reply, round + 1)
        } else {
            reply.publish(round + 1)
        }
        Ok(())
    })
}

/// Round trips in `lanes` at once. A question names one of `tags` places, which its answer comes from.
fn conversations(rank: &Rank, lanes: usize, tags: usize, blocks: Blocks) -> Result<f64> {
    let questions = rank.slots(lanes, 2);
    let answers = if blocks == Blocks::LastRead { questions.clone() } else { rank.slots(lanes, 2) };
    let (mut posted, mut tag, stride) = (vec![0; tags], 0, 7919 % tags);
    rank.time(lanes, |round| {
        for (question, answer) in questions.iter().zip(&answers) {
            if rank.number == 0 {
                // Each lane asks again as soon as it has its last round's answer.
                rank.wait(answer, 2 * round);
                check(&answer.words[..1], round as u64)?;
                tag += stride;
                tag -= if tag >= tags { tags } else { 0 };
                question.words[0].set(round as u64 + 1);
                question.words[1].set(tag as u64);
                question.publish(2 * round + 1);
            } else {
                rank.wait(question, 2 * round + 1);
                let place = &mut posted[question.words[1].get() as usize];
                *place = question.words[0].get();
                answer.words[0].set(*std::hint::black_box(place));
                answer.publish(2 * round + 2);
            }
        }
        Ok(())
    })
}

/// The slots of a workload in which each rank writes for its peers, and then reads what they wrote.
struct Mesh<'a> {
    rank: &'a Rank<'a>,
    peers: Vec<usize>,
    /// Whether the peers are all the other ranks.
    is_whole: bool,
    /// Whether each peer gets a block of its own.
    is_personal: bool,
    blocks: Blocks,
    slots: Vec<Slot<'a>>,
}

impl<'a> Mesh<'a> {
    fn new(rank: &'a Rank<'a>, words: usize, blocks: Blocks, is_personal: bool) -> Self {
        let depth = blocks.depth().unwrap_or(1);
        let slots =
            rank.slots(depth * rank.ranks * if is_personal { rank.ranks } else { 1 }, words);
        Self { rank, peers: rank.others.clone(), is_whole: true, is_personal, blocks, slots }
    }

    #[inline]
    fn slot(&self, round: usize, from: usize, to: usize) -> &Slot<'a> {
        let (turn, from, to) = match self.blocks.depth() {
            None if round % 2 == 1 => (0, to, from),
            None => (0, from, to),
            Some(depth) => (round & (depth - 1), from, to),
        };
        let writer = turn * self.rank.ranks + from;
        &self.slots[if self.is_personal { writer * self.rank.ranks + to } else { writer }]
    }

    /// One round. Each function is given a peer and its block.
    #[inline]
    fn exchange(
        &self,
        round: usize,
        mut write: impl FnMut(usize, &Words),
        mut read: impl FnMut(usize, &Words) -> Result<()>,
    ) -> Result<()> {
        let me = self.rank.number;
        for &to in &self.peers[..if self.is_personal { self.peers.len() } else { 1 }] {
            let slot = self.slot(round, me, to);
            write(to, slot.words);
            slot.publish(round + 1);
        }
        if self.is_whole {
            self.rank.wait_for_all(|from| self.slot(round, from, me), round + 1);
        }
        self.peers.iter().try_for_each(|&from| {
            let slot = self.slot(round, from, me);
            self.rank.wait(slot, round + 1);
            read(from, slot.words)
        })
    }
}

pub(crate) fn all_reduce_in_pieces(rank: &Rank, words: usize) -> Result<f64> {
    let slots = rank.slots(rank.ranks, words);
    let cut = |number: usize| (words * number / rank.ranks).next_multiple_of(8).min(words);
    let piece = cut(rank.number)..cut(rank.number + 1);
    let pieces: Vec<_> = slots.iter().map(|slot| cast(&slot.words[piece.clone()])).collect();
    let own = slots[rank.number].words;
    rank.time(1, |round| {
        fill(own, bytemuck::cast([term(round, rank.number); 2]));
        rank.barrier();
        sum_into_all(&pieces);
        rank.barrier();
        check(own, total(round, rank.ranks))
    })
}

/// Writes the sum of the pieces over each, in one pass.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn sum_into_all(pieces: &[&[Cell<f32>]]) {
    #[inline(always)]
    fn tile<const N: usize>(pieces: &[&[Cell<f32>]], at: usize) {
        let mut sums = [0.0; N];
        for piece in pieces {
            sums.iter_mut().zip(&piece[at..at + N]).for_each(|(sum, term)| *sum += term.get());
        }
        for piece in pieces {
            piece[at..at + N].iter().zip(sums).for_each(|(cell, sum)| cell.set(sum));
        }
    }
    /// As many as stay in registers.
    const TILE: usize = 64;
    let len = pieces[0].len();
    for number in 0..len / TILE {
        tile::<TILE>(pieces, number * TILE);
    }
    for at in len - len % TILE..len {
        tile::<1>(pieces, at);
    }
}
