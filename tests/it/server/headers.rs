//! The headers that a client behind Envoy gets.

use super::BUCKETS;
use crate::support::{Envoy, Server};

/// Buckets, so that no test meets a window's edge.
const PLANS: &str = "
domain: test
descriptors:
  - key: user
    rate_limits:
      - {algorithm: token_bucket, requests_per_unit: 1000, unit: month, name: monthly}
      - {algorithm: token_bucket, requests_per_unit: 2, unit: day, name: burst}
      - {algorithm: token_bucket, requests_per_unit: 50, unit: day, unit_multiplier: 10}
  - {key: site, rate_limit: {algorithm: token_bucket, requests_per_unit: 9, unit: day}}
  - {key: saved, rate_limit: {algorithm: token_bucket, requests_per_unit: 5, unit: year, burst: 100}}
  - {key: trial, shadow_mode: true, rate_limit: {requests_per_unit: 0, unit: hour}}
  - {key: banned, rate_limit: {requests_per_unit: 0, unit: hour}}
";

/// A request has a descriptor for each of the keys in [`PLANS`] that it has as a header.
async fn plans_behind_envoy(variables: &[(&str, &str)]) -> (Server, Envoy) {
    let server = Server::with_rules(PLANS).envs(variables).start().await;
    let actions = ["user", "site", "saved", "trial", "banned"]
        .map(|key| format!("{{actions: [{{request_headers: {{header_name: {key}, descriptor_key: {key}}}}}]}}"));
    let envoy = Envoy::start(Envoy::config(server.ports.grpc, &format!("[{}]", actions.join(",")))).await;
    (server, envoy)
}

#[tokio::test]
async fn each_unit_gets_a_pair_from_its_tightest_limit() {
    let (_server, envoy) = plans_behind_envoy(&[("LIMIT_PER_UNIT_HEADERS_ENABLED", "true")]).await;
    let reply = envoy.get("/", &[("site", "a"), ("user", "a"), ("trial", "a"), ("saved", "a")]).await;
    for (window, limit, remaining) in
        [("days", "2", "1"), ("10-days", "50", "49"), ("months", "1000", "999"), ("years", "5", "5")]
    {
        let pair = ["limit", "remaining"].map(|what| reply.header(&format!("ratelimit-{what}-{window}")));
        assert_eq!(pair, [Some(limit), Some(remaining)], "{window}");
    }
    assert_eq!(reply.headers.keys().filter(|name| name.as_str().starts_with("ratelimit")).count(), 8);
}

#[tokio::test]
async fn the_upstream_is_told_the_tightest_limit_under_the_names_given() {
    let (server, envoy) = plans_behind_envoy(&[
        ("LIMIT_REQUEST_HEADERS_ENABLED", "true"),
        ("LIMIT_REQUEST_LIMIT_HEADER", "X-Limit"),
        ("LIMIT_REQUEST_REMAINING_HEADER", "X-Left"),
        ("LIMIT_REQUEST_RESET_HEADER", "X-Reset"),
    ])
    .await;
    // The upstream echoes its request's `x-` headers.
    let reply = envoy.get("/", &[("site", "a"), ("user", "a")]).await;
    assert_eq!(["x-limit", "x-left", "x-reset"].map(|name| reply.header(name)), ["2", "1", "43200"].map(Some));
    assert_eq!(server.client().call("site=a").await.response_headers_to_add, []);
}

#[tokio::test]
async fn a_shadow_rule_beside_an_enforced_one_is_not_in_the_headers() {
    let rules = BUCKETS.replace("key: user,", "key: user, shadow_mode: true,");
    let server = Server::with_rules(&rules).env("LIMIT_RESPONSE_HEADERS_ENABLED", "true").start().await;
    let both = "[{actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]},
                 {actions: [{request_headers: {header_name: x-user, descriptor_key: plenty}}]}]";
    let envoy = Envoy::start(Envoy::config(server.ports.grpc, both)).await;
    for remaining in (999_995..1_000_000).rev().map(|it| it.to_string()) {
        let reply = envoy.get("/", &[("x-user", "a")]).await;
        assert_eq!((reply.status, reply.header("x-ratelimit-limit")), (200, Some("1, 1;w=86400")));
        assert_eq!(reply.header("x-ratelimit-remaining"), Some(&*remaining));
        assert_eq!([reply.header("ratelimit-limit"), reply.header("ratelimit-remaining")], [Some("1"); 2]);
    }
}
