//! Refunds at a stream's end, which Envoy also sends for a request that it refused.

use std::time::Duration;

use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{part, statuses};
use crate::support::{Envoy, Redis, Server, clear_of_window_edge, eventually};

#[tokio::test]
async fn a_refused_requests_refund_does_not_free_the_place() {
    clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(3)).await;
    let rules = "{domain: test, descriptors: [{key: user, rate_limit: {requests_per_unit: 1, unit: day}}]}";
    let actions = "actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]";
    let refund =
        format!("{{{actions}, apply_on_stream_done: true, hits_addend: {{number: 1, is_negative_hits: true}}}}");
    for cost in ["", "hits_addend: {number: 1}"] {
        let redis = Redis::start().await;
        let server = Server::with_rules(rules).redis(&redis).start().await;
        let mut config = Envoy::config(server.ports.grpc, &format!("[{{{actions}, {cost}}}, {refund}]"));
        // This keeps a request from the upstream, and so open, until its body is whole.
        let buffer = serde_json::json!({"name": "buffer", "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer", "max_request_bytes": 1024,
        }});
        let filters = Envoy::FILTER.trim_end_matches("/0/typed_config");
        part(&mut config, filters).as_array_mut().unwrap().insert(1, buffer);
        let envoy = Envoy::start(config).await;
        let answered = async |calls: f64| {
            let total = async || server.metrics().await.sum("ratelimit_service_total_requests", &[]);
            eventually("Envoy's calls", async || total().await == calls).await;
        };

        assert_eq!(statuses(&envoy, "a", 1).await, [200]);
        answered(2.0).await;
        let mut held = TcpStream::connect(("127.0.0.1", envoy.port)).await.unwrap();
        held.write_all(b"POST / HTTP/1.1\r\nhost: test\r\nx-user: a\r\ncontent-length: 1\r\n\r\n").await.unwrap();
        answered(3.0).await;
        for calls in [5.0, 7.0, 9.0] {
            assert_eq!(statuses(&envoy, "a", 1).await, [429], "{cost}");
            answered(calls).await;
        }
        held.write_all(b"x").await.unwrap();
        eventually("the place to be free", async || statuses(&envoy, "a", 1).await == [200]).await;
    }
}
