//! A state-of-the-world ADS client: one stream at a time, each response answered with an ACK or a NACK.

mod dial;

use std::{convert::Infallible, sync::mpsc, time::Duration};

use anyhow::{Context, Result, anyhow};
use prost_types::Struct;
use tokio::sync::{oneshot, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{
    Code, Extensions, Request,
    metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap},
    transport::Channel,
};

use super::{
    config::XdsConfig,
    loader::Delivery,
    resources::{Resources, TYPE_URL},
    status::Status,
};
use crate::{
    proto::{
        core::Node,
        discovery::{DiscoveryRequest, aggregated_discovery_service_client::AggregatedDiscoveryServiceClient},
        rpc,
    },
    rules::printable,
};

const DEFAULT_MAX_MESSAGE: usize = 4 << 20;
/// Some control planes answer a NACK by sending the same again at once.
const REPEATED_NACK_DELAY: Duration = Duration::from_secs(1);
/// Keeps a wait of 0 from spinning.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

pub struct Client {
    config: XdsConfig,
    node: Node,
    headers: MetadataMap,
    loader: mpsc::Sender<Delivery>,
    status: watch::Sender<Status>,
    /// Streams in a row that brought no response.
    failures: i32,
}

impl Client {
    /// Fails for a setting with which no connection could ever work.
    pub fn new(config: XdsConfig, loader: mpsc::Sender<Delivery>, status: watch::Sender<Status>) -> Result<Self> {
        let mut headers = MetadataMap::new();
        for (position, (name, value)) in (1..).zip(&config.headers) {
            let header =
                name.trim().parse::<AsciiMetadataKey>().ok().zip(value.trim().parse::<AsciiMetadataValue>().ok());
            // Either half may be a secret.
            let (name, value) = header.with_context(|| {
                format!("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS: item {position} is not a valid header")
            })?;
            headers.append(name, value);
        }
        let fields = config.node_metadata.iter().map(|(key, value)| (key.clone(), value.clone().into())).collect();
        let node = Node { id: config.node_id.clone(), metadata: Some(Struct { fields }) };
        dial::target(&config)?;
        Ok(Self { config, node, headers, loader, status, failures: 0 })
    }

    pub async fn run(mut self) {
        loop {
            let backoff = self.config.backoff;
            let (fault, wait) = match dial::connect(&self.config).await {
                Err(error) => (error, backoff.spread(self.config.connect_retry_interval)),
                Ok(channel) => {
                    let Err(error) = self.follow(channel).await;
                    self.failures = self.failures.saturating_add(1);
                    (error.context("the stream ended"), backoff.wait(self.failures - 1))
                }
            };
            self.set_fault(Some(printable(&format!("{fault:#}"))));
            tokio::time::sleep(wait.max(SHORTEST_WAIT)).await;
        }
    }

    async fn follow(&mut self, channel: Channel) -> Result<Infallible> {
        // Versions restart with the control plane, so a new stream claims none: it could equal one with other rules.
        let mut request =
            DiscoveryRequest { node: Some(self.node.clone()), type_url: TYPE_URL.into(), ..Default::default() };
        let (requests, outgoing) = tokio::sync::mpsc::channel(1);
        requests.send(request.clone()).await?;
        let most = self.config.max_message_size.unwrap_or(DEFAULT_MAX_MESSAGE);
        let mut client = AggregatedDiscoveryServiceClient::new(channel).max_decoding_message_size(most);
        let call = Request::from_parts(self.headers.clone(), Extensions::default(), ReceiverStream::new(outgoing));
        let mut responses = client.stream_aggregated_resources(call).await.map_err(describe)?.into_inner();
        loop {
            let response = responses.message().await.map_err(describe)?.context("the server closed it")?;
            self.failures = 0;
            self.set_fault(None);
            if response.type_url != TYPE_URL {
                continue;
            }
            let (reply, receipt) = oneshot::channel();
            let delivery = Delivery { resources: Resources::new(response.resources), reply };
            self.loader.send(delivery).ok().context("rules are no longer being loaded")?;
            let error_detail = receipt.await?.err().map(|problems| {
                let mistakes: Vec<_> = problems.errors().take(10).map(ToString::to_string).collect();
                rpc::Status { code: Code::InvalidArgument.into(), message: mistakes.join("\n") }
            });
            match &error_detail {
                None => request.version_info = response.version_info,
                Some(_) if error_detail == request.error_detail => tokio::time::sleep(REPEATED_NACK_DELAY).await,
                Some(_) => {}
            }
            (request.response_nonce, request.error_detail) = (response.nonce, error_detail);
            // If the stream has ended, the next read says why.
            let _ = requests.send(request.clone()).await;
        }
    }

    /// Logs a fault once for each cause, and once when it ends.
    fn set_fault(&self, fault: Option<String>) {
        if self.status.borrow().connection_fault == fault {
            return;
        }
        let server = &self.config.url;
        match &fault {
            Some(fault) => tracing::warn!(server, "xDS: {fault}; trying again, and keeping any rules in force"),
            None => tracing::warn!(server, "xDS: the server is answering again"),
        }
        self.status.send_modify(|status| status.connection_fault = fault);
    }
}

fn describe(status: tonic::Status) -> anyhow::Error {
    let too_large = status.code() == Code::OutOfRange;
    let hint = if too_large { "; XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES raises the limit" } else { "" };
    let cause = std::iter::successors(std::error::Error::source(&status), |error| error.source()).last();
    let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
    anyhow!("{:?}: {:.400}{cause}{hint}", status.code(), status.message())
}
