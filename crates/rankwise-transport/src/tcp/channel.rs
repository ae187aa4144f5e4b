//! A non-blocking TCP stream, encrypted or not, that takes every byte it is given.

use std::io::{self, BufRead, ErrorKind, IoSlice, IoSliceMut, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use super::tls;

/// The most that one unencrypted write gives the kernel: about what that passes to a network card as one packet.
///
/// Under BBR, writes of many packets come to be paced, and a long message takes up to half as long again.
pub(super) const PACKET_BYTES: usize = 65_000;

pub(super) struct Channel {
    socket: Socket,
    session: Option<Box<rustls::Connection>>,
    /// What was taken and, from `written` on, is not yet with the socket or the session.
    queue: Vec<u8>,
    written: usize,
}

impl Channel {
    /// Starts to connect. Until that is done, reading and writing would block; if it fails, they fail.
    pub(super) fn connect(
        address: SocketAddr,
        session: Option<rustls::Connection>,
    ) -> io::Result<Self> {
        let socket = socket_for(address)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Self::new(socket.into(), session),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn new(
        stream: TcpStream,
        mut session: Option<rustls::Connection>,
    ) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        if let Some(session) = &mut session {
            // The bound is the caller's, who stops giving bytes while the socket is full.
            session.set_buffer_limit(None);
        }
        Ok(Self {
            socket: Socket(stream),
            session: session.map(Box::new),
            queue: Vec::new(),
            written: 0,
        })
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.session.is_some()
    }

    /// What ties a handshake to this channel, or `None` until its session is established.
    pub(super) fn binding(&self) -> io::Result<Option<Vec<u8>>> {
        match &self.session {
            None => Ok(Some(Vec::new())),
            Some(session) if session.is_handshaking() => Ok(None),
            Some(session) => tls::binding(session).map(Some).map_err(invalid),
        }
    }

    #[inline]
    pub(super) fn queued(&self) -> usize {
        self.queue.len() - self.written
    }

    /// Takes bytes for the next [`write`](Self::write).
    #[inline]
    pub(super) fn queue(&mut self, bytes: &[u8]) {
        self.queue.extend_from_slice(bytes);
    }

    /// Writes what is queued and then `body`, and returns whether the socket had room for it all. It keeps the rest.
    pub(super) fn write(&mut self, body: &[u8]) -> io::Result<bool> {
        let queued = &self.queue[self.written..];
        let mut done = true;
        let taken = match &mut self.session {
            None => self.socket.write_in_packets(queued, body)?,
            // Nothing is encrypted ahead of a full socket, so that the session holds at most one write.
            Some(session) => {
                let parts = [IoSlice::new(queued), IoSlice::new(body)];
                done = drain(session, &mut self.socket)?;
                let taken = if done { session.writer().write_vectored(&parts)? } else { 0 };
                done = done && drain(session, &mut self.socket)?;
                taken
            }
        };
        let rest = &body[taken.saturating_sub(queued.len())..];
        self.written += taken.min(queued.len());
        if self.written >= self.queued() {
            self.queue.drain(..self.written);
            self.written = 0;
        }
        self.queue(rest);
        Ok(done && self.queue.is_empty())
    }

    /// Frees the memory that a full socket has made the queue grow to.
    pub(super) fn trim(&mut self) {
        if self.queue.is_empty() {
            self.queue = Vec::new();
        }
    }

    /// Tells the other end that nothing more comes.
    pub(super) fn finish(&self) -> io::Result<()> {
        self.socket.0.shutdown(Shutdown::Write)
    }

    /// Reads the socket once, gives `sink` what that makes in the clear, and returns how many bytes the socket had.
    ///
    /// The end of the stream is an error.
    #[inline]
    pub(super) fn read(
        &mut self,
        scratch: &mut [u8],
        mut sink: impl FnMut(&[u8]),
    ) -> io::Result<usize> {
        let count = received(
            net::recv(&self.socket.0, &mut *scratch, RecvFlags::empty()).map(|(count, _)| count),
        )?;
        let mut bytes = &scratch[..count];
        match &mut self.session {
            _ if count == 0 => {}
            None => sink(bytes),
            Some(session) => {
                while !bytes.is_empty() {
                    if session.read_tls(&mut bytes)? == 0 {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                    session.process_new_packets().map_err(invalid)?;
                    let mut reader = session.reader();
                    while let Ok(clear @ [_, ..]) = reader.fill_buf() {
                        let length = clear.len();
                        sink(clear);
                        reader.consume(length);
                    }
                }
            }
        }
        Ok(count)
    }

    /// Like [`read`](Self::read), straight into two buffers. The channel is not encrypted.
    pub(super) fn read_into(&mut self, first: &mut [u8], second: &mut [u8]) -> io::Result<usize> {
        debug_assert!(!self.is_encrypted());
        received(rustix::io::readv(
            &self.socket.0,
            &mut [IoSliceMut::new(first), IoSliceMut::new(second)],
        ))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.0.as_fd()
    }
}

/// A non-blocking TCP socket of the same family as `address`.
pub(super) fn socket_for(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    Ok(net::socket_with(family, SocketType::STREAM, flags, None)?)
}

/// An error that says that the other end does not follow the protocol.
pub(super) fn invalid(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}

/// Writes the session's records, and returns whether the socket had room for them all.
fn drain(session: &mut rustls::Connection, socket: &mut Socket) -> io::Result<bool> {
    while session.wants_write() {
        if ready(session.write_tls(socket))?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn ready(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}

#[inline]
fn received(result: rustix::io::Result<usize>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(Errno::AGAIN) => Ok(0),
        result => Ok(result?),
    }
}

/// A stream whose writes never raise `SIGPIPE`, which the standard library's vectored ones can.
struct Socket(TcpStream);

impl Socket {
    #[inline]
    fn send(&self, parts: &[IoSlice<'_>], flags: SendFlags) -> io::Result<usize> {
        let flags = flags | SendFlags::NOSIGNAL;
        Ok(match parts {
            [only, rest @ ..] if rest.iter().all(|part| part.is_empty()) => {
                net::send(&self.0, only, flags)?
            }
            _ => net::sendmsg(&self.0, parts, &mut Default::default(), flags)?,
        })
    }

    /// Writes as much of `first` and then `second` as there is room for, and returns how much that was.
    #[inline]
    fn write_in_packets(&self, first: &[u8], second: &[u8]) -> io::Result<usize> {
        let (total, mut done) = (first.len() + second.len(), 0);
        while done < total {
            let end = total.min(done + PACKET_BYTES);
            let head = &first[done.min(first.len())..end.min(first.len())];
            let tail = &second[done.saturating_sub(first.len())..end.saturating_sub(first.len())];
            // The kernel then keeps a segment that is not full for the next write.
            let flags = if end < total { SendFlags::MORE } else { SendFlags::empty() };
            done +=
                ready(self.send(&[IoSlice::new(head), IoSlice::new(tail)], flags))?.unwrap_or(0);
            if done < end {
                break;
            }
        }
        Ok(done)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.send(parts, SendFlags::empty())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
