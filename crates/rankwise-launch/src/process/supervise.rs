//! Seeing a started process through to its end: its output, signals, time limit and detachment.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use futures_util::future::{BoxFuture, join};
use rustix::io::Errno;
use rustix::process::Signal;
use tokio::net::unix::pipe::Receiver;
use tokio::time::{sleep, timeout};

use super::child::{self, Child};
use super::{Command, Ending, OutputWriter, Request, Supervisor};

/// How long whatever an exited process left running (a `tee`, say) has to finish its output.
const LINGER: Duration = Duration::from_millis(500);

/// The size of a pipe, and so the most that one read can return.
const CHUNK: usize = 64 << 10;

/// The most that is read from a stream once its process is over: the largest pipe there can be.
const LAST_BYTES: usize = 1 << 20;

/// Moves one of a child's output streams to its writer.
#[derive(Debug)]
pub(super) struct Pump {
    /// `None` once the stream has ended.
    source: Option<Receiver>,
    pub(super) writer: OutputWriter,
}

impl Pump {
    pub(super) fn new(source: impl Into<OwnedFd>, writer: OutputWriter) -> io::Result<Self> {
        let source = source.into();
        rustix::io::ioctl_fionbio(&source, true)?;
        // Unchecked, because it may be a terminal, which reads just as a pipe does.
        Ok(Self { source: Some(Receiver::from_owned_fd_unchecked(source)?), writer })
    }

    /// Runs to the end of the stream. It is cancel safe.
    async fn run(&mut self) {
        while let Some(source) = &self.source {
            self.writer.ready().await;
            let ready = source.readable().await;
            match ready.and_then(|()| source.try_io(|| Ok(shift(source, &mut self.writer)?))) {
                Ok(1..) => tokio::task::coop::consume_budget().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // A terminal reports its end as an error.
                _ => self.source = None,
            }
        }
    }

    /// Moves what is there now, however far behind the reader is.
    fn finish(mut self) {
        let Some(source) = &self.source else { return };
        let mut moved = 0;
        while let (..LAST_BYTES, Ok(length @ 1..)) = (moved, shift(source, &mut self.writer)) {
            moved += length;
        }
    }
}

fn shift(source: &Receiver, writer: &mut OutputWriter) -> Result<usize, Errno> {
    let mut buffer = [std::mem::MaybeUninit::uninit(); CHUNK];
    let (bytes, _) = rustix::io::read(source, &mut buffer)?;
    writer.push(bytes);
    Ok(bytes.len())
}

fn run_all([stdout, stderr]: &mut [Pump; 2]) -> BoxFuture<'_, ((), ())> {
    Box::pin(join(stdout.run(), stderr.run()))
}

/// What stands between a child of this program and the user's process. On this host they are one.
pub(super) trait Carrier {
    /// Gets `signal` to the user's process.
    async fn signal(&self, child: &Child, signal: Signal) {
        child.signal(signal);
    }

    /// Turns the child's ending into that of the user's process.
    async fn interpret(&mut self, ending: Ending) -> Ending {
        ending
    }

    /// Detaches whatever else the process needs, and returns a descriptor that must stay open.
    async fn detach(&mut self) -> io::Result<Option<OwnedFd>> {
        Ok(None)
    }
}

/// Serves the handle's requests until the process is over and its output has been moved.
pub(super) async fn supervise(
    child: Child,
    mut pumps: [Pump; 2],
    carrier: &mut impl Carrier,
    command: &Command,
    supervisor: &mut Supervisor,
) -> Ending {
    // It rings first at the time limit, and then at the end of the grace period.
    let mut alarm = Box::pin(sleep(command.get_time_limit().unwrap_or(Duration::MAX)));
    let mut verdict = None;
    let mut sent = Vec::new();

    let ending = loop {
        let pumping = pumps.iter().any(|pump| pump.source.is_some());
        let (reason, gently) = tokio::select! {
            biased;
            ending = child.wait() => break ending,
            () = &mut alarm => (Ending::TimedOut, verdict.is_none()),
            request = supervisor.request() => match request {
                Request::Cancel if verdict.is_some() => continue,
                Request::Cancel => (Ending::Cancelled, true),
                Request::Kill => (Ending::Cancelled, false),
                Request::Signal(signal) => {
                    if let Some(signal) = Signal::from_named_raw(signal as i32) {
                        carrier.signal(&child, signal).await;
                    }
                    continue;
                }
                Request::Detach(_pending) => {
                    if let Err(error) = detach(&child, &mut pumps, carrier).await {
                        tracing::warn!(%error, "a detached process may not outlive this one");
                    }
                    continue;
                }
            },
            _ = run_all(&mut pumps), if pumping => continue,
        };
        verdict.get_or_insert(reason);
        let signal = if gently { Signal::TERM } else { Signal::KILL };
        sent.push(signal.as_raw());
        carrier.signal(&child, signal).await;
        alarm.set(sleep(if gently { command.get_grace_period() } else { Duration::MAX }));
    };

    if verdict.is_none() && matches!(ending, Ending::Exited(_)) {
        let _ = timeout(LINGER, run_all(&mut pumps)).await;
    }
    drop(child);
    pumps.into_iter().for_each(Pump::finish);

    match carrier.interpret(ending).await {
        // A large process takes a while to die, so it may have been dying of something else.
        Ending::Signaled(signal) if !sent.contains(&signal) => Ending::Signaled(signal),
        ending => verdict.unwrap_or(ending),
    }
}

async fn detach(child: &Child, pumps: &mut [Pump], carrier: &mut impl Carrier) -> io::Result<()> {
    child.detach();
    let held = carrier.detach().await?;
    for source in pumps.iter_mut().filter_map(|pump| pump.source.take()) {
        let held = held.as_ref().map(OwnedFd::try_clone).transpose()?;
        child::discard(source.into_blocking_fd()?, held).await?;
    }
    Ok(())
}
