//! Making links: calling a peer, and admitting one that has called.
//!
//! When two peers call each other at once, the call of the lower one is kept. The lower one hangs
//! up on the other call before welcoming it, so no frame ever travels on the connection that loses.

use std::io::{self, ErrorKind};
use std::mem;
use std::time::{Duration, Instant};

use rankwise_memory::postpone::run_or_postpone;
use rankwise_proto::stream::Signal;
use rankwise_proto::{Departure, PeerId};

use super::greeting::Greeting;
use super::link::Link;
use super::poller::Source;
use super::{Stage, State, Tcp};
use crate::Inbox;

/// The wait before a call is made again. It doubles each time, up to one tick of the watch.
const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// The attempts to make one link, which go on until the watch runs out of patience.
pub(super) struct Call {
    attempt: Option<Greeting>,
    pause: Duration,
    /// What ended the last attempt, unless the next has gone unanswered.
    pub(super) failure: Option<io::Error>,
    /// Whether the watch has ticked since the attempt began.
    has_waited: bool,
}

impl Call {
    /// Forgets a failure that a whole tick of silence has followed. It may have been no more than the hanging up on
    /// a call that crossed with the peer's own, just before the network was cut.
    pub(super) fn tick(&mut self) {
        if self.attempt.is_some() && mem::replace(&mut self.has_waited, true) {
            self.failure = None;
        }
    }
}

impl Tcp {
    /// Has a link made, unless there is one, or one in the making, or no use for one.
    #[cold]
    pub(super) fn call(&mut self, peer: PeerId) {
        let entry = &self.peers[peer.index()];
        if matches!(entry.state, State::Idle) && entry.fate.is_none() && peer != self.identity.me {
            let call = Call { attempt: None, pause: FIRST_PAUSE, failure: None, has_waited: false };
            self.set_state(peer, State::Calling(Box::new(call)));
            self.calls_due.push((peer, None));
            self.poller.ring();
        }
    }

    /// Makes the attempts whose time has come.
    pub(super) fn make_calls(&mut self, now: Instant) {
        let due: Vec<_> =
            self.calls_due.extract_if(.., |(_, due)| due.is_none_or(|due| due <= now)).collect();
        for (peer, _) in due {
            let entry = &mut self.peers[peer.index()];
            let State::Calling(call) = &mut entry.state else { continue };
            if call.attempt.is_some() {
                continue;
            }
            let attempt =
                Greeting::call(&self.identity, peer, entry.address).and_then(|greeting| {
                    self.poller.watch(&greeting.channel, Source::Call(peer)).map(|()| greeting)
                });
            match attempt {
                Ok(greeting) => (call.attempt, call.has_waited) = (Some(greeting), false),
                Err(error) => self.fail_attempt(peer, error, now),
            }
        }
    }

    pub(super) fn attend_call(&mut self, peer: PeerId, now: Instant, inbox: &mut dyn Inbox) {
        let State::Calling(call) = &mut self.peers[peer.index()].state else { return };
        let Some(mut greeting) = call.attempt.take() else { return };
        let outcome = match greeting.advance(&self.identity) {
            Ok(None) => return call.attempt = Some(greeting),
            Ok(Some(_)) => self.open(peer, greeting, true, inbox),
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            self.fail_attempt(peer, error, now);
        }
    }

    /// Keeps or drops a connection whose initiator has proved the secret.
    pub(super) fn admit(&mut self, peer: PeerId, mut greeting: Greeting, inbox: &mut dyn Inbox) {
        let me = self.identity.me;
        let Some(entry) = self.peers.get(peer.index()).filter(|_| peer != me) else { return };
        match (&entry.state, &entry.fate) {
            (State::Open(_), _) => return,
            (State::Calling(call), _) if call.attempt.is_some() && me < peer => return,
            // One that is leaving still calls, to hand over the news.
            (_, None | Some(Departure::Left)) => {}
            (_, Some(_)) => {
                greeting.welcome();
                let notice = self.news.about(peer).map(|notice| Signal::Gone(notice).encode());
                // A courtesy to a rank that was taken for dead, which finds out anyway.
                let _ = greeting.channel.write(notice.as_ref().map_or(&[], |notice| notice));
                return;
            }
        }
        greeting.welcome();
        if let Err(error) = self.open(peer, greeting, false, inbox) {
            run_or_postpone(
                move || tracing::debug!(%peer, %error, "could not keep a connection; the peer will call again"),
            );
        }
    }

    fn open(
        &mut self,
        peer: PeerId,
        mut greeting: Greeting,
        is_initiator: bool,
        inbox: &mut dyn Inbox,
    ) -> io::Result<()> {
        self.poller.add_link(&greeting.channel, peer)?;
        let encrypted = greeting.channel.is_encrypted();
        let address = self.peers[peer.index()].address;
        run_or_postpone(move || tracing::debug!(%peer, %address, encrypted, "linked"));
        let early = mem::take(&mut greeting.heard);
        let mut link = Link::new(peer, greeting.channel, is_initiator);
        // This carries the responder's welcome, and is the initiator's confirmation.
        link.signal(Signal::Heartbeat, &self.poller);
        if self.stage == Stage::Leaving {
            link.signal(Signal::Gone(self.own_leave()), &self.poller);
        }
        self.set_state(peer, State::Open(Box::new(link)));
        if self.shortcuts().any(|shortcut| shortcut == peer) {
            self.ask(peer);
        }
        if is_initiator && self.peers[peer.index()].reportable {
            inbox.writable(peer);
        }
        self.receive(peer, inbox, |link, _, delivery| link.receive_early(&early, delivery));
        Ok(())
    }

    fn fail_attempt(&mut self, peer: PeerId, error: io::Error, now: Instant) {
        let entry = &mut self.peers[peer.index()];
        let (address, reason) = (entry.address, error.to_string());
        run_or_postpone(move || tracing::debug!(%peer, %address, error = reason, "a call failed"));
        // A rank listens from before its address is known until it is gone.
        if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::InvalidData) {
            self.set_state(peer, State::Absent(Box::new(error)));
            self.watch.renew_question();
            self.poller.ring();
        } else if let State::Calling(call) = &mut entry.state {
            self.calls_due.push((peer, Some(now + call.pause)));
            call.pause = (2 * call.pause).min(self.watch.interval());
            call.failure = Some(error);
        }
    }
}
