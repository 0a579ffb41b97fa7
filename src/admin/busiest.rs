//! The rules that have had the most calls lately.

use std::{
    cmp::Reverse,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Serialize;

use crate::{
    rules::Rules,
    telemetry::{CallCounts, Snapshot},
};

/// How many rules' figures a status has.
const BUSIEST: usize = 100;
/// How far back "busiest" looks while somebody keeps asking.
const LATELY: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub struct BusyRule {
    domain: Arc<str>,
    path: String,
    #[serde(flatten)]
    decided: CallCounts,
}

/// Earlier figures, without which a rule that has just become busy would rank behind those that once were.
#[derive(Default)]
pub struct Baseline(Mutex<Option<Earlier>>);

struct Earlier {
    at: Instant,
    rules: Weak<Rules>,
    by_rule: Vec<(usize, CallCounts)>,
}

impl Baseline {
    pub fn busiest(&self, snapshot: &Snapshot, now: Instant) -> Vec<BusyRule> {
        let Some(rules) = &snapshot.rules else { return Vec::new() };
        let mut baseline = self.0.lock();
        let earlier = baseline.as_ref().filter(|earlier| earlier.rules.as_ptr() == Arc::as_ptr(rules));
        let mut ranked = snapshot.by_rule.clone();
        ranked.sort_by_cached_key(|&(id, decided)| {
            let before = earlier.map_or(0, |earlier| calls_of(&earlier.by_rule, id).total());
            Reverse((decided.total().saturating_sub(before), decided.total()))
        });
        if earlier.is_none_or(|earlier| now - earlier.at > LATELY) {
            *baseline = Some(Earlier { at: now, rules: Arc::downgrade(rules), by_rule: snapshot.by_rule.clone() });
        }
        let describe = |(id, decided): (usize, CallCounts)| {
            let rule = &rules.all()[id];
            BusyRule { domain: rule.domain.clone(), path: rule.path_text(), decided }
        };
        ranked.into_iter().take(BUSIEST).map(describe).collect()
    }
}

/// Looks a rule up in a snapshot's `by_rule`.
pub fn calls_of(by_rule: &[(usize, CallCounts)], id: usize) -> CallCounts {
    by_rule.binary_search_by_key(&id, |(id, _)| *id).map(|at| by_rule[at].1).unwrap_or_default()
}
