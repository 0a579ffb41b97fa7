//! Cost that is written to Redis later than its call, in batches: what a tolerance or the policy `local` admitted,
//! and usage that found Redis away.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use indexmap::{IndexMap, map::Entry};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{background::Background, metrics::METRICS, replicas};
use crate::{
    limit::Micros,
    store::{Action, Counter, Op},
};

/// The most counters that a thread keeps cost for, and the most bytes in their keys. As many again may be undecided.
const MAX_COUNTERS: usize = 20_000;
const MAX_BYTES: usize = 4 << 20;
/// The most counters that are written at a time.
const BATCH: usize = 255;
/// See [`batch_size`].
const SMALL_BATCH: usize = 40;
const FLUSH_TIME: Duration = Duration::from_millis(10);
pub const INTERVAL: Micros = 100_000;
/// A bucket's costs are dated to this, so that those of one batch have few different terms.
const BUCKET_TIME_STEP: Micros = 20_000;

type Map<K, V> = IndexMap<K, V, foldhash::fast::RandomState>;

/// When the next batch is sent. A script that runs seldom finds Redis's caches cold, and costs as much as dozens of its
/// keys, so cost that nobody is waiting for goes with the replica's roll call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    #[default]
    WithRollCall,
    NextTick,
    Now,
}

#[derive(Clone)]
pub struct WriteBehind {
    state: Arc<Mutex<State>>,
    brought_forward: Arc<Notify>,
    background: Arc<Background>,
}

#[derive(Default)]
struct State {
    writes: Map<(Bytes, Micros), Write>,
    /// By the key of their marks.
    undecided: Map<Bytes, Undecided>,
    key_bytes: usize,
    undecided_bytes: usize,
    /// A task is writing.
    running: bool,
    due: Due,
    /// What the latest batch took, unless some of it failed.
    round_trip: Option<Duration>,
}

struct Write {
    counter: Counter,
    cost: u64,
    /// The part of the cost that takes up a tolerance's allowance.
    held: u64,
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
        Self { state: Arc::default(), brought_forward: Arc::default(), background: background.clone() }
    }

    pub fn background(&self) -> &Arc<Background> {
        &self.background
    }

    pub fn is_empty(&self) -> bool {
        !self.state.lock().running
    }

    /// Keeps a cost that Redis certainly does not have: no call is charged twice.
    pub fn add(&self, counter: &Counter, cost: u64) {
        let write = Write { counter: counter.clone(), cost, held: 0, at: self.background.store.now() };
        self.change(Due::NextTick, |state| state.add_if_room(write));
    }

    /// Takes a refund off the cost that waits for a counter, as far as there is any.
    pub fn subtract(&self, counter: &Counter, refund: u64) {
        let key = Write { counter: counter.clone(), cost: 0, held: 0, at: self.background.store.now() }.key();
        if let Some(write) = self.state.lock().writes.get_mut(&key) {
            write.cost = write.cost.saturating_sub(refund).max(write.held);
        }
    }

    /// Whether a tolerance may admit more. It stops early, and leaves the rest of the room to usage.
    pub fn has_room(&self) -> bool {
        let state = self.state.lock();
        state.writes.len() < MAX_COUNTERS / 2 && state.key_bytes < MAX_BYTES / 2
    }

    /// Keeps a cost that a tolerance admitted at some time, and frees its allowance when Redis has it.
    pub fn add_held(&self, counter: &Counter, cost: u64, at: Micros) {
        self.change(Due::WithRollCall, |state| state.add(Write { counter: counter.clone(), cost, held: cost, at }));
    }

    /// Sends the next batch no later than this.
    pub fn send_by(&self, due: Due) {
        self.change(due, |_| {});
    }

    /// Takes a mark later, and if there is one, writes the cost to the counters, each by its weight. See [`super::usage`].
    pub fn add_if_usage<'a>(&self, marks: &Counter, counters: impl Iterator<Item = &'a Counter>, cost: u64) {
        let at = self.background.store.now();
        self.change(Due::NextTick, |state| {
            if state.undecided_bytes < MAX_BYTES {
                let new = || Undecided { marks: marks.clone(), counters: Vec::new(), costs: Vec::new() };
                let undecided = state.undecided.entry(marks.key.clone()).or_insert_with(new);
                let before = if undecided.costs.is_empty() { 0 } else { undecided.bytes() };
                if undecided.counters.is_empty() {
                    undecided.counters.extend(counters.cloned());
                }
                undecided.costs.push((cost, at));
                state.undecided_bytes += undecided.bytes() - before;
            } else {
                METRICS.usage_overflow.inc_by(cost as f64);
            }
        });
    }

    fn change(&self, due: Due, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let due = if state.writes.len() >= 8 * BATCH { Due::Now } else { due };
        if due > state.due {
            state.due = due;
            self.brought_forward.notify_one();
        }
        if !std::mem::replace(&mut state.running, true) {
            self.background.spawn(self.clone().run());
        }
    }

    /// Runs until nothing is left. A batch that fails goes to the back, so the others get past a node that is down.
    async fn run(self) {
        let mut reached = true;
        loop {
            let due = if reached { self.state.lock().due } else { Due::NextTick };
            if due != Due::Now {
                let interval = if due == Due::NextTick { INTERVAL } else { replicas::PERIOD };
                tokio::select! {
                    () = self.background.next_tick(interval) => {}
                    () = self.background.stopping.cancelled(), if reached => {}
                    () = self.brought_forward.notified(), if reached => continue,
                }
            }
            self.state.lock().due = Due::default();
            reached = self.write_all().await;
            let undecided = self.state.lock().undecided.len();
            for _ in 0..undecided.div_ceil(BATCH) {
                reached = reached && self.decide_batch().await;
            }
            let mut state = self.state.lock();
            state.running = !(state.writes.is_empty() && state.undecided.is_empty());
            if !state.running {
                state.due = Due::default();
                return;
            }
        }
    }

    /// Writes what waits now, and returns whether Redis was reached throughout.
    async fn write_all(&self) -> bool {
        let (all, mut written) = (self.state.lock().writes.len(), 0);
        while written < all {
            let writes = self.state.lock().take_writes(all);
            written += writes.len();
            if !self.write_batch(writes).await {
                return false;
            }
        }
        true
    }

    /// Returns whether Redis took any of it.
    async fn write_batch(&self, writes: Vec<Write>) -> bool {
        let record = |Write { counter, cost, at, .. }: &Write| {
            let at = if counter.has_windows() { *at } else { at.next_multiple_of(BUCKET_TIME_STEP) };
            Op::new(counter.clone(), Action::Record { cost: *cost, receipt: counter.receipt_at(at) })
        };
        let sent = Instant::now();
        let ops = self.background.run(writes.iter().map(record).collect()).await;
        let (mut state, now, counts) = (self.state.lock(), self.background.store.now(), &self.background.global.counts);
        state.round_trip = ops.iter().all(|op| op.outcome().is_some()).then(|| sent.elapsed());
        for (write, op) in writes.into_iter().zip(&ops) {
            let Write { ref counter, cost, held, at } = write;
            let has_expired = |now| now >= counter.weighs_until(cost, at) + counter.limit.retain.unwrap_or(0);
            let dropped = match op.result.as_ref().expect("every op gets a result") {
                Ok(outcome) => (!outcome.charged && has_expired(outcome.now)).then_some(&METRICS.usage_expired),
                Err(failure) if failure.maybe_charged => Some(&METRICS.usage_uncertain),
                Err(_) if has_expired(now) => Some(&METRICS.usage_expired),
                Err(_) => {
                    state.add(write);
                    continue;
                }
            };
            // What a tolerance admitted just before a window's end is void by design, and no loss.
            dropped.inspect(|metric| metric.inc_by((cost - if op.failure().is_some() { 0 } else { held }) as f64));
            match op.failure() {
                _ if held == 0 => {}
                None => counts.release(counter, held, now),
                Some(_) => counts.lose(counter, held, at, now),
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
                let weighed = undecided.counters.iter().map(|it| (it.clone(), cost.saturating_mul(it.limit.weight)));
                let writes = weighed.map(|(counter, cost)| Write { counter, cost, held: 0, at });
                writes.for_each(|write| state.add_if_room(write));
            }
        }
        ops.iter().any(|op| op.outcome().is_some())
    }
}

impl State {
    fn add_if_room(&mut self, write: Write) {
        let is_full = self.writes.len() >= MAX_COUNTERS || self.key_bytes + write.counter.key.len() > MAX_BYTES;
        match is_full && !self.writes.contains_key(&write.key()) {
            true => METRICS.usage_overflow.inc_by(write.cost as f64),
            false => self.add(write),
        }
    }

    fn add(&mut self, write: Write) {
        match self.writes.entry(write.key()) {
            Entry::Occupied(mut entry) => {
                let known = entry.get_mut();
                let (cost, held) = (known.cost.saturating_add(write.cost), known.held + write.held);
                *known = Write { cost, held, at: known.at.max(write.at), ..write };
            }
            Entry::Vacant(entry) => {
                self.key_bytes += write.counter.key.len();
                entry.insert(write);
                METRICS.unwritten.inc();
            }
        }
    }

    /// The next batch, of so many counters in all.
    fn take_writes(&mut self, all: usize) -> Vec<Write> {
        let size = batch_size(all, self.round_trip);
        let writes: Vec<_> = self.writes.drain(..size.min(self.writes.len())).map(|(_, write)| write).collect();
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

/// Calls wait behind a batch, here and in Redis, for some microseconds a counter. So a busy replica's batches are small,
/// as long as `all` counters would go within [`FLUSH_TIME`] at the latest batch's round trip.
///
/// A quiet replica has few calls to hold up, and one script costs Redis least. After a failure batches are full too,
/// since each that fails holds up the rest for a tick.
fn batch_size(all: usize, round_trip: Option<Duration>) -> usize {
    let Some(round_trip) = round_trip.filter(|_| all > BATCH) else { return BATCH };
    ((all as f64 * round_trip.div_duration_f64(FLUSH_TIME)) as usize).clamp(SMALL_BATCH, BATCH)
}

impl Write {
    /// Costs are added up for each counter and window.
    fn key(&self) -> (Bytes, Micros) {
        (self.counter.key.clone(), if self.counter.has_windows() { self.counter.receipt_at(self.at) } else { 0 })
    }
}

impl Undecided {
    fn bytes(&self) -> usize {
        let counters = self.counters.iter().chain([&self.marks]);
        counters.map(|counter| size_of::<Counter>() + counter.key.len()).sum::<usize>() + size_of_val(&self.costs[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_small_only_for_a_busy_replica_whose_redis_is_near_and_well() {
        let (near, far) = (Some(Duration::from_micros(200)), Some(Duration::from_millis(30)));
        assert_eq!([100, 300, 2_000, 5_000, 20_000].map(|all| batch_size(all, near)), [255, 40, 40, 100, 255]);
        assert_eq!([far, None].map(|round_trip| batch_size(300, round_trip)), [255, 255]);
    }
}
