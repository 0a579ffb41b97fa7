//! What each of the options in `spec::limit_options!` does to a limit, whether its rule or the overlay gives it.

use super::state::Builder;
use crate::{
    limit::{Algorithm, Keyword, Limit, MAX_LIMIT, Unit, Window, Zone},
    rules::{
        problem::quote,
        spec::{Count, Field, LimitSpec, Text},
    },
};

impl Builder {
    /// Sets the options on the limit, and reports what would be wrong on any limit. An item of the overlay comes through
    /// here alone too, with a made-up rate and window. Returns `false` if a mistake leaves the limit's identity in doubt.
    pub(super) fn set_options(&mut self, spec: &LimitSpec, limit: &mut Limit) -> bool {
        limit.algorithm = spec.algorithm.word().unwrap_or_default();
        limit.charge = spec.charge.word();
        limit.on_store_failure = spec.on_store_failure.word();

        let is_bucket = limit.algorithm.is_bucket();
        limit.burst = self.count("burst", &spec.burst, 1, MAX_LIMIT).filter(|_| is_bucket);

        limit.lease = spec.lease.is_on();
        if limit.lease && limit.algorithm == Algorithm::LeakyBucket {
            self.error(spec.lease.place, "a leaky_bucket cannot be leased: each call needs its own turn");
        }

        limit.tolerance = spec.tolerance.value.unwrap_or_default();
        if !limit.tolerance.is_zero() && limit.lease {
            self.error(spec.tolerance.place, "a limit takes lease or tolerance, not both");
        } else if !limit.tolerance.is_zero() && limit.algorithm == Algorithm::LeakyBucket {
            self.error(spec.tolerance.place, "a leaky_bucket cannot have a tolerance: each call needs its own turn");
        }

        self.set_holding(spec, limit);
        self.set_reactions(spec, limit);

        let zone = self.zone(&spec.time_zone);
        let is_known = !spec.algorithm.unreadable && (zone.is_some() || spec.time_zone.is_missing());
        limit.window = Window::new(limit.window.unit(), limit.window.multiplier(), zone.filter(|_| !is_bucket));
        self.set_retention(spec, limit);
        let has_months = !is_bucket && limit.window.unit() >= Unit::Month;
        limit.window_from = spec.window_from.text().filter(|_| has_months).map(Into::into);
        is_known
    }

    /// Reports the options that do not suit this limit's algorithm, rate or window.
    pub(super) fn check_options(&mut self, spec: &LimitSpec, limit: &Limit) {
        self.check_holding(spec, limit);
        let is_bucket = limit.algorithm.is_bucket();
        if spec.burst.is_set() && !is_bucket {
            let cause = format!("burst does nothing on a {}; add algorithm: token_bucket", limit.algorithm.word());
            self.warn(spec.burst.place, cause);
        } else if spec.burst.is_set() && matches!(spec.requests_per_unit.value, Some(Count(0))) {
            self.warn(spec.burst.place, "burst does nothing at a rate of 0, which refuses every call");
        }
        if spec.retain.is_set() && limit.retain.is_none() {
            self.warn(spec.retain.place, "retain does nothing here: it needs a fixed_window of a day or more");
        }
        // An overlay cannot choose among a rule's limits, nor know which rules a control plane will send.
        let (place, is_own) =
            (spec.window_from.place, spec.place.line > 0 && spec.window_from.place.file == spec.place.file);
        match &limit.window_from {
            Some(key) if self.path.iter().all(|level| *level.key != **key) => {
                let cause = format!("window_from: the rule has no level with the key {}", quote(key));
                if is_own { self.error(place, cause) } else { self.warn(place, cause) }
            }
            None if spec.window_from.is_set() && is_own => {
                self.warn(place, "window_from does nothing except on a window of months or years");
            }
            _ => {}
        }
        self.check_reactions(spec, limit);
        if spec.time_zone.is_set() && is_bucket {
            self.warn(spec.time_zone.place, "time_zone does nothing on a bucket, which has no calendar");
        } else if spec.time_zone.is_set() && limit.window.unit() < Unit::Day {
            self.warn(spec.time_zone.place, "time_zone does nothing with a unit shorter than a day");
        }
    }

    fn set_retention(&mut self, spec: &LimitSpec, limit: &mut Limit) {
        let time = spec.retain.value.map(|time| time.0);
        if time.is_some_and(|time| time < Window::from(Unit::Hour).period()) {
            self.error(spec.retain.place, "retain must be an hour or more; m is minutes, so write months in days");
        }
        let is_long = limit.window.period() >= Window::from(Unit::Day).period();
        limit.retain = time.filter(|_| limit.algorithm == Algorithm::FixedWindow && is_long);
    }

    fn zone(&mut self, field: &Field<Text>) -> Option<Zone> {
        let name = field.text()?;
        let zone = Zone::named(name.trim());
        if zone.is_none() {
            let cause = format!("time_zone: {} is not an IANA time zone such as Europe/Berlin", quote(name));
            self.error(field.place, cause);
        }
        zone
    }

    /// The number, if it is given and within these bounds.
    pub(super) fn count(&mut self, name: &str, field: &Field<Count>, least: u64, most: u64) -> Option<u64> {
        field.within(name, least, most).map_err(|cause| self.error(field.place, cause)).ok()?
    }
}
