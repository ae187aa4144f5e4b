//! Finding the peers that are gone without a word, at a cost that does not grow with the job.
//!
//! The ranks form a ring, and each pings its *successor*: the next one that is not gone. It also
//! pings the peers that it has just sent frames to, which finds a cut between two hosts that both
//! still reach the rest. Time is counted in ticks, twenty to the heartbeat timeout, and only while
//! this rank runs, so a job that is suspended as a whole loses nobody.
//!
//! A silent host takes a whole run of the ring with it. So while a successor is quiet, its watcher
//! asks after more and more of the ranks behind it until one answers, and all that do not answer
//! share the first one's deadline.
//!
//! A rank that refuses a call is *absent*: it has left or crashed. Had it left, it would have handed
//! that news to its own successor first. So its watcher asks the next rank that does answer, and
//! finds it crashed if that one's answer does not come with the news.

use std::io::{self, ErrorKind};
use std::mem;
use std::time::{Duration, Instant};

use rankwise_proto::stream::Signal;
use rankwise_proto::{Departure, PeerId};

use super::{Stage, State, Tcp};
use crate::Inbox;

const TICKS_PER_TIMEOUT: u32 = 20;

/// The quiet ticks after which a peer is gone. Of the two that remain, one may pass before the
/// first ping that goes unanswered, and one is for the news to spread.
pub(super) const PATIENCE: u32 = TICKS_PER_TIMEOUT - 2;

/// The quiet ticks after which the search behind a successor starts. It reaches four times as far
/// at each tick, which covers 65,536 ranks with five ticks to spare.
const SUSPICION: u32 = 6;

/// A link that brought this much in a tick is sent a heartbeat, since on a slow network the
/// sender's ping may be far back in the stream.
const BUSY_BYTES: usize = 1024;

/// The number of a ping that only asks for a sign of life. Any other also asks for the news.
pub(super) const SIGN_OF_LIFE: u32 = 0;

pub(super) struct Watch {
    interval: Duration,
    next_tick: Option<Instant>,
    ticks: u64,
    /// No rank closer than this along the ring is left.
    nearest: usize,
    /// The number of the pings that ask for the news. An answer vouches for the news as of then.
    question: u32,
}

impl Watch {
    pub(super) fn new(timeout: Duration) -> Self {
        let interval = timeout / TICKS_PER_TIMEOUT;
        let next_tick = Instant::now().checked_add(interval);
        Self { interval, next_tick, ticks: 1, nearest: 1, question: 1 }
    }

    pub(super) fn interval(&self) -> Duration {
        self.interval
    }

    pub(super) fn next_tick(&self) -> Option<Instant> {
        self.next_tick
    }

    /// Whether it is time for a tick. Those that were missed are not made up for.
    pub(super) fn is_due(&mut self, now: Instant) -> bool {
        let Some(due) = self.next_tick.filter(|&due| due <= now) else { return false };
        self.next_tick = due.max(now - self.interval / 2).checked_add(self.interval);
        self.ticks += 1;
        true
    }

    /// Makes the answers so far count for nothing.
    pub(super) fn renew_question(&mut self) {
        self.question += 1;
    }
}

impl Tcp {
    /// Starts watching a ring that is new, or has grown.
    pub(super) fn start_watch(&mut self) {
        self.watch.nearest = 1;
        for peer in self.successors().take(1).chain(self.shortcuts()).collect::<Vec<_>>() {
            self.call(peer);
        }
    }

    /// The ranks after this one along the ring that are not known to be gone.
    fn successors(&self) -> impl Iterator<Item = PeerId> {
        (self.watch.nearest..self.peers.len())
            .map(|distance| self.ahead(distance))
            .filter(|peer| self.peers[peer.index()].fate.is_none())
    }

    fn ahead(&self, distance: usize) -> PeerId {
        PeerId(((self.identity.me.index() + distance) % self.peers.len()) as u32)
    }

    fn is_absent(&self, peer: PeerId) -> bool {
        matches!(self.peers[peer.index()].state, State::Absent(_))
    }

    /// Has a link relay the news, and pings it with the current question.
    pub(super) fn ask(&mut self, peer: PeerId) {
        let Some(link) = self.peers[peer.index()].link() else { return self.call(peer) };
        link.relay();
        link.tell(self.news.notices(), &self.poller);
        link.signal(Signal::Ping(self.watch.question), &self.poller);
    }

    /// Counts the silence of every peer that owes an answer, and sends this tick's pings.
    pub(super) fn tick(&mut self, inbox: &mut dyn Inbox) {
        if let Some(lobby) = &mut *self.lobby {
            lobby.tick();
        }
        for &peer in self.active.clone().iter() {
            let entry = &mut self.peers[peer.index()];
            let must_end = self.stage == Stage::Closing || entry.fate.is_some() && entry.reportable;
            if let State::Calling(call) = &mut entry.state {
                call.tick();
            }
            let mut is_quiet = true;
            if let Some(link) = entry.link() {
                let received = mem::take(&mut link.pulse.received);
                let owes = must_end || !link.confirmed || link.pulse.unanswered_pings > 0;
                is_quiet = owes && received == 0;
                if !link.pulse.sent {
                    link.channel.trim();
                }
                if mem::take(&mut link.pulse.sent) {
                    link.signal(Signal::Ping(SIGN_OF_LIFE), &self.poller);
                } else if received >= BUSY_BYTES {
                    link.signal(Signal::Heartbeat, &self.poller);
                }
            }
            entry.quiet = if is_quiet { entry.quiet + 1 } else { 0 };
            if entry.quiet >= PATIENCE {
                self.give_up_on(peer, inbox);
            }
        }
        if self.stage != Stage::Closing {
            self.search();
        }
    }

    fn give_up_on(&mut self, peer: PeerId, inbox: &mut dyn Inbox) {
        let entry = &self.peers[peer.index()];
        let departure = match &entry.state {
            State::Absent(error) => self.unreachable(peer, error),
            State::Calling(call) if let Some(error) = &call.failure => {
                self.unreachable(peer, error)
            }
            _ => Departure::Silent,
        };
        self.declare(peer, departure);
        self.cut(peer, inbox);
    }

    fn unreachable(&self, peer: PeerId, error: &io::Error) -> Departure {
        let address = self.peers[peer.index()].address;
        Departure::Broken(format!("calling it at {address} failed: {error}").into())
    }

    /// Pings the successor, and those behind it for as long as they are quiet.
    fn search(&mut self) {
        let present = || self.successors().filter(|&peer| !self.is_absent(peer));
        let Some(first) = present().next() else { return };
        let mut quiet = self.peers[first.index()].quiet;
        let reach = 4_usize.saturating_pow((quiet + 1).saturating_sub(SUSPICION));
        for peer in present().take(reach).collect::<Vec<_>>() {
            self.ask(peer);
            let entry = &mut self.peers[peer.index()];
            if mem::replace(&mut entry.probed, self.watch.ticks) + 1 < self.watch.ticks {
                entry.quiet = entry.quiet.max(quiet);
            }
            quiet = entry.quiet;
            if quiet < SUSPICION {
                break;
            }
        }
    }

    /// Keeps the successor under watch as ranks go, and acts on its answer to the current question.
    pub(super) fn follow_successor(&mut self) {
        let first = self.successors().next();
        while self.watch.nearest < self.peers.len() && Some(self.ahead(self.watch.nearest)) != first
        {
            self.watch.nearest += 1;
        }
        let absent: Vec<_> = self.successors().take_while(|&peer| self.is_absent(peer)).collect();
        let present = self.successors().nth(absent.len());
        if let Some(successor) = present {
            let question = self.watch.question;
            match self.peers[successor.index()].link().map(|link| &link.pulse) {
                Some(pulse) if pulse.answered == question => {}
                Some(pulse) if pulse.asked == question => return,
                _ => return self.ask(successor),
            }
        }
        if self.stage == Stage::Leaving {
            // The successor has the news, and had not begun to leave when it said so.
            return self.close();
        }
        for peer in absent {
            let departure = match &self.peers[peer.index()].state {
                State::Absent(error) if error.kind() != ErrorKind::ConnectionRefused => {
                    self.unreachable(peer, error)
                }
                _ => Departure::Crashed,
            };
            self.declare(peer, departure);
        }
    }
}
