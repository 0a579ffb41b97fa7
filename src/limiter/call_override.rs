//! The limit that a descriptor brings along in its `limit` field.

use crate::{
    call::Override,
    limit::{Limit, OVERRIDE_SUFFIX, Unit, Window},
    rules::Rule,
    store::Counter,
};

pub struct CallOverride {
    pub limit: Limit,
    /// The position of the rule's limit that has its window, which it replaces. Without one it stands in for them all.
    pub replaces: Option<usize>,
}

impl CallOverride {
    pub fn new(Override { rate, unit, multiplier }: Override, rule: Option<&Rule>) -> Self {
        let like = |model: &Limit| Limit {
            algorithm: model.algorithm,
            charge: model.charge,
            retain: model.retain.filter(|_| unit.seconds() * u64::from(multiplier) >= Unit::Day.seconds()),
            window_from: model.window_from.clone(),
            penalty: model.penalty.clone(),
            notify_at: model.notify_at.clone(),
            on_store_failure: model.on_store_failure,
            reserve: model.reserve,
            timeout: model.timeout,
            weight: model.weight,
            count_by: model.count_by.clone(),
            ..Limit::new(rate.into(), Window::new(unit, multiplier, model.window.zone().cloned()))
        };
        let limits = rule.map_or(&[][..], |rule| &rule.limits);
        let replaces = limits.iter().position(|it| it.unit().is_some() && like(it).identity() == it.identity());
        let model = replaces.map(|at| &limits[at]).or_else(|| limits.iter().find(|limit| limit.unit().is_some()));
        let limit = model.map_or_else(|| Limit::new(rate.into(), Window::new(unit, multiplier, None)), like);
        Self { limit, replaces }
    }

    /// A bucket refills at the rate of whoever writes it, so an override would give back what another limit has used.
    /// Each size gets a bucket of its own, which this returns, and which starts from `counter`.
    pub fn own_bucket(&self, counter: &Counter, rule: Option<&Rule>) -> Option<Counter> {
        let replaced = rule.zip(self.replaces).map(|(rule, at)| rule.limits[at].size());
        (self.limit.algorithm.is_bucket() && replaced != Some(self.limit.size())).then(|| {
            let key = [&counter.key[..], format!("{OVERRIDE_SUFFIX}{}", self.limit.rate).as_bytes()].concat();
            Counter::new(key.into(), self.limit.clone())
        })
    }
}
