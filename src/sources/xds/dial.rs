//! Opens a connection to the control plane.

use std::{future, io, time::Duration};

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};

use crate::{
    client::{Address, Protocol, Target},
    sources::config::XdsConfig,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// gRPC's default, with or without TLS.
const DEFAULT_PORT: u16 = 443;

/// Reads the URL and the certificates.
pub fn target(config: &XdsConfig) -> Result<Target> {
    let url = config.url.trim();
    let url = url.strip_prefix("dns:///").unwrap_or(url);
    let address = url.parse::<Address>().or_else(|_| format!("{url}:{DEFAULT_PORT}").parse()).ok();
    let address = address.filter(|address| !matches!(address, Address::Tcp(it) if it.host().is_empty()));
    let address = address.context("CONFIG_GRPC_XDS_SERVER_URL must be host:port, dns:///host:port or unix:path")?;
    Target::new(address, Protocol::Grpc, config.tls.as_ref(), CONNECT_TIMEOUT).context("cannot set up TLS for xDS")
}

/// Resolves the name and reads the certificates afresh. The channel has this one socket, and does not dial by itself.
pub async fn connect(config: &XdsConfig) -> Result<Channel> {
    let target = target(config)?;
    // An https endpoint would make tonic add TLS of its own.
    let origin = format!("{}://{}", if config.tls.is_some() { "https" } else { "http" }, target.authority).parse()?;
    let endpoint = Endpoint::from_shared(format!("http://{}", target.authority))?.origin(origin);
    let connecting: BoxFuture<_> = Box::pin(target.connect(move |socket| async move {
        let mut socket = Some(TokioIo::new(socket));
        let once = move |_: Uri| future::ready(socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)));
        Ok(endpoint.connect_with_connector(tower::service_fn(once)).await?)
    }));
    connecting.await
}
