//! Logs, metrics and traces.
//!
//! Each worker counts by itself, through its [`Recorder`]. The control thread adds the workers' stats up in one place,
//! from which Prometheus, statsd, `/stats` and the dashboard read. Other modules put their metrics in the
//! `prometheus` crate's default registry, which is exported along with them.

mod call_log;
mod call_text;
mod dotted;
mod hits;
mod latency;
pub mod logs;
mod most_refused;
mod names;
mod recorder;
pub mod scrape;
mod stats;
pub mod statsd;
pub mod traces;
mod worker_stats;

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use prometheus::{IntCounter, register_int_counter};

pub use self::{
    latency::Latency,
    logs::START,
    most_refused::RefusedKey,
    recorder::{Begun, Recorder},
    stats::Snapshot,
    worker_stats::{CallCounts, Totals},
};
use self::{stats::Stats, traces::Traces};
use crate::rules;

/// How often the workers' stats are collected when nothing reads them. Until then they keep replaced rules alive.
const COLLECT_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Config {
    /// False under `DISABLE_STATS`.
    pub count: bool,
    /// `NEAR_LIMIT_RATIO`
    pub near_limit_ratio: f32,
    /// `LOG_REFUSALS`
    pub log_refusals: bool,
    pub traces: Option<traces::Config>,
}

impl Default for Config {
    fn default() -> Self {
        Self { count: true, near_limit_ratio: 0.8, log_refusals: false, traces: None }
    }
}

/// One for the process.
pub struct Telemetry {
    config: Config,
    rules: Arc<rules::Current>,
    recorders: Mutex<Vec<Recorder>>,
    stats: Mutex<Stats>,
    traces: Option<Traces>,
}

impl Telemetry {
    /// With traces, this must be called inside the control thread's runtime, which then carries them.
    pub fn new(config: Config, rules: Arc<rules::Current>) -> anyhow::Result<Arc<Self>> {
        LazyLock::force(&LOADS);
        let traces = config.traces.as_ref().map(Traces::start).transpose()?;
        Ok(Arc::new(Self { config, rules, recorders: Mutex::default(), stats: Mutex::default(), traces }))
    }

    /// Makes the recorder of one worker.
    pub fn recorder(&self) -> Recorder {
        let recorder = Recorder::new(&self.config, self.traces.as_ref().map(Traces::tracer));
        self.recorders.lock().push(recorder.clone());
        recorder
    }

    /// This replica's figures since it started, up to the last call.
    pub fn snapshot(&self) -> Snapshot {
        self.collect().snapshot(self.config.count)
    }

    /// The body of `/stats`: a `name: value` line for each counter, under its statsd name. Names that callers
    /// chose are left out unless `callers_values` is true.
    pub fn stats(&self, callers_values: bool) -> String {
        dotted::listing(&self.collect(), callers_values)
    }

    /// Keeps the stats up to date. Never returns.
    pub async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(COLLECT_EVERY).await;
            self.collect().expire(Instant::now());
        }
    }

    /// Sends the spans that are still queued.
    pub async fn stop(&self) {
        if let Some(traces) = &self.traces {
            traces.stop().await;
        }
    }

    fn collect(&self) -> MutexGuard<'_, Stats> {
        let mut stats = self.stats.lock();
        let now = Instant::now();
        for recorder in self.recorders.lock().iter() {
            stats.absorb(recorder.take(), now);
        }
        stats.follow(self.rules.load_full());
        stats
    }
}

struct Loads {
    succeeded: IntCounter,
    failed: IntCounter,
}

static LOADS: LazyLock<Loads> = LazyLock::new(|| {
    let counter = |name, help| register_int_counter!(name, help).expect("the name is valid and its own");
    Loads {
        succeeded: counter("ratelimit_service_config_load_success", "Loads of the rules that took effect."),
        failed: counter("ratelimit_service_config_load_error", "Loads of the rules that were refused."),
    }
});

/// Counts an attempt to load the rules.
pub fn count_load(succeeded: bool) {
    if succeeded { &LOADS.succeeded } else { &LOADS.failed }.inc();
}
