//! Failovers under Sentinel.

use super::{
    Blow, recovery, server,
    traffic::{CALLERS, Traffic, survey},
};
use crate::support::{Sentinels, Verdict, eventually};

async fn a_failover_under_load_keeps_the_counts(blow: Blow) {
    let group = Sentinels::start().await;
    let server = server().await.sentinels(&group).env("REDIS_TIMEOUT", "2s").start().await;
    let client = server.client();
    assert_eq!(client.passes("user=a", 2).await, 2);
    let traffic = Traffic::start(&client).await;
    group.replica.catch_up_with(&group.primary).await;

    blow.strike(&group.primary);
    group.promoted().await;
    recovery(async || survey(&client).await == [Verdict::Ok; CALLERS]).await;
    assert_eq!(client.passes("user=a", 3).await, 1);
    traffic.finish().await;
}

#[tokio::test]
async fn service_resumes_when_a_killed_primary_is_replaced() {
    a_failover_under_load_keeps_the_counts(Blow::Kill).await;
}

#[tokio::test]
async fn service_resumes_when_a_frozen_primary_is_replaced() {
    a_failover_under_load_keeps_the_counts(Blow::Freeze).await;
}

#[tokio::test]
async fn a_server_started_beside_a_frozen_primary_finds_its_heir() {
    let group = Sentinels::start().await;
    let server = server().await.sentinels(&group);
    group.primary.freeze();
    let server = server.spawn();
    server.wait_until_listening().await;
    group.promoted().await;
    let client = server.client();
    recovery(async || survey(&client).await == [Verdict::Ok; CALLERS]).await;
    assert_eq!(client.passes("user=a", 5).await, 3);
}

/// For about ten seconds after `SENTINEL FAILOVER` the old primary still takes writes, all of which are then lost.
#[tokio::test]
async fn a_planned_failover_is_followed_though_the_old_primary_still_answers() {
    let group = Sentinels::start().await;
    let server = server().await.sentinels(&group).start().await;
    let client = server.client();
    assert_eq!(client.verdict("user=before").await, Verdict::Ok);

    let fail_over = ["SENTINEL", "FAILOVER", Sentinels::PRIMARY_NAME];
    eventually("Sentinel to agree", async || group.sentinel.try_query::<()>(&fail_over).is_ok()).await;
    group.promoted().await;
    recovery(async || {
        assert_eq!(client.verdict("caller=after").await, Verdict::Ok);
        group.replica.keys("*after*").len() == 1
    })
    .await;
}

#[tokio::test]
async fn losing_sentinel_alone_fails_no_call() {
    let group = Sentinels::start().await;
    let server = server().await.sentinels(&group).start().await;
    let traffic = Traffic::start(&server.client()).await;
    group.sentinel.freeze();
    server.wait_for_log("is failing").await;
    group.sentinel.kill();
    traffic.finish_unharmed().await;
}
