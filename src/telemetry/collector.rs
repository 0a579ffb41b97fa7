//! Hands out the workers' recorders, and adds up what they have counted.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};

use super::{
    dotted,
    loads::LOADS,
    logs,
    most_refused::RefusedKey,
    recorder::{Config, Recorder},
    stats::{Snapshot, Stats},
    traces::Traces,
};
use crate::rules;

/// How often the workers' stats are collected when nothing reads them. Until then they keep replaced rules alive.
const COLLECT_EVERY: Duration = Duration::from_secs(5);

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
        let stats = Stats::new(config.naming).into();
        Ok(Arc::new(Self { config, rules, recorders: Mutex::default(), stats, traces }))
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

    /// The keys that were refused in the last ten minutes, the worst first.
    pub fn most_refused(&self) -> Vec<RefusedKey> {
        self.collect().most_refused.ranked()
    }

    /// The body of `/stats`: a `name: value` line for each counter, under its statsd name. Names that callers
    /// chose are left out unless `callers_values` is true.
    pub fn stats(&self, callers_values: bool) -> String {
        dotted::listing(&self.collect(), callers_values)
    }

    /// Keeps the stats up to date, and reports lost log lines. Never returns.
    pub async fn run(self: Arc<Self>) {
        let mut reported = 0;
        loop {
            tokio::time::sleep(COLLECT_EVERY).await;
            self.collect().expire(Instant::now());
            let lines = logs::dropped() - reported;
            if lines > 0 {
                tracing::warn!(lines, "log lines were dropped, because standard error was read too slowly");
                reported += lines;
            }
        }
    }

    /// Sends the spans that are still queued.
    pub async fn stop(&self) {
        if let Some(traces) = &self.traces {
            traces.stop().await;
        }
    }

    pub(super) fn collect(&self) -> MutexGuard<'_, Stats> {
        let mut stats = self.stats.lock();
        let now = Instant::now();
        for recorder in self.recorders.lock().iter() {
            stats.absorb(recorder.take(), now);
        }
        stats.follow(self.rules.load_full());
        stats
    }
}
