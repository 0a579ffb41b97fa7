//! Tells what calls still hold of a counter from what they have spent.

use super::found::CounterState;
use crate::{
    limit::{Algorithm, Micros},
    limiter::tickets::count_timeouts,
    store::{Action, Counter, Op},
};

/// The op that adds up a counter's open reservations. Those of earlier windows can no longer be given back.
pub fn reservations(counter: &Counter, now: Micros) -> Option<Op> {
    let since = || if counter.has_windows() { counter.bounds(now).start } else { 0 };
    (counter.limit.reserve > 0).then(|| Op::sum_of_holders(counter, since()))
}

/// The op that forgets them in a reset. Otherwise their tickets would give back what later calls have spent.
pub fn reset(counter: &Counter) -> Option<Op> {
    (counter.limit.reserve > 0).then(|| Op::new(counter.holders(0), Action::Refund(u64::MAX)))
}

/// Takes the op that looked at a counter, and the one from [`reservations`].
pub fn set_apart(mut state: CounterState, look: &Op, reservations: Option<&Op>) -> CounterState {
    reservations.into_iter().chain([look]).for_each(count_timeouts);
    let used = state.used.unwrap_or(0);
    state.held = match reservations.and_then(Op::outcome) {
        Some(sum) => Some(sum.left.unsigned_abs().min(used)),
        None => (look.counter.limit.algorithm == Algorithm::InFlight).then_some(used),
    };
    state.used = state.used.map(|used| used - state.held.unwrap_or(0));
    state
}
