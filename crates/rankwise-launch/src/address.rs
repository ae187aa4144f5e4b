//! Naming the root of a job, and choosing which of this host's addresses to give out.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::str::FromStr;
use std::{fmt, io};

use futures_util::future::BoxFuture;
use getifaddrs::{InterfaceFlags, getifaddrs};
use tokio::net::{TcpStream, lookup_host};

use crate::BootstrapError;
use crate::environment::Environment;
use crate::variables::INTERFACE;

/// The port of a [`RootAddress`] that names none.
pub const DEFAULT_PORT: u16 = 29_700;

/// Where a job's ranks meet: `host:port`, `10.0.0.1:port` or `[fd00::1]:port`.
///
/// Without a port, it is [`DEFAULT_PORT`].
///
/// # Examples
///
/// ```
/// use rankwise_launch::RootAddress;
///
/// assert_eq!("node1".parse::<RootAddress>()?.to_string(), "node1:29700");
/// assert_eq!("fd00::1".parse::<RootAddress>()?.to_string(), "[fd00::1]:29700");
/// # Ok::<(), rankwise_launch::InvalidAddress>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RootAddress {
    pub(crate) host: String,
    pub(crate) port: u16,
}

/// Text that is not a [`RootAddress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected host:port, such as node1:29700, 10.0.0.1:29700 or [fd00::1]:29700")]
#[non_exhaustive]
pub struct InvalidAddress;

impl RootAddress {
    /// The address on which the root listens.
    ///
    /// A name is not looked up: on its own host it often resolves to loopback, and in Kubernetes it
    /// may not resolve yet. So the root listens everywhere, unless it is called by a literal address.
    pub(crate) fn to_bind(&self) -> SocketAddr {
        let ip = match self.host.parse() {
            Ok(ip) => ip,
            Err(_) if self.host.eq_ignore_ascii_case("localhost") => Ipv4Addr::LOCALHOST.into(),
            Err(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        SocketAddr::new(ip, self.port)
    }

    pub(crate) fn resolve(&self) -> BoxFuture<'_, io::Result<Vec<SocketAddr>>> {
        Box::pin(async { Ok(lookup_host((self.host.as_str(), self.port)).await?.collect()) })
    }

    /// Tries its addresses one after the other.
    pub(crate) fn connect(&self) -> BoxFuture<'_, io::Result<TcpStream>> {
        Box::pin(async {
            let stream = TcpStream::connect(&self.resolve().await?[..]).await?;
            stream.set_nodelay(true)?;
            Ok(stream)
        })
    }
}

impl FromStr for RootAddress {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let text = text.trim();
        let unbracketed = text.strip_prefix('[').and_then(|text| text.strip_suffix(']'));
        let address = if let Ok(address) = text.parse::<SocketAddr>() {
            address.into()
        } else if let Ok(ip) = unbracketed.unwrap_or(text).parse() {
            SocketAddr::new(ip, DEFAULT_PORT).into()
        } else {
            let (host, port) = match text.split_once(':') {
                Some((host, port)) => (host, port.parse().map_err(|_| InvalidAddress)?),
                None => (text, DEFAULT_PORT),
            };
            let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            // Digits alone are a port without its host, though a resolver would make them an address.
            if host.len() > 253 || !host.chars().all(allowed) || host.chars().all(char::is_numeric)
            {
                return Err(InvalidAddress);
            }
            Self { host: host.into(), port }
        };
        if address.port == 0 { Err(InvalidAddress) } else { Ok(address) }
    }
}

impl From<SocketAddr> for RootAddress {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}

impl fmt::Display for RootAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// The addresses of the interfaces that are up, with their names: IPv4 first and loopback last.
pub(crate) fn interfaces() -> Result<Vec<(String, IpAddr)>, BootstrapError> {
    let all = getifaddrs().map_err(BootstrapError::while_trying("list interfaces"))?;
    let mut usable: Vec<(String, IpAddr)> = all
        .filter(|interface| interface.flags.contains(InterfaceFlags::UP))
        .filter_map(|interface| Some((interface.name, interface.address.ip_addr()?)))
        // A link-local address means nothing on another host without that host's own scope.
        .filter(|(_, ip)| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()))
        .collect();
    rankwise_proto::sort_by_key(&mut usable, |(_, ip)| (ip.is_loopback(), ip.is_ipv6()));
    Ok(usable)
}

/// The address that `RANKWISE_INTERFACE` picks, if it is set.
pub(crate) fn chosen(environment: &Environment) -> Result<Option<IpAddr>, BootstrapError> {
    let Some(wanted) = environment.text(INTERFACE)? else { return Ok(None) };
    let interfaces = interfaces()?;
    match interfaces.iter().find(|(name, ip)| name == wanted || wanted.parse() == Ok(*ip)) {
        Some(&(_, ip)) => Ok(Some(ip)),
        None => {
            let known =
                Vec::from_iter(interfaces.iter().map(|(name, ip)| format!("{name} ({ip})")));
            let problem = format!("is {wanted:?}, but this host has only {}", known.join(", "));
            Err(BootstrapError::variable(INTERFACE, problem))
        }
    }
}

/// The local address from which packets to `destination` would leave. None is sent.
pub(crate) fn toward(destination: SocketAddr) -> io::Result<IpAddr> {
    let any: IpAddr = match destination {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(destination)?;
    Ok(socket.local_addr()?.ip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        for (typed, meant) in [
            (" node-1.cluster:80\r\n", "node-1.cluster:80"),
            ("10.0.0.1", "10.0.0.1:29700"),
            ("[::1]:80", "[::1]:80"),
            ("[::1]", "[::1]:29700"),
        ] {
            assert_eq!(typed.parse::<RootAddress>().unwrap().to_string(), meant);
        }
        for typed in ["", ":80", "29700", "a:", "a:0", "a:65536", "tcp://a:80", "a b:80", "a:1:2"] {
            assert_eq!(typed.parse::<RootAddress>(), Err(InvalidAddress), "{typed:?}");
        }
    }

    #[test]
    fn only_a_name_makes_the_root_listen_everywhere() {
        let bind = |text: &str| text.parse::<RootAddress>().unwrap().to_bind().to_string();
        assert_eq!(bind("localhost:1"), "127.0.0.1:1");
        assert_eq!(bind("10.0.0.1:1"), "10.0.0.1:1");
        assert_eq!(bind("node1:1"), "[::]:1");
    }
}
