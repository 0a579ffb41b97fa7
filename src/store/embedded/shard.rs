//! A bounded map of counters.

use bytes::Bytes;
use indexmap::IndexMap;

use crate::{
    limit::{Micros, SECOND},
    store::metrics::METRICS,
};

/// How many counters are compared to choose one to evict.
const SAMPLE: usize = 8;
/// How far the search goes on while it finds only refused ones.
const MAX_SAMPLE: usize = 256;

/// An algorithm's three numbers. The second is always the amount used.
pub type State = [f64; 3];

pub struct Change {
    pub state: State,
    pub whole_at: Micros,
}

struct Entry {
    state: State,
    expires: Micros,
    /// It has refused a call since it was made.
    refused: bool,
}

pub struct Shard {
    entries: IndexMap<Box<[u8]>, Entry, foldhash::fast::RandomState>,
    size: usize,
    /// Goes round the entries, to find expired ones and ones to evict.
    hand: usize,
}

impl Shard {
    pub fn new(size: usize) -> Self {
        Self { entries: IndexMap::default(), size, hand: 0 }
    }

    pub fn get(&self, key: &[u8], now: Micros) -> State {
        self.entries.get(key).filter(|entry| entry.expires > now).map_or([0.0; 3], |entry| entry.state)
    }

    pub fn update(&mut self, key: &[u8], change: Option<Change>, refused: bool, now: Micros) {
        let Some(Change { state, whole_at }) = change else {
            if refused && let Some(entry) = self.entries.get_mut(key) {
                entry.refused = true;
            }
            return;
        };
        let expires = whole_at + SECOND;
        if let Some(entry) = self.entries.get_mut(key) {
            *entry = Entry { state, expires, refused: refused || (entry.refused && entry.expires > now) };
        } else {
            self.make_room(now);
            self.entries.insert(key.into(), Entry { state, expires, refused });
        }
    }

    /// Each new counter pays for looking at two old ones, so the map's size follows the number of live counters.
    fn make_room(&mut self, now: Micros) {
        for _ in 0..2 {
            if let Some(index) = self.advance().filter(|&index| self.entries[index].expires <= now) {
                self.entries.swap_remove_index(index);
            }
        }
        if self.entries.len() >= self.size {
            self.evict(now);
        }
    }

    /// Forgets the counter that is missed least: an expired one, else one that has refused nothing, else the one
    /// that is least used. So a flood of new keys cannot wash out an abuser's count.
    fn evict(&mut self, now: Micros) {
        let mut choice: Option<((bool, bool, u64), usize)> = None;
        for seen in 1..=MAX_SAMPLE {
            let Some(index) = self.advance() else { return };
            let entry = &self.entries[index];
            let live = entry.expires > now;
            let candidate = ((live, live && entry.refused, entry.state[1] as u64), index);
            let ((_, refused, _), _) = *choice.insert(choice.filter(|best| best.0 <= candidate.0).unwrap_or(candidate));
            if seen >= SAMPLE && !refused {
                break;
            }
        }
        if let Some(((live, ..), index)) = choice {
            self.entries.swap_remove_index(index);
            METRICS.embedded_evictions.inc_by(live.into());
        }
    }

    fn advance(&mut self) -> Option<usize> {
        self.hand = if self.hand + 1 < self.entries.len() { self.hand + 1 } else { 0 };
        (!self.entries.is_empty()).then_some(self.hand)
    }

    /// Appends the live keys among `count` entries, and returns where to go on unless these were the last.
    pub fn scan(&self, from: usize, count: usize, now: Micros, keys: &mut Vec<Bytes>) -> Option<usize> {
        let page = self.entries.iter().skip(from).take(count);
        keys.extend(page.filter(|(_, entry)| entry.expires > now).map(|(key, _)| Bytes::copy_from_slice(key)));
        (from + count < self.entries.len()).then_some(from + count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(shard: &mut Shard, key: usize, whole_at: Micros, refused: bool, now: Micros) {
        shard.update(&key.to_le_bytes(), Some(Change { state: [0.0, 1.0, 0.0], whole_at }), refused, now);
    }

    #[test]
    fn a_flood_of_new_keys_leaves_the_refused_ones() {
        let mut shard = Shard::new(100);
        (0..10_000).for_each(|key| write(&mut shard, key, 60 * SECOND, key < 95, 0));
        assert_eq!(shard.entries.len(), 100);
        assert!((0..95_usize).all(|key| shard.get(&key.to_le_bytes(), 0)[1] == 1.0));
    }

    #[test]
    fn expired_counters_go_long_before_the_map_is_full() {
        let mut shard = Shard::new(1_000_000);
        for key in 0..100_000 {
            let now = key as Micros * SECOND / 100;
            write(&mut shard, key, now, false, now);
        }
        assert!(shard.entries.len() < 400, "{} counters for 100 live ones", shard.entries.len());
    }
}
