//! Where the counters are kept.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::assert_limits;
use crate::support::{Envoy, RULES, Redis, Request, Sentinels, Server, Verdict, clear_of_window_edge, free_port};

#[tokio::test]
async fn sentinel_names_the_primary_though_another_sentinel_is_down() {
    let group = Sentinels::start().await;
    let url = format!("{},127.0.0.1:{},{}", Sentinels::PRIMARY_NAME, free_port(), group.sentinel.address());
    let server = Server::with_rules(RULES).sentinels(&group).env("REDIS_URL", url).start().await;
    assert_limits(&server, "alice").await;
    assert_eq!(group.primary.keys("*alice*").len(), 1);
}

#[tokio::test]
async fn a_url_or_a_setting_chooses_the_database() {
    let redis = Redis::start().await;
    let server = Server::with_rules(RULES).env("REDIS_URL", format!("redis://{}/5", redis.address())).start().await;
    assert_limits(&server, "a").await;
    assert_limits(&Server::with_rules(RULES).redis(&redis).env("REDIS_DB", "6").start().await, "a").await;
    assert_eq!(["db0", "db5", "db6"].map(|database| redis.info(database).is_empty()), [true, false, false]);
}

#[tokio::test]
async fn a_path_is_a_unix_socket() {
    let redis = Redis::with(&["--port", "0"]).await;
    let on_socket = || Server::with_rules(RULES).env("REDIS_URL", redis.socket());
    assert_limits(&on_socket().start().await, "alice").await;
    assert_limits(&on_socket().env("REDIS_SOCKET_TYPE", "unix").start().await, "bob").await;
    assert_eq!(redis.keys("*user*").len(), 2);
}

#[tokio::test]
async fn limits_per_second_can_have_a_redis_of_their_own() {
    let (main, fast) = (Redis::start().await, Redis::with(&["--requirepass", "swift"]).await);
    let bucket = "algorithm: token_bucket, requests_per_unit: 1, unit: second, burst: 500";
    let server = Server::with_rules(&format!("{RULES}  - {{key: pace, rate_limit: {{{bucket}}}}}"))
        .redis(&main)
        .envs(&[
            ("REDIS_PERSECOND", "true"),
            ("REDIS_PERSECOND_URL", &fast.address()),
            ("REDIS_PERSECOND_AUTH", "swift"),
        ])
        .start()
        .await;
    let client = server.client();
    clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(20)).await;

    assert_eq!(client.verdict(Request::new("user=a; pace=a").cost(500)).await, Verdict::Ok);
    let keys = |redis: &Redis| (redis.keys("*user*").len(), redis.keys("*pace*").len());
    assert_eq!((keys(&main), keys(&fast)), ((1, 0), (0, 1)));

    assert_eq!(client.verdict(Request::new("user=a; pace=a").cost(500)).await, Verdict::OverLimit);
    assert_eq!(client.remaining("user=a").await, 2, "a refusal by one Redis spends nothing in the other");
}

/// The proxy sends a script to the shard of its first key, whatever its other keys are.
async fn limits_are_exact_through_envoys_redis_proxy(honours_hash_tags: bool) {
    let shards = [Redis::start().await, Redis::start().await];
    let mut cluster = Envoy::cluster("shards", &shards.each_ref().map(|shard| json!(shard.port)));
    cluster["lb_policy"] = json!("MAGLEV");
    let filter = json!({
        "@type": "type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy",
        "stat_prefix": "redis",
        "settings": {"op_timeout": "20s", "enable_hashtagging": honours_hash_tags},
        "prefix_routes": {"catch_all_route": {"cluster": "shards"}},
    });
    let proxy = Envoy::start(Envoy::bootstrap(filter, &[cluster])).await;
    let url = format!("127.0.0.1:{}", proxy.port);
    let replica = || Server::with_rules(RULES).envs(&[("REDIS_URL", &url), ("REMEMBER_REFUSALS", "false")]).start();
    let server = replica().await;
    let client = server.client();
    clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(30)).await;

    let mut passed = [0; 40];
    for _ in 0..10 {
        let mut users: Vec<_> = (0..passed.len()).collect();
        users.rotate_left(rand::random_range(0..passed.len()));
        let verdicts = join_all(users.iter().map(|user| client.verdict(format!("user={user}")))).await;
        for (user, verdict) in users.into_iter().zip(verdicts) {
            assert!(!matches!(verdict, Verdict::Failed(_)));
            passed[user] += usize::from(verdict == Verdict::Ok);
        }
    }
    assert_eq!(passed, [3; 40]);
    assert_eq!(client.passes("site=all; user=a", 20).await, 3);
    assert_eq!(client.passes("site=all", 8).await, 7);
    let counters = shards.each_ref().map(|shard| shard.keys("*user*").len());
    assert!(!counters.contains(&0) && counters.iter().sum::<usize>() == 41, "{counters:?}");

    // A dead shard fails its own keys only, also for a replica that starts meanwhile.
    // Neither has seen these counters spent, so each answer comes from a shard.
    let earlier = replica().await;
    shards[0].kill();
    for server in [earlier, replica().await] {
        let client = server.client();
        let mut refused = 0;
        for user in (0..40).map(|user| user.to_string()).chain(["a".into()]) {
            refused += usize::from(client.verdict(format!("user={user}")).await == Verdict::OverLimit);
        }
        assert_eq!(refused, counters[1]);
    }
}

#[tokio::test]
async fn limits_are_exact_through_a_proxy_that_shards_by_hash_tag() {
    limits_are_exact_through_envoys_redis_proxy(true).await;
}

#[tokio::test]
async fn limits_are_exact_through_a_proxy_that_shards_by_whole_key() {
    limits_are_exact_through_envoys_redis_proxy(false).await;
}
