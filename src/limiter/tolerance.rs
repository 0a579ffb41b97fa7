//! The stage for limits with a `tolerance`: it admits from memory, and leaves the cost to be written later.
//!
//! A replica holds at most its allowance, the tolerance divided by the number of replicas, that the store has not
//! confirmed. Once a counter is full, each replica's next reply tells it so, and it admits no more. So all together
//! admit at most the limit and one allowance each. Refusals are left to the store.

#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak, atomic::Ordering::Relaxed};

use super::{
    background::Background,
    counts::Admission,
    metrics::METRICS,
    plan::{Missed, Plan, Source},
    replicas,
    write_behind::{self, Due, WriteBehind},
};
use crate::{
    limit::{Limit, Micros, SECOND},
    rules::Rules,
    store::{Outcome, Take},
};

/// Cost that is still held when its fixed window ends is never counted, so that of a shorter window is not held long.
const SHORT_WINDOW: Micros = 60 * SECOND;

fn allowance(limit: &Limit, replicas: u64) -> u64 {
    limit.tolerance.of(limit.capacity()) / replicas
}

/// Decides the checks that fit their allowance. Returns whether the call then needs no store.
pub fn admit(plan: &mut Plan, writes: &WriteBehind) -> bool {
    let (global, now) = (&writes.background().global, writes.background().store.now());
    let Some(replicas) = global.replicas.count(now).filter(|_| writes.has_room()) else { return false };
    let replicas = replicas.max(global.options.expected_replicas);
    for check in plan.checks.iter_mut().filter(|check| check.op.is_pending() && !check.was_spent) {
        let Some(Take { cost: cost @ 1.., inherit: false, .. }) = check.take() else { continue };
        let allowance @ 1.. = allowance(&check.op.counter.limit, replicas) else { continue };
        let due = match global.counts.admit(&check.op.counter, cost, allowance, now) {
            Admission::Held { before, unconfirmed } => {
                let (left, reset) = before.map_or((0, 0), |before| (before.left, before.reset));
                check.op.result =
                    Some(Ok(Outcome { fits: true, charged: true, left, reset, now, ..Outcome::default() }));
                check.source = Source::Allowance { was_read: before.is_some() };
                METRICS.tolerated.inc();
                let limit = &check.op.counter.limit;
                match before {
                    // The allowance is to be free again before it runs out.
                    _ if unconfirmed > cost && unconfirmed > allowance / 4 => Due::Now,
                    // Its caller is back, and would like to see its limit.
                    None if unconfirmed > cost => Due::NextTick,
                    Some(known) if known.left.unsigned_abs() <= limit.tolerance.of(limit.capacity()) => Due::NextTick,
                    _ if limit.window.period() < SHORT_WINDOW => Due::NextTick,
                    _ => Due::WithRollCall,
                }
            }
            Admission::Exact { unconfirmed: 0 } => Due::WithRollCall,
            Admission::Exact { .. } => Due::Now,
        };
        if due != Due::WithRollCall {
            writes.send_by(due);
        }
    }
    let is_decided = plan.checks.iter().all(|check| !check.is_limit() || !check.op.is_pending());
    if is_decided {
        // What is left are the marks of stated costs, which can be taken later.
        plan.checks.iter_mut().filter(|check| check.op.is_pending()).for_each(|it| it.missed = Some(Missed::Unsent));
    }
    is_decided
}

/// Has this replica counted for as long as its rules have a tolerance. The limiter that was started last does that for
/// its process, in step with its own writes, so that both go in one script.
pub fn start_roll_calls(background: &Arc<Background>) {
    let (turn, background) = (background.global.limiters.fetch_add(1, Relaxed) + 1, Arc::downgrade(background));
    tokio::spawn(async move {
        let mut rules: (Weak<Rules>, bool) = Default::default();
        while let Some(background) = background.upgrade().filter(|it| it.global.limiters.load(Relaxed) == turn) {
            let global = &background.global;
            if let Some(current) = global.rules().filter(|current| Arc::as_ptr(current) != rules.0.as_ptr()) {
                let mut limits = current.all().iter().flat_map(|rule| &rule.limits);
                rules = (Arc::downgrade(&current), limits.any(|limit| !limit.tolerance.is_zero()));
            }
            let is_wanted = rules.1 && !background.stopping.is_cancelled();
            let due = || global.replicas.roll_call(global.keys(), background.store.now()).filter(|_| is_wanted);
            if let Some(mut roll_call) = due() {
                roll_call.ops = background.run(roll_call.ops).await;
                global.replicas.learn(roll_call);
            }
            let tick = background.next_tick(if due().is_some() { write_behind::INTERVAL } else { replicas::PERIOD });
            drop(background);
            tick.await;
        }
    });
}
