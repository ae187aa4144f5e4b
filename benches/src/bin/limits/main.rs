//! The limit of each workload of `benches/peers/workloads.c`: bare loops that do the same work with
//! no library, so with no matching, flow control or care for failures.
//!
//! A payload is written in full before any of it moves, and read only once it is whole, by the same
//! loops as in `workloads`. Which way of moving it is fastest depends on the processor and the size,
//! so each way gets brief trials, and the best gets the full ones. The output is that of `workloads`.

mod copied;
mod in_place;
mod job;
mod system;
mod wire;

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::ExitCode;

use clap::Parser;
use rankwise_benches::Result;
use rankwise_benches::trial::Trials;
use rankwise_benches::workload::{Memory, Workload, Workloads};

use crate::in_place::Blocks;
use crate::wire::{Pipe, Socket};

/// Times bare loops on the workloads of workloads.c.
#[derive(Parser)]
struct Arguments {
    /// How many processes to start.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(2..=256))]
    ranks: u16,
    /// Use a loopback socket instead of shared memory.
    #[arg(long)]
    tcp: bool,
    /// Show the brief trials of every way on standard error.
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    workloads: Workloads,
}

/// How payloads move.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    /// They are written in shared blocks, and read there.
    InPlace(Blocks),
    /// Each rank reduces a piece of all the ranks' blocks.
    Pieces,
    /// They are copied through a ring of `capacity` bytes, `chunk` at a time. Ranks that take
    /// turns can use one ring both ways, and so write what they have read.
    Pipe { capacity: usize, chunk: usize, rings: usize },
    /// They go through a socket, in writes of about `chunk` bytes where they are many or are reduced.
    Socket { chunk: usize },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    for workload in &arguments.workloads.list {
        if let Err(error) = arguments.measure(workload) {
            eprintln!("{}:{}: {error}", workload.name, workload.size);
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

impl Arguments {
    fn measure(&self, workload: &Workload) -> Result<()> {
        workload.admit(self.ranks.into())?;
        if workload.name == "idle" {
            workload.report(2, job::idle(workload.size)?);
            return Ok(());
        }
        let mut times = Vec::new();
        for way in self.ways(workload) {
            let time = self.time(workload, way, Trials::BRIEF)?;
            if self.verbose {
                eprintln!("{time:12.3} {way:?}");
            }
            times.push((time, way));
        }
        match times.into_iter().min_by(|one, other| one.0.total_cmp(&other.0)) {
            Some((_, way)) => {
                workload.report(self.ranks.into(), self.time(workload, way, Trials::FULL)?);
            }
            None => eprintln!("{} has no bare loop with these options", workload.name),
        }
        Ok(())
    }

    /// The ways that are worth trying.
    fn ways(&self, workload: &Workload) -> Vec<Way> {
        let (name, ranks) = (workload.name.as_str(), usize::from(self.ranks));
        let can_copy = ranks == 2 && copied::WORKLOADS.contains(&name);
        let mut ways = Vec::new();
        if self.tcp {
            ways.extend(
                [32 << 10, 128 << 10, 256 << 10, 1 << 20].map(|chunk| Way::Socket { chunk }),
            );
            ways.retain(|_| can_copy);
            return ways;
        }
        if can_copy {
            let pipes = [(256 << 10, 8 << 10), (512 << 10, 64 << 10), (4 << 20, 16 << 10)];
            for rings in if matches!(name, "pingpong" | "broadcast") { 1..=2 } else { 2..=2 } {
                ways.extend(pipes.map(|(capacity, chunk)| Way::Pipe { capacity, chunk, rings }));
            }
        }
        if self.workloads.buffers == Memory::Pool {
            ways.extend(Blocks::choices(workload, ranks).into_iter().map(Way::InPlace));
            ways.extend((name == "allreduce").then_some(Way::Pieces));
        }
        ways
    }

    fn time(&self, workload: &Workload, way: Way, trials: Trials) -> Result<f64> {
        let sockets = self.tcp.then(connected_pair).transpose()?;
        job::run(self.ranks.into(), trials, |rank| match way {
            Way::InPlace(blocks) => in_place::time(rank, workload, blocks),
            Way::Pieces => in_place::all_reduce_in_pieces(rank, workload.size / 8),
            Way::Pipe { capacity, chunk, rings } => copied::time(
                rank,
                workload,
                self.workloads.buffers,
                Pipe::new(rank, capacity, chunk, rings),
            ),
            Way::Socket { chunk } => {
                let stream = &sockets.as_ref().ok_or("there is no socket")?[rank.number];
                copied::time(rank, workload, self.workloads.buffers, Socket::new(stream, chunk)?)
            }
        })
    }
}

fn connected_pair() -> Result<[TcpStream; 2]> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok([TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0])
}
