//! Where a server is, and how a socket to it is opened.

use std::{fmt, path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use http::uri::Authority;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsConnector;

use crate::tls::ClientFiles;

/// Connecting may take this long, or as long as a call.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// TCP probes find a server that has vanished. HTTP/2 pings would too, but gRPC servers hang up on frequent ones.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));
/// Keeps a run from spinning while its server is down.
const REDIAL_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(Authority),
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let path = ["unix://", "unix:"].iter().find_map(|scheme| text.strip_prefix(scheme));
        match (path, text.parse::<Authority>()) {
            (Some(path), _) => Ok(Self::Unix(path.into())),
            _ if text.starts_with('/') => Ok(Self::Unix(text.into())),
            (_, Ok(authority)) if authority.port_u16().is_some() && !text.contains('@') => Ok(Self::Tcp(authority)),
            _ => Err("write HOST:PORT, [IPV6]:PORT or unix:PATH, with no http:// before it"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(authority) => write!(f, "{authority}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    /// `POST /json` over HTTP/1.1.
    Json,
}

#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub files: ClientFiles,
    /// The name that the server's certificate must have, if it is not the address's host.
    pub server_name: Option<String>,
}

/// One server, and how to reach it.
#[derive(Clone)]
pub struct Target {
    pub(super) address: Address,
    pub authority: Authority,
    pub(super) protocol: Protocol,
    pub(super) tls: Option<(TlsConnector, ServerName<'static>)>,
    /// How long a call may take. A gRPC server is told.
    pub(super) timeout: Duration,
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Target {
    pub fn new(address: Address, protocol: Protocol, tls: Option<&Tls>, timeout: Duration) -> Result<Self> {
        let authority = match &address {
            Address::Tcp(authority) => authority.clone(),
            Address::Unix(_) => Authority::from_static("localhost"),
        };
        let secure = |tls: &Tls| -> Result<_> {
            let mut config = tls.files.load()?;
            config.alpn_protocols = vec![if protocol == Protocol::Grpc { "h2" } else { "http/1.1" }.into()];
            let name = tls.server_name.as_deref().unwrap_or(authority.host().trim_matches(['[', ']']));
            let name = ServerName::try_from(name.to_owned()).with_context(|| format!("{name:?} is no server name"))?;
            Ok((TlsConnector::from(Arc::new(config)), name))
        };
        Ok(Self { tls: tls.map(secure).transpose()?, address, authority, protocol, timeout })
    }

    /// Opens a socket and runs `handshake` on it.
    pub async fn connect<T, F: Future<Output = Result<T>>>(
        &self,
        handshake: impl FnOnce(Box<dyn Socket>) -> F,
    ) -> Result<T> {
        let attempt = async {
            let mut socket: Box<dyn Socket> = match &self.address {
                Address::Unix(path) => Box::new(UnixStream::connect(path).await?),
                Address::Tcp(authority) => {
                    let stream = TcpStream::connect(authority.as_str()).await?;
                    stream.set_nodelay(true)?;
                    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
                    Box::new(stream)
                }
            };
            if let Some((connector, name)) = &self.tls {
                socket = Box::new(connector.connect(name.clone(), socket).await.context("the TLS handshake failed")?);
            }
            handshake(socket).await
        };
        let limit = self.timeout.max(CONNECT_TIMEOUT);
        // Boxed, so that the future of every call does not carry room for a TLS handshake.
        let connected = Box::pin(tokio::time::timeout(limit, attempt)).await;
        connected
            .unwrap_or_else(|_| Err(anyhow!("no answer in {limit:?}")))
            .with_context(|| format!("cannot connect to {}", self.address))
    }
}

/// Passes on the result of connecting again, after a pause if that failed.
pub(super) async fn redial<T>(connecting: impl Future<Output = Result<T>>) -> Result<T> {
    let connected = connecting.await;
    if connected.is_err() {
        tokio::time::sleep(REDIAL_PAUSE).await;
    }
    connected
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for path in ["unix:/run/rls", "unix:///run/rls", "/run/rls"] {
            assert_eq!(path.parse(), Ok(Address::Unix("/run/rls".into())));
        }
        for host in ["rls:8081", "[::1]:8081", "127.0.0.1:1"] {
            assert_eq!(host.parse::<Address>().unwrap().to_string(), host);
        }
        for bad in ["", "rls", "http://rls:8081", "::1:8081", "rls:99999", "user:secret@rls:1"] {
            assert!(bad.parse::<Address>().is_err(), "{bad}");
        }
    }
}
