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
            writes: 0,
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
    entries: IndexMap<Box<[u8]>, Slot<V>, foldhash::fast::RandomState>,
    size: usize,
    /// Goes round the entries, to find expired ones.
    hand: usize,
    inserted: u32,
    writes: u64,
}

struct Slot<V> {
    value: V,
    /// The shard's `inserted` when the entry came, which orders pages: positions change when entries are removed.
    serial: u32,
    /// And when it was last used.
    used: u32,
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
        let Slot { value, used, .. } = self.entries.get_mut(key).filter(|slot| slot.value.expires() > now)?;
        *used = self.inserted;
        Some(value)
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.entries.swap_remove(key);
    }

    pub fn insert(&mut self, key: &[u8], value: V, now: Micros) -> Room {
        self.writes += 1;
        if let Some(slot) = self.entries.get_mut(key) {
            (slot.value, slot.used) = (value, self.inserted);
            return Room::Free;
        }
        // Each new entry pays for looking at two old ones, so the map's size follows the number of live entries.
        for _ in 0..2 {
            self.hand = if self.hand + 1 < self.entries.len() { self.hand + 1 } else { 0 };
            if self.entries.get_index(self.hand).is_some_and(|(_, slot)| slot.value.expires() <= now) {
                self.entries.swap_remove_index(self.hand);
            }
        }
        let room = if self.entries.len() < self.size { Room::Free } else { self.evict(now) };
        if room != Room::None {
            self.push(key, value);
        }
        room
    }

    /// As [`Shard::insert`], for the entries of an earlier process. That one spread them over its shards differently,
    /// so a shard takes up to a quarter more than its size.
    pub fn restore(&mut self, key: &[u8], value: V, now: Micros) -> Room {
        if self.entries.len() >= self.size + self.size / 4 {
            return self.insert(key, value, now);
        }
        self.push(key, value);
        Room::Free
    }

    fn push(&mut self, key: &[u8], value: V) {
        self.inserted = self.inserted.wrapping_add(1);
        self.entries.insert(key.into(), Slot { value, serial: self.inserted, used: self.inserted });
    }

    /// Of a few entries, forgets the one of least worth, weighed by the time that it has left. Of equals the later
    /// goes, so a flood cannot wash out what was there before it. The tenth that was used last is spared, or a new
    /// counter would be forgotten before it could fill.
    fn evict(&mut self, now: Micros) -> Room {
        let sample = (0..SAMPLE).map(|_| rand::random_range(0..self.entries.len())).filter_map(|index| {
            let Slot { value, used, .. } = &self.entries[index];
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

    /// Grows with each insertion.
    pub fn writes(&self) -> u64 {
        self.writes
    }

    /// About `count` entries, expired ones too, and where the next page starts. The first starts at 0. An entry that
    /// stays is on exactly one page, whatever happens between them.
    pub fn page(&self, from: u32, count: usize) -> (impl Iterator<Item = (&[u8], &V)>, Option<u32>) {
        let mut serials: Vec<_> = self.entries.values().map(|slot| slot.serial).filter(|it| *it >= from).collect();
        let count = count.max(1);
        let last = (serials.len() > count).then(|| *serials.select_nth_unstable(count - 1).1);
        let page =
            self.entries.iter().filter(move |(_, slot)| (from..=last.unwrap_or(u32::MAX)).contains(&slot.serial));
        (page.map(|(key, slot)| (&key[..], &slot.value)), last.and_then(|last| last.checked_add(1)))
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
    fn pages_have_each_lasting_entry_once_while_others_come_and_go() {
        let map = BoundedMap::<Micros>::new(7_000);
        let mut shard = map.shards[0].lock();
        (0..2_000_u32).for_each(|key| _ = shard.insert(&key.to_le_bytes(), SECOND, 0));
        let (mut listed, mut next, mut turn) = (Vec::new(), Some(0), 0_u32);
        while let Some(from) = next {
            let page;
            (page, next) = shard.page(from, 50);
            listed.extend(page.map(|(key, _)| u32::from_le_bytes(key.try_into().unwrap())));
            turn += 1;
            (0..10).for_each(|i| shard.remove(&(20 * turn + 2 * i).to_le_bytes()));
            shard.insert(&(10_000 + 2 * turn).to_le_bytes(), SECOND, 0);
        }
        listed.retain(|key| key % 2 == 1);
        listed.sort_unstable();
        assert_eq!(listed, Vec::from_iter((1..2_000).step_by(2)));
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
