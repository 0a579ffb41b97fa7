//! An adjustment as it is stored and exported: one line of JSON. This is a stored format.

use std::fmt;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::block::{self, Block};
use crate::{
    call::{Descriptor, Entry},
    limit::{Algorithm, Limit, MAX_HOLDERS, MAX_LIMIT, Micros},
    mask,
    store::{Counter, Format, KeySpace},
};

const MAX_REASON: usize = 500;
/// Above the longest key of a counter.
const MAX_SUBJECT: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adjustment {
    #[serde(flatten)]
    pub change: Change,
    pub domain: String,
    /// With its secrets masked. A block matches by it; for the others it is only a label.
    pub descriptor: String,
    pub made: Timestamp,
    /// `None` is for ever.
    pub until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// `counter` is from [`counter_name`], and `limit` is the limit's name or window, as a label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    Override {
        counter: String,
        limit: String,
        #[serde(flatten)]
        size: Size,
    },
    /// All the credit that a counter was given in one window.
    Credit {
        counter: String,
        limit: String,
        amount: u64,
        /// A sliding window's use still weighs in the next one, and so does the credit that it was spent from.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fades_from: Option<Timestamp>,
    },
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    To(u64),
    Times(f64),
}

/// The same for two adjustments of which one replaces the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(pub u64);

impl Id {
    fn of(kind: &str, subject: &[u8]) -> Self {
        let hash = Sha256::new().chain_update(kind).chain_update(":").chain_update(subject).finalize();
        Self(u64::from_be_bytes(*hash.first_chunk().expect("a hash has 32 bytes")))
    }

    pub fn of_override(counter: &str) -> Self {
        Self::of("override", counter.as_bytes())
    }

    pub(super) fn of_block(block: &Block) -> Self {
        Self::of("block", &block.identity())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Adjustment {
    /// Fails, and says why, if this is not a valid adjustment.
    pub fn id(&self) -> Result<Id, String> {
        let counter = self.change.counter().unwrap_or_default();
        if self.reason.chars().count() > MAX_REASON {
            return Err(format!("the reason has more than {MAX_REASON} characters"));
        } else if self.domain.len() + self.descriptor.len() + counter.len() > MAX_SUBJECT {
            return Err(format!("the domain and descriptor have more than {MAX_SUBJECT} bytes"));
        }
        match (&self.change, self.until) {
            (Change::Override { size, .. }, _) => size.check().map(|()| Id::of_override(counter)),
            (Change::Credit { amount: 1..=MAX_LIMIT, .. }, Some(until)) => {
                Ok(Id::of("credit", format!("{}:{counter}", until.as_second()).as_bytes()))
            }
            (Change::Credit { .. }, _) => Err(format!("a credit is from 1 to {MAX_LIMIT}, and has an end")),
            (Change::Block, _) => Block::read(&self.domain, &self.descriptor).map(|block| Id::of_block(&block)),
        }
    }

    /// Masked again, since a key may have become `sensitive` after this was made.
    pub fn shown_descriptor(&self) -> String {
        let mut descriptor: Descriptor = self.descriptor.parse().unwrap_or_default();
        let tells_nothing = |entry: &Entry| match self.change {
            Change::Block => block::is_range(&entry.value),
            _ => {
                entry.value.strip_prefix(b"#").is_some_and(|it| it.len() == 40 && it.iter().all(u8::is_ascii_hexdigit))
            }
        };
        descriptor.entries.iter_mut().filter(|entry| !tells_nothing(entry)).for_each(|it| *it = mask::entry(it));
        descriptor.to_string()
    }

    /// [`Micros::MAX`] for ever.
    pub fn ends(&self) -> Micros {
        self.until.map_or(Micros::MAX, micros)
    }
}

impl Change {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Override { .. } => "override",
            Self::Credit { .. } => "credit",
            Self::Block => "block",
        }
    }

    pub fn counter(&self) -> Option<&str> {
        match self {
            Self::Override { counter, .. } | Self::Credit { counter, .. } => Some(counter),
            Self::Block => None,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Override { limit, size: Size::To(rate), .. } => write!(f, "{limit}: set to {rate}"),
            Self::Override { limit, size: Size::Times(factor), .. } => write!(f, "{limit}: times {factor}"),
            Self::Credit { limit, amount, .. } => write!(f, "{limit}: credit of {amount}"),
            Self::Block => f.write_str("blocked"),
        }
    }
}

impl Size {
    fn check(self) -> Result<(), String> {
        match self {
            Self::To(..=MAX_LIMIT) => Ok(()),
            Self::To(_) => Err(format!("a limit is at most {MAX_LIMIT}")),
            Self::Times(factor) if factor.is_finite() && factor > 0.0 => Ok(()),
            Self::Times(_) => Err("times must be a number above 0".into()),
        }
    }

    /// A bucket's `burst` changes in proportion. Only `To(0)` rounds a number down to nothing.
    pub(super) fn apply(self, limit: &mut Limit) {
        let times = |amount: u64, factor: f64| ((amount as f64 * factor).round() as u64).clamp(1, MAX_LIMIT);
        let (rate, factor) = match self {
            Self::To(rate) if limit.rate == 0 => (rate, 1.0),
            Self::To(rate) => (rate, rate as f64 / limit.rate as f64),
            Self::Times(_) if limit.rate == 0 => return,
            Self::Times(factor) => (times(limit.rate, factor), factor),
        };
        let rate = if limit.algorithm == Algorithm::InFlight { rate.min(MAX_HOLDERS) } else { rate };
        (limit.rate, limit.burst) = (rate, limit.burst.map(|burst| times(burst, factor)));
    }
}

/// A counter's key without its prefix and hash tag, which is the same in any store.
pub(super) fn bare_key<'c>(counter: &'c Counter, keys: &KeySpace) -> &'c [u8] {
    let key = counter.key.get(keys.prefix().len()..).unwrap_or_default();
    match counter.format {
        Format::Reference { .. } => key,
        _ => key.iter().position(|byte| *byte == b'}').map_or(key, |brace| &key[brace + 1..]),
    }
}

/// The bare key as text. It has in clear just what the key has.
pub fn counter_name(counter: &Counter, keys: &KeySpace) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    percent_encode(bare_key(counter, keys), ESCAPED).to_string()
}

pub(super) fn bare_key_of(name: &str) -> Box<[u8]> {
    percent_decode_str(name).collect()
}

pub fn micros(time: Timestamp) -> Micros {
    time.as_microsecond().max(0) as Micros
}

pub fn timestamp(time: Micros) -> Timestamp {
    i64::try_from(time).ok().and_then(|time| Timestamp::from_microsecond(time).ok()).unwrap_or(Timestamp::MAX)
}
