//! Ranks that do random things over random links, and what has to hold whatever they do.
//!
//! A run follows from its seed, which a failure names. A message's element id, which matching
//! ignores, is its number in the run.

use fastrand::Rng;
use rankwise_proto::endpoint::{Arrival, Endpoint, Failure, MESSAGE_COST, Send, Token};
use rankwise_proto::frame::Envelope;
use rankwise_proto::{Departure, Pattern, PeerId};
use slab::Slab;

use crate::ledger::{Ending, Ledger, takes};
use crate::link::{Link, Links, Receiver};

const CONTEXTS: u64 = 2;
const TAGS: u64 = 3;

/// What may happen in a run, besides sends, receives, probes, cancelling and abandoning.
#[derive(Clone, Copy)]
struct Weather {
    drops: bool,
    departures: bool,
}

struct Message {
    source: PeerId,
    destination: PeerId,
    envelope: Envelope,
    bytes: Vec<u8>,
    is_synchronous: bool,
    /// Whether a receive that takes it has been pending since it was posted.
    was_wanted: bool,
    outcome: Option<Result<(), Failure>>,
    receive: Option<Receive>,
}

#[derive(Clone, Copy)]
struct Receive {
    pattern: Pattern,
    step: usize,
    is_probe: bool,
    is_cancelled: bool,
}

enum Request {
    Send(usize),
    Receive(Receive),
}

#[derive(Clone, PartialEq)]
enum Life {
    Running,
    Leaving,
    Gone(Departure),
}

struct Rank {
    endpoint: Endpoint<Ledger>,
    ledger: Ledger,
    requests: Slab<Request>,
    life: Life,
}

struct Simulation {
    random: Rng,
    weather: Weather,
    window: usize,
    step: usize,
    ranks: Vec<Rank>,
    /// By sender, and then by receiver.
    links: Vec<Vec<Link>>,
    messages: Vec<Message>,
}

impl Simulation {
    fn new(seed: u64, weather: Weather) -> Self {
        let mut random = Rng::with_seed(seed);
        let size = if seed.is_multiple_of(50) { 24 } else { random.usize(1..6) };
        let window = [0, MESSAGE_COST, 1_000, 5_000, 1 << 20][random.usize(..5)];
        let rank = |_| Rank {
            endpoint: Endpoint::new(size, window),
            ledger: Ledger::default(),
            requests: Slab::new(),
            life: Life::Running,
        };
        let links =
            (0..size).map(|_| (0..size).map(|_| Link::new(&mut random)).collect()).collect();
        let ranks = (0..size).map(rank).collect();
        Self { random, weather, window, step: 0, ranks, links, messages: Vec::new() }
    }

    fn any_peer(&mut self) -> PeerId {
        PeerId(self.random.u32(..self.ranks.len() as u32))
    }

    fn act(&mut self) {
        let (me, peer) = (self.any_peer(), self.any_peer());
        let life = self.ranks[me.index()].life.clone();
        match (self.random.u32(..1000), life) {
            (_, Life::Gone(_)) => {}
            (0..130, Life::Running) => {
                let most = [0, 20, 700, 3_000][self.random.usize(..4)];
                let (length, is_synchronous) =
                    (self.random.usize(..=most), self.random.u8(..4) == 0);
                self.send(me, peer, length, is_synchronous);
            }
            (130..260, Life::Running) => {
                let pattern = Pattern {
                    context: self.random.u64(..CONTEXTS),
                    source: self.random.bool().then_some(peer),
                    tag: self.random.bool().then(|| self.random.u64(..TAGS)),
                };
                let is_probe = self.random.u8(..8) == 0;
                self.receive(me, pattern, is_probe);
            }
            (260..330, _) => self.take_back(me),
            (330..332, _) if self.weather.departures => {
                self.ranks[me.index()].life = Life::Gone(Departure::Crashed);
            }
            (332..334, _) if self.weather.departures => {
                self.ranks[me.index()].life = Life::Leaving;
                self.ranks[me.index()].endpoint.start_leaving();
            }
            (334..500, _) => drop(self.flush(me)),
            _ => drop(self.read(me, peer)),
        }
        self.account(me);
    }

    fn send(&mut self, me: PeerId, peer: PeerId, length: usize, is_synchronous: bool) {
        let number = self.messages.len();
        let (context, tag) = (self.random.u64(..CONTEXTS), self.random.u64(..TAGS));
        let envelope = Envelope { context, tag, element: number as u64 };
        let mut bytes = vec![0; length];
        self.random.fill(&mut bytes);
        let was_wanted = self.ranks[peer.index()].requests.iter().any(
            |(_, it)| matches!(it, Request::Receive(receive) if takes(receive.pattern, me, envelope)),
        );

        let Rank { endpoint, ledger, requests, .. } = &mut self.ranks[me.index()];
        let links = &mut Links(&mut self.links[me.index()]);
        let has_gone = !is_synchronous
            && self.random.bool()
            && (endpoint.try_lend(links, peer, envelope, &mut bytes.clone())
                || endpoint.try_send(links, peer, envelope, &bytes));
        if !has_gone {
            let send = Send { peer, envelope, source: bytes.clone(), synchronous: is_synchronous };
            endpoint.send(ledger, requests.insert(Request::Send(number)) as Token, send);
        }
        self.messages.push(Message {
            source: me,
            destination: peer,
            envelope,
            bytes,
            is_synchronous,
            was_wanted,
            outcome: has_gone.then_some(Ok(())),
            receive: None,
        });
    }

    fn receive(&mut self, me: PeerId, pattern: Pattern, is_probe: bool) {
        self.step += 1;
        let Rank { endpoint, ledger, requests, .. } = &mut self.ranks[me.index()];
        let receive = Receive { pattern, step: self.step, is_probe, is_cancelled: false };
        let token = requests.insert(Request::Receive(receive)) as Token;
        if is_probe {
            return endpoint.probe(ledger, token, pattern);
        }
        endpoint.receive(ledger, token, pattern);
        for message in self.messages.iter_mut().filter(|message| message.destination == me) {
            message.was_wanted |= takes(pattern, message.source, message.envelope);
        }
    }

    /// Cancels, abandons or drops some request.
    fn take_back(&mut self, me: PeerId) {
        let Rank { endpoint, ledger, requests, .. } = &mut self.ranks[me.index()];
        let Some((key, request)) = self.random.choice(requests.iter_mut()) else { return };
        let token = key as Token;
        match (request, self.random.u8(..3)) {
            (Request::Send(_), _) => endpoint.withdraw(ledger, token),
            (_, _) if ledger.abandoned.contains(&token) => {}
            (Request::Receive(Receive { is_probe: false, .. }), 0) => ledger.abandoned.push(token),
            (Request::Receive(_), 1) if self.weather.drops => {
                endpoint.retract(ledger, token);
                requests.remove(key);
            }
            (Request::Receive(receive), _) => {
                receive.is_cancelled = true;
                endpoint.cancel(ledger, token, Failure::Cancelled);
            }
        }
    }

    /// Returns whether there was anything to do.
    fn flush(&mut self, me: PeerId) -> bool {
        let Rank { endpoint, ledger, life, .. } = &mut self.ranks[me.index()];
        let links = &mut self.links[me.index()];
        let is_due = endpoint.needs_flush();
        endpoint.flush(ledger, &mut Links(links));
        if *life == Life::Leaving && endpoint.pending_sends() == 0 {
            *life = Life::Gone(Departure::Left);
            return true;
        }
        is_due
    }

    /// Takes something from the link, or learns that its sender is gone. Returns whether it did.
    fn read(&mut self, me: PeerId, sender: PeerId) -> bool {
        let life = self.ranks[sender.index()].life.clone();
        let link = &mut self.links[sender.index()][me.index()];
        let Rank { endpoint, ledger, .. } = &mut self.ranks[me.index()];
        if let Life::Gone(departure) = life {
            if endpoint.departure(sender).is_some() {
                return false;
            }
            // A crash may cut off what was on its way.
            if link.len() == 0 || departure == Departure::Crashed && self.random.u8(..4) == 0 {
                endpoint.depart(ledger, sender, departure);
                return true;
            }
        }
        if link.len() == 0 {
            return false;
        }
        link.deliver(Receiver { endpoint, ledger, sender });
        if std::mem::take(&mut link.has_refused) {
            self.ranks[sender.index()].endpoint.writable(me);
        }
        true
    }

    /// Checks and records how a rank's requests have ended.
    fn account(&mut self, me: PeerId) {
        while let Some((token, ending)) = self.ranks[me.index()].ledger.endings.pop() {
            let Rank { ledger, requests, .. } = &mut self.ranks[me.index()];
            let is_abandoned = ledger.abandoned.extract_if(.., |it| *it == token).count() > 0;
            match (requests.try_remove(token as usize).expect("a request ends once"), ending) {
                (Request::Send(number), Ending::Sent(outcome)) => self.sent(number, outcome),
                (Request::Receive(receive), Ending::Received(arrival, body)) => {
                    assert!(takes(receive.pattern, arrival.source, arrival.envelope));
                    assert!(body.is_some() || is_abandoned || receive.is_probe);
                    self.received(me, receive, arrival, body);
                }
                (Request::Receive(receive), Ending::Failed(failure)) => match failure {
                    Failure::Departed(peer, _) => assert_eq!(receive.pattern.source, Some(peer)),
                    other => assert!(other == Failure::Cancelled && receive.is_cancelled),
                },
                (_, ending) => panic!("a request of another kind ended as {ending:?}"),
            }
        }
        assert!(self.ranks[me.index()].endpoint.held() <= self.window * self.ranks.len());
    }

    fn sent(&mut self, number: usize, outcome: Result<(), Failure>) {
        let message = &mut self.messages[number];
        match &outcome {
            Ok(()) => assert!(message.was_wanted || !message.is_synchronous),
            Err(Failure::Departed(peer, _)) => {
                assert!(
                    *peer == message.destination && self.ranks[peer.index()].life != Life::Running
                );
            }
            Err(other) => assert_eq!(*other, Failure::Cancelled),
        }
        message.outcome = Some(outcome);
    }

    fn received(&mut self, me: PeerId, receive: Receive, arrival: Arrival, body: Option<Vec<u8>>) {
        let message = &mut self.messages[arrival.envelope.element as usize];
        assert_eq!((message.source, message.destination), (arrival.source, me));
        assert_eq!(arrival.length, message.bytes.len());
        assert!(body.as_ref().is_none_or(|body| *body == message.bytes));
        match body {
            _ if receive.is_probe => {}
            Some(body) if self.weather.drops && self.random.u8(..5) == 0 => {
                let Rank { endpoint, ledger, .. } = &mut self.ranks[me.index()];
                endpoint.restore(ledger, arrival, body);
            }
            _ => assert!(message.receive.replace(receive).is_none(), "it is received once"),
        }
    }

    fn peers(&self) -> impl Iterator<Item = PeerId> + use<> {
        (0..self.ranks.len() as u32).map(PeerId)
    }

    fn is_running(&self, peer: PeerId) -> bool {
        self.ranks[peer.index()].life == Life::Running
    }

    /// Moves frames until none is left to move.
    fn settle(&mut self) {
        let mut is_busy = true;
        while std::mem::take(&mut is_busy) {
            for me in self.peers() {
                if !matches!(self.ranks[me.index()].life, Life::Gone(_)) {
                    for sender in self.peers() {
                        while self.read(me, sender) {
                            is_busy = true;
                        }
                    }
                    self.account(me);
                    is_busy |= self.flush(me);
                    self.account(me);
                }
            }
        }
    }

    /// Has the running ranks receive whatever is waiting for them, and returns whether any was.
    fn receive_the_rest(&mut self) -> bool {
        let mut has_found = false;
        for (me, context) in self.peers().flat_map(|me| (0..CONTEXTS).map(move |it| (me, it))) {
            let pattern = Pattern { context, source: None, tag: None };
            while self.is_running(me) && self.ranks[me.index()].endpoint.peek(pattern).is_some() {
                self.receive(me, pattern, false);
                self.account(me);
                has_found = true;
            }
        }
        has_found
    }

    fn finish(&mut self) {
        self.settle();
        for Rank { endpoint, requests, .. } in
            self.ranks.iter_mut().filter(|it| it.life == Life::Running)
        {
            for (_, request) in requests {
                let Request::Receive(Receive { pattern, is_cancelled, .. }) = *request else {
                    continue;
                };
                assert!(!is_cancelled, "a cancelled receive ends");
                assert_eq!(endpoint.peek(pattern), None, "a receive and its message both wait");
                assert!(pattern.source.is_none_or(|source| endpoint.departure(source).is_none()));
            }
        }
        while self.receive_the_rest() {
            self.settle();
        }
        for Rank { endpoint, life, .. } in &self.ranks {
            assert!(*life != Life::Leaving, "ranks that leave do not wait for each other");
            let is_idle =
                (endpoint.pending_sends(), endpoint.held()) == (0, 0) && !endpoint.has_unsent();
            assert!(is_idle || *life != Life::Running);
        }
        for message in &self.messages {
            let is_lost = !self.is_running(message.destination)
                || self.ranks[message.source.index()].life == Life::Gone(Departure::Crashed);
            match message.outcome {
                Some(Ok(())) => assert!(message.receive.is_some() || is_lost, "a message is lost"),
                Some(Err(Failure::Cancelled)) => assert!(message.receive.is_none()),
                _ => assert!(is_lost),
            }
        }
    }

    /// No receive took a message while an earlier one from that sender was left for a later receive.
    fn check_order(&self) {
        let received: Vec<_> =
            self.messages.iter().filter_map(|it| Some((it, it.receive?))).collect();
        for (index, (earlier, its_receive)) in received.iter().enumerate() {
            for (later, receive) in &received[index + 1..] {
                let is_rival = (earlier.source, earlier.destination)
                    == (later.source, later.destination)
                    && takes(receive.pattern, earlier.source, earlier.envelope);
                assert!(!is_rival || its_receive.step < receive.step, "a message was overtaken");
            }
        }
    }

    /// With everything received, less than a quarter of a window can still be owed.
    fn check_credit(&mut self) {
        let Some(length) = (self.window.min(5_000) / 4 * 3).checked_sub(MESSAGE_COST) else {
            return;
        };
        let (me, peer) = (self.any_peer(), self.any_peer());
        if self.is_running(me) && self.is_running(peer) {
            self.send(me, peer, length, false);
            self.settle();
            assert_eq!(self.messages.last().unwrap().outcome, Some(Ok(())), "credit has leaked");
        }
    }
}

/// Runs a thousand seeds, or as many as `RANKWISE_TEST_SEEDS` says.
fn simulate(weather: Weather) {
    let seeds = std::env::var("RANKWISE_TEST_SEEDS").map_or(1_000, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let run = || {
            let mut simulation = Simulation::new(seed, weather);
            (0..250 * simulation.ranks.len()).for_each(|_| simulation.act());
            simulation.finish();
            if !weather.drops && !weather.departures {
                simulation.check_order();
            }
            simulation.check_credit();
        };
        assert!(std::panic::catch_unwind(run).is_ok(), "seed {seed} failed");
    }
}

#[test]
fn messages_arrive_once_whole_and_in_order() {
    simulate(Weather { drops: false, departures: false });
}

#[test]
fn dropped_receives_lose_nothing() {
    simulate(Weather { drops: true, departures: false });
}

#[test]
fn departures_end_what_depends_on_them_and_nothing_else() {
    simulate(Weather { drops: true, departures: true });
}

/// Closing the gap at each withdrawal would move terabytes here.
#[test]
fn a_long_backlog_is_withdrawn_from_the_middle_in_linear_time() {
    const COUNT: Token = 1 << 20;
    let (mut endpoint, ledger) = (Endpoint::new(1, 0), &mut Ledger::default());
    for token in 0..COUNT {
        let (peer, envelope) = (PeerId(0), Envelope::default());
        endpoint.send(
            ledger,
            token,
            Send { peer, envelope, source: Vec::new(), synchronous: false },
        );
    }
    for distance in 0..COUNT / 2 {
        endpoint.withdraw(ledger, COUNT / 2 + distance);
        endpoint.withdraw(ledger, COUNT / 2 - 1 - distance);
        assert_eq!(ledger.endings.drain(..).count(), 2);
    }
    assert!(endpoint.pending_sends() == 0 && !endpoint.has_unsent());
}
