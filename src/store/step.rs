//! From an op to the step that a script runs for it.

use super::{
    Action, Format, Keep, Op, Take, retention, stored,
    term::{Encoding, MARKS, PENALTY, Step, Term},
};
use crate::limit::{Bounds, MAX_EXACT, Micros};

impl Step {
    /// Lua has no calendar, so a window that needs one gets its edges here, around the store's estimated time.
    pub fn new(op @ Op { counter, action, .. }: &Op, now: impl FnOnce() -> Micros) -> Self {
        let (limit, window) = (&counter.limit, &counter.limit.window);
        let (key, encoding, bounds) = match counter.format {
            Format::Reference { .. } => {
                let now = now();
                (counter.key_at(now), Encoding::Integer, counter.bounds(now))
            }
            Format::Retained => {
                let now = now();
                (counter.key_at(now), Encoding::Doubles, counter.bounds(now))
            }
            Format::Native if !limit.algorithm.is_bucket() => {
                let bounds = if window.is_regular() { Bounds::default() } else { counter.bounds(now()) };
                (counter.key.clone(), Encoding::Window, bounds)
            }
            Format::Holders { .. } => (counter.key.clone(), Encoding::Holders, Bounds::default()),
            Format::Native | Format::Marks | Format::Penalty => {
                (counter.key.clone(), Encoding::Doubles, Bounds::default())
            }
        };
        let always = |cost| Take { keep: Keep::Always, ..Take::new(cost) };
        let (take, sign, receipt) = match *action {
            Action::Take(take) => (take, 1.0, 0),
            Action::Record { cost, receipt } => (always(cost), 1.0, receipt),
            Action::Refund(cost) => (always(cost), -1.0, 0),
            Action::Undo { cost, receipt } => (always(cost), -1.0, receipt),
            Action::Read | Action::Merge { .. } => return stored::step(op),
        };
        let mut amounts = [
            take.cost.min(MAX_EXACT),
            receipt,
            take.max_wait,
            limit.rate,
            if encoding == Encoding::Holders { limit.timeout } else { window.period() },
            limit.capacity(),
            bounds.start,
            bounds.end,
            bounds.next_end,
        ]
        .map(|amount| amount as f64);
        amounts[0] *= sign;
        let script = match counter.format {
            Format::Marks => MARKS,
            Format::Penalty => PENALTY,
            _ => limit.algorithm.number(),
        };
        let Take { keep, veto, trial, inherit, .. } = take;
        // A late cost belongs to no call, and a step that stands alone costs the driver less.
        let last = matches!(action, Action::Record { .. });
        let term = Term { last, encoding, script, follow: false, keep, veto, trial, inherit, amounts };
        let mut step = Self { key, term, holder: counter.holder().unwrap_or(0) };
        if let (Some(retain), Format::Retained | Format::Reference { .. }) = (limit.retain, counter.format) {
            retention::adapt(&mut step, counter, retain, receipt, bounds);
        }
        step
    }
}
