//! Looking at counters and resetting them, for operators. Looking spends nothing.

use std::{sync::OnceLock, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use ipnet::IpNet;

use super::{
    Error, Limiter, Options,
    plan::{Check, Plan},
};
use crate::{
    call::{Call, Descriptor, Entry},
    limit::{Limit, MAX_LIMIT, Micros},
    rules::{Rule, Rules, Selector},
    store::{Action, Counter, Cursor, KeySpace, Op, Parsed, Part},
};

/// A counter that a call would touch.
#[derive(Clone, Debug)]
pub struct PlannedCounter {
    pub limit: Limit,
    pub key: Bytes,
}

/// For each descriptor of a call, the counters that it would touch at `now`. Replaced and lifted limits have none.
pub fn planned_counters(
    call: &Call,
    rules: &Rules,
    options: &Options,
    keys: &KeySpace,
    now: Micros,
) -> Result<Vec<Vec<PlannedCounter>>, Error> {
    let mut plan = Plan::default();
    plan.resolve(call, rules, options, keys)?;
    let mut planned = vec![Vec::new(); call.descriptors.len()];
    for Check { op: Op { counter, .. }, descriptor, .. } in plan.checks.into_iter().filter(Check::is_limit) {
        planned[descriptor].push(PlannedCounter { key: counter.key_at(now), limit: counter.limit });
    }
    Ok(planned)
}

#[derive(Clone, Debug)]
pub struct CounterState {
    pub key: Bytes,
    pub domain: Bytes,
    /// In a list, a value is the pattern or the network's first address where values share the counter,
    /// and `#hash` where it is long.
    pub descriptor: Descriptor,
    /// Absent for a listed counter that no rule accounts for, such as an override's.
    pub limit: Option<Limit>,
    /// Above the limit if the counter is overdrawn. Absent for a bucket whose limit is not known.
    pub used: Option<u64>,
    pub remaining: Option<u64>,
    /// The time until the counter is whole or, if nothing remains, until a call would pass.
    pub reset: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct CounterPage {
    /// May be empty although more pages follow.
    pub counters: Vec<CounterState>,
    pub next: Option<Cursor>,
}

/// A counter to look at.
struct Found {
    domain: Bytes,
    descriptor: Descriptor,
    counter: Counter,
    /// Otherwise the counter's limit has only the right algorithm and window.
    limit_is_known: bool,
}

impl Limiter {
    /// The counters of a descriptor, one for each of its limits.
    pub async fn counters(&self, domain: &Bytes, descriptor: &Descriptor) -> Result<Vec<CounterState>, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        self.look(self.find(&rules, domain, descriptor)?).await
    }

    /// Makes a descriptor's counters whole, and returns them as they were.
    pub async fn reset(&self, domain: &Bytes, descriptor: &Descriptor) -> Result<Vec<CounterState>, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        self.reset_found(self.find(&rules, domain, descriptor)?).await
    }

    /// As [`Limiter::reset`], for a key from a list. A key that is not a counter's is left alone.
    pub async fn reset_key(&self, key: &Bytes) -> Result<Vec<CounterState>, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let found = self.recognise(&Catalogue::new(&rules), key);
        self.reset_found(found.into_iter().collect()).await
    }

    async fn reset_found(&self, found: Vec<Found>) -> Result<Vec<CounterState>, Error> {
        let refund = |found: &Found| Op::new(found.counter.clone(), Action::Refund(u64::MAX));
        let refunds: Vec<_> = found.iter().map(refund).collect();
        let before = self.look(found).await?;
        let failure = self.background.run(refunds).await.iter().find_map(Op::failure).cloned();
        failure.map_or(Ok(before), |failure| Err(Error::Store(failure)))
    }

    /// The counters in use among about `count` of the store's keys, of one domain or of all.
    pub async fn list(&self, domain: Option<&[u8]>, cursor: Cursor, count: usize) -> Result<CounterPage, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let page = self.background.store.scan(cursor, count.max(1)).await.map_err(Error::Store)?;
        let catalogue = Catalogue::new(&rules);
        let found = page.keys.iter().filter_map(|key| self.recognise(&catalogue, key));
        let found = found.filter(|found| domain.is_none_or(|domain| found.domain == domain)).collect();
        let mut counters = self.look(found).await?;
        counters.retain(|counter| counter.used != Some(0));
        Ok(CounterPage { counters, next: page.next })
    }

    fn find(&self, rules: &Rules, domain: &Bytes, descriptor: &Descriptor) -> Result<Vec<Found>, Error> {
        let call = Call { domain: domain.clone(), descriptors: vec![descriptor.clone()], hits_addend: 0 };
        let mut plan = Plan::default();
        plan.resolve(&call, rules, &self.global().options, self.global().keys())?;
        let found = |Op { counter, .. }| Found {
            domain: domain.clone(),
            descriptor: descriptor.clone(),
            counter,
            limit_is_known: true,
        };
        Ok(plan.checks.into_iter().filter(Check::is_limit).map(|check| found(check.op)).collect())
    }

    async fn look(&self, found: Vec<Found>) -> Result<Vec<CounterState>, Error> {
        let looks: Vec<_> = found.iter().map(|it| Op::new(it.counter.clone(), Action::LOOK)).collect();
        let outcomes = self.background.store.run_all(&looks).await;
        let states = found.into_iter().zip(outcomes).map(|(found, outcome)| {
            let Found { domain, descriptor, counter, limit_is_known } = found;
            let outcome = outcome.map_err(Error::Store)?;
            // A bucket's level depends on its rate.
            let readable = limit_is_known || !counter.limit.algorithm.is_bucket();
            Ok(CounterState {
                key: counter.key_at(outcome.now),
                domain,
                descriptor,
                used: readable.then(|| counter.limit.capacity().saturating_sub_signed(outcome.left)),
                remaining: limit_is_known.then(|| outcome.left.max(0).unsigned_abs()),
                reset: readable.then(|| Duration::from_micros(outcome.reset)),
                limit: limit_is_known.then_some(counter.limit),
            })
        });
        states.collect()
    }

    /// The counter of this descriptor that has this key, if there is one.
    fn find_key(&self, rules: &Rules, domain: &Bytes, descriptor: &Descriptor, key: &Bytes) -> Option<Found> {
        let now = self.background.store.now();
        self.find(rules, domain, descriptor).ok()?.into_iter().find(|found| found.counter.key_at(now) == key)
    }

    fn recognise(&self, catalogue: &Catalogue<'_>, key: &Bytes) -> Option<Found> {
        let Some(Parsed { domain, entries, identity }) = self.global().keys().parse(key) else {
            return self.recognise_shared(catalogue, key);
        };
        let shown = entries.iter().map(|(key, part)| {
            let value = match part {
                Part::Value(value) | Part::Group(value) => value.clone(),
                Part::Hashed(hash) => [b"#", &hash[..]].concat().into(),
            };
            Entry { key: key.clone(), value }
        });
        let descriptor = Descriptor { entries: shown.collect(), ..Descriptor::default() };
        // A network's first address leads to its counter, so it is what an operator can ask for next.
        let mut by_address = descriptor.clone();
        for (entry, (_, part)) in by_address.entries.iter_mut().zip(&entries) {
            if let Part::Group(group) = part
                && let Ok(network) = String::from_utf8_lossy(group).parse::<IpNet>()
            {
                entry.value = network.addr().to_string().into();
            }
        }
        if let Some(found) = self.find_key(catalogue.rules, &domain, &by_address, key) {
            return Some(found);
        }

        // A pattern, a network or a hash is not a value that can be matched, so look for the one rule that fits.
        let stands_in = entries.iter().any(|(_, part)| !matches!(part, Part::Value(_)));
        let shape = (&domain[..], entries.iter().map(|(key, _)| &key[..]).collect());
        let fitting =
            stands_in.then(|| catalogue.shapes().get(&shape)).flatten().into_iter().flatten().filter(|rule| {
                rule.path.iter().zip(&entries).all(|(level, (_, part))| could_match(&level.selector, part))
            });
        let limits: Vec<_> = fitting.flat_map(|rule| &rule.limits).filter(|it| it.identity() == identity).collect();
        let known = limits.first().filter(|first| limits.iter().all(|limit| limit == *first));
        let limit = known.map(|&limit| limit.clone()).or_else(|| Limit::from_identity(&identity, MAX_LIMIT))?;
        let counter = Counter::new(key.clone(), limit);
        Some(Found { domain: domain.clone(), descriptor, counter, limit_is_known: known.is_some() })
    }

    /// The reference's keys cannot be taken apart without knowing the entries' keys, so each rule's are tried.
    fn recognise_shared(&self, catalogue: &Catalogue<'_>, key: &Bytes) -> Option<Found> {
        if !self.global().options.share_reference_counters {
            return None;
        }
        let text = key.strip_prefix(self.global().keys().prefix().as_bytes())?;
        let text = &text[..memchr::memrchr(b'_', text)?];
        catalogue.shapes().keys().find_map(|(domain, keys)| {
            let separator = |key: &[u8]| [b"_", key, b"_"].concat();
            let mut rest = text.strip_prefix(*domain)?;
            let mut entries = Vec::new();
            for (i, key) in keys.iter().enumerate() {
                rest = rest.strip_prefix(&separator(key)[..])?;
                let end = keys.get(i + 1).map_or(Some(rest.len()), |next| memchr::memmem::find(rest, &separator(next)));
                let value;
                (value, rest) = rest.split_at(end?);
                entries.push(Entry::new(key, value));
            }
            let descriptor = Descriptor { entries, ..Descriptor::default() };
            self.find_key(catalogue.rules, &Bytes::copy_from_slice(domain), &descriptor, key)
        })
    }
}

/// The rules by their domain and their entries' keys.
type Shapes<'r> = HashMap<(&'r [u8], Vec<&'r [u8]>), Vec<&'r Rule>>;

/// The rules, indexed only if a key turns up that needs it.
struct Catalogue<'r> {
    rules: &'r Rules,
    shapes: OnceLock<Shapes<'r>>,
}

impl<'r> Catalogue<'r> {
    fn new(rules: &'r Rules) -> Self {
        Self { rules, shapes: OnceLock::new() }
    }

    fn shapes(&self) -> &Shapes<'r> {
        self.shapes.get_or_init(|| {
            let mut shapes = Shapes::default();
            for rule in self.rules.all() {
                let keys = rule.path.iter().map(|level| level.key.as_bytes()).collect();
                shapes.entry((rule.domain.as_bytes(), keys)).or_default().push(rule);
            }
            shapes
        })
    }
}

fn could_match(selector: &Selector, part: &Part<Bytes>) -> bool {
    match (selector, part) {
        (Selector::Exact(exact), Part::Value(value)) => exact.as_bytes() == value,
        (Selector::Exact(_), _) => false,
        (Selector::Wildcard(pattern) | Selector::Regex(pattern), Part::Group(group)) => pattern.as_bytes() == group,
        _ => true,
    }
}
