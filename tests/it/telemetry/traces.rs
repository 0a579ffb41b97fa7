use std::sync::Arc;

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::{ResourceSpans, Span},
};
use parking_lot::Mutex;
use prost::Message;
use sluicegate::proto::rls::rate_limit_service_client::RateLimitServiceClient;
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;

use super::start;
use crate::support::{RULES, Request, Server, free_port};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<ResourceSpans>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        self.0.lock().extend(request.into_inner().resource_spans);
        Ok(ExportTraceServiceResponse::default().into())
    }
}

impl Collector {
    /// Returns the collector's URL.
    async fn listen(&self, protocol: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, collector) = (format!("http://{}", listener.local_addr().unwrap()), self.clone());
        if protocol == "grpc" {
            let service = TraceServiceServer::new(collector);
            tokio::spawn(
                tonic::transport::Server::builder().serve_with_incoming(service, TcpListenerStream::new(listener)),
            );
        } else {
            let keep = async move |body: Bytes| {
                collector.0.lock().extend(ExportTraceServiceRequest::decode(body).unwrap().resource_spans);
            };
            tokio::spawn(axum::serve(listener, Router::new().route("/v1/traces", post(keep))).into_future());
        }
        url
    }

    fn spans(&self) -> Vec<Span> {
        self.0.lock().iter().flat_map(|batch| &batch.scope_spans).flat_map(|scope| scope.spans.clone()).collect()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn spans_join_the_callers_trace(protocol: &str) {
    let collector = Collector::default();
    let server =
        Server::with_rules(RULES).env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.listen(protocol).await).envs(&[
            ("TRACING_ENABLED", "true"),
            ("TRACING_EXPORTER_PROTOCOL", protocol),
            ("TRACING_SAMPLING_RATE", "0"),
            ("TRACING_SERVICE_NAME", "edge-limiter"),
        ]);
    let server = start(server).await;
    let mut client = RateLimitServiceClient::new(server.client().channel());
    for headers in [
        vec![("traceparent", format!("00-{TRACE}-0000000000000001-01"))],
        vec![("b3", format!("{TRACE}-0000000000000002-1"))],
        vec![("traceparent", format!("00-{TRACE}-0000000000000009-00"))],
        vec![("x-b3-traceid", TRACE.into()), ("x-b3-spanid", "0000000000000003".into()), ("x-b3-sampled", "1".into())],
        vec![("traceparent", "nonsense".into())],
        vec![],
    ] {
        let mut request = tonic::Request::new(Request::new("user=a").message);
        for (name, value) in headers {
            request.metadata_mut().insert(name, value.parse().unwrap());
        }
        client.should_rate_limit(request).await.unwrap();
    }
    assert!(server.terminate().await.success());

    let spans = collector.spans();
    assert_eq!(spans.iter().map(|span| span.parent_span_id[7]).collect::<Vec<_>>(), [1, 2, 3]);
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE));
    let attributes = format!("{:?}", spans[2].attributes);
    assert!(attributes.contains("user=a") && attributes.contains("OVER_LIMIT"), "{attributes}");
    assert!(format!("{:?}", collector.0.lock()[0].resource).contains("edge-limiter"));
}

#[tokio::test]
async fn spans_join_the_callers_trace_over_http() {
    spans_join_the_callers_trace("http").await;
}

#[tokio::test]
async fn spans_join_the_callers_trace_over_grpc() {
    spans_join_the_callers_trace("grpc").await;
}

#[tokio::test]
async fn a_missing_collector_is_named_and_fails_no_call() {
    let endpoint = format!("http://127.0.0.1:{}", free_port());
    let variables =
        [("TRACING_ENABLED", "true"), ("OTEL_BSP_SCHEDULE_DELAY", "20"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "200")];
    let server = start(Server::with_rules(RULES).envs(&variables).env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)).await;
    assert_eq!(server.client().passes("user=a", 4).await, 3);
    server.wait_for_log("cannot export traces").await;
    assert!(server.terminate().await.success());
}
