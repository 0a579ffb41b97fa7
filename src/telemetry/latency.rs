//! How long calls took to decide.

use std::{ops::AddAssign, time::Duration};

use serde::Serialize;

const BUCKETS: usize = Latency::BOUNDS.len() + 1;

/// A histogram. The last bucket holds what is beyond the last bound.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Latency {
    /// The calls in each bucket; not cumulative.
    pub counts: [u64; BUCKETS],
    /// The time that each bucket's calls took together.
    pub nanos: [u64; BUCKETS],
}

impl Latency {
    /// Each bucket's upper bound, in microseconds: Prometheus's usual ones, Envoy's 20 ms, and finer ones below.
    pub const BOUNDS: [u64; 21] = [
        5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 20_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000,
    ];

    pub(super) fn observe(&mut self, elapsed: Duration) {
        let nanos = elapsed.as_nanos() as u64;
        let bucket = Self::BOUNDS.iter().take_while(|bound| **bound * 1_000 < nanos).count();
        self.counts[bucket] += 1;
        self.nanos[bucket] += nanos;
    }
}

impl AddAssign<&Self> for Latency {
    fn add_assign(&mut self, other: &Self) {
        for bucket in 0..BUCKETS {
            self.counts[bucket] += other.counts[bucket];
            self.nanos[bucket] = self.nanos[bucket].wrapping_add(other.nanos[bucket]);
        }
    }
}
