//! What all threads know of one Redis, Sentinel group or Cluster.

use std::sync::{
    Arc, Once,
    atomic::{AtomicI64, Ordering},
};

use super::{
    config::{Config, Topology},
    monitor::Monitor,
};
use crate::{
    limit::Micros,
    store::{Clock, KeySpace},
};

pub struct Backend {
    pub config: Config,
    pub keys: Arc<KeySpace>,
    pub clock: Clock,
    /// How far Redis's clock was ahead of ours when it last mattered.
    skew: AtomicI64,
    pub client_clock_notice: Once,
    pub monitor: Arc<Monitor>,
}

impl Backend {
    pub fn new(config: Config, keys: Arc<KeySpace>, clock: Clock) -> Self {
        Self { config, keys, clock, skew: AtomicI64::new(0), client_clock_notice: Once::new(), monitor: Arc::default() }
    }

    /// An estimate of Redis's time.
    pub fn now(&self) -> Micros {
        self.clock.now().saturating_add_signed(self.skew.load(Ordering::Relaxed))
    }

    /// Redis's clock showed `now` at most `age` ago. The estimate is kept if that agrees with it.
    pub fn saw_time(&self, now: Micros, age: std::time::Duration) {
        let least = now as i64 - self.clock.now() as i64;
        if !(least..=least + age.as_micros() as i64).contains(&self.skew.load(Ordering::Relaxed)) {
            self.skew.store(least, Ordering::Relaxed);
        }
    }

    /// The slot of a key; 0 outside Cluster.
    pub fn slot(&self, key: &[u8]) -> u16 {
        if self.is_cluster() { fred::util::redis_keyslot(key) } else { 0 }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.config.topology, Topology::Cluster(_))
    }
}
