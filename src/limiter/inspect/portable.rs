//! What is kept about a counter, named so that any store can take it: with no prefix, hash tag or format.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    limit::{Algorithm, Limit, MAX_EXACT, MAX_LIMIT, Micros, SECOND},
    store::{self, Numbers, Parsed},
};

/// One key of an export. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortableCounter {
    pub name: String,
    pub numbers: Numbers,
    pub expires: Micros,
}

impl PortableCounter {
    /// Fails, and says why, if no store could have held this.
    pub fn check(&self) -> Result<(), String> {
        self.read_name().map(drop)
    }

    pub(super) fn read_name(&self) -> Result<Name, String> {
        if self.numbers.iter().chain([&self.expires]).any(|number| *number > MAX_EXACT) {
            return Err(format!("a number is above {MAX_EXACT}"));
        }
        Name::parse(&self.name).ok_or_else(|| "the name is not a counter's, such as api:user=ada:f1d".into())
    }
}

/// A key without its prefix and tag.
#[derive(Clone, Debug)]
pub struct Name {
    pub counter: Parsed,
    pub kind: Kind,
}

/// The things that move with a counter. The rest belongs to calls in flight, and is gone within the hour.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Counter,
    /// With its window's start and end.
    Record(Micros, Micros),
    Penalty,
    /// The claim of a mark of `notify_at`, with the end of its key.
    Notice(String),
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let record = store::parse_record_key(&Bytes::copy_from_slice(text.as_bytes()));
        let (counter, kind) = match (text.rsplit_once(':')?, record) {
            (_, Some((counter, (start, end)))) => (&text[..counter.len()], Kind::Record(start, end)),
            ((counter, ending), _) if let Some(kind) = Kind::after_colon(ending) => (counter, kind),
            _ => (text, Kind::Counter),
        };
        Self::new(Parsed::from_text(counter)?, kind)
    }

    /// `None` unless it counts in a window or a bucket.
    pub fn new(counter: Parsed, kind: Kind) -> Option<Self> {
        let like = Limit::from_identity(&counter.identity, MAX_LIMIT)?;
        let counts = matches!(like.algorithm, Algorithm::FixedWindow | Algorithm::SlidingWindow);
        (counts || like.algorithm.is_bucket()).then_some(Self { counter, kind })
    }
}

impl Kind {
    pub fn after_colon(ending: &str) -> Option<Self> {
        match ending {
            "penalty" => Some(Self::Penalty),
            _ => ending.starts_with("notified-").then(|| Self::Notice(ending.into())),
        }
    }

    /// What follows the counter's key.
    pub fn ending(&self) -> String {
        match self {
            Self::Counter => String::new(),
            Self::Record(start, end) => store::record_key(b"", (*start, *end)).escape_ascii().to_string(),
            Self::Penalty => ":penalty".into(),
            Self::Notice(ending) => format!(":{ending}"),
        }
    }

    /// When the numbers cease to matter, at the latest. A script may not ask Redis for a key's life.
    pub fn expires(&self, counter: &store::Counter, [first, second, third]: Numbers, now: Micros) -> Micros {
        /// For a record or a bucket whose limit no rule tells.
        const UNKNOWN: Micros = 45 * 86_400 * SECOND;
        let (limit, period) = (&counter.limit, counter.limit.window.period());
        let expires = match self {
            Self::Record(_, end) => limit.retain.map_or(now.max(*end) + UNKNOWN, |retain| end + retain),
            Self::Penalty => third,
            Self::Notice(_) => first + 2 * period,
            Self::Counter if limit.algorithm.is_bucket() => {
                // A rate that is not known is at least 1, and is taken to fill the bucket within `UNKNOWN`.
                let slowly = (second + 1).saturating_mul(period).min(UNKNOWN.max(2 * period));
                if limit.rate == MAX_LIMIT { first + slowly } else { counter.weighs_until(second + 1, first) }
            }
            // No month or day is an eighth longer than its period.
            Self::Counter if limit.algorithm == Algorithm::SlidingWindow => first + period + period / 8,
            Self::Counter => first,
        };
        expires.min(MAX_EXACT)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.counter.text(), self.kind.ending())
    }
}
