//! Limits with a `tolerance`, on real replicas.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use crate::support::{
    Cluster, Envoy, Link, Proxy, Redis, Request, Server, ServerBuilder, Verdict, clear_of_window_edge, eventually,
    sluicegate,
};

const RULES: &str = "
domain: test
descriptors:
  - {key: user, rate_limit: {requests_per_unit: 1000, unit: day, tolerance: 10%}}
  - {key: sliding, rate_limit: {algorithm: sliding_window, requests_per_unit: 1000, unit: day, tolerance: 10%}}
  - {key: bucket, rate_limit: {algorithm: token_bucket, burst: 1000, requests_per_unit: 1, unit: day, tolerance: 10%}}
  - {key: small, rate_limit: {requests_per_unit: 5, unit: day, tolerance: 10%}}
  - {key: exact, rate_limit: {requests_per_unit: 3, unit: day}}
";

async fn tolerated(server: &Server) -> f64 {
    server.metrics().await.sum("sluicegate_tolerated_charges_total", &[])
}

/// Replicas that have counted each other.
async fn fleet(size: usize, store: impl Fn(ServerBuilder) -> ServerBuilder) -> Vec<Server> {
    clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(3)).await;
    let fleet = join_all((0..size).map(|_| store(Server::with_rules(RULES).env("THREADS", "1")).start())).await;
    for server in &fleet {
        eventually("the replicas to count each other", async || {
            server.client().verdict(Request::new(&format!("user={}", rand::random::<u64>()))).await;
            server.metrics().await.sum("sluicegate_replicas", &[]) >= size as f64 && tolerated(server).await > 0.0
        })
        .await;
    }
    fleet
}

async fn one_caller_gets_the_limit_and_at_most_its_tolerance(fleet: &[Server]) {
    for key in ["user=a", "sliding=a", "bucket=a"] {
        let clients: Vec<_> = fleet.iter().flat_map(|server| [server.client(), server.client()]).collect();
        let passed = join_all(clients.iter().map(|client| client.passes(key, 2_000 / clients.len()))).await;
        let passed: usize = passed.into_iter().sum();
        assert!((1_000..=1_100).contains(&passed), "{key}: {passed}");
    }
    let small = join_all(fleet.iter().map(async |server| server.client().passes("small=a", 5).await)).await;
    assert_eq!(small.into_iter().sum::<usize>(), 5, "a limit too small for an allowance is exact");
}

#[tokio::test]
async fn ten_replicas_on_redis_keep_the_bound() {
    let redis = Redis::start().await;
    one_caller_gets_the_limit_and_at_most_its_tolerance(&fleet(10, |server| server.redis(&redis)).await).await;
}

#[tokio::test]
async fn three_replicas_on_a_cluster_keep_the_bound() {
    let cluster = Cluster::start().await;
    one_caller_gets_the_limit_and_at_most_its_tolerance(&fleet(3, |server| server.cluster(&cluster)).await).await;
}

#[tokio::test]
async fn a_connection_that_gets_replies_is_not_pinged() {
    let redis = Redis::start().await;
    let _fleet = fleet(1, |server| server.redis(&redis)).await;
    redis.run("CONFIG RESETSTAT");
    eventually("some roll calls", async || redis.calls_of("evalsha") >= 6).await;
    // A pause of the machine may cause one.
    assert!(redis.calls_of("ping") <= 2, "{} pings", redis.calls_of("ping"));
}

#[tokio::test]
async fn what_is_admitted_reaches_redis_and_a_status_claims_only_what_was_seen() {
    let redis = Redis::start().await;
    let fleet = fleet(1, |server| server.redis(&redis)).await;
    let (server, client) = (&fleet[0], fleet[0].client());
    let mut user = String::new();
    eventually("a first call with no limit in its status", async || {
        user = format!("user={}", rand::random::<u64>());
        client.call(&user[..]).await.statuses[0].current_limit.is_none()
    })
    .await;
    eventually("the cost to be written", async || client.remaining(&user[..]).await == 999).await;
    let status = client.call(Request::new(&user).hits(7)).await.statuses.remove(0);
    assert_eq!((status.current_limit.unwrap().requests_per_unit, status.limit_remaining), (1_000, 992));
    let metrics = server.metrics().await;
    let hits = ["total_hits", "within_limit"].map(|it| metrics.sum(&format!("ratelimit_service_rate_limit_{it}"), &[]));
    assert!(hits[0] == hits[1] && hits[0] > tolerated(server).await, "{hits:?}");

    assert!(server.terminate().await.success());
    assert_eq!(Server::with_rules(RULES).redis(&redis).start().await.client().remaining(&user[..]).await, 992);
}

#[tokio::test]
async fn a_call_with_exact_and_tolerant_limits_is_all_or_nothing() {
    let redis = Redis::start().await;
    let fleet = fleet(1, |server| server.redis(&redis).env("REMEMBER_REFUSALS", "false")).await;
    let client = fleet[0].client();
    assert_eq!(client.passes("user=a; exact=a", 200).await, 3);
    assert_eq!(client.verdict(Request::new("user=full").hits(1_000)).await, Verdict::Ok);
    assert_eq!(client.verdict("exact=b; user=full").await, Verdict::OverLimit);
    assert!(fleet[0].terminate().await.success());
    let reader = Server::with_rules(RULES).redis(&redis).start().await;
    assert_eq!([reader.client().remaining("user=a").await, reader.client().remaining("exact=b").await], [997, 3]);
}

#[tokio::test]
async fn behind_envoy_a_distant_redis_fails_no_call_and_the_limit_is_kept() {
    let redis = Redis::start().await;
    let proxy = Proxy::to(redis.port).await;
    proxy.set(Link::Slow(Duration::from_millis(30)));
    let fleet = fleet(1, |server| server.env("REDIS_URL", proxy.address())).await;
    let per_user = "[{actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]}]";
    let mut config = Envoy::config(fleet[0].ports.grpc, per_user);
    // This Envoy answers 500 after an error or its 20 ms.
    config.pointer_mut(Envoy::FILTER).unwrap()["timeout"] = json!("0.02s");
    let envoy = Envoy::start(config).await;
    let status = async |user: &str| envoy.get("/", &[("x-user", user)]).await.status;

    // A busy test machine can stall any process for 20 ms, so runs are waited for. An exact limit has none.
    let run_of = async |expected, user: &dyn Fn() -> String| {
        let mut run = 0;
        eventually("a run of answers in time", async || {
            run = if status(&user()).await == expected { run + 1 } else { 0 };
            run == 30
        })
        .await;
    };
    run_of(200, &|| rand::random::<u64>().to_string()).await;
    assert_eq!(fleet[0].client().verdict(Request::new("user=a").hits(900)).await, Verdict::Ok);
    let mut passed = 0;
    for _ in 0..250 {
        passed += usize::from(status("a").await == 200);
    }
    assert!((1..=200).contains(&passed), "{passed}");
    run_of(429, &|| "a".into()).await;
}

#[tokio::test]
async fn check_says_where_a_tolerance_helps_and_names_mistakes() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rules.yaml");
    let check = async |rules: String| {
        std::fs::write(&file, rules).unwrap();
        sluicegate(format!("check {}", file.display())).await.stdout
    };
    let report = check(RULES.into()).await;
    assert_eq!(
        report.matches("from a limit of 10 for each replica, so 1000 is exact on more than 100").count(),
        1,
        "{report}"
    );
    assert!(report.contains("so 5 is always exact"), "{report}");
    for (written, mistake) in [
        ("0.1", "with the sign, such as 10%"),
        ("101%", "from 0% to 100%"),
        ("10%, lease: true", "lease or tolerance, not both"),
        ("10%, algorithm: leaky_bucket", "cannot have a tolerance"),
    ] {
        assert!(check(RULES.replacen("10%", written, 1)).await.contains(mistake), "{written}");
    }
}
