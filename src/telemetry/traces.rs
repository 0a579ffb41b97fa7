//! A span for each call, in Envoy's trace.

mod export;

use std::time::Duration;

use anyhow::Context as _;
use http::HeaderMap;
use opentelemetry::{
    Context, KeyValue, SpanId, TraceFlags, TraceId,
    propagation::TextMapPropagator,
    trace::{Span as _, SpanContext, SpanKind, Status, TraceContextExt, TraceState, Tracer, TracerProvider},
};
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{Sampler, SdkTracer, SdkTracerProvider, Span},
};

use self::export::Exporter;
use super::call_text::{descriptors_text, domain_text, verdict};
use crate::{
    call::Call,
    limit::Keyword,
    limiter::{Answer, Error},
    tls,
};

const SPAN_NAME: &str = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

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
        let exporter = Exporter::new(config).context("cannot export traces")?;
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
