//! How many replicas share the store, so that each can take its part of a tolerance.
//!
//! The store's time is cut into periods of half a second, and each period has a count of its own. A replica signs up for
//! the period after the next, and reads the count of the next, which nobody can join any more. It has an allowance only
//! in a period for which it has done both. So all who admit in a term have counted each other, at a cost to the store
//! that does not depend on their number.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::metrics::METRICS;
use crate::{
    limit::{Micros, SECOND, Unit, Window},
    store::{Action, Counter, KeySpace, Op, Part, Stem, Take},
};

pub const PERIOD: Micros = SECOND / 2;
/// A replica that misses a period may still hold cost, so the highest count stands for this long.
const PEAK_STANDS: Micros = 60 * SECOND;
const COUNT_BITS: u32 = 24;

#[derive(Default)]
pub struct Replicas {
    /// For an even and an odd period: its number, and below that its count.
    counts: [AtomicU64; 2],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last even and odd period that this replica is counted in.
    joined: [u64; 2],
    /// The highest count lately, and when it was last seen.
    peak: (u64, Micros),
}

/// What a replica has to do in one period.
pub struct RollCall {
    period: u64,
    pub ops: Vec<Op>,
}

impl Replicas {
    /// The number of replicas, if the others have counted this one.
    pub fn count(&self, now: Micros) -> Option<u64> {
        self.count_in(now / PERIOD)
    }

    fn count_in(&self, period: u64) -> Option<u64> {
        let known = self.counts[period as usize % 2].load(Relaxed);
        (known >> COUNT_BITS == period).then_some(known % (1 << COUNT_BITS)).filter(|count| *count > 0)
    }

    /// The ops that are still due in this period, if any are.
    pub fn roll_call(&self, keys: &KeySpace, now: Micros) -> Option<RollCall> {
        let (period, state) = (now / PERIOD, self.state.lock());
        let has_joined = |period: u64| state.joined[period as usize % 2] == period;
        let op = |period: u64, action| {
            let mut stem = Stem::default();
            stem.restart(b"sluicegate");
            stem.push(b"period", Part::Value(period.to_string().as_bytes()));
            Op::new(Counter::marks(keys.named_key(&stem, "replicas"), Window::new(Unit::Second, 2, None)), action)
        };
        let join = (!has_joined(period + 2)).then(|| op(period + 2, Action::Take(Take::new(1))));
        let read =
            (has_joined(period + 1) && self.count_in(period + 1).is_none()).then(|| op(period + 1, Action::LOOK));
        let ops: Vec<_> = join.into_iter().chain(read).collect();
        (!ops.is_empty()).then_some(RollCall { period, ops })
    }

    /// Takes in the store's answers. Those from another period than was meant count for nothing.
    pub fn learn(&self, RollCall { period, ops }: RollCall) {
        let mut state = self.state.lock();
        for op in ops {
            let Some(outcome) = op.outcome().filter(|outcome| outcome.now / PERIOD == period) else { continue };
            if op.action != Action::LOOK {
                state.joined[period as usize % 2] = period + 2;
            } else if let count @ 1.. = outcome.left.unsigned_abs().min((1 << COUNT_BITS) - 1) {
                if count >= state.peak.0 || outcome.now.abs_diff(state.peak.1) > PEAK_STANDS {
                    state.peak = (count, outcome.now);
                }
                self.counts[(period + 1) as usize % 2].store((period + 1) << COUNT_BITS | state.peak.0, Relaxed);
                METRICS.replicas.set(state.peak.0 as i64);
            }
        }
    }
}
