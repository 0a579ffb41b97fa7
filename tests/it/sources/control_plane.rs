//! An ADS server that a test drives by hand, one message at a time.

use std::fs;

use prost::Message;
use prost_types::Any;
use sluicegate::proto::{
    config::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitUnit},
    discovery::{
        DiscoveryRequest, DiscoveryResponse,
        aggregated_discovery_service_server::{AggregatedDiscoveryService, AggregatedDiscoveryServiceServer},
    },
};
use tokio::{net::TcpListener, sync::mpsc, time::timeout};
use tokio_stream::wrappers::{TcpListenerStream, UnboundedReceiverStream};
use tokio_util::task::AbortOnDropHandle;
use tonic::{
    Request, Response, Status, Streaming,
    metadata::MetadataMap,
    transport::{self, Certificate, ServerTlsConfig},
};

use crate::support::{Authority, Identity, PATIENCE};

pub const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

pub struct ControlPlane {
    streams: mpsc::UnboundedReceiver<Stream>,
    _server: AbortOnDropHandle<Result<(), transport::Error>>,
}

/// One client's stream, which ends when this is dropped.
pub struct Stream {
    pub headers: MetadataMap,
    requests: Streaming<DiscoveryRequest>,
    responses: mpsc::UnboundedSender<Result<DiscoveryResponse, Status>>,
}

struct Service(mpsc::UnboundedSender<Stream>);

#[tonic::async_trait]
impl AggregatedDiscoveryService for Service {
    type StreamAggregatedResourcesStream = UnboundedReceiverStream<Result<DiscoveryResponse, Status>>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> Result<Response<Self::StreamAggregatedResourcesStream>, Status> {
        let ((headers, _, requests), (responses, outgoing)) = (request.into_parts(), mpsc::unbounded_channel());
        self.0.send(Stream { headers, requests, responses }).map_err(|_| Status::unavailable("stopped"))?;
        Ok(Response::new(outgoing.into()))
    }
}

impl ControlPlane {
    /// With `tls`, it shows that identity, and demands a client certificate from that authority.
    pub async fn start(port: u16, tls: Option<(&Identity, &Authority)>) -> Self {
        let mut server = transport::Server::builder();
        if let Some((identity, authority)) = tls {
            let [cert, key, ca] = [&identity.cert, &identity.key, &authority.cert].map(|path| fs::read(path).unwrap());
            let config = ServerTlsConfig::new().identity(transport::Identity::from_pem(cert, key));
            server = server.tls_config(config.client_ca_root(Certificate::from_pem(ca))).unwrap();
        }
        let incoming = TcpListenerStream::new(TcpListener::bind(("127.0.0.1", port)).await.unwrap());
        let (sender, streams) = mpsc::unbounded_channel();
        let router = server.add_service(AggregatedDiscoveryServiceServer::new(Service(sender)));
        Self { streams, _server: AbortOnDropHandle::new(tokio::spawn(router.serve_with_incoming(incoming))) }
    }

    /// Waits for a client, and returns its stream and its first request.
    pub async fn accept(&mut self) -> (Stream, DiscoveryRequest) {
        let mut stream = timeout(PATIENCE, self.streams.recv()).await.expect("no client came").unwrap();
        let request = stream.next_request().await;
        (stream, request)
    }
}

impl Stream {
    /// Sends a snapshot, whose nonce is `nonce-VERSION`, and returns the ACK or NACK.
    pub async fn push(&mut self, version: &str, resources: Vec<Any>) -> DiscoveryRequest {
        self.send(version, resources);
        self.next_request().await
    }

    pub fn send(&self, version: &str, resources: Vec<Any>) {
        let (version_info, nonce) = (version.into(), format!("nonce-{version}"));
        self.responses
            .send(Ok(DiscoveryResponse { version_info, resources, type_url: TYPE_URL.into(), nonce }))
            .unwrap();
    }

    async fn next_request(&mut self) -> DiscoveryRequest {
        timeout(PATIENCE, self.requests.message()).await.expect("no request came").unwrap().unwrap()
    }
}

pub fn resource(domain: &str, descriptors: Vec<RateLimitDescriptor>) -> Any {
    let config = RateLimitConfig { name: domain.into(), domain: domain.into(), descriptors };
    Any { type_url: TYPE_URL.into(), value: config.encode_to_vec() }
}

/// A counter for each value of `key`.
pub fn per_day(key: &str, requests_per_unit: u32) -> RateLimitDescriptor {
    let policy = RateLimitPolicy { unit: RateLimitUnit::Day.into(), requests_per_unit, ..Default::default() };
    RateLimitDescriptor { key: key.into(), rate_limit: Some(policy), ..Default::default() }
}
