//! `retain`: what a fixed window has used stays readable after its end.
//!
//! A counter's key serves one window after another, so each window gets a *record* under a key of its own. Whatever
//! changes the counter is done to the record just before, in the same script, after it has caught up on whatever
//! was counted without it. Where one script cannot reach both keys, it counts by itself.
//!
//! A key in the reference's format already names its window, and is only kept for longer.

use std::borrow::{Borrow, BorrowMut};

use super::{
    Action, Counter, Format, Op, Take,
    term::{RETAINED, Step},
};
use crate::limit::{Bounds, Micros};

impl Counter {
    /// Its records, if it has any. [`Counter::key_at`] gives the key of each.
    pub fn records(&self) -> Option<Self> {
        let format = if self.format == Format::Native { Format::Retained } else { self.format };
        self.limit.retain.map(|_| Self { format, ..self.clone() })
    }
}

/// The op that keeps the record in step with this one, if it needs one.
fn record_op(op: &Op) -> Option<Op> {
    let action = match op.action {
        _ if op.counter.format != Format::Native || !op.is_pending() => return None,
        Action::Take(Take { cost: 0, .. } | Take { trial: true, .. }) | Action::Read | Action::Merge { .. } => {
            return None;
        }
        Action::Take(take) => Action::Take(Take { veto: false, inherit: false, ..take }),
        action => action,
    };
    Some(Op::new(op.counter.records()?, action))
}

pub(super) fn is_used(ops: &[impl Borrow<Op>]) -> bool {
    ops.iter().any(|op| op.borrow().counter.limit.retain.is_some())
}

/// The ops with those for their records, and where each of them now is.
pub(super) fn with_records(ops: &[impl Borrow<Op>]) -> (Vec<Op>, Vec<usize>) {
    let (mut all, mut positions) = (Vec::with_capacity(3 * ops.len()), Vec::with_capacity(ops.len()));
    for op in ops.iter().map(Borrow::borrow) {
        if let Some(record) = record_op(op) {
            all.extend([Op::new(op.counter.clone(), Action::LOOK), record]);
        }
        positions.push(all.len());
        all.push(op.clone());
    }
    (all, positions)
}

pub(super) fn hand_back(mut all: Vec<Op>, positions: Vec<usize>, ops: &mut [impl BorrowMut<Op>]) {
    ops.iter_mut().zip(positions).for_each(|(op, at)| op.borrow_mut().result = all[at].result.take());
}

/// Turns a fixed window's step into one for `lua/retained.lua`. A late cost goes to the key of its own window.
pub(super) fn adapt(step: &mut Step, counter: &Counter, retain: Micros, receipt: Micros, current: Bounds) {
    let is_late = (1..current.end).contains(&receipt);
    if is_late {
        step.key = counter.key_at(receipt - 1);
    }
    step.term.script = RETAINED;
    step.term.follow = counter.format == Format::Retained && !is_late;
    step.term.set_after(retain + if is_late { receipt } else { current.end });
}
