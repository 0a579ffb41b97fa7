//! Leaky buckets: how long a call may wait for its turn, and how long its answer is held back.

use std::time::Duration;

use foldhash::HashMap;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{
    Caller, Hold,
    plan::{Check, Plan, Role},
    verdict::Verdict,
};
use crate::{
    limit::{Algorithm, MAX_EXACT, Micros},
    store::{Action, Keep, Take},
};

/// A call's right to wait.
pub struct MayWait {
    max_wait: Duration,
    /// When the caller must have its answer.
    until: Option<Instant>,
    permit: Option<OwnedSemaphorePermit>,
}

fn is_leaky(check: &Check) -> bool {
    check.is_limit() && check.op.counter.limit.algorithm == Algorithm::LeakyBucket
}

/// Tells the call's leaky buckets how long it can wait.
pub fn allow_wait(plan: &mut Plan, caller: Caller<'_>, began: Instant, max_hold: Duration) -> Box<MayWait> {
    let permit = caller.hold_slots.map(|permits| permits.clone().try_acquire_owned().ok());
    let max_wait = match permit {
        Some(None) => Duration::ZERO,
        _ => caller.answer_within().unwrap_or(Duration::MAX).min(max_hold),
    };
    for check in plan.checks.iter_mut().filter(|check| is_leaky(check)) {
        if let Action::Take(take) = &mut check.op.action {
            take.max_wait = max_wait.as_micros().min(MAX_EXACT.into()) as Micros;
        }
    }
    let until = caller.answer_within().and_then(|within| began.checked_add(within));
    Box::new(MayWait { max_wait, until, permit: permit.flatten() })
}

/// A turn cannot be given back once another is taken after it. So where charges may have to be undone, turns are only
/// tried at first, or a flood of refused calls would fill the bucket. Returns whether any are.
pub fn put_turns_on_trial(plan: &mut Plan) -> bool {
    let mut uses = HashMap::<_, usize>::default();
    plan.checks.iter().for_each(|check| *uses.entry(check.op.counter.key.clone()).or_default() += 1);
    let mut any = false;
    // A trial would hide its cost from the same counter's later ops.
    for check in plan.checks.iter_mut().filter(|check| is_leaky(check) && uses[&check.op.counter.key] == 1) {
        if let Action::Take(take @ Take { keep: Keep::Never, inherit: false, cost: 1.., .. }) = &mut check.op.action {
            (take.trial, any) = (true, true);
        }
    }
    any
}

/// Unless the call is refused, makes the turns that fitted pending again, to be taken. Returns whether any are.
pub fn end_trials(plan: &mut Plan) -> bool {
    let passes = plan.verdict() == Verdict::Pass;
    for Check { op, .. } in &mut plan.checks {
        if let Action::Take(take) = &mut op.action
            && std::mem::take(&mut take.trial)
            && passes
            && op.outcome().is_some_and(|outcome| outcome.fits)
        {
            op.result = None;
        }
    }
    plan.checks.iter().any(|check| check.op.is_pending())
}

impl MayWait {
    /// The wait for the call's latest turn, if it has to wait.
    pub fn hold(self, plan: &Plan, verdict: Verdict) -> Option<Hold> {
        if plan.all_shadow || verdict == Verdict::Refuse {
            return None;
        }
        let enforced = |checks: &&[Check]| checks[0].role != Role::Shadow && !checks.iter().any(Check::is_over);
        let queued =
            plan.descriptors().filter(enforced).flatten().filter(|check| is_leaky(check) && check.is_charged());
        let waits = queued.filter_map(|check| check.op.outcome()).map(|it| it.receipt.saturating_sub(it.now));
        let wait = Duration::from_micros(waits.max().filter(|wait| *wait > 0)?).min(self.max_wait);
        let turn = Instant::now() + wait;
        Some(Hold { wait, until: self.until.map_or(turn, |until| until.min(turn)), _permit: self.permit })
    }
}
