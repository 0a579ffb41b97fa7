//! Blocks of a hot counter, charged in advance and then spent without a round trip.
//!
//! A call never waits for a block: without one it goes to Redis as usual, while a block is fetched beside it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::{self, Instant};

use super::{
    background::Background,
    metrics::METRICS,
    plan::{Check, Plan, Source},
};
use crate::{
    limit::{Algorithm, Micros},
    store::{Action, Counter, Op, Outcome, Take},
};

/// Demand is measured over this time, and a block is as much as was asked for in it.
const SAMPLE: Duration = Duration::from_millis(50);
/// What is left of a block after this long goes back.
const LIFE: Duration = Duration::from_millis(250);
/// A block is at most this share of the limit. A thread holds at most one and a half, which is what a crash loses.
const SHARE_OF_LIMIT: u64 = 500;
/// And at most this share of what is left, so blocks shrink to nothing near the limit.
const SHARE_OF_LEFT: u64 = 16;
/// A block for fewer calls saves nothing, since it costs a script to take and one to return.
const MIN_CALLS: u64 = 4;
/// The most counters whose demand a thread measures.
const MAX_COUNTERS: usize = 10_000;

#[derive(Clone, Default)]
pub struct Leases(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    counters: HashMap<Bytes, Lease>,
    last_block: u64,
    swept: Option<Instant>,
}

struct Lease {
    /// The rate and capacity that its blocks were taken under.
    size: (u64, u64),
    blocks: SmallVec<[Block; 2]>,
    fetching: bool,
    /// The start of this sample, the demand since, and the demand in the sample before.
    sample: (Instant, u64, u64),
    /// What the store had left when it was last asked for a block, and when that was.
    left: Option<(u64, Instant)>,
}

struct Block {
    id: u64,
    tokens: u64,
    /// The store's answer when the block was charged.
    outcome: Outcome,
    size: u64,
    asked: Instant,
    ends: Instant,
}

impl Leases {
    /// Answers those ops of a call that a block covers, and fetches blocks as demand needs them.
    pub fn draw(&self, plan: &mut Plan, background: &Arc<Background>) {
        let (mut state, now) = (self.0.lock(), Instant::now());
        for Check { op, source, .. } in &mut plan.checks {
            let (counter, Action::Take(Take { cost: cost @ 1.., inherit: false, .. })) = (&op.counter, op.action)
            else {
                continue;
            };
            if !counter.limit.lease || counter.limit.algorithm == Algorithm::LeakyBucket {
                continue;
            }
            let Some(lease) = state.lease(counter, now) else { continue };
            if let Some((id, outcome)) = lease.spend(cost, now) {
                (op.result, *source) = (Some(Ok(outcome)), Source::Lease(id));
                METRICS.leased.inc();
            }
            if let Some(size) = lease.wanted(cost, now).filter(|_| !background.stopping.is_cancelled()) {
                lease.fetching = true;
                background.spawn(hold_block(self.clone(), background.clone(), counter.clone(), size));
            }
        }
    }

    /// Takes back what a refused call drew. If the block has gone back meanwhile, the cost stays charged.
    pub fn put_back(&self, counter: &Counter, id: u64, cost: u64) {
        let mut state = self.0.lock();
        let blocks = state.counters.get_mut(&counter.key).into_iter().flat_map(|lease| &mut lease.blocks);
        blocks.filter(|block| block.id == id).for_each(|block| block.tokens += cost);
    }
}

impl State {
    fn lease(&mut self, counter: &Counter, now: Instant) -> Option<&mut Lease> {
        let size = counter.limit.size();
        if !self.counters.contains_key(&counter.key) {
            if self.swept.is_none_or(|swept| now > swept + LIFE) {
                self.swept = Some(now);
                self.counters.retain(|_, lease| lease.is_in_use(now));
            }
            if self.counters.len() >= MAX_COUNTERS {
                return None;
            }
            let lease = Lease { size, blocks: SmallVec::new(), fetching: false, sample: (now, 0, 0), left: None };
            self.counters.insert(counter.key.clone(), lease);
        }
        let lease = self.counters.get_mut(&counter.key)?;
        if lease.size != size {
            // The limit was changed, so the blocks are no longer spent. They go back when their time is up.
            lease.blocks.iter_mut().for_each(|block| block.ends = now);
            (lease.size, lease.left) = (size, None);
        }
        Some(lease)
    }
}

impl Lease {
    /// A counter that had a call in every sample keeps its place when there are too many.
    fn is_in_use(&self, now: Instant) -> bool {
        self.fetching || !self.blocks.is_empty() || (now < self.sample.0 + 2 * SAMPLE && self.sample.2 > 0)
    }

    fn spend(&mut self, cost: u64, now: Instant) -> Option<(u64, Outcome)> {
        let (began, demand, _) = self.sample;
        self.sample = match now.saturating_duration_since(began) {
            age if age < SAMPLE => (began, demand.saturating_add(cost), self.sample.2),
            age => (now, cost, if age < 2 * SAMPLE { demand } else { 0 }),
        };

        let block = self.blocks.iter_mut().find(|block| block.tokens >= cost && now < block.ends)?;
        let age = now.saturating_duration_since(block.asked).as_micros() as Micros;
        let outcome = Outcome {
            left: block.outcome.left - (block.size - block.tokens) as i64,
            reset: block.outcome.reset.saturating_sub(age),
            ..block.outcome
        };
        block.tokens -= cost;
        Some((block.id, outcome))
    }

    /// The size of the block to fetch, if one is due.
    fn wanted(&self, cost: u64, now: Instant) -> Option<u64> {
        if self.fetching {
            return None;
        }
        let (_, capacity) = self.size;
        let left = self.left.filter(|(_, at)| now < *at + LIFE).map_or(capacity, |(left, _)| left);
        let size = self.sample.1.max(self.sample.2).min(capacity / SHARE_OF_LIMIT).min(left / SHARE_OF_LEFT);
        let held: u64 = self.blocks.iter().filter(|block| now < block.ends).map(|block| block.tokens).sum();
        (size / MIN_CALLS >= cost && held <= size / 2).then_some(size)
    }
}

/// Charges a block, offers it for its life, and returns what is left of it.
async fn hold_block(leases: Leases, background: Arc<Background>, counter: Counter, size: u64) {
    let asked = Instant::now();
    let take = [Op::new(counter, Action::Take(Take::new(size)))];
    let outcome = background.store.run_all(&take).await.remove(0).ok();
    let [Op { counter, .. }] = take;

    let (id, ends, receipt) = {
        let mut state = leases.0.lock();
        state.last_block += 1;
        let id = state.last_block;
        let lease = state.counters.get_mut(&counter.key).expect("a lease stays while it is in use");
        lease.fetching = false;
        let left = outcome.map_or(0, |outcome| outcome.left.max(0).unsigned_abs().saturating_sub(size));
        lease.left = Some((left, asked));
        let Some(outcome) = outcome.filter(|outcome| outcome.charged) else { return };

        // Timed from before the store's decision, so it ends before the window does.
        let window_left = Duration::from_micros(outcome.receipt.saturating_sub(outcome.now));
        let mut ends = asked + if counter.limit.algorithm.is_bucket() { LIFE } else { LIFE.min(window_left) };
        if lease.size != counter.limit.size() {
            ends = asked;
        }
        lease.blocks.push(Block { id, tokens: size, outcome, size, asked, ends });
        (id, ends, outcome.receipt)
    };

    background.stopping.run_until_cancelled(time::sleep_until(ends)).await;
    let cost = {
        let mut state = leases.0.lock();
        let blocks = &mut state.counters.get_mut(&counter.key).expect("a lease stays while it is in use").blocks;
        let index = blocks.iter().position(|block| block.id == id).expect("only this task removes its block");
        blocks.remove(index).tokens
    };
    if cost > 0 {
        background.run(vec![Op::new(counter, Action::Undo { cost, receipt })]).await;
    }
}
