//! The descriptors that are refused most often, in bounded memory.
//!
//! This is the summary of Misra and Gries: when the table is full, a newcomer takes a vote from everyone, and those
//! left with none go. A key with more than one in [`CAPACITY`] of the refusals is never lost.

use std::{
    hash::BuildHasher,
    sync::LazyLock,
    time::{Duration, Instant},
};

use bytes::Bytes;
use foldhash::{HashMap, quality::RandomState};

use crate::{
    call::{Descriptor, Entry},
    mask,
    rules::Rule,
};

const CAPACITY: usize = 512;

/// The most bytes kept of one descriptor, counting each entry's own size.
const MAX_KEY_BYTES: usize = 2_048;

/// A key that has not been refused for this long is dropped.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// The same for every worker, so that their tables can be merged.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

#[derive(Clone, Debug)]
pub struct RefusedKey {
    pub domain: Bytes,
    /// Its entries and its override. The entries are the caller's bytes, with secrets masked.
    pub descriptor: Descriptor,
    /// The path of its rule.
    pub rule: Option<String>,
    /// The descriptor was too long to keep whole, and a value has `...` in its middle.
    pub truncated: bool,
    /// Refusals since the key entered the table, so never more than the truth.
    pub refusals: u64,
    /// When its last refusal was collected. Like `rule`, it is set by [`MostRefused::absorb`], to spare the workers.
    pub seen: Option<Instant>,
}

#[derive(Default)]
pub struct MostRefused(HashMap<u64, Candidate>);

struct Candidate {
    key: RefusedKey,
    votes: u64,
    rule: Option<usize>,
}

impl MostRefused {
    pub fn count(&mut self, domain: &[u8], descriptor: &Descriptor, rule: Option<usize>) {
        let hash = HASHER.hash_one((domain, &descriptor.entries, descriptor.limit));
        if let Some(candidate) = self.0.get_mut(&hash) {
            candidate.votes += 1;
            candidate.key.refusals += 1;
        } else if self.0.len() < CAPACITY {
            self.0.insert(hash, Candidate { key: RefusedKey::first(domain, descriptor), votes: 1, rule });
        } else {
            self.take_votes(1);
        }
    }

    pub fn absorb(&mut self, other: Self, rules: &[Rule], now: Instant) {
        for (hash, newcomer) in other.0 {
            let (votes, refusals) = (newcomer.votes, newcomer.key.refusals);
            let rule = newcomer.rule.map(|id| rules[id].path_text());
            let known = self.0.entry(hash).and_modify(|known| {
                known.votes += votes;
                known.key.refusals += refusals;
            });
            let key = &mut known.or_insert(newcomer).key;
            (key.rule, key.seen) = (rule, Some(now));
        }
        if self.0.len() > CAPACITY {
            let mut votes: Vec<u64> = self.0.values().map(|candidate| candidate.votes).collect();
            self.take_votes(*votes.select_nth_unstable_by(CAPACITY, |a, b| b.cmp(a)).1);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.0.retain(|_, candidate| candidate.key.seen.is_none_or(|seen| now - seen < FORGET_AFTER));
    }

    /// The worst first.
    pub fn ranked(&self) -> Vec<RefusedKey> {
        let mut keys: Vec<_> = self.0.values().map(|candidate| candidate.key.clone()).collect();
        keys.sort_by_key(|key| std::cmp::Reverse(key.refusals));
        keys
    }

    fn take_votes(&mut self, votes: u64) {
        self.0.retain(|_, candidate| {
            candidate.votes = candidate.votes.saturating_sub(votes);
            candidate.votes > 0
        });
    }
}

impl RefusedKey {
    /// Copies the text, since a slice of it would keep the caller's whole message alive.
    fn first(domain: &[u8], descriptor: &Descriptor) -> Self {
        let (mut entries, mut room, mut truncated) = (Vec::new(), MAX_KEY_BYTES, false);
        for Entry { key, value } in &descriptor.entries {
            let Some(left) = room.checked_sub(size_of::<Entry>() + key.len()) else {
                truncated = true;
                break;
            };
            let value = mask::value(key, value);
            let ends = || [&value[..left / 2], b"...", &value[value.len() - left / 2..]].concat();
            entries.push(if value.len() <= left { Entry::new(key, &value) } else { Entry::new(key, ends()) });
            truncated |= left < value.len();
            room = left.saturating_sub(value.len());
        }
        let descriptor = Descriptor { entries, limit: descriptor.limit, ..Descriptor::default() };
        Self { domain: Bytes::copy_from_slice(domain), descriptor, rule: None, truncated, refusals: 1, seen: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: impl AsRef<[u8]>) -> Descriptor {
        Descriptor { entries: vec![Entry::new("user", name)], ..Descriptor::default() }
    }

    #[test]
    fn an_abuser_stands_out_from_a_flood_of_new_keys_until_it_stops() {
        let (mut all, now) = (MostRefused::default(), Instant::now());
        for round in 0..4 {
            let mut worker = MostRefused::default();
            for i in 0..10_000 {
                worker.count(b"api", &user(if i % 50 == 0 { "abuser".into() } else { format!("{round}-{i}") }), None);
                assert!(worker.0.len() <= CAPACITY);
            }
            all.absorb(worker, &[], now);
            assert!(all.0.len() <= CAPACITY);
        }
        let worst = &all.ranked()[0];
        assert_eq!((&worst.descriptor, worst.refusals), (&user("abuser"), 800));
        all.expire(now + FORGET_AFTER);
        assert!(all.ranked().is_empty());
    }

    #[test]
    fn a_long_key_is_cut_and_says_so() {
        let key = RefusedKey::first(b"api", &user("x".repeat(100_000) + "end"));
        assert!(key.descriptor.entries[0].value.ends_with(b"xend"));
        assert!(key.truncated && key.descriptor.entries[0].value.len() < MAX_KEY_BYTES);
        assert!(!RefusedKey::first(b"api", &user("x")).truncated);
    }
}
