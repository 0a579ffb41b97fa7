//! Whether the server should be sent calls. `/healthcheck` and gRPC health say the same.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::config::HealthConditions;
use crate::{limiter, rules};

pub struct Health {
    conditions: HealthConditions,
    limiter: Arc<limiter::Global>,
    rules: Arc<rules::Current>,
    draining: AtomicBool,
}

impl Health {
    pub(super) fn new(conditions: HealthConditions, limiter: Arc<limiter::Global>, rules: Arc<rules::Current>) -> Self {
        Self { conditions, limiter, rules, draining: AtomicBool::new(false) }
    }

    pub(super) fn drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    /// Why the server is unhealthy, if it is. Anyone may ask, so the details stay in the log.
    pub fn problem(&self) -> Option<&'static str> {
        let (needs, store) = (self.conditions, self.limiter.health());
        let no_rules = self.rules.load().as_ref().is_none_or(|rules| rules.domains().len() == 0);
        [
            (self.draining.load(Ordering::Relaxed), "shutting down"),
            (store.misconfigured, "the store is misconfigured"),
            (needs.store_proven && !store.proven, "the store has not run a script yet"),
            (needs.store_connected && !store.connected, "the store is not connected"),
            (needs.rules_loaded && no_rules, "no rules are loaded"),
        ]
        .into_iter()
        .find_map(|(holds, problem)| holds.then_some(problem))
    }
}
