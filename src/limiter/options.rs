//! The limiter's settings.

use std::time::Duration;

use crate::limit::FailurePolicy;

#[derive(Clone, Debug)]
pub struct Options {
    /// `SHARE_REFERENCE_COUNTERS`
    pub share_reference_counters: bool,
    /// `USE_CALENDAR_MONTH_RATE_LIMIT`
    pub calendar_months: bool,
    /// `STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT`, if it is set.
    pub stop_increment_when_over: Option<bool>,
    /// `SHADOW_MODE`
    pub shadow_mode: bool,
    /// `QUOTA_MODE`
    pub quota_mode: bool,
    /// `STORE_FAILURE`
    pub store_failure: FailurePolicy,
    /// `EXPECTED_REPLICAS`, at least 1.
    pub expected_replicas: u64,
    /// `MAX_HOLD`
    pub max_hold: Duration,
    /// `REMEMBER_REFUSALS`
    pub remember_refusals: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            share_reference_counters: false,
            calendar_months: false,
            stop_increment_when_over: None,
            shadow_mode: false,
            quota_mode: false,
            store_failure: FailurePolicy::Error,
            expected_replicas: 1,
            max_hold: Duration::from_secs(10),
            remember_refusals: true,
        }
    }
}
