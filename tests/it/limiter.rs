//! One suite for every store, run on the limiter itself so that it can set the clock.

/// Defines async functions of a [`Backend`], and lists them in `CASES`.
macro_rules! cases {
    ($($(#[$doc:meta])* async fn $name:ident($backend:ident) $body:block)+) => {
        pub const CASES: &[super::Case] =
            &[$((stringify!($name), |backend| Box::pin($name(backend)))),+];
        $($(#[$doc])* async fn $name($backend: super::Backend) $body)+
    };
}

mod adjustments;
mod billing;
mod buckets;
mod charging;
mod counting;
mod eviction;
mod excess;
mod in_flight;
mod inspection;
mod model;
mod moving;
mod overrides;
mod penalties;
mod prices;
mod properties;
mod redis;
mod reservations;
mod retention;
mod rig;
mod sensitive;
mod ticket_model;

use futures_util::{FutureExt, future::LocalBoxFuture};
use sluicegate::store::redis::Topology;

use self::rig::{Backend, address};
use crate::support::{Cluster, Redis};

type Case = (&'static str, fn(Backend) -> LocalBoxFuture<'static, ()>);

/// Runs every case, and names those that fail.
async fn suite(topology: Option<Topology>) {
    let mut failed = Vec::new();
    for (name, case) in [
        counting::CASES,
        charging::CASES,
        prices::CASES,
        overrides::CASES,
        buckets::CASES,
        inspection::CASES,
        adjustments::CASES,
        retention::CASES,
        billing::CASES,
        sensitive::CASES,
        in_flight::CASES,
        reservations::CASES,
        ticket_model::CASES,
        moving::CASES,
        penalties::CASES,
    ]
    .concat()
    {
        let case = case(Backend::new(topology.clone(), name));
        if std::panic::AssertUnwindSafe(case).catch_unwind().await.is_err() {
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "these cases failed: {failed:#?}");
}

fn single(redis: &Redis) -> Option<Topology> {
    Some(Topology::Single(address(redis)))
}

fn clustered(cluster: &Cluster) -> Option<Topology> {
    Some(Topology::Cluster(vec![address(&cluster.nodes[0])]))
}

#[tokio::test]
async fn the_suite_passes_on_the_embedded_store() {
    suite(None).await;
}

#[tokio::test]
async fn the_suite_passes_on_redis() {
    suite(single(&Redis::start().await)).await;
}

#[tokio::test]
async fn the_suite_passes_on_valkey() {
    suite(single(&Redis::valkey().await)).await;
}

#[tokio::test]
async fn the_suite_passes_on_redis_cluster() {
    suite(clustered(&Cluster::start().await)).await;
}

#[tokio::test]
async fn the_suite_passes_on_valkey_cluster() {
    suite(clustered(&Cluster::form("valkey-server", false, &[]).await)).await;
}
