//! What a replay adds up to: for each rule and each of its limits, how many calls it refused, and whose.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use serde::Serialize;

use crate::{
    call::{Call, Descriptor, Entry},
    limit::Limit,
    limiter::Answer,
    mask,
    rules::{Counted, Rule, Rules},
};

/// Counts the answers of one rule set.
#[derive(Default)]
pub struct SummaryBuilder {
    calls: u64,
    refused: u64,
    delayed: u64,
    longest_delay: Duration,
    unmatched: u64,
    /// By the rule's id.
    rules: HashMap<usize, RuleCounts>,
}

#[derive(Default)]
struct RuleCounts {
    calls: u64,
    callers: Refusals,
    /// By the limit's identity.
    limits: HashMap<Vec<u8>, Refusals>,
}

/// How often each caller was refused.
type Refusals = HashMap<String, u64>;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub calls: u64,
    pub refused: u64,
    /// Held by a leaky bucket.
    pub delayed: u64,
    pub longest_delay_ms: f64,
    /// Calls in which no descriptor matched a rule.
    pub unmatched: u64,
    /// Those that matched, with the one that refused most first.
    pub rules: Vec<RuleSummary>,
}

#[derive(Debug, Serialize)]
pub struct RuleSummary {
    pub rule: String,
    pub limits: Vec<String>,
    /// Its refusals are what it would do if it were enforced.
    pub shadow: bool,
    pub calls: u64,
    pub refused: u64,
    pub callers_refused: usize,
    pub most_refused: Vec<Caller>,
    /// A call that is over two limits counts under both.
    pub by_limit: Vec<LimitSummary>,
}

#[derive(Debug, Serialize)]
pub struct LimitSummary {
    pub limit: String,
    pub name: Option<String>,
    pub refused: u64,
    pub callers_refused: usize,
}

#[derive(Debug, Serialize)]
pub struct Caller {
    pub descriptor: String,
    pub refused: u64,
}

impl SummaryBuilder {
    pub fn count(&mut self, call: &Call, answer: &Answer) {
        self.calls += 1;
        self.refused += u64::from(answer.refused);
        self.unmatched += u64::from(answer.statuses.iter().all(|status| status.rule.is_none()));
        let delay = delay(answer);
        self.delayed += u64::from(!delay.is_zero());
        self.longest_delay = self.longest_delay.max(delay);
        for (descriptor, status) in call.descriptors.iter().zip(&answer.statuses) {
            let Some(rule) = answer.rule(status) else { continue };
            let counts = self.rules.entry(rule.id).or_default();
            counts.calls += 1;
            // A quota that is used up refuses nothing while another has room.
            let over = status.readings().filter(|reading| reading.over && (answer.refused || rule.shadow_mode));
            for (nth, reading) in over.enumerate() {
                let caller = caller(&answer.rules, call, descriptor, &reading.limit);
                if nth == 0 {
                    *counts.callers.entry(caller.clone()).or_default() += 1;
                }
                *counts.limits.entry(reading.limit.identity()).or_default().entry(caller).or_default() += 1;
            }
        }
    }

    /// Lists the `top` callers of each rule.
    pub fn summary(self, rules: &Rules, top: usize) -> Summary {
        let summarize = |(id, counts): (usize, RuleCounts)| {
            let rule = &rules.all()[id];
            let of_limit = |limit: &Limit| {
                let callers = counts.limits.get(&limit.identity());
                LimitSummary {
                    limit: limit.to_string(),
                    name: limit.name.as_deref().map(String::from),
                    refused: callers.map_or(0, |callers| callers.values().sum()),
                    callers_refused: callers.map_or(0, HashMap::len),
                }
            };
            RuleSummary {
                by_limit: rule.limits.iter().map(of_limit).collect(),
                rule: rule.path_text(),
                limits: limits(rule),
                shadow: rule.shadow_mode,
                calls: counts.calls,
                refused: counts.callers.values().sum(),
                callers_refused: counts.callers.len(),
                most_refused: most_refused(counts.callers, top),
            }
        };
        let mut rules: Vec<_> = self.rules.into_iter().map(summarize).collect();
        rules.sort_by_cached_key(|rule| (Reverse((rule.refused, rule.calls)), rule.rule.clone()));
        let Self { calls, refused, delayed, unmatched, .. } = self;
        Summary { calls, refused, delayed, longest_delay_ms: millis(self.longest_delay), unmatched, rules }
    }
}

/// Counts where two rule sets answer the same calls differently.
#[derive(Default)]
pub struct Changes {
    refused_before: u64,
    newly_refused: u64,
    newly_allowed: u64,
    callers: HashMap<String, u64>,
    refused_callers_before: foldhash::HashSet<String>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub refused_before: u64,
    pub newly_refused: u64,
    pub newly_allowed: u64,
    /// How many callers had a call newly refused.
    pub callers_newly_refused: usize,
    /// How many of those the baseline never refused.
    pub callers_never_refused_before: usize,
    pub most_newly_refused: Vec<Caller>,
}

impl Changes {
    pub fn count(&mut self, call: &Call, before: &Answer, after: &Answer) {
        // Both sets of callers are named by the new rules, or they could not be compared.
        let name = |(descriptor, limit)| caller(&after.rules, call, descriptor, limit);
        if before.refused {
            self.refused_before += 1;
            self.newly_allowed += u64::from(!after.refused);
            self.refused_callers_before.extend(refusing(call, before).map(name));
        } else if after.refused {
            self.newly_refused += 1;
            refusing(call, after).for_each(|refusal| *self.callers.entry(name(refusal)).or_default() += 1);
        }
    }

    pub fn comparison(self, top: usize) -> Comparison {
        let is_new = |caller: &&String| !self.refused_callers_before.contains(*caller);
        Comparison {
            refused_before: self.refused_before,
            newly_refused: self.newly_refused,
            newly_allowed: self.newly_allowed,
            callers_newly_refused: self.callers.len(),
            callers_never_refused_before: self.callers.keys().filter(is_new).count(),
            most_newly_refused: most_refused(self.callers, top),
        }
    }
}

/// How long a leaky bucket holds the answer.
pub fn delay(answer: &Answer) -> Duration {
    answer.hold.as_ref().map_or(Duration::ZERO, |hold| hold.wait)
}

pub fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

/// The descriptor as the limit's counter has it, so that all the addresses of one network are one caller. Secrets are masked.
fn caller(rules: &Rules, call: &Call, descriptor: &Descriptor, limit: &Limit) -> String {
    let found = rules.domain(&call.domain).and_then(|domain| domain.find(&descriptor.entries));
    let names_it = |key: &[u8]| limit.count_by.as_ref().is_none_or(|keys| keys.iter().any(|it| it.as_bytes() == key));
    let entries = descriptor.entries.iter().enumerate().filter(|(_, entry)| names_it(&entry.key)).filter_map(
        |(i, entry @ Entry { key, .. })| {
            let value = match found.as_ref().map_or(Counted::Value, |found| found.counted[i]) {
                Counted::Value => return Some(mask::entry(entry)),
                Counted::Date => return None,
                Counted::Pattern(_) => {
                    return Some(Entry::new(key, found.as_ref()?.rule.path[i].masked_text()?.as_bytes()));
                }
                Counted::Network(network) if network.prefix_len() == network.max_prefix_len() => {
                    network.addr().to_string()
                }
                Counted::Network(network) => network.to_string(),
            };
            Some(mask::entry(&Entry::new(key, value)))
        },
    );
    Descriptor { entries: entries.collect(), ..Descriptor::default() }.to_string()
}

fn refusing<'a>(call: &'a Call, answer: &'a Answer) -> impl Iterator<Item = (&'a Descriptor, &'a Limit)> {
    let refused = call.descriptors.iter().zip(&answer.statuses).filter(|(_, status)| status.refused);
    refused.filter_map(|(descriptor, status)| Some((descriptor, &status.reading.as_ref()?.limit)))
}

fn limits(rule: &Rule) -> Vec<String> {
    match &rule.limits[..] {
        [] => vec![if rule.exempt { "exempt" } else { "unlimited" }.into()],
        limits => limits.iter().map(ToString::to_string).collect(),
    }
}

fn most_refused(callers: HashMap<String, u64>, top: usize) -> Vec<Caller> {
    let mut callers: Vec<_> = callers.into_iter().map(|(descriptor, refused)| (Reverse(refused), descriptor)).collect();
    callers.sort_unstable();
    callers.into_iter().take(top).map(|(Reverse(refused), descriptor)| Caller { descriptor, refused }).collect()
}
