//! An authenticated connection between a member and its hub.
//!
//! After the handshake a frame is a length, a body, and an HMAC of the body, its direction and its
//! position. Bodies are not hidden: they hold addresses and exit statuses, never payload or secret.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use rankwise_proto::handshake::{
    self, CHALLENGE_LEN, HELLO_LEN, HandshakeError, PROOF_LEN, Purpose, Route, Secret, Session,
};
use rankwise_transport::random;
use ring::hmac;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::message::{MAX_CALL_LEN, MAX_REPLY_LEN};
use super::socket::Connection;
use crate::background;

/// A member says who it is in its first call, so the handshake's route carries nothing.
const ROUTE: Route = Route { from: 0, to: 0 };

/// One end of a link. Dropping it closes the link, once what was sent has been written.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) outgoing: mpsc::UnboundedSender<Outgoing>,
    pub(crate) incoming: mpsc::UnboundedReceiver<Outgoing>,
    /// This end's address, if the other end is on another host.
    pub(crate) outward: Option<IpAddr>,
}

#[derive(Debug)]
pub(crate) enum Outgoing {
    Frame(Arc<[u8]>),
    /// Dropped once everything before it has been written.
    Marker {
        _written: Receipt,
    },
}

/// Whoever holds its receiver learns when the last clone is dropped.
pub(crate) type Receipt = Arc<oneshot::Sender<()>>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] HandshakeError),
}

#[derive(Clone, Copy)]
enum Direction {
    ToHub,
    ToMember,
}

impl Link {
    /// Both ends of a link within this process.
    pub(super) fn pair(outward: Option<IpAddr>) -> (Self, Self) {
        let ((there, here), (back, home)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        (
            Self { outgoing: there, incoming: home, outward },
            Self { outgoing: back, incoming: here, outward },
        )
    }

    /// The member's end of a new connection.
    pub(super) async fn call(
        mut connection: Connection,
        secret: &Secret,
    ) -> Result<Self, LinkError> {
        let session = prove(&mut connection, secret, ROUTE).await?;
        Ok(Self::carry(connection, session, Direction::ToHub, Direction::ToMember))
    }

    /// The hub's end of a connection that has been [verified](verify).
    pub(crate) fn answered(connection: Connection, session: Session) -> Self {
        Self::carry(connection, session, Direction::ToMember, Direction::ToHub)
    }

    /// Spawns the task that moves frames between the socket and the returned end.
    fn carry(connection: Connection, session: Session, out: Direction, back: Direction) -> Self {
        let (near, far) = Self::pair(connection.outward);
        let (reader, writer) = tokio::io::split(connection.stream);
        background::spawn(
            &Handle::current(),
            Box::pin(async move {
                let writing = async {
                    // What the other end said before it closed must still be read.
                    if write_frames(writer, far.incoming, session.key(), out).await.is_err() {
                        std::future::pending().await
                    }
                };
                tokio::select! {
                    () = writing => {}
                    Err(error) = read_frames(reader, far.outgoing, session.key(), back) => {
                        tracing::trace!(%error, "a start-up link has ended");
                    }
                }
            }),
        );
        near
    }
}

/// The caller's side of the handshake.
pub(crate) fn prove<'a>(
    Connection { stream, .. }: &'a mut Connection,
    secret: &'a Secret,
    route: Route,
) -> BoxFuture<'a, Result<Session, LinkError>> {
    Box::pin(async move {
        let (awaiting, hello) =
            handshake::initiate(secret, Purpose::Rendezvous, route, random()?, &[]);
        stream.write_all(&hello).await?;
        let (session, proof) = awaiting.answer(&read::<CHALLENGE_LEN>(stream).await?)?;
        stream.write_all(&proof).await?;
        Ok(session)
    })
}

/// The hub's side of the handshake.
pub(super) async fn verify(
    Connection { stream, .. }: &mut Connection,
    secret: &Secret,
) -> Result<Session, LinkError> {
    let hello = read::<HELLO_LEN>(stream).await?;
    let response = handshake::respond(secret, Purpose::Rendezvous, &hello, random()?, &[]);
    let (awaiting, challenge) = match response {
        Ok(accepted) => accepted,
        Err(refusal) => {
            stream.write_all(&refusal.reply()).await?;
            return Err(refusal.error.into());
        }
    };
    stream.write_all(&challenge).await?;
    Ok(awaiting.verify(&read::<PROOF_LEN>(stream).await?)?)
}

/// The next frame, or `None` once the link has ended. It is cancel safe.
pub(crate) async fn receive(incoming: &mut mpsc::UnboundedReceiver<Outgoing>) -> Option<Arc<[u8]>> {
    loop {
        if let Outgoing::Frame(body) = incoming.recv().await? {
            return Some(body);
        }
    }
}

async fn read<const LEN: usize>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// What a frame's HMAC covers.
fn vouched(direction: Direction, position: u64, body: &[u8]) -> Vec<u8> {
    [&[direction as u8][..], &position.to_le_bytes(), body].concat()
}

async fn write_frames(
    writer: impl AsyncWrite + Unpin,
    mut frames: mpsc::UnboundedReceiver<Outgoing>,
    key: &hmac::Key,
    direction: Direction,
) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1024, writer);
    let mut position = 0;
    while let Some(body) = receive(&mut frames).await {
        let tag = hmac::sign(key, &vouched(direction, position, &body));
        writer.write_u32_le(body.len() as u32).await?;
        writer.write_all(&body).await?;
        writer.write_all(tag.as_ref()).await?;
        writer.flush().await?;
        position += 1;
    }
    Ok(())
}

async fn read_frames(
    reader: impl AsyncRead + Unpin,
    frames: mpsc::UnboundedSender<Outgoing>,
    key: &hmac::Key,
    direction: Direction,
) -> io::Result<std::convert::Infallible> {
    let limit = match direction {
        Direction::ToHub => MAX_CALL_LEN,
        Direction::ToMember => MAX_REPLY_LEN,
    };
    let mut reader = BufReader::with_capacity(1024, reader);
    let mut position = 0;
    loop {
        let length = reader.read_u32_le().await? as usize;
        if length > limit {
            return Err(io::Error::other(format!("a frame of {length} bytes is too long")));
        }
        let mut body = vec![0; length];
        reader.read_exact(&mut body).await?;
        let tag = read::<PROOF_LEN>(&mut reader).await?;
        hmac::verify(key, &vouched(direction, position, &body), &tag)
            .map_err(|_| io::Error::other("a frame was altered on its way"))?;
        frames.send(Outgoing::Frame(body.into())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        position += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes two frames, lets `meddle` at the bytes, and counts the frames that are accepted.
    async fn accepted(read_as: Direction, meddle: impl FnOnce(&mut Vec<u8>)) -> usize {
        let key = hmac::Key::new(hmac::HMAC_SHA256, b"key");
        let (near, far) = Link::pair(None);
        for body in [b"one", b"two"] {
            near.outgoing.send(Outgoing::Frame(body[..].into())).unwrap();
        }
        drop(near.outgoing);
        let mut wire = Vec::new();
        write_frames(&mut wire, far.incoming, &key, Direction::ToHub).await.unwrap();
        meddle(&mut wire);
        read_frames(&wire[..], far.outgoing, &key, read_as).await.unwrap_err();
        near.incoming.len()
    }

    #[tokio::test]
    async fn altered_reordered_and_reflected_frames_end_the_link() {
        let frame = 4 + 3 + PROOF_LEN;
        assert_eq!(accepted(Direction::ToHub, |_| {}).await, 2);
        assert_eq!(accepted(Direction::ToMember, |_| {}).await, 0);
        assert_eq!(accepted(Direction::ToHub, |wire| wire.rotate_left(frame)).await, 0);
        for index in 0..frame {
            assert_eq!(accepted(Direction::ToHub, |wire| wire[frame + index] ^= 0x80).await, 1);
        }
    }
}
