//! Bounds on the calls that one worker has in flight. Past them it sheds calls instead of queueing them.

use std::cell::Cell;

use prometheus::IntCounter;

use super::{log::warn_once, metrics};
use crate::call::Call;

/// Places for calls being decided in the whole process, divided among the workers so that memory does not grow with
/// their number.
const MAX_PLACES: usize = 6_144;
/// But a worker has room for all that one Envoy sends, and for no more than it can decide in Envoy's timeout.
const PLACES_PER_WORKER: (usize, usize) = (1_280, 4_096);
/// Places for calls that wait for a leaky bucket. They have their own so that they cannot crowd the others out.
const MAX_HELD: usize = 4_096;
/// A connection may have this many places for each that stays free. So alone it gets four fifths, those that compete
/// end up with equal shares, and one that needs few finds room.
const TAKEN_PER_FREE: usize = 4;
/// With this many calls in flight the worker is behind, and skips those that nobody waits for.
const BEHIND: usize = 64;

pub struct Load {
    pub deciding: Pool,
    pub held: Pool,
    full: IntCounter,
    abandoned: IntCounter,
}

impl Load {
    pub fn new(workers: usize) -> Self {
        Self {
            deciding: Pool::new((MAX_PLACES / workers).clamp(PLACES_PER_WORKER.0, PLACES_PER_WORKER.1)),
            held: Pool::new(MAX_HELD),
            full: metrics::CALLS_SHED.with_label_values(&["full"]),
            abandoned: metrics::CALLS_SHED.with_label_values(&["abandoned"]),
        }
    }

    /// `arrived` calls have been read and not yet started.
    pub fn is_behind(&self, arrived: usize) -> bool {
        self.deciding.taken.get() + arrived > BEHIND
    }

    pub fn count_abandoned(&self) {
        self.abandoned.inc();
    }

    pub fn count_shed(&self) {
        self.full.inc();
        warn_once!(places = self.deciding.taken.get(), "overloaded: shedding calls");
    }
}

/// How many places a call with a message of so many bytes takes: one for about each 4 KiB that it keeps in memory.
pub fn places(call: &Call, bytes: usize) -> usize {
    let entries: usize = call.descriptors.iter().map(|descriptor| descriptor.entries.len()).sum();
    1 + (bytes + 512 * call.descriptors.len() + 64 * entries) / 4_096
}

/// Places that connections compete for. `own` counts those of one connection.
pub struct Pool {
    size: usize,
    taken: Cell<usize>,
}

impl Pool {
    fn new(size: usize) -> Self {
        Self { size, taken: Cell::new(0) }
    }

    pub fn has_room(&self, own: &Cell<usize>, count: usize) -> bool {
        own.get() + count <= TAKEN_PER_FREE * self.size.saturating_sub(self.taken.get() + count)
    }

    pub fn take<'a>(&'a self, own: &'a Cell<usize>, count: usize) -> Places<'a> {
        let counts = [&self.taken, own];
        counts.iter().for_each(|taken| taken.update(|taken| taken + count));
        Places { counts, count }
    }
}

/// Given back when dropped.
pub struct Places<'a> {
    counts: [&'a Cell<usize>; 2],
    count: usize,
}

impl Drop for Places<'_> {
    fn drop(&mut self) {
        self.counts.iter().for_each(|taken| taken.update(|taken| taken - self.count));
    }
}
