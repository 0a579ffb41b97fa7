//! Which key a descriptor's limit is counted under.

use crate::{
    call::Descriptor,
    limit::{Algorithm, Limit, Unit},
    rules::{Counted, Domain, Match},
    store::{self, Counter, Format, KeySpace, Part, Stem},
};

/// The reference's keys are as long as a caller makes them. One above this is replaced by its hash.
const MAX_REFERENCE_KEY: usize = 8_192;

/// What a descriptor's counters are named after.
#[derive(Clone, Copy)]
pub struct Naming<'a, 'r> {
    pub keys: &'a KeySpace,
    pub domain: &'a [u8],
    pub rules: &'a Domain,
    pub descriptor: &'a Descriptor,
    pub found: Option<&'a Match<'r>>,
    /// As in the reference, an override is counted for each value even where its rule shares a threshold.
    pub for_override: bool,
}

impl<'r> Naming<'_, 'r> {
    fn counted(&self, entry: usize) -> Counted<'r> {
        match self.found.map(|found| found.counted[entry]) {
            Some(Counted::Pattern(_)) if self.for_override => Counted::Value,
            counted => counted.unwrap_or(Counted::Value),
        }
    }

    /// An override needs no rule, and is then as careful as any rule of its domain.
    fn is_secret(&self, entry: usize) -> bool {
        match self.found {
            Some(found) => found.rule.secrets.contains(entry),
            None => self.rules.is_sensitive(&self.descriptor.entries[entry].key),
        }
    }

    pub fn write(&self, stem: &mut Stem) {
        self.write_entries(stem, 0..self.descriptor.entries.len());
    }

    /// The stem of a limit with `count_by`: only the entries with these keys, in this order.
    pub fn stem_by(&self, keys: &[Box<str>]) -> Stem {
        let (mut stem, entries) = (Stem::default(), &self.descriptor.entries);
        let with_key = |key| (0..entries.len()).filter(move |&i| entries[i].key == str::as_bytes(key));
        self.write_entries(&mut stem, keys.iter().map(|key| &**key).flat_map(with_key));
        stem
    }

    fn write_entries(&self, stem: &mut Stem, positions: impl Iterator<Item = usize>) {
        stem.restart(self.domain);
        for i in positions {
            let entry = &self.descriptor.entries[i];
            let push = if self.is_secret(i) { Stem::push_secret } else { Stem::push };
            match self.counted(i) {
                Counted::Value => push(stem, &entry.key, Part::Value(&entry.value)),
                Counted::Pattern(pattern) => push(stem, &entry.key, Part::Group(pattern.as_bytes())),
                Counted::Date => stem.push(&entry.key, Part::Group(b"")),
                Counted::Network(network) => push(stem, &entry.key, Part::Group(network.to_string().as_bytes())),
            }
        }
        stem.finish();
    }

    /// The limit with this descriptor's own windows. An entry that is no date leaves the calendar's: an error would let
    /// the request through.
    pub fn dated(&self, limit: &Limit) -> Limit {
        let window = limit.window_from.as_ref().and_then(|key| {
            let entry = self.descriptor.entries.iter().find(|entry| entry.key == key.as_bytes())?;
            limit.window.counted_from(&entry.value)
        });
        window.map_or_else(|| limit.clone(), |window| Limit { window, ..limit.clone() })
    }

    /// Whether the reference can count this limit, and its window is long enough to be worth carrying over.
    pub fn fits_reference(&self, limit: &Limit) -> bool {
        let window = &limit.window;
        limit.algorithm == Algorithm::FixedWindow
            && limit.reserve == 0
            && limit.count_by.is_none()
            && window.unit() >= Unit::Day
            && window.multiplier() == 1
            && window.zone().is_none()
            && !(0..self.descriptor.entries.len())
                .any(|i| self.is_secret(i) || matches!(self.counted(i), Counted::Network(_) | Counted::Date))
    }

    /// The counter in the reference's format. If its key is too long: one under a short key, and then that one.
    pub fn reference_counter(&self, limit: &Limit, calendar_months: bool) -> (Counter, Option<Counter>) {
        let entries = self.descriptor.entries.iter().enumerate().map(|(i, entry)| match self.counted(i) {
            Counted::Pattern(pattern) => [&entry.key[..], pattern.as_bytes()],
            _ => [&entry.key[..], &entry.value[..]],
        });
        let format = Format::Reference { by_calendar: calendar_months && limit.window.unit() == Unit::Month };
        let counter = |key| Counter { key, limit: limit.clone(), format };
        let key = self.keys.reference_key(self.domain, entries);
        if key.len() <= MAX_REFERENCE_KEY {
            return (counter(key), None);
        }
        (counter(self.keys.reference_key(&store::hashed(&key), [].into_iter())), Some(counter(key)))
    }
}
