//! Usage that is reported while Redis is away. Envoy never sends a report again.

use std::time::Duration;

use tokio::time::sleep;

use super::{UNAVAILABLE, server, traffic::wait_for_service, wait_for_breaker};
use crate::support::{Client, Proxy, Redis, Request, Server, ServerBuilder, Verdict, eventually, free_port};

/// A server that has had Redis, and now knows that it cannot reach it.
async fn cut_off(server: ServerBuilder, redis: &Redis) -> (Server, [Client; 2], Proxy) {
    let proxy = Proxy::to(redis.port).await;
    let server = server.env("REDIS_URL", proxy.address()).start().await;
    proxy.retarget(free_port());
    proxy.drop_connections();
    let clients = [server.client(), server.client()];
    for client in &clients {
        wait_for_breaker(&server, client).await;
    }
    (server, clients, proxy)
}

#[tokio::test]
async fn reported_usage_is_written_once_on_recovery_whatever_the_policy() {
    for policy in ["error", "allow", "deny", "local"] {
        let redis = Redis::start().await;
        let reader = server().await.redis(&redis).start().await;
        // The checks that come before the requests, on another replica.
        for descriptor in [["tokens=a"; 6], ["tokens=b"; 6]].concat() {
            reader.client().verdict(Request::new(descriptor).cost(0)).await;
        }
        let (server, clients, proxy) = cut_off(server().await.env("STORE_FAILURE", policy), &redis).await;
        for client in &clients {
            client.verdict("user=a").await;
            client.verdict(Request::new("tokens=a").cost(100).and("tokens=b").cost(1)).await;
            client.verdict(Request::new("tokens=a").cost(20)).await;
            client.verdict(Request::new("tokens=a").hits(7)).await;
        }

        proxy.retarget(redis.port);
        let left = async |descriptor| reader.client().remaining(descriptor).await;
        eventually("the usage to be written with no further call", async || left("tokens=a").await <= 746).await;
        assert!(server.terminate().await.success());
        assert_eq!(
            [left("tokens=a").await, left("tokens=b").await, left("user=a").await],
            [746, 998, if policy == "local" { 1 } else { 3 }],
            "{policy}"
        );
    }
}

#[tokio::test]
async fn a_price_that_was_refused_in_an_outage_is_not_written() {
    let redis = Redis::start().await;
    let (server, [client, _], proxy) = cut_off(server().await, &redis).await;
    assert_eq!(client.verdict(Request::new("tokens=a").cost(100).and("deny=a")).await, Verdict::OverLimit);
    proxy.retarget(redis.port);
    assert!(server.terminate().await.success());
    assert_eq!((server.logged("usage is lost"), redis.keys("*tokens*").len()), (0, 0));
}

#[tokio::test]
async fn usage_is_kept_for_as_long_as_it_would_weigh_on_a_bucket() {
    let limit = "{algorithm: token_bucket, requests_per_unit: 1, unit: second, burst: 10000}";
    let rules = format!(
        "{{domain: test, descriptors: [{{key: tokens, rate_limit: &it {limit}}}, {{key: error, rate_limit: *it}}]}}"
    );
    let redis = Redis::start().await;
    let (server, [client, _], proxy) = cut_off(Server::with_rules(&rules), &redis).await;
    client.verdict(Request::new("tokens=a").cost(9_000)).await;
    // Longer than the bucket's unit.
    sleep(Duration::from_millis(1_100)).await;
    proxy.retarget(redis.port);
    eventually("the usage to be written", async || redis.keys("*tokens=a*").len() == 1).await;
    server.wait_for_log("has recovered").await;
    assert!(client.remaining("tokens=a").await < 1_100);
}

#[tokio::test]
async fn a_stopping_server_waits_for_its_next_dial_to_write_usage() {
    let redis = Redis::start().await;
    let (server, [client, _], proxy) = cut_off(server().await, &redis).await;
    assert_eq!(client.verdict(Request::new("tokens=a").cost(100)).await, UNAVAILABLE);
    proxy.retarget(redis.port);
    assert!(server.terminate().await.success());
    assert_eq!(redis.keys("*tokens*").len(), 1);
}

#[tokio::test]
async fn usage_that_redis_refused_for_lack_of_memory_is_written_later() {
    let redis = Redis::start().await;
    let server = server().await.redis(&redis).start().await;
    let client = server.client();
    redis.run("CONFIG SET maxmemory 1");
    for _ in 0..3 {
        assert_eq!(client.verdict(Request::new("tokens=a").cost(100)).await, UNAVAILABLE);
    }
    redis.run("CONFIG SET maxmemory 0");
    wait_for_service(&client).await;
    eventually("the usage to be written", async || client.remaining("tokens=a").await == 700).await;
}

#[tokio::test]
async fn usage_from_a_window_that_has_ended_is_not_charged_to_the_next() {
    let (redis, second) = (Redis::start().await, Duration::from_secs(1));
    let (server, [client, _], proxy) = cut_off(server().await, &redis).await;
    client.verdict(Request::new("tokens=brief").limit(1_000, "second").cost(100).and("tokens=lasting").cost(100)).await;
    sleep(second).await;

    proxy.retarget(redis.port);
    eventually("the lasting usage to be written", async || !redis.keys("*lasting*").is_empty()).await;
    eventually("the rest to be dropped", async || dropped(&server, "expired").await == 100.0).await;
    assert_eq!(redis.keys("*brief*"), [""; 0]);
}

#[tokio::test]
async fn usage_beyond_the_bound_is_dropped_and_counted() {
    const REPORTS: usize = 24_000;
    let redis = Redis::start().await;
    let (server, [client, _], proxy) = cut_off(server().await, &redis).await;
    for first in (0..REPORTS).step_by(1_000) {
        let add = |request: Request, i| request.and(&format!("tokens={i}")).cost(1);
        assert_eq!(client.verdict((first..first + 1_000).fold(Request::new(""), add)).await, UNAVAILABLE);
    }
    proxy.retarget(redis.port);
    eventually("each report to be written or counted as lost", async || {
        server.metrics().await.sum("sluicegate_usage_owed_counters", &[]) == 0.0
            && redis.keys("*tokens*").len() + dropped(&server, "overflow").await as usize == REPORTS
    })
    .await;
    assert!((1.0..=4_100.0).contains(&dropped(&server, "overflow").await));
}

async fn dropped(server: &Server, cause: &str) -> f64 {
    server.metrics().await.sum("sluicegate_usage_dropped_total", &[("cause", cause)])
}
