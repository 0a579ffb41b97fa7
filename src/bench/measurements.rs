//! What a run counted, and the report drawn from that.

use std::{collections::BTreeMap, time::Duration};

use hdrhistogram::Histogram;
use serde::Serialize;

use crate::client::Reply;

/// Errors of further kinds are counted together.
const MAX_ERROR_KINDS: usize = 10;
/// A thread that works for more of the time than this could not have sent much more.
const SATURATED: f64 = 0.9;

pub struct Measurements {
    pub ok: u64,
    pub over_limit: u64,
    pub errors: BTreeMap<String, u64>,
    /// Some answer was not [`Reply::NotLimited`].
    pub met_a_limit: bool,
    /// Calls that were due before the end, and found no room in flight.
    pub unsent: u64,
    /// Microseconds from when a call was due to its answer.
    pub latency: Histogram<u64>,
    /// Microseconds from when a call was due and had room to when it was sent.
    pub lag: Histogram<u64>,
    pub elapsed: Duration,
    /// The share of the time that the busiest thread did not spend waiting for the server or the schedule.
    pub busy: f64,
}

impl Default for Measurements {
    fn default() -> Self {
        let histogram = || Histogram::new_with_max(86_400_000_000, 3).expect("the bounds are valid");
        Self {
            ok: 0,
            over_limit: 0,
            errors: BTreeMap::new(),
            met_a_limit: false,
            unsent: 0,
            latency: histogram(),
            lag: histogram(),
            elapsed: Duration::ZERO,
            busy: 0.0,
        }
    }
}

impl Measurements {
    pub fn answered(&mut self, reply: Reply, latency: Duration) {
        self.met_a_limit |= reply != Reply::NotLimited;
        *if reply == Reply::Refused { &mut self.over_limit } else { &mut self.ok } += 1;
        self.latency.saturating_record(latency.as_micros() as u64);
    }

    pub fn failed(&mut self, cause: String, calls: u64) {
        let has_room = self.errors.len() < MAX_ERROR_KINDS || self.errors.contains_key(&cause);
        *self.errors.entry(if has_room { cause } else { "other causes".into() }).or_default() += calls;
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.ok += other.ok;
        self.over_limit += other.over_limit;
        self.met_a_limit |= other.met_a_limit;
        self.unsent += other.unsent;
        self.latency += other.latency;
        self.lag += other.lag;
        self.elapsed = self.elapsed.max(other.elapsed);
        self.busy = self.busy.max(other.busy);
        other.errors.into_iter().for_each(|(cause, calls)| self.failed(cause, calls));
        self
    }

    pub fn report(self) -> Report {
        let seconds = self.elapsed.as_secs_f64();
        let (latency, send_lag) = (Percentiles::of(&self.latency), Percentiles::of(&self.lag));
        // Lateness matters once it is a good part of the latency that is being reported.
        let is_late = |lag: u64, latency: u64| lag > 1_000 && lag * 2 > latency;
        Report {
            seconds,
            per_second: if seconds > 0.0 { (self.ok + self.over_limit) as f64 / seconds } else { 0.0 },
            ok: self.ok,
            over_limit: self.over_limit,
            errors: self.errors.values().sum(),
            error_causes: self.errors,
            nothing_was_limited: self.ok > 0 && !self.met_a_limit,
            unsent: self.unsent,
            client_busy: self.busy.min(1.0),
            client_was_bottleneck: self.busy > SATURATED,
            client_was_late: is_late(send_lag.p50, latency.p50) || is_late(send_lag.p99, latency.p99),
            latency_us: latency,
            send_lag_us: send_lag,
        }
    }
}

/// See [`Measurements`] for the meanings.
#[derive(Debug, Serialize)]
pub struct Report {
    pub seconds: f64,
    pub per_second: f64,
    pub ok: u64,
    pub over_limit: u64,
    pub errors: u64,
    pub error_causes: BTreeMap<String, u64>,
    pub nothing_was_limited: bool,
    pub unsent: u64,
    pub latency_us: Percentiles,
    pub send_lag_us: Percentiles,
    pub client_busy: f64,
    pub client_was_bottleneck: bool,
    pub client_was_late: bool,
}

#[derive(Debug, Serialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

impl Percentiles {
    fn of(histogram: &Histogram<u64>) -> Self {
        let [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1.0].map(|share| histogram.value_at_quantile(share));
        Self { p50, p90, p99, p999, max }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saturated_client_is_told_from_one_that_sends_late() {
        let blamed = |busy, lag, latency| {
            let mut measured = Measurements { busy, ..Measurements::default() };
            measured.lag.saturating_record(lag);
            measured.answered(Reply::Allowed, Duration::from_micros(latency));
            let report = measured.report();
            (report.client_was_bottleneck, report.client_was_late)
        };
        assert_eq!(blamed(0.97, 0, 500), (true, false));
        assert_eq!(blamed(0.02, 4_000, 4_300), (false, true));
        assert_eq!(blamed(0.2, 4_000, 90_000), (false, false));
        assert_eq!(blamed(0.6, 20, 150), (false, false));
    }

    #[test]
    fn causes_are_bounded_and_every_error_is_counted() {
        let mut measured = Measurements::default();
        (0..100).for_each(|cause| measured.failed(cause.to_string(), 2));
        let report = measured.report();
        assert_eq!((report.errors, report.error_causes.len()), (200, MAX_ERROR_KINDS + 1));
    }
}
