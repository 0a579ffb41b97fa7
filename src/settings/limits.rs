//! How calls are charged, and where the counts are kept.

use std::{path::PathBuf, time::Duration};

use super::{
    persona::Persona,
    spec::{Reader, settings},
    values::{Count, Number, Word},
};
use crate::{
    limit::FailurePolicy,
    limiter,
    store::{self, MAX_HASH_TAGS},
};

settings! {
    LIMITING = "Limiting";
    /// What a limit answers while Redis fails, unless its rule says: error (UNAVAILABLE, so that Envoy's
    /// failure_mode_deny decides), allow, deny, or local (count in memory).
    STORE_FAILURE: Word<FailurePolicy> = "error";
    /// Under the policy local, each replica enforces the limit divided by this.
    /// A tolerance is divided by at least this.
    EXPECTED_REPLICAS: Count = "1";
    /// Count everything, but refuse nothing.
    SHADOW_MODE: bool = "false";
    /// Treat every rule as if it had quota_mode.
    QUOTA_MODE: bool = "false";
    /// With false, a refused call spends its fixed windows, as in envoyproxy/ratelimit. True is the same as not
    /// setting it.
    STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT: bool;
    /// The longest that a leaky bucket holds an answer.
    MAX_HOLD: Duration = "10s";
    /// Refuse an exhausted counter from memory, for up to 100 ms, without asking Redis.
    REMEMBER_REFUSALS: bool = "true";
    /// The most counters kept in memory, without Redis or under the policy local.
    /// A tolerance follows half as many.
    MAX_COUNTERS: Count = "1000000";
    /// Without Redis, keep counters, overrides and blocks in this file, so that they survive a restart.
    STATE_FILE: PathBuf;
}

settings! {
    KEYS = "Keys";
    /// Starts every key.
    CACHE_KEY_PREFIX: String;
    /// How many Cluster slots the counters are spread over. Every replica must have the same number.
    REDIS_HASH_TAGS: Number<1, { MAX_HASH_TAGS as u64 }> = "16";
    /// Keep fixed windows of a day or more in the keys of envoyproxy/ratelimit, so that both can run side by side.
    /// True under the name ratelimit, and otherwise false.
    SHARE_REFERENCE_COUNTERS: bool;
    /// In those keys, a month is the calendar's in UTC, and not 30 days. Our own keys always follow the calendar.
    USE_CALENDAR_MONTH_RATE_LIMIT: bool = "false";
}

/// The store has no Redis yet.
pub fn read(reader: &Reader, persona: Persona) -> (limiter::Options, store::Config) {
    let options = limiter::Options {
        share_reference_counters: reader.given(&SHARE_REFERENCE_COUNTERS).unwrap_or(persona == Persona::Ratelimit),
        calendar_months: reader.get(&USE_CALENDAR_MONTH_RATE_LIMIT),
        stop_increment_when_over: reader.given(&STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT),
        shadow_mode: reader.get(&SHADOW_MODE),
        quota_mode: reader.get(&QUOTA_MODE),
        store_failure: reader.get(&STORE_FAILURE).0,
        expected_replicas: reader.get(&EXPECTED_REPLICAS).0,
        max_hold: reader.get(&MAX_HOLD),
        remember_refusals: reader.get(&REMEMBER_REFUSALS),
    };
    let store = store::Config {
        key_prefix: reader.get(&CACHE_KEY_PREFIX),
        hash_tags: reader.get(&REDIS_HASH_TAGS).0 as u16,
        max_counters: reader.get(&MAX_COUNTERS).0 as usize,
        ..store::Config::default()
    };
    (options, store)
}

pub fn state_file(reader: &mut Reader, store: &store::Config) -> Option<PathBuf> {
    let path = reader.given(&STATE_FILE)?;
    if store.redis.is_some() {
        reader.warnings.push("STATE_FILE is ignored, because the counters are in Redis".into());
        return None;
    }
    Some(path)
}
