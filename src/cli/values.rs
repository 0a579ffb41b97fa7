//! Kinds of value that several commands' flags take.

use std::time::Duration;

const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// `20ms`, `1.5s` or `1h30m`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let time = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok()),
    };
    time.filter(|time| *time <= YEAR).ok_or_else(|| "write a time such as 20ms, 5s or 1h30m, of a year at most".into())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be above 0".into())
}
