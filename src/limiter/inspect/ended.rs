//! The windows that have ended, as `retain` keeps them.

use bytes::Bytes;
use jiff::{
    Timestamp,
    civil::{Date, Time},
    tz::TimeZone,
};

use super::{
    finder::Finder,
    found::{CounterState, Found},
};
use crate::{
    limit::{Micros, SECOND, Window},
    store::{self, Action, Counter, Op, Outcome},
};

/// Which of a counter's ended windows is meant.
#[derive(Clone, Copy, Debug)]
pub enum Ended {
    /// The one before the current one.
    Previous,
    /// The one in which this day began, in the limit's time zone.
    On(Date),
}

/// What a counter has used in one window.
pub struct Record<'r> {
    /// Its `key` is the record's.
    pub of: Found<'r>,
    pub window: (Micros, Micros),
}

impl Ended {
    /// A time in the window that is meant.
    fn time(self, counter: &Counter, now: Micros) -> Option<Micros> {
        let Self::On(day) = self else { return counter.bounds(now).start.checked_sub(1) };
        let zone = counter.limit.window.zone().and_then(|zone| TimeZone::get(zone.name()).ok());
        let midnight = zone.unwrap_or(TimeZone::UTC).to_timestamp(day.to_datetime(Time::midnight())).ok()?;
        midnight.as_microsecond().try_into().ok()
    }
}

/// A key does not have the date of `window_from`, but one of its window's edges is on that day of the month.
fn fit(mut found: Found<'_>, (start, end): (Micros, Micros)) -> Found<'_> {
    let window = &mut found.counter.limit.window;
    let fits = |window: &Window| window.bounds(start).start == start && window.bounds(start).end == end;
    let from = |edge: Micros| window.counted_from((edge / SECOND).to_string().as_bytes()).filter(fits);
    if let Some(own) = (!fits(window)).then(|| from(start).or_else(|| from(end))).flatten() {
        *window = own;
    }
    found
}

impl<'r> Record<'r> {
    /// `None` if it is not a record's key.
    pub fn of_key(finder: &Finder<'r>, key: &Bytes) -> Option<Self> {
        let (found, window) = match store::parse_record_key(key) {
            Some((counter, window)) if let Some(found) = finder.of_key(&counter) => (fit(found, window), window),
            _ => {
                let start: u32 = str::from_utf8(key.rsplit(|byte| *byte == b'_').next()?).ok()?.parse().ok()?;
                let found = finder.of_reference_key(key, Micros::from(start) * SECOND)?;
                let bounds = found.counter.bounds(Micros::from(start) * SECOND);
                (found, (bounds.start, bounds.end))
            }
        };
        Some(Self { of: Found { key: key.clone(), ..found }, window })
    }

    /// `None` if the limit keeps no records, or that window has not ended.
    pub fn of_counter(found: Found<'r>, ended: Ended, now: Micros) -> Option<Self> {
        let (records, time) = (found.counter.records()?, ended.time(&found.counter, now)?);
        let bounds = records.bounds(time);
        let record = Self { of: Found { key: records.key_at(time), ..found }, window: (bounds.start, bounds.end) };
        record.is(ended, now).then_some(record)
    }

    pub fn is(&self, ended: Ended, now: Micros) -> bool {
        let (start, end) = self.window;
        end <= now && ended.time(&self.of.counter, now).is_some_and(|time| (start..end).contains(&time))
    }

    pub fn read(&self) -> Op {
        Op::new(Counter { key: self.of.key.clone(), ..self.of.counter.clone() }, Action::Read)
    }

    pub fn state(&self, read: &Outcome) -> CounterState {
        let time = |time: Micros| Timestamp::from_microsecond(time as i64).unwrap_or_default();
        let window = Some((time(self.window.0), time(self.window.1)));
        CounterState { used: Some(read.numbers()[1]), remaining: None, reset: None, window, ..self.of.state(read) }
    }
}
