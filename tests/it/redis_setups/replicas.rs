//! Several processes sharing one store.

use std::time::Duration;

use futures_util::future::join_all;

use super::{assert_cannot_serve, assert_limits};
use crate::support::{Cluster, RULES, Redis, Server, ServerBuilder, Verdict, clear_of_window_edge, eventually};

const HUNDRED_A_YEAR: &str = "
domain: test
descriptors:
  - {key: fixed_window, rate_limit: {requests_per_unit: 100, unit: year}}
  - {key: sliding_window, rate_limit: {algorithm: sliding_window, requests_per_unit: 100, unit: year}}
  - {key: token_bucket, rate_limit: {algorithm: token_bucket, requests_per_unit: 100, unit: year}}
";

async fn two_replicas_admit_exactly_the_limit(store: impl Fn(ServerBuilder) -> ServerBuilder) {
    let start = || store(Server::with_rules(HUNDRED_A_YEAR)).start();
    let replicas = [start().await, start().await];
    let clients: Vec<_> = replicas.iter().cycle().take(20).map(Server::client).collect();
    for algorithm in ["fixed_window", "sliding_window", "token_bucket"] {
        clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(1)).await;
        let calls = clients.iter().cycle().take(5_000).map(|client| client.verdict(format!("{algorithm}=a")));
        let verdicts = join_all(calls).await;
        let count = |wanted| verdicts.iter().filter(|&&verdict| verdict == wanted).count();
        assert_eq!((count(Verdict::Ok), count(Verdict::OverLimit)), (100, 4_900), "{algorithm}");
    }
}

#[tokio::test]
async fn parallel_calls_through_two_replicas_are_exact_on_redis() {
    let redis = Redis::start().await;
    two_replicas_admit_exactly_the_limit(|server| server.redis(&redis)).await;
}

#[tokio::test]
async fn parallel_calls_through_two_replicas_are_exact_on_a_cluster() {
    let cluster = Cluster::start().await;
    two_replicas_admit_exactly_the_limit(|server| server.cluster(&cluster)).await;
}

async fn another_number_of_hash_tags_is_refused(nodes: &[Redis], store: impl Fn(ServerBuilder) -> ServerBuilder) {
    let with_tags = |tags| store(Server::with_rules(RULES)).env("REDIS_HASH_TAGS", tags);
    let first = with_tags("8").start().await;
    assert_limits(&first, "a").await;
    assert_cannot_serve(&with_tags("32").spawn(), "REDIS_HASH_TAGS").await;
    assert_limits(&first, "b").await;

    // The record comes back after a flush, and in Cluster each primary has its own.
    nodes.iter().for_each(|node| node.run("FLUSHALL"));
    let recorded = async || nodes.iter().all(|node| node.keys("*sluicegate-hash-tags").len() == 1);
    eventually("the number of tags to be recorded again", recorded).await;
    assert_cannot_serve(&with_tags("32").spawn(), "REDIS_HASH_TAGS").await;
    assert_limits(&with_tags("32").env("CACHE_KEY_PREFIX", "other_").start().await, "a").await;
}

#[tokio::test]
async fn a_replica_that_would_count_under_other_keys_is_refused_on_redis() {
    let redis = Redis::start().await;
    another_number_of_hash_tags_is_refused(std::slice::from_ref(&redis), |server| server.redis(&redis)).await;
}

#[tokio::test]
async fn a_replica_that_would_count_under_other_keys_is_refused_on_a_cluster() {
    let cluster = Cluster::start().await;
    another_number_of_hash_tags_is_refused(&cluster.nodes, |server| server.cluster(&cluster)).await;
}

#[tokio::test]
async fn no_node_of_a_cluster_passes_for_a_single_redis() {
    for node in &Cluster::start().await.nodes {
        assert_cannot_serve(&Server::with_rules(RULES).redis(node).spawn(), "REDIS_TYPE=cluster").await;
    }
}
