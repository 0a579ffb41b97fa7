//! What fred's own cluster router must do before it can replace ours. These fail on fred 10.1; try each new version with
//! `tests/run --test it faults::fred -- --ignored`.

use std::{cell::Cell, time::Duration};

use fred::prelude::{Builder, Client, ClientLike, Config, LuaInterface, ReconnectPolicy, ServerConfig};
use futures_util::future::join_all;
use tokio::time::timeout;

use crate::support::Cluster;

/// Far longer than a healthy node needs.
const STALL: Duration = Duration::from_secs(2);

async fn connect(cluster: &Cluster) -> Client {
    let seeds = cluster.nodes.iter().map(|node| ("127.0.0.1", node.port)).collect();
    let mut builder = Builder::from_config(Config { server: ServerConfig::new_clustered(seeds), ..Config::default() });
    let client = builder.set_policy(ReconnectPolicy::new_constant(0, 100)).build().unwrap();
    client.init().await.unwrap();
    client
}

/// Counts once in `key`, and returns the key that the reply names and its count.
async fn count(client: &Client, key: &str) -> Result<(String, u64), String> {
    let reply = client.eval("return {KEYS[1], redis.call('INCR', KEYS[1])}", key, ());
    timeout(STALL, reply).await.map_err(|_| "it stalled")?.map_err(|error| error.to_string())
}

#[tokio::test]
#[ignore = "fails on fred 10.1"]
async fn each_caller_gets_its_own_reply_while_a_slot_moves() {
    let cluster = Cluster::start().await;
    let (client, stop) = (connect(&cluster).await, Cell::new(false));
    let callers = join_all((0..32).map(async |caller| {
        let (key, mut calls) = (format!("{{{}}}{caller}", caller % 4), 0);
        while !stop.get() {
            calls += 1;
            assert_eq!(count(&client, &key).await, Ok((key.clone(), calls)));
        }
    }));
    let moves = async {
        for (tag, to) in (0..4).cycle().zip((0..3).cycle()).take(24) {
            cluster.move_slot(cluster.slot_of(&format!("{{{tag}}}")), to).await;
            tokio::task::yield_now().await;
        }
        stop.set(true);
    };
    tokio::join!(callers, moves);
}

#[tokio::test]
#[ignore = "fails on fred 10.1"]
async fn a_dead_primary_holds_up_no_other() {
    let cluster = Cluster::start().await;
    let client = connect(&cluster).await;
    let key_on =
        |node| (0..).map(|i| format!("key{i}")).find(|key| cluster.owner(cluster.slot_of(key)) == node).unwrap();
    let (lost, kept) = (key_on(0), key_on(1));
    cluster.nodes[0].kill();
    for calls in 1..=3 {
        assert!(count(&client, &lost).await.is_err());
        assert_eq!(count(&client, &kept).await, Ok((kept.clone(), calls)));
    }
}
