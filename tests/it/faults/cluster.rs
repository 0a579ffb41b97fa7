//! Resharding and failovers on a Cluster.

use std::collections::BTreeSet;

use super::{
    Blow, UNAVAILABLE, recovery, server,
    traffic::{CALLERS, Traffic, descriptor, survey, wait_for_service},
};
use crate::support::{Client, Cluster, Proxy, Verdict, eventually, free_port};

/// The index of the primary that has the counter of `descriptor`.
fn shard_of(cluster: &Cluster, descriptor: &str) -> usize {
    let pattern = format!("*{}*", descriptor.split_once('=').unwrap().1);
    cluster.nodes.iter().position(|node| !node.keys(&pattern).is_empty()).unwrap()
}

/// A descriptor of the rule `key`, charged once, whose counter is on the primary `shard`.
async fn counter_on(cluster: &Cluster, shard: usize, client: &Client, key: &str) -> String {
    for i in 0..100 {
        let descriptor = format!("{key}={key}{shard}x{i:02}");
        client.call(&descriptor).await;
        if shard_of(cluster, &descriptor) == shard {
            return descriptor;
        }
    }
    panic!("no counter falls on primary {shard}");
}

#[tokio::test]
async fn slots_move_under_load_with_no_failed_call_and_no_lost_count() {
    let mut cluster = Cluster::start().await;
    // With few tags a slot has many keys, so scripts meet slots that are half moved.
    let server = server().await.cluster(&cluster).env("REDIS_HASH_TAGS", "3").start().await;
    let client = server.client();
    assert_eq!(client.passes("user=a", 2).await, 2);
    let traffic = Traffic::start(&client).await;

    let newcomer = cluster.add_node().await;
    let keys = cluster.nodes.iter().flat_map(|node| node.keys("*"));
    let slots: BTreeSet<_> = keys.map(|key| cluster.slot_of(&key)).collect();
    for destination in [newcomer, 0, 1] {
        for &slot in &slots {
            cluster.move_slot(slot, destination).await;
        }
        traffic.progress().await;
        assert_eq!(cluster.nodes[destination].keys("*caller*").len(), CALLERS);
    }
    traffic.finish_unharmed().await;
    assert_eq!(client.passes("user=a", 3).await, 1);
}

#[tokio::test]
async fn a_slot_that_stays_half_moved_keeps_serving() {
    let cluster = Cluster::start().await;
    let server = server().await.cluster(&cluster).env("REDIS_HASH_TAGS", "1").start().await;
    let client = server.client();
    let traffic = Traffic::start(&client).await;
    assert_eq!(client.passes("tokens=old", 1).await, 1);

    let from = shard_of(&cluster, &descriptor(0));
    let slot = cluster.slot_of(&cluster.nodes[from].keys("*caller*")[0]);
    let to = (from + 1) % 3;
    cluster.begin_move(slot, to);
    cluster.move_keys(slot, to, CALLERS / 2);
    traffic.progress().await;
    assert_eq!(client.passes("tokens=old; user=new", 5).await, 3);
    assert_eq!(client.remaining("tokens=old").await, 996);

    cluster.move_slot(slot, to).await;
    traffic.finish_unharmed().await;
    assert_eq!(client.passes("user=new", 1).await, 0);
}

#[tokio::test]
async fn a_refusal_on_one_shard_stands_while_another_is_down() {
    let cluster = Cluster::start().await;
    let server = server().await.cluster(&cluster).start().await;
    let client = server.client();
    let lost = counter_on(&cluster, 0, &client, "tokens").await;
    let exhausted = counter_on(&cluster, 1, &client, "user").await;
    let open = counter_on(&cluster, 2, &client, "tokens").await;
    assert_eq!(client.passes(&exhausted, 2).await, 2);

    cluster.nodes[0].kill();
    assert_eq!(client.verdict(format!("{lost}; {exhausted}")).await, Verdict::OverLimit);
    assert_eq!(client.verdict(format!("{exhausted}; {lost}")).await, Verdict::OverLimit);
    assert_eq!(client.verdict(&open).await, Verdict::Ok);
    assert_eq!(client.verdict(format!("{open}; {lost}")).await, UNAVAILABLE);
    assert_eq!(server.health().await, Some(200));
}

/// Waits for the promotion of the first primary's replica, and for the other primaries to hear of it.
async fn promotion(cluster: &Cluster) {
    let heir = format!(":{}@", cluster.nodes[3].port);
    let is_promoted = |line: &str| line.contains(&heir) && line.contains("master");
    let has_heard = |i: usize| cluster.nodes[i].query::<String>(&["CLUSTER", "NODES"]).lines().any(is_promoted);
    eventually("the promotion", async || (1..4).all(has_heard)).await;
}

async fn a_failover_under_load_affects_one_shard(blow: Blow) {
    let cluster = Cluster::with_replicas().await;
    let server = server().await.cluster(&cluster).env("REDIS_TIMEOUT", "2s").start().await;
    let client = server.client();
    let traffic = Traffic::start(&client).await;
    let shards: Vec<_> = (0..CALLERS).map(|caller| shard_of(&cluster, &descriptor(caller))).collect();
    assert!(shards.contains(&0));

    blow.strike(&cluster.nodes[0]);
    promotion(&cluster).await;
    recovery(async || survey(&client).await == [Verdict::Ok; CALLERS]).await;

    for (account, shard) in traffic.finish().await.iter().zip(shards) {
        if shard != 0 {
            assert_eq!((account.failed, account.forgotten), (0, 0), "{account:?}");
        }
    }
}

#[tokio::test]
async fn a_killed_primary_affects_only_its_keys_until_the_promotion() {
    a_failover_under_load_affects_one_shard(Blow::Kill).await;
}

#[tokio::test]
async fn a_frozen_primary_affects_only_its_keys_until_the_promotion() {
    a_failover_under_load_affects_one_shard(Blow::Freeze).await;
}

#[tokio::test]
async fn an_idle_server_notices_the_failover_of_a_frozen_primary() {
    let cluster = Cluster::with_replicas().await;
    let server = server().await.cluster(&cluster).start().await;
    let client = server.client();
    let counter = counter_on(&cluster, 0, &client, "user").await;
    cluster.nodes[3].catch_up_with(&cluster.nodes[0]).await;

    cluster.nodes[0].freeze();
    promotion(&cluster).await;
    recovery(async || server.logged("is no longer used") > 0).await;
    assert_eq!(client.passes(&counter, 3).await, 2);
}

/// The first primary is also the first address in `REDIS_URL`.
async fn a_server_starts_without_one_primary(blow: Blow) {
    let cluster = Cluster::form("redis-server", true, &["--cluster-replica-no-failover", "yes"]).await;
    let earlier = server().await.cluster(&cluster).start().await;
    Traffic::start(&earlier.client()).await.finish_unharmed().await;
    drop(earlier);
    let on_first = |caller| shard_of(&cluster, &descriptor(caller)) == 0;
    let expected: Vec<_> =
        (0..CALLERS).map(|caller| if on_first(caller) { UNAVAILABLE } else { Verdict::Ok }).collect();

    blow.strike(&cluster.nodes[0]);
    let server = server().await.cluster(&cluster).env("REDIS_TIMEOUT", "2s").start().await;
    let client = server.client();
    eventually("the other shards to serve", async || survey(&client).await == expected).await;

    cluster.nodes[3].run("CLUSTER FAILOVER TAKEOVER");
    promotion(&cluster).await;
    recovery(async || survey(&client).await == [Verdict::Ok; CALLERS]).await;
}

#[tokio::test]
async fn a_primary_that_is_dead_at_start_affects_only_its_keys() {
    a_server_starts_without_one_primary(Blow::Kill).await;
}

#[tokio::test]
async fn a_primary_that_is_frozen_at_start_affects_only_its_keys() {
    a_server_starts_without_one_primary(Blow::Freeze).await;
}

#[tokio::test]
async fn a_planned_failover_fails_no_call() {
    let cluster = Cluster::form("redis-server", true, &[]).await;
    let server = server().await.cluster(&cluster).start().await;
    let traffic = Traffic::start(&server.client()).await;
    cluster.nodes[3].run("CLUSTER FAILOVER");
    promotion(&cluster).await;
    traffic.finish_unharmed().await;
}

#[tokio::test]
async fn a_cluster_may_start_late_and_have_every_node_replaced() {
    // The proxy stands for a name that comes to resolve to other machines.
    let name = Proxy::to(free_port()).await;
    let server = server().await.env("REDIS_TYPE", "cluster").env("REDIS_URL", name.address()).spawn();
    server.wait_until_listening().await;
    let client = server.client();
    assert_eq!(client.verdict("user=a").await, UNAVAILABLE);

    let clusters = tokio::join!(Cluster::start(), Cluster::start());
    for cluster in <[Cluster; 2]>::from(clusters) {
        name.retarget(cluster.nodes[0].port);
        wait_for_service(&client).await;
        assert_eq!(client.passes(format!("user={}", cluster.nodes[0].port), 5).await, 3);
        server.wait_until_healthy().await;
    }
}
