//! A counter with what is known about it, and how that may be shown.

use std::time::Duration;

use bytes::Bytes;
use ipnet::IpNet;
use jiff::Timestamp;

use crate::{
    call::{Descriptor, Entry},
    limit::Limit,
    mask,
    rules::Rule,
    store::{Counter, Outcome, Part, escaped_value},
};

/// Its secrets are masked.
#[derive(Clone, Debug)]
pub struct CounterState {
    /// Bytes that are not printable ASCII are escaped as `redis-cli` reads them in quotes.
    pub key: String,
    pub domain: Bytes,
    /// In a list, a value is the pattern or the network's first address where values share the counter,
    /// and `#hash` where it is long.
    pub descriptor: Descriptor,
    /// The patterns and networks whose values all count here.
    pub shared_by: Vec<Entry>,
    /// The path of the descriptor's rule.
    pub rule: Option<String>,
    /// Absent for a listed counter that no rule accounts for, such as an override's.
    pub limit: Option<Limit>,
    /// The limit's name, which can be known where its size is not.
    pub name: Option<String>,
    /// Above the limit if the counter is overdrawn. Absent for a bucket whose limit is not known.
    pub used: Option<u64>,
    /// For `in_flight` and `reserve`: the places or reservations that await a closing call. They are not in `used`.
    pub held: Option<u64>,
    pub remaining: Option<u64>,
    /// The time until the counter is whole or, if nothing remains, until a call would pass.
    pub reset: Option<Duration>,
    /// Its start and end, if this is the record of a window that has ended.
    pub window: Option<(Timestamp, Timestamp)>,
    /// The time until its penalty ends, if one is running.
    pub penalty: Option<Duration>,
}

/// Its secrets are in clear.
#[derive(Clone)]
pub struct Found<'r> {
    /// The key in use now.
    pub key: Bytes,
    pub domain: Bytes,
    pub descriptor: Descriptor,
    /// What the key has for each entry's value.
    pub parts: Vec<Part<Bytes>>,
    pub rule: Option<&'r Rule>,
    pub counter: Counter,
    /// Otherwise the counter's limit has only the right algorithm and window.
    pub limit_is_known: bool,
}

impl Found<'_> {
    pub fn entries(&self) -> impl Iterator<Item = (&Entry, &Part<Bytes>)> {
        self.descriptor.entries.iter().zip(&self.parts)
    }

    /// The values and patterns that the key has in clear.
    pub fn values(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.parts.iter().filter_map(|part| match part {
            Part::Value(value) | Part::Group(value) => Some(&value[..]),
            Part::Hashed(_) => None,
        })
    }

    pub fn shown_descriptor(&self) -> Descriptor {
        let entries = self.entries().map(|(entry, part)| match entry.value == stand_in(part) {
            true => shown_part(&entry.key, part),
            false => mask::entry(entry),
        });
        Descriptor { entries: entries.collect(), ..Descriptor::default() }
    }

    pub fn shown_key(&self) -> String {
        let mut key = self.key.escape_ascii().to_string();
        for (entry, part) in self.entries() {
            let (clear, shown) = (stand_in(part), shown_part(&entry.key, part).value);
            if clear == shown {
                continue;
            }
            // Between its separators, as our own keys and as the reference's have it.
            let (ours, theirs) = (escaped_value(&clear).escape_ascii().to_string(), clear.escape_ascii().to_string());
            let shown = shown.escape_ascii();
            for (before, value, after) in
                [('=', &ours, ','), ('=', &ours, ':'), ('~', &ours, ','), ('~', &ours, ':'), ('_', &theirs, '_')]
            {
                key = key.replace(&format!("{before}{value}{after}"), &format!("{before}{shown}{after}"));
            }
        }
        key
    }

    pub fn state(&self, outcome: &Outcome) -> CounterState {
        let (limit, is_known) = (&self.counter.limit, self.limit_is_known);
        // A bucket's level depends on its rate.
        let readable = is_known || !limit.algorithm.is_bucket();
        let is_shared = |part: &Part<Bytes>| match part {
            Part::Group(date) if date.is_empty() => false,
            Part::Group(group) => network(group).is_none_or(|network| network.prefix_len() < network.max_prefix_len()),
            _ => false,
        };
        let shared = self.entries().filter(|(_, part)| is_shared(part));
        CounterState {
            key: self.shown_key(),
            domain: self.domain.clone(),
            descriptor: self.shown_descriptor(),
            shared_by: shared.map(|(entry, part)| shown_part(&entry.key, part)).collect(),
            rule: self.rule.map(Rule::path_text),
            name: limit.name.as_deref().map(String::from),
            limit: is_known.then(|| limit.clone()),
            used: readable.then(|| limit.capacity().saturating_sub_signed(outcome.left)),
            held: None,
            remaining: is_known.then(|| outcome.left.max(0).unsigned_abs()),
            reset: readable.then(|| Duration::from_micros(outcome.reset)),
            window: None,
            penalty: None,
        }
    }
}

/// The descriptor that a key's entries stand for.
pub fn descriptor_of(entries: &[(Bytes, Part<Bytes>)]) -> Descriptor {
    let entries = entries.iter().map(|(name, part)| match part {
        // A network's first address leads to its counter, so it is what an operator can ask for next.
        Part::Group(group) if let Some(network) = network(group) => Entry::new(name, network.addr().to_string()),
        part => Entry { key: name.clone(), value: stand_in(part) },
    });
    Descriptor { entries: entries.collect(), ..Descriptor::default() }
}

/// What takes the place of a value when only the key is known.
pub fn stand_in(part: &Part<Bytes>) -> Bytes {
    match part {
        Part::Value(value) | Part::Group(value) => value.clone(),
        Part::Hashed(hash) => [b"#", &hash[..]].concat().into(),
    }
}

pub fn network(group: &[u8]) -> Option<IpNet> {
    str::from_utf8(group).ok()?.parse().ok()
}

/// An entry of a key, with its secret masked.
pub fn shown_part(key: &[u8], part: &Part<Bytes>) -> Entry {
    let text = String::from_utf8_lossy;
    match part {
        Part::Value(value) => Entry::new(key, mask::value(key, value)),
        Part::Group(group) => Entry::new(key, mask::pattern(&text(key), &text(group)).as_bytes()),
        Part::Hashed(_) => Entry::new(key, stand_in(part)),
    }
}
