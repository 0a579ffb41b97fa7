//! What all of a process's limiters have in common.

use std::sync::{Arc, LazyLock};

use tokio::time::Instant;

use super::{Options, metrics::METRICS, refusals::Refusals};
use crate::{limit::Micros, rules, store};

pub struct Global {
    pub(super) options: Options,
    pub(super) store: Arc<store::Global>,
    /// Absent with the embedded store, which is as quick as this memory and never away.
    pub(super) refusals: Option<Refusals>,
    rules: Arc<rules::Current>,
}

impl Global {
    pub fn new(mut options: Options, store: store::Config, rules: Arc<rules::Current>) -> Arc<Self> {
        LazyLock::force(&METRICS);
        let store = Arc::new(store::Global::new(store));
        options.share_reference_counters &= store.is_remote();
        let refusals = store.is_remote().then(Refusals::default);
        Arc::new(Self { options, rules, store, refusals })
    }

    pub fn health(&self) -> store::Health {
        self.store.health()
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn rules(&self) -> Option<Arc<rules::Rules>> {
        self.rules.load_full()
    }

    pub fn keys(&self) -> &store::KeySpace {
        &self.store.keys
    }

    /// Whether counters are in Redis, and so the same for every replica.
    pub fn is_remote(&self) -> bool {
        self.store.is_remote()
    }

    /// An instant on the clock that the limiter's own memory goes by.
    pub(super) fn steady(&self, instant: Instant) -> Micros {
        self.store.clock.steady(instant)
    }
}
