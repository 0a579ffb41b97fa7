//! All that the workers have counted, by name, so that it outlives reloads.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{
    hits::Hits,
    most_refused::MostRefused,
    names::{self, Naming},
    worker_stats::{CallCounts, Generation, MAX_VALUE_SERIES, Totals, UnknownDomains, WorkerStats},
};
use crate::{background::giving_way, rules::Rules};

/// A series that no rule owns is dropped after this long without a hit, which makes room for others.
const FORGET_AFTER: Duration = Duration::from_secs(3_600);

/// This replica's figures since it started. Rates are the differences between two snapshots.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// False under `DISABLE_STATS`, when every figure stays at 0.
    pub counting: bool,
    pub totals: Totals,
    /// The rules in force, which the ids in `by_rule` refer to.
    pub rules: Option<Arc<Rules>>,
    /// Each rule that has been hit, by ascending id, with what it decided for the descriptors that matched it. A rule
    /// keeps its figures across reloads while its domain and path stay the same.
    pub by_rule: Vec<(usize, CallCounts)>,
}

#[derive(Default)]
pub struct Stats {
    pub naming: Naming,
    pub totals: Totals,
    pub rules: Option<Arc<Rules>>,
    /// By series key.
    pub series: HashMap<Box<[u8]>, Series>,
    /// By Prometheus labels, which several series may share. Kept apart so that a sum never falls when one expires.
    pub labelled: HashMap<Arc<str>, Hits>,
    pub unknown_domains: UnknownDomains,
    pub most_refused: MostRefused,
    /// How many series are named after callers' values.
    value_series: usize,
}

pub struct Series {
    pub hits: Hits,
    /// What statsd has not been told yet.
    pub unsent: Hits,
    pub named_by_value: bool,
    /// The rule in force whose own series this is.
    rule: Option<usize>,
    decided: CallCounts,
    labels: Arc<str>,
    seen: Instant,
}

impl Stats {
    pub fn new(naming: Naming) -> Self {
        Self { naming, ..Self::default() }
    }

    pub fn absorb(&mut self, counts: WorkerStats, now: Instant) {
        self.totals += &counts.totals;
        for (domain, count) in counts.unknown_domains.0 {
            self.unknown_domains.add(&domain, count);
        }
        for generation in counts.generations {
            self.absorb_generation(generation, now);
        }
    }

    fn absorb_generation(&mut self, Generation { rules, by_rule, by_value, most_refused }: Generation, now: Instant) {
        self.most_refused.absorb(most_refused, rules.all(), now);
        let in_force = self.rules.as_ref().is_some_and(|current| Arc::ptr_eq(current, &rules));
        let mut key = Vec::new();
        for (id, counts) in giving_way(by_rule) {
            names::write_rule_key(&mut key, &rules.all()[id]);
            let series = self.add(&key, counts.hits, false, now);
            series.decided += counts.decided;
            if in_force {
                series.rule = Some(id);
            }
        }
        for (value_key, counts) in giving_way(by_value) {
            if self.value_series < MAX_VALUE_SERIES || self.series.contains_key(&value_key) {
                self.add(&value_key, counts.hits, true, now);
                continue;
            }
            match counts.rule {
                Some(id) => names::write_rule_key(&mut key, &rules.all()[id]),
                None => names::write_overflow_key(&mut key, names::domain_of(&value_key)),
            }
            self.add(&key, counts.hits, false, now);
        }
    }

    fn add(&mut self, key: &[u8], hits: Hits, named_by_value: bool, now: Instant) -> &mut Series {
        if !self.series.contains_key(key) {
            let labels = self.labelled.entry(self.naming.labels(key).into());
            let series = Series {
                hits: Hits::default(),
                unsent: Hits::default(),
                rule: None,
                decided: CallCounts::default(),
                labels: labels.key().clone(),
                named_by_value,
                seen: now,
            };
            labels.or_default();
            self.series.insert(key.into(), series);
            self.value_series += usize::from(named_by_value);
        }
        let series = self.series.get_mut(key).expect("it was just added");
        *self.labelled.get_mut(&series.labels).expect("labels last as long as their series") += hits;
        series.hits += hits;
        series.unsent += hits;
        series.seen = now;
        series
    }

    /// Ties the series to the rules in force.
    pub fn follow(&mut self, rules: Option<Arc<Rules>>) {
        if rules.as_ref().map(Arc::as_ptr) == self.rules.as_ref().map(Arc::as_ptr) {
            return;
        }
        giving_way(self.series.values_mut()).for_each(|series| series.rule = None);
        let mut key = Vec::new();
        for rule in giving_way(rules.iter().flat_map(|rules| rules.all())) {
            names::write_rule_key(&mut key, rule);
            if let Some(series) = self.series.get_mut(key.as_slice()) {
                series.rule = Some(rule.id);
            }
        }
        self.rules = rules;
    }

    pub fn expire(&mut self, now: Instant) {
        self.most_refused.expire(now);
        let is_forgotten = |series: &Series| series.rule.is_none() && now - series.seen >= FORGET_AFTER;
        if giving_way(self.series.values()).any(is_forgotten) {
            self.series.retain(|_, series| !is_forgotten(series));
            self.value_series = self.series.values().filter(|series| series.named_by_value).count();
            self.labelled.retain(|labels, _| Arc::strong_count(labels) > 1);
        }
    }

    /// Hands over, by series key, what statsd has not been told yet.
    pub fn take_unsent(&mut self) -> impl Iterator<Item = (&[u8], Hits)> {
        let unsent = self.series.iter_mut().map(|(key, series)| (&**key, mem::take(&mut series.unsent)));
        unsent.filter(|(_, hits)| *hits != Hits::default())
    }

    pub fn snapshot(&self, counting: bool) -> Snapshot {
        let mut by_rule: Vec<_> = self.series.values().filter_map(|s| Some((s.rule?, s.decided))).collect();
        by_rule.sort_unstable_by_key(|(id, _)| *id);
        Snapshot { counting, totals: self.totals.clone(), rules: self.rules.clone(), by_rule }
    }
}

#[cfg(test)]
mod tests;
