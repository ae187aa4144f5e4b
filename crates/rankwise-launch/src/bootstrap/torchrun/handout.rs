//! Passing a generated secret to the same user's other processes on this host.

use std::io;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout_at};

use crate::background::Task;
use crate::rendezvous::{Acceptor, Listener, connect_unix};
use crate::{BootstrapError, Secret, background};

const PAUSE: Duration = Duration::from_millis(10);
const MAX_LEN: u64 = 256;

fn is_ours(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
}

/// Hands out `secret` under `name` until the result is dropped.
pub(super) fn offer(name: String, secret: Secret) -> io::Result<Task> {
    let listener = Listener::unix(name)?;
    let serve = async move {
        let Ok(Acceptor::Unix(listener)) = listener.register() else { return };
        loop {
            match listener.accept().await {
                Ok((mut caller, _)) if is_ours(&caller) => {
                    let _ = caller.write_all(secret.expose().as_bytes()).await;
                }
                Ok(_) => tracing::warn!("another user asked for this job's secret"),
                Err(_) => sleep(PAUSE).await,
            }
        }
    };
    Ok(Task::spawn(&background::runtime()?, Box::pin(serve)))
}

/// Waits for rank 0 to offer the secret under `name`.
pub(super) async fn fetch(name: &str, deadline: Instant) -> Result<Secret, BootstrapError> {
    let attempt = async || {
        let stream = Some(UnixStream::from_std(connect_unix(name).ok()?).ok()?).filter(is_ours)?;
        let mut text = String::new();
        stream.take(MAX_LEN).read_to_string(&mut text).await.ok()?;
        Secret::from_text(&text).ok()
    };
    let trying = async {
        loop {
            match attempt().await {
                Some(secret) => return secret,
                None => sleep(PAUSE).await,
            }
        }
    };
    timeout_at(deadline.into(), trying)
        .await
        .map_err(|_| BootstrapError::TimedOut { missing: vec![0] })
}
