//! Scripts with the keys of several slots, while those slots move.

use std::collections::BTreeSet;

use super::{
    rewriter::Rewriter,
    server,
    traffic::{CALLERS, Traffic, descriptor},
};
use crate::support::{Client, Cluster, Redis, Request, eventually};

/// One call with every caller's descriptor under the rule `tokens`, which has counters in most slots.
fn wide_call() -> Request {
    (0..CALLERS).fold(Request::new(""), |call, i| call.and(&descriptor(i).replace("caller", "tokens")))
}

async fn remaining_after_a_wide_call(client: &Client) -> BTreeSet<u32> {
    client.call(wide_call()).await.statuses.iter().map(|status| status.limit_remaining).collect()
}

fn scripts_run(nodes: &[Redis]) -> usize {
    nodes.iter().map(|node| node.calls_of("evalsha") as usize).sum()
}

fn slots_in_use(cluster: &Cluster, pattern: &str) -> BTreeSet<u16> {
    cluster.nodes.iter().flat_map(|node| node.keys(pattern)).map(|key| cluster.slot_of(&key)).collect()
}

async fn a_call_takes_one_script_for_each_primary_and_stays_exact_while_slots_move(program: &str) {
    let cluster = Cluster::form(program, false, &[]).await;
    let server = server().await.cluster(&cluster).start().await;
    let (client, mut left) = (server.client(), 1_000);
    let mut charge = async || {
        left -= 1;
        assert_eq!(remaining_after_a_wide_call(&client).await, [left].into());
    };
    charge().await;
    let slots = slots_in_use(&cluster, "*tokens*");
    assert!(slots.len() > 6);
    let mut one_for_each_primary = async || {
        let before = scripts_run(&cluster.nodes);
        charge().await;
        scripts_run(&cluster.nodes) - before == 3
    };
    eventually("one script for each primary", &mut one_for_each_primary).await;

    // Each step begins with scripts that span slots: all of a slot's keys are still there, then some, then none.
    let keys: Vec<_> =
        cluster.nodes.iter().flat_map(|node| node.keys("*tokens*")).map(|key| cluster.slot_of(&key)).collect();
    let slot = *slots.iter().max_by_key(|&slot| keys.iter().filter(|it| *it == slot).count()).unwrap();
    let (from, to) = (cluster.owner(slot), (cluster.owner(slot) + 1) % 3);
    cluster.begin_move(slot, to);
    assert!(one_for_each_primary().await);
    let counters_there = || cluster.nodes[to].keys("*tokens*").len();
    let before = counters_there();
    while counters_there() == before {
        cluster.move_keys(slot, to, 1);
    }
    assert!(!one_for_each_primary().await);
    cluster.move_slot(slot, to).await;
    eventually("one script for each primary again", &mut one_for_each_primary).await;
    cluster.move_slot(slot, from).await;
    assert!(!one_for_each_primary().await);
    assert_eq!(cluster.nodes.iter().map(|node| node.keys("*tokens*").len()).sum::<usize>(), CALLERS);
}

#[tokio::test]
async fn on_redis() {
    a_call_takes_one_script_for_each_primary_and_stays_exact_while_slots_move("redis-server").await;
}

#[tokio::test]
async fn on_valkey() {
    a_call_takes_one_script_for_each_primary_and_stays_exact_while_slots_move("valkey-server").await;
}

/// Valkey copies such a slot in the background, and passes on each write to it meanwhile.
#[tokio::test]
async fn no_count_is_lost_when_slots_move_atomically() {
    let cluster = Cluster::form("valkey-server", false, &[]).await;
    let server = server().await.cluster(&cluster).start().await;
    let traffic = Traffic::start(&server.client()).await;
    for slot in slots_in_use(&cluster, "*caller*").into_iter().take(5) {
        let (from, to) = (cluster.owner(slot), (cluster.owner(slot) + 1) % 3);
        let id: String = cluster.nodes[to].query(&["CLUSTER", "MYID"]);
        cluster.nodes[from].run(&format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {id}"));
        let count = ["CLUSTER", "COUNTKEYSINSLOT", &slot.to_string()];
        eventually("the slot to move", async || cluster.nodes[from].query::<u32>(&count) == 0).await;
        traffic.progress().await;
    }
    traffic.finish_unharmed().await;
}

#[tokio::test]
async fn a_cluster_that_wants_every_key_declared_gets_a_script_for_each_slot() {
    let node = Redis::spawn("redis-server", crate::support::free_port(), "cluster-enabled yes", &[]).ready().await;
    let strict = Rewriter::start(&node, r#"pcall("MGET""#, r#"pcall("MGEX""#).await;
    node.run(&format!("CONFIG SET cluster-announce-port {}", strict.address.rsplit_once(':').unwrap().1));
    Cluster::assign(&node, 0..Cluster::SLOTS);
    eventually("the node to serve", async || node.query::<String>(&["CLUSTER", "INFO"]).contains("state:ok")).await;
    let server = server().await.env("REDIS_TYPE", "cluster").env("REDIS_URL", &strict.address).start().await;

    assert_eq!(remaining_after_a_wide_call(&server.client()).await, [999].into());
    assert_eq!(server.metrics().await.sum("sluicegate_store_redirects_total", &[]), 0.0);
    assert!(node.info("errorstat_TRYAGAIN").starts_with("count="), "the handshake did not try it");
}
