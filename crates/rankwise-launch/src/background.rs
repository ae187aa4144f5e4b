//! Starting threads and tasks, and the thread that watches processes and serves start-up whatever the
//! caller's runtime is doing.
//!
//! The code that starts a thread or a task is large, and is compiled anew for each type of closure or
//! future. So these functions box theirs, and have that code compiled once.

use std::any::Any;
use std::io;
use std::pin::{Pin, pin};
use std::thread::{self, JoinHandle};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

/// Starts a thread.
pub fn start_thread(
    thread: thread::Builder,
    body: Box<dyn FnOnce() + Send>,
) -> io::Result<JoinHandle<()>> {
    thread.spawn(body)
}

/// Starts a task on `runtime`.
pub fn spawn(runtime: &Handle, task: BoxFuture<'static, ()>) -> tokio::task::JoinHandle<()> {
    runtime.spawn(task)
}

/// A task that ends when this is dropped.
#[derive(Debug)]
pub struct Task(tokio::task::JoinHandle<()>);

impl Task {
    /// Starts one on `runtime`.
    pub fn spawn(runtime: &Handle, task: BoxFuture<'static, ()>) -> Self {
        Self(spawn(runtime, task))
    }

    /// Waits for its end, and passes on its panic.
    pub(crate) async fn join(mut self) {
        if let Err(Ok(panic)) = (&mut self.0).await.map_err(|error| error.try_into_panic()) {
            std::panic::resume_unwind(panic);
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `runtime` until `work` is done.
pub fn block_on<T>(runtime: &Runtime, work: impl Future<Output = T>) -> T {
    let mut output = None;
    block_on_erased(runtime, pin!(async { output = Some(work.await) }));
    output.expect("the work is done")
}

fn block_on_erased(runtime: &Runtime, work: Pin<&mut dyn Future<Output = ()>>) {
    runtime.block_on(work);
}

/// The runtime of the background thread, which starts on first use and lasts as long as the program.
pub(crate) fn runtime() -> io::Result<Handle> {
    static STARTED: Mutex<Option<Handle>> = Mutex::new(None);

    let mut started = STARTED.lock();
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    start_thread(
        thread::Builder::new().name("rankwise-launch".into()),
        Box::new(move || block_on(&runtime, std::future::pending())),
    )?;
    Ok(started.insert(handle).clone())
}

/// Runs `work` on that thread, so that its sockets and tasks belong there. Dropping this drops it.
pub(crate) async fn run<T: Send + 'static>(work: BoxFuture<'static, T>) -> io::Result<T> {
    let (reply, result) = reply();
    let _task = Task::spawn(&runtime()?, Box::pin(async { reply(work.await) }));
    result.await
}

/// Runs `call` on a thread of its own. Unlike one of tokio's blocking threads, that does not hold
/// up the runtime's shutdown if the call never returns.
pub async fn run_on_thread<T: Send + 'static>(
    name: &str,
    call: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (reply, result) = reply();
    start_thread(thread::Builder::new().name(name.into()), Box::new(|| reply(call())))?;
    result.await
}

/// A channel for one value, whose code is the same for every `T`. Dropping its first half unused,
/// as a panic does, fails the second.
pub fn reply<T: Send + 'static>()
-> (impl FnOnce(T) + Send, impl Future<Output = io::Result<T>> + Send) {
    let (sender, receiver) = tokio::sync::oneshot::channel::<Box<dyn Any + Send>>();
    let received = async {
        let value = receiver.await.map_err(io::Error::other)?;
        Ok(*value.downcast().expect("only a `T` is sent"))
    };
    (|value: T| drop(sender.send(Box::new(value))), received)
}
