//! The headers that a client behind Envoy gets.

use super::BUCKETS;
use crate::support::{Envoy, Server};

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
        assert_eq!(reply.header("ratelimit-limit"), Some("1"));
    }
}
