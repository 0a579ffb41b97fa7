//! From a descriptor to its counters, and from a key back to its descriptor and rule. It asks no store.

use std::sync::OnceLock;

use bytes::Bytes;
use foldhash::HashMap;

use super::found::{Found, descriptor_of};
use crate::{
    call::{Call, Descriptor, Entry},
    limit::{Limit, MAX_LIMIT, Micros},
    limiter::{
        answer::Error,
        options::Options,
        plan::{Check, Plan},
    },
    mask,
    rules::{Level, Rule, Rules, Selector},
    store::{Counter, KeySpace, Parsed, Part},
};

/// The rules by their domain and their entries' keys.
type Shapes<'r> = HashMap<(&'r [u8], Vec<&'r [u8]>), Vec<&'r Rule>>;

pub struct Finder<'r> {
    pub rules: &'r Rules,
    pub options: &'r Options,
    pub keys: &'r KeySpace,
    pub now: Micros,
    /// Made only if a key turns up that needs it.
    shapes: OnceLock<Shapes<'r>>,
    /// Likewise, by the keys of a limit's `count_by`.
    counted_by: OnceLock<Shapes<'r>>,
}

impl<'r> Finder<'r> {
    pub fn new(rules: &'r Rules, options: &'r Options, keys: &'r KeySpace, now: Micros) -> Self {
        Self { rules, options, keys, now, shapes: OnceLock::new(), counted_by: OnceLock::new() }
    }

    /// For each descriptor of a call, the counters that it would touch. Replaced and lifted limits have none.
    pub fn of_call(&self, call: &Call) -> Result<Vec<Vec<Found<'r>>>, Error> {
        let mut plan = Plan::default();
        plan.resolve(call, self.rules, self.options, self.keys)?;
        let mut all = vec![Vec::new(); call.descriptors.len()];
        for Check { op, descriptor: at, .. } in plan.checks.into_iter().filter(Check::is_limit) {
            let (descriptor, key) = (call.descriptors[at].clone(), op.counter.key_at(self.now));
            let rule = plan.statuses[at].rule.map(|id| &self.rules.all()[id]);
            let (domain, parts) = (call.domain.clone(), self.parts(&key, &descriptor, rule));
            all[at].push(Found { key, domain, descriptor, parts, rule, counter: op.counter, limit_is_known: true });
        }
        Ok(all)
    }

    pub fn of_descriptor(&self, domain: &Bytes, descriptor: &Descriptor) -> Result<Vec<Found<'r>>, Error> {
        let call = Call { domain: domain.clone(), descriptors: vec![descriptor.clone()], hits_addend: 0 };
        Ok(self.of_call(&call)?.concat())
    }

    /// `None` if it is not a counter's key.
    pub fn of_key(&self, key: &Bytes) -> Option<Found<'r>> {
        let Some(Parsed { domain, entries, identity }) = self.keys.parse(key) else {
            return self.of_reference_key(key, self.now);
        };
        let descriptor = descriptor_of(&entries);
        let (names, parts): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
        if let Some(found) = self.with_key(&domain, &descriptor, key, self.now) {
            return Some(found);
        }

        // A pattern or a hash is not a value that can be matched, so look for the rules that fit.
        let stands_in = parts.iter().any(|part| !matches!(part, Part::Value(_)));
        let shape = (&domain[..], names.iter().map(|name| &name[..]).collect());
        let alike = stands_in.then(|| self.shapes().get(&shape)).flatten().into_iter().flatten();
        let fitting = alike.filter(|rule| rule.path.iter().zip(&parts).all(|(level, part)| could_match(level, part)));
        // An exact value wins over its siblings.
        let exactness = |rule: &Rule| rule.path.iter().filter(|it| matches!(it.selector, Selector::Exact(_))).count();
        let most = fitting.clone().map(|rule| exactness(rule)).max();
        let fitting = fitting.filter(|rule| Some(exactness(rule)) == most);
        let limits = fitting.flat_map(|&rule| rule.limits.iter().map(move |limit| (rule, limit)));
        let limits = limits.filter(|(_, limit)| limit.count_by.is_none()).chain(self.sharing(&shape, &parts));
        let limits: Vec<_> = limits.filter(|(_, limit)| limit.identity() == identity).collect();
        let known = limits.first().filter(|(_, first)| limits.iter().all(|(_, limit)| limit == first));
        let limit = known.map(|&(_, limit)| limit.clone()).or_else(|| {
            // Plans that share a counter differ in size, but a report still goes by their name.
            let name = limits.first().and_then(|(_, first)| first.name.clone());
            let name = name.filter(|name| limits.iter().all(|(_, limit)| limit.name.as_ref() == Some(name)));
            let mut like = Limit { name, ..Limit::from_identity(&identity, MAX_LIMIT)? };
            for (_, limit) in &limits {
                like.retain = like.retain.max(limit.retain);
                if limit.reserve > 0 {
                    like.timeout = if like.reserve > 0 { like.timeout.max(limit.timeout) } else { limit.timeout };
                    like.reserve = like.reserve.max(limit.reserve);
                }
            }
            Some(like)
        })?;
        let rule = limits.first().filter(|_| limits.len() == 1).map(|(rule, _)| &self.rules.all()[rule.id]);
        let (counter, limit_is_known) = (Counter::new(key.clone(), limit), known.is_some());
        Some(Found { key: key.clone(), domain: domain.clone(), descriptor, parts, rule, counter, limit_is_known })
    }

    /// The counters of the same descriptor under its rule's other limits.
    pub fn other_limits(&self, found: &Found<'r>) -> Vec<Found<'r>> {
        let mut all = self.of_descriptor(&found.domain, &found.descriptor).unwrap_or_default();
        if all.iter().all(|other| other.key != found.key) {
            // The descriptor is not known, but its keys differ only in their ends.
            let stem = found.key.strip_suffix(&found.counter.limit.identity()[..]);
            let limits = found.rule.into_iter().flat_map(|rule| &rule.limits);
            all = limits.filter_map(|limit| self.of_key(&[stem?, &limit.identity()].concat().into())).collect();
        }
        all.retain(|other| other.key != found.key);
        all
    }

    /// The counter of this descriptor that has this key at some time, if there is one.
    fn with_key(&self, domain: &Bytes, descriptor: &Descriptor, key: &Bytes, at: Micros) -> Option<Found<'r>> {
        self.of_descriptor(domain, descriptor).ok()?.into_iter().find(|found| found.counter.key_at(at) == key)
    }

    /// The reference's keys cannot be taken apart without knowing the entries' keys, so each rule's are tried.
    pub fn of_reference_key(&self, key: &Bytes, at: Micros) -> Option<Found<'r>> {
        if !self.options.share_reference_counters {
            return None;
        }
        let text = key.strip_prefix(self.keys.prefix().as_bytes())?;
        let text = &text[..memchr::memrchr(b'_', text)?];
        let readings = self.shapes().keys().filter_map(|(domain, keys)| {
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
            self.with_key(&Bytes::copy_from_slice(domain), &Descriptor { entries, ..Descriptor::default() }, key, at)
        });
        // `user_ann_token_T` is also the key of a user `ann_token_T`. That reading would show the token.
        readings.max_by_key(|found| {
            let secrets = found.descriptor.entries.iter().filter(|it| mask::is_secret(&it.key, &it.value));
            (secrets.map(|entry| entry.value.len()).sum::<usize>(), found.parts.len())
        })
    }

    /// What a key that was made for this descriptor has for each of its entries.
    fn parts(&self, key: &[u8], descriptor: &Descriptor, rule: Option<&Rule>) -> Vec<Part<Bytes>> {
        if let Some(parsed) = self.keys.parse(key).filter(|parsed| parsed.entries.len() == descriptor.entries.len()) {
            return parsed.entries.into_iter().map(|(_, part)| part).collect();
        }
        let pattern = |at: usize| {
            let level = rule?.path.get(at).filter(|level| level.share_threshold && descriptor.limit.is_none())?;
            Some(Part::Group(Bytes::copy_from_slice(level.selector.text()?.as_bytes())))
        };
        let entries = descriptor.entries.iter().enumerate();
        entries.map(|(at, entry)| pattern(at).unwrap_or_else(|| Part::Value(entry.value.clone()))).collect()
    }

    /// The limits whose `count_by` could have made a key with this domain, these keys and these parts.
    fn sharing(&self, shape: &(&[u8], Vec<&[u8]>), parts: &[Part<Bytes>]) -> Vec<(&'r Rule, &'r Limit)> {
        let keys_of =
            |limit: &'r Limit| Some(Vec::from_iter(limit.count_by.as_ref()?.iter().map(|key| key.as_bytes())));
        let all = self.counted_by.get_or_init(|| {
            let mut shapes = Shapes::default();
            for rule in self.rules.all() {
                for keys in rule.limits.iter().filter_map(keys_of) {
                    let rules = shapes.entry((rule.domain.as_bytes(), keys)).or_default();
                    rules.extend(rules.last().is_none_or(|last| last.id != rule.id).then_some(rule));
                }
            }
            shapes
        });
        let fits = |rule: &&Rule| {
            let has =
                |(key, part)| rule.path.iter().any(|level| level.key.as_bytes() == key && could_match(level, part));
            shape.1.iter().copied().zip(parts).all(has)
        };
        let rules = all.get(shape).into_iter().flatten().map(|rule| &self.rules.all()[rule.id]).filter(fits);
        let limits = rules.flat_map(|rule| rule.limits.iter().map(move |limit| (rule, limit)));
        limits.filter(|(_, limit)| keys_of(limit).is_some_and(|keys| keys == shape.1)).collect()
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

fn could_match(level: &Level, part: &Part<Bytes>) -> bool {
    match (&level.selector, part) {
        (_, Part::Hashed(hash)) if let Some(fingerprint) = &level.fingerprint => fingerprint.is_stored_as(hash),
        (_, Part::Value(_) | Part::Group(_)) if level.sensitive => false,
        (Selector::Exact(exact), Part::Value(value)) => exact.as_bytes() == value,
        (Selector::Exact(_), _) => false,
        (Selector::Wildcard(pattern) | Selector::Regex(pattern) | Selector::CidrFile(pattern), Part::Group(group)) => {
            pattern.as_bytes() == group
        }
        _ => true,
    }
}
