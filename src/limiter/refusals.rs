//! A short memory of refused counters, so that a flood from a blocked caller does not reach Redis.

use std::{
    hash::BuildHasher,
    sync::atomic::{AtomicU64, Ordering},
};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::plan::Plan;
use crate::{
    limit::Micros,
    store::{Action, Keep, Op, Outcome, Slot, Take},
};

/// Everything is forgotten at each multiple of this. Refused callers are then looked up together, in a few scripts.
const PERIOD: Micros = 100_000;
const SHARDS: usize = 64;
const SHARD_SIZE: usize = 256;
/// Nothing is learnt from a larger call, since each of its keys is compared with all the others.
const MAX_OPS: usize = 128;

pub struct Refusals {
    shards: Box<[Shard; SHARDS]>,
    hasher: foldhash::quality::RandomState,
    /// The latest period with a refusal. In any other, calls take no lock here.
    period: AtomicU64,
}

#[derive(Default)]
struct Shard(Mutex<Memory>);

#[derive(Default)]
struct Memory {
    period: u64,
    refusals: HashMap<Box<[u8]>, Refusal>,
    /// When something was last given back. A refusal that was asked for before then may be out of date.
    forgot_at: Micros,
}

struct Refusal {
    /// The rate and capacity. Under any others the call might pass.
    size: (u64, u64),
    take: Take,
    outcome: Outcome,
    /// When the call was asked, which is before the store decided it.
    asked: Micros,
}

impl Default for Refusals {
    fn default() -> Self {
        let shards = Box::new(std::array::from_fn(|_| Shard::default()));
        Self { shards, hasher: Default::default(), period: AtomicU64::new(0) }
    }
}

impl Refusals {
    fn shard(&self, key: &[u8]) -> &Mutex<Memory> {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS].0
    }

    /// Fills in the refusals that still hold and returns true, if there are any and the call would charge nothing.
    pub fn recall(&self, plan: &mut Plan, now: Micros) -> bool {
        let charges_nothing =
            |op: &Op| matches!(op.action, Action::Take(take) if take.keep == Keep::Never || take.cost == 0);
        if self.period.load(Ordering::Relaxed) != now / PERIOD || !plan.ops.iter().all(charges_nothing) {
            return false;
        }
        let mut any = false;
        for (op, slot) in plan.ops.iter().zip(&mut plan.slots) {
            if let Some(outcome) = self.recall_one(op, now) {
                (*slot, any) = (Slot::Done(outcome), true);
            }
        }
        any
    }

    fn recall_one(&self, Op { counter, action, .. }: &Op, now: Micros) -> Option<Outcome> {
        let Action::Take(take @ Take { veto: true, .. }) = action else { return None };
        let memory = self.shard(&counter.key).lock();
        let refusal = memory.refusals.get(&counter.key[..]).filter(|_| memory.period == now / PERIOD)?;
        let wait = refusal.outcome.reset.checked_sub(now.checked_sub(refusal.asked)?).filter(|wait| *wait > 0)?;
        // Another cost would be refused with another wait, or not at all.
        let same = refusal.size == counter.limit.size()
            && take.cost.max(1) == refusal.take.cost.max(1)
            && take.patience == refusal.take.patience
            && (take.cost > 0 || refusal.outcome.left <= 0);
        same.then_some(Outcome { reset: wait, charged: false, ..refusal.outcome })
    }

    /// Notes the store's answers to a call that was asked at `asked`.
    pub fn learn(&self, plan: &Plan, asked: Micros, now: impl Fn() -> Micros) {
        for (Op { counter, action, .. }, slot) in plan.ops.iter().zip(&plan.slots) {
            let key = &counter.key;
            match (*action, slot) {
                (Action::Take(take), Slot::Done(outcome @ Outcome { fits: false, .. })) => {
                    // A counter that is in the call twice may have been refused because of the call itself.
                    let is_alone = || plan.ops.iter().filter(|op| op.counter.key == key).count() == 1;
                    if counter.has_short_key() && plan.ops.len() <= MAX_OPS && is_alone() {
                        let size = counter.limit.size();
                        self.remember(key, Refusal { size, take, outcome: *outcome, asked });
                    }
                }
                (Action::Take(_), _) => {}
                _ => self.forget(key, now()),
            }
        }
    }

    fn remember(&self, key: &[u8], refusal: Refusal) {
        let period = refusal.asked / PERIOD;
        let mut memory = self.shard(key).lock();
        if refusal.asked <= memory.forgot_at && memory.forgot_at - refusal.asked < 100 * PERIOD
            || period + 1 == memory.period
        {
            return;
        }
        if memory.period != period {
            memory.period = period;
            memory.refusals.clear();
            self.period.store(period, Ordering::Relaxed);
        }
        if memory.refusals.len() < SHARD_SIZE {
            memory.refusals.insert(key.into(), refusal);
        }
    }

    pub fn forget(&self, key: &[u8], now: Micros) {
        let mut memory = self.shard(key).lock();
        memory.refusals.remove(key);
        memory.forgot_at = now;
    }
}
