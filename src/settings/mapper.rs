//! `PROMETHEUS_MAPPER_YAML`: the file by which envoyproxy/ratelimit turns its statsd names into Prometheus's.
//!
//! Our series are fixed, so the file is not applied. It is tried on a name of each kind, to learn whether the
//! deployment had the series that we export, and in which unit it had the response time.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::rules;

const RESPONSE_TIME: &str = "ratelimit_server.ShouldRateLimit.response_time";

pub struct Mapper(Vec<(Regex, Mapping)>);

#[derive(Deserialize)]
struct File {
    mappings: Vec<Mapping>,
}

#[derive(Deserialize)]
struct Mapping {
    #[serde(rename = "match")]
    pattern: String,
    match_type: Option<String>,
    action: Option<String>,
    #[serde(default)]
    name: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    scale: Option<f64>,
    #[serde(alias = "timer_type")]
    observer_type: Option<String>,
    #[serde(alias = "buckets")]
    histogram_options: Option<Value>,
}

/// A statsd name, and the series that we export for it.
struct Example {
    statsd: String,
    series: String,
    /// The mappers in common use map it, so one that does not has another series for it.
    is_usual: bool,
}

impl Mapper {
    pub fn read(path: &Path) -> Result<Self> {
        let documents = rules::yaml_to_json(&path.to_string_lossy(), &fs::read_to_string(path)?)?;
        let File { mut mappings } = serde_json::from_value(documents.into_iter().next().unwrap_or_default())?;
        // The first glob that matches wins, and else the first regex.
        mappings.sort_by_key(Mapping::is_regex);
        Ok(Self(mappings.into_iter().map(|mapping| Ok((mapping.regex()?, mapping))).collect::<Result<_>>()?))
    }

    /// Timers come in milliseconds, and stay so unless the mapping scales them.
    pub fn has_time_in_millis(&self) -> bool {
        self.find(RESPONSE_TIME).is_some_and(|(_, mapping)| !mapping.drops() && mapping.scale.unwrap_or(1.0) == 1.0)
    }

    /// Fails with the first difference from our series. That we export what it drops is none.
    pub fn compare(&self) -> Result<()> {
        let examples = examples();
        for Example { statsd, series, is_usual } in &examples {
            let Some((regex, mapping)) = self.find(statsd) else {
                ensure!(!is_usual, "it does not map {statsd}, which is exported as {series}");
                continue;
            };
            // The usual regex for over_limit also takes over_limit_with_local_cache, which nobody intends.
            let is_meant = *is_usual || statsd.rsplit('.').next().is_some_and(|end| mapping.pattern.contains(end));
            let mapped = mapping.apply(regex, statsd);
            ensure!(
                mapping.drops() || !is_meant || mapped == *series,
                "it maps {statsd} to {mapped}, and not to {series}"
            );
        }
        for (regex, mapping) in self.0.iter().filter(|(_, mapping)| !mapping.drops()) {
            let (pattern, is_timer) = (&mapping.pattern, regex.is_match(RESPONSE_TIME));
            ensure!(examples.iter().any(|it| regex.is_match(&it.statsd)), "its mapping of {pattern} is not applied");
            match (is_timer, mapping.scale.unwrap_or(1.0), mapping.observer_type.as_deref()) {
                (true, 1.0 | 0.001, Some("histogram")) if mapping.histogram_options.is_none() => {}
                (false, 1.0, _) => {}
                _ => bail!("the scale, type or buckets of {pattern} are not applied"),
            }
        }
        Ok(())
    }

    fn find(&self, statsd: &str) -> Option<&(Regex, Mapping)> {
        self.0.iter().find(|(regex, _)| regex.is_match(statsd))
    }
}

impl Mapping {
    fn is_regex(&self) -> bool {
        self.match_type.as_deref() == Some("regex")
    }

    fn drops(&self) -> bool {
        self.action.as_deref() == Some("drop")
    }

    fn regex(&self) -> Result<Regex> {
        let glob = || format!("^{}$", regex::escape(&self.pattern).replace(r"\*", "([^.]*)"));
        Regex::new(&if self.is_regex() { self.pattern.clone() } else { glob() }).context("a pattern cannot be read")
    }

    /// The series, as `name{label=value,...}`.
    fn apply(&self, regex: &Regex, statsd: &str) -> String {
        let expand = |template: &str| {
            let mut text = String::new();
            regex.captures(statsd).into_iter().for_each(|found| found.expand(template, &mut text));
            text
        };
        let labels: Vec<_> = self.labels.iter().map(|(label, value)| format!("{label}={}", expand(value))).collect();
        format!("{}{{{}}}", expand(&self.name), labels.join(","))
    }
}

fn examples() -> Vec<Example> {
    let example = |statsd: &str, name: &str, labels: &str, is_usual| Example {
        statsd: statsd.to_owned(),
        series: format!("ratelimit_service_{name}{{{labels}}}"),
        is_usual,
    };
    let method = "grpc_method=ShouldRateLimit";
    let mut all = vec![
        example(RESPONSE_TIME, "response_time_seconds", method, true),
        example("ratelimit_server.ShouldRateLimit.total_requests", "total_requests", method, true),
        example("ratelimit.service.call.should_rate_limit.E", "should_rate_limit_error", "err_type=E", true),
        example("ratelimit.service.config_load_success", "config_load_success", "", false),
        example("ratelimit.service.config_load_error", "config_load_error", "", false),
        example("ratelimit.service.global_shadow_mode", "global_shadow_mode", "", false),
        example("ratelimit.service.rate_limit.D.domain_not_found", "rate_limit_domain_not_found", "domain=D", false),
    ];
    let usual = ["total_hits", "within_limit", "near_limit", "over_limit"];
    for figure in usual.into_iter().chain(["shadow_mode", "over_limit_with_local_cache", "total_negative_hits"]) {
        for (levels, keys) in [("A", "key1=A"), ("A.B", "key1=A,key2=B"), ("A.B.C", "key1=A,key2=B")] {
            let (statsd, name) =
                (format!("ratelimit.service.rate_limit.D.{levels}.{figure}"), format!("rate_limit_{figure}"));
            all.push(example(&statsd, &name, &format!("domain=D,{keys}"), usual.contains(&figure)));
        }
    }
    all
}
