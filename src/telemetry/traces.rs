//! A span for each call, in Envoy's trace, sent by OTLP.

use std::{
    fmt::Debug,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Context as _;
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{Client, connect::Connect},
    rt::TokioExecutor,
};
use opentelemetry::{
    Context, KeyValue, SpanId, TraceFlags, TraceId,
    propagation::TextMapPropagator,
    trace::{Span as _, SpanContext, SpanKind, Status, TraceContextExt, TraceState, Tracer, TracerProvider},
};
use opentelemetry_http::{HeaderExtractor, HttpClient, HttpError};
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    propagation::TraceContextPropagator,
    trace::{Sampler, SdkTracer, SdkTracerProvider, Span, SpanData, SpanExporter},
};
use tokio::runtime::Handle;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tracing::warn;

use super::recorder::{descriptors_text, domain_text, verdict};
use crate::{
    call::Call,
    limit::Keyword,
    limiter::{Answer, Error},
    tls,
};

const SPAN_NAME: &str = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// The most bytes in a collector's reply.
const MAX_REPLY: usize = 1 << 20;

/// The longest that queued spans hold up the exit.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Config {
    pub protocol: Protocol,
    /// The whole URL.
    pub endpoint: String,
    pub service_name: String,
    pub service_namespace: Option<String>,
    /// Random if absent.
    pub service_instance_id: Option<String>,
    /// The share of the calls outside any trace that start one.
    pub sampling_rate: f64,
    /// For one export.
    pub timeout: Duration,
    /// Present if the collector is reached over TLS.
    pub tls: Option<tls::ClientFiles>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Grpc,
}

impl Keyword for Protocol {
    const WORDS: &'static [(&'static str, Self)] = &[("http", Self::Http), ("grpc", Self::Grpc)];
}

pub(super) struct Traces(SdkTracerProvider);

impl Traces {
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let otlp = match config.protocol {
            Protocol::Http => over_http(config),
            Protocol::Grpc => over_grpc(config),
        };
        let exporter = Exporter {
            otlp: otlp.context("cannot export traces")?,
            runtime: Handle::current(),
            timeout: config.timeout,
            failing: AtomicBool::new(false),
        };
        let instance = config.service_instance_id.clone().unwrap_or_else(|| format!("{:032x}", rand::random::<u128>()));
        let resource = Resource::builder()
            .with_service_name(config.service_name.clone())
            .with_attribute(KeyValue::new("service.instance.id", instance))
            .with_attributes(config.service_namespace.clone().map(|name| KeyValue::new("service.namespace", name)));
        let provider = SdkTracerProvider::builder()
            .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(config.sampling_rate))))
            .with_resource(resource.build())
            .with_batch_exporter(exporter);
        Ok(Self(provider.build()))
    }

    pub fn tracer(&self) -> SdkTracer {
        self.0.tracer("sluicegate")
    }

    pub async fn stop(&self) {
        let provider = self.0.clone();
        let _ = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(STOP_TIMEOUT)).await;
    }
}

/// `None` if the call is not sampled.
pub(super) fn begin(tracer: &SdkTracer, headers: &HeaderMap) -> Option<Box<Span>> {
    let parent = match b3_parent(headers) {
        Some(parent) => Context::new().with_remote_span_context(parent),
        None => TraceContextPropagator::new().extract_with_context(&Context::new(), &HeaderExtractor(headers)),
    };
    let span = tracer.span_builder(SPAN_NAME).with_kind(SpanKind::Server).start_with_context(tracer, &parent);
    span.is_recording().then(|| Box::new(span))
}

pub(super) fn end(mut span: Span, call: &Call, result: &Result<Answer, Error>) {
    span.set_attributes([
        KeyValue::new("domain", domain_text(call)),
        KeyValue::new("descriptors", descriptors_text(call)),
        KeyValue::new("verdict", verdict(result)),
    ]);
    if let Err(error) = result {
        span.set_status(Status::error(error.to_string()));
    }
    span.end();
}

/// Reads Zipkin's headers, in their single or their multiple form.
fn b3_parent(headers: &HeaderMap) -> Option<SpanContext> {
    let header = |name| headers.get(name)?.to_str().ok();
    let (trace, span, sampled) = match header("b3") {
        Some(single) => {
            let mut parts = single.split('-');
            (parts.next()?, parts.next()?, parts.next())
        }
        None => (header("x-b3-traceid")?, header("x-b3-spanid")?, header("x-b3-flags").or(header("x-b3-sampled"))),
    };
    let flags = TraceFlags::default().with_sampled(matches!(sampled, Some("1" | "d" | "true")));
    let (trace, span) = (TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?);
    Some(SpanContext::new(trace, span, flags, true, TraceState::NONE)).filter(SpanContext::is_valid)
}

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
    let (builder, client) =
        (opentelemetry_otlp::SpanExporter::builder().with_http(), Client::builder(TokioExecutor::new()));
    let builder = match &config.tls {
        Some(files) => {
            let connector = HttpsConnectorBuilder::new().with_tls_config(files.load()?).https_only().enable_http1();
            builder.with_http_client(Hyper(client.build(connector.build())))
        }
        None => builder.with_http_client(Hyper(client.build_http())),
    };
    let builder = builder.with_protocol(opentelemetry_otlp::Protocol::HttpBinary).with_timeout(config.timeout);
    Ok(builder.with_endpoint(&config.endpoint).build()?)
}

#[derive(Debug)]
struct Hyper<C>(Client<C, Full<Bytes>>);

#[async_trait::async_trait]
impl<C: Connect + Clone + Debug + Send + Sync + 'static> HttpClient for Hyper<C> {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = self.0.request(request.map(Full::new)).await?.into_parts();
        Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY).collect().await?.to_bytes()))
    }
}

/// The SDK exports from a plain thread and keeps failures to itself. This lends it a runtime, and logs them.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: Handle,
    timeout: Duration,
    failing: AtomicBool,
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
