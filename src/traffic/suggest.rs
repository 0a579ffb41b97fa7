//! Finds a token bucket that refuses at most a given share of some traffic.
//!
//! The rate is the lowest that, as a count for each window, turns away half of that share. The burst is the smallest
//! with which the limiter itself stays within all of it.

use std::{fmt::Write as _, sync::Arc};

use anyhow::{Result, ensure};
use indexmap::IndexSet;
use serde::Serialize;
use serde_json::json;

use super::{
    mapping::{Calls, Event, Mapping, Values},
    replay::Replay,
    summary::{Summary, SummaryBuilder},
};
use crate::{
    limit::{Keyword, Micros, SECOND, Unit, Window},
    limiter::Options,
    rules::Rules,
};

/// The search for the burst ends when it is known to one part in this many.
const PRECISION: u64 = 50;

/// The calls for one descriptor, in the order of time. They are kept, to be replayed several times.
pub struct Recording<'a> {
    mapping: &'a Mapping,
    domain: &'a str,
    unit: Unit,
    keys: IndexSet<Values, foldhash::fast::RandomState>,
    calls: Vec<Recorded>,
}

#[derive(Clone, Copy)]
struct Recorded {
    time: Micros,
    key: u32,
    cost: u32,
}

#[derive(Debug, Serialize)]
pub struct Suggestion {
    pub requests_per_unit: u64,
    pub unit: &'static str,
    pub burst: u64,
    /// A rule file.
    pub rules: String,
    pub keys: usize,
    /// Of each key's busiest second.
    pub peak: Spread,
    /// Of each key's busiest unit.
    pub sustained: Spread,
    /// The whole log, replayed on `rules`.
    pub replay: Summary,
}

#[derive(Debug, Serialize)]
pub struct Spread {
    pub median: u64,
    pub p99: u64,
    pub max: u64,
}

impl<'a> Recording<'a> {
    /// `mapping` has one shape. The rate will be for each `unit`, which is a day at most.
    pub fn new(mapping: &'a Mapping, domain: &'a str, unit: Unit) -> Self {
        Self { mapping, domain, unit, keys: IndexSet::default(), calls: Vec::new() }
    }

    /// Takes an event that makes a call.
    pub fn push(&mut self, event: Event) {
        let key = self.keys.insert_full(event.values).0 as u32;
        self.calls.push(Recorded { time: event.time, key, cost: event.hits.max(1) });
    }

    /// `trying` hears the rate and burst of each replay before it starts.
    pub async fn suggest(&self, share: f64, top: usize, mut trying: impl FnMut(u64, u64)) -> Result<Suggestion> {
        ensure!(!self.calls.is_empty(), "there are no calls to learn from");
        // A share such as 0.29 is stored a little low, which must not cost a whole call.
        let allowed = ((share * self.calls.len() as f64 + 1e-6) as usize).min(self.calls.len() - 1);
        let period = Window::from(self.unit).period();
        let mut totals: Vec<_> = self.running_totals(period).collect();
        let rate = *totals.select_nth_unstable_by(allowed / 2, |a, b| b.cmp(a)).1;

        let needs = self.bursts_needed(rate as f64 / period as f64);
        let (mut too_small, mut burst) = (0, needs.iter().copied().max().unwrap_or(1));
        while burst - too_small > (burst / PRECISION).max(1) {
            // Bursts span orders of magnitude, so the middle is the geometric one.
            let middle = ((too_small as f64 * burst as f64).sqrt() as u64).clamp(too_small + 1, burst - 1);
            trying(rate, middle);
            let at_risk = self.calls.iter().filter(|call| needs[call.key as usize] > middle);
            if self.refuses_at_most(allowed, &self.rule_file(rate, middle), at_risk).await? {
                burst = middle;
            } else {
                too_small = middle;
            }
        }

        trying(rate, burst);
        let rules = self.rule_file(rate, burst);
        let replay = self.confirm(&rules, top).await?;
        ensure!(replay.unmatched == 0 && replay.refused as usize <= allowed, "no rule was found that fits");
        let (keys, peak, sustained) = (self.keys.len(), self.busiest(SECOND), self.busiest(period));
        Ok(Suggestion { requests_per_unit: rate, unit: self.unit.word(), burst, rules, keys, peak, sustained, replay })
    }

    /// For each call, what its key has asked for in its window, up to and with that call.
    fn running_totals(&self, period: Micros) -> impl Iterator<Item = u64> {
        let mut windows = vec![(0, 0); self.keys.len()];
        self.calls.iter().map(move |call| {
            let (window, total) = &mut windows[call.key as usize];
            if std::mem::replace(window, call.time / period) != call.time / period {
                *total = 0;
            }
            *total += u64::from(call.cost);
            *total
        })
    }

    fn busiest(&self, period: Micros) -> Spread {
        let mut most = vec![0; self.keys.len()];
        for (call, total) in self.calls.iter().zip(self.running_totals(period)) {
            most[call.key as usize] = total.max(most[call.key as usize]);
        }
        most.sort_unstable();
        let at = |percent: usize| most[(most.len() * percent).div_ceil(100) - 1];
        Spread { median: at(50), p99: at(99), max: at(100) }
    }

    /// For each key, a burst that is sure to refuse it nothing: the furthest that it gets ahead of the rate, and a
    /// token for rounding. Only keys that need more than a burst have to be replayed to try that burst.
    fn bursts_needed(&self, per_micro: f64) -> Vec<u64> {
        let mut keys = vec![(0, 0.0_f64, 0.0_f64); self.keys.len()];
        for call in &self.calls {
            let (time, ahead, furthest) = &mut keys[call.key as usize];
            *ahead = (*ahead - (call.time - *time) as f64 * per_micro).max(0.0) + f64::from(call.cost);
            (*time, *furthest) = (call.time, furthest.max(*ahead));
        }
        keys.into_iter().map(|(_, _, furthest)| furthest.ceil() as u64 + 1).collect()
    }

    async fn refuses_at_most(
        &self,
        allowed: usize,
        rules: &str,
        calls: impl Iterator<Item = &Recorded>,
    ) -> Result<bool> {
        let replay = Replay::new(Rules::from_yaml(rules)?.into(), Options::default(), None);
        let (mut maker, mut refused) = (Calls::new(self.mapping, self.domain), 0);
        for &Recorded { time, key, cost } in calls {
            let Some(call) = maker.make(&self.keys[key as usize], cost) else { continue };
            refused += usize::from(replay.check(time, call).await?.refused);
            if refused > allowed {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn confirm(&self, rules: &str, top: usize) -> Result<Summary> {
        let rules = Arc::new(Rules::from_yaml(rules)?);
        let replay = Replay::new(rules.clone(), Options::default(), None);
        let (mut maker, mut counts) = (Calls::new(self.mapping, self.domain), SummaryBuilder::default());
        for &Recorded { time, key, cost } in &self.calls {
            let Some(call) = maker.make(&self.keys[key as usize], cost) else { continue };
            counts.count(call, &replay.check(time, call).await?);
        }
        Ok(counts.summary(&rules, top))
    }

    /// Texts are quoted as in JSON, which YAML reads alike.
    fn rule_file(&self, rate: u64, burst: u64) -> String {
        let quoted = |text: &[u8]| json!(String::from_utf8_lossy(text));
        let (mut file, mut indent) = (format!("domain: {}\n", json!(self.domain)), String::new());
        for (key, value) in &self.mapping.shapes[0].template.0 {
            let _ = writeln!(file, "{indent}descriptors:\n{indent}  - key: {}", quoted(key));
            indent += "    ";
            if value.blanks.is_empty() {
                let _ = writeln!(file, "{indent}value: {}", quoted(&value.ending));
            }
        }
        let unit = self.unit.word();
        let limit = format!(
            "rate_limit:\n  algorithm: token_bucket\n  requests_per_unit: {rate}\n  unit: {unit}\n  burst: {burst}"
        );
        limit.lines().fold(file, |file, line| file + &indent + line + "\n")
    }
}
