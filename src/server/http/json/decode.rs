//! Reads a request.

use std::fmt;

use bytes::Bytes;
use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, Unexpected, Visitor},
};

use crate::{
    limit::{Keyword, Unit},
    limiter::{self, MAX_DESCRIPTORS},
    proto::{
        common::{RateLimitDescriptor, rate_limit_descriptor as descriptor},
        rls::RateLimitRequest,
    },
    server::request::{MAX_ENTRIES, Rejection},
};

pub fn decode(body: &[u8]) -> Result<RateLimitRequest, Rejection> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // An entry or a descriptor takes at least two bytes.
    if body.len() > 2 * MAX_ENTRIES {
        check_counts(body)?;
    }
    let request: Request = serde_json::from_slice(body).map_err(Rejection::malformed)?;
    Ok(RateLimitRequest {
        domain: bytes(request.domain),
        descriptors: request.descriptors.into_iter().flatten().map(Descriptor::into_message).collect(),
        hits_addend: request.hits_addend.map_or(0, |it| it.0),
    })
}

/// Counts without allocating more than a few words for each descriptor.
fn check_counts(body: &[u8]) -> Result<(), Rejection> {
    #[derive(Deserialize)]
    struct Outline<D> {
        descriptors: Option<Vec<D>>,
    }
    #[derive(Deserialize)]
    struct Entries {
        entries: Option<Vec<IgnoredAny>>,
    }
    fn descriptors<'a, D: Deserialize<'a>>(body: &'a [u8]) -> Result<Vec<D>, Rejection> {
        Ok(serde_json::from_slice::<Outline<D>>(body).map_err(Rejection::malformed)?.descriptors.unwrap_or_default())
    }
    let count = descriptors::<IgnoredAny>(body)?.len();
    if count > MAX_DESCRIPTORS {
        return Err(limiter::Error::TooManyDescriptors(count).into());
    }
    let entries: usize = descriptors::<Entries>(body)?.iter().flat_map(|it| &it.entries).map(Vec::len).sum();
    if entries > MAX_ENTRIES { Err(Rejection::TooManyEntries) } else { Ok(()) }
}

fn bytes(text: Option<String>) -> Bytes {
    text.unwrap_or_default().into()
}

// Every field may be absent or null.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a domain and descriptors")]
struct Request {
    domain: Option<String>,
    descriptors: Option<Vec<Descriptor>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Whole<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with entries")]
struct Descriptor {
    entries: Option<Vec<Entry>>,
    limit: Option<Override>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Whole<u64>>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a key and a value")]
struct Entry {
    key: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with requestsPerUnit and a unit")]
struct Override {
    #[serde(alias = "requestsPerUnit")]
    requests_per_unit: Option<Whole<u32>>,
    unit: Option<UnitNumber>,
    #[serde(alias = "unitMultiplier")]
    unit_multiplier: Option<Whole<u32>>,
}

impl Descriptor {
    fn into_message(self) -> RateLimitDescriptor {
        let entry = |entry: Entry| descriptor::Entry { key: bytes(entry.key), value: bytes(entry.value) };
        RateLimitDescriptor {
            entries: self.entries.unwrap_or_default().into_iter().map(entry).collect(),
            limit: self.limit.map(|limit| descriptor::RateLimitOverride {
                requests_per_unit: limit.requests_per_unit.map_or(0, |it| it.0),
                unit: limit.unit.map_or(0, |it| it.0),
                unit_multiplier: limit.unit_multiplier.map(|it| it.0),
            }),
            hits_addend: self.hits_addend.map(|it| it.0),
            is_negative_hits: self.is_negative_hits.unwrap_or_default(),
        }
    }
}

/// An unsigned integer, which may be quoted, or written like `5.0` or `1e3`.
struct Whole<T>(T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let number =
            from.deserialize_any(Number { expected: "a whole number", from_text: |text| text.parse().ok() })?;
        T::try_from(number).map(Self).map_err(|_| de::Error::custom(format!("{number} is too large")))
    }
}

/// A unit, by its name or its number.
struct UnitNumber(i32);

impl<'de> Deserialize<'de> for UnitNumber {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let from_text = |name: &str| match Unit::from_word(name) {
            Some(unit) => unit.number().try_into().ok(),
            None => (name == "UNKNOWN").then_some(0),
        };
        let number = from.deserialize_any(Number { expected: "a unit such as MINUTE", from_text })?;
        Ok(Self(number.try_into().unwrap_or_default()))
    }
}

struct Number {
    expected: &'static str,
    from_text: fn(&str) -> Option<u64>,
}

impl Visitor<'_> for Number {
    type Value = u64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<u64, E> {
        Ok(number)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<u64, E> {
        let fits = number.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&number);
        if fits { Ok(number as u64) } else { Err(E::invalid_value(Unexpected::Float(number), &self)) }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<u64, E> {
        (self.from_text)(text).ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}
