//! The state of one Redis as all threads together see it, so that each fault is logged once.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    address::Address,
    limit::{Micros, SECOND},
    store::{Failure, FailureKind, metrics::METRICS},
};

/// Evictions have stopped when there were none for this long.
const EVICTIONS_QUIET: Duration = Duration::from_secs(60);
/// Every thread sees a step of a clock. Within this time it is logged once.
const CLOCK_STEP_QUIET: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Monitor {
    /// How many threads have yet to run a script.
    unproven: AtomicUsize,
    proven: AtomicBool,
    /// How many connections take calls.
    pub(super) connections: AtomicUsize,
    faults: Mutex<BTreeMap<String, Fault>>,
    evictions: Mutex<HashMap<Address, Evictions>>,
    /// When each node's clock was last logged as having stepped back.
    clock_steps: Mutex<HashMap<Address, Instant>>,
}

struct Fault {
    /// One of each kind so far, the latest last.
    causes: Vec<Failure>,
    since: Instant,
    threads: usize,
}

struct Evictions {
    total: u64,
    latest: Option<Instant>,
}

impl Monitor {
    /// Whether every thread has run a script. Until then, some calls would fail although others pass.
    pub fn is_proven(&self) -> bool {
        self.proven.load(Ordering::Acquire) && self.unproven.load(Ordering::Acquire) == 0
    }

    pub fn is_connected(&self) -> bool {
        self.connections.load(Ordering::Relaxed) > 0
    }

    pub fn is_misconfigured(&self) -> bool {
        self.faults
            .lock()
            .values()
            .flat_map(|fault| &fault.causes)
            .any(|cause| cause.kind == FailureKind::Misconfigured)
    }

    pub fn faults(&self) -> Vec<String> {
        let faults = self.faults.lock();
        faults.iter().filter_map(|(subject, fault)| Some(format!("{subject}: {}", fault.causes.last()?))).collect()
    }

    /// Takes a node's `evicted_keys`. What it evicted before we first looked is not counted.
    pub(super) fn saw_evictions(&self, node: &Address, total: u64) {
        let mut all = self.evictions.lock();
        let seen = all.entry(node.clone()).or_insert(Evictions { total, latest: None });
        if total > seen.total {
            METRICS.redis_evictions.inc_by(total - seen.total);
            if seen.latest.replace(Instant::now()).is_none() {
                tracing::warn!(
                    "Redis at {node} is evicting keys, which resets their limits; give it more memory or set \
                     maxmemory-policy to noeviction"
                );
            }
        } else if seen.latest.take_if(|latest| latest.elapsed() > EVICTIONS_QUIET).is_some() {
            tracing::warn!("Redis at {node} has stopped evicting keys");
        }
        seen.total = total;
    }

    pub(super) fn saw_clock_step_back(&self, node: &Address, by: Micros) {
        let mut logged = self.clock_steps.lock();
        logged.retain(|_, at| at.elapsed() < CLOCK_STEP_QUIET);
        logged.entry(node.clone()).or_insert_with(|| {
            tracing::warn!(
                "the clock for Redis at {node} has stepped back by {} s; until it has caught up, windows in use do \
                 not end and buckets do not refill",
                by / SECOND
            );
            Instant::now()
        });
    }
}

/// Stands for one thread until it has run a script.
pub struct Unproven(Mutex<Option<Arc<Monitor>>>);

impl Unproven {
    pub fn new(monitor: &Arc<Monitor>) -> Self {
        monitor.unproven.fetch_add(1, Ordering::AcqRel);
        Self(Mutex::new(Some(monitor.clone())))
    }

    /// The thread has run a script, or has ended without.
    pub fn end(&self, proven: bool) {
        if let Some(monitor) = self.0.lock().take() {
            monitor.proven.fetch_or(proven, Ordering::Release);
            monitor.unproven.fetch_sub(1, Ordering::AcqRel);
        }
    }
}

/// One thread's view of whether something is failing. The first thread logs the cause, and the last one the end.
pub struct FaultLog {
    monitor: Arc<Monitor>,
    subject: String,
    failing: bool,
}

impl FaultLog {
    pub fn new(monitor: &Arc<Monitor>, subject: String) -> Self {
        Self { monitor: monitor.clone(), subject, failing: false }
    }

    pub fn failed(&mut self, cause: &Failure) {
        let mut faults = self.monitor.faults.lock();
        let fault = faults.entry(self.subject.clone()).or_insert_with(|| {
            METRICS.faults.inc();
            Fault { causes: Vec::new(), since: Instant::now(), threads: 0 }
        });
        fault.threads += usize::from(!std::mem::replace(&mut self.failing, true));
        if fault.causes.iter().all(|known| known.kind != cause.kind) {
            fault.causes.push(cause.clone());
            tracing::warn!("{} is failing: {cause}", self.subject);
        }
    }

    /// `ending` says how the fault ended, such as "has recovered".
    pub fn ended(&mut self, ending: &str) {
        self.withdraw().inspect(|lasted| tracing::warn!("{} {ending} after {lasted:.1?}", self.subject));
    }

    /// How long the fault lasted, if this was the last thread to see it.
    fn withdraw(&mut self) -> Option<Duration> {
        if !std::mem::take(&mut self.failing) {
            return None;
        }
        let mut faults = self.monitor.faults.lock();
        let fault = faults.get_mut(&self.subject)?;
        fault.threads -= 1;
        if fault.threads > 0 {
            return None;
        }
        METRICS.faults.dec();
        faults.remove(&self.subject).map(|fault| fault.since.elapsed())
    }
}

impl Drop for FaultLog {
    fn drop(&mut self) {
        self.withdraw();
    }
}
