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
use serde_json::json;
use sluicegate::{proto::rls::rate_limit_service_client::RateLimitServiceClient, tls};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;
use tokio_stream::wrappers::TcpListenerStream;

use super::start;
use crate::support::{Authority, Envoy, Identity, RULES, Request, Server, eventually, free_port};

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
    /// Returns the collector's port.
    async fn listen(&self, protocol: &str) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, collector) = (listener.local_addr().unwrap().port(), self.clone());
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
        port
    }

    fn spans(&self) -> Vec<Span> {
        self.0.lock().iter().flat_map(|batch| &batch.scope_spans).flat_map(|scope| scope.spans.clone()).collect()
    }
}

/// Ends mutual TLS in front of a port, and returns its own.
async fn behind_tls(port: u16, authority: &Authority) -> u16 {
    let Identity { cert, key } = authority.issue(&["127.0.0.1"]);
    let files = tls::ServerFiles {
        identity: tls::Identity { cert, key },
        client_ca: Some(authority.cert.clone()),
        client_san: None,
    };
    let acceptor = TlsAcceptor::from(Arc::new(files.load().unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own_port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut outer = acceptor.accept(stream).await.unwrap();
            let _ = copy_bidirectional(&mut outer, &mut TcpStream::connect(("127.0.0.1", port)).await.unwrap()).await;
        }
    });
    own_port
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

async fn spans_join_the_callers_trace(protocol: &str, scheme: &str) {
    let (collector, authority) = (Collector::default(), Authority::generate());
    let (port, ours) = (collector.listen(protocol).await, authority.issue(&["limiter"]));
    let port = if scheme == "https" { behind_tls(port, &authority).await } else { port };
    let server = Server::with_rules(RULES)
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{scheme}://127.0.0.1:{port}"))
        .env("OTEL_EXPORTER_OTLP_CERTIFICATE", &authority.cert)
        .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", ours.cert)
        .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", ours.key)
        .envs(&[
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
        let mut request = tonic::Request::new(Request::new("user=a; x-api-key=test").message);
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
    assert!(attributes.contains("x-api-key=sha256:9f86d081884c7d65"), "{attributes}");
    assert!(format!("{:?}", collector.0.lock()[0].resource).contains("edge-limiter"));
}

#[tokio::test]
async fn spans_join_the_callers_trace_over_http() {
    spans_join_the_callers_trace("http", "http").await;
    spans_join_the_callers_trace("http", "https").await;
}

#[tokio::test]
async fn spans_join_the_callers_trace_over_grpc() {
    spans_join_the_callers_trace("grpc", "http").await;
    spans_join_the_callers_trace("grpc", "https").await;
}

#[tokio::test]
async fn a_span_is_the_child_of_one_of_envoys() {
    let collector = Collector::default();
    let port = collector.listen("grpc").await;
    let variables =
        [("TRACING_ENABLED", "true"), ("TRACING_EXPORTER_PROTOCOL", "grpc"), ("OTEL_BSP_SCHEDULE_DELAY", "20")];
    let server = Server::with_rules(RULES).env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"));
    let server = start(server.envs(&variables)).await;

    let mut config =
        Envoy::config(server.ports.grpc, "[{actions: [{generic_key: {descriptor_key: site, descriptor_value: all}}]}]");
    let mut cluster = Envoy::cluster("collector", &[json!(port)]);
    let http2 = "typed_extension_protocol_options";
    cluster[http2] = config.pointer(Envoy::SERVICE).unwrap()[http2].clone();
    config["static_resources"]["clusters"].as_array_mut().unwrap().push(cluster);
    config["layered_runtime"] =
        json!({"layers": [{"name": "at once", "static_layer": {"tracing.opentelemetry.min_flush_spans": 1}}]});
    config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]["tracing"] = json!({"provider": {"name": "envoy.tracers.opentelemetry", "typed_config": {
        "@type": "type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig",
        "grpc_service": {"envoy_grpc": {"cluster_name": "collector"}},
    }}});
    let envoy = Envoy::start(config).await;
    assert_eq!(envoy.get("/", &[]).await.status, 200);
    eventually("our span and its parent", async || {
        let spans = collector.spans();
        let ours = spans.iter().find(|span| span.attributes.iter().any(|attribute| attribute.key == "verdict"));
        ours.is_some_and(|ours| spans.iter().any(|span| span.span_id == ours.parent_span_id))
    })
    .await;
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
