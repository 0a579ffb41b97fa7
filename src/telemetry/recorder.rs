//! What a worker tells telemetry about each call.

use std::{sync::Arc, time::Instant};

use http::HeaderMap;
use opentelemetry_sdk::trace::{SdkTracer, Span};
use parking_lot::Mutex;

use super::{call_log::CallLog, names::Naming, traces, worker_stats::WorkerStats};
use crate::{
    call::Call,
    limiter::{Answer, Error},
};

#[derive(Clone, Debug)]
pub struct Config {
    /// False under `DISABLE_STATS`.
    pub count: bool,
    /// `NEAR_LIMIT_RATIO`
    pub near_limit_ratio: f32,
    pub naming: Naming,
    /// `LOG_REFUSALS`
    pub log_refusals: bool,
    pub traces: Option<traces::Config>,
}

impl Default for Config {
    fn default() -> Self {
        Self { count: true, near_limit_ratio: 0.8, naming: Naming::default(), log_refusals: false, traces: None }
    }
}

/// One for each worker. Clones count together.
#[derive(Clone)]
pub struct Recorder(Arc<Worker>);

/// Aligned so that no two workers write to one cache line.
#[repr(align(128))]
struct Worker {
    count: bool,
    near_limit_ratio: f32,
    /// The control thread holds this lock only to swap in empty stats.
    counts: Mutex<WorkerStats>,
    log: CallLog,
    tracer: Option<SdkTracer>,
}

/// A call that has arrived and is not yet decided.
pub struct Begun {
    pub at: Instant,
    span: Option<Box<Span>>,
}

impl Recorder {
    pub(super) fn new(config: &Config, tracer: Option<SdkTracer>) -> Self {
        Self(Arc::new(Worker {
            count: config.count,
            near_limit_ratio: config.near_limit_ratio,
            counts: Mutex::default(),
            log: CallLog::new(config.log_refusals),
            tracer,
        }))
    }

    /// Notes when a call arrived and, if traces are on, starts a span in the trace that its headers name.
    pub fn begin(&self, at: Instant, headers: &HeaderMap) -> Begun {
        Begun { at, span: self.0.tracer.as_ref().and_then(|tracer| traces::begin(tracer, headers)) }
    }

    /// Records the decision. Call it before a leaky bucket's hold, which is not the server's slowness.
    pub fn record(&self, begun: Begun, call: &Call, result: &Result<Answer, Error>) {
        let worker = &*self.0;
        if worker.count {
            let elapsed = begun.at.elapsed();
            worker.counts.lock().count(call, result, elapsed, worker.near_limit_ratio);
        }
        if let Some(span) = begun.span {
            traces::end(*span, call, result);
        }
        worker.log.write(call, result);
    }

    /// Counts a call that never reached the limiter, because it was malformed or too large.
    pub fn reject(&self) {
        if self.0.count {
            self.0.counts.lock().totals.invalid += 1;
        }
    }

    pub(super) fn take(&self) -> WorkerStats {
        self.0.counts.lock().take()
    }
}
