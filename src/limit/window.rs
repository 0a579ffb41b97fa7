//! Windows of time: their length, and where the calendar puts their edges.

use std::{fmt, sync::Arc};

use jiff::{Timestamp, ToSpan, civil, tz::TimeZone};

use super::{Keyword, MAX_EXACT};

/// A time since 1970, or a length of time, in microseconds.
pub type Micros = u64;

pub const SECOND: Micros = 1_000_000;

const DAY_SECONDS: u64 = 86_400;
const FIRST_DAY: civil::Date = civil::date(1970, 1, 1);
/// Weeks start on Monday, and the first one of 1970 was this many days in.
const FIRST_MONDAY: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Keyword for Unit {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("second", Self::Second),
        ("minute", Self::Minute),
        ("hour", Self::Hour),
        ("day", Self::Day),
        ("week", Self::Week),
        ("month", Self::Month),
        ("year", Self::Year),
    ];
}

impl Unit {
    /// In the order of their numbers, from 1, in all of Envoy's and the xDS messages.
    const ON_THE_WIRE: [Self; 7] =
        [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Month, Self::Year, Self::Week];

    pub fn from_number(number: i32) -> Option<Self> {
        Self::ON_THE_WIRE.get(usize::try_from(number).ok()?.checked_sub(1)?).copied()
    }

    pub fn number(self) -> i32 {
        (1..).zip(Self::ON_THE_WIRE).find(|(_, unit)| *unit == self).expect("every unit is listed").0
    }

    /// The length without a calendar: a month is 30 days and a year 365.
    pub fn seconds(self) -> u64 {
        match self {
            Self::Second => 1,
            Self::Minute => 60,
            Self::Hour => 3_600,
            Self::Day => DAY_SECONDS,
            Self::Week => 7 * DAY_SECONDS,
            Self::Month => 30 * DAY_SECONDS,
            Self::Year => 365 * DAY_SECONDS,
        }
    }

    /// The largest multiplier. It keeps a window within 100 years, and so every time exact in Lua's doubles.
    pub fn max_multiplier(self) -> u32 {
        let most = match self {
            Self::Month => 1_200,
            _ => 100 * Self::Year.seconds() / self.seconds(),
        };
        u32::try_from(most).unwrap_or(u32::MAX)
    }
}

/// A time zone from the IANA database.
#[derive(Clone, Debug, PartialEq)]
pub struct Zone(Arc<TimeZone>);

impl Zone {
    /// Finds a zone by its name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some()).map(|zone| Self(Arc::new(zone)))
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or_default()
    }

    fn is_utc(&self) -> bool {
        matches!(self.name(), "UTC" | "Etc/UTC")
    }
}

/// The edges of the window around some time, and the end of the window after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub start: Micros,
    pub end: Micros,
    pub next_end: Micros,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    unit: Unit,
    multiplier: u32,
    zone: Option<Zone>,
    /// For months and years: how many months after January 1970 the first window starts, and on which day.
    first_month: u16,
    day: u8,
}

impl From<Unit> for Window {
    fn from(unit: Unit) -> Self {
        Self::new(unit, 1, None)
    }
}

impl Window {
    /// The multiplier is clamped to the unit's range. A zone says where days start, so shorter units drop it.
    pub fn new(unit: Unit, multiplier: u32, zone: Option<Zone>) -> Self {
        Self {
            unit,
            multiplier: multiplier.clamp(1, unit.max_multiplier()),
            zone: zone.filter(|zone| unit >= Unit::Day && !zone.is_utc()),
            first_month: 0,
            day: 1,
        }
    }

    /// The same months or years, counted from a date such as `2026-03-31`, from a time in ISO 8601, or from a Unix time
    /// in seconds or milliseconds. `None` if the text is none of those.
    pub fn counted_from(&self, text: &[u8]) -> Option<Self> {
        let (months, date) = (self.months()?, self.date_of(text)?);
        let first_month = months_since_1970(date).rem_euclid(months) as u16;
        Some(Self { first_month, day: date.day() as u8, ..self.clone() })
    }

    /// The month and the day that [`Window::counted_from`] chose.
    pub fn origin(&self) -> (u16, u8) {
        (self.first_month, self.day)
    }

    pub fn with_origin(self, (first_month, day): (u16, u8)) -> Self {
        Self { first_month, day: day.clamp(1, 31), ..self }
    }

    fn date_of(&self, text: &[u8]) -> Option<civil::Date> {
        let text = str::from_utf8(Some(text).filter(|text| text.len() <= 64)?).ok()?.trim_ascii();
        let time = match text.parse::<f64>() {
            // These are the years 1973 to 5138, so the size tells the unit, and 20260331 is no Unix time.
            Ok(seconds @ 1e8..1e11) => Timestamp::from_second(seconds as i64).ok()?,
            Ok(milliseconds @ 1e11..1e14) => Timestamp::from_millisecond(milliseconds as i64).ok()?,
            _ if text.len() > "2026-03-31".len()
                && let Ok(time) = text.parse() =>
            {
                time
            }
            _ => return text.parse().ok(),
        };
        Some(self.zone.as_ref().map_or(&TimeZone::UTC, |zone| &zone.0).to_datetime(time).date())
    }

    pub fn unit(&self) -> Unit {
        self.unit
    }

    pub fn multiplier(&self) -> u32 {
        self.multiplier
    }

    pub fn zone(&self) -> Option<&Zone> {
        self.zone.as_ref()
    }

    /// The length without a calendar.
    pub fn period(&self) -> Micros {
        self.unit.seconds() * u64::from(self.multiplier) * SECOND
    }

    /// Whether windows are simply multiples of the period since 1970, so that a script can find their edges alone.
    pub fn is_regular(&self) -> bool {
        self.unit <= Unit::Day && self.zone.is_none()
    }

    /// The edges around `now` when windows are multiples of the period since 1970.
    pub fn regular_bounds(&self, now: Micros) -> Bounds {
        let period = self.period();
        let start = now - now % period;
        Bounds { start, end: start + period, next_end: start + 2 * period }
    }

    /// The edges around `now`, by the calendar.
    pub fn bounds(&self, now: Micros) -> Bounds {
        if self.is_regular() {
            return self.regular_bounds(now);
        }
        let utc = TimeZone::UTC;
        let zone = self.zone.as_ref().map_or(&utc, |zone| &zone.0);
        // A time that fits a double is before the year 2256, far inside the calendar's range.
        let now = now.min(MAX_EXACT);
        let today = zone.to_datetime(Timestamp::from_microsecond(now as i64).expect("a time in range")).date();
        let edge = |index: i64| {
            let midnight = self.first_day(index).to_datetime(civil::Time::midnight());
            zone.to_timestamp(midnight).expect("a date in range").as_microsecond().max(0) as Micros
        };
        let mut index = self.index_of(today);
        let (mut start, mut end) = (edge(index), edge(index + 1));
        // Where clocks go back across midnight, the old date returns for a while after the new day has begun.
        if now >= end {
            index += 1;
            (start, end) = (end, edge(index + 1));
        }
        Bounds { start, end, next_end: edge(index + 2) }
    }

    fn months(&self) -> Option<i64> {
        match self.unit {
            Unit::Month => Some(i64::from(self.multiplier)),
            Unit::Year => Some(12 * i64::from(self.multiplier)),
            _ => None,
        }
    }

    /// The length in days, and the first window's offset from 1970.
    fn days(&self) -> (i64, i64) {
        ((self.period() / SECOND / DAY_SECONDS) as i64, if self.unit == Unit::Week { FIRST_MONDAY } else { 0 })
    }

    fn index_of(&self, day: civil::Date) -> i64 {
        if let Some(months) = self.months() {
            let index = (months_since_1970(day) - i64::from(self.first_month)).div_euclid(months);
            return index - i64::from(day < self.first_day(index));
        }
        let (days, offset) = self.days();
        (day.duration_since(FIRST_DAY).as_hours() / 24 - offset).div_euclid(days)
    }

    fn first_day(&self, index: i64) -> civil::Date {
        if let Some(months) = self.months() {
            let month = index * months + i64::from(self.first_month);
            let first = civil::date(1970 + month.div_euclid(12) as i16, month.rem_euclid(12) as i8 + 1, 1);
            return civil::date(first.year(), first.month(), first.days_in_month().min(self.day as i8));
        }
        let (days, offset) = self.days();
        FIRST_DAY + (index * days + offset).days()
    }

    /// Spells equal windows alike: 60 minutes as `1h`, a year as `12mo`. Buckets have a length and no calendar.
    pub(super) fn write_identity(&self, length_only: bool, out: &mut Vec<u8>) {
        let seconds = self.period() / SECOND;
        let (count, suffix) = match self.months() {
            Some(months) if !length_only => (months as u64, "mo"),
            _ if self.unit == Unit::Week && !length_only => (u64::from(self.multiplier), "w"),
            _ if seconds.is_multiple_of(DAY_SECONDS) => (seconds / DAY_SECONDS, "d"),
            _ if seconds.is_multiple_of(3_600) => (seconds / 3_600, "h"),
            _ if seconds.is_multiple_of(60) => (seconds / 60, "m"),
            _ => (seconds, "s"),
        };
        out.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
        out.extend_from_slice(suffix.as_bytes());
        if let Some(zone) = self.zone.as_ref().filter(|_| !length_only) {
            out.push(b'@');
            out.extend_from_slice(zone.name().as_bytes());
        }
    }

    pub(super) fn from_identity(identity: &str) -> Option<Self> {
        let (length, zone) = match identity.split_once('@') {
            Some((length, zone)) => (length, Some(Zone::named(zone)?)),
            None => (identity, None),
        };
        let (count, suffix) = length.split_at(length.find(|c: char| !c.is_ascii_digit())?);
        let &(_, unit) = Unit::WORDS.iter().find(|(word, _)| word.starts_with(suffix))?;
        Some(Self::new(unit, count.parse().ok()?, zone))
    }
}

fn months_since_1970(day: civil::Date) -> i64 {
    (i64::from(day.year()) - 1970) * 12 + i64::from(day.month()) - 1
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.multiplier {
            1 => f.write_str(self.unit.word())?,
            n => write!(f, "{n} {}s", self.unit.word())?,
        }
        if self.day > 1 {
            write!(f, " from day {}", self.day)?;
        }
        self.zone.iter().try_for_each(|zone| write!(f, " in {}", zone.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Micros {
        text.parse::<Timestamp>().unwrap().as_microsecond() as Micros
    }

    #[test]
    fn edges_follow_the_calendar() {
        let cases = [
            (Unit::Minute, 10, "UTC", "2027-02-28T10:35:09Z", "2027-02-28T10:30Z", "2027-02-28T10:40Z"),
            (Unit::Week, 1, "UTC", "2027-01-03T23:59:59Z", "2026-12-28T00:00Z", "2027-01-04T00:00Z"),
            (Unit::Month, 1, "UTC", "2027-02-28T10:00Z", "2027-02-01T00:00Z", "2027-03-01T00:00Z"),
            (Unit::Month, 3, "UTC", "2027-05-10T10:00Z", "2027-04-01T00:00Z", "2027-07-01T00:00Z"),
            (Unit::Year, 1, "UTC", "2028-12-31T10:00Z", "2028-01-01T00:00Z", "2029-01-01T00:00Z"),
            (Unit::Day, 1, "asia/shanghai", "2027-01-01T16:00Z", "2027-01-01T16:00Z", "2027-01-02T16:00Z"),
            (Unit::Day, 1, "Europe/Berlin", "2027-03-28T12:00Z", "2027-03-27T23:00Z", "2027-03-28T22:00Z"),
            // This day has no midnight.
            (Unit::Day, 1, "America/Santiago", "2026-09-06T12:00Z", "2026-09-06T04:00Z", "2026-09-07T03:00Z"),
        ];
        for (unit, multiplier, zone, now, start, end) in cases {
            let window = Window::new(unit, multiplier, Zone::named(zone));
            let bounds = window.bounds(at(now));
            assert_eq!((bounds.start, bounds.end), (at(start), at(end)), "{window} at {now}");
            assert_eq!(bounds.next_end, window.bounds(bounds.end).end, "{window} at {now}");
        }
    }

    #[test]
    fn the_longest_windows_stay_exact_in_a_double() {
        for &(_, unit) in Unit::WORDS {
            let bounds = Window::new(unit, u32::MAX, None).bounds(at("2027-01-01T00:00Z"));
            assert!(bounds.next_end < 1 << 53, "{unit:?}");
        }
    }

    #[test]
    fn equal_windows_have_one_identity() {
        let identity = |unit, multiplier, length_only| {
            let mut out = Vec::new();
            Window::new(unit, multiplier, None).write_identity(length_only, &mut out);
            let identity = String::from_utf8(out).unwrap();
            let mut again = Vec::new();
            Window::from_identity(&identity).unwrap().write_identity(length_only, &mut again);
            assert_eq!(again, identity.as_bytes());
            identity
        };
        assert_eq!(identity(Unit::Minute, 60, false), "1h");
        assert_eq!(identity(Unit::Second, 90, false), "90s");
        assert_eq!(identity(Unit::Year, 1, false), "12mo");
        assert_eq!(identity(Unit::Week, 1, false), "1w");
        assert_eq!(identity(Unit::Week, 1, true), "7d");
        assert_eq!(identity(Unit::Month, 1, true), "30d");
    }
}
