//! What one worker has counted since the control thread last looked.

use std::{mem, ops::AddAssign, sync::Arc, time::Duration};

use foldhash::{HashMap, HashMapExt};
use serde::Serialize;

use super::{hits::Hits, latency::Latency, most_refused::MostRefused, names};
use crate::{
    call::Call,
    limiter::{Answer, Error, Status},
    rules::{Rule, Rules},
};

/// The most series that are named after callers' values. Further hits count under their rule's own name.
pub const MAX_VALUE_SERIES: usize = 10_000;

/// The most unknown domains that are counted by name.
const MAX_UNKNOWN_DOMAINS: usize = 100;

#[derive(Default)]
pub struct WorkerStats {
    pub totals: Totals,
    /// One for each set of rules that decided a call, since ids mean nothing across a reload.
    pub generations: Vec<Generation>,
    pub unknown_domains: UnknownDomains,
    /// Room to spell a series' key in.
    key: Vec<u8>,
    /// How many rules are likely to be hit, so that no call has to wait while a large table grows.
    expected_rules: usize,
}

/// Whole calls.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    #[serde(flatten)]
    pub decided: CallCounts,
    /// Calls that a failure policy answered. They are also among those decided.
    pub degraded: u64,
    /// Calls that got no answer because the store failed.
    pub store_errors: u64,
    /// Calls that were malformed, or came before any rules.
    pub invalid: u64,
    pub latency: Latency,
}

/// Calls, whatever their cost. Each is counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CallCounts {
    pub allowed: u64,
    pub refused: u64,
    /// Allowed only because of a shadow mode.
    pub shadowed: u64,
}

pub struct Generation {
    pub rules: Arc<Rules>,
    /// By rule id. Only the rules that were hit are here, so neither a reload nor a large tree costs anything.
    pub by_rule: HashMap<usize, RuleCounts>,
    /// By the key of a series that is named after the caller's values.
    pub by_value: HashMap<Box<[u8]>, ValueCounts>,
    pub most_refused: MostRefused,
}

pub struct RuleCounts {
    pub hits: Hits,
    pub decided: CallCounts,
    named_by_value: bool,
}

pub struct ValueCounts {
    pub hits: Hits,
    pub rule: Option<usize>,
}

/// How many descriptors named each domain that has no rules.
#[derive(Default)]
pub struct UnknownDomains(pub HashMap<Box<[u8]>, u64>);

impl WorkerStats {
    /// Leaves empty stats in their place.
    pub fn take(&mut self) -> Self {
        let hit = self.generations.last().map_or(0, |generation| generation.by_rule.len());
        let expected_rules = hit.max(self.expected_rules * 3 / 4);
        mem::replace(self, Self { expected_rules, ..Self::default() })
    }

    pub fn count(&mut self, call: &Call, result: &Result<Answer, Error>, elapsed: Duration, near_limit_ratio: f32) {
        self.totals.latency.observe(elapsed);
        let answer = match result {
            Ok(answer) => answer,
            Err(Error::Store(_)) => return self.totals.store_errors += 1,
            Err(_) => return self.totals.invalid += 1,
        };
        self.totals.decided.count(answer.refused, answer.shadowed);
        self.totals.degraded += u64::from(answer.degraded);
        if !answer.known_domain {
            return self.unknown_domains.add(names::shortened(&call.domain), call.descriptors.len() as u64);
        }

        let generation = Generation::of(&mut self.generations, &answer.rules, self.expected_rules);
        for (descriptor, status) in call.descriptors.iter().zip(&answer.statuses) {
            let rule = answer.rule(status);
            if status.refused && answer.refused {
                generation.most_refused.count(&call.domain, descriptor, status.rule);
            }
            let refunded = if descriptor.refund { call.cost_of(descriptor) } else { 0 };
            let hits = Hits::of(answer, status, near_limit_ratio).map(|hits| hits.with_refund(refunded));
            let mut named_by_value = status.overridden;
            if let Some(rule) = rule {
                let counts = generation.of_rule(rule);
                let refused = status.refused && !answer.shadowed;
                counts.decided.count(refused, !refused && is_over(status));
                named_by_value |= counts.named_by_value;
                if let (Some(hits), false) = (hits, named_by_value) {
                    counts.hits += hits;
                }
            }
            if let (Some(hits), true) = (hits, named_by_value) {
                let naming_rule = rule.filter(|_| !status.overridden);
                names::write_value_key(&mut self.key, &call.domain, naming_rule, &descriptor.entries);
                generation.add_by_value(&mut self.key, &call.domain, rule, hits);
            }
        }
    }
}

fn is_over(status: &Status) -> bool {
    status.refused || status.reading.as_ref().is_some_and(|reading| reading.over)
}

impl Generation {
    fn of<'g>(generations: &'g mut Vec<Self>, rules: &Arc<Rules>, expected_rules: usize) -> &'g mut Self {
        let found = generations.iter().rposition(|generation| Arc::ptr_eq(&generation.rules, rules));
        let index = found.unwrap_or_else(|| {
            let by_rule = HashMap::with_capacity(expected_rules);
            generations.push(Self {
                rules: rules.clone(),
                by_rule,
                by_value: HashMap::default(),
                most_refused: MostRefused::default(),
            });
            generations.len() - 1
        });
        &mut generations[index]
    }

    fn of_rule(&mut self, rule: &Rule) -> &mut RuleCounts {
        self.by_rule.entry(rule.id).or_insert_with(|| RuleCounts {
            hits: Hits::default(),
            decided: CallCounts::default(),
            named_by_value: names::is_named_by_value(rule),
        })
    }

    fn add_by_value(&mut self, key: &mut Vec<u8>, domain: &[u8], rule: Option<&Rule>, hits: Hits) {
        if let Some(counts) = self.by_value.get_mut(key.as_slice()) {
            return counts.hits += hits;
        }
        if self.by_value.len() >= MAX_VALUE_SERIES {
            match rule {
                Some(rule) => return self.of_rule(rule).hits += hits,
                None => names::write_overflow_key(key, domain),
            }
        }
        let empty = ValueCounts { hits: Hits::default(), rule: rule.map(|rule| rule.id) };
        self.by_value.entry(key.as_slice().into()).or_insert(empty).hits += hits;
    }
}

impl UnknownDomains {
    pub fn add(&mut self, domain: &[u8], count: u64) {
        if let Some(total) = self.0.get_mut(domain) {
            return *total += count;
        }
        let name = if self.0.len() < MAX_UNKNOWN_DOMAINS { domain } else { names::OVERFLOW.as_bytes() };
        *self.0.entry(name.into()).or_default() += count;
    }
}

impl CallCounts {
    fn count(&mut self, refused: bool, shadowed: bool) {
        match (refused, shadowed) {
            (true, _) => self.refused += 1,
            (_, true) => self.shadowed += 1,
            _ => self.allowed += 1,
        }
    }

    pub fn total(&self) -> u64 {
        self.allowed + self.refused + self.shadowed
    }
}

impl Totals {
    pub fn calls(&self) -> u64 {
        self.decided.total() + self.store_errors + self.invalid
    }
}

impl AddAssign for CallCounts {
    fn add_assign(&mut self, other: Self) {
        self.allowed += other.allowed;
        self.refused += other.refused;
        self.shadowed += other.shadowed;
    }
}

impl AddAssign<&Self> for Totals {
    fn add_assign(&mut self, other: &Self) {
        self.decided += other.decided;
        self.degraded += other.degraded;
        self.store_errors += other.store_errors;
        self.invalid += other.invalid;
        self.latency += &other.latency;
    }
}
