//! Redis answers, but has lost its scripts, run out of memory, or holds what we did not write.

use futures_util::future::join_all;

use super::{
    UNAVAILABLE, complaints, server,
    traffic::{Traffic, wait_for_service},
};
use crate::support::{Redis, Request, Verdict, eventually};

#[tokio::test]
async fn flushing_scripts_fails_no_call_even_if_we_may_not_load_them() {
    for acl in ["+script", "-script"] {
        let redis = Redis::start().await;
        redis.run(&format!("ACL SETUSER default {acl}"));
        let server = server().await.redis(&redis).start().await;
        let traffic = Traffic::start(&server.client()).await;
        for _ in 0..5 {
            redis.run("SCRIPT FLUSH");
            traffic.progress().await;
        }
        traffic.finish_unharmed().await;
    }
}

#[tokio::test]
async fn at_maxmemory_the_failure_policy_applies_and_the_log_says_why_once() {
    let redis = Redis::start().await;
    let server = server().await.redis(&redis).start().await;
    let client = server.client();
    assert_eq!(client.passes("user=a", 2).await, 2);
    let before = complaints(&server);

    redis.run("CONFIG RESETSTAT");
    redis.run("CONFIG SET maxmemory 1");
    let refusals = || redis.info("total_error_replies").parse::<u32>().unwrap();
    eventually("several attempts", async || {
        assert_eq!(client.verdict("user=a").await, UNAVAILABLE);
        assert_eq!(client.verdict("allow=a").await, Verdict::Ok);
        assert_eq!(client.verdict("deny=a").await, Verdict::OverLimit);
        refusals() > 8
    })
    .await;
    assert_eq!((server.logged("maxmemory"), complaints(&server) - before), (1, 1));

    redis.run("CONFIG SET maxmemory 0");
    wait_for_service(&client).await;
    assert_eq!(client.passes("user=a", 3).await, 1);
}

#[tokio::test]
async fn evictions_are_counted_and_logged_when_they_start() {
    let redis = Redis::with(&["--maxmemory-policy", "volatile-lru"]).await;
    let server = server().await.redis(&redis).start().await;
    let client = server.client();
    assert_eq!(client.passes("user=a", 3).await, 3);
    let evictions = async || server.metrics().await.sum("sluicegate_store_evictions_total", &[("store", "redis")]);

    // The server's first look at the total only sets its baseline.
    let mut waves = Vec::new();
    eventually("two waves of evictions to be counted", async || {
        redis.run("SET filler 1 EX 100");
        redis.run("CONFIG SET maxmemory 1");
        redis.run("CONFIG SET maxmemory 0");
        waves.push(evictions().await);
        waves.dedup();
        waves.len() > 2
    })
    .await;
    assert!(evictions().await <= redis.info("evicted_keys").parse().unwrap());
    assert_eq!(server.logged("evicting"), 1);
    eventually("the evicted counter to start afresh", async || client.verdict("user=a").await == Verdict::Ok).await;
}

#[tokio::test]
async fn a_spoilt_key_starts_afresh_and_harms_no_other_counter() {
    let doubles = |values: [f64; 3]| values.map(f64::to_le_bytes).concat();
    let spoilers = [
        ("LPUSH", b"x".to_vec()),
        ("SADD", b"x".to_vec()),
        ("SET", b"".to_vec()),
        ("SET", b"not a counter".to_vec()),
        ("SET", b"exactly twenty-four long".to_vec()),
        ("SET", vec![b'9'; 100_000]),
        ("SET", doubles([f64::NAN; 3])),
        ("SET", doubles([f64::INFINITY; 3])),
        ("SET", doubles([-1.0, -1e300, 0.5])),
    ];
    let rules = ["fixed_window", "sliding_window", "token_bucket"].map(|algorithm| {
        format!("  - {{key: {algorithm}, rate_limit: {{algorithm: {algorithm}, requests_per_unit: 3, unit: day}}}}\n")
    });
    for share in ["false", "true"] {
        let redis = Redis::start().await;
        let rules = super::RULES.to_owned() + &rules.concat();
        let server = server().await.rules(&rules).redis(&redis).env("SHARE_REFERENCE_COUNTERS", share).start().await;
        let client = server.client();
        let traffic = Traffic::start(&client).await;

        for (i, (command, value)) in spoilers.iter().enumerate() {
            let victims = ["fixed_window", "sliding_window", "token_bucket"].map(|key| format!("{key}=victim{i}"));
            client.call(victims.join(";")).await;
            let keys = redis.keys(&format!("*victim{i}*"));
            assert_eq!(keys.len(), victims.len());
            for key in &keys {
                redis::pipe().del(key).cmd(command).arg(key).arg(value).exec(&mut redis.connection().unwrap()).unwrap();
            }

            let calls =
                victims.iter().map(|victim| client.passes(Request::new(&format!("tokens=beside{i}")).and(victim), 5));
            assert_eq!(join_all(calls).await, [3; 3], "after {command} {:.30}", value.escape_ascii().to_string());
            assert_eq!(client.remaining(format!("tokens=beside{i}")).await, 991);
            assert!(keys.iter().all(|key| redis.query::<i64>(&["PTTL", key]) > 0), "a replaced key has no expiry");
        }
        traffic.finish_unharmed().await;
    }
}
