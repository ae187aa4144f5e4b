//! How a process gets into a job that is running: it calls a [`Door`] that some member has opened.
//!
//! The member is the newcomer's *sponsor*. This module gets the two a [`Line`] and tells the
//! newcomer who it is. What else they say is up to the runtime.

mod applicant;
pub(crate) mod tether;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use self::applicant::Applicant;
use crate::background::Task;
use crate::process::Command;
use crate::rendezvous::message::{decode, encode};
use crate::rendezvous::{Endpoint, Link, Listener, Outgoing, admit, receive};
use crate::variables::{JOIN, LAUNCHER, RANK, ROOT, SECRET, SECRET_FILE, SIZE};
use crate::{Secret, background, descriptors};

/// Where a member waits for newcomers. Dropping it turns away those that it has not handed over.
#[derive(Debug)]
pub struct Door {
    endpoint: Endpoint,
    secret: Secret,
    lines: mpsc::UnboundedReceiver<Line>,
    _admitting: Task,
}

impl Door {
    /// Listens at `address` for `count` newcomers, or for this host alone if that is a loopback one.
    ///
    /// # Errors
    ///
    /// If the system refuses the socket, or enough file descriptors.
    #[inline]
    pub fn open(address: IpAddr, secret: Secret, count: usize) -> io::Result<Self> {
        descriptors::reserve(count)?;
        let listener = if address.is_loopback() {
            Listener::private()?
        } else {
            Listener::tcp(SocketAddr::new(address, 0))?
        };
        let (endpoint, background) = (listener.endpoint(), background::runtime()?);
        let _context = background.enter();
        let (arrivals, lines) = mpsc::unbounded_channel();
        let greet = Arc::new(move |caller, session| {
            let _ = arrivals.send(Line(Link::answered(caller, session)));
        });
        let _admitting =
            Task::spawn(&background, admit(listener.register()?, secret.clone(), count, greet));
        Ok(Self { endpoint, secret, lines, _admitting })
    }

    /// What a newcomer is given as `RANKWISE_JOIN`.
    pub fn address(&self) -> String {
        self.endpoint.to_string()
    }

    /// `command`, with the variables that make its process come to this door.
    pub fn direct(&self, command: Command) -> Command {
        let inherited = [LAUNCHER, RANK, ROOT, SECRET_FILE, SIZE];
        let command = inherited.into_iter().fold(command, Command::env_remove);
        command.env(JOIN, self.address()).env(SECRET, self.secret.expose())
    }

    /// The bootstrap of a runtime in this process that is to come to this door.
    pub fn applicant(&self) -> Applicant {
        Applicant::at(self.endpoint.clone(), self.secret.clone(), None)
    }

    /// The next caller that has proved the job's secret.
    ///
    /// ```
    /// # async fn example(mut door: rankwise_launch::admission::Door) {
    /// let line = door.accept().await;
    /// line.send(&"welcome");
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no caller.
    pub async fn accept(&mut self) -> Line {
        match self.lines.recv().await {
            Some(line) => line,
            None => std::future::pending().await,
        }
    }
}

/// The first thing that a sponsor sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    /// The newcomer's id.
    pub id: usize,
    /// How many ids the job has given out, this newcomer's and its companions' included.
    pub ids: usize,
    /// The sponsor's address, which is also that of a newcomer on its host.
    pub address: IpAddr,
    /// The sponsor's [`launcher`](crate::Bootstrap::launcher).
    pub launcher: Option<String>,
    /// Whether the job has started the newcomer, which then writes to that launcher and ends with it.
    pub is_spawned: bool,
}

/// An authenticated connection between a newcomer and its sponsor.
#[derive(Debug)]
pub struct Line(Link);

impl Line {
    /// Queues a message. If the line has ended, the next [`receive`](Self::receive) says so.
    pub fn send(&self, message: &impl Serialize) {
        let _ = self.0.outgoing.send(Outgoing::Frame(encode(message)));
    }

    /// The next message, or `None` if the line has ended or brings something else.
    ///
    /// ```
    /// # async fn example(mut line: rankwise_launch::admission::Line) {
    /// while let Some(greeting) = line.receive::<String>().await {
    ///     println!("{greeting}");
    /// }
    /// # }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no message.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        decode(&receive(&mut self.0.incoming).await?)
    }

    /// Hangs up on the newcomer's side, once the job has taken it in.
    pub fn finish(self) {
        tether::report_admission();
    }

    /// Whether the other end is known to have hung up.
    pub fn has_ended(&self) -> bool {
        self.0.incoming.is_closed()
    }
}
