//! Listening sockets.

use std::{
    fs::{self, Permissions},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, UnixListener};

use crate::address::Address;

const BACKLOG: i32 = 4_096;

/// Ends a half-open connection a minute after its peer's last sign of life.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)).with_retries(3);

/// A socket that belongs to no runtime yet. Dropping it removes a Unix socket's file.
pub struct Listener {
    socket: Socket,
    address: Address,
}

/// A connection on its way to a worker.
pub enum Stream {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

impl Listener {
    pub fn bind(address: &Address) -> Result<Self> {
        let socket = match address {
            Address::Tcp { host, port } => listen_tcp(host, *port),
            Address::Unix(path) => listen_unix(path),
        };
        let socket = socket.with_context(|| format!("cannot listen on {address}"))?;
        socket.set_nonblocking(true)?;
        let address = match socket.local_addr()?.as_socket() {
            Some(bound) => Address::Tcp { host: bound.ip().to_string(), port: bound.port() },
            None => address.clone(),
        };
        Ok(Self { socket, address })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Listens on the current runtime.
    pub fn acceptor(&self) -> io::Result<Acceptor> {
        let socket = self.socket.try_clone()?;
        Ok(match self.address {
            Address::Tcp { .. } => Acceptor::Tcp(TcpListener::from_std(socket.into())?),
            Address::Unix(_) => Acceptor::Unix(UnixListener::from_std(socket.into())?),
        })
    }
}

pub enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Acceptor {
    pub async fn accept(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp(listener) => listener.accept().await?.0.into_std().map(Stream::Tcp),
            Self::Unix(listener) => listener.accept().await?.0.into_std().map(Stream::Unix),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address
            && abstract_name(path).is_none()
        {
            // If this fails, the next start replaces the file.
            let _ = fs::remove_file(path);
        }
    }
}

/// Binds a port as the server binds its own, on the current runtime.
pub fn bind_tcp(host: &str, port: u16) -> Result<TcpListener> {
    let listener = Listener::bind(&Address::Tcp { host: host.to_owned(), port })?;
    Ok(TcpListener::from_std(listener.socket.try_clone()?.into())?)
}

fn listen_tcp(host: &str, port: u16) -> io::Result<Socket> {
    let host = host.trim_matches(['[', ']']);
    if host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        // As in the reference, either wildcard means both families, as far as the machine has them.
        return match Socket::new(Domain::IPV6, Type::STREAM, None) {
            Ok(_) => listen_on((Ipv6Addr::UNSPECIFIED, port).into()),
            Err(_) => listen_on((Ipv4Addr::UNSPECIFIED, port).into()),
        };
    }
    let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    listen_on(address.ok_or_else(|| io::Error::other("the name has no address"))?)
}

/// Accepted sockets inherit the options.
fn listen_on(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn abstract_name(path: &Path) -> Option<&str> {
    path.to_str()?.strip_prefix('@')
}

fn listen_unix(path: &Path) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    if let Some(name) = abstract_name(path) {
        socket.bind(&SockAddr::unix(format!("\0{name}"))?)?;
    } else {
        if is_stale_socket(path) {
            fs::remove_file(path)?;
        }
        socket.bind(&SockAddr::unix(path)?)?;
        // Connecting takes write permission, and Envoy's container usually shares only a group with ours.
        fs::set_permissions(path, Permissions::from_mode(0o660))?;
    }
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// A killed process leaves its socket's file behind.
fn is_stale_socket(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path).is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused)
}

#[cfg(test)]
mod tests {
    use socket2::SockRef;

    use super::*;

    #[tokio::test]
    async fn accepted_connections_send_at_once_and_probe_a_silent_peer() {
        let listener = bind_tcp("127.0.0.1", 0).unwrap();
        let _client = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (accepted, _) = listener.accept().await.unwrap();
        let accepted = SockRef::from(&accepted);
        assert!(accepted.tcp_nodelay().unwrap() && accepted.keepalive().unwrap());
        assert_eq!(accepted.tcp_keepalive_time().unwrap(), Duration::from_secs(30));
    }
}
