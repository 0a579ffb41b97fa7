//! Between a store's keys and portable names. Both ways go by the rules in force, so a value that has become
//! `sensitive` is hashed on the way, and a counter finds the format that its rule now has.

use bytes::Bytes;

use super::{
    ended::Record,
    finder::Finder,
    found::{Found, descriptor_of},
    portable::{Kind, Name},
};
use crate::{
    limit::{Micros, Unit},
    store::{Counter, Format, Parsed, Part, Stem},
};

impl<'r> Finder<'r> {
    /// The name of what a key holds, and its counter. `None` if it is nothing that moves.
    pub fn name_of(&self, key: &Bytes) -> Option<(Name, Found<'r>)> {
        match self.keys.bare(key) {
            Some(text) => {
                let name = Name::parse(text)?;
                let found = self.of_key(&key.slice(..key.len().checked_sub(name.kind.ending().len())?))?;
                Some((self.concealed(name, found.limit_is_known), found))
            }
            None if let Some(Record { of, window: (start, end) }) = Record::of_key(self, key) => {
                Some((name_of_shared(&of, if end > self.now { Kind::Counter } else { Kind::Record(start, end) })?, of))
            }
            None => {
                // A penalty or a notice follows a key that lacks its window's start.
                let (counter, ending) = key.split_at(memchr::memrchr(b':', key)?);
                let (kind, found) =
                    (Kind::after_colon(str::from_utf8(&ending[1..]).ok()?)?, self.of_shared_counter(counter)?);
                Some((name_of_shared(&found, kind)?, found))
            }
        }
    }

    /// The name of the counter that an adjustment has by its key without prefix and tag.
    pub fn name_of_bare(&self, bare: &[u8]) -> Option<Name> {
        match self.of_shared_counter(&[self.keys.prefix().as_bytes(), bare].concat()) {
            Some(found) => name_of_shared(&found, Kind::Counter),
            None => Name::parse(str::from_utf8(bare).ok()?).map(|name| self.concealed_here(name)),
        }
    }

    /// The counter that has this name here.
    pub fn place(&self, name: &Name) -> Option<Found<'r>> {
        let Parsed { domain, entries, identity } = &self.concealed_here(name.clone()).counter;
        let is_its = |found: &Found<'_>| {
            matches!(found.counter.format, Format::Reference { .. })
                && found.counter.limit.identity() == *identity
                && found.parts.iter().eq(entries.iter().map(|(_, part)| part))
        };
        let shared = self.options.share_reference_counters.then(|| self.of_descriptor(domain, &descriptor_of(entries)));
        let native = || self.of_key(&self.key(domain, entries, identity, |_| false));
        shared.and_then(|all| all.ok()?.into_iter().find(is_its)).or_else(native)
    }

    fn of_shared_counter(&self, key: &[u8]) -> Option<Found<'r>> {
        self.of_reference_key(&[key, b"0"].concat().into(), 0)
    }

    fn concealed_here(&self, name: Name) -> Name {
        let Parsed { domain, entries, identity } = &name.counter;
        let is_known =
            || self.of_key(&self.key(domain, entries, identity, |_| false)).is_some_and(|it| it.limit_is_known);
        if self.may_hold_secret(&name) { self.concealed(name.clone(), is_known()) } else { name }
    }

    fn may_hold_secret(&self, Name { counter, .. }: &Name) -> bool {
        let domain = self.rules.domain(&counter.domain);
        let mut clear = counter.entries.iter().filter(|(_, part)| !matches!(part, Part::Hashed(_)));
        clear.any(|(key, _)| domain.is_some_and(|domain| domain.is_sensitive(key)))
    }

    /// With a hash for each sensitive value. `is_known` says that some rule counts under the name as it is.
    fn concealed(&self, name: Name, is_known: bool) -> Name {
        let Parsed { domain, entries, identity } = &name.counter;
        let Some(rules) = self.rules.domain(domain).filter(|_| !is_known && self.may_hold_secret(&name)) else {
            return name;
        };
        let matched = rules.find(&descriptor_of(entries).entries);
        let is_secret = |at: usize| match (&matched, &entries[at]) {
            // It stands for the date of `window_from`.
            (_, (_, Part::Group(group))) if group.is_empty() => false,
            (Some(matched), _) => matched.rule.secrets.contains(at),
            (None, (key, _)) => rules.is_sensitive(key),
        };
        let counter = self.keys.parse(&self.key(domain, entries, identity, is_secret)).expect("one of our keys");
        Name { counter, ..name }
    }

    fn key(
        &self,
        domain: &[u8],
        entries: &[(Bytes, Part<Bytes>)],
        identity: &[u8],
        is_secret: impl Fn(usize) -> bool,
    ) -> Bytes {
        let mut stem = Stem::default();
        stem.restart(domain);
        for (at, (key, part)) in entries.iter().enumerate() {
            (if is_secret(at) { Stem::push_secret } else { Stem::push })(&mut stem, key, part.as_slice());
        }
        stem.finish();
        self.keys.named_key(&stem, &String::from_utf8_lossy(identity))
    }
}

/// For a counter in the reference's format. Its long values stay whole, since its key has them so.
fn name_of_shared(found: &Found<'_>, kind: Kind) -> Option<Name> {
    let entries = found.entries().map(|(entry, part)| (entry.key.clone(), part.clone())).collect();
    Name::new(Parsed { domain: found.domain.clone(), entries, identity: found.counter.limit.identity() }, kind)
}

/// Something that is kept about a counter, under its very key, for an op that reads or merges its numbers.
pub fn stored(counter: &Counter, kind: &Kind, now: Micros) -> Counter {
    let key = [&counter.key[..], kind.ending().as_bytes()].concat().into();
    match *kind {
        Kind::Counter => Counter { key: counter.key_at(now), ..counter.clone() },
        Kind::Record(start, end) => {
            let own = counter.bounds(start);
            match counter.format != Format::Native && (own.start, own.end) == (start, end) {
                true => Counter { key: counter.key_at(start), ..counter.clone() },
                false => Counter::new(key, counter.limit.clone()),
            }
        }
        // The window says which Redis has it.
        Kind::Penalty => Counter::marks(key, counter.limit.window.clone()),
        Kind::Notice(_) => Counter::marks(key, Unit::Hour.into()),
    }
}
