//! Rollouts and stalls, as Envoy lives through them.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{PER_USER, part, statuses};
use crate::{
    server::BUCKETS,
    support::{Envoy, Redis, Server, eventually, free_port, get},
};

/// Gives Envoy an admin port, and returns a reader for the statistics of the rate-limit service's cluster.
fn statistics(config: &mut Value) -> impl AsyncFn(&str) -> u64 + use<> {
    let port = free_port();
    config["admin"] = json!({"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}});
    async move |name| {
        let url = format!("http://127.0.0.1:{port}/stats?filter=cluster.ratelimit.{name}$");
        get(&url, &[]).await.unwrap().body.trim().rsplit(' ').next().unwrap().parse().unwrap()
    }
}

#[tokio::test]
async fn no_request_fails_when_one_of_two_replicas_is_terminated_under_load() {
    let redis = Redis::start().await;
    let replica = || Server::with_rules(BUCKETS).redis(&redis).env("DRAIN_DELAY", "2s").start();
    let (leaving, staying) = tokio::join!(replica(), replica());
    let mut config = Envoy::config(0, &PER_USER.replace("key: user", "key: plenty"));
    let service = part(&mut config, Envoy::SERVICE);
    let both = Envoy::cluster("ratelimit", &[json!(leaving.ports.grpc), json!(staying.ports.grpc)]);
    service["load_assignment"] = both["load_assignment"].clone();
    service["health_checks"] = json!([{
        "grpc_health_check": {},
        "interval": "0.1s",
        "no_traffic_interval": "0.1s",
        "timeout": "20s",
        "unhealthy_threshold": 1,
        "healthy_threshold": 1,
    }]);
    let statistic = statistics(&mut config);
    let envoy = Envoy::start(config).await;
    eventually("both replicas to be healthy", async || statistic("membership_healthy").await == 2).await;

    let (sent, done) = (Cell::new(0), Cell::new(false));
    let load = join_all((0..4).map(async |_| {
        while !done.get() {
            assert_eq!(statuses(&envoy, "a", 1).await, [200]);
            sent.update(|sent| sent + 1);
        }
    }));
    let more_requests = async || {
        let before = sent.get();
        eventually("more requests", async || sent.get() > before + 50).await;
    };
    tokio::join!(load, async {
        more_requests().await;
        assert!(leaving.metrics().await.sum("ratelimit_service_rate_limit_total_hits", &[]) > 0.0);
        assert!(leaving.terminate().await.success());
        more_requests().await;
        done.set(true);
    });
    assert_eq!(staying.client().remaining("plenty=a").await, 1_000_000 - sent.get());
}

#[tokio::test]
async fn the_connection_survives_a_stall_in_which_a_thousand_calls_time_out() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut config = Envoy::config(server.ports.grpc, &PER_USER.replace("key: user", "key: plenty"));
    part(&mut config, Envoy::FILTER)["timeout"] = json!("0.02s");
    let statistic = statistics(&mut config);
    let envoy = Envoy::start(config).await;
    let served = async || statuses(&envoy, "a", 1).await == [200];
    eventually("a request to pass", served).await;
    let connections = statistic("upstream_cx_total").await;

    server.freeze();
    join_all((0..50).map(|_| statuses(&envoy, "a", 20))).await;
    assert!(statistic("upstream_rq_tx_reset").await >= 990);
    server.resume();

    eventually("a request to pass", served).await;
    assert_eq!(statistic("upstream_cx_total").await, connections);
}
