//! The stores' settings.

use super::{Clock, redis};

/// The most hash tags.
pub const MAX_HASH_TAGS: u16 = 1_024;

#[derive(Clone, Debug)]
pub struct Config {
    /// `CACHE_KEY_PREFIX`
    pub key_prefix: String,
    /// `REDIS_HASH_TAGS`, from 1 to [`MAX_HASH_TAGS`]: how many slots the counters are spread over.
    pub hash_tags: u16,
    /// `MAX_COUNTERS`, at least 1: the size of the embedded store, also when it stands in for Redis.
    pub max_counters: usize,
    /// Without it, the embedded store serves.
    pub redis: Option<redis::Config>,
    /// A second Redis for the limits whose unit is the second.
    pub per_second_redis: Option<redis::Config>,
    /// The time for the embedded store, and for a Redis that is told the time.
    pub clock: Clock,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            key_prefix: String::new(),
            hash_tags: 16,
            max_counters: 1_000_000,
            redis: None,
            per_second_redis: None,
            clock: Clock::System,
        }
    }
}
