//! What adjustments do to a call. It follows `resolve`, and never asks the store.

use std::{cell::LazyCell, sync::Arc};

use super::{
    copy::Adjustments,
    index::Effect,
    record::{self, Size},
};
use crate::{
    call::Call,
    limit::{FailurePolicy, Limit, MAX_LIMIT, Micros, Unit, Window},
    limiter::{
        answer::Error,
        global::Global,
        metrics::METRICS,
        plan::{Check, Plan, Role},
    },
    rules::Rules,
    store::{Action, Counter, KeySpace, Op, Stem, Store, Take},
};

/// The name of the limit that stands for a block with an end. It is the one limit of 0 that a caller can wait out.
pub const TIMED_BLOCK: &str = "temporarily_blocked";

/// The checks that stand for a call's blocks, by their descriptor and key, and the time until each ends.
#[derive(Default)]
pub struct Blocked(Vec<(usize, bytes::Bytes, Micros)>);

/// Gives the call's counters their adjusted limits, and each blocked descriptor a limit of 0.
#[inline]
pub fn apply(plan: &mut Plan, call: &Call, rules: &Rules, global: &Global, store: &Store) -> Result<Blocked, Error> {
    let (adjustments, now) = (&global.adjustments, LazyCell::new(|| store.now()));
    if adjustments.index.of_counters() > 0 {
        if plan.statuses.iter().any(|status| status.overridden) {
            outrank_call_overrides(plan, call, rules, global, *now)?;
        }
        for check in plan.checks.iter_mut().filter(|check| check.is_limit()) {
            adjustments.adjust(&mut check.op.counter, global.keys(), || *now);
        }
    }
    Ok(if adjustments.index.blocks() > 0 { add_blocks(plan, call, global, || *now) } else { Blocked::default() })
}

impl Adjustments {
    /// Applies a counter's override, and then its credits. Returns whether it has an override.
    pub(in crate::limiter) fn adjust(&self, counter: &mut Counter, keys: &KeySpace, now: impl Fn() -> Micros) -> bool {
        let mut size = None::<Size>;
        // While a credit is replaced, the index has both the old sum and the new.
        let mut credits = smallvec::SmallVec::<[(Micros, u64); 2]>::new();
        self.index.visit_counter(record::bare_key(counter, keys), |row| match row.effect {
            _ if row.ends <= now() => {}
            Effect::Override { size: latest, .. } => size = Some(latest),
            Effect::Credit { amount, fades_from, .. } => {
                let (ahead, fading) = (row.ends - now(), row.ends.saturating_sub(fades_from));
                let faded = || (u128::from(amount) * u128::from(ahead)).div_ceil(fading.into()) as u64;
                credits.retain(|(ends, _)| *ends != row.ends);
                credits.push((row.ends, if ahead < fading { faded() } else { amount }));
            }
            Effect::Block(_) => {}
        });
        let limit = &mut counter.limit;
        if let Some(size) = size {
            size.apply(limit);
        }
        limit.rate = credits.iter().fold(limit.rate, |rate, (_, amount)| (rate + amount).min(MAX_LIMIT));
        size.is_some()
    }
}

/// Resolves the call again without each `limit` of its own that would take the place of an operator's override.
fn outrank_call_overrides(
    plan: &mut Plan,
    call: &Call,
    rules: &Rules,
    global: &Global,
    now: Micros,
) -> Result<(), Error> {
    let resolve = |call: &Call| {
        let mut plan = Plan::default();
        plan.resolve(call, rules, &global.options, global.keys()).map(|()| plan)
    };
    let mut bare = call.clone();
    bare.descriptors.iter_mut().for_each(|descriptor| descriptor.limit = None);
    let mut outranked = None;
    for Check { op: Op { mut counter, .. }, descriptor, .. } in
        resolve(&bare)?.checks.into_iter().filter(Check::is_limit)
    {
        let is_kept = plan.checks.iter().filter(|check| check.descriptor == descriptor).any(|check| {
            check.is_limit() && check.op.counter.key == counter.key && check.op.counter.limit == counter.limit
        });
        if !is_kept && global.adjustments.adjust(&mut counter, global.keys(), || now) {
            outranked.get_or_insert_with(|| call.clone()).descriptors[descriptor].limit = None;
        }
    }
    if let Some(call) = outranked {
        *plan = resolve(&call)?;
    }
    Ok(())
}

/// A limit of 0 refuses from memory, under every failure policy, and still lets usage be recorded.
fn add_blocks(plan: &mut Plan, call: &Call, global: &Global, now: impl Fn() -> Micros) -> Blocked {
    let mut blocked = Vec::new();
    for (index, descriptor) in call.descriptors.iter().enumerate() {
        let mut ends = 0;
        global.adjustments.index.visit_blocks(&call.domain, &descriptor.entries, |row| ends = ends.max(row.ends));
        if ends == 0 || ends <= now() {
            continue;
        }
        let mut stem = Stem::default();
        stem.restart(&call.domain);
        let day = Window::from(Unit::Day);
        let (name, wait) = if ends == Micros::MAX { ("blocked", day.period()) } else { (TIMED_BLOCK, ends - now()) };
        let limit = Limit { name: Some(Arc::from(name)), ..Limit::new(0, day) };
        let counter = Counter::new(global.keys().named_key(&stem, "blocked"), limit);
        blocked.push((index, counter.key.clone(), wait));
        let op = Op::new(counter, Action::Take(Take { veto: true, ..Take::new(0) }));
        // A descriptor's first check gives it its role, so no shadow or quota rule softens this one.
        let first = plan.checks.partition_point(|check| check.descriptor < index);
        plan.checks.insert(first, Check::new(op, index, Role::Ordinary, FailurePolicy::Deny));
        plan.statuses[index].unlimited = false;
    }
    if !blocked.is_empty() {
        METRICS.blocked.inc();
    }
    Blocked(blocked)
}

impl Blocked {
    /// Once the checks are decided, makes each block's reset the time to its end.
    #[inline]
    pub fn set_resets(self, plan: &mut Plan) {
        for (index, key, wait) in self.0 {
            let first = plan.checks.partition_point(|check| check.descriptor < index);
            let check = plan.checks[first..].iter_mut().find(|check| check.op.counter.key == key);
            if let Some(Ok(outcome)) = check.and_then(|check| check.op.result.as_mut()) {
                outcome.reset = wait;
            }
        }
    }
}
