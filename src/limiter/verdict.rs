//! From the counters' outcomes to the call's verdict, the charges to undo, and each descriptor's status.

use std::{cmp::Reverse, ops::Range, sync::Arc, time::Duration};

use super::{
    Answer, Reading,
    plan::{Plan, Role},
};
use crate::{
    limit::{Algorithm, FailurePolicy},
    rules::Rules,
    store::{Action, Failure, Keep, Outcome, Slot},
};

/// What `deny` tells a caller to wait.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The verdict on a call, before `SHADOW_MODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Refuse,
}

impl Plan {
    /// The positions of each descriptor's ops.
    fn descriptors(&self) -> impl Iterator<Item = Range<usize>> {
        self.checks.chunk_by(|a, b| a.descriptor == b.descriptor).scan(0, |end, checks| {
            *end += checks.len();
            Some(*end - checks.len()..*end)
        })
    }

    fn is_over(&self, op: usize) -> bool {
        let check = &self.checks[op];
        check.role != Role::Refund
            && match &self.slots[op] {
                Slot::Done(outcome) => !outcome.fits,
                Slot::Failed(_) => check.on_failure == FailurePolicy::Deny,
                Slot::Pending => false,
            }
    }

    fn any_over(&self, ops: &Range<usize>) -> bool {
        ops.clone().any(|op| self.is_over(op))
    }

    pub fn verdict(&self) -> Verdict {
        let mut quotas_over = 0;
        for ops in self.descriptors().filter(|ops| self.any_over(ops)) {
            match self.checks[ops.start].role {
                Role::Ordinary => return Verdict::Refuse,
                Role::Quota => quotas_over += 1,
                Role::Shadow | Role::Refund => {}
            }
        }
        if quotas_over > 0 && quotas_over == self.quota_size { Verdict::Refuse } else { Verdict::Pass }
    }

    /// The ops whose charge must not stand, the latest first. A script has given back those that it could judge.
    pub fn undos(&self, verdict: Verdict) -> Vec<usize> {
        let mut undos = Vec::new();
        for ops in self.descriptors() {
            // A shadow rule counts as if it were enforced.
            if verdict == Verdict::Refuse || self.checks[ops.start].role == Role::Shadow && self.any_over(&ops) {
                undos.extend(ops.filter(|&op| match (self.ops[op].action, self.slots[op].outcome()) {
                    (Action::Take(take), Some(outcome)) => outcome.charged && outcome.fits && take.keep != Keep::Always,
                    _ => false,
                }));
            }
        }
        undos.reverse();
        undos
    }

    /// Takes what an undo found, since a status that passed must not show less than its counter has.
    pub fn correct(&mut self, op: usize, undone: Option<&Outcome>) {
        if let (Slot::Done(outcome), Some(undone)) = (&mut self.slots[op], undone) {
            (outcome.left, outcome.reset) = (outcome.left.max(undone.left), undone.reset);
        }
    }

    /// A refusal wins over an error, and an error over a pass. A call that fails keeps the charges that it made,
    /// because Envoy lets it through by default.
    pub fn error(&self, verdict: Verdict) -> Option<Failure> {
        self.slots.iter().zip(&self.checks).find_map(|(slot, check)| match slot {
            Slot::Failed(failure) if verdict == Verdict::Pass && check.on_failure == FailurePolicy::Error => {
                Some(failure.clone())
            }
            _ => None,
        })
    }

    /// The time until the call's latest turn in a leaky bucket, if it has to wait.
    pub fn wait_for_turn(&self, verdict: Verdict) -> Option<Duration> {
        if !self.may_queue || self.all_shadow || verdict == Verdict::Refuse {
            return None;
        }
        let enforced = |ops: &Range<usize>| self.checks[ops.start].role != Role::Shadow && !self.any_over(ops);
        let queued = self.descriptors().filter(enforced).flatten().filter_map(|op| {
            let outcome = self.slots[op].outcome().filter(|outcome| outcome.charged)?;
            (self.ops[op].counter.limit.algorithm == Algorithm::LeakyBucket).then_some(outcome)
        });
        let wait = queued.map(|outcome| outcome.receipt.saturating_sub(outcome.now)).max()?;
        (wait > 0).then_some(Duration::from_micros(wait))
    }

    fn reading(&self, op: usize) -> Option<Reading> {
        let over = self.is_over(op);
        let (before, remaining, reset) = match (&self.slots[op], self.ops[op].action) {
            (Slot::Done(outcome), action) => {
                let spent = match action {
                    Action::Take(take) if outcome.charged => take.cost,
                    _ => 0,
                };
                let remaining = if over { 0 } else { outcome.left.max(0).unsigned_abs().saturating_sub(spent) };
                (outcome.left, remaining, Duration::from_micros(outcome.reset))
            }
            _ if over => (0, 0, RETRY_AFTER_FAILURE),
            _ => return None,
        };
        Some(Reading { limit: self.ops[op].counter.limit.clone(), over, before, remaining, reset })
    }

    pub fn answer(&mut self, verdict: Verdict, rules: Arc<Rules>) -> Answer {
        let mut statuses = std::mem::take(&mut self.statuses);
        for ops in self.descriptors() {
            let check = &self.checks[ops.start];
            let status = &mut statuses[check.descriptor];
            // The refusing limit with the longest wait, else the one with the least left.
            let rank = |reading: &Reading| (!reading.over, reading.remaining, Reverse(reading.reset));
            status.reading = ops.filter_map(|op| self.reading(op)).min_by_key(rank);
            status.refused = check.role != Role::Shadow && status.reading.as_ref().is_some_and(|reading| reading.over);
        }
        let refused = verdict == Verdict::Refuse;
        Answer {
            refused: refused && !self.all_shadow,
            shadowed: refused && self.all_shadow,
            remembered: false,
            degraded: self.degraded,
            known_domain: self.known_domain,
            statuses,
            hold: None,
            rules,
        }
    }
}
