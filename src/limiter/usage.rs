//! Tells a price from usage. A price is paid before a request, and a refused one must not be spent. Usage, such as LLM
//! tokens, is reported after it, and must be recorded even if it does not fit.
//!
//! Envoy sends the same bytes for both, so what came before decides. Each passing call of cost 0 leaves a mark for its
//! descriptor in the store. A stated cost is tried as a price and takes a mark; if there was one, it was usage.

use bytes::Bytes;

use super::{
    Options,
    plan::{Check, Cost, Plan, Purpose, Source},
};
use crate::{
    call::{Call, Descriptor},
    limit::{Algorithm, Charge, FailurePolicy, Limit, Unit},
    store::{Action, Counter, Keep, Op, Take},
};

/// The end of the marks' key.
pub const MARKS: &str = "checks";

/// What is known of a cost before the store is asked, and whether the store is to keep it in a refused call.
pub fn classify(limit: &Limit, descriptor: &Descriptor, call: &Call, options: &Options) -> (Cost, Keep) {
    let (own, is_fixed) = (descriptor.hits_addend.is_some(), limit.algorithm == Algorithm::FixedWindow);
    let as_in_reference = is_fixed && options.stop_increment_when_over == Some(false);
    match limit.charge.or(as_in_reference.then_some(Charge::Always)) {
        _ if descriptor.refund => (Cost::Price, Keep::Always),
        _ if limit.holds() => (Cost::Held, Keep::Never),
        Some(Charge::Always) => (if own { Cost::Usage } else { Cost::Price }, Keep::Always),
        // Envoy Gateway can report usage with no check before it, and such a budget must still run out.
        None if own && is_fixed => (Cost::Stated { own }, Keep::IfClosing),
        None if own || call.hits_addend > 1 => (Cost::Stated { own }, Keep::Never),
        Some(Charge::IfAllowed) | None => (Cost::Price, Keep::Never),
    }
}

/// Adds the op that leaves or takes a mark, if the descriptor whose checks begin at `first` needs one.
pub fn add_mark(plan: &mut Plan, first: usize, call: &Call, key: impl FnOnce() -> Bytes) {
    let checks = &plan.checks[first..];
    let Some(stated) = checks.iter().find(|check| matches!(check.cost, Cost::Stated { .. })) else { return };
    let is_check = call.descriptors[stated.descriptor].hits_addend == Some(0);
    let action = if is_check { Action::Take(Take::new(1)) } else { Action::Refund(1) };
    let is_local = checks.iter().any(|check| check.on_failure == FailurePolicy::Local);
    let on_failure = if is_local { FailurePolicy::Local } else { FailurePolicy::Allow };
    let op = Op::new(Counter::marks(key(), Unit::Hour.into()), action);
    let mark = Check { purpose: Purpose::UsageMark, ..Check::new(op, stated.descriptor, stated.role, on_failure) };
    plan.uses.stated_costs |= !is_check;
    plan.checks.push(mark);
}

/// The op that takes a mark for a descriptor's stated cost, if it has one.
pub fn mark_taken(descriptor: &[Check]) -> Option<&Check> {
    descriptor.last().filter(|check| check.purpose == Purpose::UsageMark && check.take().is_none())
}

/// Settles what each stated cost is, where the store has said.
pub fn read_marks(plan: &mut Plan) {
    for checks in plan.descriptors_mut() {
        let cost = match mark_taken(checks).and_then(|mark| Some((mark.op.outcome()?.left, mark.source))) {
            Some((1.., _)) => Cost::Usage,
            Some((_, Source::Store)) => Cost::Price,
            _ => continue,
        };
        checks.iter_mut().filter(|check| matches!(check.cost, Cost::Stated { .. })).for_each(|check| check.cost = cost);
    }
}
