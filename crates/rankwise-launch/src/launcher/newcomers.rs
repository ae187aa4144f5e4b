//! The ranks that a job has spawned for itself, as its launcher sees them.

use std::io;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{broadcast, mpsc};

use super::relay::Relay;
use crate::admission::tether::Tether;
use crate::process::{Ending, Process, Signal};

pub(super) struct Newcomers {
    /// `None` on every launcher but the one that keeps the hub.
    arriving: Option<mpsc::UnboundedReceiver<Tether>>,
    held: FuturesUnordered<BoxFuture<'static, io::Result<()>>>,
    signals: broadcast::Sender<Signal>,
    endings: FuturesUnordered<BoxFuture<'static, (usize, Option<Ending>)>>,
    /// The ids of those whose ending is awaited, in order.
    running: Vec<usize>,
}

impl Newcomers {
    pub(super) fn new(arriving: Option<mpsc::UnboundedReceiver<Tether>>) -> Self {
        let signals = broadcast::Sender::new(16);
        let (held, endings, running) = Default::default();
        Self { arriving, held, signals, endings, running }
    }

    pub(super) fn are_running(&self) -> bool {
        !self.held.is_empty() || !self.running.is_empty()
    }

    pub(super) fn running(&self) -> Vec<usize> {
        self.running.clone()
    }

    /// Relays their output until one more has come or gone, and returns the id and the ending of a
    /// member that has gone. It is cancel safe.
    pub(super) async fn attend(&mut self, relay: &mut Relay) -> Option<(usize, Ending)> {
        let arrival = OptionFuture::from(self.arriving.as_mut().map(|arriving| arriving.recv()));
        tokio::select! {
            Some(Some(tether)) = arrival => self.take(tether, relay),
            Some(_) = self.held.next() => {}
            Some((id, ending)) = self.endings.next() => {
                self.running.retain(|&other| other != id);
                return Some((id, ending?));
            }
            else => std::future::pending().await,
        }
        None
    }

    fn take(&mut self, tether: Tether, relay: &mut Relay) {
        let id = tether.newcomer();
        if tether.is_output() {
            let (mut process, _, writers) = Process::supervised();
            relay.follow(id, &mut process);
            self.held.push(Box::pin(tether.hold(writers, self.signals.subscribe())));
        } else {
            self.running.insert(self.running.partition_point(|&other| other < id), id);
            self.endings.push(Box::pin(async move { (id, tether.ending().await) }));
        }
    }

    pub(super) fn signal(&self, signal: Signal) {
        // A newcomer raises its signals itself, so nothing could have a suspended one continue.
        if signal != Signal::Suspend {
            let _ = self.signals.send(signal);
        }
    }

    /// Kills those that are left.
    pub(super) fn end(&mut self) {
        self.held.clear();
    }
}
