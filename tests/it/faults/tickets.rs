//! Places and reservations while Redis fails, and what they leave in it.

use std::time::Duration;

use super::UNAVAILABLE;
use crate::support::{
    Client, Link, Proxy, Redis, Request, Server, Verdict, clear_of_window_edge, eventually, free_port,
};

const RULES: &str = "
domain: test
descriptors:
  - {key: place, rate_limit: {algorithm: in_flight, max: 2}}
  - {key: local, rate_limit: {algorithm: in_flight, max: 2, on_store_failure: local}}
  - {key: tokens, rate_limit: {requests_per_unit: 1000, unit: day, reserve: 400}}
  - {key: money, rate_limits: [{requests_per_unit: 1000, unit: day, weight: 7}, {requests_per_unit: 999, unit: year, weight: 2}]}
";

async fn open(client: &Client, descriptors: &str) -> Request {
    Request::new(&format!("sluicegate_ticket={}", client.call(descriptors).await.ticket().unwrap()))
}

fn holders(redis: &Redis, ending: &str) -> u64 {
    redis.keys(&format!("*{ending}")).iter().map(|key| redis.query::<u64>(&["ZCARD", key])).sum()
}

fn used(redis: &Redis, ending: &str) -> Option<f64> {
    let value: Vec<u8> = redis.query(&["GET", redis.keys(&format!("*{ending}")).first()?]);
    Some(f64::from_le_bytes(value[8..16].try_into().unwrap()))
}

/// A server whose way to Redis can be cut.
async fn behind_link(redis: &Redis) -> (Server, Proxy) {
    clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(3)).await;
    let link = Proxy::to(redis.port).await;
    (Server::with_rules(RULES).env("REDIS_URL", link.address()).start().await, link)
}

async fn cut(server: &Server, link: &Proxy) {
    link.retarget(free_port());
    link.drop_connections();
    server.wait_for_log("cannot be reached").await;
}

#[tokio::test]
async fn closing_calls_wait_for_redis_and_outlive_the_replica_that_issued_their_tickets() {
    let redis = Redis::start().await;
    let ((server, link), issuer) = (behind_link(&redis).await, Server::with_rules(RULES).redis(&redis).start().await);
    let client = server.client();
    let (own, foreign) = (open(&client, "place=a; tokens=a").await, open(&issuer.client(), "place=a; tokens=a").await);
    assert_eq!(client.verdict(Request::new("money=a").cost(0)).await, Verdict::Ok);
    issuer.kill();

    cut(&server, &link).await;
    assert_eq!(client.verdict(own.and("tokens=a").cost(30)).await, UNAVAILABLE);
    assert_eq!(client.verdict(foreign).await, Verdict::Ok);
    assert_eq!(client.verdict(Request::new("money=a").cost(10)).await, UNAVAILABLE);
    assert_eq!((holders(&redis, ":i"), used(&redis, "tokens=a:f1d")), (2, Some(800.0)));

    link.retarget(redis.port);
    let counts = || ["tokens=a:f1d", "money=a:f1d", "money=a:f12mo"].map(|ending| used(&redis, ending));
    eventually("the closing calls", async || counts() == [30.0, 70.0, 20.0].map(Some)).await;
    eventually("the places", async || holders(&redis, ":i") + holders(&redis, ":held") == 0).await;
}

#[tokio::test]
async fn a_call_whose_reply_is_lost_holds_nothing() {
    let redis = Redis::start().await;
    let (server, link) = behind_link(&redis).await;
    open(&server.client(), "place=a; tokens=a").await;
    // Another reply may be lost first, and then the call is not sent.
    eventually("a call that reaches Redis", async || {
        link.set(Link::Sound);
        eventually("a sound link", async || server.client().verdict("money=b").await != UNAVAILABLE).await;
        link.set(Link::LosingReplies);
        assert_eq!(server.client().verdict("place=a; tokens=a").await, UNAVAILABLE);
        holders(&redis, ":i") == 2
    })
    .await;
    link.set(Link::Sound);
    eventually("the release", async || (holders(&redis, ":i"), used(&redis, ":tokens=a:f1d")) == (1, Some(400.0)))
        .await;
}

#[tokio::test]
async fn the_local_policy_keeps_places_in_memory_and_leaves_none_in_redis() {
    let redis = Redis::start().await;
    let (server, link) = behind_link(&redis).await;
    let client = server.client();
    cut(&server, &link).await;
    let (first, _) = (open(&client, "local=a").await, open(&client, "local=a").await);
    assert_eq!(client.verdict("local=a").await, Verdict::OverLimit);
    client.call(first).await;
    assert_eq!(client.passes("local=a", 2).await, 1);

    link.retarget(redis.port);
    eventually("Redis", async || client.verdict("place=a").await == Verdict::Ok).await;
    assert!(server.terminate().await.success());
    assert_eq!(holders(&redis, "local=a:i"), 0);
}

#[tokio::test]
async fn holders_are_stored_as_documented_and_replace_other_values() {
    let redis = Redis::start().await;
    let server = Server::with_rules(RULES).redis(&redis).env("REDIS_HASH_TAGS", "1").start().await;
    open(&server.client(), "place=a; tokens=a").await;
    for (ending, amount) in [("}test:place=a:i", 1.0), ("}test:tokens=a:f1d:held", 400.0)] {
        let key = &redis.keys(&format!("*{ending}"))[0];
        let [(member, expires)]: [(Vec<u8>, f64); 1] =
            redis.query::<Vec<_>>(&["ZRANGE", key, "0", "-1", "WITHSCORES"]).try_into().unwrap();
        let ahead = expires / 1e6 - redis.query::<(f64, f64)>(&["TIME"]).0;
        assert!((540.0..=601.0).contains(&ahead) && member[8..] == f64::to_le_bytes(amount), "{ahead} {member:?}");
        assert!(redis.query::<i64>(&["TTL", key]) > 86_400);
        redis.run(&format!("SET {key} junk"));
    }
    assert_eq!(server.client().passes("place=a", 3).await, 2);
    assert_eq!(server.client().passes("tokens=a", 3).await, 1);
    assert!(redis.query::<i64>(&["TTL", &redis.keys("*}sluicegate-ticket-key-*")[0]]) > 86_400);
}

#[tokio::test]
async fn the_commands_that_the_log_names_complete_the_published_acl() {
    let redis = Redis::start().await;
    let mut acl = include_str!("../../../docs/redis.md").lines().filter(|line| line.starts_with("ACL SETUSER"));
    redis.run(acl.next().unwrap());
    let login = [("REDIS_AUTH", "sluicegate:PASSWORD"), ("CACHE_KEY_PREFIX", "limits:")];
    let server = Server::with_rules(RULES).redis(&redis).envs(&login).start().await;
    let client = server.client();
    assert_eq!([client.verdict("place=a").await, client.verdict("money=a").await], [UNAVAILABLE, Verdict::Ok]);

    let more = acl.find(|line| line.contains("+zadd")).unwrap();
    server.wait_for_log(more.trim_start_matches("ACL SETUSER sluicegate ")).await;
    redis.run(more);
    redis.run("ACL LOG RESET");
    let peer = Server::with_rules(RULES).redis(&redis).envs(&login).start().await;
    peer.client().call(open(&client, "place=a; tokens=a").await).await;
    let looked = crate::support::get(&server.admin_url("/api/counter?domain=test&descriptor=tokens=a"), &[]).await;
    assert_eq!((looked.unwrap().status, holders(&redis, ":i") + holders(&redis, ":held")), (200, 0));
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}
