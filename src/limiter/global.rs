//! What all of a process's limiters have in common.

use std::sync::{Arc, LazyLock, atomic::AtomicUsize};

use tokio::time::Instant;

use super::{
    Options, adjustments::Adjustments, counts::Counts, metrics::METRICS, notices::Notices, refusals::Refusals,
    replicas::Replicas, tickets,
};
use crate::{
    limit::{Algorithm, FailurePolicy, Limit, Micros},
    rules, store,
};

pub struct Global {
    pub(super) options: Options,
    pub(super) store: Arc<store::Global>,
    /// Absent with the embedded store, which is as quick as this memory and never away.
    pub(super) refusals: Option<Refusals>,
    pub(super) adjustments: Adjustments,
    pub(super) notices: Notices,
    pub(super) counts: Counts,
    pub(super) replicas: Replicas,
    /// How many have been started.
    pub(super) limiters: AtomicUsize,
    /// When in each tenth of a second this replica writes to the store, so that not all do at once.
    pub(super) phase: Micros,
    pub(super) ticket_keys: tickets::Keys,
    rules: Arc<rules::Current>,
}

impl Global {
    pub fn new(mut options: Options, store: store::Config, rules: Arc<rules::Current>) -> Arc<Self> {
        LazyLock::force(&METRICS);
        // A count takes up to twice the room of a counter in the embedded store.
        let counts = Counts::new(if store.redis.is_some() { store.max_counters.div_ceil(2) } else { 1 });
        let store = Arc::new(store::Global::new(store));
        options.share_reference_counters &= store.is_remote();
        let refusals = store.is_remote().then(Refusals::default);
        let (replicas, limiters, phase) =
            (Replicas::default(), AtomicUsize::new(0), rand::random_range(5_000..100_000));
        let (adjustments, notices) = Default::default();
        let ticket_keys = tickets::Keys::default();
        Arc::new(Self {
            ticket_keys,
            options,
            rules,
            store,
            refusals,
            adjustments,
            notices,
            counts,
            replicas,
            limiters,
            phase,
        })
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

    /// Whether this replica may have to decide the limit by itself, and so notes its counts.
    pub(super) fn keeps_count_of(&self, limit: &Limit) -> bool {
        !limit.tolerance.is_zero()
            || limit.on_store_failure.unwrap_or(self.options.store_failure) == FailurePolicy::Local
                && limit.algorithm != Algorithm::InFlight
    }

    /// An instant on the clock that the limiter's own memory goes by.
    pub(super) fn steady(&self, instant: Instant) -> Micros {
        self.store.clock.steady(instant)
    }
}
