//! Refusals behind an Envoy with its defaults, which lets a request through after 20 ms or an error.

use std::time::Duration;

use serde_json::json;

use super::{PER_USER, part, statuses};
use crate::support::{Envoy, Link, Proxy, Redis, Server, clear_of_window_edge, eventually};

const RULES: &str = "{domain: test, descriptors: [{key: user, rate_limit: {requests_per_unit: 3, unit: day}}]}";
const SLOW: Link = Link::Slow(Duration::from_millis(30));

async fn behind_envoy(policy: &str) -> (Redis, Proxy, Server, Envoy) {
    clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(3)).await;
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.port).await;
    let server = Server::with_rules(RULES).env("REDIS_URL", proxy.address()).env("STORE_FAILURE", policy).start().await;
    let mut config = Envoy::config(server.ports.grpc, PER_USER);
    let filter = part(&mut config, Envoy::FILTER);
    (filter["timeout"], filter["failure_mode_deny"]) = (json!("0.02s"), json!(false));
    (redis, proxy, server, Envoy::start(config).await)
}

/// A busy test machine can stall any process for 20 ms, so a run of refusals is waited for. With the faults that these
/// tests are about, there is none.
async fn refuses_twenty_in_a_row(envoy: &Envoy) {
    eventually("twenty refusals in a row", async || statuses(envoy, "a", 20).await == [429; 20]).await;
}

#[tokio::test]
async fn a_blocked_user_stays_blocked_when_redis_is_slow_and_when_it_stops() {
    for policy in ["error", "local"] {
        let (redis, proxy, server, envoy) = behind_envoy(policy).await;
        assert_eq!(server.client().passes("user=a", 3).await, 3);
        proxy.set(SLOW);
        refuses_twenty_in_a_row(&envoy).await;
        redis.kill();
        refuses_twenty_in_a_row(&envoy).await;
        assert_eq!(statuses(&envoy, "b", 1).await, [200]);
    }
}

#[tokio::test]
async fn under_deny_a_slow_redis_is_refused_for_before_envoy_gives_up() {
    let (_redis, proxy, _server, envoy) = behind_envoy("deny").await;
    proxy.set(SLOW);
    refuses_twenty_in_a_row(&envoy).await;
}
