//! Logs, metrics and traces.
//!
//! Each worker counts by itself, through its [`Recorder`]. The control thread adds the workers' stats up in one place,
//! from which Prometheus, statsd, `/stats` and the dashboard read. Other modules put their metrics in the
//! `prometheus` crate's default registry, which is exported along with them.

mod call_log;
mod call_text;
mod collector;
mod dotted;
pub mod exposition;
mod hits;
mod latency;
mod loads;
pub mod logs;
mod most_refused;
mod names;
mod recorder;
mod stats;
pub mod statsd;
pub mod traces;
mod worker_stats;

pub use self::{
    collector::Telemetry,
    latency::Latency,
    loads::count_load,
    logs::START,
    most_refused::RefusedKey,
    names::{Naming, has_one_counter},
    recorder::{Begun, Config, Recorder},
    stats::Snapshot,
    worker_stats::{CallCounts, Totals},
};
