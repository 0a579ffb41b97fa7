//! Kinds of value that several commands' flags take.

use std::time::Duration;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// `20ms`, `1.5s` or `1h30m`. As in the server's settings, only 0 needs no unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    let time = if text == "0" { "0s" } else { text }.parse::<jiff::SignedDuration>().ok();
    let time = time.and_then(|time| time.try_into().ok()).filter(|time| *time <= YEAR);
    time.ok_or_else(|| "write a time with its unit, such as 20ms, 5s or 1h30m, of a year at most".into())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be above 0".into())
}
