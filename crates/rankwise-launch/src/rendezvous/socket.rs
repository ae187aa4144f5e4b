//! The two kinds of socket that a hub is reached on: abstract Unix ones, and TCP.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net as unix;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use rankwise_transport::random;
use ring::digest::{SHA256, digest};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use crate::{InvalidAddress, RootAddress};

/// How long a host may be silent before its connection counts as lost.
const SILENCE: Duration = Duration::from_secs(30);

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Where a hub listens. As text it is `@name` or `host:port`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Endpoint {
    /// An abstract name, which is no file and goes with its socket.
    Unix(String),
    Tcp(RootAddress),
}

impl FromStr for Endpoint {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        text.strip_prefix('@')
            .map_or_else(|| text.parse().map(Self::Tcp), |name| Ok(Self::Unix(name.into())))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(name) => write!(f, "@{name}"),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

/// An abstract name that stands for `identity`, however long that is.
pub(crate) fn short_name(identity: impl AsRef<[u8]>) -> String {
    let hash = digest(&SHA256, identity.as_ref());
    hash.as_ref()[..16].iter().fold("rankwise-".into(), |name, byte| format!("{name}{byte:02x}"))
}

pub(crate) fn abstract_address(name: &str) -> io::Result<unix::SocketAddr> {
    unix::SocketAddr::from_abstract_name(name)
}

/// Connects without blocking: a full backlog is `WouldBlock`.
pub(crate) fn connect_unix(name: &str) -> io::Result<unix::UnixStream> {
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket.into())
}

pub(crate) trait Stream: AsyncRead + AsyncWrite + AsFd + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + AsFd + Send + Unpin> Stream for T {}

/// A connected socket of either kind.
pub(crate) struct Connection {
    pub(crate) stream: Box<dyn Stream>,
    /// This end's address, if the other end is on another host.
    pub(super) outward: Option<IpAddr>,
}

impl Connection {
    pub(crate) fn unix(name: &str) -> io::Result<Self> {
        Ok(Self { stream: Box::new(UnixStream::from_std(connect_unix(name)?)?), outward: None })
    }

    pub(crate) fn tcp(stream: TcpStream) -> io::Result<Self> {
        let (local, peer) = (stream.local_addr()?, stream.peer_addr()?);
        // Calling a closed local port again and again ends in a socket that is connected to itself.
        if local == peer {
            sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
            return Err(Errno::CONNREFUSED.into());
        }
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, SILENCE / 3)?;
        sockopt::set_tcp_keepintvl(&stream, SILENCE / 6)?;
        sockopt::set_tcp_user_timeout(&stream, SILENCE.as_millis() as u32)?;
        let (local, peer) = (local.ip().to_canonical(), peer.ip().to_canonical());
        let outward = (local != peer && !local.is_loopback()).then_some(local);
        Ok(Self { stream: Box::new(stream), outward })
    }
}

/// A listening socket that no runtime has registered yet.
#[derive(Debug)]
pub(crate) enum Listener {
    Unix(unix::UnixListener, String),
    Tcp(std::net::TcpListener, SocketAddr),
}

impl Listener {
    /// Listens for this host alone, under a name that nobody could have taken beforehand.
    pub(crate) fn private() -> io::Result<Self> {
        Self::unix(short_name(random::<32>()?))
    }

    pub(crate) fn unix(name: String) -> io::Result<Self> {
        let listener = unix::UnixListener::bind_addr(&abstract_address(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self::Unix(listener, name))
    }

    /// `[::]` stands for every address of both families, or of IPv4 on a host without IPv6.
    pub(crate) fn tcp(address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
        let socket = match net::socket_with(family, SocketType::STREAM, FLAGS, None) {
            Err(Errno::AFNOSUPPORT) if address.is_ipv6() && address.ip().is_unspecified() => {
                return Self::tcp((Ipv4Addr::UNSPECIFIED, address.port()).into());
            }
            socket => socket?,
        };
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        let listener = std::net::TcpListener::from(socket);
        let address = listener.local_addr()?;
        Ok(Self::Tcp(listener, address))
    }

    /// The port, or 0 for a Unix socket.
    pub(crate) fn port(&self) -> u16 {
        if let Self::Tcp(_, address) = self { address.port() } else { 0 }
    }

    /// Where a process on this host reaches it, and others too if it has one address.
    pub(crate) fn endpoint(&self) -> Endpoint {
        match self {
            Self::Unix(_, name) => Endpoint::Unix(name.clone()),
            Self::Tcp(_, address) if address.ip().is_unspecified() => {
                Endpoint::Tcp(SocketAddr::from((Ipv4Addr::LOCALHOST, address.port())).into())
            }
            Self::Tcp(_, address) => Endpoint::Tcp((*address).into()),
        }
    }

    /// Registers it with the current runtime.
    pub(crate) fn register(self) -> io::Result<Acceptor> {
        match self {
            Self::Unix(listener, _) => UnixListener::from_std(listener).map(Acceptor::Unix),
            Self::Tcp(listener, _) => TcpListener::from_std(listener).map(Acceptor::Tcp),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Acceptor {
    Unix(UnixListener),
    Tcp(TcpListener),
}

impl Acceptor {
    pub(super) async fn accept(&self) -> io::Result<Connection> {
        match self {
            Self::Unix(listener) => {
                Ok(Connection { stream: Box::new(listener.accept().await?.0), outward: None })
            }
            Self::Tcp(listener) => Connection::tcp(listener.accept().await?.0),
        }
    }
}
