//! The stages for limits with a `penalty`.
//!
//! A penalty is a counter of its own beside the limit's, checked in the same script and remembered like any refusal.
//! Only the call that begins one pays a second round trip.

use std::sync::Arc;

use super::{
    background::Background,
    fallback,
    plan::{Check, Cost, Plan, Purpose, Source},
};
use crate::{
    limit::{FailurePolicy, Limit, Penalty},
    store::{Action, Counter, Deadline, Format, Op, Take},
};

/// The end of the key, after the limit's counter's. Part of the stored format.
const ENDING: &[u8] = b":penalty";

/// Where a counter's penalty is kept, if its limit has one. A limit of 0 refuses all the time anyway.
pub fn counter_of(counter: &Counter) -> Option<Counter> {
    let limit = &counter.limit;
    (limit.penalty.is_some() && limit.rate > 0).then(|| Counter {
        key: [&counter.key[..], ENDING].concat().into(),
        // What a status shows. The check has the policy, so that no count is kept for this counter.
        limit: Limit {
            name: limit.name.clone(),
            on_store_failure: Some(FailurePolicy::Allow),
            ..Limit::new(limit.rate, limit.window.clone())
        },
        format: Format::Penalty,
    })
}

/// For a limit's check, that of its penalty, if that refuses.
pub fn running<'p>(plan: &'p Plan, limit: &Check) -> Option<&'p Check> {
    limit.op.counter.limit.penalty.as_ref()?;
    Some(&plan.checks[position_of(plan, limit)?]).filter(|penalty| penalty.is_over())
}

fn position_of(plan: &Plan, limit: &Check) -> Option<usize> {
    let first = plan.checks.partition_point(|check| check.descriptor < limit.descriptor);
    let is_its = |check: &Check| check.op.counter.key.strip_suffix(ENDING) == Some(&limit.op.counter.key[..]);
    Some(first + plan.checks[first..].iter().position(is_its)?)
}

/// Adds a check for the penalty of each limit that has one.
pub fn add_checks(plan: &mut Plan) {
    let penalties = plan.checks.iter().filter(|check| check.is_limit()).filter_map(|check| {
        let look = Action::Take(Take { veto: check.take()?.veto, ..Take::new(0) });
        Some(Check::new(Op::new(counter_of(&check.op.counter)?, look), check.descriptor, check.role, check.on_failure))
    });
    for penalty in penalties.collect::<Vec<_>>() {
        // After the descriptor's other checks, some of which belong together, but before its mark.
        let is_earlier = |it: &Check| (it.descriptor, it.purpose == Purpose::UsageMark) <= (penalty.descriptor, false);
        plan.checks.insert(plan.checks.partition_point(is_earlier), penalty);
    }
}

/// Begins a penalty for each limit that has just refused and has none running. A refusal from memory begins none, since
/// the counter may have been reset meanwhile, and neither does usage, which no caller asked to have admitted.
pub async fn begin(plan: &mut Plan, background: &Arc<Background>, deadline: Deadline) {
    let (mut positions, mut ops) = (Vec::new(), Vec::new());
    for (at, penalty) in offences(plan) {
        let check = &mut plan.checks[at];
        let length = penalty.after(check.op.outcome().map_or(0, |outcome| outcome.receipt));
        let action = Action::Take(Take { max_wait: penalty.max, ..Take::new(length) });
        if check.source == Source::Local {
            let mut op = [Op::new(fallback::local_share(&check.op.counter, &background.global), action)];
            background.store.run_locally(&mut op);
            show(check, &op[0]);
        } else {
            positions.push(at);
            ops.push(Op::new(check.op.counter.clone(), action));
        }
    }
    if !ops.is_empty() {
        let runner = background.clone();
        let done = background.finish(async move { runner.run(ops).await }, Some(deadline)).await;
        positions.into_iter().zip(done.iter().flatten()).for_each(|(at, op)| show(&mut plan.checks[at], op));
    }
}

/// The positions of the penalties' checks that are to begin.
fn offences(plan: &Plan) -> Vec<(usize, Penalty)> {
    let is_decided = |check: &Check, fits| {
        matches!(check.source, Source::Store | Source::Local) && check.op.outcome().is_some_and(|it| it.fits == fits)
    };
    let refusing = plan.checks.iter().filter(|it| it.is_over() && it.cost != Cost::Usage && is_decided(it, false));
    let offences = refusing.filter_map(|limit| {
        let penalty = **limit.op.counter.limit.penalty.as_ref()?;
        let at = position_of(plan, limit)?;
        is_decided(&plan.checks[at], true).then_some((at, penalty))
    });
    offences.collect()
}

/// Lets the call that began a penalty be told how long it is.
fn show(check: &mut Check, begun: &Op) {
    if let Some(outcome) = begun.outcome() {
        check.op.result = Some(Ok(*outcome));
    }
}
