//! The Prometheus port.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    routing::get,
};
use futures_util::future::join_all;
use prometheus::TEXT_FORMAT;
use tokio::time::timeout;

use super::budget::with_budget;
use crate::{
    call::{Descriptor, Entry},
    limit::Limit,
    limiter::Limiter,
    rules::{Level, Rule, Rules, Selector},
    telemetry::{Snapshot, Telemetry, exposition, has_one_counter},
};

/// The most counters that one scrape reads from the store, and how long it waits for them.
const MAX_LOOKUPS: usize = 1_000;
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Config {
    pub host: String,
    pub port: u16,
    pub path: String,
    /// `PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS`
    pub response_time_in_millis: bool,
}

/// Answers at the configured path, which is compared as text and never read as a route's pattern.
pub fn router(telemetry: Arc<Telemetry>, limiter: Limiter, config: Config) -> Router {
    with_budget(Router::new().fallback(get(async move |uri: Uri| {
        if uri.path() != config.path {
            return Err((StatusCode::NOT_FOUND, format!("the metrics are at {}\n", config.path)));
        }
        let snapshot = telemetry.snapshot();
        let page = exposition::page(&telemetry, &remaining(&snapshot, &limiter).await, config.response_time_in_millis);
        Ok(([(CONTENT_TYPE, TEXT_FORMAT)], page))
    })))
}

/// Asks the store, so that the figures hold for all replicas. Only rules that this replica has used are looked up.
async fn remaining<'s>(snapshot: &'s Snapshot, limiter: &Limiter) -> Vec<(&'s Rule, Limit, u64)> {
    let Some(rules) = &snapshot.rules else { return Vec::new() };
    let used = snapshot.by_rule.iter().map(|(id, _)| &rules.all()[*id]);
    let single = used.filter(|rule| rule.path.iter().all(|level| has_one_counter(level) || is_route_name(level)));
    let look = async |rule: &'s Rule| {
        let (domain, descriptor) = (rule.domain.to_string().into(), example(rules, rule)?);
        let counters = timeout(LOOKUP_TIMEOUT, limiter.counters(&domain, &descriptor)).await.ok()?.ok()?;
        Some(counters.into_iter().filter_map(move |it| Some((rule, it.limit?, it.remaining?))))
    };
    join_all(single.take(MAX_LOOKUPS).map(look)).await.into_iter().flatten().flatten().collect()
}

/// Envoy Gateway sends a route's name as both key and value. Without hostnames it ends in `*`, which is no pattern.
fn is_route_name(level: &Level) -> bool {
    level.selector.text() == Some(&level.key)
}

/// A descriptor that matches the rule, if its own patterns make one.
fn example(rules: &Rules, rule: &Rule) -> Option<Descriptor> {
    let entry = |level: &Arc<Level>| match &level.selector {
        Selector::Cidr(networks) => Some(Entry::new(&*level.key, networks.split(['/', ',']).next()?)),
        selector => Some(Entry::new(&*level.key, selector.text()?)),
    };
    let entries = rule.path.iter().map(entry).collect::<Option<Vec<_>>>()?;
    let matched = rules.domain(rule.domain.as_bytes())?.find(&entries)?.rule.id;
    (matched == rule.id).then(|| Descriptor { entries, ..Descriptor::default() })
}
