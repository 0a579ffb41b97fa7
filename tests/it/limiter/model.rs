//! The four algorithms in plain exact arithmetic, written from their description and not from the scripts.

use std::collections::BTreeMap;

use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{ToPrimitive, Zero};
use sluicegate::limit::{Algorithm, Limit, Micros};

/// Where a counter saturates.
const MOST: u64 = 1 << 53;
/// The longest time that is reported: 100 years.
const LONGEST: Micros = 3_153_600_000_000_000;

fn exact(number: u64) -> BigRational {
    BigRational::from_integer(BigInt::from(number))
}

#[derive(Clone)]
pub struct Model {
    pub limit: Limit,
    /// The longest wait for a turn in a leaky bucket.
    pub max_wait: Micros,
    /// For the windows: the use in each, by its start.
    windows: BTreeMap<Micros, u64>,
    /// For the buckets: what was missing at some time.
    level: (BigRational, Micros),
}

impl Model {
    pub fn new(limit: Limit, max_wait: Micros) -> Self {
        Self { limit, max_wait, windows: BTreeMap::new(), level: (exact(0), 0) }
    }

    /// The starts of the window before and of this one, and this one's end.
    fn edges(&self, now: Micros) -> (Micros, Micros, Micros) {
        let bounds = self.limit.window.bounds(now);
        (self.limit.window.bounds(bounds.start.saturating_sub(1)).start, bounds.start, bounds.end)
    }

    fn used(&self, now: Micros) -> BigRational {
        if self.limit.algorithm.is_bucket() {
            let (level, at) = &self.level;
            let restored = exact(now - at) * exact(self.limit.rate) / exact(self.limit.window.period());
            return (level - restored).max(exact(0));
        }
        let (before, start, end) = self.edges(now);
        let used_in = |start| exact(self.windows.get(&start).copied().unwrap_or(0));
        match self.limit.algorithm {
            Algorithm::SlidingWindow if start > 0 => {
                used_in(start) + used_in(before) * exact(end - now) / exact(end - start)
            }
            _ => used_in(start),
        }
    }

    /// The wait for a turn in a leaky bucket.
    pub fn queue(&self, now: Micros) -> BigRational {
        match self.limit.algorithm {
            Algorithm::LeakyBucket if self.limit.rate > 0 => {
                self.used(now) * exact(self.limit.window.period()) / exact(self.limit.rate)
            }
            _ => exact(0),
        }
    }

    pub fn fits(&self, cost: u64, now: Micros) -> bool {
        self.used(now) + exact(cost.max(1)) <= exact(self.limit.capacity())
            && (cost == 0 || self.queue(now) <= exact(self.max_wait))
    }

    pub fn remaining(&self, now: Micros) -> u64 {
        (exact(self.limit.capacity()) - self.used(now)).floor().to_u64().unwrap_or(0)
    }

    pub fn charge(&mut self, cost: u64, now: Micros) {
        if self.limit.algorithm.is_bucket() {
            let (used, most) = (self.used(now), exact(MOST.min(2 * self.limit.capacity())));
            self.level = ((&used + exact(cost)).min(most.max(used)), now);
        } else {
            let used = self.windows.entry(self.edges(now).1).or_default();
            *used = used.saturating_add(cost).min(MOST);
        }
    }

    pub fn refund(&mut self, cost: u64, now: Micros) {
        if self.limit.algorithm.is_bucket() {
            self.level = ((self.used(now) - exact(cost)).max(exact(0)), now);
            return;
        }
        let (before, start, _) = self.edges(now);
        let mut left = if cost >= MOST { u64::MAX } else { cost };
        for window in [start, before] {
            let used = self.windows.entry(window).or_default();
            let back = left.min(*used);
            (*used, left) = (*used - back, left - back);
        }
    }

    /// Whether `reset` is the time until a refused cost fits or, without one, until the counter is whole.
    pub fn resets_after(&self, reset: Micros, refused: Option<u64>, now: Micros) -> bool {
        let (_, start, end) = self.edges(now);
        let done = |at| refused.map_or_else(|| self.used(at).is_zero(), |cost| self.fits(cost, at));
        let never = refused.is_some_and(|cost| cost.max(1) > self.limit.capacity());
        match self.limit.algorithm {
            Algorithm::FixedWindow => reset == end - now,
            Algorithm::SlidingWindow if never => reset == end - start,
            _ if never || self.limit.rate == 0 && self.limit.algorithm.is_bucket() && !done(now) => {
                reset == self.limit.window.period()
            }
            // Beyond that time the scripts do not count exactly, and only a wait that is too long would be wrong.
            _ if self.limit.algorithm.is_bucket() && !self.used(now + LONGEST).is_zero() && !done(now + reset) => {
                reset + self.max_wait >= LONGEST
            }
            _ => done(now + reset) && (reset == 0 || !done(now + reset - 1)),
        }
    }
}
