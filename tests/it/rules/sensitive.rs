//! A sensitive value shows nowhere.

use std::{process::Command, sync::Arc, time::Duration};

use axum::{Router, body::Bytes};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::{assert_one_problem, file, problems};
use crate::{
    support::{Process, Redis, Request, Server, clear_of_window_edge, delete, eventually, get, sluicegate, tool},
    telemetry::Statsd,
};

/// `printf %s hush-1 | sha256sum`
const HASH: &str = "c65d34b611a1baf9c15eb0a41b9ae7de6bd55018043b4de1b2fcec7c3e848086";

#[test]
fn mistakes_are_named_without_the_value() {
    let rule = |value: &str| format!("- {{key: club, sensitive: true, value: '{value}', exempt: true}}\n");
    let general = "- {key: club, rate_limit: {requests_per_unit: 1, unit: day}}";
    for (descriptors, expected) in [
        (
            rule("hush-1") + &rule(&format!("SHA256:{}", HASH.to_uppercase())),
            ":4: error: the descriptor \"club=sha256:",
        ),
        (rule("hush*") + &rule("hush-*"), ":4: warning: \"club=sha256:"),
        (rule(&format!("sha256:{}", &HASH[..16])), ":3: error: value: sha256: needs all 64"),
        (rule("hush-1") + general, ":4: warning: \"club\" is sensitive at rules:3 but not here"),
        (format!("- {{key: api_key, value: 'sha256:{HASH}'}}"), ":3: warning: this value is compared as text"),
    ] {
        assert_one_problem(&file(&descriptors), expected);
        assert!(!problems(&file(&descriptors))[0].contains("hush"));
    }
}

const RULES: &str = "
domain: test
descriptors:
  - {key: club, sensitive: true, detailed_metric: true, rate_limit: {requests_per_unit: 1, unit: day}}
  - {key: club, sensitive: true, value: hush-2, rate_limit: {requests_per_unit: 1, unit: hour}}
  - key: club
    sensitive: true
    value: hush-3*
    share_threshold: true
    descriptors: [{key: path, rate_limit: {requests_per_unit: 1, unit: day, algorithm: token_bucket}}]
";

/// Keeps whatever is posted to it.
async fn trace_sink() -> (String, Arc<Mutex<Vec<u8>>>) {
    let (listener, received) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<u8>>>::default());
    let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), received.clone());
    let keep = async move |body: Bytes| kept.lock().extend(body);
    tokio::spawn(axum::serve(listener, Router::new().fallback(keep)).into_future());
    (url, received)
}

#[tokio::test]
async fn the_value_is_in_no_command_log_metric_trace_or_admin_answer() {
    clear_of_window_edge(Duration::from_hours(1), Duration::from_mins(1)).await;
    let (redis, statsd, (collector, traces)) = (Redis::start().await, Statsd::tcp().await, trace_sink().await);
    let mut monitor = Command::new(tool("redis-cli"));
    monitor.args(["-h", "127.0.0.1", "-p", &redis.port.to_string(), "monitor"]);
    let monitor = Process::spawn(monitor);
    monitor.wait_for_log("OK").await;
    let server = Server::with_rules(RULES).redis(&redis).envs(&[
        ("LOG_LEVEL", "debug"),
        ("LOG_REFUSALS", "true"),
        ("SHARE_REFERENCE_COUNTERS", "true"),
        ("USE_STATSD", "true"),
        ("STATSD_PORT", &statsd.port.to_string()),
        ("STATS_FLUSH_INTERVAL", "50ms"),
        ("TRACING_ENABLED", "true"),
        ("OTEL_BSP_SCHEDULE_DELAY", "20"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector),
    ]);
    let server = server.start().await;

    let descriptors = ["club=hush-1", "club=hush-2", "club=hush-3a,path=/", "other=1,club=hush-4"];
    for descriptor in descriptors {
        let request = || Request::new(descriptor);
        for request in [request().cost(0), request(), request(), request().limit(1, "week"), request().domain("typo")] {
            server.client().call(request).await;
        }
    }
    server.client().call("club=last").await;
    server.client().call("club=last; end=1").await;
    let traced = || String::from_utf8_lossy(&traces.lock()).into_owned();
    let (masked, last) = (format!("club_sha256_{}", &HASH[..16]), "end=1");
    eventually("the spans", async || traced().contains(last)).await;
    eventually("a flush", async || statsd.counters().keys().any(|name| name.contains(&masked))).await;

    let mut outputs = vec![traced(), format!("{:?}", statsd.counters()), server.metrics().await.0];
    let asked = descriptors
        .iter()
        .flat_map(|it| ["explain", "counter"].map(|page| format!("/api/{page}?domain=test&descriptor={it}")));
    let pages = ["/rlconfig", "/stats", "/api/status", "/api/rules", "/api/refused", "/api/counters"];
    for page in pages.map(String::from).into_iter().chain(asked) {
        let reply = get(&server.admin_url(&page), &[]).await.unwrap();
        assert_eq!(reply.status, 200, "{page}");
        outputs.push(reply.body);
    }

    let by_mask = format!("/api/counter?domain=test&descriptor=club=sha256:{}", &HASH[..16]);
    outputs.push(delete(&server.admin_url(&by_mask), &[]).await.unwrap().body);
    assert_eq!(server.client().passes("club=hush-1", 2).await, 1, "the mask leads to the counter");

    let log = server.rules_file().with_file_name("log.csv");
    std::fs::write(&log, "time,club\n1800000000,hush-1\n1800000001,hush-1\n").unwrap();
    for flags in ["", "--each"] {
        let replay = format!("simulate --rules {} {} -d club {flags}", server.rules_file().display(), log.display());
        outputs.push(sluicegate(replay).await.stdout);
        assert!(outputs.last().unwrap().contains(&HASH[..16]), "{outputs:?}");
    }

    monitor.wait_for_log(&HASH[..40]).await;
    server.wait_for_log("a counter was reset").await;
    assert!(server.logged(" refused") > 0 && server.logged(last) > 0);
    for output in outputs.into_iter().chain([monitor.log(), server.log()]) {
        assert!(!output.contains("hush"), "{output}");
    }
}
