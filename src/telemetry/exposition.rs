//! The metrics in Prometheus's text format.
//!
//! The rules' series are written as text directly. As the `prometheus` crate's objects, those of 100,000 rules
//! would take hundreds of megabytes at each scrape.

use std::{fmt::Write, time::Duration};

use foldhash::{HashMap, HashSet};
use prometheus::TextEncoder;
use rustix::time::{ClockId, clock_gettime};

use super::{
    collector::Telemetry,
    hits::Hits,
    latency::Latency,
    logs,
    names::{self, Naming},
    stats::Stats,
    worker_stats::Totals,
};
use crate::{
    background::giving_way,
    limit::{Keyword, Limit},
    rules::{Rule, Rules},
};

const CPU_TIME: &str = "process_cpu_seconds_total";
const METHOD: &str = r#"grpc_method="ShouldRateLimit""#;

/// Every metric. `remaining` has what is left of the limits that have a single counter.
pub fn page(telemetry: &Telemetry, remaining: &[(&Rule, Limit, u64)], time_in_millis: bool) -> String {
    let (mut page, stats) = (Page::default(), telemetry.collect());
    let remaining = remaining.iter().map(|(rule, limit, left)| (limit_labels(stats.naming, rule, limit), *left));
    page.gauge("sluicegate_rule_remaining", "What is left of a rule that has a single counter.", remaining);
    page.calls(&stats.totals);
    let (latency, unit) = (&stats.totals.latency, if time_in_millis { 1e3 } else { 1e6 });
    page.latency("ratelimit_service_response_time_seconds", latency, unit);
    page.latency("sluicegate_call_duration_seconds", latency, 1e6);
    page.hits(&stats);
    let help = "Log lines lost because standard error was too slow.";
    page.family("counter", "sluicegate_log_lines_dropped_total", help, [("", logs::dropped())]);
    if let Some(rules) = &stats.rules {
        page.limits(stats.naming, rules);
    }
    page.cpu_time();
    let mut registered = prometheus::gather();
    registered.retain(|family| family.name() != CPU_TIME);
    TextEncoder::new().encode_utf8(&registered, &mut page.text).expect("no gathered family is empty");
    page.text
}

#[derive(Default)]
struct Page {
    text: String,
}

impl Page {
    fn family<L: AsRef<str>>(
        &mut self,
        kind: &str,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, u64)>,
    ) {
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, value) in giving_way(series) {
            let _ = match labels.as_ref() {
                "" => writeln!(self.text, "{name} {value}"),
                labels => writeln!(self.text, "{name}{{{labels}}} {value}"),
            };
        }
    }

    fn calls(&mut self, totals: &Totals) {
        let Totals { decided, degraded, store_errors, invalid, .. } = *totals;
        let mut counter =
            |name, help, series: &[(&str, u64)]| self.family("counter", name, help, series.iter().copied());
        counter("ratelimit_service_total_requests", "Calls received.", &[(METHOD, totals.calls())]);
        counter(
            "ratelimit_service_should_rate_limit_error",
            "Calls that got an error for an answer.",
            &[(r#"err_type="redis_error""#, store_errors), (r#"err_type="service_error""#, invalid)],
        );
        counter("ratelimit_service_global_shadow_mode", "Calls that SHADOW_MODE let pass.", &[("", decided.shadowed)]);
        counter(
            "sluicegate_calls_total",
            "Calls, by how they ended.",
            &[
                (r#"result="allowed""#, decided.allowed),
                (r#"result="refused""#, decided.refused),
                (r#"result="shadowed""#, decided.shadowed),
                (r#"result="store_error""#, store_errors),
                (r#"result="invalid""#, invalid),
            ],
        );
        counter("sluicegate_degraded_calls_total", "Calls that a failure policy answered.", &[("", degraded)]);
    }

    fn latency(&mut self, name: &str, latency: &Latency, micros_per_unit: f64) {
        self.family::<&str>("histogram", name, "Time to decide a call, without a leaky bucket's hold.", []);
        let bounds = Latency::BOUNDS.iter().map(|micros| (*micros as f64 / micros_per_unit).to_string());
        let mut calls = 0;
        for (bound, count) in bounds.chain(["+Inf".to_owned()]).zip(latency.counts) {
            calls += count;
            let _ = writeln!(self.text, "{name}_bucket{{{METHOD},le=\"{bound}\"}} {calls}");
        }
        let sum = latency.nanos.iter().map(|nanos| *nanos as f64).sum::<f64>() / 1e3 / micros_per_unit;
        let _ = writeln!(self.text, "{name}_sum{{{METHOD}}} {sum}\n{name}_count{{{METHOD}}} {calls}");
    }

    /// The `prometheus` crate has the other `process_` series. It gives this one in whole seconds, which is more than a
    /// sidecar uses between two scrapes.
    fn cpu_time(&mut self) {
        let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        self.family::<&str>("counter", CPU_TIME, "User and system CPU time, in seconds.", []);
        let _ = writeln!(self.text, "{CPU_TIME} {:.3}", used.as_secs_f64());
    }

    fn hits(&mut self, stats: &Stats) {
        for (i, (figure, help)) in Hits::FIGURES.into_iter().enumerate() {
            let series = stats.labelled.iter().map(|(labels, hits)| (labels, hits.values()[i]));
            self.family("counter", &format!("ratelimit_service_rate_limit_{figure}"), help, series);
        }
        let mut unknown = HashMap::<String, u64>::default();
        for (domain, count) in &stats.unknown_domains.0 {
            *unknown.entry(names::label_list([("domain", &*String::from_utf8_lossy(domain))])).or_default() += count;
        }
        let help = "Descriptors sent to a domain that has no rules.";
        self.family("counter", "ratelimit_service_rate_limit_domain_not_found", help, unknown);
    }

    fn limits(&mut self, naming: Naming, rules: &Rules) {
        let limits = rules.all().iter().flat_map(|rule| rule.limits.iter().map(move |limit| (rule, limit)));
        let series = limits.map(|(rule, limit)| (limit_labels(naming, rule, limit), limit.rate));
        self.gauge("sluicegate_rule_limit", "A rule's requests_per_unit, or its max.", series);
    }

    /// A repeated series would spoil the scrape, and a wildcard and a regex can be spelled alike.
    fn gauge(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (String, u64)>) {
        let mut seen = HashSet::default();
        self.family("gauge", name, help, series.into_iter().filter(|(labels, _)| seen.insert(labels.clone())));
    }
}

/// The labels of the rule's counters, to join on, and those that tell this limit from any other.
fn limit_labels(naming: Naming, rule: &Rule, limit: &Limit) -> String {
    let mut key = Vec::new();
    names::write_rule_key(&mut key, rule);
    let (path, window) = (rule.path_text(), limit.unit().map(|_| limit.window.to_string()).unwrap_or_default());
    let own = names::label_list([("rule", &*path), ("window", &*window), ("algorithm", limit.algorithm.word())]);
    format!("{},{own}", naming.labels(&key))
}
