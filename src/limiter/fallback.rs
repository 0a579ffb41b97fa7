//! What answers for the checks that the store did not decide: what this replica already knows, and then each limit's
//! failure policy. `error`, `allow` and `deny` take effect in the verdict.

use super::{
    Global,
    metrics::METRICS,
    plan::{Missed, Plan, Source},
    write_behind::WriteBehind,
};
use crate::{
    limit::{Algorithm, FailurePolicy, Limit, Micros, SECOND},
    store::{Action, Counter, Keep, Op, Outcome, Store, Take},
};

pub fn apply(plan: &mut Plan, writes: &WriteBehind, now: Micros) {
    let (global, store) = (&*writes.background().global, &writes.background().store);
    plan.degraded = true;
    let mut local = Vec::new();
    for (i, check) in plan.checks.iter_mut().enumerate() {
        let Some(failure) = check.op.failure() else { continue };
        check.missed = Some(if failure.maybe_charged { Missed::Uncertain } else { Missed::Unsent });
        let known = check.take().filter(|_| check.is_limit()).and_then(|take| match check.on_failure {
            _ if check.op.counter.limit.rate == 0 => Some(refuse_all(&check.op, store)),
            FailurePolicy::Allow => None,
            _ => global
                .refusals
                .as_ref()?
                .last_known(&check.op, take, now)
                .or_else(|| known_full(&check.op, take, writes)),
        });
        if let Some(outcome) = known {
            (check.op.result, check.source) = (Some(Ok(outcome)), Source::Memory);
            continue;
        }
        if check.is_limit() {
            METRICS.count_policy(check.on_failure);
        }
        if check.on_failure == FailurePolicy::Local {
            let action = check.take().map_or(check.op.action, |take| Action::Take(Take { inherit: false, ..take }));
            local.push((i, Op::new(stand_in(&check.op.counter, global, store), action)));
        }
    }
    let (positions, mut ops): (Vec<_>, Vec<_>) = local.into_iter().unzip();
    store.run_locally(&mut ops);
    for (i, op) in positions.into_iter().zip(ops) {
        let check = &mut plan.checks[i];
        (check.op.result, check.source) = (op.result, Source::Local);
    }
}

/// The refusal of a tolerant limit whose last count, with what was admitted here since, leaves no room.
fn known_full(op: &Op, take: Take, writes: &WriteBehind) -> Option<Outcome> {
    if op.counter.limit.tolerance.is_zero() {
        return None;
    }
    // A cost of 0 has the counter read, which works also where Redis is too far for any call to wait for.
    writes.add(&op.counter, 0);
    let now = writes.background().store.now();
    let known = writes.background().global.counts.estimate(&op.counter, now)?;
    let reset = if op.counter.limit.algorithm == Algorithm::FixedWindow { known.reset } else { SECOND };
    (known.left.max(0).unsigned_abs() < take.cost.max(1)).then(|| Outcome {
        left: known.left,
        reset,
        now,
        ..Outcome::default()
    })
}

/// As [`local_share`], set to its share of the last count that this replica saw, if that is new.
fn stand_in(counter: &Counter, global: &Global, store: &Store) -> Counter {
    let local = local_share(counter, global);
    if let Some(known) = global.counts.news(counter, store.now()) {
        let used =
            counter.limit.capacity().saturating_sub_signed(known.left).div_ceil(global.options.expected_replicas);
        let actions = [Action::Refund(u64::MAX), Action::Take(Take { keep: Keep::Always, ..Take::new(used) })];
        store.run_locally(&mut actions.map(|action| Op::new(local.clone(), action)));
    }
    local
}

/// The counter that stands in for one in Redis under the policy `local`, with this replica's share of the limit.
pub fn local_share(counter: &Counter, global: &Global) -> Counter {
    let share = |amount: u64| amount.div_ceil(global.options.expected_replicas);
    let Limit { rate, burst, .. } = counter.limit;
    let limit = Limit { rate: share(rate), burst: burst.map(share), ..counter.limit.clone() };
    Counter { key: counter.short_key().into_owned().into(), limit, format: counter.format }
}

/// The outcome under a rate of 0, which no count can change.
pub fn refuse_all(op: &Op, store: &Store) -> Outcome {
    let mut look = [Op::new(op.counter.clone(), Action::LOOK)];
    store.run_locally(&mut look);
    *look[0].outcome().expect("the embedded store does not fail")
}
