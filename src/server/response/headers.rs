//! The reference's headers, for the client's response and for the request to the upstream.

use super::figures::remaining;
use crate::{
    limit::Keyword,
    limiter::{Reading, Status},
    proto::core::HeaderValue,
    server::config::HeaderNames,
};

pub fn header(key: impl Into<String>, value: impl ToString) -> HeaderValue {
    HeaderValue { key: key.into(), value: value.to_string() }
}

/// The limit, what remains and the reset: of the last ordinary limit that refused, or else the first with least left.
pub fn tightest<'a>(statuses: impl Iterator<Item = &'a Status> + Clone, names: &HeaderNames) -> Vec<HeaderValue> {
    let refusing = statuses.clone().filter(|it| it.refused && !it.quota).filter_map(|it| it.reading.as_ref()).last();
    let shown = refusing.or_else(|| statuses.filter_map(|it| it.reading.as_ref()).min_by_key(|it| it.remaining));
    shown.map_or_else(Vec::new, |it| {
        vec![
            header(&names.limit, it.limit.rate),
            header(&names.remaining, remaining(it)),
            header(&names.reset, it.reset_seconds()),
        ]
    })
}

/// `RateLimit-Limit-Minutes` and `RateLimit-Remaining-Minutes`, and so on for each window, from its limit with the
/// least left. A window of ten minutes is `10-Minutes`.
pub fn per_unit<'a>(statuses: impl Iterator<Item = &'a Status>) -> Vec<HeaderValue> {
    let window = |it: &&Reading| (it.limit.window.unit(), it.limit.window.multiplier());
    let mut readings: Vec<_> = statuses.flat_map(Status::readings).filter(|it| it.limit.unit().is_some()).collect();
    readings.sort_by_key(|it| (window(it), it.remaining));
    readings.dedup_by_key(|it| window(it));
    let pairs = readings.into_iter().flat_map(|reading| {
        let (unit, multiplier) = window(&reading);
        let (initial, rest) = unit.word().split_at(1);
        let count = if multiplier > 1 { format!("{multiplier}-") } else { String::new() };
        let window = format!("{count}{}{rest}s", initial.to_uppercase());
        [
            header(format!("RateLimit-Limit-{window}"), reading.limit.rate),
            header(format!("RateLimit-Remaining-{window}"), remaining(reading)),
        ]
    });
    pairs.collect()
}
