use std::{collections::BTreeSet, fs, net::TcpStream};

use super::start;
use crate::support::{Metrics, RULES, Redis, Request, Server, eventually, get};

/// A rule's total, within, near, over and shadow hits.
fn hits(metrics: &Metrics, labels: &[(&str, &str)]) -> [u64; 5] {
    ["total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode"]
        .map(|figure| metrics.sum(&format!("ratelimit_service_rate_limit_{figure}"), labels) as u64)
}

#[tokio::test]
async fn rules_have_the_names_and_figures_that_dashboards_query() {
    let rules = "
domain: test
descriptors:
  - {key: user, rate_limit: {requests_per_unit: 10, unit: hour}}
  - {key: trial, shadow_mode: true, rate_limit: {requests_per_unit: 1, unit: hour}}
  - key: route
    value: 'a:b'
    descriptors:
      - key: masked_remote_address
        value: 0.0.0.0/0
        rate_limit: {requests_per_unit: 5, unit: hour}
        descriptors: [{key: deep, rate_limit: {requests_per_unit: 5, unit: hour}}]
  - {key: tenant, value_to_metric: true, descriptors: [{key: user, rate_limit: {requests_per_unit: 5, unit: hour}}]}
";
    let server = start(Server::with_rules(rules).env("THREADS", "2")).await;
    for _ in 0..4 {
        server.client().call(Request::new("user=a").hits(3)).await;
    }
    let client = server.client();
    client.passes("trial=a", 3).await;
    client.call("route=a:b,masked_remote_address=0.0.0.0/0; route=a:b,masked_remote_address=0.0.0.0/0,deep=1").await;
    client.call("tenant=acme,user=a").await;
    client.call(Request::new("plan=gold").limit(4, "hour")).await;
    client.call(Request::new("user=a").domain("elsewhere")).await;
    client.try_call("").await.unwrap_err();

    let metrics = server.metrics().await;
    assert!(metrics.0.contains("\nratelimit_service_rate_limit_total_hits{domain=\"test\",key1=\"user\"} 12\n"));
    assert_eq!(hits(&metrics, &[("key1", "user")]), [12, 9, 2, 2, 0]);
    assert_eq!(hits(&metrics, &[("key1", "trial")]), [3, 1, 1, 2, 2]);
    assert_eq!(hits(&metrics, &[("key1", "route_a_b"), ("key2", "masked_remote_address_0_0_0_0/0")]), [2, 2, 0, 0, 0]);
    assert_eq!(hits(&metrics, &[("key1", "tenant_acme"), ("key2", "user")]), [1, 1, 0, 0, 0]);
    assert_eq!(hits(&metrics, &[("key1", "plan_gold")]), [1, 1, 0, 0, 0]);
    for (name, label, value) in [
        ("ratelimit_service_total_requests", ("grpc_method", "ShouldRateLimit"), 12.0),
        ("ratelimit_service_response_time_seconds_bucket", ("le", "+Inf"), 12.0),
        ("ratelimit_service_should_rate_limit_error", ("err_type", "service_error"), 1.0),
        ("ratelimit_service_rate_limit_domain_not_found", ("domain", "elsewhere"), 1.0),
        ("sluicegate_calls_total", ("result", "refused"), 1.0),
        ("sluicegate_rule_limit", ("rule", "user"), 10.0),
    ] {
        assert_eq!(metrics.sum(name, &[label]), value, "{name}");
    }
}

#[tokio::test]
async fn counts_outlive_a_reload_that_moves_the_rule() {
    let server = start(Server::with_rules(RULES)).await;
    let client = server.client();
    client.passes("site=all", 4).await;
    server.replace_rules(
        "{domain: test, descriptors: [{key: site, value: all, rate_limit: {requests_per_unit: 99, unit: hour}}]}",
    );
    let limit = async || server.metrics().await.sum("sluicegate_rule_limit", &[]);
    eventually("the reload", async || limit().await == 99.0).await;
    client.passes("site=all", 2).await;
    let metrics = server.metrics().await;
    assert_eq!(hits(&metrics, &[("key1", "site_all")]), [6, 6, 0, 0, 0]);
    assert_eq!(metrics.sum("ratelimit_service_config_load_success", &[]), 2.0);
}

#[tokio::test]
async fn what_remains_of_a_single_counter_includes_other_replicas() {
    let redis = Redis::start().await;
    let replica = async || start(Server::with_rules(RULES).redis(&redis)).await;
    let (ours, other) = (replica().await, replica().await);
    ours.client().call("site=all; user=a").await;
    other.client().passes("site=all", 3).await;
    for _ in 0..2 {
        let metrics = ours.metrics().await;
        assert_eq!(metrics.series("sluicegate_rule_remaining", &[]).count(), 1);
        assert_eq!(metrics.sum("sluicegate_rule_remaining", &[("key1", "site_all")]), 6.0);
    }

    redis.freeze();
    assert_eq!(hits(&ours.metrics().await, &[("key1", "site_all")])[0], 1, "a scrape outlives the store");
}

#[tokio::test]
async fn what_remains_is_shown_for_a_route_of_envoy_gateway_that_has_no_hostname() {
    let (route, rule) = ("httproute/default/shop/rule/0/match/0/*", "rule-0-match--1");
    let rules = format!(
        "{{domain: test, descriptors: [{{key: '{route}', value: '{route}', descriptors: [
           {{key: {rule}, value: {rule}, rate_limit: &it {{requests_per_unit: 9, unit: hour}}}},
           {{key: user, value: 'a*', rate_limit: *it}}]}}]}}"
    );
    let server = start(Server::with_rules(&rules)).await;
    server.client().passes(format!("{route}={route},{rule}={rule}; {route}={route},user=ann"), 2).await;
    assert_eq!(server.metrics().await.sum("sluicegate_rule_remaining", &[]), 7.0);
}

#[tokio::test]
async fn dots_split_a_level_unless_they_are_sanitized() {
    let rules = "{domain: test, descriptors: [{key: k.a, value: b.c, rate_limit: {requests_per_unit: 9, unit: hour}}]}";
    for (sanitize, labels) in [("false", r#"key1="k",key2="a_b""#), ("true", r#"key1="k_a_b_c""#)] {
        let server = start(Server::with_rules(rules).env("SANITIZE_DESCRIPTOR_METRIC_DOTS", sanitize)).await;
        server.client().call("k.a=b.c").await;
        let page = server.metrics().await.0;
        assert!(page.contains(&format!("total_hits{{domain=\"test\",{labels}}} 1")), "{page}");
        assert!(page.contains(&format!("sluicegate_rule_limit{{domain=\"test\",{labels},rule=")), "{page}");
    }
}

#[tokio::test]
async fn refunds_are_negative_hits_and_no_others() {
    let server = start(Server::with_rules(RULES)).await;
    server.client().call(Request::new("tokens=a").cost(9)).await;
    server.client().call(Request::new("tokens=a").refund(4).and("unknown=a").refund(1)).await;
    let metrics = server.metrics().await;
    assert_eq!(hits(&metrics, &[]), [9, 9, 0, 0, 0]);
    assert_eq!(metrics.sum("ratelimit_service_rate_limit_total_negative_hits", &[("key1", "tokens")]), 4.0);
    let stats = get(&server.admin_url("/stats"), &[]).await.unwrap().body;
    assert!(stats.contains("ratelimit.service.rate_limit.test.tokens.total_negative_hits: 4\n"), "{stats}");
}

#[tokio::test]
async fn the_process_reports_its_memory_and_fractions_of_a_second_of_cpu() {
    let server = start(Server::with_rules(RULES)).await;
    let metrics = server.metrics().await;
    let resident = metrics.sum("process_resident_memory_bytes", &[]);
    assert!((0.5..2.0).contains(&(resident / server.resident_bytes() as f64)), "{resident}");
    assert!(metrics.sum("process_virtual_memory_bytes", &[]) > resident);
    assert_eq!(metrics.series("process_cpu_seconds_total", &[]).count(), 1);
    assert!(metrics.sum("process_cpu_seconds_total", &[]) > 0.0);
}

#[tokio::test]
async fn the_path_is_configurable_and_disabled_stats_open_no_port() {
    let server = start(Server::with_rules(RULES).env("PROMETHEUS_PATH", "/stats/{all}")).await;
    assert!(server.metrics().await.0.contains("the metrics are at /stats/{all}"));
    let url = format!("http://127.0.0.1:{}/stats/{{all}}", server.ports.metrics);
    assert!(get(&url, &[]).await.unwrap().body.contains("sluicegate_rule_limit"));

    let server = start(Server::with_rules(RULES).env("DISABLE_STATS", "true")).await;
    assert_eq!(server.client().passes("user=a", 4).await, 3);
    assert!(TcpStream::connect(("127.0.0.1", server.ports.metrics)).is_err());
}

#[tokio::test]
async fn series_and_memory_level_off_under_a_flood_of_new_values() {
    const ROUND: usize = 25_000;
    let rules = "{domain: test, descriptors: [{key: user, detailed_metric: true, rate_limit: {requests_per_unit: 0, unit: hour}}]}";
    let server = start(Server::with_rules(rules).env("MAX_COUNTERS", "1000").env("THREADS", "1")).await;
    let client = server.client();
    let mut levels = Vec::new();
    for round in 0..4 {
        for first in (round * ROUND..(round + 1) * ROUND).step_by(1_000) {
            let add = |call: Request, i| match i % 2 {
                0 => call.and(&format!("user={i:040}")),
                _ => call.and(&format!("plan={i:040}")).limit(0, "hour"),
            };
            client.call((first..first + 1_000).fold(Request::new(""), add)).await;
        }
        let stats = server.metrics().await;
        assert_eq!(hits(&stats, &[])[0], ((round + 1) * ROUND) as u64, "no hit is lost");
        levels.push((stats.series("ratelimit_service_rate_limit_total_hits", &[]).count(), server.resident_bytes()));
    }
    assert!(levels.iter().all(|(series, _)| (10_000..=10_002).contains(series)), "{levels:?}");
    assert!(levels[3].1 < levels[1].1 + (16 << 20), "{levels:?}");
}

#[tokio::test]
async fn the_manual_names_every_metric_and_no_other() {
    let redis = Redis::start().await;
    let noticed =
        "{domain: test, descriptors: [{key: a, rate_limit: {requests_per_unit: 1, unit: day, notify_at: [100%]}}]}";
    let notifier = start(Server::with_rules(noticed)).await;
    notifier.client().call("a=1").await;
    notifier.wait_for_log("has reached a mark").await;
    let page = start(Server::with_rules(RULES).redis(&redis)).await.metrics().await.0 + &notifier.metrics().await.0;
    let exported: BTreeSet<_> =
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/metrics.md")).unwrap();
    let is_metric = |word: &&str| {
        ["ratelimit_service_", "sluicegate_", "process_"]
            .iter()
            .any(|start| word.len() > start.len() && word.starts_with(start))
    };
    let named: BTreeSet<_> = manual.split('`').filter(is_metric).collect();
    assert_eq!(exported.symmetric_difference(&named).collect::<Vec<_>>(), Vec::<&&str>::new(), "see docs/metrics.md");
}
