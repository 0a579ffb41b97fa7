//! After the verdict, makes the counters agree with it: charges that must not stand are undone, usage that did not fit
//! is recorded, and what Redis has missed is kept to be written later.

use super::{
    fallback::local_share,
    leases::Leases,
    metrics::METRICS,
    plan::{Check, Cost, Missed, Plan, Purpose, Source},
    usage,
    verdict::Verdict,
    write_behind::WriteBehind,
};
use crate::store::{Action, Deadline, Keep, Op, Take};

/// Ops for the store, each with the position of the check that it corrects.
#[derive(Default)]
pub struct Corrections(Vec<usize>, Vec<Op>);

/// Makes the corrections that need no round trip, and returns the others.
pub fn settle(plan: &mut Plan, verdict: Verdict, leases: &Leases, writes: &WriteBehind) -> Corrections {
    let (background, mut remote, mut first) = (writes.background(), Corrections::default(), 0);
    for checks in plan.descriptors_mut() {
        let admitted = verdict.admits(checks);
        for i in 0..checks.len() {
            let (before, [check, ..]) = checks.split_at_mut(i) else { continue };
            let Some(action) = correction(check, admitted) else { continue };
            match (check.source, action) {
                (Source::Store, _) => {
                    remote.0.push(first + i);
                    remote.1.push(Op::new(check.op.counter.clone(), action));
                    if let (Action::Take(Take { inherit: true, .. }), Some(earlier)) = (action, before.last()) {
                        remote.0.push(first + i - 1);
                        remote.1.push(Op::new(earlier.op.counter.clone(), Action::LOOK));
                    }
                    correct(check, action, None);
                }
                (Source::Local, _) => {
                    let mut op = [Op::new(local_share(&check.op.counter, &background.global), action)];
                    background.store.run_locally(&mut op);
                    correct(check, action, Some(&op[0]));
                }
                (Source::Lease(block), Action::Undo { cost, .. }) => {
                    leases.put_back(&check.op.counter, block, cost);
                    correct(check, action, None);
                }
                (Source::Allowance { .. }, Action::Undo { cost, .. }) => {
                    background.global.counts.release(&check.op.counter, cost, background.store.now());
                    correct(check, action, None);
                }
                (Source::Lease(_) | Source::Allowance { .. } | Source::Memory, _) => {}
            }
        }
        for check in
            checks.iter().filter(|check| matches!(check.source, Source::Allowance { .. }) && check.is_charged())
        {
            if let Some((take, outcome)) = check.take().zip(check.op.outcome()) {
                writes.add_held(&check.op.counter, take.cost, outcome.now);
            }
        }
        if checks.iter().any(|check| check.missed.is_some()) {
            keep_for_later(checks, admitted, writes);
        }
        first += checks.len();
    }
    // The latest first, since a leaky bucket takes back only its last turn.
    remote.0.reverse();
    remote.1.reverse();
    remote
}

/// What must still be done to a counter that was decided. A script has given back the charges that it could judge.
fn correction(check: &Check, admitted: bool) -> Option<Action> {
    let (take, outcome) = check.take().filter(|take| take.cost > 0).zip(check.op.outcome())?;
    match check.cost {
        _ if take.keep == Keep::Always => None,
        // A holder's removal must be repeated until it succeeds, which the stage of tickets does.
        Cost::Held if check.op.counter.holder().is_some() => None,
        Cost::Usage => {
            let usage = Take { keep: Keep::Always, inherit: take.inherit, ..Take::new(take.cost) };
            (!outcome.charged).then_some(Action::Take(usage))
        }
        _ if admitted || !(outcome.charged && outcome.fits) => None,
        _ => Some(Action::Undo { cost: take.cost, receipt: outcome.receipt }),
    }
}

/// Takes what a correction found, since a status that passed must not show less than its counter has.
fn correct(check: &mut Check, action: Action, done: Option<&Op>) {
    let Some(Ok(outcome)) = &mut check.op.result else { return };
    outcome.charged = matches!(action, Action::Take(_));
    if let Some(found) = done.and_then(Op::outcome) {
        (outcome.left, outcome.reset) = (outcome.left.max(found.left), found.reset);
    }
}

/// Hands over the costs of a descriptor that are due and have not reached Redis.
fn keep_for_later(checks: &[Check], admitted: bool, writes: &WriteBehind) {
    let mut undecided = Vec::new();
    for check in checks {
        if let (Source::Local, Purpose::Limit, Action::Refund(cost)) = (check.source, check.purpose, check.op.action) {
            writes.subtract(&check.op.counter, cost);
        }
        let (Some(missed), Some(Take { cost: cost @ 1.., .. })) = (check.missed, check.take()) else { continue };
        let is_due = match check.cost {
            Cost::Usage => true,
            Cost::Held => continue,
            _ if check.source == Source::Local && check.is_charged() => true,
            // Whichever it is, the request is served.
            Cost::Stated { own } => own && admitted,
            Cost::Price => check.purpose == Purpose::UsageMark && admitted,
        };
        match missed {
            Missed::Unsent if is_due => writes.add(&check.op.counter, cost),
            Missed::Unsent if check.cost != Cost::Price => undecided.push((&check.op.counter, cost)),
            Missed::Uncertain if is_due && check.cost != Cost::Price => METRICS.usage_uncertain.inc_by(cost as f64),
            _ => {}
        }
    }
    let mark = usage::mark_taken(checks).filter(|mark| mark.missed == Some(Missed::Unsent));
    if let Some(mark) = mark {
        let cost = undecided.first().map_or(0, |(counter, cost)| cost / counter.limit.weight);
        writes.add_if_usage(&mark.op.counter, undecided.into_iter().map(|(counter, _)| counter), cost);
    }
}

impl Corrections {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// They are waited for until the deadline, and go on after it.
    pub async fn make(self, plan: &mut Plan, writes: &WriteBehind, deadline: Deadline) {
        let (Self(positions, ops), later) = (self, writes.clone());
        let background = writes.background();
        let work = async move {
            let ops = later.background().run(ops).await;
            for op in ops.iter().filter(|op| op.failure().is_some_and(|failure| !failure.maybe_charged)) {
                if let Action::Take(Take { cost: cost @ 1.., .. }) = op.action {
                    later.add(&op.counter, cost);
                }
            }
            ops
        };
        for (i, op) in positions.into_iter().zip(background.finish(work, Some(deadline)).await.iter().flatten()) {
            correct(&mut plan.checks[i], op.action, Some(op));
        }
    }
}
