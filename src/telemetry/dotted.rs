//! The counters under their dotted for statsd and `/stats`.

use std::collections::BTreeMap;

use super::{hits::Hits, loads::LOADS, stats::Stats};

/// The counters that belong to no rule.
pub fn service_counters(stats: &Stats, unknown_domains: bool) -> impl Iterator<Item = (String, u64)> {
    let totals = &stats.totals;
    let fixed = [
        ("ratelimit_server.ShouldRateLimit.total_requests", totals.calls()),
        ("ratelimit.service.call.should_rate_limit.redis_error", totals.store_errors),
        ("ratelimit.service.call.should_rate_limit.service_error", totals.invalid),
        ("ratelimit.service.global_shadow_mode", totals.decided.shadowed),
        ("ratelimit.service.config_load_success", LOADS.succeeded.get()),
        ("ratelimit.service.config_load_error", LOADS.failed.get()),
    ];
    let mut counters: BTreeMap<_, _> = fixed.map(|(name, value)| (name.to_owned(), value)).into();
    for (domain, count) in stats.unknown_domains.0.iter().filter(|_| unknown_domains) {
        let name = format!("ratelimit.service.rate_limit.{}.domain_not_found", stats.naming.dotted(domain));
        *counters.entry(name).or_default() += count;
    }
    counters.into_iter()
}

pub fn rule_counters(dotted: &str, hits: Hits) -> impl Iterator<Item = (String, u64)> {
    let name = move |(figure, _)| format!("ratelimit.service.rate_limit.{dotted}.{figure}");
    Hits::FIGURES.into_iter().map(name).zip(hits.values())
}

pub fn listing(stats: &Stats, callers_values: bool) -> String {
    let mut by_name = BTreeMap::<String, Hits>::new();
    for (key, series) in stats.series.iter().filter(|(_, series)| callers_values || !series.named_by_value) {
        *by_name.entry(stats.naming.dotted(key)).or_default() += series.hits;
    }
    let counters = service_counters(stats, callers_values)
        .chain(by_name.iter().flat_map(|(name, hits)| rule_counters(name, *hits)));
    counters.map(|(name, value)| format!("{name}: {value}\n")).collect()
}
