//! Sluicegate beside envoyproxy/ratelimit ("the reference"). These tests need its binary:
//! `SLUICEGATE_REFERENCE=PATH cargo test --test it differential -- --ignored`

mod random;

use std::{collections::BTreeMap, env, fs, time::Duration};

use sluicegate::proto::rls::{
    RateLimitResponse,
    rate_limit_response::{Code, rate_limit::Unit},
};

use self::random::Tree;
use crate::{
    support::{Cluster, Metrics, Redis, Request, Server, ServerBuilder, clear_of_window_edge},
    telemetry::Statsd,
};

const TREES: u64 = 200;
const CALLS_PER_TREE: usize = 40;
const HOUR: Duration = Duration::from_hours(1);

fn reference() -> ServerBuilder {
    Server::program(env::var_os("SLUICEGATE_REFERENCE").expect("SLUICEGATE_REFERENCE names the reference's binary"))
}

/// Gives either server its rules and settings in the one way that both understand.
fn deploy(server: ServerBuilder, files: &[String]) -> ServerBuilder {
    let root = server.folder().join("data");
    fs::create_dir_all(root.join("ratelimit/config")).unwrap();
    for (i, text) in files.iter().enumerate() {
        fs::write(root.join(format!("ratelimit/config/{i}.yaml")), text).unwrap();
    }
    server.env("RUNTIME_ROOT", root).envs(&[
        ("RUNTIME_SUBDIRECTORY", "ratelimit"),
        ("RUNTIME_WATCH_ROOT", "false"),
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("USE_STATSD", "false"),
        ("STATS_FLUSH_INTERVAL", "200ms"),
    ])
}

/// Sends the same calls to both servers and compares the answers.
async fn compare(first_seed: u64, configure: impl Fn(usize, ServerBuilder) -> ServerBuilder) -> [Server; 2] {
    let mut trees: Vec<_> = (first_seed..first_seed + TREES).map(Tree::new).collect();
    let files: Vec<_> = trees.iter().map(|tree| tree.yaml.clone()).collect();
    let redis = Redis::start().await;
    let start = async |i, server, prefix| {
        let server = deploy(server, &files).redis(&redis).envs(&[
            ("CACHE_KEY_PREFIX", prefix),
            ("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", "false"),
            ("LIMIT_RESPONSE_HEADERS_ENABLED", "true"),
            ("REMEMBER_REFUSALS", "false"),
        ]);
        configure(i, server).start().await
    };
    let servers = [start(0, Server::builder(), "ours:").await, start(1, reference(), "theirs:").await];
    let clients = servers.each_ref().map(Server::client);

    let mut refusals = 0;
    for tree in &mut trees {
        clear_of_window_edge(HOUR, Duration::from_secs(10)).await;
        for _ in 0..CALLS_PER_TREE {
            let call = tree.call();
            let (ours, theirs) = tokio::join!(clients[0].call(call.clone()), clients[1].call(call.clone()));
            refusals += theirs.statuses.iter().filter(|status| status.code() == Code::OverLimit).count();
            if checks_an_empty_counter(&call, &theirs) {
                continue;
            }
            let context = format!("{:?}\n{}", call.message, tree.yaml);
            let ((ours, our_resets), (theirs, their_resets)) = (comparable(ours), comparable(theirs));
            assert_eq!(ours, theirs, "{context}");
            let close = our_resets.iter().zip(&their_resets).all(|(ours, theirs)| ours.abs_diff(*theirs) <= 5);
            assert!(close, "resets {our_resets:?} and {their_resets:?} for {context}");
        }
    }
    assert!(refusals > trees.len() * 5, "the calls hardly reach the limits: {refusals} refusals");
    servers
}

/// A cost of 0 with exactly nothing left passes there, and is refused here on purpose.
fn checks_an_empty_counter(call: &Request, theirs: &RateLimitResponse) -> bool {
    call.message.descriptors.iter().zip(&theirs.statuses).any(|(descriptor, status)| {
        descriptor.hits_addend == Some(0)
            && status.current_limit.is_some()
            && (status.code(), status.limit_remaining) == (Code::Ok, 0)
    })
}

/// Takes out `Retry-After`, which only we send, and the resets, which two clocks read apart. Those of windows that
/// follow the calendar here are dropped.
fn comparable(mut response: RateLimitResponse) -> (RateLimitResponse, Vec<i64>) {
    let limits = response.statuses.iter().filter_map(|status| status.current_limit.as_ref());
    let calendar = limits.into_iter().any(|limit| matches!(limit.unit(), Unit::Week | Unit::Month | Unit::Year));
    let resets = response.statuses.iter_mut().filter_map(|status| status.duration_until_reset.as_mut());
    let mut resets: Vec<_> = resets.map(|reset| std::mem::take(reset).seconds).collect();
    response.response_headers_to_add.retain(|header| !header.key.eq_ignore_ascii_case("retry-after"));
    for header in response.response_headers_to_add.iter_mut().filter(|header| header.key == "RateLimit-Reset") {
        resets.push(std::mem::take(&mut header.value).parse().unwrap());
    }
    (response, if calendar { Vec::new() } else { resets })
}

/// Waits for the reference's last flush, and fails with the series that still differ.
async fn assert_same_counters(mut read: impl AsyncFnMut() -> [BTreeMap<String, u64>; 2]) {
    let mut differences = Vec::new();
    for _ in 0..50 {
        let [ours, theirs] = read().await;
        assert!(ours.len() > 1_000, "only {} series", ours.len());
        let differing = ours.keys().chain(theirs.keys()).filter(|name| ours.get(*name) != theirs.get(*name));
        differences =
            differing.map(|name| format!("{name}: {:?}, not {:?}", ours.get(name), theirs.get(name))).collect();
        if differences.is_empty() {
            return;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    panic!("{} series differ:\n{}", differences.len(), differences[..differences.len().min(20)].join("\n"));
}

/// The series of rules and of calls that are not 0, since the reference leaves those out.
fn scraped(metrics: &Metrics) -> BTreeMap<String, u64> {
    let figures = ["total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode"];
    let names = figures.map(|figure| format!("ratelimit_service_rate_limit_{figure}"));
    let others = ["ratelimit_service_total_requests", "ratelimit_service_response_time_seconds_count"];
    let lines = names.iter().map(String::as_str).chain(others).flat_map(|name| metrics.series(name, &[]));
    let series =
        lines.filter_map(|line| line.rsplit_once(' ')).map(|(name, value)| (name.into(), value.parse().unwrap()));
    series.filter(|(_, value)| *value > 0).collect()
}

async fn compare_with_prometheus(first_seed: u64, variables: &[(&str, &str)]) {
    let servers = compare(first_seed, |_, server| server.envs(variables)).await;
    assert_same_counters(async || [scraped(&servers[0].metrics().await), scraped(&servers[1].metrics().await)]).await;
}

#[tokio::test]
#[ignore = "needs SLUICEGATE_REFERENCE"]
async fn answers_and_prometheus_metrics_agree() {
    compare_with_prometheus(0, &[]).await;
}

#[tokio::test]
#[ignore = "needs SLUICEGATE_REFERENCE"]
async fn they_agree_in_quota_mode() {
    compare_with_prometheus(TREES, &[("QUOTA_MODE", "true"), ("NEAR_LIMIT_RATIO", "0.3")]).await;
}

#[tokio::test]
#[ignore = "needs SLUICEGATE_REFERENCE"]
async fn they_agree_in_shadow_mode_and_on_statsd() {
    let sinks = [Statsd::tcp().await, Statsd::tcp().await];
    let _servers = compare(2 * TREES, |i, server| {
        let variables = [("SHADOW_MODE", "true"), ("USE_PROMETHEUS", "false"), ("EXTRA_TAGS", "zone:a.b,app:x")];
        server.envs(&variables).env("USE_STATSD", "true").env("STATSD_PORT", sinks[i].port.to_string())
    })
    .await;
    let of_rules = |sink: &Statsd| {
        sink.counters().into_iter().filter(|(name, _)| name.starts_with("ratelimit.service.rate_limit.")).collect()
    };
    assert_same_counters(async || sinks.each_ref().map(of_rules)).await;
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
