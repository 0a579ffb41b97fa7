//! What a descriptor does to a call that ends at it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::state::Builder;
use crate::{
    limit::{Algorithm, Limit, MAX_LIMIT, Unit, Window},
    rules::{
        Level, MAX_LIMITS, Refusal, Rule,
        patterns::NodeId,
        problem::quote,
        rule::Positions,
        spec::{DescriptorSpec, Field, LimitSpec},
    },
};

impl Builder {
    /// Adds the descriptor's rule, if it has an effect.
    pub(super) fn add_rule(&mut self, node: NodeId, spec: DescriptorSpec) {
        if spec.rate_limit.is_set() && spec.rate_limits.is_set() {
            self.error(spec.rate_limits.place, "a descriptor takes rate_limit or rate_limits, not both");
        }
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
        let mut refusal = self.refusal(&spec.refusal);
        if refusal.is_some() && specs.is_empty() {
            let why = "this descriptor has no limit, and those inside it do not inherit";
            self.warn(spec.refusal.place, format_args!("refusal does nothing: {why}"));
        }
        if specs.is_empty() && !exempt {
            return;
        }
        let unlimited = specs.iter().find(|limit| limit.unlimited.is_on());
        if let Some(limit) = unlimited {
            self.check_unlimited(limit, specs.len());
        }
        let unlimited = unlimited.is_some();
        let replaces = self.replaces(&specs);
        let limits = if unlimited || exempt { SmallVec::new() } else { self.limits(specs, &mut refusal) };
        let is_date = |level: &Level| limits.iter().any(|limit| limit.window_from.as_deref() == Some(&level.key));
        let rule = Rule {
            id: self.tree.rules.len(),
            domain: self.domain.clone(),
            path: self.path.clone(),
            secrets: Positions::of(&self.path, |level| level.sensitive),
            dates: Positions::of(&self.path, is_date),
            replaces,
            limits,
            unlimited,
            exempt,
            shadow_mode: spec.shadow_mode.is_on(),
            quota_mode: spec.quota_mode.is_on(),
            detailed_metric: spec.detailed_metric.is_on(),
            refusal,
            metadata: spec.metadata.value,
        };
        if !rule.limits.is_empty() && !rule.shadow_mode {
            self.tree.mark_enforced(node);
        }
        self.tree.nodes[node].rule = Some(rule.id);
        self.tree.rules.push(rule);
        self.tree.rule_nodes.push(node);
    }

    /// Warns of a mode that none of the rules from `first_rule` on has: those of a descriptor and all inside it. Envoy
    /// Gateway sets a mode on every level of a rule, which is harmless.
    pub(super) fn check_modes(&mut self, shadow: &Field<bool>, quota: &Field<bool>, first_rule: usize) {
        let rules = &self.tree.rules[first_rule..];
        let is_idle = |mode: &Field<bool>, has: fn(&Rule) -> bool| mode.is_on() && !rules.iter().any(has);
        let idle = [
            is_idle(shadow, |rule| rule.shadow_mode).then_some(("shadow_mode", shadow.place)),
            is_idle(quota, |rule| rule.quota_mode).then_some(("quota_mode", quota.place)),
        ];
        for (name, place) in idle.into_iter().flatten() {
            let why = "this descriptor has no limit, and those inside it do not inherit";
            self.warn(place, format_args!("{name} does nothing: {why}"));
        }
    }

    fn check_unlimited(&mut self, spec: &LimitSpec, limits: usize) {
        if limits > 1 {
            self.error(spec.unlimited.place, "unlimited cannot be one of several limits");
        }
        if spec.unit.is_set() {
            self.error(spec.unit.place, "an unlimited rate_limit takes no unit");
        }
        let rate = spec.requests_per_unit.value.filter(|rate| rate.0 > 0).map(|_| "requests_per_unit");
        let multiplier = spec.unit_multiplier.value.map(|_| "unit_multiplier");
        for name in rate.into_iter().chain(multiplier).chain(spec.options()) {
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

    fn limits(&mut self, mut specs: Vec<LimitSpec>, refusal: &mut Option<Arc<Refusal>>) -> SmallVec<[Limit; 1]> {
        self.apply_overlay(&mut specs, refusal);
        let mut limits = SmallVec::<[Limit; 1]>::with_capacity(specs.len());
        for spec in &specs {
            let Some(limit) = self.limit(spec) else { continue };
            let is_twin =
                |other: &&Limit| other.identity() == limit.identity() && self.keys_of(other) == self.keys_of(&limit);
            if let Some(twin) = limits.iter().find(is_twin) {
                let why = "they have the same algorithm and window";
                self.error(spec.place, format_args!("this limit would share a counter with \"{twin}\": {why}"));
            }
            limits.push(limit);
        }
        limits
    }

    /// `None` if a mistake leaves the limit's identity in doubt.
    fn limit(&mut self, spec: &LimitSpec) -> Option<Limit> {
        let is_in_flight = spec.algorithm.word() == Some(Algorithm::InFlight);
        if spec.unit.is_missing() && !spec.unlimited.unreadable && !is_in_flight && !spec.max.is_set() {
            self.error(spec.place, "the limit has no unit; give one, such as unit: minute, or say unlimited: true");
        } else if spec.unit.is_set() && spec.requests_per_unit.is_missing() && !is_in_flight {
            self.warn(spec.place, "requests_per_unit is missing, so the limit is 0 and refuses every call");
        }
        let rate = self.count("requests_per_unit", &spec.requests_per_unit, 0, MAX_LIMIT);
        let unit = spec.unit.word().or((is_in_flight || spec.max.is_set()).then_some(Unit::Minute));
        let most = unit.map_or(u32::MAX, Unit::max_multiplier);
        let multiplier = self.count("unit_multiplier", &spec.unit_multiplier, 1, most.into());
        let window = Window::new(unit.unwrap_or(Unit::Day), multiplier.unwrap_or(1) as u32, None);
        let mut limit = Limit { name: spec.name.text().map(Arc::from), ..Limit::new(rate.unwrap_or(0), window) };
        let is_known = self.set_options(spec, &mut limit);
        if !is_known || unit.is_none() || (multiplier.is_none() && !spec.unit_multiplier.is_missing()) {
            return None;
        }
        self.check_options(spec, &limit);
        Some(limit)
    }
}
