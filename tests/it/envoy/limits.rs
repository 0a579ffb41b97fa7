//! What Envoy's callers and upstreams see of each kind of limit.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;

use super::{PER_USER, statuses};
use crate::{
    server::BUCKETS,
    support::{Envoy, RULES, Redis, Server, clear_of_window_edge, eventually},
};

const HOUR: Duration = Duration::from_secs(3_600);

#[tokio::test]
async fn requests_pass_and_then_get_429_with_envoys_headers_and_ours() {
    let redis = Redis::start().await;
    let server = Server::with_rules(RULES).redis(&redis).env("LIMIT_RESPONSE_HEADERS_ENABLED", "true").start().await;
    let envoy = Envoy::start(Envoy::config(server.ports.grpc, PER_USER)).await;
    clear_of_window_edge(HOUR, Duration::from_secs(20)).await;
    for (status, remaining) in [(200, "2"), (200, "1"), (200, "0"), (429, "0")] {
        let reply = envoy.get("/", &[("x-user", "a")]).await;
        let reset = reply.header("x-ratelimit-reset");
        assert_eq!(reply.status, status);
        assert_eq!(reply.header("x-ratelimit-limit"), Some("3, 3;w=3600"));
        assert_eq!(reply.header("x-ratelimit-remaining"), Some(remaining));
        assert!((1..=3_600).contains(&reset.unwrap().parse::<u32>().unwrap()));
        let ours = ["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset", "retry-after"];
        assert_eq!(
            ours.map(|name| reply.header(name)),
            [Some("3"), Some(remaining), reset, reset.filter(|_| status == 429)]
        );
    }
    assert_eq!(envoy.arrivals().len(), 3);
    assert_eq!(statuses(&envoy, "b", 1).await, [200]);
}

#[tokio::test]
async fn a_value_that_is_not_utf8_is_limited() {
    let server = Server::with_rules(BUCKETS).start().await;
    let per_parameter = "[{actions: [{query_parameters: {query_parameter_name: u, descriptor_key: user}}]}]";
    let envoy = Envoy::start(Envoy::config(server.ports.grpc, per_parameter)).await;
    for status in [200, 200, 200, 429] {
        assert_eq!(envoy.get("/?u=caf%E9", &[]).await.status, status);
    }
}

#[tokio::test]
async fn a_leaky_bucket_spaces_requests_at_the_upstream() {
    let rules = BUCKETS.replace("requests_per_unit: 1, unit: second", "requests_per_unit: 5, unit: second");
    let server = Server::with_rules(&rules).start().await;
    let envoy = Envoy::start(Envoy::config(server.ports.grpc, &PER_USER.replace("key: user", "key: queue"))).await;
    assert_eq!(statuses(&envoy, "warm-up", 1).await, [200]);

    let start = Instant::now();
    let replies = join_all((0..5).map(|_| envoy.get("/", &[("x-user", "a")]))).await;
    assert!(replies.iter().all(|reply| reply.status == 200));
    // A busy machine can delay a request, but none can come before its turn.
    for (turn, arrival) in (0..).zip(&envoy.arrivals()[1..]) {
        assert!(*arrival - start >= turn * Duration::from_millis(199), "request {turn} came early");
    }
}

#[tokio::test]
async fn usage_reported_after_the_response_exhausts_a_budget() {
    let server = Server::with_rules(RULES).start().await;
    let actions = json!([{"request_headers": {"header_name": "x-user", "descriptor_key": "tokens"}}]);
    let limits = json!([
        {"actions": actions, "hits_addend": {"number": 0}},
        {"actions": actions, "hits_addend": {"format": "%RESP(x-tokens)%"}, "apply_on_stream_done": true},
    ]);
    let envoy = Envoy::start(Envoy::config(server.ports.grpc, &limits.to_string())).await;
    clear_of_window_edge(HOUR, Duration::from_secs(20)).await;

    let (client, headers) = (server.client(), [("x-user", "a"), ("x-tokens", "600")]);
    for left in [400, 0] {
        assert_eq!(envoy.get("/", &headers).await.status, 200);
        eventually("the report", async || client.remaining("tokens=a").await == left).await;
    }
    assert_eq!(envoy.get("/", &headers).await.status, 429);
}
