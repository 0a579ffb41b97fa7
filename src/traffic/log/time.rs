//! The ways in which logs write the time.

use std::ops::Range;

use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::Offset};

use crate::limit::{Micros, SECOND};

/// The years 2001 to 2099. So narrow that a number's size shows its unit, and that `20270102` or a spreadsheet's
/// count of days is not taken for a Unix time.
const PLAUSIBLE: Range<Micros> = 978_307_200 * SECOND..4_102_444_800 * SECOND;

/// Remembers the last time, which many lines of a busy log share.
#[derive(Default)]
pub struct Parser {
    text: Vec<u8>,
    time: Micros,
}

impl Parser {
    pub fn parse(&mut self, text: &[u8]) -> Result<Micros, String> {
        if text.is_empty() {
            return Err("it has no time".into());
        }
        if text != self.text {
            self.time = str::from_utf8(text).ok().and_then(parse).ok_or_else(|| {
                let text = String::from_utf8_lossy(text);
                format!("the time \"{text:.40}\" is not like 2027-01-31T23:59:59.5Z, 31/Jan/2027:23:59:59 +0000 or 1801439999.5")
            })?;
            text.clone_into(&mut self.text);
        }
        Ok(self.time)
    }
}

fn parse(text: &str) -> Option<Micros> {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    let time = match text.as_bytes() {
        [_, _, b'/', ..] => strtime::parse("%d/%b/%Y:%H:%M:%S%.f %z", text).ok()?.to_timestamp().ok()?,
        [_, _, _, _, b'-', _, _, b'-', _, _, _, ..] => {
            let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
            text.parse::<Timestamp>().ok().or_else(in_utc)?
        }
        _ => return unix(text),
    };
    Micros::try_from(time.as_microsecond()).ok().filter(|time| PLAUSIBLE.contains(time))
}

/// In seconds, milliseconds, microseconds or nanoseconds.
fn unix(text: &str) -> Option<Micros> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let millionths: u128 =
        format!("{fraction:0<6.6}").parse().ok().filter(|_| fraction.bytes().all(|b| b.is_ascii_digit()))?;
    let scaled = u128::from(whole.parse::<u64>().ok()?) * 1_000_000 + millionths;
    (0..4).filter_map(|unit| Micros::try_from(scaled / 1_000_u128.pow(unit)).ok()).find(|time| PLAUSIBLE.contains(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_instant() {
        for text in [
            "2027-01-31T23:59:59.25Z",
            "2027-02-01 00:59:59,250+01:00",
            "2027-01-31 23:59:59.25",
            "2027-01-31 23:59:59.25 UTC",
            "31/Jan/2027:18:59:59.25 -0500",
            "1801439999.25",
            "1801439999,25",
            "1801439999250",
            "1801439999250000",
            "1801439999250000999",
        ] {
            assert_eq!(parse(text), Some(1_801_439_999_250_000), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_has_lost_its_precision_is_refused() {
        for text in ["01/02/2027 10:00:00", "2027-01-31", "20270131", "20270131235959", "46418.5", "1.801440E+09", "-1"]
        {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
