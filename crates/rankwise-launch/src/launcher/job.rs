//! A running job, as one launcher sees it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::ops::Range;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep, sleep_until};

use super::newcomers::Newcomers;
use super::relay::Relay;
use super::signals::{Signals, asks_to_end};
use super::venue::Venue;
use super::{Failure, LaunchError, OnFailure, Outcome};
use crate::bootstrap::RankList;
use crate::inquiry::Inquiry;
use crate::process::{Ending, Process, Signal, State};
use crate::rendezvous::message::{News, shorten};

/// How long after a failure the other ranks are left to end by themselves. The first to exit may
/// only have noticed the trouble of another, which is still writing its message.
const SETTLE_TIME: Duration = Duration::from_millis(200);

/// How long the ranks have to receive a suspension before this program stops too.
const SUSPEND_TIME: Duration = Duration::from_millis(100);

/// How long a job is queued before the user is told why nothing happens.
const QUEUE_NOTICE_TIME: Duration = Duration::from_secs(5);

pub(super) struct Job {
    venue: Venue,
    processes: Vec<Process>,
    on_failure: OnFailure,
    relay: Relay,
    signals: Signals,
    endings: Vec<Option<Ending>>,
    running: usize,
    /// In the order in which they were seen.
    failures: Vec<Failure>,
    phase: Phase,
    interrupted: bool,
    inquiry: Option<Inquiry>,
    newcomers: Newcomers,
    newcomer_endings: BTreeMap<usize, Ending>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Settling { until: Instant },
    Stopping,
}

impl Job {
    pub(super) fn new(
        mut venue: Venue,
        processes: Vec<Process>,
        on_failure: OnFailure,
        relay: Relay,
        signals: Signals,
    ) -> Self {
        Self {
            endings: vec![None; venue.size],
            running: venue.size,
            failures: Vec::new(),
            phase: Phase::Running,
            interrupted: false,
            inquiry: None,
            newcomers: Newcomers::new(venue.member.hub().and_then(|hub| hub.tethers.take())),
            newcomer_endings: BTreeMap::new(),
            venue,
            processes,
            on_failure,
            relay,
            signals,
        }
    }

    /// The scheduler holds the first ranks to `time_limit`, and this does the same for newcomers.
    pub(super) async fn run(
        mut self,
        time_limit: Option<Duration>,
    ) -> Result<Outcome, LaunchError> {
        let waits = self.venue.own_ranks().zip(&self.processes);
        let waits = waits.map(|(rank, process)| process.wait().map(move |ending| (rank, ending)));
        let mut exits = FuturesUnordered::from_iter(waits);
        let mut linked = true;
        let mut patience = std::pin::pin!(sleep(QUEUE_NOTICE_TIME).fuse());
        let mut time_is_up = std::pin::pin!(sleep(time_limit.unwrap_or(Duration::MAX)));

        while self.running > 0 || self.newcomers.are_running() && self.phase != Phase::Stopping {
            let settled = async |phase| match phase {
                Phase::Settling { until } => sleep_until(until).await,
                _ => std::future::pending().await,
            };
            let answers_due = self.inquiry.as_ref().map(|inquiry| inquiry.deadline);
            let broken = self.relay.broken();
            tokio::select! {
                // An abort is heard before the exit that follows it.
                biased;
                news = self.venue.member.news(), if linked => {
                    linked = news.is_some();
                    self.hear(news);
                }
                Some((rank, ending)) = exits.next() => {
                    self.venue.member.tell(News::Ended { rank, ending: portable(&ending) });
                    self.record(rank, ending);
                }
                gone = self.newcomers.attend(&mut self.relay) => {
                    gone.into_iter().for_each(|(id, ending)| self.record_newcomer(id, ending));
                }
                () = &mut time_is_up, if self.running == 0 => {
                    self.stop_newcomers_as(Ending::TimedOut);
                    self.stop();
                }
                signal = self.signals.next() => self.forward(signal).await,
                () = &mut patience => {
                    if self.processes.iter().all(is_queued) {
                        self.relay.remark("the job is waiting in the scheduler's queue".into());
                    }
                }
                () = settled(self.phase) => self.stop(),
                Some(()) = OptionFuture::from(answers_due.map(sleep_until)) => {
                    self.inquiry.take().inspect(|inquiry| self.relay.remark(inquiry.to_string()));
                }
                () = broken, if self.phase != Phase::Stopping => self.stop(),
            }
        }
        self.newcomers.end();
        self.venue.member.flush().await;

        let failure = Failure::root_cause(&self.failures).cloned();
        let verdict = failure.as_ref().map(|failure| self.verdict(failure)).unwrap_or_default();
        let captured = tokio::select! {
            captured = self.relay.finish(verdict) => captured,
            // Whoever reads the output may have stalled, and must not make this program immortal.
            () = self.signals.ending() => Err(io::ErrorKind::Interrupted.into()),
        };
        let endings = self.endings.into_iter().flatten().collect();
        Ok(Outcome {
            endings,
            newcomers: self.newcomer_endings,
            failure,
            captured: captured.map_err(LaunchError::Output)?,
        })
    }

    /// Acts on news from the hub, or on the loss of the hub.
    fn hear(&mut self, news: Option<News>) {
        match news {
            Some(News::Ended { rank, ending }) => self.record(rank, ending),
            Some(News::Aborted { rank, code, reason }) => {
                self.failures.push(Failure::aborted(rank, code, reason));
                self.stop();
            }
            Some(News::Answer { rank, waits, .. }) => {
                if let Some(inquiry) = &mut self.inquiry {
                    inquiry.record(rank, waits);
                }
            }
            Some(News::Inquiry { .. }) => {}
            Some(News::HostLost { index }) => self.lose(self.venue.ranks_of(index), index),
            None => {
                let own = self.venue.own_ranks();
                self.lose(0..own.start, 0);
                self.lose(own.end..self.venue.size, 0);
            }
        }
    }

    fn lose(&mut self, ranks: Range<usize>, host: usize) {
        for rank in ranks {
            let reason = format!("the launcher of host {host} is gone or cannot be reached");
            self.record(rank, Ending::Lost(reason));
        }
    }

    fn record(&mut self, rank: usize, ending: Ending) {
        let Some(slot @ None) = self.endings.get_mut(rank) else { return };
        *slot = Some(ending.clone());
        self.running -= 1;
        self.judge(rank, ending);
    }

    fn record_newcomer(&mut self, id: usize, ending: Ending) {
        if let Entry::Vacant(slot) = self.newcomer_endings.entry(id) {
            slot.insert(ending.clone());
            self.judge(id, ending);
        }
    }

    /// Records how the newcomers that are running are about to be ended.
    fn stop_newcomers_as(&mut self, ending: Ending) {
        self.phase = Phase::Stopping;
        for id in self.newcomers.running() {
            self.record_newcomer(id, ending.clone());
        }
    }

    fn judge(&mut self, rank: usize, ending: Ending) {
        if ending.success() || (ending == Ending::Cancelled && !self.failures.is_empty()) {
            return;
        }
        let failure = Failure { rank, ending, abort_reason: None };
        match (self.on_failure, self.phase) {
            (OnFailure::Abort, Phase::Running) => {
                self.phase = Phase::Settling { until: Instant::now() + SETTLE_TIME };
            }
            (OnFailure::Continue, Phase::Running)
                if self.running > 0 || !self.newcomers.running().is_empty() =>
            {
                self.relay.remark(format!("{failure}; the others carry on"));
            }
            _ => {}
        }
        self.failures.push(failure);
    }

    fn stop(&mut self) {
        self.stop_newcomers_as(Ending::Cancelled);
        self.processes.iter().for_each(Process::cancel);
        self.newcomers.signal(Signal::Terminate);
    }

    async fn forward(&mut self, signal: Signal) {
        if signal == Signal::Quit {
            self.inquiry
                .get_or_insert_with(|| Inquiry::new(self.endings.iter().map(Option::is_some)));
            return self.venue.member.tell(News::Inquiry { host: self.venue.index });
        }
        if asks_to_end(signal)
            && (std::mem::replace(&mut self.interrupted, true)
                || self.processes.iter().any(is_queued))
        {
            self.relay.remark("interrupted; ending the job".into());
            return self.stop();
        }
        self.processes.iter().for_each(|process| process.signal(signal));
        self.newcomers.signal(signal);
        if signal == Signal::Suspend {
            sleep(SUSPEND_TIME).await;
            let _ = signal_hook::low_level::raise(libc::SIGSTOP);
        }
    }

    /// The launcher's last words: `blamed`, and then the other failures, grouped by cause.
    fn verdict(&self, blamed: &Failure) -> Vec<String> {
        let others = self.failures.iter().filter(|other| other.rank != blamed.rank);
        let mut others = Vec::from_iter(others.map(|other| (other.ending.to_string(), other)));
        rankwise_proto::sort_by_key(&mut others, |(cause, other)| (cause.clone(), other.rank));
        others.dedup_by(|a, b| a.0 == b.0 && a.1.rank == b.1.rank);
        let groups = others.chunk_by(|a, b| a.0 == b.0).map(|group| {
            let ranks = Vec::from_iter(group.iter().map(|(_, other)| other.rank));
            format!("also, {} {}", RankList(&ranks), group[0].1.ending.said_of(ranks.len()))
        });
        std::iter::once(blamed.to_string()).chain(groups).collect()
    }
}

fn is_queued(process: &Process) -> bool {
    process.state() == State::Queued
}

/// `ending`, with its text cut to what a message carries.
fn portable(ending: &Ending) -> Ending {
    match ending {
        Ending::NotStarted(reason) => Ending::NotStarted(shorten(reason)),
        Ending::Lost(reason) => Ending::Lost(shorten(reason)),
        other => other.clone(),
    }
}
