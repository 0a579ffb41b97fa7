//! What a descriptor does to a call that ends at it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Builder;
use crate::{
    limit::{Algorithm, Keyword, Limit, MAX_LIMIT, Unit, Window, Zone},
    rules::{
        MAX_LIMITS, Rule,
        patterns::NodeId,
        problem::quote,
        spec::{Count, DescriptorSpec, Field, LimitSpec, Text, Word},
    },
};

impl Builder {
    /// Adds the descriptor's rule, if it has an effect.
    pub(super) fn add_rule(&mut self, node: NodeId, spec: DescriptorSpec) {
        if spec.rate_limit.is_set() && spec.rate_limits.is_set() {
            self.error(spec.rate_limits.place, "a descriptor takes rate_limit or rate_limits, not both");
        }
        let readable = !(spec.rate_limit.unreadable || spec.rate_limits.unreadable);
        let mut specs = spec.rate_limits.value.unwrap_or_default();
        specs.extend(spec.rate_limit.value.map(|limit| LimitSpec { place: spec.rate_limit.place, ..*limit }));
        if specs.len() > MAX_LIMITS {
            self.error(
                spec.rate_limits.place,
                format_args!("there are {} limits; the most is {MAX_LIMITS}", specs.len()),
            );
            specs.truncate(MAX_LIMITS);
        }
        let exempt = spec.exempt.is_on();
        if exempt && !specs.is_empty() {
            self.error(spec.exempt.place, "exempt lifts every limit, so this descriptor cannot have one");
        }
        for (name, flag) in [("shadow_mode", &spec.shadow_mode), ("quota_mode", &spec.quota_mode)] {
            if flag.is_on() && specs.is_empty() && readable {
                let why = "this descriptor has no limit, and those inside it do not inherit";
                self.warn(flag.place, format_args!("{name} does nothing: {why}"));
            }
        }
        if specs.is_empty() && !exempt {
            return;
        }
        let unlimited = specs.iter().find(|limit| limit.unlimited.is_on());
        if let Some(limit) = unlimited {
            self.check_unlimited(limit, specs.len());
        }
        let unlimited = unlimited.is_some();
        let rule = Rule {
            id: self.tree.rules.len(),
            domain: self.domain.clone(),
            path: self.path.clone(),
            replaces: self.replaces(&specs),
            limits: if unlimited || exempt { SmallVec::new() } else { self.limits(specs) },
            unlimited,
            exempt,
            shadow_mode: spec.shadow_mode.is_on(),
            quota_mode: spec.quota_mode.is_on(),
            detailed_metric: spec.detailed_metric.is_on(),
            metadata: spec.metadata.value,
        };
        if !rule.limits.is_empty() && !rule.shadow_mode {
            self.tree.mark_enforced(node);
        }
        self.tree.nodes[node].rule = Some(rule.id);
        self.tree.rules.push(rule);
        self.tree.rule_nodes.push(node);
    }

    fn check_unlimited(&mut self, spec: &LimitSpec, limits: usize) {
        if limits > 1 {
            self.error(spec.unlimited.place, "unlimited cannot be one of several limits");
        }
        if spec.unit.is_set() {
            self.error(spec.unit.place, "an unlimited rate_limit takes no unit");
        }
        let options = [
            ("requests_per_unit", spec.requests_per_unit.value.is_some_and(|rate| rate.0 > 0)),
            ("unit_multiplier", spec.unit_multiplier.is_set()),
            ("algorithm", spec.algorithm.is_set()),
            ("burst", spec.burst.is_set()),
            ("time_zone", spec.time_zone.is_set()),
            ("charge", spec.charge.is_set()),
            ("on_store_failure", spec.on_store_failure.is_set()),
            ("lease", spec.lease.is_on()),
        ];
        for (name, _) in options.into_iter().filter(|(_, set)| *set) {
            self.warn(spec.unlimited.place, format_args!("{name} does nothing beside unlimited"));
        }
    }

    fn replaces(&mut self, specs: &[LimitSpec]) -> Vec<Arc<str>> {
        let mut names = Vec::new();
        for item in specs.iter().flat_map(|limit| limit.replaces.value.iter().flatten()) {
            match item.name.text() {
                None if item.name.unreadable => {}
                None => self.error(item.place, "an item of replaces has no name"),
                Some(name) if specs.iter().any(|limit| limit.name.text() == Some(name)) => {
                    self.error(item.place, format_args!("replaces names its own rule, {}", quote(name)));
                }
                Some(name) => {
                    let name = Arc::<str>::from(name);
                    self.replaced.push((self.domain.clone(), name.clone(), self.or_file(item.place)));
                    names.push(name);
                }
            }
        }
        names
    }

    fn limits(&mut self, mut specs: Vec<LimitSpec>) -> SmallVec<[Limit; 1]> {
        self.apply_overlay(&mut specs);
        let mut limits = SmallVec::<[Limit; 1]>::with_capacity(specs.len());
        for spec in &specs {
            let Some(limit) = self.limit(spec) else { continue };
            if let Some(twin) = limits.iter().find(|other| other.identity() == limit.identity()) {
                let why = "they have the same algorithm and window";
                self.error(spec.place, format_args!("this limit would share a counter with \"{twin}\": {why}"));
            }
            limits.push(limit);
        }
        limits
    }

    /// `None` if a mistake leaves the limit's identity in doubt.
    fn limit(&mut self, spec: &LimitSpec) -> Option<Limit> {
        if spec.unit.is_missing() && !spec.unlimited.unreadable {
            self.error(spec.place, "the limit has no unit; give one, such as unit: minute, or say unlimited: true");
        } else if spec.unit.is_set() && spec.requests_per_unit.is_missing() {
            self.warn(spec.place, "requests_per_unit is missing, so the limit is 0 and refuses every call");
        }
        let rate = self.count("requests_per_unit", &spec.requests_per_unit, 0, MAX_LIMIT);
        let burst = self.burst(&spec.burst);
        let unit = spec.unit.value.map(|Word(unit)| unit);
        let most = unit.map_or(u32::MAX, Unit::max_multiplier);
        let multiplier = self.count("unit_multiplier", &spec.unit_multiplier, 1, most.into());
        let zone = self.zone(&spec.time_zone);
        self.check_lease(&spec.lease, &spec.algorithm);
        let lost = spec.algorithm.unreadable
            || (multiplier.is_none() && !spec.unit_multiplier.is_missing())
            || (zone.is_none() && !spec.time_zone.is_missing());
        let unit = unit.filter(|_| !lost)?;
        let algorithm = spec.algorithm.value.map(|Word(algorithm)| algorithm).unwrap_or_default();
        self.check_options(spec, algorithm, unit, rate);
        Some(Limit {
            algorithm,
            rate: rate.unwrap_or(0),
            window: Window::new(unit, multiplier.unwrap_or(1) as u32, zone.filter(|_| !algorithm.is_bucket())),
            burst: burst.filter(|_| algorithm.is_bucket()),
            charge: spec.charge.value.map(|Word(charge)| charge),
            on_store_failure: spec.on_store_failure.value.map(|Word(policy)| policy),
            lease: spec.lease.is_on(),
            name: spec.name.text().map(Arc::from),
        })
    }

    fn check_options(&mut self, spec: &LimitSpec, algorithm: Algorithm, unit: Unit, rate: Option<u64>) {
        if spec.burst.is_set() && !algorithm.is_bucket() {
            let cause = format!("burst does nothing on a {}; add algorithm: token_bucket", algorithm.word());
            self.warn(spec.burst.place, cause);
        } else if spec.burst.is_set() && rate == Some(0) {
            self.warn(spec.burst.place, "burst does nothing at a rate of 0, which refuses every call");
        }
        if spec.time_zone.is_set() && algorithm.is_bucket() {
            self.warn(spec.time_zone.place, "time_zone does nothing on a bucket, which has no calendar");
        } else if spec.time_zone.is_set() && unit < Unit::Day {
            self.warn(spec.time_zone.place, "time_zone does nothing with a unit shorter than a day");
        }
    }

    pub(super) fn check_lease(&mut self, lease: &Field<bool>, algorithm: &Field<Word<Algorithm>>) {
        if lease.is_on() && matches!(algorithm.value, Some(Word(Algorithm::LeakyBucket))) {
            self.error(lease.place, "a leaky_bucket cannot be leased: each call needs its own turn");
        }
    }

    pub(super) fn burst(&mut self, field: &Field<Count>) -> Option<u64> {
        self.count("burst", field, 1, MAX_LIMIT)
    }

    pub(super) fn zone(&mut self, field: &Field<Text>) -> Option<Zone> {
        let name = field.text()?;
        let zone = Zone::named(name.trim());
        if zone.is_none() {
            let cause = format!("time_zone: {} is not an IANA time zone such as Europe/Berlin", quote(name));
            self.error(field.place, cause);
        }
        zone
    }

    fn count(&mut self, name: &str, field: &Field<Count>, least: u64, most: u64) -> Option<u64> {
        let Count(count) = field.value?;
        let fits = (least..=most).contains(&count);
        if !fits {
            self.error(field.place, format_args!("{name} must be from {least} to {most}"));
        }
        fits.then_some(count)
    }
}
