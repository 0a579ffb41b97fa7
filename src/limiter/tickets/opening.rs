//! The stages of a call that takes places or makes reservations.

use super::{
    held::{self, Held, List},
    metrics::{METRICS, count_timeouts},
    release::Releases,
};
use crate::{
    call::Call,
    limit::{Algorithm, FailurePolicy, MAX_LIMIT, Micros},
    limiter::{
        plan::{Check, Cost, Missed, Plan, Purpose, Source},
        verdict::Verdict,
    },
    store::{Action, Deadline, Op, Take},
};

/// Sets each amount, and gives it a holder. A place is its own holder. A reservation is a charge like any other, and
/// its holder is the next check.
pub fn prepare(plan: &mut Plan, call: &Call) {
    for mut check in std::mem::take(&mut plan.checks) {
        let (counter, id) = (&mut check.op.counter, rand::random());
        let is_place = counter.limit.algorithm == Algorithm::InFlight;
        match &mut check.op.action {
            // Only its ticket frees a place.
            Action::Refund(_) if is_place => {}
            Action::Take(take) if is_place => {
                (take.cost, *counter) = (1, counter.holders(id));
                plan.checks.push(check);
            }
            Action::Take(take) if check.cost == Cost::Held => {
                if call.stated_cost(check.descriptor) == 0 {
                    take.cost = counter.limit.reserve.saturating_mul(counter.limit.weight);
                }
                let op = Op::new(counter.holders(id), Action::Take(Take::new(take.cost.min(MAX_LIMIT))));
                let is_local = check.on_failure == FailurePolicy::Local;
                let on_failure = if is_local { FailurePolicy::Local } else { FailurePolicy::Allow };
                let holder = Check::new(op, check.descriptor, check.role, on_failure);
                plan.checks.extend([check, Check { purpose: Purpose::Holder, cost: Cost::Held, ..holder }]);
            }
            _ => plan.checks.push(check),
        }
    }
}

/// Returns the ticket for what the call holds, and frees the rest.
pub async fn finish(plan: &mut Plan, verdict: Verdict, releases: &Releases, deadline: Deadline) -> Option<String> {
    let background = releases.background();
    // An error has no room for a ticket.
    let is_answered = plan.error(verdict).is_none();
    let asked = || background.store.now().saturating_sub(deadline.began.elapsed().as_micros() as Micros);
    let (mut kept, mut unwanted) = (List::new(), List::new());
    for checks in plan.descriptors_mut() {
        let keeps = is_answered && verdict.admits(checks);
        for i in 0..checks.len() {
            let limit = &checks[if checks[i].purpose == Purpose::Holder { i - 1 } else { i }];
            count_timeouts(&checks[i].op);
            add_held(if keeps { &mut kept } else { &mut unwanted }, limit, &checks[i], asked);
            if let (false, Some(_), Some(Ok(outcome))) =
                (keeps, checks[i].op.counter.holder(), &mut checks[i].op.result)
            {
                outcome.charged = false;
            }
        }
    }
    if !unwanted.is_empty() {
        let releases = releases.clone();
        background.finish(async move { releases.free(unwanted).await }, Some(deadline)).await;
    }
    if kept.is_empty() {
        return None;
    }
    let keys = &background.global.ticket_keys;
    if keys.is_due(background.global.steady(deadline.began)) {
        // The closing call may reach another replica at once, so a process's first tickets wait for their key.
        let (releases, wait) = (releases.clone(), Some(deadline).filter(|_| !keys.is_published()));
        background.finish(async move { releases.publish_key().await }, wait).await;
    }
    METRICS.issued.inc();
    Some(keys.seal(held::encode(kept)))
}

/// Lists what a holder's check has taken, or may have: in Redis, in the store that stood in for it, or in both.
fn add_held(list: &mut List, limit: &Check, holder: &Check, asked: impl Fn() -> Micros) {
    let (Some(id), Some(Take { cost: amount, .. })) = (holder.op.counter.holder(), holder.take()) else { return };
    let (counter, is_reservation) = (&limit.op.counter, holder.purpose == Purpose::Holder);
    let mut add = |at: Micros, receipt: Option<Micros>, local| {
        let (receipt, expires) = (receipt.filter(|_| is_reservation), at + counter.limit.timeout);
        list.push(Held { counter: counter.clone(), id, amount, receipt, expires, local });
    };
    if let Some(outcome) = holder.op.outcome().filter(|outcome| outcome.charged) {
        let charge = limit.op.outcome().filter(|charge| charge.charged && limit.source == holder.source);
        add(outcome.now, charge.map(|charge| charge.receipt), holder.source == Source::Local);
    }
    if holder.missed == Some(Missed::Uncertain) {
        // A limit that can refuse the call was charged if, and only if, its holder was added.
        let is_joint = limit.missed == holder.missed && limit.take().is_some_and(|take| take.veto);
        add(asked(), is_joint.then(|| counter.receipt_at(asked())), false);
    }
}
