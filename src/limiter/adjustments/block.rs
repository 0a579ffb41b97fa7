//! Which descriptors a block refuses: those of its domain that have all of its entries, in any order.

use std::{borrow::Cow, net::IpAddr};

use ipnet::IpNet;

use crate::{
    call::{Descriptor, Entry},
    mask::{self, digest},
    rules::address,
};

const MAX_ENTRIES: usize = 16;

#[derive(Debug)]
pub struct Block {
    pub domain: Box<[u8]>,
    pub entries: Box<[(Box<[u8]>, Value<'static>)]>,
}

/// An entry's value, read in some [`Form`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Value<'v> {
    Text(Cow<'v, [u8]>),
    /// The first 64 bits of a secret's SHA-256, which are what its fingerprint shows.
    Digest(u64),
    /// Likewise of the `#hash` that a list of counters shows.
    StoredHash(u64),
    /// An address alone is a network too, so it matches however a proxy spells it.
    Network(IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Text,
    Digest,
    StoredHash,
    Network { is_v6: bool, prefix: u8 },
}

impl Form {
    /// `address` is the value as an address, which several forms may need.
    pub fn read(self, value: &[u8], address: impl FnOnce() -> Option<IpAddr>) -> Option<Value<'_>> {
        Some(match self {
            Self::Text => Value::Text(value.into()),
            Self::Digest => Value::Digest(written_digest(value).unwrap_or_else(|| digest(value))),
            Self::StoredHash => Value::StoredHash(mask::Fingerprint::of(value).in_keys()),
            Self::Network { is_v6, prefix } => {
                Value::Network(IpNet::new(address().filter(|it| it.is_ipv6() == is_v6)?, prefix).ok()?.trunc())
            }
        })
    }
}

impl Value<'_> {
    fn of_block(value: &[u8]) -> Value<'static> {
        match (written_digest(value), network(value)) {
            (Some(digest), _) => Value::Digest(digest),
            (_, Some(network)) => Value::Network(network.trunc()),
            _ => mask::stored_hash(value).map_or_else(|| Value::Text(value.to_vec().into()), Value::StoredHash),
        }
    }

    pub fn form(&self) -> Form {
        match self {
            Self::Text(_) => Form::Text,
            Self::Digest(_) => Form::Digest,
            Self::StoredHash(_) => Form::StoredHash,
            Self::Network(network) => Form::Network { is_v6: network.addr().is_ipv6(), prefix: network.prefix_len() },
        }
    }
}

impl Block {
    pub fn read(domain: &str, descriptor: &str) -> Result<Self, String> {
        let entries = descriptor.parse::<Descriptor>()?.entries;
        if entries.len() > MAX_ENTRIES {
            return Err(format!("a block has at most {MAX_ENTRIES} entries"));
        }
        let is_mistyped = |entry: &&Entry| {
            let parts = str::from_utf8(&entry.value).ok().and_then(|text| text.split_once('/'));
            network(&entry.value).is_none()
                && parts.is_some_and(|(start, bits)| start.parse::<IpAddr>().is_ok() && bits.parse::<u32>().is_ok())
        };
        if let Some(Entry { value, .. }) = entries.iter().find(is_mistyped) {
            return Err(format!("{} is not a network such as 192.0.2.0/24", value.escape_ascii()));
        }
        let entries = entries.iter().map(|entry| (entry.key[..].into(), Value::of_block(&entry.value)));
        Ok(Self { domain: domain.as_bytes().into(), entries: entries.collect() })
    }

    pub fn refuses(&self, domain: &[u8], entries: &[Entry]) -> bool {
        let has = |(key, value): &(Box<[u8]>, Value<'_>)| {
            let mut values = entries.iter().filter(|entry| entry.key[..] == key[..]).map(|entry| &entry.value);
            values.any(|given| value.form().read(given, || address::parse(given)).as_ref() == Some(value))
        };
        *self.domain == *domain && self.entries.iter().all(has)
    }

    /// The same in any order of the entries, and for a value and its fingerprint. Part of the stored format.
    pub fn identity(&self) -> Vec<u8> {
        let of_value = |value: &Value<'_>| match value {
            Value::Text(text) => digest(text),
            Value::Digest(digest) | Value::StoredHash(digest) => *digest,
            Value::Network(it) if it.prefix_len() == it.max_prefix_len() => digest(it.addr().to_string().as_bytes()),
            Value::Network(network) => digest(network.to_string().as_bytes()),
        };
        let mut entries: Vec<_> = self.entries.iter().map(|(key, value)| [digest(key), of_value(value)]).collect();
        entries.sort_unstable();
        entries.dedup();
        [digest(&self.domain)].iter().chain(entries.as_flattened()).flat_map(|number| number.to_be_bytes()).collect()
    }
}

/// Whether a value is a network of several addresses. That is nobody's secret, and would not match as a fingerprint.
pub fn is_range(value: &[u8]) -> bool {
    network(value).is_some_and(|network| network.prefix_len() < network.max_prefix_len())
}

/// A block's entries as they may be stored.
pub fn masked(descriptor: &Descriptor) -> Descriptor {
    let entry = |entry: &Entry| match Value::of_block(&entry.value) {
        _ if is_range(&entry.value) => entry.clone(),
        Value::Network(host) => mask::entry(&Entry::new(&entry.key, host.addr().to_string())),
        Value::Digest(digest) => Entry::new(&entry.key, format!("{}:{digest:016x}", mask::MARK)),
        _ if entry.value.len() > mask::LONGEST_STORED => {
            Entry::new(&entry.key, mask::Fingerprint::of(&entry.value).to_string())
        }
        _ => mask::entry(entry),
    };
    Descriptor { entries: descriptor.entries.iter().map(entry).collect(), ..Descriptor::default() }
}

fn network(value: &[u8]) -> Option<IpNet> {
    address::parse_network(str::from_utf8(value).ok()?)
}

/// Reads a fingerprint, or a whole hash as `sha256:HEX`.
fn written_digest(value: &[u8]) -> Option<u64> {
    let digits = value.strip_prefix(mask::MARK.as_bytes())?.get(1..)?;
    let is_whole = digits.len() == 64 && digits.iter().all(u8::is_ascii_hexdigit);
    let digits = digits.get(..16).filter(|_| is_whole || mask::Fingerprint::parse(value).is_some())?;
    u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}
