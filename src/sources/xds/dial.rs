//! Opens a connection to the control plane.

use std::{future, io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use http::{Uri, uri::Authority};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::{sources::XdsConfig, tls::ClientFiles};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// TCP probes find a server that has vanished. HTTP/2 pings would too, but gRPC servers hang up on frequent ones.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));
/// gRPC's default, with or without TLS.
const DEFAULT_PORT: u16 = 443;

pub struct Dialer {
    authority: Authority,
    unix: Option<PathBuf>,
    tls: Option<(ClientFiles, ServerName<'static>)>,
}

impl Dialer {
    pub fn new(config: &XdsConfig) -> Result<Self> {
        let url = config.url.trim();
        let unix = url.strip_prefix("unix://").or_else(|| url.strip_prefix("unix:")).map(PathBuf::from);
        let address = if unix.is_some() { "localhost" } else { url.strip_prefix("dns:///").unwrap_or(url) };
        let authority = address.parse::<Authority>().ok().filter(|parsed| {
            !parsed.host().is_empty() && !address.contains('@') && (parsed.port().is_some() || parsed.host() == address)
        });
        let authority =
            authority.context("CONFIG_GRPC_XDS_SERVER_URL must be host:port, dns:///host:port or unix:path")?;
        let mut dialer = Self { authority, unix, tls: None };
        if let Some(tls) = &config.tls {
            let name = tls.server_name.as_deref().unwrap_or(dialer.host());
            let name = ServerName::try_from(name.to_owned())
                .with_context(|| format!("{name:?} cannot be the name on the xDS server's certificate"))?;
            tls.files.load().context("cannot set up TLS for xDS")?;
            dialer.tls = Some((tls.files.clone(), name));
        }
        Ok(dialer)
    }

    fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    /// Resolves the name and reads the certificates afresh.
    pub async fn connect(&self) -> Result<Channel> {
        let connect = async {
            if let Some(path) = &self.unix {
                return self.secure(UnixStream::connect(path).await?).await;
            }
            let socket = TcpStream::connect((self.host(), self.authority.port_u16().unwrap_or(DEFAULT_PORT))).await?;
            socket.set_nodelay(true)?;
            SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
            self.secure(socket).await
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connect).await.ok().context("timed out")?
    }

    async fn secure(&self, socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Channel> {
        let Some((files, name)) = &self.tls else { return self.channel("http", socket).await };
        let mut config = files.load()?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        let socket = TlsConnector::from(Arc::new(config)).connect(name.clone(), socket).await.context("TLS failed")?;
        self.channel("https", socket).await
    }

    /// A channel on this one socket: it does not dial again by itself.
    async fn channel(
        &self,
        scheme: &str,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<Channel> {
        let mut socket = Some(TokioIo::new(socket));
        let once = move |_: Uri| future::ready(socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)));
        // An https endpoint would make tonic add TLS of its own.
        let origin = format!("{scheme}://{}", self.authority).parse()?;
        let endpoint = Endpoint::from_shared(format!("http://{}", self.authority))?.origin(origin);
        Ok(endpoint.connect_with_connector(tower::service_fn(once)).await?)
    }
}
