//! The stages of a closing call, which brings tickets back and reports usage.

use super::release::Releases;
use crate::{
    call::Call,
    limit::{Algorithm, FailurePolicy},
    limiter::plan::{Check, Cost, Plan, Purpose, Role},
    store::{Action, Keep},
};

/// Leaves only the stated costs, as usage.
pub fn prepare(plan: &mut Plan, call: &Call) {
    (plan.uses.tickets, plan.uses.closing) = (true, true);
    plan.checks
        .retain(|it| call.stated_cost(it.descriptor) > 0 && it.op.counter.limit.algorithm != Algorithm::InFlight);
    for check in plan.checks.iter_mut().filter(|check| check.is_limit()) {
        if let Action::Take(take) = &mut check.op.action {
            (take.keep, check.cost) = (Keep::Always, Cost::Usage);
        }
    }
    for (index, status) in plan.statuses.iter_mut().enumerate() {
        status.cost = status.cost.min(call.stated_cost(index));
    }
}

pub async fn close(plan: &mut Plan, call: &Call, releases: &Releases) {
    for (descriptor, ticket) in call.tickets() {
        let held = releases.open(ticket).await;
        // Before the usage, so that a status shows what is really left.
        let check =
            |op| Check { purpose: Purpose::GiveBack, ..Check::new(op, descriptor, Role::Refund, FailurePolicy::Allow) };
        plan.checks.insert_many(0, releases.remove(held).await.into_iter().map(check));
    }
}
