//! The stored format of keys: `PREFIX{tag}domain:key=value,key=value:identity`.
//!
//! Separators inside names and values are percent-encoded, so no two counters share a key. Everything here is read by
//! later releases, and must not change without a migration.

use bytes::Bytes;
use fred::util::redis_keyslot;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use sha2::{Digest, Sha256};

use crate::limit::{Limit, Micros, SECOND};

/// A longer value is replaced by its hash.
const MAX_VALUE: usize = 128;
/// Likewise all the entries together.
const MAX_ENTRIES: usize = 768;

const IN_VALUE: &AsciiSet = &CONTROLS.add(b'%').add(b',').add(b'{').add(b'}').add(b' ');
const IN_NAME: &AsciiSet = &IN_VALUE.add(b':').add(b'=').add(b'~').add(b'#');

pub const SLOTS: usize = 16_384;

/// What stands for an entry's value in a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part<T> {
    /// Written `key=value`.
    Value(T),
    /// A pattern or network that several values share, written `key~pattern`.
    Group(T),
    /// The hash of either, written `key#hash`.
    Hashed(T),
}

impl Part<Bytes> {
    pub fn as_slice(&self) -> Part<&[u8]> {
        match self {
            Self::Value(value) => Part::Value(value),
            Self::Group(group) => Part::Group(group),
            Self::Hashed(hash) => Part::Hashed(hash),
        }
    }
}

impl<T> Part<T> {
    fn marked(self) -> (u8, T) {
        match self {
            Self::Value(value) => (b'=', value),
            Self::Group(group) => (b'~', group),
            Self::Hashed(hash) => (b'#', hash),
        }
    }
}

/// A domain and entries: the start of the keys of one descriptor's counters.
#[derive(Debug, Default)]
pub struct Stem {
    text: Vec<u8>,
    entries_from: usize,
}

impl Stem {
    /// Starts again, keeping the buffer.
    pub fn restart(&mut self, domain: &[u8]) {
        self.text.clear();
        self.text.reserve(96);
        escape(domain, IN_NAME, &mut self.text);
        self.text.push(b':');
        self.entries_from = self.text.len();
    }

    pub fn push(&mut self, key: &[u8], part: Part<&[u8]>) {
        self.push_entry(key, part, false);
    }

    /// As [`Stem::push`], with a hash in the place of even a short value.
    pub fn push_secret(&mut self, key: &[u8], part: Part<&[u8]>) {
        self.push_entry(key, part, true);
    }

    fn push_entry(&mut self, key: &[u8], part: Part<&[u8]>, is_secret: bool) {
        let text = &mut self.text;
        if text.len() > self.entries_from {
            text.push(b',');
        }
        escape(key, IN_NAME, text);
        let (mark, value) = part.marked();
        if value.len() > MAX_VALUE || (is_secret && mark == b'~') {
            push_hash(Sha256::new().chain_update([mark]).chain_update(value), text);
        } else if is_secret && mark == b'=' {
            // With no mark, so that the value's fingerprint, or its hash in a rule, leads here.
            push_hash(Sha256::new().chain_update(value), text);
        } else {
            text.push(mark);
            escape(value, IN_VALUE, text);
        }
    }

    /// Call once, after the last entry.
    pub fn finish(&mut self) {
        if self.text.len() - self.entries_from > MAX_ENTRIES {
            let hash = Sha256::new().chain_update(&self.text[self.entries_from..]);
            self.text.truncate(self.entries_from);
            push_hash(hash, &mut self.text);
        }
    }
}

/// The key of an ended window's record: the counter's key, `+`, and the window's start and end in seconds.
pub fn record_key(counter: &[u8], (start, end): (Micros, Micros)) -> Bytes {
    [counter, format!("+{}-{}", start / SECOND, end / SECOND).as_bytes()].concat().into()
}

/// Takes a [`record_key`] apart.
pub fn parse_record_key(key: &Bytes) -> Option<(Bytes, (Micros, Micros))> {
    let plus = memchr::memrchr(b'+', key)?;
    let (start, end) = str::from_utf8(&key[plus + 1..]).ok()?.split_once('-')?;
    let time = |seconds: &str| seconds.parse::<u64>().ok().filter(|it| *it < 1 << 33).map(|it| it * SECOND);
    Some((key.slice(..plus), (time(start)?, time(end)?))).filter(|(_, (start, end))| start < end)
}

pub fn hashed(key: &[u8]) -> Bytes {
    let mut hash = Vec::new();
    push_hash(Sha256::new().chain_update(key), &mut hash);
    hash.into()
}

/// A value as a key has it, unless it is long.
pub fn escaped_value(value: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::new();
    escape(value, IN_VALUE, &mut escaped);
    escaped
}

fn escape(bytes: &[u8], set: &'static AsciiSet, out: &mut Vec<u8>) {
    percent_encode(bytes, set).for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}

/// Appends `#` and the first 160 bits in hex.
fn push_hash(hash: Sha256, out: &mut Vec<u8>) {
    out.push(b'#');
    let digits = hash.finalize().into_iter().take(20).flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend(digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]));
}

/// A key, taken apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parsed {
    pub domain: Bytes,
    pub entries: Vec<(Bytes, Part<Bytes>)>,
    /// As [`Limit::identity`] gives it.
    pub identity: Vec<u8>,
}

#[derive(Debug)]
pub struct KeySpace {
    prefix: String,
    /// For each tag, the prefix and the tag in its braces.
    heads: Vec<String>,
}

impl KeySpace {
    /// Divides Cluster's ring into equal arcs, and gives each the first number whose slot is in its middle eighth.
    pub fn new(prefix: &str, tags: u16) -> Self {
        let tags = usize::from(tags);
        let mut heads = vec![String::new(); tags];
        let mut missing = tags;
        for number in (0_u32..).map(|number| number.to_string()) {
            let sixteenth = usize::from(redis_keyslot(number.as_bytes())) * tags * 16 / SLOTS;
            let head = &mut heads[sixteenth / 16];
            if matches!(sixteenth % 16, 7 | 8) && head.is_empty() {
                *head = format!("{prefix}{{{number}}}");
                missing -= 1;
                if missing == 0 {
                    break;
                }
            }
        }
        Self { prefix: prefix.to_owned(), heads }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The start of the keys under each tag.
    pub(super) fn heads(&self) -> &[String] {
        &self.heads
    }

    /// The tag comes from the stem alone, so that all the limits of a descriptor are decided in one script.
    pub fn key(&self, stem: &Stem, limit: &Limit) -> Bytes {
        self.key_ending(stem, |key| limit.write_identity(key))
    }

    /// The key for something else that is kept about a descriptor. No limit's identity may be spelt like `name`.
    pub fn named_key(&self, stem: &Stem, name: &str) -> Bytes {
        self.key_ending(stem, |key| key.extend_from_slice(name.as_bytes()))
    }

    /// The key for something of Sluicegate's own, which belongs to no domain.
    pub fn own_key(&self, name: &str) -> Bytes {
        let head = &self.heads[usize::from(redis_keyslot(name.as_bytes())) % self.heads.len()];
        format!("{head}sluicegate-{name}").into()
    }

    fn key_ending(&self, stem: &Stem, end: impl FnOnce(&mut Vec<u8>)) -> Bytes {
        let head = &self.heads[usize::from(redis_keyslot(&stem.text)) % self.heads.len()];
        let mut key = Vec::with_capacity(head.len() + stem.text.len() + 8);
        key.extend_from_slice(head.as_bytes());
        key.extend_from_slice(&stem.text);
        key.push(b':');
        end(&mut key);
        key.into()
    }

    /// The reference's key, up to its window's start.
    pub fn reference_key<'a>(&self, domain: &'a [u8], entries: impl Iterator<Item = [&'a [u8]; 2]>) -> Bytes {
        let mut key = self.prefix.as_bytes().to_vec();
        for word in [domain].into_iter().chain(entries.flatten()) {
            key.extend_from_slice(word);
            key.push(b'_');
        }
        key.into()
    }

    /// One of our keys without its prefix and tag.
    pub fn bare<'k>(&self, key: &'k [u8]) -> Option<&'k str> {
        Some(str::from_utf8(key).ok()?.strip_prefix(&self.prefix)?.strip_prefix('{')?.split_once('}')?.1)
    }

    /// Takes one of our keys apart. Any other gives `None`.
    pub fn parse(&self, key: &[u8]) -> Option<Parsed> {
        Parsed::from_text(self.bare(key)?)
    }
}

impl Parsed {
    /// As [`KeySpace::bare`] has it, but a long value stays whole.
    pub fn text(&self) -> String {
        let entries = self.entries.iter().map(|(key, part)| {
            let (mark, value) = part.as_slice().marked();
            format!("{}{}{}", percent_encode(key, IN_NAME), char::from(mark), percent_encode(value, IN_VALUE))
        });
        let (domain, entries) = (percent_encode(&self.domain, IN_NAME), entries.collect::<Vec<_>>().join(","));
        format!("{domain}:{entries}:{}", String::from_utf8_lossy(&self.identity))
    }

    pub fn from_text(text: &str) -> Option<Self> {
        let (domain, rest) = text.split_once(':')?;
        let (entries, identity) = rest.rsplit_once(':')?;
        let decode = |text: &str| Bytes::from_iter(percent_decode(text.as_bytes()));
        let entries = entries.split_terminator(',').map(|entry| {
            let (key, rest) = entry.split_at(entry.find(['=', '~', '#'])?);
            let part = match rest.as_bytes()[0] {
                b'=' => Part::Value,
                b'~' => Part::Group,
                _ => Part::Hashed,
            };
            Some((decode(key), part(decode(&rest[1..]))))
        });
        Some(Self { domain: decode(domain), entries: entries.collect::<Option<_>>()?, identity: identity.into() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::limit::Unit;

    fn key(space: &KeySpace, domain: &[u8], entries: &[(&[u8], Part<&[u8]>)]) -> String {
        let mut stem = Stem::default();
        stem.restart(domain);
        entries.iter().for_each(|(key, part)| stem.push(key, part.clone()));
        stem.finish();
        String::from_utf8(space.key(&stem, &Limit::new(1, Unit::Hour.into())).into()).unwrap()
    }

    #[test]
    fn the_stored_format_does_not_change() {
        let space = KeySpace::new("rl:", 16);
        let user = |part| key(&space, b"api", &[(b"user", part), (b"ip", Part::Value(b"::1"))]);
        assert_eq!(
            space.heads().concat().replace("rl:", ""),
            "{18}{3}{65}{223}{19}{2}{64}{222}{265}{23}{218}{49}{264}{22}{219}{48}"
        );
        assert_eq!(user(Part::Value(b"a,b")), "rl:{22}api:user=a%2Cb,ip=::1:f1h");
        assert_eq!(user(Part::Group(b"a*")), "rl:{65}api:user~a*,ip=::1:f1h");
        assert_eq!(
            user(Part::Value(&[b'x'; 129])),
            "rl:{3}api:user#96c44a33f368b7fe4ef39c96adef1b68422fd0e6,ip=::1:f1h"
        );
        assert_eq!(
            key(&space, b"api", &[(&[b'k'; 800], Part::Value(b""))]),
            "rl:{65}api:#5e6b6a156929fbe0a754d6a87d19c26d0389d4b1:f1h"
        );
    }

    #[test]
    fn tags_are_dealt_evenly_to_any_number_of_primaries() {
        for tags in [1, 16, 48, 1_024] {
            let space = KeySpace::new("", tags);
            for primaries in 1..=16 {
                let mut shares = vec![0; primaries];
                for head in space.heads() {
                    shares[usize::from(redis_keyslot(head.as_bytes())) * primaries / SLOTS] += 1;
                }
                let fair = usize::from(tags) / primaries;
                assert!(shares.iter().all(|share| (fair..=fair + 1).contains(share)), "{tags} tags: {shares:?}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// What can be read back cannot collide.
        #[test]
        fn a_key_gives_back_its_parts(
            domain in "[a:=,{}%~#_é]{1,4}",
            entries in prop::collection::vec(("[a:=,{}%~#_ ]{0,4}", "[a:=,{}%~#_\n2C]{0,6}", any::<bool>()), 0..4),
        ) {
            let space = KeySpace::new("p", 16);
            fn part<T>(value: T, group: bool) -> Part<T> {
                if group { Part::Group(value) } else { Part::Value(value) }
            }
            let borrowed: Vec<_> = entries.iter().map(|(k, v, group)| (k.as_bytes(), part(v.as_bytes(), *group))).collect();
            let parsed = space.parse(key(&space, domain.as_bytes(), &borrowed).as_bytes());
            let entries = entries.iter().cloned().map(|(k, v, group)| (k.into(), part(v.into(), group))).collect();
            prop_assert_eq!(parsed, Some(Parsed { domain: domain.into(), entries, identity: b"f1h".into() }));
        }
    }
}
