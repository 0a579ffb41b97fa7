//! `RateLimit-Policy` and `RateLimit`, as in draft-ietf-httpapi-ratelimit-headers-10.

use std::fmt::Write;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{figures, headers::header};
use crate::{
    limit::SECOND,
    limiter::{Reading, Status},
    proto::core::HeaderValue,
};

/// Proxies refuse long headers. Of more limits, those with the least left are shown.
const MAX_ITEMS: usize = 32;
/// The largest Integer of a structured field (RFC 9651).
const MAX_INTEGER: u64 = 999_999_999_999_999;
/// A String holds printable ASCII. Any other character is written in percent signs, as are the two that need escapes.
const ENCODED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

pub fn headers<'a>(statuses: impl Iterator<Item = &'a Status>) -> Vec<HeaderValue> {
    let mut readings: Vec<(usize, &Reading)> =
        statuses.enumerate().flat_map(|(i, status)| status.readings().map(move |it| (i, it))).collect();
    readings.sort_by_key(|(_, it)| (!it.over, it.remaining));
    readings.truncate(MAX_ITEMS);
    // The order of the policies does not depend on what is left of them.
    readings.sort_by_key(|(descriptor, it)| (*descriptor, it.limit.window.period(), it.limit.rate));

    let (mut names, mut policies, mut states) = (Vec::new(), String::new(), String::new());
    for (_, reading) in readings {
        let (limit, comma) = (&reading.limit, if names.is_empty() { "" } else { ", " });
        let own = utf8_percent_encode(&figures::name(limit), ENCODED).to_string();
        // A state finds its policy by name, so each needs its own.
        let (mut name, mut copy) = (own.clone(), 1);
        while names.contains(&name) {
            copy += 1;
            name = format!("{own}-{copy}");
        }
        let _ = write!(policies, "{comma}\"{name}\";q={}", limit.rate.min(MAX_INTEGER));
        let _ = match limit.unit() {
            Some(_) => write!(policies, ";w={}", limit.window.period() / SECOND),
            None => write!(policies, ";qu=\"concurrent-requests\""),
        };
        let _ = write!(states, "{comma}\"{name}\";r={}", figures::remaining(reading).min(MAX_INTEGER));
        if let Some(seconds) = figures::wait(reading) {
            let _ = write!(states, ";t={seconds}");
        }
        names.push(name);
    }
    if names.is_empty() { Vec::new() } else { vec![header("RateLimit-Policy", policies), header("RateLimit", states)] }
}
