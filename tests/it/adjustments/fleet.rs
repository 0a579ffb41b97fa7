//! Three replicas on one Redis or Cluster.

use std::time::Duration;

use futures_util::future::join_all;

use super::{RULES, run, start, try_run};
use crate::support::{Cluster, Redis, Request, Server, ServerBuilder, Verdict, eventually};

/// The number that a replica applies to a user.
async fn limit(server: &Server, user: &str) -> u32 {
    let response = server.client().call(Request::new(user).cost(0)).await;
    response.statuses[0].current_limit.as_ref().unwrap().requests_per_unit
}

async fn limits(server: &Server) -> Vec<u32> {
    join_all(["user=raised", "user=credited", "user=blocked"].map(|user| limit(server, user))).await
}

async fn hold_everywhere_and_end(replica: impl Fn() -> ServerBuilder, nodes: &[Redis]) {
    let replica = || start(replica().env("STORE_FAILURE", "local"));
    let mut fleet = join_all([replica(), replica(), replica()]).await;
    // Each remembers that these are refused.
    for server in &fleet {
        server.client().passes("user=raised", 4).await;
        server.client().passes("user=credited", 4).await;
    }
    run(&fleet[0], "override set test user=raised --times 5 --for 1h").await;
    run(&fleet[1], "counters credit test user=credited 10").await;
    run(&fleet[2], "block test user=blocked --for 1h").await;
    for server in &fleet {
        eventually("the changes", async || limits(server).await == [15, 13, 0]).await;
        assert_eq!(server.client().passes("user=raised; user=credited", 1).await, 1);
    }
    fleet.push(replica().await);
    assert_eq!(limits(&fleet[3]).await, [15, 13, 0], "from a new replica's first call");

    run(&fleet[0], "block test user=brief --for 8s").await;
    for server in &fleet {
        eventually("the block", async || limit(server, "user=brief").await == 0).await;
    }
    nodes.iter().for_each(|node| node.kill());
    try_run(&fleet[0], "unblock test user=blocked").await.failed_with("the store failed");
    for server in &fleet {
        assert_eq!(limits(server).await, [15, 13, 0], "while Redis is down");
        eventually("the block's end", async || limit(server, "user=brief").await == 3).await;
    }
}

#[tokio::test]
async fn changes_hold_on_every_replica_of_one_redis() {
    let redis = [Redis::start().await];
    hold_everywhere_and_end(|| Server::with_rules(RULES).redis(&redis[0]), &redis).await;
}

#[tokio::test]
async fn changes_hold_on_every_replica_of_a_cluster() {
    let cluster = Cluster::start().await;
    hold_everywhere_and_end(|| Server::with_rules(RULES).cluster(&cluster), &cluster.nodes).await;
}

#[tokio::test]
async fn changes_follow_their_slot_to_another_node() {
    let cluster = Cluster::start().await;
    let fleet = join_all([0, 1].map(|_| start(Server::with_rules(RULES).cluster(&cluster)))).await;
    run(&fleet[0], "block test user=a --for 1h").await;
    let slot = cluster.slot_of("{0}");
    cluster.move_slot(slot, (cluster.owner(slot) + 1) % 3).await;
    run(&fleet[0], "block test user=b --for 1h").await;
    eventually("the block", async || limit(&fleet[1], "user=b").await == 0).await;
    run(&fleet[1], "unblock test user=a").await;
}

#[tokio::test]
async fn a_redis_that_comes_back_empty_gets_them_back() {
    let mut redis = Redis::start().await;
    let first = start(Server::with_rules(RULES).redis(&redis)).await;
    for command in ["block test user=a --forever", "block test user=b --forever", "unblock test user=b"] {
        run(&first, command).await;
    }
    redis.restart().await;
    first.wait_for_log("has put its copy back").await;
    let later = start(Server::with_rules(RULES).redis(&redis)).await;
    assert_eq!([limit(&later, "user=a").await, limit(&later, "user=b").await], [0, 3]);
}

#[tokio::test]
async fn the_documented_acl_is_enough_and_an_idle_replica_reads_one_key() {
    let redis = Redis::start().await;
    redis.run("ACL SETUSER gate on >pw ~limits:{*}test:* ~limits:*sluicegate-* +evalsha +eval +get +mget +set +time +ping +info +client|id");
    let login = [("REDIS_AUTH", "gate:pw"), ("CACHE_KEY_PREFIX", "limits:")];
    let server = start(Server::with_rules(RULES).redis(&redis).envs(&login)).await;
    run(&server, "block test user=a --for 1h").await;
    assert_eq!(server.client().verdict("user=a").await, Verdict::OverLimit);

    let calls = |command| redis.calls_of(command);
    redis.run("CONFIG RESETSTAT");
    let began = std::time::Instant::now();
    eventually("some polls", async || calls("get") >= 10).await;
    assert!(began.elapsed() >= Duration::from_secs(1), "{:?}", began.elapsed());
    let (scripts, probes) = (calls("evalsha") + calls("eval"), calls("mget"));
    assert!(scripts <= probes, "{scripts} scripts, of which {probes} test the connection");
}
