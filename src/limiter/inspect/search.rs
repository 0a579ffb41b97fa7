//! Tells whether a counter is the one that an operator means, though its key may hold a hash, a pattern or a network,
//! and though the operator may have only a mask.

use std::net::IpAddr;

use bytes::Bytes;

use super::found::{Found, network, stand_in};
use crate::{
    call::{Descriptor, Entry},
    mask::{self, Fingerprint},
    rules::Rules,
    store::Part,
};

/// Which counters to list.
#[derive(Default)]
pub struct Filter {
    domain: Option<String>,
    name: Option<String>,
    /// In lower case, with its `%XX` read.
    text: String,
    /// The ways to read the text: as entries, or as one value under any key, with or without `%XX`.
    readings: Vec<Vec<Entry>>,
}

impl Filter {
    /// `contains` finds a descriptor that is shown with that text, in any letter case. It also finds the counter of a
    /// whole value or entry. A part of a secret finds nothing, or secrets could be guessed piece by piece.
    pub fn new(domain: Option<&str>, contains: &str) -> Self {
        let text = percent_encoding::percent_decode_str(contains).decode_utf8_lossy();
        let mut readings = vec![vec![Entry::new("", contains)], vec![Entry::new("", &*text)]];
        readings.extend(contains.parse::<Descriptor>().map(|descriptor| descriptor.entries));
        Self { domain: domain.map(String::from), name: None, text: text.to_lowercase(), readings }
    }

    /// Only the counters of limits with this name, if one is given.
    pub fn named(self, name: Option<&str>) -> Self {
        Self { name: name.map(String::from), ..self }
    }

    pub(super) fn passes(&self, found: &Found<'_>, rules: &Rules) -> bool {
        let has = |sought: &Entry| {
            let mut entries = found.descriptor.entries.iter().enumerate();
            entries.any(|(at, it)| {
                (sought.key.is_empty() || sought.key == it.key) && counts(found, at, &sought.value, rules)
            })
        };
        let is_shown = || {
            let shown = found.shown_descriptor().to_string();
            percent_encoding::percent_decode_str(&shown).decode_utf8_lossy().to_lowercase().contains(&self.text)
        };
        self.domain.as_ref().is_none_or(|domain| found.domain == domain)
            && self.name.as_deref().is_none_or(|name| found.counter.limit.name.as_deref() == Some(name))
            && (self.text.is_empty() || is_shown() || self.readings.iter().any(|entries| entries.iter().all(has)))
    }
}

/// Whether this is a counter of the descriptor.
pub fn is_of(found: &Found<'_>, asked: &Descriptor, rules: &Rules) -> bool {
    let pairs = || found.descriptor.entries.iter().zip(&asked.entries).enumerate();
    found.descriptor.entries.len() == asked.entries.len()
        && pairs().all(|(at, (own, asked))| own.key == asked.key && counts(found, at, &asked.value, rules))
}

/// Whether a value, or the one behind a mask, is counted by the counter's entry at this position.
fn counts(found: &Found<'_>, at: usize, value: &Bytes, rules: &Rules) -> bool {
    let (part, mask) = (&found.parts[at], Fingerprint::parse(value));
    stand_in(part) == value
        || match part {
            Part::Value(own) => mask.is_some_and(|mask| mask.is_of(own)),
            Part::Hashed(hash) => mask.unwrap_or_else(|| Fingerprint::of(value)).is_stored_as(hash),
            Part::Group(group) if let Some(network) = network(group) => {
                let address = str::from_utf8(value).ok().and_then(|text| text.parse::<IpAddr>().ok());
                address.is_some_and(|address| network.contains(&address.to_canonical()))
            }
            Part::Group(_) => {
                let mut entries = found.descriptor.entries.clone();
                entries[at].value = value.clone();
                let matched = rules.domain(&found.domain).and_then(|domain| domain.find(&entries));
                matched.zip(found.rule).is_some_and(|(matched, rule)| matched.rule.id == rule.id)
            }
        }
}

/// Whether some value is a mask or a `#hash`.
pub fn has_stand_in(descriptor: &Descriptor) -> bool {
    let stands_in = |value| Fingerprint::parse(value).is_some() || mask::stored_hash(value).is_some();
    descriptor.entries.iter().any(|entry| stands_in(&entry.value))
}

/// Replaces each mask that is of one of these values.
pub fn unmask<'v>(descriptor: &mut Descriptor, values: impl Iterator<Item = &'v [u8]> + Clone) {
    for entry in &mut descriptor.entries {
        let mask = Fingerprint::parse(&entry.value);
        if let Some(value) = mask.and_then(|mask| values.clone().find(|value| mask.is_of(value))) {
            entry.value = Bytes::copy_from_slice(value);
        }
    }
}

/// The descriptor with the values that the rules spell out in the place of their masks.
pub fn unmasked_by_rules(descriptor: &Descriptor, rules: &Rules) -> Descriptor {
    let mut unmasked = descriptor.clone();
    for (at, entry) in unmasked.entries.iter_mut().enumerate() {
        let Some(mask) = Fingerprint::parse(&entry.value) else { continue };
        let levels =
            rules.all().iter().filter_map(|rule| rule.path.get(at)).filter(|it| it.key.as_bytes() == entry.key);
        if let Some(value) = levels.filter_map(|level| level.selector.text()).find(|text| mask.is_of(text.as_bytes())) {
            entry.value = value.to_owned().into();
        }
    }
    unmasked
}
