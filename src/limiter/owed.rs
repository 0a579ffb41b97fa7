//! Usage that was reported while Redis could not be reached. Envoy never repeats a report, so it is kept here and
//! written later.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::{Inner, metrics::METRICS};
use crate::{
    limit::Micros,
    store::{Action, Counter, Failure, Keep, Op, Take},
};

/// The most counters that a thread keeps usage for, and the most bytes in their keys.
const MAX_COUNTERS: usize = 20_000;
const MAX_KEY_BYTES: usize = 4 << 20;
/// How many counters are written at a time.
const CHUNK: usize = 128;
const RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Owed(Mutex<State>);

#[derive(Default)]
struct State {
    debts: IndexMap<Bytes, Debt, foldhash::fast::RandomState>,
    key_bytes: usize,
    /// A task is writing the debts.
    settling: bool,
}

struct Debt {
    counter: Counter,
    cost: u64,
    /// From then on it no longer counts.
    expires: Micros,
}

impl Owed {
    pub fn is_settled(&self) -> bool {
        !self.0.lock().settling
    }

    /// Keeps an op's cost, unless Redis may have it already: no call is charged twice.
    pub fn add(&self, Op { counter, action, .. }: &Op, failure: &Failure, limiter: &Arc<Inner>) {
        let Action::Take(Take { cost, .. }) = *action else { return };
        if failure.maybe_charged {
            return METRICS.usage_uncertain.inc_by(cost as f64);
        }
        let now = limiter.store.now();
        let mut state = self.0.lock();
        state.add(Debt { counter: counter.clone(), cost, expires: counter.weighs_until(cost, now) }, now);
        if !std::mem::replace(&mut state.settling, true) {
            limiter.chores.spawn(settle(limiter.clone()));
        }
    }
}

impl State {
    fn add(&mut self, debt: Debt, now: Micros) {
        let key = &debt.counter.key;
        let is_full = self.debts.len() >= MAX_COUNTERS || self.key_bytes + key.len() > MAX_KEY_BYTES;
        match self.debts.get_mut(key) {
            _ if debt.expires <= now => METRICS.usage_expired.inc_by(debt.cost as f64),
            Some(known) if known.expires > now => {
                known.cost = known.cost.saturating_add(debt.cost);
                known.expires = known.expires.max(known.counter.weighs_until(known.cost, now));
            }
            Some(known) => METRICS.usage_expired.inc_by(std::mem::replace(known, debt).cost as f64),
            None if is_full => METRICS.usage_overflow.inc_by(debt.cost as f64),
            None => {
                self.key_bytes += key.len();
                self.debts.insert(key.clone(), debt);
                METRICS.owed.inc();
            }
        }
    }

    /// Removes some debts, at random so that those of a node that is still down do not keep the others waiting.
    fn take(&mut self) -> Vec<Debt> {
        let mut debts = Vec::new();
        while debts.len() < CHUNK && !self.debts.is_empty() {
            debts.extend(self.debts.swap_remove_index(rand::random_range(0..self.debts.len())).map(|(_, debt)| debt));
        }
        self.key_bytes -= debts.iter().map(|debt| debt.counter.key.len()).sum::<usize>();
        METRICS.owed.sub(debts.len() as i64);
        self.settling = !debts.is_empty();
        debts
    }
}

/// Runs until nothing is owed.
async fn settle(limiter: Arc<Inner>) {
    loop {
        let debts = limiter.owed.0.lock().take();
        if debts.is_empty() {
            return;
        }
        let op = |debt: &Debt| {
            let take = Take { keep: Keep::Always, expires: Some(debt.expires), ..Take::new(debt.cost) };
            Op::new(debt.counter.clone(), Action::Take(take))
        };
        let results = limiter.store.run_all(&debts.iter().map(op).collect::<Vec<_>>()).await;

        let progress = results.iter().any(Result::is_ok);
        let now = limiter.store.now();
        for (debt, result) in debts.into_iter().zip(results) {
            match result {
                Ok(outcome) if outcome.now >= debt.expires => METRICS.usage_expired.inc_by(debt.cost as f64),
                Ok(_) => {}
                Err(failure) if failure.maybe_charged => METRICS.usage_uncertain.inc_by(debt.cost as f64),
                Err(_) => limiter.owed.0.lock().add(debt, now),
            }
        }
        if !progress {
            tokio::time::sleep(RETRY).await;
        }
    }
}
