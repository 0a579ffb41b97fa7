//! What callers are told while the store is away.

use super::{UNAVAILABLE, server, traffic::wait_for_service};
use crate::support::{Redis, Verdict, eventually, free_port};

#[tokio::test]
async fn the_setting_decides_for_limits_that_have_no_policy() {
    let nowhere = format!("127.0.0.1:{}", free_port());
    let (pass, refuse) = (Verdict::Ok, Verdict::OverLimit);
    for (policy, expected, healthy) in [
        ("error", [UNAVAILABLE; 4], false),
        ("allow", [pass; 4], true),
        ("deny", [refuse; 4], true),
        ("local", [pass, pass, pass, refuse], true),
    ] {
        let server = server().await.env("REDIS_URL", &nowhere).env("STORE_FAILURE", policy).spawn();
        if healthy {
            server.wait_until_healthy().await;
        } else {
            server.wait_until_listening().await;
        }
        let client = server.client();
        for verdict in expected {
            assert_eq!(client.verdict("user=a").await, verdict, "{policy}");
        }
        assert_eq!(client.verdict("unmatched=a").await, pass, "{policy}");
        assert_eq!(server.health().await == Some(200), healthy, "{policy}");
    }
}

#[tokio::test]
async fn each_limit_has_its_own_policy_and_a_refusal_wins_then_an_error() {
    let redis = Redis::start().await;
    let server = server().await.redis(&redis).env("STORE_FAILURE", "allow").start().await;
    let client = server.client();
    redis.kill();
    for (call, verdict) in [
        ("user=a", Verdict::Ok),
        ("allow=a", Verdict::Ok),
        ("deny=a", Verdict::OverLimit),
        ("error=a", UNAVAILABLE),
        ("shadow=a", Verdict::Ok),
        ("allow=a; error=a", UNAVAILABLE),
        ("error=a; allow=a; deny=a", Verdict::OverLimit),
        ("local=a; deny=a", Verdict::OverLimit),
    ] {
        assert_eq!(client.verdict(call).await, verdict, "{call}");
    }
    assert_eq!(client.passes("local=a; allow=a", 8).await, 5, "the refused call spent nothing");
    assert_eq!(client.verdict("error=a; local=a").await, Verdict::OverLimit);
}

#[tokio::test]
async fn a_local_limit_starts_from_the_last_count_that_was_seen() {
    let redis = Redis::start().await;
    let server = server().await.redis(&redis).start().await;
    assert_eq!(server.client().passes("local=a", 3).await, 3);
    redis.kill();
    assert_eq!(server.client().passes("local=a", 5).await, 2);
}

#[tokio::test]
async fn local_limits_take_their_share_and_return_to_redis_unaided() {
    let mut redis = Redis::start().await;
    let server = server().await.redis(&redis).env("EXPECTED_REPLICAS", "2").start().await;
    redis.kill();
    // Connections are dealt out among the threads, which must share one count.
    let clients = [server.client(), server.client()];
    assert_eq!(clients[0].passes("local=a", 2).await + clients[1].passes("local=a", 4).await, 3);

    redis.restart().await;
    wait_for_service(&clients[0]).await;
    assert_eq!(clients[0].passes("local=b", 8).await, 5);
    eventually("what was admitted to be written", async || clients[0].remaining("local=a").await == 2).await;
}
