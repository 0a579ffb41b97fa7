//! The headers that a client behind Envoy gets.

use super::BUCKETS;
use crate::support::{Envoy, Server, get, post};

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

#[tokio::test]
async fn the_ietf_headers_have_every_enforced_limit() {
    let (_server, envoy) = plans_behind_envoy(&[("RATELIMIT_HEADERS", "ietf")]).await;
    let all = [("user", "a"), ("saved", "a"), ("trial", "a")];
    let policy = r#""burst";q=2;w=86400, "50-per-10-days";q=50;w=864000, "monthly";q=1000;w=2592000, "5-per-year";q=5;w=31536000"#;
    let first = envoy.get("/", &all).await;
    let state =
        r#""burst";r=1;t=43200, "50-per-10-days";r=49;t=17280, "monthly";r=999;t=2592, "5-per-year";r=5;t=6307200"#;
    let names = ["ratelimit-policy", "ratelimit", "retry-after", "ratelimit-limit"];
    assert_eq!(names.map(|name| first.header(name)), [Some(policy), Some(state), None, None]);

    envoy.get("/", &all).await;
    let refused = envoy.get("/", &all).await;
    assert_eq!((refused.status, refused.header("ratelimit-policy")), (429, Some(policy)));
    let start = format!(r#""burst";r=0;t={}, "50-per-10-days";r=48;"#, refused.header("retry-after").unwrap());
    assert!(refused.header("ratelimit").unwrap().starts_with(&start), "{refused:?}");

    let banned = envoy.get("/", &[("banned", "a")]).await;
    assert_eq!(
        names.map(|name| banned.header(name)),
        [Some(r#""0-per-hour";q=0;w=3600"#), Some(r#""0-per-hour";r=0"#), None, None]
    );
    assert_eq!(envoy.get("/", &[("trial", "a")]).await.header("ratelimit-policy"), None);
}

#[tokio::test]
async fn an_ietf_policy_has_a_name_of_its_own_in_ascii_and_the_list_is_bounded() {
    let rules = r#"{domain: test, descriptors: [{key: a, rate_limit: {requests_per_unit: 9007199254740991, unit: day, name: "é\"\\\r\n"}}]}"#;
    let server = Server::with_rules(rules).env("RATELIMIT_HEADERS", "IETF").start().await;
    let policy = async |call: &str| server.client().call(call).await.response_headers_to_add.remove(0).value;
    let item = |copy| format!("\"%C3%A9%22%5C%0D%0A{copy}\";q=999999999999999;w=86400");
    assert_eq!(policy("a=1; a=2").await, format!("{}, {}", item(""), item("-2")));
    assert_eq!(policy(&"a=1;".repeat(1_024)).await.split(", ").count(), 32);

    let shadowed =
        Server::with_rules(rules).envs(&[("RATELIMIT_HEADERS", "ietf"), ("SHADOW_MODE", "true")]).start().await;
    assert_eq!(shadowed.client().call("a=1").await.response_headers_to_add, []);
}

#[tokio::test]
async fn json_and_check_send_them_as_http_headers() {
    let variables = [("RATELIMIT_HEADERS", "ietf"), ("LIMIT_RESPONSE_HEADERS_ENABLED", "true")];
    let server = Server::with_rules(PLANS).envs(&variables).start().await;
    let call = r#"{"domain": "test", "descriptors": [{"entries": [{"key": "user", "value": "a"}]}]}"#;
    for (status, remaining) in [(200, "1"), (200, "0"), (429, "0")] {
        let json = post(&server.http_url("/json"), &[], call).await.unwrap();
        for reply in [json, get(&server.http_url("/check?domain=test&d=user=b"), &[]).await.unwrap()] {
            assert_eq!((reply.status, reply.header("ratelimit-remaining")), (status, Some(remaining)));
            assert!(reply.header("ratelimit").unwrap().starts_with(&format!("\"burst\";r={remaining};")));
            assert_eq!(reply.headers.get_all("retry-after").iter().count(), usize::from(status == 429));
        }
    }
}

#[tokio::test]
async fn a_limit_on_calls_in_flight_has_no_window() {
    let rules = "{domain: test, descriptors: [{key: a, rate_limit: {algorithm: in_flight, max: 5}}]}";
    let variables = [("RATELIMIT_HEADERS", "ietf"), ("LIMIT_PER_UNIT_HEADERS_ENABLED", "true")];
    let server = Server::with_rules(rules).envs(&variables).start().await;
    let added = server.client().call("a=1").await.response_headers_to_add;
    assert_eq!((added.len(), &*added[0].value), (2, r#""5-in-flight";q=5;qu="concurrent-requests""#));
}
