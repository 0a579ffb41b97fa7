//! A counter's numbers as a store holds them, for reading ended windows and for moving between stores.

use super::{
    Action, Counter, Format, Keep, Op, Outcome,
    term::{Encoding, STORED, Step, Term},
};
use crate::limit::{Algorithm, MAX_EXACT, Micros};

/// The three numbers that `docs/architecture.md` describes. All are 0 in a counter that is not there.
pub type Numbers = [u64; 3];

impl Outcome {
    /// What [`Action::Read`] or [`Action::Merge`] found.
    pub fn numbers(&self) -> Numbers {
        [self.reset, self.left.unsigned_abs(), self.receipt]
    }
}

/// The step for `lua/stored.lua`. It is on the counter's very key, whatever the format.
pub(super) fn step(Op { counter, action, .. }: &Op) -> Step {
    let (kind, [first, second, third], expires): (u64, Numbers, Micros) = match *action {
        Action::Merge { numbers, expires } => (kind(counter), numbers, expires),
        _ => Default::default(),
    };
    let (rate, period) = (counter.limit.rate, counter.limit.window.period());
    // As `cost`, `receipt`, `max_wait`, `rate`, `period`, `capacity`, `start`, `finish` and `after`.
    let amounts = [kind, first, second, rate, period, MAX_EXACT, third, 0, expires];
    let encoding =
        if matches!(counter.format, Format::Reference { .. }) { Encoding::Integer } else { Encoding::Doubles };
    let term = Term::alone(STORED, encoding, Keep::Always, amounts.map(|amount| amount.min(MAX_EXACT) as f64));
    Step { key: counter.key.clone(), term, holder: 0 }
}

/// How to merge, as the script numbers it. Of two sets of marks, or two penalties, the later stays.
fn kind(counter: &Counter) -> u64 {
    match counter.limit.algorithm {
        _ if counter.format == Format::Marks => 4,
        algorithm if algorithm.is_bucket() => 3,
        Algorithm::SlidingWindow => 2,
        _ => 1,
    }
}
