//! `PROMETHEUS_MAPPER_YAML`, which Envoy Gateway always sets.

use std::fs;

use super::start;
use crate::support::{RULES, Server};

/// A mapper with the same result as Envoy Gateway's, which leaves the response time in milliseconds.
pub const MAPPER: &str = r#"
mappings:
  - match: 'ratelimit\.service\.rate_limit\.([^.]*)\.([^.]*)\.([^.]*)(\..*)?\.(total_hits|[a-z]+_limit)'
    match_type: regex
    name: ratelimit_service_rate_limit_${5}
    labels: {domain: $1, key1: $2, key2: $3}
  - {match: ratelimit.service.rate_limit.*.*.*, name: 'ratelimit_service_rate_limit_${3}', labels: {domain: $1, key1: $2}}
  - {match: ratelimit.service.call.should_rate_limit.*, name: ratelimit_service_should_rate_limit_error, labels: {err_type: $1}}
  - {match: ratelimit_server.*.total_requests, name: ratelimit_service_total_requests, labels: {grpc_method: $1}}
  - match: ratelimit_server.*.response_time
    name: ratelimit_service_response_time_seconds
    labels: {grpc_method: $1}
    timer_type: histogram
"#;

/// The response time's unit, and the warning if there is one.
async fn under(mapper: Option<&str>, variables: &[(&str, &str)]) -> (&'static str, Option<String>) {
    let server = Server::with_rules(RULES).envs(variables);
    let path = server.folder().join("mapper.conf");
    mapper.inspect(|text| fs::write(&path, text).unwrap());
    let server = start(server.env("PROMETHEUS_MAPPER_YAML", path)).await;
    let buckets = server.metrics().await;
    let in_millis = buckets.series("ratelimit_service_response_time_seconds_bucket", &[("le", "10000")]).count() == 1;
    assert_eq!(buckets.series("sluicegate_call_duration_seconds_bucket", &[("le", "10000")]).count(), 0);
    server.terminate().await;
    let warning = server.log().lines().find(|line| line.contains("PROMETHEUS_MAPPER_YAML")).map(String::from);
    (if in_millis { "ms" } else { "s" }, warning)
}

#[tokio::test]
async fn the_response_time_keeps_the_mappers_unit_and_a_mapper_with_our_result_draws_no_warning() {
    assert_eq!(under(Some(MAPPER), &[]).await, ("ms", None));
    assert_eq!(under(Some(&format!("\u{feff}{}", MAPPER.replace('\n', "\r\n"))), &[]).await, ("ms", None));
    assert_eq!(under(Some(MAPPER), &[("PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS", "false")]).await, ("s", None));
    let scaled = format!("{MAPPER}    scale: 0.001\n  - {{match: ., match_type: regex, action: drop, name: dropped}}");
    assert_eq!(under(Some(&scaled), &[]).await, ("s", None));
}

#[tokio::test]
async fn a_mapper_with_another_result_is_told_the_difference() {
    for (mapper, unit, cause) in [
        (Some(MAPPER.replace("err_type", "cause")), "ms", "{cause=E}, and not to"),
        (Some(format!("{MAPPER}  - {{match: ratelimit.go.*, name: go}}")), "ms", "ratelimit.go.* is not applied"),
        (Some(format!("{MAPPER}    buckets: [1, 2]")), "ms", "buckets of"),
        (Some("mappings: []".into()), "s", "does not map"),
        (Some("mapping: [".into()), "s", "mapper.conf"),
        (None, "s", "No such file"),
    ] {
        let (got, warning) = under(mapper.as_deref(), &[]).await;
        assert!(got == unit && warning.as_ref().is_some_and(|it| it.contains(cause)), "{cause}: {got} {warning:?}");
    }
}
