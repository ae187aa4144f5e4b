//! The meeting place: it admits members, ends their rounds, and passes on the launchers' news.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rankwise_proto::handshake::{Secret, Session};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::board::{Board, Verdict};
use super::link::{Link, LinkError, Outgoing, Receipt, receive, verify};
use super::message::{Call, Fault, News, Reply, Seat, decode, encode};
use super::socket::{Acceptor, Connection, Listener};
use crate::admission::tether::Tether;
use crate::background::{Task, spawn};
use crate::{background, descriptors};

/// How long a connection has to prove that it holds the secret.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How many more unproven connections are kept than there are members. Past that the oldest goes,
/// so strangers cannot keep the ranks out.
const SPARE_CONNECTIONS: usize = 32;
/// How long [`Hub::flush`] waits for a member that does not read.
const FLUSH_TIME: Duration = Duration::from_secs(5);

type Outbox = mpsc::UnboundedSender<Outgoing>;

/// A running hub. Dropping it closes the listener and every link.
#[derive(Debug)]
pub(crate) struct Hub {
    events: mpsc::UnboundedSender<Event>,
    _tasks: [Task; 2],
    background: Handle,
    /// The newcomers' streams, until a launcher takes them.
    pub(crate) tethers: Option<mpsc::UnboundedReceiver<Tether>>,
}

enum Event {
    Sit(Seat, Outbox, Option<IpAddr>, oneshot::Sender<()>),
    Call(Seat, Call),
    Closed(Seat),
    Flush(Receipt),
}

impl Hub {
    /// Serves a job of `size` ranks and `hosts` launchers.
    pub(crate) fn open(
        listener: Listener,
        secret: Secret,
        size: usize,
        hosts: usize,
    ) -> io::Result<Self> {
        descriptors::reserve(size + hosts)?;
        let background = background::runtime()?;
        let acceptor = {
            let _context = background.enter();
            listener.register()?
        };
        let (events, mut inbox) = mpsc::unbounded_channel();
        let mut room = Room {
            ranks: Table::new(size),
            hosts: Table::new(hosts),
            refused: VecDeque::new(),
            root: None,
        };
        let serving = Task::spawn(
            &background,
            Box::pin(async move {
                while let Some(event) = inbox.recv().await {
                    room.handle(event);
                }
            }),
        );
        let ((tie, tethers), calls) = (mpsc::unbounded_channel(), events.clone());
        let greet = move |caller, session: Session| match Tether::recognise(caller, session.route())
        {
            Ok(tether) => drop(tie.send(tether)),
            Err(caller) => {
                start_attending(&Handle::current(), Link::answered(caller, session), calls.clone());
            }
        };
        let admitting = admit(acceptor, secret, size + hosts, Arc::new(greet));
        let _tasks = [serving, Task::spawn(&background, admitting)];
        Ok(Self { events, _tasks, background, tethers: Some(tethers) })
    }

    /// A link for the member in this process.
    pub(super) fn attach(&self) -> Link {
        let (near, far) = Link::pair(None);
        start_attending(&self.background, far, self.events.clone());
        near
    }

    /// Waits until all that the hub has said to other processes is with the kernel, so that this
    /// process may exit.
    pub(super) async fn flush(&self) {
        let (marker, written) = oneshot::channel();
        let _ = self.events.send(Event::Flush(marker.into()));
        let _ = timeout(FLUSH_TIME, written).await;
    }
}

type Greeter = Arc<dyn Fn(Connection, Session) + Send + Sync>;

/// Has `greet` called for each connection that proves the secret. About `expected` of them will.
pub(crate) fn admit(
    acceptor: Acceptor,
    secret: Secret,
    expected: usize,
    greet: Greeter,
) -> BoxFuture<'static, ()> {
    Box::pin(keep_admitting(acceptor, secret, expected, greet))
}

async fn keep_admitting(acceptor: Acceptor, secret: Secret, expected: usize, greet: Greeter) {
    let limit = expected + SPARE_CONNECTIONS;
    let mut unproven = VecDeque::<AbortHandle>::new();
    loop {
        let accepted = acceptor.accept().await;
        if unproven.len() >= limit || accepted.is_err() {
            unproven.retain(|handshake| !handshake.is_finished());
        }
        if unproven.len() >= limit || accepted.is_err() {
            unproven.pop_front().inspect(AbortHandle::abort);
        }
        let Ok(mut connection) = accepted else {
            // Most likely out of descriptors, which trying again at once would not cure.
            sleep(Duration::from_millis(1)).await;
            continue;
        };
        let (secret, greet) = (secret.clone(), greet.clone());
        let handshake = spawn(
            &Handle::current(),
            Box::pin(async move {
                match timeout(HANDSHAKE_TIME, verify(&mut connection, &secret)).await {
                    Ok(Ok(session)) => greet(connection, session),
                    Ok(Err(LinkError::Refused(error))) => {
                        tracing::warn!(%error, "refused a connection to the job's root");
                    }
                    Ok(Err(LinkError::Io(_))) | Err(_) => {}
                }
            }),
        );
        unproven.push_back(handshake.abort_handle());
        tokio::task::yield_now().await;
    }
}

fn start_attending(runtime: &Handle, link: Link, events: mpsc::UnboundedSender<Event>) {
    spawn(runtime, attend(link, events).map(drop).boxed());
}

/// Turns one member's calls into events, until it closes its link or talks nonsense.
async fn attend(link: Link, events: mpsc::UnboundedSender<Event>) -> Option<()> {
    let Link { outgoing, mut incoming, outward } = link;
    let Call::Sit(seat) = decode(&receive(&mut incoming).await?)? else { return None };
    let (accept, accepted) = oneshot::channel();
    events.send(Event::Sit(seat, outgoing, outward, accept)).ok()?;
    accepted.await.ok()?;
    while let Some(call) = receive(&mut incoming).await.and_then(|body| decode(&body)) {
        events.send(Event::Call(seat, call)).ok()?;
    }
    events.send(Event::Closed(seat)).ok()
}

/// The members of one kind.
struct Table {
    board: Board,
    outboxes: Vec<Option<Outbox>>,
}

impl Table {
    fn new(size: usize) -> Self {
        Self { board: Board::new(size), outboxes: vec![None; size] }
    }

    fn send(&self, members: impl IntoIterator<Item = usize>, reply: &Reply) {
        let body = encode(reply);
        for outbox in members.into_iter().filter_map(|member| self.outboxes[member].as_ref()) {
            let _ = outbox.send(Outgoing::Frame(body.clone()));
        }
    }

    fn settle(&mut self, root: Option<IpAddr>) {
        let Some((waiting, verdict)) = self.board.settle() else { return };
        let reply = match verdict {
            Verdict::AllCame => Reply::Welcome { root },
            Verdict::Gathered(gifts) => Reply::Gathered(gifts),
            Verdict::Failed(fault) => Reply::Failed(fault),
        };
        self.send(waiting, &reply);
    }
}

struct Room {
    ranks: Table,
    hosts: Table,
    /// The latest callers that were turned away. A flush has to wait for their reasons too.
    refused: VecDeque<Outbox>,
    /// The address at which another host first reached this one.
    root: Option<IpAddr>,
}

impl Room {
    fn table(&mut self, seat: Seat) -> (&mut Table, usize) {
        match seat {
            Seat::Rank { rank, .. } => (&mut self.ranks, rank),
            Seat::Host { index, .. } => (&mut self.hosts, index),
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Sit(seat, outbox, outward, accept) => {
                let agreed = self.check(seat);
                let (table, member) = self.table(seat);
                match agreed.and_then(|()| table.board.sit(member)) {
                    Ok(()) => {
                        table.outboxes[member] = Some(outbox);
                        self.root = self.root.or(outward);
                        let _ = accept.send(());
                    }
                    Err(fault) => {
                        table.board.refused(&fault);
                        let _ = outbox.send(Outgoing::Frame(encode(&Reply::Failed(fault))));
                        if self.refused.len() == SPARE_CONNECTIONS {
                            self.refused.pop_front();
                        }
                        self.refused.push_back(outbox);
                    }
                }
            }
            Event::Call(seat, call) => {
                let (table, member) = self.table(seat);
                match call {
                    Call::Sit(_) => {}
                    Call::Give(bytes) => table.board.give(member, bytes),
                    Call::Overdue => table.board.overdue(member),
                    Call::Tell(news) => self.spread(seat, news),
                }
            }
            Event::Closed(seat) => {
                let (table, member) = self.table(seat);
                table.board.depart(member);
                table.outboxes[member] = None;
                if let Seat::Host { index, .. } = seat {
                    self.spread(seat, News::HostLost { index });
                }
            }
            Event::Flush(marker) => {
                // Rank 0 and host 0 are the ones that wait, or else need no waiting for.
                let tables = [&self.ranks, &self.hosts];
                let outboxes = tables.into_iter().flat_map(|table| table.outboxes.iter().skip(1));
                for outbox in outboxes.flatten().chain(&self.refused) {
                    let _ = outbox.send(Outgoing::Marker { _written: marker.clone() });
                }
            }
        }
        self.ranks.settle(self.root);
        self.hosts.settle(self.root);
    }

    fn check(&self, seat: Seat) -> Result<(), Fault> {
        let (Seat::Rank { rank: member, size } | Seat::Host { index: member, size, .. }) = seat;
        match seat {
            Seat::Host { hosts, .. } if hosts != self.hosts.board.size() => {
                Err(Fault::Hosts { member, theirs: hosts, ours: self.hosts.board.size() })
            }
            _ if size != self.ranks.board.size() => {
                Err(Fault::Size { member, theirs: size, ours: self.ranks.board.size() })
            }
            _ => Ok(()),
        }
    }

    /// Tells `news` to every launcher but the one that it came from.
    fn spread(&mut self, from: Seat, news: News) {
        match news {
            News::Ended { rank, .. } => self.ranks.board.depart(rank),
            News::Inquiry { .. } => {
                return self.ranks.send(0..self.ranks.board.size(), &Reply::News(news));
            }
            News::Answer { host, .. } => {
                let asker = Some(host).filter(|&host| host < self.hosts.board.size());
                return self.hosts.send(asker, &Reply::News(news));
            }
            _ => {}
        }
        let others = (0..self.hosts.board.size())
            .filter(|&host| !matches!(from, Seat::Host { index, .. } if index == host));
        self.hosts.send(others, &Reply::News(news));
        if let Seat::Rank { rank, .. } = from {
            self.ranks.send([rank], &Reply::Noted);
        }
    }
}
