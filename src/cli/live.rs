//! The settings that change a verdict, for the commands that decide calls without a server.

use std::{sync::Arc, time::Duration};

use super::values::positive_duration;
use crate::{limiter::Options, rules::Rules, traffic::replay::Replay};

#[derive(clap::Args)]
pub struct Live {
    /// Envoy's timeout for a call, which bounds the wait in a leaky bucket
    #[arg(long, value_name = "TIME", default_value = "20ms", value_parser = positive_duration, help_heading = LIVE)]
    timeout: Duration,
    /// MAX_HOLD [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = positive_duration, help_heading = LIVE)]
    max_hold: Option<Duration>,
    /// QUOTA_MODE
    #[arg(long, help_heading = LIVE)]
    quota_mode: bool,
    /// STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT
    #[arg(long, value_name = "BOOL", help_heading = LIVE)]
    stop_cache_key_increment_when_overlimit: Option<bool>,
}

const LIVE: &str = "As set on Envoy and the server";

impl Live {
    /// Call it inside a runtime.
    pub fn replay(&self, rules: Arc<Rules>) -> Replay {
        let usual = Options::default();
        let options = Options {
            max_hold: self.max_hold.unwrap_or(usual.max_hold),
            quota_mode: self.quota_mode,
            stop_increment_when_over: self.stop_cache_key_increment_when_overlimit,
            ..usual
        };
        Replay::new(rules, options, Some(self.timeout))
    }
}
