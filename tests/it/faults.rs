//! The binary while Redis fails.

mod backlog;
mod cluster;
mod cross_slot;
mod data;
mod fred;
mod keys;
mod outages;
mod panics;
mod policies;
mod refusals;
mod rewriter;
mod sentinel;
mod servers;
mod tickets;
mod traffic;
mod usage;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use sluicegate::{
    address::Address,
    store::{self, Store, redis::Topology},
};

use crate::support::{Client, Process, Request, Server, ServerBuilder, Verdict, clear_of_window_edge, eventually};

const RULES: &str = "
domain: test
descriptors:
  - {key: user, rate_limit: {requests_per_unit: 3, unit: day}}
  - {key: tokens, rate_limit: {requests_per_unit: 1000, unit: day}}
  - {key: report, rate_limit: {requests_per_unit: 1000000, unit: day, charge: always}}
  - {key: caller, rate_limit: {requests_per_unit: 1000000000, unit: day, charge: if_allowed}}
  - {key: error, rate_limit: {requests_per_unit: 5, unit: day, on_store_failure: error}}
  - {key: allow, rate_limit: {requests_per_unit: 5, unit: day, on_store_failure: allow}}
  - {key: deny, rate_limit: {requests_per_unit: 5, unit: day, on_store_failure: deny}}
  - {key: local, rate_limit: {requests_per_unit: 5, unit: day, on_store_failure: local}}
  - {key: shadow, shadow_mode: true, rate_limit: {requests_per_unit: 5, unit: day, on_store_failure: deny}}
";

const UNAVAILABLE: Verdict = Verdict::Failed(tonic::Code::Unavailable);

/// Waits for service after a promotion. That takes up to 2 s, and a busy machine is given as much again twice over.
async fn recovery(condition: impl AsyncFnMut() -> bool) {
    let promoted = Instant::now();
    eventually("service to resume", condition).await;
    assert!(promoted.elapsed() < Duration::from_secs(6), "service resumed after {:?}", promoted.elapsed());
}

/// A server on [`RULES`], with enough of the day left for any of these tests.
async fn server() -> ServerBuilder {
    clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(3)).await;
    Server::with_rules(RULES)
}

/// One thread's store in this process, for the Redis at a port on loopback.
fn store_at(port: u16) -> Store {
    let topology = Topology::Single(Address::Tcp { host: "127.0.0.1".into(), port });
    let config = store::Config { redis: Some(store::redis::Config::new(topology)), ..store::Config::default() };
    Store::start(&Arc::new(store::Global::new(config)))
}

/// The warnings and errors in the log.
fn complaints(server: &Server) -> usize {
    server.logged("WARN") + server.logged("ERROR")
}

/// Waits until the breaker answers for the thread that `client` is connected to. Each thread has its own.
async fn wait_for_breaker(server: &Server, client: &Client) {
    let probe = Request::new("error=probe").cost(0).timeout(Duration::from_millis(200));
    let turned_away =
        async || server.metrics().await.sum("sluicegate_store_failures_total", &[("cause", "unavailable")]);
    let before = turned_away().await;
    eventually("the breaker", async || {
        client.verdict(probe.clone()).await == UNAVAILABLE && turned_away().await > before
    })
    .await;
}

#[derive(Clone, Copy)]
enum Blow {
    Kill,
    Freeze,
}

impl Blow {
    fn strike(self, process: &Process) {
        match self {
            Self::Kill => process.kill(),
            Self::Freeze => process.freeze(),
        }
    }
}
