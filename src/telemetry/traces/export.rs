//! Sends spans to a collector by OTLP.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    trace::{SpanData, SpanExporter},
};
use tokio::runtime::Handle;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tracing::warn;

use super::{Config, Protocol};
use crate::tls;

fn over_grpc(config: &Config) -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
    let mut builder = opentelemetry_otlp::SpanExporter::builder().with_tonic().with_timeout(config.timeout);
    if let Some(files) = &config.tls {
        let mut tls = match &files.ca {
            Some(ca) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(std::fs::read(ca)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some(tls::Identity { cert, key }) = &files.identity {
            tls = tls.identity(Identity::from_pem(std::fs::read(cert)?, std::fs::read(key)?));
        }
        builder = builder.with_tls_config(tls);
    }
    Ok(builder.with_endpoint(&config.endpoint).build()?)
}

fn over_http(config: &Config) -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
    let builder = opentelemetry_otlp::SpanExporter::builder().with_http();
    let builder = match &config.tls {
        Some(files) => {
            let connector = HttpsConnectorBuilder::new().with_tls_config(files.load()?).https_only().enable_http1();
            builder.with_http_client(HyperClient::new(connector.build(), config.timeout, None))
        }
        None => builder.with_http_client(HyperClient::with_default_connector(config.timeout, None)),
    };
    let builder = builder.with_protocol(opentelemetry_otlp::Protocol::HttpBinary).with_timeout(config.timeout);
    Ok(builder.with_endpoint(&config.endpoint).build()?)
}

/// The SDK exports from a plain thread and keeps failures to itself. This lends it a runtime, and logs them.
#[derive(Debug)]
pub struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: Handle,
    timeout: Duration,
    failing: AtomicBool,
}

impl Exporter {
    /// The current runtime carries the exports.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let otlp = match config.protocol {
            Protocol::Http => over_http(config)?,
            Protocol::Grpc => over_grpc(config)?,
        };
        Ok(Self { otlp, runtime: Handle::current(), timeout: config.timeout, failing: AtomicBool::new(false) })
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let export = async { tokio::time::timeout(self.timeout, self.otlp.export(batch)).await };
        let result = self.runtime.block_on(export).unwrap_or(Err(OTelSdkError::Timeout(self.timeout)));
        match (&result, self.failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => warn!("cannot export traces; check OTEL_EXPORTER_OTLP_ENDPOINT: {error}"),
            (Ok(()), true) => warn!("traces are being exported again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
