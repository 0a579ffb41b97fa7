//! The options of limits that hold something until a closing call, and those that weigh costs and name counters.

use super::state::Builder;
use crate::{
    limit::{Algorithm, Limit, MAX_HOLDERS, MAX_LIMIT, MAX_TIMEOUT, SECOND, Unit},
    rules::{
        problem::quote,
        spec::{LimitSpec, Time},
    },
};

impl Builder {
    /// A part of [`Builder::set_options`], after the algorithm, `lease` and `tolerance`.
    pub(super) fn set_holding(&mut self, spec: &LimitSpec, limit: &mut Limit) {
        let max = self.count("max", &spec.max, 0, MAX_HOLDERS);
        let reserve = self.count("reserve", &spec.reserve, 1, MAX_LIMIT);
        let weight = self.count("weight", &spec.weight, 1, MAX_LIMIT);
        let (name, place) = if limit.algorithm == Algorithm::InFlight {
            (limit.rate, limit.window) = (max.unwrap_or(0), Unit::Minute.into());
            ("in_flight", spec.algorithm.place)
        } else {
            (limit.reserve, limit.weight) = (reserve.unwrap_or(0), weight.unwrap_or(1));
            ("reserve", spec.reserve.place)
        };
        if limit.holds() && (limit.lease || !limit.tolerance.is_zero()) {
            let other = if limit.lease { "lease" } else { "tolerance" };
            self.error(place, format_args!("{name} cannot go with {other}: the store must know each call's ticket"));
        }
        if limit.reserve > 0 && limit.algorithm == Algorithm::LeakyBucket {
            self.error(place, "a leaky_bucket cannot reserve: a turn that has passed cannot be given back");
        }
        match spec.timeout.value {
            Some(Time(timeout @ SECOND..=MAX_TIMEOUT)) if limit.holds() => limit.timeout = timeout,
            Some(Time(SECOND..=MAX_TIMEOUT)) | None => {}
            Some(_) => self.error(spec.timeout.place, "timeout must be from 1s to 24h"),
        }
        if spec.count_by.is_blank() {
            self.error(spec.count_by.place, "count_by is empty; list the keys that name the counter, or remove it");
        }
        limit.count_by = spec.count_by.value.as_ref().map(|keys| keys.iter().map(|key| key.0.clone()).collect());
    }

    /// A part of [`Builder::check_options`].
    pub(super) fn check_holding(&mut self, spec: &LimitSpec, limit: &Limit) {
        if limit.algorithm == Algorithm::InFlight {
            self.check_in_flight(spec);
        } else if spec.max.is_set() {
            self.error(spec.max.place, "max is for algorithm: in_flight; other limits have requests_per_unit");
        }
        if spec.timeout.is_set() && !limit.holds() {
            self.warn(spec.timeout.place, "timeout does nothing without reserve or algorithm: in_flight");
        }
        if spec.charge.is_set() && limit.holds() {
            self.warn(spec.charge.place, "charge does nothing here: a refused call holds nothing");
        }
        if limit.reserve.saturating_mul(limit.weight) > limit.capacity() && limit.rate > 0 {
            let what = if limit.weight > 1 { "reserve times weight" } else { "reserve" };
            let cause = format!("{what} is above the limit, so every call that states no cost is refused");
            self.warn(spec.reserve.place, cause);
        }
        let keys = limit.count_by.as_deref().unwrap_or_default();
        for (i, key) in keys.iter().enumerate() {
            if self.path.iter().all(|level| level.key != *key) {
                let cause = format!("count_by: the rule has no level with the key {}", quote(key));
                self.error(spec.count_by.place, cause);
            } else if keys[..i].contains(key) {
                self.error(spec.count_by.place, format_args!("count_by has {} twice", quote(key)));
            }
        }
    }

    /// The keys of the entries that name a limit's counter.
    pub(super) fn keys_of<'a>(&'a self, limit: &'a Limit) -> Vec<&'a str> {
        match &limit.count_by {
            Some(keys) => keys.iter().map(|key| &**key).collect(),
            None => self.path.iter().map(|level| &*level.key).collect(),
        }
    }

    fn check_in_flight(&mut self, spec: &LimitSpec) {
        if spec.max.is_missing() {
            self.error(spec.algorithm.place, "in_flight needs max, the number of calls at once");
        }
        // A control plane's rule always has a rate, and the overlay cannot remove it.
        let is_written = spec.place.line > 0;
        let idle = [
            ("requests_per_unit", is_written && spec.requests_per_unit.is_set(), spec.requests_per_unit.place),
            ("unit", is_written && spec.unit.is_set(), spec.unit.place),
            ("unit_multiplier", is_written && spec.unit_multiplier.is_set(), spec.unit_multiplier.place),
            ("reserve", spec.reserve.is_set(), spec.reserve.place),
            ("weight", spec.weight.is_set(), spec.weight.place),
        ];
        for (name, _, place) in idle.into_iter().filter(|(_, is_set, _)| *is_set) {
            self.warn(place, format_args!("{name} does nothing on in_flight, where each call takes one place"));
        }
    }
}
