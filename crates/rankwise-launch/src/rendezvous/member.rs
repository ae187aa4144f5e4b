//! A rank's or a launcher's side of the meeting.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use rankwise_proto::handshake::{HandshakeError, Secret};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout, timeout_at};

use super::link::{Link, LinkError, Outgoing, receive};
use super::message::{Call, Fault, News, Reply, Seat, decode, encode};
use super::socket::Connection;
use super::{Endpoint, Hub};
use crate::{BootstrapError, Witness, background};

/// How long one try at reaching the hub may take.
const ATTEMPT_TIME: Duration = Duration::from_secs(15);
/// The head start that each of the hub's addresses has over the next.
const HEAD_START: Duration = Duration::from_millis(100);
/// The longest pause between tries.
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// How long the hub has to give an answer that waits for nobody else.
const ANSWER_TIME: Duration = Duration::from_secs(2);

/// How to find a hub.
pub(crate) enum Locate {
    /// The user or the launcher said where it is.
    At(Endpoint),
    /// It was listening there before its address was given out, so a refusal means that it is gone.
    Open(Endpoint),
    /// It is asked anew on each try, and may give addresses at which something else listens.
    Among(Box<dyn Fn() -> BoxFuture<'static, io::Result<Vec<Endpoint>>> + Send + Sync>),
}

#[derive(Debug)]
pub(crate) struct Member {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    /// Locked only by [`Self::abort`], which has no `&mut self`.
    incoming: Mutex<mpsc::UnboundedReceiver<Outgoing>>,
    outward: Option<IpAddr>,
    /// The hub, if this member keeps it.
    hub: Option<Hub>,
}

/// Why a member got no answer, or not the one that it hoped for.
#[derive(Debug)]
pub(crate) enum Setback {
    Fault(Fault),
    HubLost,
}

impl Member {
    fn new(Link { outgoing, incoming, outward }: Link, hub: Option<Hub>) -> Self {
        Self { outgoing, incoming: Mutex::new(incoming), outward, hub }
    }

    /// The member that keeps `hub`.
    pub(crate) fn keeping(hub: Hub) -> Self {
        Self::new(hub.attach(), Some(hub))
    }

    /// Connects to a hub, trying until the deadline, since it may start later than this process.
    pub(crate) async fn reach(
        locate: Locate,
        secret: Secret,
        deadline: Instant,
    ) -> Result<Self, BootstrapError> {
        // The link belongs to the background thread, so that `abort` works from anywhere.
        let link = background::run(keep_trying(locate, secret, deadline)).await;
        let link = link.map_err(BootstrapError::while_trying("start a thread"))??;
        Ok(Self::new(link, None))
    }

    /// Waits for all the members of its kind, and returns the address that reaches them.
    pub(crate) async fn sit(&mut self, seat: Seat, deadline: Instant) -> Result<IpAddr, Setback> {
        match self.ask(&Call::Sit(seat), deadline).await? {
            Reply::Welcome { root } => {
                Ok(self.outward.or(root).unwrap_or(Ipv4Addr::LOCALHOST.into()))
            }
            _ => Err(Setback::HubLost),
        }
    }

    pub(crate) async fn gather(
        &mut self,
        mine: &[u8],
        deadline: Instant,
    ) -> Result<Vec<Vec<u8>>, Setback> {
        match self.ask(&Call::Give(mine.to_vec()), deadline).await? {
            Reply::Gathered(gifts) => Ok(gifts),
            _ => Err(Setback::HubLost),
        }
    }

    /// The hub, if this member keeps it.
    pub(crate) fn hub(&mut self) -> Option<&mut Hub> {
        self.hub.as_mut()
    }

    pub(crate) fn tell(&self, news: News) {
        self.send(&Call::Tell(news));
    }

    /// For a launcher: the next news, or `None` once the hub is lost. It is cancel safe.
    pub(crate) async fn news(&mut self) -> Option<News> {
        match self.reply().await? {
            Reply::News(news) => Some(news),
            _ => None,
        }
    }

    /// For a rank: answers the launchers' inquiries from now on, whatever its own tasks are doing.
    pub(crate) fn testify(&mut self, rank: usize, witness: Witness) {
        // The link runs on that thread, so it has started.
        let Ok(background) = background::runtime() else { return };
        let (rest, filtered) = mpsc::unbounded_channel();
        let mut incoming = std::mem::replace(self.incoming.get_mut(), filtered);
        // Weak, so that dropping this member still closes the link and so ends the task.
        let outgoing = self.outgoing.downgrade();
        let answering = async move {
            loop {
                let body = receive(&mut incoming).await?;
                if let Some(Reply::News(News::Inquiry { host })) = decode(&body) {
                    let answer = Call::Tell(News::Answer { host, rank, waits: witness() });
                    outgoing.upgrade()?.send(Outgoing::Frame(encode(&answer))).ok()?;
                } else if rest.send(Outgoing::Frame(body)).is_err() {
                    return Some(());
                }
            }
        };
        background::spawn(&background, answering.map(drop).boxed());
    }

    /// For a rank: tells the launchers, and blocks until they are sure to hear it before its exit.
    pub(crate) fn abort(&self, news: News) {
        self.tell(news);
        let deadline = Instant::now() + ANSWER_TIME;
        while Instant::now() < deadline {
            match self.incoming.lock().try_recv() {
                Ok(Outgoing::Frame(body)) if decode(&body) == Some(Reply::Noted) => return,
                Err(mpsc::error::TryRecvError::Disconnected) => return,
                _ => std::thread::sleep(Duration::from_micros(200)),
            }
        }
    }

    /// Waits until all that this process has said is with the kernel, so that it may exit.
    pub(crate) async fn flush(&self) {
        let (marker, written) = oneshot::channel();
        let _ = self.outgoing.send(Outgoing::Marker { _written: marker.into() });
        let _ = timeout(ANSWER_TIME, written).await;
        if let Some(hub) = &self.hub {
            hub.flush().await;
        }
    }

    fn send(&self, call: &Call) {
        // A link that has ended shows when its reply is awaited.
        let _ = self.outgoing.send(Outgoing::Frame(encode(call)));
    }

    async fn reply(&mut self) -> Option<Reply> {
        loop {
            match decode(&receive(self.incoming.get_mut()).await?)? {
                // A rank that is still starting up has nothing to say.
                Reply::News(News::Inquiry { .. }) => {}
                reply => return Some(reply),
            }
        }
    }

    async fn ask(&mut self, call: &Call, deadline: Instant) -> Result<Reply, Setback> {
        self.send(call);
        let reply = match timeout_at(deadline.into(), self.reply()).await {
            Ok(reply) => reply,
            Err(_) => {
                self.send(&Call::Overdue);
                timeout(ANSWER_TIME, self.reply()).await.ok().flatten()
            }
        };
        // Whoever keeps the hub may exit as soon as it has its answer. The others need theirs too.
        if let Some(hub) = &self.hub {
            hub.flush().await;
        }
        match reply.ok_or(Setback::HubLost)? {
            Reply::Failed(fault) => Err(Setback::Fault(fault)),
            reply => Ok(reply),
        }
    }
}

impl Setback {
    /// The error for a rank. `launched` says that the hub is the launcher's and not rank 0's.
    pub(crate) fn for_rank(self, launched: bool) -> BootstrapError {
        match self {
            Self::Fault(fault) => fault.among_ranks(),
            Self::HubLost if launched => {
                BootstrapError::launcher("rankwise run", "it no longer answers")
            }
            Self::HubLost => BootstrapError::Exited { ranks: vec![0] },
        }
    }
}

/// Calls a hub until it answers or the deadline passes.
pub(crate) fn keep_trying(
    locate: Locate,
    secret: Secret,
    deadline: Instant,
) -> BoxFuture<'static, Result<Link, BootstrapError>> {
    Box::pin(call_until(locate, secret, deadline))
}

async fn call_until(
    locate: Locate,
    secret: Secret,
    deadline: Instant,
) -> Result<Link, BootstrapError> {
    let mut root = "its published address".to_owned();
    let mut last_error = io::Error::from(io::ErrorKind::TimedOut);
    let trying = async {
        let mut pause = Duration::from_millis(1);
        loop {
            let attempt = async {
                let endpoints = match &locate {
                    Locate::At(endpoint) | Locate::Open(endpoint) => vec![endpoint.clone()],
                    Locate::Among(ask) => ask().await?,
                };
                root = Vec::from_iter(endpoints.iter().map(Endpoint::to_string)).join(" or ");
                race(endpoints, &secret).await
            };
            last_error = match timeout(ATTEMPT_TIME, attempt).await {
                Ok(Ok(link)) => return Some(Ok(link)),
                Ok(Err(LinkError::Refused(
                    error @ (HandshakeError::Garbage | HandshakeError::WrongPurpose),
                ))) if matches!(locate, Locate::Among(_)) => io::Error::other(error),
                Ok(Err(LinkError::Refused(error))) => return Some(Err(error)),
                Ok(Err(LinkError::Io(error))) => error,
                Err(elapsed) => elapsed.into(),
            };
            if matches!(locate, Locate::Open(_))
                && last_error.kind() == io::ErrorKind::ConnectionRefused
            {
                return None;
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    };
    match timeout_at(deadline.into(), trying).await {
        Ok(Some(result)) => result.map_err(|error| BootstrapError::Refused { root, error }),
        Ok(None) | Err(_) => Err(BootstrapError::Unreachable { root, error: last_error }),
    }
}

/// Tries all the addresses of `endpoints` side by side, favouring the earlier ones.
async fn race(endpoints: Vec<Endpoint>, secret: &Secret) -> Result<Link, LinkError> {
    let mut addresses = Vec::new();
    for endpoint in endpoints {
        match endpoint {
            Endpoint::Unix(name) => return Link::call(Connection::unix(&name)?, secret).await,
            Endpoint::Tcp(root) => addresses.extend(root.resolve().await?),
        }
    }
    let mut attempts =
        FuturesUnordered::from_iter((0..).zip(addresses).map(|(place, address)| async move {
            if place > 0 {
                sleep(HEAD_START * place).await;
            }
            Link::call(Connection::tcp(TcpStream::connect(address).await?)?, secret).await
        }));
    let mut failure = LinkError::Io(io::ErrorKind::AddrNotAvailable.into());
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(link) => return Ok(link),
            // A refusal says more than a closed port on another address does.
            Err(_) if matches!(failure, LinkError::Refused(_)) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
