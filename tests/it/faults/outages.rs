//! One Redis that is absent, frozen, slow, cut off or demoted.

use std::{
    cell::Cell,
    env,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{
    UNAVAILABLE, complaints, server,
    traffic::{CALLERS, Traffic, survey, wait_for_service},
    wait_for_breaker,
};
use crate::support::{Link, Proxy, Redis, Request, Verdict, eventually, free_port};

#[tokio::test]
async fn redis_may_start_late_and_be_replaced() {
    let port = free_port();
    let start = async || server().await.env("REDIS_URL", format!("127.0.0.1:{port}")).spawn();
    let (stopped, server) = (start().await, start().await);
    for server in [&stopped, &server] {
        server.wait_until_listening().await;
        assert_eq!(server.client().verdict("user=a").await, UNAVAILABLE);
        assert_ne!(server.health().await, Some(200));
    }
    assert!(stopped.terminate().await.success());

    let client = server.client();
    for _ in 0..2 {
        let _redis = Redis::spawn("redis-server", port, "", &[]).ready().await;
        server.wait_until_healthy().await;
        wait_for_service(&client).await;
        let user = format!("user={}", rand::random::<u64>());
        assert_eq!(client.passes(user, 5).await, 3);
    }
}

#[tokio::test]
async fn sigterm_works_while_redis_is_frozen() {
    let redis = Redis::start().await;
    let server = server().await.redis(&redis).start().await;
    redis.freeze();
    let report = Request::new("tokens=a").cost(5).timeout(Duration::from_millis(100));
    assert_ne!(server.client().verdict(report).await, Verdict::Ok);
    assert!(server.terminate().await.success());
}

/// `FREEZE_SECONDS` sets the length.
#[tokio::test]
async fn a_frozen_redis_builds_no_backlog() {
    let length = Duration::from_secs(env::var("FREEZE_SECONDS").map_or(4, |seconds| seconds.parse().unwrap()));
    let redis = Redis::start().await;
    let server =
        server().await.redis(&redis).envs(&[("STORE_FAILURE", "deny"), ("REDIS_TIMEOUT", "500ms")]).start().await;
    let client = server.client();
    let traffic = Traffic::start(&client).await;

    let usage = Request::new("report=a");
    redis.freeze();
    let (frozen, mut reported, mut early_memory) = (Instant::now(), 0, None);
    wait_for_breaker(&server, &client).await;
    while frozen.elapsed() < length || early_memory.is_none() {
        let flood = join_all((0..20).map(|_| client.verdict(format!("user={}", rand::random::<u64>())))).await;
        assert_eq!(flood, [Verdict::OverLimit; 20]);
        assert_eq!(client.verdict(usage.clone().cost(1)).await, Verdict::OverLimit);
        reported += 1;
        if reported == 20 {
            early_memory = Some(server.resident_bytes());
        }
        sleep(Duration::from_millis(20)).await;
    }
    let growth = server.resident_bytes().saturating_sub(early_memory.unwrap());
    assert!(growth < 8 << 20, "memory grew by {growth} bytes");
    redis.resume();

    let accounts = traffic.finish().await;
    println!("{reported} reports; memory grew by {growth} bytes; {:?}", accounts[0]);
    for account in accounts {
        assert!(account.failed == 0 && account.refused > 10, "{account:?}");
        assert!(account.slowest < Duration::from_secs(3), "{account:?}");
        // Only calls sent before the node was known to be down.
        assert!((account.passed..=account.passed + 4).contains(&account.charged), "{account:?}");
    }
    assert_eq!(redis.keys("*user=*"), [""; 0]);
    eventually("the reports", async || client.remaining(usage.clone()).await == 1_000_000 - reported).await;
}

#[tokio::test]
async fn our_answer_comes_before_the_callers_timeout() {
    let redis = Redis::start().await;
    let server = server().await.redis(&redis).start().await;
    let client = server.client();
    let timeout = Duration::from_millis(300);
    let mut answers = Vec::new();
    for attempt in 0..10 {
        wait_for_service(&client).await;
        redis.freeze();
        let sent = Instant::now();
        let verdict = client.verdict(Request::new(&format!("deny={attempt}")).timeout(timeout)).await;
        answers.push((verdict, sent.elapsed()));
        redis.resume();
    }
    assert!(answers.iter().all(|(verdict, _)| *verdict != Verdict::Ok), "{answers:?}");
    // A busy machine can use up the margin, but only now and then.
    let in_time = |(verdict, took): &&_| *verdict == Verdict::OverLimit && (timeout / 2..timeout).contains(took);
    assert!(answers.iter().filter(in_time).count() >= 8, "{answers:?}");
}

#[tokio::test]
async fn a_slow_reply_fails_its_own_call_and_no_other() {
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.port).await;
    let server = server().await.env("REDIS_URL", proxy.address()).env("REDIS_TIMEOUT", "300ms").start().await;
    let client = server.client();
    wait_for_service(&client).await;

    proxy.set(Link::Slow(Duration::from_millis(450)));
    assert_eq!(client.verdict(Request::new("user=a").timeout(Duration::from_secs(30))).await, UNAVAILABLE);
    proxy.set(Link::Sound);
    wait_for_service(&client).await;
    assert_eq!(client.remaining("user=a").await, 2);

    let metrics = server.metrics().await;
    let failures = |cause| metrics.sum("sluicegate_store_failures_total", &[("cause", cause)]);
    assert!(failures("timeout") >= 1.0);
    assert_eq!(failures("unavailable"), 0.0, "the breaker tripped");
}

#[tokio::test]
async fn a_silent_node_is_given_up_and_calls_stop_waiting_for_it() {
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.port).await;
    let server = server().await.env("REDIS_URL", proxy.address()).env("REDIS_TIMEOUT", "1h").start().await;
    let client = server.client();
    assert_eq!(client.passes("user=a", 2).await, 2);

    proxy.set(Link::BlackHole);
    wait_for_breaker(&server, &client).await;
    // Without the breaker these would wait for an hour.
    assert_eq!(survey(&client).await, [UNAVAILABLE; CALLERS]);

    proxy.set(Link::Sound);
    wait_for_service(&client).await;
    assert_eq!(client.passes("user=a", 3).await, 1);
}

#[tokio::test]
async fn every_thread_gives_up_a_silent_node_without_any_call() {
    let redis = Redis::start().await;
    let settings = [("THREADS", "2"), ("REDIS_HEALTH_CHECK_ACTIVE_CONNECTION", "true")];
    let server = server().await.redis(&redis).envs(&settings).start().await;
    redis.freeze();
    eventually("the last connection to be given up", async || server.health().await == Some(500)).await;
    redis.resume();
    server.wait_until_healthy().await;
}

/// The store's ticks run on the test's own thread, so a pause of the machine holds up both.
#[tokio::test]
async fn a_node_that_answers_only_a_handshake_has_not_recovered() {
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.port).await;
    let store = super::store_at(proxy.port);
    let health = || store.global().health();
    store.settled().await;
    proxy.set(Link::BlackHole);
    eventually("the fault", async || !health().connected).await;
    proxy.set(Link::Sound);
    eventually("a new connection", async || health().connected).await;
    proxy.set(Link::BlackHole);
    eventually("the silence to be noticed", async || {
        assert_eq!(health().faults.len(), 1);
        !health().connected
    })
    .await;
    proxy.set(Link::Sound);
    eventually("the fault to end", async || health().faults.is_empty()).await;
}

#[tokio::test]
async fn a_call_whose_reply_is_lost_is_charged_once() {
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.port).await;
    let server = server().await.env("REDIS_URL", proxy.address()).start().await;
    let client = server.client();

    for (request, descriptor, left) in
        [(Request::new("user=a"), "user=a", 2), (Request::new("tokens=a").cost(7), "tokens=a", 993)]
    {
        // The reply that is lost may be a probe's, and then the call is never sent.
        eventually("a call to lose its reply", async || {
            proxy.set(Link::LosingReplies);
            assert_eq!(client.verdict(request.clone()).await, UNAVAILABLE);
            proxy.set(Link::Sound);
            wait_for_service(&client).await;
            !redis.keys(&format!("*{descriptor}*")).is_empty()
        })
        .await;
        eventually("recovery", async || server.metrics().await.sum("sluicegate_store_faults", &[]) == 0.0).await;
        assert_eq!(client.remaining(descriptor).await, left);
    }
}

#[tokio::test]
async fn connections_dropped_under_load_charge_nothing_twice() {
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.port).await;
    let server = server().await.env("REDIS_URL", proxy.address()).start().await;
    let traffic = Traffic::start(&server.client()).await;
    // So that there are scripts in flight to lose.
    proxy.set(Link::Slow(Duration::from_millis(20)));
    eventually("several replies to be lost", async || {
        proxy.drop_connections();
        wait_for_service(&server.client()).await;
        traffic.progress().await;
        traffic.accounts().iter().any(|account| account.charged > account.passed + 2)
    })
    .await;
    assert!(traffic.finish().await.iter().all(|account| account.forgotten == 0));
}

#[tokio::test]
async fn calls_on_a_killed_connection_fail_at_once() {
    let redis = Redis::start().await;
    let server = server().await.redis(&redis).start().await;
    let (client, stop) = (server.client(), Cell::new(false));
    let callers = join_all((0..64).map(async |caller| {
        while !stop.get() {
            client.verdict(format!("caller=no{caller}")).await;
        }
    }));
    let kills = async {
        for _ in 0..60 {
            eventually("a connection", async || redis.query::<u32>(&["CLIENT", "KILL", "USER", "default"]) > 0).await;
            sleep(Duration::from_millis(30)).await;
        }
        stop.set(true);
    };
    tokio::join!(callers, kills);

    let metrics = server.metrics().await;
    let failures = |cause| metrics.sum("sluicegate_store_failures_total", &[("cause", cause)]);
    assert!(failures("error") > 0.0, "no call was in flight");
    assert_eq!(failures("timeout"), 0.0, "a call waited out its deadline");
}

#[tokio::test]
async fn a_demoted_primary_with_open_sockets_causes_a_fresh_dial() {
    let old = Redis::start().await;
    let new = Redis::with(&["--replicaof", "127.0.0.1", &old.port.to_string()]).await;
    let name = Proxy::to(old.port).await;
    let server = server().await.env("REDIS_URL", name.address());
    let server = server.env("REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR", "true").start().await;
    assert_eq!(complaints(&server), 0);
    let client = server.client();
    assert_eq!(client.passes("user=a", 2).await, 2);
    new.catch_up_with(&old).await;

    new.run("REPLICAOF NO ONE");
    old.run(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    name.retarget(new.port);
    eventually("a write to succeed", async || client.verdict("tokens=a").await == Verdict::Ok).await;
    assert_eq!(client.passes("user=a", 3).await, 1);
    assert_eq!(server.logged("READONLY"), 1);
}

#[tokio::test]
async fn the_log_names_an_outage_once_and_its_end_once() {
    let redis = Redis::start().await;
    let name = Proxy::to(redis.port).await;
    let server = server().await.env("REDIS_URL", name.address()).start().await;
    let traffic = Traffic::start(&server.client()).await;
    let before = complaints(&server);

    for outage in 1..=2 {
        name.retarget(free_port());
        name.drop_connections();
        let failed = traffic.accounts()[0].failed;
        eventually("several redials", async || traffic.accounts()[0].failed > failed + 50).await;
        name.retarget(redis.port);
        eventually("the end to be logged", async || server.logged("has recovered") >= outage).await;
        assert_eq!(complaints(&server) - before, 2 * outage);
        assert_eq!(server.metrics().await.sum("sluicegate_store_faults", &[]), 0.0);
    }
    traffic.finish().await;
}
