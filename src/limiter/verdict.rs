//! From the checks' outcomes to the call's verdict, and each descriptor's status.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::{
    Answer, Reading, penalties,
    plan::{Check, Plan, Role, Source},
    quota,
};
use crate::{
    limit::FailurePolicy,
    rules::Rules,
    store::{Failure, Format},
};

/// What `deny` tells a caller to wait.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// The verdict on a call, before `SHADOW_MODE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Refuse,
}

impl Verdict {
    /// Whether a descriptor's prices are due. A shadow rule counts as if it were enforced.
    pub fn admits(self, descriptor: &[Check]) -> bool {
        self == Self::Pass && !(descriptor[0].role == Role::Shadow && descriptor.iter().any(Check::is_over))
    }
}

impl Plan {
    pub fn verdict(&self) -> Verdict {
        let is_over = self.checks.iter().any(|check| check.role == Role::Ordinary && check.is_over());
        if is_over || quota::is_exhausted(self) { Verdict::Refuse } else { Verdict::Pass }
    }

    /// A refusal wins over an error, and an error over a pass. A call that fails keeps the charges that it made,
    /// because Envoy lets it through by default.
    pub fn error(&self, verdict: Verdict) -> Option<Failure> {
        let strict = self.checks.iter().filter(|check| check.on_failure == FailurePolicy::Error);
        strict.filter(|_| verdict == Verdict::Pass).find_map(|check| check.op.failure()).cloned()
    }

    pub fn answer(&mut self, verdict: Verdict, rules: Arc<Rules>) -> Answer {
        let mut statuses = std::mem::take(&mut self.statuses);
        // A status shows the refusing limit with the longest wait, else the one with the least left.
        let rank = |reading: &Reading| (!reading.over, reading.remaining, Reverse(reading.reset));
        for check in &self.checks {
            let status = &mut statuses[check.descriptor];
            if check.source == (Source::Allowance { was_read: false }) {
                status.admitted_unread = true;
                continue;
            }
            let Some(mut reading) = self.reading_with_penalty(check) else { continue };
            status.refused |= reading.over && check.role != Role::Shadow;
            match &mut status.reading {
                None => status.reading = Some(reading),
                Some(shown) => {
                    if rank(&reading) < rank(shown) {
                        std::mem::swap(shown, &mut reading);
                    }
                    status.other_readings.push(reading);
                }
            }
        }
        let refused = verdict == Verdict::Refuse;
        Answer {
            refused: refused && !self.all_shadow,
            shadowed: refused && self.all_shadow,
            remembered: self.remembered,
            degraded: self.degraded,
            known_domain: self.known_domain,
            statuses,
            hold: None,
            ticket: None,
            rules,
        }
    }

    /// A penalty is no limit of its own: it makes its limit refuse, and for longer.
    fn reading_with_penalty(&self, check: &Check) -> Option<Reading> {
        let own = reading(check).filter(|_| check.op.counter.format != Format::Penalty);
        let Some(penalty) = penalties::running(self, check).and_then(reading) else { return own };
        let reset = own.filter(|own| own.over).map_or(penalty.reset, |own| own.reset.max(penalty.reset));
        Some(Reading { limit: check.op.counter.limit.clone(), reset, ..penalty })
    }
}

fn reading(check: &Check) -> Option<Reading> {
    let over = check.is_over();
    let (before, remaining, reset) = match check.op.outcome().zip(check.op.left_after()) {
        _ if !check.is_limit() => return None,
        Some((outcome, left)) => {
            (outcome.left, if over { 0 } else { left.max(0).unsigned_abs() }, Duration::from_micros(outcome.reset))
        }
        None if over => (0, 0, RETRY_AFTER_FAILURE),
        None => return None,
    };
    Some(Reading { limit: check.op.counter.limit.clone(), over, before, remaining, reset })
}
