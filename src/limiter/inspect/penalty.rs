//! A counter's penalty, as operators see it.

use std::time::Duration;

use super::found::{CounterState, Found};
use crate::{
    limiter::{Limiter, answer::Error, penalties},
    store::{Action, Op},
};

/// The ops that end and forgive the counters' penalties.
pub fn pardons<'f>(found: &'f [Found<'_>]) -> impl Iterator<Item = Op> + 'f {
    found.iter().filter_map(|it| Some(Op::new(penalties::counter_of(&it.counter)?, Action::Refund(1))))
}

impl Limiter {
    /// While a penalty runs, nothing remains.
    pub(super) async fn add_penalties(&self, found: &[Found<'_>], states: &mut [CounterState]) -> Result<(), Error> {
        let penalised = found
            .iter()
            .zip(states)
            .filter_map(|(found, state)| Some((Op::new(penalties::counter_of(&found.counter)?, Action::LOOK), state)));
        let (looks, states): (Vec<_>, Vec<_>) = penalised.unzip();
        for (state, outcome) in states.into_iter().zip(self.background.store.run_all(&looks).await) {
            let outcome = outcome.map_err(Error::Store)?;
            if !outcome.fits {
                state.penalty = Some(Duration::from_micros(outcome.reset));
                state.reset = state.penalty.max(state.reset.filter(|_| state.remaining == Some(0)));
                state.remaining = Some(0);
            }
        }
        Ok(())
    }
}
