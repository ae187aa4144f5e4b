//! Who is gone: learning of it, telling the others, and telling the owner.
//!
//! What one rank finds holds for the job, so that all agree on who is in it. Each rank passes every
//! notice once over its links along the ring, and over two shortcuts that bring it to all `n` ranks
//! in about log `n` hops. A link that joins the ring later is first told all the news so far.
//!
//! The news may outrun the last frames of the rank that it is about. So the owner hears of a rank
//! that left or crashed only when the link to it has been read to its end.

use std::io::{self, ErrorKind};

use litemap::LiteMap;
use rankwise_memory::postpone::run_or_postpone;
use rankwise_proto::stream::{Cause, Notice, Signal};
use rankwise_proto::{Departure, PeerId};

use super::channel::invalid;
use super::link::{Delivery, Link};
use super::watch::SIGN_OF_LIFE;
use super::{Stage, State, Tcp};
use crate::Inbox;

/// In a job of up to this many ranks, the ring alone is fast enough.
const SMALL_JOB: usize = 8;

/// The most reads that empty a socket before its link is cut. Only a peer that is still sending
/// could need more.
const LAST_READS: usize = 1024;

#[derive(Default)]
pub(super) struct News {
    /// At most one for each rank, in the order that they were learned.
    notices: Vec<Notice>,
    /// How many of them have been acted on.
    settled: usize,
    /// How many have been logged.
    logged: usize,
    /// Whether anything has happened that [`Tcp::review`] has not seen.
    stirred: bool,
    /// The notice that this rank itself is gone, if others have found it so.
    expulsion: Option<Notice>,
    /// The notices about newcomers that other ranks have admitted sooner than this one.
    premature: LiteMap<PeerId, Notice>,
}

impl News {
    pub(super) fn notices(&self) -> &[Notice] {
        &self.notices
    }

    pub(super) fn about(&self, peer: PeerId) -> Option<Notice> {
        self.notices.iter().rfind(|notice| notice.peer == peer).copied()
    }
}

impl Tcp {
    /// This rank's edges in a de Bruijn graph, whose diameter is the logarithm of its size.
    pub(super) fn shortcuts(&self) -> impl Iterator<Item = PeerId> + use<> {
        let (me, size) = (self.identity.me.index(), self.peers.len());
        let count = if size > SMALL_JOB { 2 } else { 0 };
        (0..count).map(move |bit| PeerId(((2 * me + bit) % size) as u32))
    }

    /// Acts on a signal that came from `peer`.
    pub(super) fn heed(
        &mut self,
        peer: PeerId,
        signal: Signal,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        self.news.stirred = true;
        let (me, size) = (self.identity.me, self.peers.len());
        let entry = &mut self.peers[peer.index()];
        let reportable = entry.reportable;
        let Some(link) = entry.link() else { return Ok(()) };
        if !std::mem::replace(&mut link.confirmed, true) && reportable {
            inbox.writable(peer);
        }
        match signal {
            Signal::Heartbeat => {}
            Signal::Ping(number) => {
                if number != SIGN_OF_LIFE {
                    link.relay();
                    link.tell(&self.news.notices, &self.poller);
                }
                link.signal(Signal::Pong(number), &self.poller);
            }
            Signal::Pong(number) => {
                link.pulse.unanswered_pings = link.pulse.unanswered_pings.saturating_sub(1);
                link.pulse.answered = link.pulse.answered.max(number);
            }
            Signal::Gone(notice) if notice.peer.max(notice.witness).index() >= PeerId::LIMIT => {
                return Err(invalid("it sent news of a rank outside the job"));
            }
            Signal::Gone(notice) if notice.peer.index() >= size => {
                self.news.premature.entry(notice.peer).or_insert(notice);
            }
            Signal::Gone(notice) if notice.peer == me => {
                if self.stage == Stage::Member || notice.cause != Cause::Left {
                    self.news.expulsion = Some(notice);
                }
            }
            Signal::Gone(notice) => {
                self.learn(notice, departure(notice));
                // Its own word comes after the last of its frames.
                if notice.peer == peer {
                    self.report(peer, inbox);
                }
            }
        }
        Ok(())
    }

    /// Acts on the end of a link, or on something in it that no correct peer sends.
    #[cold]
    pub(super) fn lose_link(&mut self, peer: PeerId, error: &io::Error, inbox: &mut dyn Inbox) {
        self.news.stirred = true;
        let entry = &mut self.peers[peer.index()];
        let is_confirmed = entry.link().is_some_and(|link| link.confirmed);
        match error.kind() {
            // It may be hanging up on this rank for being dead, in which case it is not.
            _ if self.news.expulsion.is_some() => return,
            ErrorKind::InvalidData => {
                self.declare(peer, Departure::Broken(error.to_string().into()))
            }
            // The initiator gave up on a connection that never carried a frame.
            _ if !is_confirmed && entry.fate.is_none() => {
                self.set_state(peer, State::Idle);
                if self.peers[peer.index()].reportable {
                    inbox.writable(peer);
                }
                return;
            }
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                self.declare(peer, Departure::Crashed)
            }
            _ => self.declare(peer, Departure::Silent),
        }
        self.cut(peer, inbox);
    }

    /// Makes news of what this rank has found, unless the peer's fate is known already.
    pub(super) fn declare(&mut self, peer: PeerId, departure: Departure) {
        let cause = match departure {
            Departure::Left => Cause::Left,
            Departure::Crashed => Cause::Crashed,
            Departure::Silent => Cause::Silent,
            Departure::Evicted => Cause::Evicted,
            _ => Cause::Broken,
        };
        self.learn(Notice { peer, cause, witness: self.identity.me }, departure);
    }

    /// Learns what it was told about the peers that it has just come to know.
    pub(super) fn catch_up(&mut self) {
        while let Some((&peer, &notice)) = self.news.premature.first()
            && peer.index() < self.peers.len()
        {
            self.news.premature.remove(&peer);
            self.learn(notice, departure(notice));
            self.poller.ring();
        }
    }

    fn learn(&mut self, notice: Notice, departure: Departure) {
        let entry = &mut self.peers[notice.peer.index()];
        // Once this rank closes, the others' hanging up says nothing about them.
        if entry.fate.is_none() && self.stage != Stage::Closing {
            entry.fate = Some(departure);
            entry.quiet = 0;
            self.news.notices.push(notice);
            self.news.stirred = true;
        }
    }

    /// Logs what has been learnt since the last call.
    pub(super) fn log_news(&mut self) {
        let logged = std::mem::replace(&mut self.news.logged, self.news.notices.len());
        for &notice @ Notice { peer, witness, .. } in &self.news.notices[logged..] {
            let (address, departure) = (self.peers[peer.index()].address, departure(notice));
            run_or_postpone(
                move || tracing::debug!(%peer, %address, %witness, "a rank {departure}"),
            );
        }
    }

    /// Delivers what a peer's link still holds, ends it, and reports the peer if its fate is known.
    pub(super) fn cut(&mut self, peer: PeerId, inbox: &mut dyn Inbox) {
        if let State::Open(mut link) = self.set_state(peer, State::Idle) {
            let listening = self.peers[peer.index()].reportable.then_some(&mut *inbox as _);
            let mut delivery = Delivery { peer, inbox: listening, signals: &mut Vec::new() };
            for _ in 0..LAST_READS {
                let Ok(1..) = link.receive(&mut self.scratch, &mut delivery) else { break };
            }
            // If it is alive after all, this keeps it from blaming the one that hangs up.
            if let Some(notice) = self.news.about(peer).or(self.news.expulsion) {
                link.signal(Signal::Gone(notice), &self.poller);
            }
        }
        self.report(peer, inbox);
    }

    fn report(&mut self, peer: PeerId, inbox: &mut dyn Inbox) {
        let entry = &mut self.peers[peer.index()];
        if let Some(departure) = entry.fate.as_ref().filter(|_| entry.reportable) {
            entry.reportable = false;
            inbox.gone(peer, departure.clone());
        }
    }

    /// Calls [`review`](Self::review) if there is a reason to.
    #[inline]
    pub(super) fn settle(&mut self, inbox: &mut dyn Inbox) {
        if self.news.stirred {
            self.review(inbox);
        }
    }

    /// Acts on the latest news, passes it on, and mends the ring.
    #[cold]
    pub(super) fn review(&mut self, inbox: &mut dyn Inbox) {
        if let Some(notice) = self.news.expulsion {
            self.be_expelled(notice, inbox);
        }
        loop {
            self.news.stirred = false;
            let is_fresh = self.news.settled < self.news.notices.len();
            while let Some(&Notice { peer, cause, .. }) = self.news.notices.get(self.news.settled) {
                self.news.settled += 1;
                let will_end = matches!(cause, Cause::Left | Cause::Crashed);
                if !(will_end && self.peers[peer.index()].link().is_some()) {
                    self.cut(peer, inbox);
                }
            }
            if is_fresh {
                let notices = std::mem::take(&mut self.news.notices);
                self.each_link(|link, poller| link.tell(&notices, poller));
                self.news.notices = notices;
            }
            if self.stage != Stage::Closing {
                self.follow_successor();
            }
            if !self.news.stirred {
                return;
            }
        }
    }

    /// Gives up on every peer, since they have given up on this rank.
    fn be_expelled(&mut self, notice: Notice, inbox: &mut dyn Inbox) {
        inbox.expelled(departure(notice));
        let departure = departure(notice).reversed();
        self.stage = Stage::Closing;
        *self.lobby = None;
        for peer in (0..self.peers.len() as u32).map(PeerId) {
            self.peers[peer.index()].fate.get_or_insert_with(|| departure.clone());
            self.cut(peer, inbox);
        }
        self.news.expulsion = None;
    }

    pub(super) fn own_leave(&self) -> Notice {
        Notice { peer: self.identity.me, cause: Cause::Left, witness: self.identity.me }
    }

    /// Tells every linked peer, after the last frame for it, that this rank leaves.
    pub(super) fn announce_leave(&mut self) {
        self.stage = Stage::Leaving;
        self.declare(self.identity.me, Departure::Left);
        self.watch.renew_question();
        let leave = Signal::Gone(self.own_leave());
        self.each_link(|link, poller| link.signal(leave, poller));
    }

    /// Stops taking calls and finishes every stream. Hanging up sooner than the other end could make
    /// the kernel discard frames that it has not delivered.
    pub(super) fn close(&mut self) {
        self.stage = Stage::Closing;
        *self.lobby = None;
        for &peer in self.active.clone().iter() {
            if self.peers[peer.index()].link().is_none() {
                self.set_state(peer, State::Idle);
            }
        }
        self.each_link(Link::finish);
    }
}

fn departure(notice: Notice) -> Departure {
    match notice.cause {
        Cause::Left => Departure::Left,
        Cause::Crashed => Departure::Crashed,
        Cause::Silent => Departure::Silent,
        Cause::Evicted => Departure::Evicted,
        Cause::Broken => {
            Departure::Broken(format!("rank {} has no working link to it", notice.witness).into())
        }
    }
}
