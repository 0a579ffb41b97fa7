//! What a client is told of a limit, in a header or in a body.

use std::borrow::Cow;

use crate::{
    limit::{Keyword, Limit},
    limiter::{Reading, TIMED_BLOCK},
};

/// A bucket can hold more than its rate, but a client cannot make sense of more remaining than its limit.
pub fn remaining(reading: &Reading) -> u64 {
    reading.remaining.min(reading.limit.rate)
}

/// The seconds until the limit has more to give, if it ever will.
pub fn wait(reading: &Reading) -> Option<u64> {
    (reading.limit.rate > 0 || reading.limit.name.as_deref() == Some(TIMED_BLOCK)).then(|| reading.reset_seconds())
}

/// The limit's own name, or else one such as `100-per-minute`.
pub fn name(limit: &Limit) -> Cow<'_, str> {
    let rate = limit.rate;
    match (&limit.name, limit.unit(), limit.window.multiplier()) {
        (Some(name), ..) => Cow::Borrowed(name),
        (None, None, _) => format!("{rate}-in-flight").into(),
        (None, Some(unit), 1) => format!("{rate}-per-{}", unit.word()).into(),
        (None, Some(unit), count) => format!("{rate}-per-{count}-{}s", unit.word()).into(),
    }
}
