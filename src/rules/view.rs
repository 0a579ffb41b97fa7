//! The rules as data and as text, for the commands and the admin port.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::{Rule, Rules, printable};
use crate::limit::{Keyword, Limit, SECOND, time_text};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LevelView {
    /// As in a rule's path.
    pub text: String,
    /// The file and line, or the xDS resource.
    pub source: String,
    pub share_threshold: bool,
    pub sensitive: bool,
    pub ipv4_prefix: Option<u8>,
    pub ipv6_prefix: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleView {
    pub id: usize,
    pub path: String,
    pub limits: Vec<LimitView>,
    pub unlimited: bool,
    pub exempt: bool,
    pub replaces: Vec<String>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitView {
    /// The limit and its options in words.
    pub text: String,
    pub name: Option<String>,
    pub algorithm: String,
    /// For `in_flight`, its `max`.
    pub requests_per_unit: u64,
    /// Empty for `in_flight`.
    pub unit: String,
    pub unit_multiplier: u32,
    pub time_zone: Option<String>,
    pub window_from: Option<String>,
    /// `None` for a window.
    pub burst: Option<u64>,
    pub charge: Option<String>,
    pub on_store_failure: Option<String>,
    pub lease: bool,
    pub reserve: Option<u64>,
    /// For `in_flight` and `reserve`.
    pub timeout_seconds: Option<u64>,
    pub weight: Option<u64>,
    pub count_by: Option<Vec<String>>,
    /// In words.
    pub penalty: Option<String>,
    #[serde(default)]
    pub notify_at: Vec<String>,
    /// Such as `10%`.
    pub tolerance: Option<String>,
    pub retain_seconds: Option<u64>,
}

impl From<&Rule> for RuleView {
    fn from(rule: &Rule) -> Self {
        Self {
            id: rule.id,
            path: rule.path_text(),
            limits: rule.limits.iter().map(LimitView::from).collect(),
            unlimited: rule.unlimited,
            exempt: rule.exempt,
            replaces: rule.replaces.iter().map(ToString::to_string).collect(),
            shadow_mode: rule.shadow_mode,
            quota_mode: rule.quota_mode,
            detailed_metric: rule.detailed_metric,
            metadata: rule.metadata.clone(),
        }
    }
}

impl From<&Limit> for LimitView {
    fn from(limit: &Limit) -> Self {
        let tolerance = (!limit.tolerance.is_zero()).then(|| limit.tolerance.to_string());
        let (reserve, weight) = (Some(limit.reserve).filter(|it| *it > 0), Some(limit.weight).filter(|it| *it > 1));
        let count_by = limit.count_by.as_ref().map(|keys| keys.iter().map(ToString::to_string).collect::<Vec<_>>());
        let penalty = limit.penalty.as_ref().map(ToString::to_string);
        let notify_at: Vec<_> =
            limit.notify_at.iter().flat_map(|marks| marks.iter()).map(ToString::to_string).collect();
        let parts = [
            Some(limit.to_string()),
            limit.window_from.as_ref().map(|key| format!("window_from {key}")),
            reserve.map(|reserve| format!("reserve {reserve}")),
            limit.holds().then(|| format!("timeout {}", time_text(limit.timeout))),
            weight.map(|weight| format!("weight {weight}")),
            count_by.as_ref().map(|keys| format!("counted by {}", keys.join(" and "))),
            limit.charge.map(|charge| format!("charge {}", charge.word())),
            limit.on_store_failure.map(|policy| format!("on_store_failure {}", policy.word())),
            limit.lease.then(|| "leased".into()),
            tolerance.as_ref().map(|tolerance| format!("tolerance {tolerance}")),
            limit.retain.map(|time| format!("retained for {}", crate::limit::time_text(time))),
            penalty.clone(),
            limit.notify_at.as_ref().map(|_| format!("notify at {}", notify_at.join(" and "))),
            limit.name.as_ref().map(|name| format!("named {name}")),
        ];
        Self {
            text: parts.into_iter().flatten().collect::<Vec<_>>().join(", "),
            name: limit.name.as_deref().map(String::from),
            algorithm: limit.algorithm.word().into(),
            requests_per_unit: limit.rate,
            unit: limit.unit().map(Keyword::word).unwrap_or_default().into(),
            unit_multiplier: limit.window.multiplier(),
            time_zone: limit.window.zone().map(|zone| zone.name().into()),
            window_from: limit.window_from.as_deref().map(String::from),
            burst: limit.algorithm.is_bucket().then(|| limit.capacity()),
            charge: limit.charge.map(|charge| charge.word().into()),
            on_store_failure: limit.on_store_failure.map(|policy| policy.word().into()),
            lease: limit.lease,
            reserve,
            timeout_seconds: limit.holds().then_some(limit.timeout / SECOND),
            weight,
            count_by,
            penalty,
            notify_at,
            tolerance,
            retain_seconds: limit.retain.map(|time| time / crate::limit::SECOND),
        }
    }
}

impl Rules {
    /// The rule's file and line, or its xDS resource.
    pub fn source(&self, rule: &Rule) -> String {
        self.tree.source(self.tree.rule_nodes[rule.id])
    }

    /// The way from the domain down to the rule.
    pub fn levels(&self, rule: &Rule) -> Vec<LevelView> {
        let levels = self.tree.way_to(self.tree.rule_nodes[rule.id]).into_iter().map(|id| {
            let node = &self.tree.nodes[id];
            LevelView {
                text: node.level.to_string(),
                source: self.tree.source(id),
                share_threshold: node.level.share_threshold,
                sensitive: node.level.sensitive,
                ipv4_prefix: node.prefixes.map(|prefixes| prefixes.v4).filter(|&bits| bits < 32),
                ipv6_prefix: node.prefixes.map(|prefixes| prefixes.v6).filter(|&bits| bits < 128),
            }
        });
        levels.collect()
    }

    /// A line for each limit, as envoyproxy/ratelimit's `/rlconfig` has them. Options that it lacks follow at the end.
    pub fn dump(&self) -> String {
        let mut out = String::new();
        for rule in self.all() {
            let name = rule.path.iter().fold(rule.domain.to_string(), |name, level| match level.masked_text() {
                Some(value) => format!("{name}.{}_{value}", level.key),
                None => format!("{name}.{}", level.key),
            });
            let mut line = |unit: &str, rate, more: &str| {
                let (name, more, shadow, quota) =
                    (printable(&name), printable(more), rule.shadow_mode, rule.quota_mode);
                let modes = format_args!("shadow_mode: {shadow}, quota_mode: {quota}");
                let _ = writeln!(out, "{name}: unit={} requests_per_unit={rate}, {modes}{more}", unit.to_uppercase());
            };
            if rule.limits.is_empty() {
                line("unknown", 0, if rule.exempt { ", exempt: true" } else { "" });
            }
            for limit in &rule.limits {
                let unit = limit.window.unit();
                let is_plain = *limit == Limit { name: limit.name.clone(), ..Limit::new(limit.rate, unit.into()) };
                let more = if is_plain { String::new() } else { format!(" ({})", LimitView::from(limit).text) };
                line(limit.unit().map_or("unknown", Keyword::word), limit.rate, &more);
            }
        }
        out
    }
}
