//! Cost that is written to Redis later than its call, in batches: usage that found Redis away, and what the policy
//! `local` admitted.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::time;

use super::{background::Background, metrics::METRICS};
use crate::{
    limit::Micros,
    store::{Action, Counter, Op},
};

/// The most counters that a thread keeps cost for, and the most bytes in their keys. As many again may be undecided.
const MAX_COUNTERS: usize = 20_000;
const MAX_BYTES: usize = 4 << 20;
/// How many counters are written at a time.
const BATCH: usize = 255;
const INTERVAL: Duration = Duration::from_millis(100);

type Map<K, V> = IndexMap<K, V, foldhash::fast::RandomState>;

#[derive(Clone)]
pub struct WriteBehind {
    state: Arc<Mutex<State>>,
    background: Arc<Background>,
}

#[derive(Default)]
struct State {
    /// By key and, for a window, its end.
    writes: Map<(Bytes, Micros), Write>,
    /// By the key of their marks.
    undecided: Map<Bytes, Undecided>,
    key_bytes: usize,
    undecided_bytes: usize,
    /// A task is writing.
    running: bool,
}

struct Write {
    counter: Counter,
    cost: u64,
    /// The store's time at the latest of its calls.
    at: Micros,
}

/// Stated costs of one descriptor, which are written only as far as checks came before them.
struct Undecided {
    marks: Counter,
    counters: Vec<Counter>,
    /// Each with its time.
    costs: Vec<(u64, Micros)>,
}

impl WriteBehind {
    pub fn new(background: &Arc<Background>) -> Self {
        Self { state: Arc::default(), background: background.clone() }
    }

    pub fn background(&self) -> &Arc<Background> {
        &self.background
    }

    pub fn is_empty(&self) -> bool {
        !self.state.lock().running
    }

    /// Keeps a cost that Redis certainly does not have: no call is charged twice.
    pub fn add(&self, counter: &Counter, cost: u64) {
        let write = Write { counter: counter.clone(), cost, at: self.background.store.now() };
        self.change(|state| state.add(write));
    }

    /// Takes a mark later, and if there is one, writes the cost to the counters. See [`super::usage`].
    pub fn add_if_usage<'a>(&self, marks: &Counter, counters: impl Iterator<Item = &'a Counter>, cost: u64) {
        let at = self.background.store.now();
        self.change(|state| {
            if state.undecided_bytes < MAX_BYTES {
                let new = || Undecided { marks: marks.clone(), counters: Vec::new(), costs: Vec::new() };
                let undecided = state.undecided.entry(marks.key.clone()).or_insert_with(new);
                let before = if undecided.costs.is_empty() { 0 } else { undecided.bytes() };
                if undecided.counters.is_empty() {
                    undecided.counters.extend(counters.cloned());
                }
                undecided.costs.push((cost, at));
                state.undecided_bytes += undecided.bytes() - before;
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if !std::mem::replace(&mut state.running, true) {
            self.background.spawn(self.clone().run());
        }
    }

    /// Runs until nothing is left. A batch that fails goes to the back, so a node that is down holds up no other.
    async fn run(self) {
        loop {
            self.background.stopping.run_until_cancelled(time::sleep(INTERVAL)).await;
            let batches = |count: fn(&State) -> usize| count(&self.state.lock()).div_ceil(BATCH);
            let mut reached = true;
            for _ in 0..batches(|state| state.writes.len()) {
                reached = reached && self.write_batch().await;
            }
            for _ in 0..batches(|state| state.undecided.len()) {
                reached = reached && self.decide_batch().await;
            }
            if !reached && self.background.stopping.is_cancelled() {
                time::sleep(INTERVAL).await;
            }
            let mut state = self.state.lock();
            state.running = !(state.writes.is_empty() && state.undecided.is_empty());
            if !state.running {
                return;
            }
        }
    }

    /// Returns whether Redis took any of it.
    async fn write_batch(&self) -> bool {
        let writes = self.state.lock().take_writes();
        let record = |Write { counter, cost, at }: &Write| {
            Op::new(counter.clone(), Action::Record { cost: *cost, receipt: counter.receipt_at(*at) })
        };
        let ops = self.background.run(writes.iter().map(record).collect()).await;
        let (mut state, now) = (self.state.lock(), self.background.store.now());
        for (write, op) in writes.into_iter().zip(&ops) {
            let has_expired = |now| now >= write.counter.weighs_until(write.cost, write.at);
            match op.result.as_ref().expect("every op gets a result") {
                Ok(outcome) if outcome.charged || !has_expired(outcome.now) => {}
                Err(failure) if failure.maybe_charged => METRICS.usage_uncertain.inc_by(write.cost as f64),
                Err(_) if !has_expired(now) => state.add(write),
                _ => METRICS.usage_expired.inc_by(write.cost as f64),
            }
        }
        ops.iter().any(|op| op.outcome().is_some())
    }

    async fn decide_batch(&self) -> bool {
        let batch = self.state.lock().take_undecided();
        let take = |it: &Undecided| Op::new(it.marks.clone(), Action::Refund(it.costs.len() as u64));
        let ops = self.background.run(batch.iter().map(take).collect()).await;
        let mut state = self.state.lock();
        for (undecided, op) in batch.into_iter().zip(&ops) {
            if op.failure().is_some_and(|failure| !failure.maybe_charged) {
                state.put_back(undecided);
                continue;
            }
            let checks = op.outcome().map_or(0, |outcome| outcome.left as usize);
            for &(cost, at) in undecided.costs.iter().take(checks).filter(|(cost, _)| *cost > 0) {
                undecided.counters.iter().for_each(|counter| state.add(Write { counter: counter.clone(), cost, at }));
            }
        }
        ops.iter().any(|op| op.outcome().is_some())
    }
}

impl State {
    fn add(&mut self, write: Write) {
        let window = if write.counter.has_windows() { write.counter.receipt_at(write.at) } else { 0 };
        let key = (write.counter.key.clone(), window);
        let is_full = self.writes.len() >= MAX_COUNTERS || self.key_bytes + key.0.len() > MAX_BYTES;
        match self.writes.get_mut(&key) {
            Some(known) => (known.cost, known.at) = (known.cost.saturating_add(write.cost), known.at.max(write.at)),
            None if is_full => METRICS.usage_overflow.inc_by(write.cost as f64),
            None => {
                self.key_bytes += key.0.len();
                self.writes.insert(key, write);
                METRICS.unwritten.inc();
            }
        }
    }

    fn take_writes(&mut self) -> Vec<Write> {
        let writes: Vec<_> = self.writes.drain(..BATCH.min(self.writes.len())).map(|(_, write)| write).collect();
        self.key_bytes -= writes.iter().map(|write| write.counter.key.len()).sum::<usize>();
        METRICS.unwritten.sub(writes.len() as i64);
        writes
    }

    fn take_undecided(&mut self) -> Vec<Undecided> {
        let batch: Vec<_> = self.undecided.drain(..BATCH.min(self.undecided.len())).map(|(_, it)| it).collect();
        self.undecided_bytes -= batch.iter().map(Undecided::bytes).sum::<usize>();
        batch
    }

    fn put_back(&mut self, mut undecided: Undecided) {
        if let Some(later) = self.undecided.swap_remove(&undecided.marks.key) {
            self.undecided_bytes -= later.bytes();
            undecided.costs.extend(later.costs);
        }
        self.undecided_bytes += undecided.bytes();
        self.undecided.insert(undecided.marks.key.clone(), undecided);
    }
}

impl Undecided {
    fn bytes(&self) -> usize {
        let counters = self.counters.iter().chain([&self.marks]);
        counters.map(|counter| size_of::<Counter>() + counter.key.len()).sum::<usize>() + size_of_val(&self.costs[..])
    }
}
