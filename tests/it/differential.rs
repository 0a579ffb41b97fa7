//! Sluicegate beside envoyproxy/ratelimit ("the reference").
//!
//! The ordinary tests hold Sluicegate to a record of the reference's answers. The ignored ones need its binary, built
//! at commit f2fb157. They compare many more calls, and one of them renews the record:
//! `SLUICEGATE_REFERENCE=PATH cargo test --test it differential -- --ignored`

mod answer;
mod random;
mod run;

use std::{env, fs, path::PathBuf, time::Duration};

use self::run::{Mode, Run, deploy};
use crate::support::{Cluster, PATIENCE, Redis, Server, ServerBuilder, clear_of_window_edge};

const RECORDED_TREES: u64 = 24;
const LIVE_TREES: u64 = 200;
const HOUR: Duration = Duration::from_hours(1);

fn reference() -> ServerBuilder {
    Server::program(env::var_os("SLUICEGATE_REFERENCE").expect("SLUICEGATE_REFERENCE names the reference's binary"))
}

/// Its first line identifies the trees and calls. A line for each answer follows, and then the counters in brief.
fn record(mode: Mode) -> PathBuf {
    let name = format!("{mode:?}.txt").to_lowercase();
    [env!("CARGO_MANIFEST_DIR"), "tests/it/differential/record", &name].iter().collect()
}

async fn replay(mode: Mode) {
    let record = fs::read_to_string(record(mode)).unwrap();
    let mut lines = record.lines();
    let ours = Run::new(Server::builder(), mode, RECORDED_TREES).await;
    assert_eq!(lines.next(), Some(&*ours.identity()), "the trees or the calls have changed: renew the record");
    ours.assert_answers(&mut lines);
    let counters: Vec<_> = lines.collect();
    let mut found = Vec::new();
    let agree = settles(async || {
        found = ours.counters_in_brief().await;
        found == counters
    });
    assert!(agree.await, "the counters are {found:#?}, not {counters:#?}; the ignored tests name the series");
}

/// Returns the reference's run.
async fn compare(mode: Mode, trees: u64) -> Run {
    let (ours, theirs) = tokio::join!(Run::new(Server::builder(), mode, trees), Run::new(reference(), mode, trees));
    ours.assert_answers(&mut theirs.answers());
    let mut differences = Vec::new();
    let agree = settles(async || {
        let (ours, theirs) = (ours.counters().await, theirs.counters().await);
        assert!(ours.len() > 5 * trees as usize, "only {} series", ours.len());
        let differing = ours.keys().chain(theirs.keys()).filter(|name| ours.get(*name) != theirs.get(*name));
        differences = differing.map(|it| format!("{it}: {:?}, not {:?}", ours.get(it), theirs.get(it))).collect();
        differences.is_empty()
    });
    assert!(agree.await, "{} series differ: {:#?}", differences.len(), &differences[..differences.len().min(20)]);
    theirs
}

/// Waits for the last flush of counters. Unlike `eventually`, it leaves the message to the caller.
async fn settles(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.is_ok()
}

#[tokio::test]
async fn answers_and_prometheus_metrics_are_those_on_record() {
    replay(Mode::Plain).await;
}

#[tokio::test]
async fn quota_mode_answers_as_on_record() {
    replay(Mode::Quota).await;
}

#[tokio::test]
async fn shadow_mode_and_statsd_are_as_on_record() {
    replay(Mode::Shadow).await;
}

#[tokio::test]
#[ignore = "needs SLUICEGATE_REFERENCE, and rewrites the record"]
async fn renew_the_record() {
    for mode in Mode::ALL {
        let theirs = compare(mode, RECORDED_TREES).await;
        let answers = theirs.answers().map(String::from);
        let lines = [theirs.identity()].into_iter().chain(answers).chain(theirs.counters_in_brief().await);
        fs::write(record(mode), lines.map(|line| line + "\n").collect::<String>()).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs SLUICEGATE_REFERENCE"]
async fn answers_and_counters_agree_on_many_more_trees() {
    for mode in Mode::ALL {
        compare(mode, LIVE_TREES).await;
    }
}

async fn alternate(store: impl Fn(ServerBuilder) -> ServerBuilder) {
    let rules = ["
domain: test
descriptors:
  - {key: daily, rate_limit: {requests_per_unit: 25, unit: day}}
  - {key: monthly, rate_limit: {requests_per_unit: 31, unit: month}}
  - key: files
    value: 'img/*'
    share_threshold: true
    descriptors: [{key: user, rate_limit: {requests_per_unit: 7, unit: week}}]
"
    .to_owned()];
    let start = async |server| store(deploy(server, &rules)).env("CACHE_KEY_PREFIX", "p:").start().await;
    let servers = [start(Server::named_ratelimit()).await, start(reference()).await];
    let clients = servers.each_ref().map(Server::client);
    clear_of_window_edge(HOUR, Duration::from_secs(30)).await;
    for first in 0..2 {
        for (descriptor, limit) in [("daily=", 25), ("monthly=", 31), ("files=img/a,user=", 7)] {
            let mut passed = 0;
            for turn in first..first + 3 * limit {
                passed += clients[turn % 2].passes(format!("{descriptor}{first}"), 1).await;
            }
            assert_eq!(passed, limit, "{descriptor}{first}");
        }
    }
}

#[tokio::test]
#[ignore = "needs SLUICEGATE_REFERENCE"]
async fn alternating_calls_admit_the_limit_exactly_on_redis() {
    let redis = Redis::start().await;
    alternate(|server| server.redis(&redis)).await;
}

#[tokio::test]
#[ignore = "needs SLUICEGATE_REFERENCE"]
async fn alternating_calls_admit_the_limit_exactly_on_a_cluster() {
    let cluster = Cluster::start().await;
    alternate(|server| server.cluster(&cluster).env("REDIS_PIPELINE_WINDOW", "150us")).await;
}
