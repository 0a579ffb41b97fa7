//! `sluicegate bench`

use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tokio::process::Child;

use crate::support::{
    PATIENCE, RULES, Ran, Redis, Server, Signal, clear_of_window_edge, command, eventually, free_port, sluicegate,
};

fn counts(report: &Value) -> [u64; 3] {
    ["ok", "over_limit", "errors"].map(|field| report[field].as_u64().unwrap())
}

/// Starts a load, and returns once the server has seen some of it.
async fn under_way(server: &Server, arguments: &str) -> Child {
    let load =
        command(&format!("bench -s {} test user=a --json --warm-up 0 {arguments}", server.grpc_address())).spawn();
    eventually("the load to begin", async || hits(server).await > 0.0).await;
    load.unwrap()
}

async fn hits(server: &Server) -> f64 {
    server.metrics().await.sum("ratelimit_service_rate_limit_total_hits", &[])
}

async fn interrupt(load: Child) -> Ran {
    kill_process(Pid::from_raw(load.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    load.wait_with_output().await.unwrap().into()
}

#[tokio::test]
async fn it_counts_exactly_what_several_replicas_answer() {
    clear_of_window_edge(Duration::from_secs(3_600), PATIENCE).await;
    let redis = Redis::start().await;
    let start = || Server::with_rules(RULES).redis(&redis).start();
    let (one, two) = tokio::join!(start(), start());
    let servers = format!("-s {} -s {}", one.grpc_address(), two.grpc_address());
    let ran = sluicegate(format!("bench {servers} test user=u{{10}} -n 1001 --threads 3 --timeout 30s --json")).await;
    assert_eq!((ran.code, counts(&ran.json())), (0, [30, 971, 0]));
    let (first, second) = (hits(&one).await, hits(&two).await);
    assert!(first > 0.0 && second > 0.0 && first + second == 1_001.0, "{first} and {second}");
}

#[tokio::test]
async fn it_and_call_say_when_no_limit_applied() {
    let server = Server::with_rules(RULES).start().await;
    for (domain, is_mistyped) in [("test", false), ("tset", true)] {
        for command in ["bench -n 2", "call"] {
            let ran = sluicegate(format!("{command} -s {} --timeout 30s {domain} user=a", server.grpc_address())).await;
            assert_eq!((ran.code, ran.stderr.contains("limit applied")), (0, is_mistyped), "{ran:?}");
        }
    }
}

#[tokio::test]
async fn it_posts_json() {
    clear_of_window_edge(Duration::from_secs(3_600), PATIENCE).await;
    let server = Server::with_rules(RULES).start().await;
    let arguments = format!("--http -s 127.0.0.1:{} --in-flight 4 --timeout 30s", server.ports.http);
    let ran = sluicegate(format!("bench {arguments} test tokens=\"{{1}} --hits 100 -n 25")).await;
    assert!(ran.stdout.contains("10 OK, 15 over limit, 0 failed") && ran.stdout.contains("p99.9"), "{ran:?}");
}

#[tokio::test]
async fn a_fixed_rate_is_never_exceeded() {
    let server = Server::with_rules(RULES).start().await;
    let arguments = format!("-s {} --rate 200 -d 500ms --warm-up 0 --timeout 30s", server.grpc_address());
    let report = sluicegate(format!("bench {arguments} test other=a --json")).await.json();
    assert_eq!(counts(&report), [100, 0, 0]);
    assert!(report["per_second"].as_f64().unwrap() <= 200.01, "{report}");
}

#[tokio::test]
async fn latency_counts_from_when_a_call_was_due() {
    let rules = "{domain: test, descriptors: [{key: user, rate_limit: {algorithm: leaky_bucket, requests_per_unit: 20, unit: second}}]}";
    let server = Server::with_rules(rules).start().await;
    // No call is held for more than 50 ms, but the last is due after 10 ms and answered after 500.
    let arguments = format!("-s {} --rate 1000 -n 11 --in-flight 1 --timeout 30s", server.grpc_address());
    let report = sluicegate(format!("bench {arguments} test user=a --json")).await.json();
    assert!(counts(&report) == [11, 0, 0] && report["latency_us"]["max"].as_u64() > Some(480_000), "{report}");

    let behind = sluicegate(format!("bench {arguments} test user=b -d 11ms --json")).await;
    assert!(
        behind.json()["unsent"].as_u64() >= Some(9) && behind.stderr.contains("rate was not reached"),
        "{behind:?}"
    );
}

#[tokio::test]
async fn it_follows_a_server_that_replaces_its_connections() {
    let server = Server::with_rules(RULES).env("GRPC_MAX_CONNECTION_AGE", "100ms").start().await;
    let arguments = format!("-s {} --rate 1000 -n 600 --timeout 30s", server.grpc_address());
    let report = sluicegate(format!("bench {arguments} test user=u{{1000000000}} --json")).await.json();
    assert_eq!((counts(&report), hits(&server).await), ([600, 0, 0], 600.0), "{report}");
}

#[tokio::test]
async fn ctrl_c_ends_it_with_a_report() {
    let server = Server::with_rules(RULES).start().await;
    let ran = interrupt(under_way(&server, "--rate 100 -d 1h --timeout 30s").await).await;
    let [ok, over_limit, errors] = counts(&ran.json());
    assert_eq!((ran.code, (ok + over_limit) as f64, errors), (0, hits(&server).await, 0));
}

#[tokio::test]
async fn a_frozen_server_ends_it_with_errors() {
    let server = Server::with_rules(RULES).start().await;
    let load = under_way(&server, "--rate 100 -d 1h --in-flight 4 --timeout 500ms").await;
    server.freeze();
    let ran = Ran::from(load.wait_with_output().await.unwrap());
    assert!(ran.code == 1 && ran.json()["error_causes"]["no answer in 500ms"].as_u64() >= Some(4), "{ran:?}");
}

#[tokio::test]
async fn errors_are_named_and_set_the_exit_code() {
    let nowhere = format!("127.0.0.1:{}", free_port());
    let server = Server::with_rules(RULES).env("REDIS_URL", &nowhere).spawn();
    server.wait_until_listening().await;
    let ran = sluicegate(format!("bench -s {} test user=a -n 5 --timeout 30s", server.grpc_address())).await;
    assert!(ran.code == 1 && ran.stdout.contains("5 failed") && ran.stdout.contains("Unavailable"), "{ran:?}");

    sluicegate(format!("bench -s {nowhere} test user=a --threads 2")).await.failed_with("cannot connect");
    sluicegate(format!("bench -s {nowhere} test user=a -c 9 --in-flight 2")).await.failed_with("--in-flight");
}
