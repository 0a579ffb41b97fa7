//! The store inside the process: the same scripts, over a bounded map.

mod lua;
mod shard;

use std::hash::BuildHasher;

use bytes::Bytes;
use parking_lot::Mutex;
use smallvec::SmallVec;

use self::shard::{Shard, State};
use super::{
    Action, Clock, Op, Slot,
    batch::{MAX_STEPS, Step},
};

/// Enough that threads seldom meet, and that growing one shard is too short to notice.
const MAX_SHARDS: usize = 256;
/// Smaller shards would evict long before the store is full.
const MIN_SHARD_SIZE: usize = 4_000;

pub struct Embedded {
    shards: Box<[Mutex<Shard>]>,
    hasher: foldhash::quality::RandomState,
    clock: Clock,
}

impl Embedded {
    pub fn new(max_counters: usize, clock: Clock) -> Self {
        let count = (max_counters / MIN_SHARD_SIZE).clamp(1, MAX_SHARDS);
        let size = |shard| max_counters / count + usize::from(shard < max_counters % count);
        let shards = (0..count).map(|shard| Mutex::new(Shard::new(size(shard)))).collect();
        Self { shards, hasher: Default::default(), clock }
    }

    /// Fills the pending slots. Up to [`MAX_STEPS`] ops are decided atomically.
    pub fn run(&self, ops: &[Op], slots: &mut [Slot]) {
        for (ops, slots) in ops.chunks(MAX_STEPS).zip(slots.chunks_mut(MAX_STEPS)) {
            let pending: SmallVec<[usize; 4]> = (0..ops.len()).filter(|&i| slots[i].is_pending()).collect();
            if !pending.is_empty() {
                self.run_atomically(ops, slots, &pending);
            }
        }
    }

    fn run_atomically(&self, ops: &[Op], slots: &mut [Slot], pending: &[usize]) {
        lua::with(|lua| {
            let now = self.clock.now();
            lua.batch.clear();
            lua.batch.push(pending.iter().map(|&i| Step::new(&ops[i], || now)));

            // Locks are taken in the shards' order, so two calls cannot wait for each other.
            let homes: SmallVec<[usize; 4]> = lua.batch.keys.iter().map(|key| self.home(key)).collect();
            let mut order = homes.clone();
            order.sort_unstable();
            order.dedup();
            let mut locked: SmallVec<[_; 4]> = order.iter().map(|&home| self.shards[home].lock()).collect();
            let shard = |key: usize| order.binary_search(&homes[key]).expect("a locked shard");

            let states = lua.batch.keys.iter().enumerate().map(|(i, key)| locked[shard(i)].get(key, now));
            let states: SmallVec<[State; 4]> = states.collect();
            lua.decide(now, &states);

            let mut refused: SmallVec<[bool; 4]> = smallvec::smallvec![false; homes.len()];
            for (step, &i) in pending.iter().enumerate() {
                let outcome = lua.outcome(now, step);
                if !outcome.fits && ops[i].action != Action::LOOK {
                    refused[usize::from(lua.batch.steps[step][0]) - 1] = true;
                }
                slots[i] = Slot::Done(outcome);
            }
            for (i, key) in lua.batch.keys.iter().enumerate() {
                locked[shard(i)].update(key, lua.change(i), refused[i], now);
            }
        });
    }

    fn home(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize % self.shards.len()
    }

    /// About `count` keys from a cursor, which starts at 0, and the next cursor unless these were the last.
    pub fn scan(&self, cursor: u64, count: usize) -> (Vec<Bytes>, Option<u64>) {
        let (mut home, mut from) = ((cursor >> 32) as usize, cursor as u32 as usize);
        let mut keys = Vec::new();
        while let Some(shard) = self.shards.get(home) {
            match shard.lock().scan(from, count - keys.len(), self.clock.now(), &mut keys) {
                Some(next) => return (keys, Some((home as u64) << 32 | next as u64)),
                None => (home, from) = (home + 1, 0),
            }
        }
        (keys, None)
    }
}
