//! Catching the signals that are passed on to the ranks.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::signal::unix::{self, SignalKind, signal};

use crate::process::Signal;
use crate::sys;

const FORWARDED: [Signal; 8] = [
    Signal::Hangup,
    Signal::Interrupt,
    Signal::Quit,
    Signal::Terminate,
    Signal::User1,
    Signal::User2,
    Signal::Suspend,
    Signal::Continue,
];

pub(super) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub(super) fn new(catches: bool) -> io::Result<Self> {
        if catches && sys::is_ignored(libc::SIGCHLD) {
            // Inherited like that, it would have the kernel throw the ranks' exit statuses away.
            drop(signal(SignalKind::child())?);
        }
        let mut streams = Vec::new();
        // `nohup` ignores SIGHUP for its whole family. Catching it would undo that for the ranks.
        let wanted =
            |kind: &Signal| catches && !(*kind == Signal::Hangup && sys::is_ignored(libc::SIGHUP));
        for kind in FORWARDED.into_iter().filter(wanted) {
            streams.push((kind, signal(SignalKind::from_raw(kind as i32))?));
        }
        Ok(Self(streams))
    }

    /// The next signal. It is cancel safe.
    pub(super) async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let caught = streams.position(|(_, it)| it.poll_recv(context) == Poll::Ready(Some(())));
            caught.map_or(Poll::Pending, |place| Poll::Ready(self.0[place].0))
        })
        .await
    }

    /// Waits for a signal that asks this program to end.
    pub(super) async fn ending(&mut self) {
        while !asks_to_end(self.next().await) {}
    }
}

pub(super) fn asks_to_end(signal: Signal) -> bool {
    matches!(signal, Signal::Interrupt | Signal::Terminate)
}
