//! Sets of holders in memory: for the embedded store what `lua/holders.lua` is for Redis.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::{
    bounded::{BoundedMap, Evictable, Room},
    limit::{MAX_TIMEOUT, Micros},
    store::{Action, Op, Take},
};

/// Each call is made under the lock of the op's counter.
pub struct Holders(BoundedMap<Set>);

#[derive(Default)]
struct Set {
    /// When each expires, by its id.
    expiries: HashMap<u64, Micros>,
    /// By expiry and id.
    amounts: BTreeMap<(Micros, u64), u64>,
}

/// What an op found before it was decided.
#[derive(Default)]
pub struct Found {
    pub holders: usize,
    expired: u64,
    removed: bool,
}

impl Evictable for Set {
    /// It outlasts its holders, so that the next op counts them as expired.
    fn expires(&self) -> Micros {
        self.amounts.last_key_value().map_or(0, |((expires, _), _)| expires + MAX_TIMEOUT)
    }

    fn worth(&self) -> f32 {
        (self.amounts.len() + 1).ilog2() as f32
    }
}

impl Holders {
    pub fn new(max_sets: usize) -> Self {
        Self(BoundedMap::new(max_sets))
    }

    /// Makes the op's removals, and counts who is left.
    pub fn read(&self, op: &Op, id: u64, now: Micros) -> Found {
        let (key, mut found) = (&op.counter.key, Found::default());
        let mut shard = self.0.shard(key).lock();
        let Some(set) = shard.get(key, now) else { return found };
        match op.action {
            Action::Refund(u64::MAX) => *set = Set::default(),
            Action::Undo { .. } => {
                found.removed = set.expiries.remove(&id).and_then(|at| set.amounts.remove(&(at, id))).is_some();
            }
            _ => {
                while let Some(first) = set.amounts.first_entry().filter(|first| first.key().0 <= now) {
                    set.expiries.remove(&first.remove_entry().0.1);
                    found.expired += 1;
                }
            }
        }
        found.holders = set.amounts.len();
        if found.holders == 0 {
            shard.remove(key);
        }
        found
    }

    /// Adds the holder of an op that was charged, and completes the outcome.
    pub fn write(&self, op: &mut Op, id: u64, found: &Found, now: Micros) -> Room {
        let Some(Ok(outcome)) = &mut op.result else { return Room::Free };
        let key = &op.counter.key;
        let mut shard = self.0.shard(key).lock();
        outcome.receipt = found.expired;
        match op.action {
            Action::Undo { .. } => outcome.charged = found.removed,
            Action::Record { receipt, .. } => {
                let amounts = shard.get(key, now).into_iter().flat_map(|set| set.amounts.range((receipt, 0)..));
                outcome.left = amounts.fold(0, |sum, (_, amount)| sum.saturating_add_unsigned(*amount));
            }
            Action::Take(Take { cost, .. }) if outcome.charged => {
                let add = |set: &mut Set| {
                    let expires = now + op.counter.limit.timeout;
                    set.expiries.insert(id, expires);
                    set.amounts.insert((expires, id), cost);
                };
                if shard.get(key, now).map(add).is_none() {
                    let mut set = Set::default();
                    add(&mut set);
                    return shard.insert(key, set, now);
                }
            }
            _ => {}
        }
        Room::Free
    }
}
