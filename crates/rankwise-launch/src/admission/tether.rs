//! Ties a spawned newcomer to the job's launcher, since it may outlive the rank that started it.
//!
//! The newcomer makes two connections to the launcher's hub, and puts them in the place of its
//! standard output and error. So whatever it writes, to its last breath, is the launcher's to relay,
//! and the launcher waits for it. Each byte that comes the other way is a signal for the newcomer,
//! and the end of that stream kills it.
//!
//! On a third connection the newcomer writes one byte once it is admitted, and its exit code as it
//! exits. The launcher is not its parent, and cannot learn that in any other way.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rankwise_proto::handshake::Route;
use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::broadcast;

use crate::process::{Ending, OutputWriter, exit_status};
use crate::rendezvous::{Connection, Endpoint, prove};
use crate::{Secret, background, process, sys};

/// How long a launcher has to take a tether.
const PATIENCE: Duration = Duration::from_secs(10);
const STDOUT: u64 = 1;
const STDERR: u64 = 2;
const STATUS: u64 = 3;

/// This process's third connection, and the id that tells it from a child that it has forked.
static REPORTER: OnceLock<(File, Pid)> = OnceLock::new();
static IS_ADMITTED: AtomicBool = AtomicBool::new(false);

/// The launcher's end of one of a newcomer's three streams.
pub(crate) struct Tether {
    /// From the newcomer's id to the number of its stream.
    route: Route,
    connection: Connection,
}

impl Tether {
    /// Hands the connection back if its route is not that of a tether.
    pub(crate) fn recognise(connection: Connection, route: Route) -> Result<Self, Connection> {
        if matches!(route.to, STDOUT | STDERR | STATUS) {
            Ok(Self { route, connection })
        } else {
            Err(connection)
        }
    }

    pub(crate) fn newcomer(&self) -> usize {
        self.route.from as usize
    }

    pub(crate) fn is_output(&self) -> bool {
        self.route.to != STATUS
    }

    /// Lets the newcomer go on, and waits for its end. One that the job never admitted has no
    /// ending that concerns the job.
    pub(crate) async fn ending(self) -> Option<Ending> {
        let mut stream = self.connection.stream;
        stream.write_u8(0).await.ok()?;
        stream.read_u8().await.ok()?;
        Some(match stream.read_u8().await {
            Ok(status) => Ending::Exited(status.into()),
            Err(_) => Ending::Lost("it was killed, or cannot be reached".into()),
        })
    }

    /// Lets the newcomer go on, and moves its output to one of `writers` until it has exited.
    pub(crate) async fn hold(
        self,
        [stdout, stderr]: [OutputWriter; 2],
        mut signals: broadcast::Receiver<process::Signal>,
    ) -> io::Result<()> {
        let (mut stream, is_first) = (self.connection.stream, self.route.to == STDOUT);
        let mut writer = if is_first { stdout } else { stderr };
        let mut bytes = vec![0; 16 << 10];
        stream.write_u8(0).await?;
        loop {
            tokio::select! {
                read = async { writer.ready().await; stream.read(&mut bytes).await } => match read? {
                    0 => return Ok(()),
                    count => writer.push(&bytes[..count]),
                },
                // What it wrote before it exited is still to be read.
                Ok(signal) = signals.recv(), if is_first => drop(stream.write_u8(signal as u8).await),
            }
        }
    }
}

/// Ties this process, the newcomer `id`, to the launcher at `address`.
pub(super) async fn tie(address: &str, secret: Secret, id: usize) -> io::Result<()> {
    let launcher: Endpoint = address.parse().map_err(io::Error::other)?;
    let all = async move {
        let call = |to| call(&launcher, &secret, Route { from: id as u64, to });
        tokio::time::timeout(PATIENCE, async {
            tokio::try_join!(call(STDOUT), call(STDERR), call(STATUS))
        })
        .await?
    };
    let (stdout, stderr, status) = background::run(Box::pin(all)).await??;
    if REPORTER.set((status.into(), getpid())).is_ok() {
        sys::at_exit(report_exit)?;
    }
    rustix::stdio::dup2_stdout(&stdout)?;
    rustix::stdio::dup2_stderr(&stderr)?;
    let thread = std::thread::Builder::new().name("rankwise-tether".into());
    background::start_thread(thread, Box::new(|| obey(stdout.into())))?;
    Ok(())
}

/// Tells the launcher, if this process is tied to one, that its end counts from now on as a rank's.
pub(super) fn report_admission() {
    if !IS_ADMITTED.swap(true, Relaxed) {
        report(0);
    }
}

fn report_exit(code: i32) {
    if IS_ADMITTED.load(Relaxed) {
        report(exit_status(code));
    }
}

fn report(byte: u8) {
    if let Some((launcher, _)) = REPORTER.get().filter(|(_, process)| *process == getpid()) {
        // A launcher that is gone has no use for it.
        let _ = { launcher }.write_all(&[byte]);
    }
}

async fn call(launcher: &Endpoint, secret: &Secret, route: Route) -> io::Result<OwnedFd> {
    let mut connection = match launcher {
        Endpoint::Unix(name) => Connection::unix(name)?,
        Endpoint::Tcp(root) => Connection::tcp(root.connect().await?)?,
    };
    prove(&mut connection, secret, route).await.map_err(io::Error::other)?;
    connection.stream.read_u8().await?;
    let socket = connection.stream.as_fd().try_clone_to_owned()?;
    rustix::io::ioctl_fionbio(&socket, false)?;
    Ok(socket)
}

fn obey(mut launcher: File) {
    let mut number = [0];
    while launcher.read_exact(&mut number).is_ok() {
        let _ = Signal::from_named_raw(number[0].into()).map(|it| kill_process(getpid(), it));
    }
    let _ = kill_process(getpid(), Signal::KILL);
}
