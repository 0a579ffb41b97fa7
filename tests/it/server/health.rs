//! `/healthcheck` and gRPC health.

use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::BUCKETS;
use crate::support::{Redis, Server, ServerBuilder, Signal, eventually, get};

fn about(service: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: service.to_owned() }
}

/// Waits for `/healthcheck` to say `text`, and holds gRPC health against it.
async fn says(server: &Server, text: &str) {
    let check = async || get(&server.http_url("/healthcheck"), &[]).await;
    server.wait_until(text, async || check().await.is_ok_and(|reply| reply.body == text)).await;
    let expected = if text == "OK" { (200, ServingStatus::Serving) } else { (500, ServingStatus::NotServing) };
    let mut client = HealthClient::new(server.client().channel());
    for service in ["", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"] {
        let status = client.check(about(service)).await.unwrap().into_inner().status();
        assert_eq!((check().await.unwrap().status, status), expected);
    }
    assert_eq!(client.check(about("other")).await.unwrap_err().code(), Code::NotFound);
}

fn on(redis: &Redis) -> ServerBuilder {
    Server::with_rules(BUCKETS).redis(redis)
}

#[tokio::test]
async fn by_default_health_waits_for_the_store_once_and_then_outlasts_it() {
    let mut redis = Redis::start().await;
    redis.kill();
    let (strict, lenient) = (on(&redis).spawn(), on(&redis).env("STORE_FAILURE", "allow").spawn());
    says(&strict, "the store has not run a script yet").await;
    says(&lenient, "OK").await;

    redis.restart().await;
    says(&strict, "OK").await;
    redis.kill();
    assert_eq!(strict.client().try_call("user=a").await.unwrap_err().code(), Code::Unavailable);
    says(&strict, "OK").await;
}

#[tokio::test]
async fn health_can_follow_the_connection_to_redis() {
    let mut redis = Redis::start().await;
    let server = on(&redis).env("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "true").start().await;
    redis.kill();
    says(&server, "the store is not connected").await;
    redis.restart().await;
    says(&server, "OK").await;
}

#[tokio::test]
async fn a_store_with_another_layout_fails_health_whatever_the_policy() {
    let redis = Redis::start().await;
    let _first = on(&redis).start().await;
    let second = on(&redis).envs(&[("REDIS_HASH_TAGS", "3"), ("STORE_FAILURE", "allow")]).spawn();
    says(&second, "the store is misconfigured").await;
}

#[tokio::test]
async fn health_can_wait_for_a_domain() {
    let builder = Server::builder().env("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", "true");
    let folder = builder.folder().to_owned();
    let server = builder.env("RULES", folder).env("FORCE_START_WITHOUT_INITIAL_CONFIG", "true").spawn();
    says(&server, "no rules are loaded").await;
    server.replace_rules(BUCKETS);
    says(&server, "OK").await;
}

#[tokio::test]
async fn a_watcher_hears_of_a_shutdown_and_does_not_hold_it_up() {
    let server = Server::with_rules(BUCKETS).envs(&[("DRAIN_DELAY", "2s"), ("MAX_HOLD", "10m")]).start().await;
    let mut changes = HealthClient::new(server.client().channel()).watch(about("")).await.unwrap().into_inner();
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    server.signal(Signal::TERM);
    assert_eq!(changes.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert_eq!(changes.message().await.unwrap_err().code(), Code::Unavailable);
    eventually("the exit", async || !server.is_running()).await;
}
