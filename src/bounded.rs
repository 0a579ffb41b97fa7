//! A map of bounded size, for state that callers' keys can multiply. When it is full it forgets what matters least.

use std::hash::BuildHasher;

use indexmap::IndexMap;
use parking_lot::Mutex;

use crate::limit::{Micros, SECOND};

/// Enough that threads seldom meet, and that growing one shard is too short to notice.
const MAX_SHARDS: usize = 256;
/// Smaller shards would evict long before the map is full.
const MIN_SHARD_SIZE: usize = 4_000;
/// How many entries are compared to choose one to evict.
const SAMPLE: usize = 10;

pub trait Evictable {
    /// From then on it is as good as absent.
    fn expires(&self) -> Micros;

    /// How much it would be missed, before its time left is weighed in. An infinite one is never evicted.
    fn worth(&self) -> f32;
}

/// The worth of a counter: the share of it that is used, and a little more the larger that use is.
pub fn worth_of_use(used: u64, capacity: u64) -> f32 {
    let used = used.min(capacity);
    used as f32 / capacity.max(1) as f32 * (used + 1).ilog2() as f32
}

pub struct BoundedMap<V> {
    pub shards: Box<[Mutex<Shard<V>>]>,
    hasher: foldhash::quality::RandomState,
}

impl<V: Evictable> BoundedMap<V> {
    pub fn new(size: usize) -> Self {
        let count = (size / MIN_SHARD_SIZE).clamp(1, MAX_SHARDS);
        let shard = |i| Shard {
            entries: IndexMap::default(),
            size: size / count + usize::from(i < size % count),
            hand: 0,
            inserted: 0,
        };
        Self { shards: (0..count).map(shard).map(Mutex::new).collect(), hasher: Default::default() }
    }

    pub fn index_of(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize % self.shards.len()
    }

    pub fn shard(&self, key: &[u8]) -> &Mutex<Shard<V>> {
        &self.shards[self.index_of(key)]
    }
}

pub struct Shard<V> {
    /// Each with the value of `inserted` when it was last used.
    entries: IndexMap<Box<[u8]>, (V, u32), foldhash::fast::RandomState>,
    size: usize,
    /// Goes round the entries, to find expired ones.
    hand: usize,
    inserted: u32,
}

/// How an insertion went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Free,
    /// Another entry was evicted before its time.
    Made,
    /// Nothing could be evicted, so the new entry was dropped.
    None,
}

impl<V: Evictable> Shard<V> {
    pub fn get(&mut self, key: &[u8], now: Micros) -> Option<&mut V> {
        let (value, used) = self.entries.get_mut(key).filter(|(value, _)| value.expires() > now)?;
        *used = self.inserted;
        Some(value)
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.entries.swap_remove(key);
    }

    pub fn insert(&mut self, key: &[u8], value: V, now: Micros) -> Room {
        if let Some(entry) = self.entries.get_mut(key) {
            *entry = (value, self.inserted);
            return Room::Free;
        }
        // Each new entry pays for looking at two old ones, so the map's size follows the number of live entries.
        for _ in 0..2 {
            self.hand = if self.hand + 1 < self.entries.len() { self.hand + 1 } else { 0 };
            if self.entries.get_index(self.hand).is_some_and(|(_, (value, _))| value.expires() <= now) {
                self.entries.swap_remove_index(self.hand);
            }
        }
        let room = if self.entries.len() < self.size { Room::Free } else { self.evict(now) };
        if room != Room::None {
            self.inserted = self.inserted.wrapping_add(1);
            self.entries.insert(key.into(), (value, self.inserted));
        }
        room
    }

    /// Of a few entries, forgets the one of least worth, weighed by the time that it has left. Of equals the later
    /// goes, so a flood cannot wash out what was there before it. The tenth that was used last is spared, or a new
    /// counter would be forgotten before it could fill.
    fn evict(&mut self, now: Micros) -> Room {
        let sample = (0..SAMPLE).map(|_| rand::random_range(0..self.entries.len())).filter_map(|index| {
            let (value, used) = &self.entries[index];
            let (time_left, idle) = (value.expires().saturating_sub(now), self.inserted.wrapping_sub(*used));
            let worth = if time_left == 0 { -1.0 } else { value.worth() * (2 + time_left / SECOND).ilog2() as f32 };
            worth.is_finite().then_some((time_left > 0 && idle as usize <= self.size / 10, worth, idle, index))
        });
        let least = sample.min_by(|a, b| a.partial_cmp(b).expect("finite numbers"));
        least.map_or(Room::None, |(_, worth, _, index)| {
            self.entries.swap_remove_index(index);
            if worth < 0.0 { Room::Free } else { Room::Made }
        })
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The entries from a position on, expired ones too. Positions change when entries are removed.
    pub fn iter_from(&self, position: usize) -> impl Iterator<Item = (&[u8], &V)> {
        self.entries.iter().skip(position).map(|(key, (value, _))| (&key[..], value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Evictable for Micros {
        fn expires(&self) -> Micros {
            *self
        }

        fn worth(&self) -> f32 {
            1.0
        }
    }

    #[test]
    fn a_flood_of_equals_leaves_the_earlier_entries() {
        let map = BoundedMap::<Micros>::new(1_000);
        let mut shard = map.shards[0].lock();
        (0..50_000_u32).for_each(|key| _ = shard.insert(&key.to_le_bytes(), 60 * SECOND, 0));
        assert_eq!(shard.len(), 1_000);
        assert!((0..20_u32).all(|key| shard.get(&key.to_le_bytes(), 0).is_some()));
    }

    #[test]
    fn expired_entries_go_long_before_the_map_is_full() {
        let map = BoundedMap::<Micros>::new(7_000);
        let mut shard = map.shards[0].lock();
        for now in (0..100_000).map(|i| i * SECOND / 100) {
            shard.insert(&now.to_le_bytes(), now + SECOND, now);
        }
        assert!(shard.len() < 400, "{} entries for 100 live ones", shard.len());
    }
}
