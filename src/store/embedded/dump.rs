//! The embedded store's entries as bytes, for the state file. Later releases read them.
//!
//! An entry is its key's length as a `u32`, the key, the three numbers as `f64`, the time of its expiry as a `u64` and
//! its worth as an `f32`, all little-endian. A length of 0 follows the last.

use std::{io, thread};

use bytes::Buf;

use super::{Embedded, Entry};
use crate::bounded::Room;

/// A shard is locked for a part of its entries at a time: so many, or a quarter of a large one.
const PAGE: usize = 1_024;

impl Embedded {
    /// Differs from an earlier result if any entry has been written since.
    pub fn writes(&self) -> u64 {
        self.counters.shards.iter().map(|shard| shard.lock().writes()).sum()
    }

    /// Writes the live entries while calls go on. No lock is held while `out` is written to.
    pub fn dump(&self, out: &mut impl io::Write) -> io::Result<()> {
        let (now, mut bytes) = (self.clock.now(), Vec::new());
        for shard in &self.counters.shards {
            let mut next = Some(0);
            while let Some(from) = next {
                let (locked, page);
                locked = shard.lock();
                (page, next) = locked.page(from, PAGE.max(locked.len() / 4));
                for (key, entry) in page.filter(|(_, entry)| entry.expires > now) {
                    bytes.extend((key.len() as u32).to_le_bytes());
                    bytes.extend_from_slice(key);
                    bytes.extend_from_slice(entry.state.map(f64::to_le_bytes).as_flattened());
                    bytes.extend(entry.expires.to_le_bytes());
                    bytes.extend(entry.worth.to_le_bytes());
                }
                drop(locked);
                // A call on this core would otherwise wait for the end of our time slice.
                thread::yield_now();
                out.write_all(&bytes)?;
                bytes.clear();
                thread::yield_now();
            }
        }
        out.write_all(&0_u32.to_le_bytes())
    }

    /// Takes what [`Embedded::dump`] wrote off the front of `bytes`, and returns how many entries are still live.
    pub fn restore(&self, bytes: &mut &[u8]) -> Option<usize> {
        let (now, mut live) = (self.clock.now(), 0);
        while let length @ 1.. = bytes.try_get_u32_le().ok()? {
            let key = bytes.split_off(..length as usize)?;
            let mut rest = bytes.split_off(..36)?;
            let state = [(); 3].map(|()| rest.get_f64_le());
            let entry = Entry { state, expires: rest.get_u64_le(), worth: rest.get_f32_le() };
            if entry.expires > now {
                live += 1;
                if self.counters.shard(key).lock().restore(key, entry, now) != Room::Free {
                    self.count_eviction(now);
                }
            }
        }
        Some(live)
    }
}
