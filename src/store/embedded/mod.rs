//! The store inside the process: the same scripts, over a bounded map.

mod dump;
mod holders;
mod lua;

use std::{
    borrow::BorrowMut,
    sync::atomic::{AtomicU64, Ordering},
};

use bytes::Bytes;
use smallvec::SmallVec;

use self::{holders::Holders, lua::State};
use super::{Clock, Op, batch::MAX_STEPS, metrics::METRICS, term::Step};
use crate::{
    bounded::{BoundedMap, Evictable, Room, worth_of_use},
    limit::{Micros, SECOND},
};

/// Evictions are news again when there were none for this long.
const EVICTIONS_QUIET: Micros = 60 * SECOND;

pub struct Embedded {
    counters: BoundedMap<Entry>,
    /// A set of holders has an entry among the counters too, by which it is listed.
    holders: Holders,
    clock: Clock,
    last_eviction: AtomicU64,
}

struct Entry {
    state: State,
    expires: Micros,
    worth: f32,
}

impl Evictable for Entry {
    fn expires(&self) -> Micros {
        self.expires
    }

    fn worth(&self) -> f32 {
        self.worth
    }
}

impl Embedded {
    pub fn new(max_counters: usize, clock: Clock) -> Self {
        let holders = Holders::new(max_counters);
        Self { counters: BoundedMap::new(max_counters), holders, clock, last_eviction: AtomicU64::new(0) }
    }

    /// Decides the pending ops, up to [`MAX_STEPS`] of them atomically.
    pub fn run(&self, ops: &mut [impl BorrowMut<Op>]) {
        let mut pending: SmallVec<[&mut Op; 4]> = SmallVec::new();
        pending.extend(ops.iter_mut().map(BorrowMut::borrow_mut).filter(|op: &&mut Op| op.is_pending()));
        pending.chunks_mut(MAX_STEPS).for_each(|ops| self.run_atomically(ops));
    }

    fn run_atomically(&self, ops: &mut [&mut Op]) {
        lua::with(|lua| {
            let now = self.clock.now();
            lua.batch.clear();
            lua.batch.push(ops.iter().map(|op| Step::new(op, || now)));

            // Locks are taken in the shards' order, so two calls cannot wait for each other.
            let homes: SmallVec<[usize; 4]> = lua.batch.keys.iter().map(|key| self.counters.index_of(key)).collect();
            let mut order = homes.clone();
            order.sort_unstable();
            order.dedup();
            let mut locked: SmallVec<[_; 4]> = order.iter().map(|&home| self.counters.shards[home].lock()).collect();
            let shard = |key: usize| order.binary_search(&homes[key]).expect("a locked shard");

            let entries = lua.batch.keys.iter().enumerate();
            let states = entries.map(|(i, key)| locked[shard(i)].get(key, now).map_or([0.0; 3], |entry| entry.state));
            let mut states: SmallVec<[State; 4]> = states.collect();
            let mut holders = SmallVec::<[_; 2]>::new();
            for (step, op) in ops.iter().enumerate() {
                let Some(id) = op.counter.holder() else { continue };
                let found = self.holders.read(op, id, now);
                states[usize::from(lua.batch.steps[step][0]) - 1] = [found.holders as f64, 0.0, 0.0];
                holders.push((step, id, found));
            }
            lua.decide(now, &states);

            let mut worths: SmallVec<[f32; 4]> = smallvec::smallvec![0.0; homes.len()];
            for (step, op) in ops.iter_mut().enumerate() {
                op.result = Some(Ok(lua.outcome(now, step)));
                let capacity = op.counter.limit.capacity();
                let used = capacity.saturating_sub_signed(op.left_after().unwrap_or_default());
                worths[usize::from(lua.batch.steps[step][0]) - 1] = worth_of_use(used, capacity);
            }
            for (step, id, found) in holders {
                if self.holders.write(ops[step], id, &found, now) != Room::Free {
                    self.count_eviction(now);
                }
            }
            for (i, key) in lua.batch.keys.iter().enumerate() {
                if let Some((state, whole_at)) = lua.change(i) {
                    let entry = Entry { state, expires: whole_at + SECOND, worth: worths[i] };
                    if locked[shard(i)].insert(key, entry, now) != Room::Free {
                        self.count_eviction(now);
                    }
                }
            }
        });
    }

    fn count_eviction(&self, now: Micros) {
        METRICS.embedded_evictions.inc();
        if now.saturating_sub(self.last_eviction.swap(now, Ordering::Relaxed)) > EVICTIONS_QUIET {
            tracing::warn!(
                "the embedded store is full and is evicting counters, which resets them; raise MAX_COUNTERS"
            );
        }
    }

    /// About `count` keys from a cursor, which starts at 0, and the next cursor unless these were the last.
    pub fn scan(&self, cursor: u64, count: usize) -> (Vec<Bytes>, Option<u64>) {
        let (mut home, mut from) = ((cursor >> 32) as usize, cursor as u32);
        let mut keys = Vec::new();
        let now = self.clock.now();
        while let Some(shard) = self.counters.shards.get(home) {
            let shard = shard.lock();
            let (page, next) = shard.page(from, count.saturating_sub(keys.len()));
            keys.extend(page.filter(|(_, entry)| entry.expires > now).map(|(key, _)| Bytes::copy_from_slice(key)));
            if let Some(next) = next {
                return (keys, Some((home as u64) << 32 | u64::from(next)));
            }
            (home, from) = (home + 1, 0);
            if keys.len() >= count && home < self.counters.shards.len() {
                return (keys, Some((home as u64) << 32));
            }
        }
        (keys, None)
    }
}
