//! The two ends of a scheduled process: the user's handle and the scheduler's supervisor.

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, oneshot, watch};

use super::output::{self, OutputReader, OutputWriter};
use super::{Ending, Signal, State};

/// A scheduled process.
///
/// Dropping the handle kills the process and its process group, and so does the end of this
/// program, even by `SIGKILL`. [`detach`](Self::detach) lets it live on.
#[derive(Debug)]
#[must_use = "dropping the handle ends the process"]
pub struct Process {
    /// Every state so far, so that no watcher misses one.
    history: watch::Receiver<Vec<State>>,
    requests: mpsc::UnboundedSender<Request>,
    stdout: Option<OutputReader>,
    stderr: Option<OutputReader>,
}

/// How a process ended, and what it wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub ending: Ending,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

impl Process {
    /// For a [`Scheduler`](super::Scheduler): the handle of a queued process, the supervisor that
    /// drives it, and the writers of its standard output and error.
    pub fn supervised() -> (Self, Supervisor, [OutputWriter; 2]) {
        let (reports, history) = watch::channel(vec![State::Queued]);
        let (requests, inbox) = mpsc::unbounded_channel();
        let ((stdout_writer, stdout), (stderr_writer, stderr)) =
            (output::stream(), output::stream());
        let process = Self { history, requests, stdout: Some(stdout), stderr: Some(stderr) };
        (process, Supervisor { reports, inbox, released: false }, [stdout_writer, stderr_writer])
    }

    /// Its state now.
    pub fn state(&self) -> State {
        self.history.borrow().last().cloned().unwrap_or(State::Queued)
    }

    /// The name of the host that it runs or ran on, once it has started.
    pub fn host(&self) -> Option<String> {
        self.history.borrow().iter().find_map(|state| match state {
            State::Running { host } => Some(host.clone()),
            _ => None,
        })
    }

    /// Every state from [`Queued`](State::Queued) to [`Ended`](State::Ended), past ones included.
    ///
    /// # Cancel safety
    ///
    /// Dropping the stream, or a call of `next`, loses nothing and leaves the process alone.
    ///
    /// # Examples
    ///
    /// ```
    /// use futures::StreamExt;
    ///
    /// # async fn example(process: rankwise_launch::process::Process) {
    /// let mut changes = process.changes();
    /// while let Some(state) = changes.next().await {
    ///     println!("{state:?}");
    /// }
    /// # }
    /// ```
    pub fn changes(&self) -> BoxStream<'static, State> {
        [&self.stdout, &self.stderr].into_iter().flatten().for_each(OutputReader::neglect);
        self.states()
    }

    fn states(&self) -> BoxStream<'static, State> {
        stream::unfold((self.history.clone(), 0), |(mut history, seen)| async move {
            let state = history.wait_for(|states| states.len() > seen).await.ok()?[seen].clone();
            Some((state, (history, seen + 1)))
        })
        .boxed()
    }

    /// Waits until it has left the queue, and returns its host.
    ///
    /// # Errors
    ///
    /// How it ended, if it never ran.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    ///
    /// # Examples
    ///
    /// ```
    /// # async fn example(process: rankwise_launch::process::Process) {
    /// match process.started().await {
    ///     Ok(host) => println!("running on {host}"),
    ///     Err(ending) => println!("the process {ending}"),
    /// }
    /// # }
    /// ```
    pub async fn started(&self) -> Result<String, Ending> {
        match self.states().skip(1).next().await {
            Some(State::Running { host }) => Ok(host),
            _ => Err(self.wait().await),
        }
    }

    /// Waits until it has ended. The future does not borrow the handle.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe: the process runs on.
    ///
    /// # Examples
    ///
    /// ```
    /// # async fn example(process: rankwise_launch::process::Process) {
    /// let ending = process.wait().await;
    /// assert!(ending.success(), "the process {ending}");
    /// # }
    /// ```
    pub fn wait(&self) -> impl Future<Output = Ending> + Send + use<> {
        let mut changes = self.changes();
        async move {
            while let Some(state) = changes.next().await {
                if let State::Ended(ending) = state {
                    return ending;
                }
            }
            abandoned()
        }
    }

    /// Waits until it has ended, and collects the streams that were not taken.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the handle, which ends the process.
    ///
    /// # Examples
    ///
    /// ```
    /// # async fn example(process: rankwise_launch::process::Process) {
    /// let output = process.output().await;
    /// println!("{}", String::from_utf8_lossy(&output.stdout));
    /// # }
    /// ```
    pub async fn output(mut self) -> Output {
        async fn collect(reader: Option<OutputReader>) -> Vec<u8> {
            let mut bytes = Vec::new();
            if let Some(mut reader) = reader {
                // This reader has no errors.
                let _ = reader.read_to_end(&mut bytes).await;
            }
            bytes
        }
        let (stdout, stderr) =
            tokio::join!(collect(self.take_stdout()), collect(self.take_stderr()));
        Output { ending: self.wait().await, stdout, stderr }
    }

    /// Takes its standard output; later calls return `None`.
    ///
    /// The process waits for a slow reader, and nothing is lost. The exception is a stream that is
    /// left in the handle during [`wait`](Self::wait) or [`changes`](Self::changes): so that those
    /// cannot hang, it keeps only its latest [`UNREAD_LIMIT`](super::UNREAD_LIMIT) bytes.
    pub fn take_stdout(&mut self) -> Option<OutputReader> {
        self.stdout.take().map(OutputReader::take)
    }

    /// Takes its standard error, as [`take_stdout`](Self::take_stdout) does its output.
    pub fn take_stderr(&mut self) -> Option<OutputReader> {
        self.stderr.take().map(OutputReader::take)
    }

    /// Sends `signal` to the process and its process group, if it is running.
    pub fn signal(&self, signal: Signal) {
        self.request(Request::Signal(signal));
    }

    /// Takes it out of the queue, or sends it `SIGTERM` and, after its
    /// [grace period](super::Command::grace_period), `SIGKILL`.
    pub fn cancel(&self) {
        self.request(Request::Cancel);
    }

    /// Waits until it has left the queue, then lets it outlive this handle and this program.
    ///
    /// Its further output is discarded. On the [`Local`](super::Local) scheduler, its time limit
    /// holds only while this program lives.
    ///
    /// # Errors
    ///
    /// How it ended, if it never ran.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future while the process is queued ends the process.
    ///
    /// # Examples
    ///
    /// ```
    /// # async fn example(process: rankwise_launch::process::Process) {
    /// let host = process.detach().await.expect("the service starts");
    /// println!("the service runs on {host}");
    /// # }
    /// ```
    pub async fn detach(self) -> Result<String, Ending> {
        let host = self.started().await?;
        let (pending, done) = oneshot::channel();
        self.request(Request::Detach(Detaching { _pending: pending }));
        let _ = done.await;
        Ok(host)
    }

    fn request(&self, request: Request) {
        // With no supervisor the process has ended, and there is nothing left to ask for.
        let _ = self.requests.send(request);
    }
}

fn abandoned() -> Ending {
    Ending::Lost("its scheduler stopped watching it".into())
}

/// What the holder of a [`Process`] asks of its scheduler.
#[derive(Debug)]
pub enum Request {
    /// Send this signal, if the process is running.
    Signal(Signal),
    /// Dequeue the process, or end it gently.
    Cancel,
    /// End the process at once: its handle was dropped.
    Kill,
    /// Let the process outlive this program. No request follows.
    Detach(Detaching),
}

/// Holds up [`Process::detach`] until it is dropped.
#[derive(Debug)]
pub struct Detaching {
    _pending: oneshot::Sender<()>,
}

/// A scheduler's end of a [`Process`]. Dropping it reports the process as lost.
#[derive(Debug)]
pub struct Supervisor {
    reports: watch::Sender<Vec<State>>,
    inbox: mpsc::UnboundedReceiver<Request>,
    /// The handle's last word, `Kill` or `Detach`, was passed on.
    released: bool,
}

impl Supervisor {
    /// Waits for the next request.
    ///
    /// # Cancel safety
    ///
    /// It is cancel safe.
    ///
    /// # Examples
    ///
    /// ```
    /// use rankwise_launch::process::{Ending, Process, Request};
    ///
    /// # #[tokio::main] async fn main() {
    /// let (process, mut supervisor, _output) = Process::supervised();
    /// process.cancel();
    /// assert!(matches!(supervisor.request().await, Request::Cancel));
    /// supervisor.ended(Ending::Cancelled);
    /// assert_eq!(process.wait().await, Ending::Cancelled);
    /// # }
    /// ```
    pub async fn request(&mut self) -> Request {
        if self.released {
            return std::future::pending().await;
        }
        let request = self.inbox.recv().await.unwrap_or(Request::Kill);
        self.released = matches!(request, Request::Kill | Request::Detach(_));
        request
    }

    /// Reports that the process has started on `host`.
    pub fn started(&self, host: impl Into<String>) {
        self.reports.send_modify(|states| {
            if let [State::Queued] = states[..] {
                states.push(State::Running { host: host.into() });
            }
        });
    }

    /// Reports that the process is over.
    pub fn ended(self, ending: Ending) {
        self.reports.send_modify(|states| states.push(State::Ended(ending)));
    }

    /// Runs `wait` for a queued process, unless that is cancelled first.
    pub(super) async fn while_queued<T>(
        &mut self,
        wait: impl Future<Output = T>,
    ) -> Result<T, Ending> {
        let cancelled = async { while let Request::Signal(_) = self.request().await {} };
        tokio::select! {
            biased;
            () = cancelled => Err(Ending::Cancelled),
            value = wait => Ok(value),
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.reports.send_modify(|states| {
            if !matches!(states.last(), Some(State::Ended(_))) {
                states.push(State::Ended(abandoned()));
            }
        });
    }
}
