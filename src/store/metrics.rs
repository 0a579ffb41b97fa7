//! The stores' own metrics. They are counted for each batch or fault, so threads hardly contend for them.

use std::sync::LazyLock;

use prometheus::{
    Histogram, IntCounter, IntCounterVec, IntGauge, exponential_buckets, register_histogram, register_int_counter,
    register_int_counter_vec, register_int_gauge,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::register().expect("distinct, valid names"));

/// How many scripts Redis has answered, and the seconds that they took together.
pub fn script_totals() -> (u64, f64) {
    (METRICS.latency.get_sample_count(), METRICS.latency.get_sample_sum())
}

pub struct Metrics {
    pub latency: Histogram,
    pub batch_size: Histogram,
    pub timeouts: IntCounter,
    pub unavailable: IntCounter,
    pub queue_full: IntCounter,
    pub errors: IntCounter,
    pub redirects: IntCounter,
    pub faults: IntGauge,
    pub redis_evictions: IntCounter,
    pub embedded_evictions: IntCounter,
}

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        let failures: IntCounterVec = register_int_counter_vec!(
            "sluicegate_store_failures_total",
            "Requests to Redis that got no decision. A call makes one for each node or hash tag that it needs.",
            &["cause"]
        )?;
        let evictions: IntCounterVec = register_int_counter_vec!(
            "sluicegate_store_evictions_total",
            "Keys that the store evicted to make room. Redis counts those of all its clients.",
            &["store"]
        )?;
        Ok(Self {
            latency: register_histogram!(
                "sluicegate_store_latency_seconds",
                "Time from sending a script to its reply.",
                exponential_buckets(0.000_1, 2.0, 14)?
            )?,
            batch_size: register_histogram!(
                "sluicegate_store_batch_size",
                "Counter operations in a script.",
                exponential_buckets(1.0, 2.0, 9)?
            )?,
            timeouts: failures.with_label_values(&["timeout"]),
            unavailable: failures.with_label_values(&["unavailable"]),
            queue_full: failures.with_label_values(&["queue_full"]),
            errors: failures.with_label_values(&["error"]),
            redirects: register_int_counter!(
                "sluicegate_store_redirects_total",
                "Scripts that Cluster answered with MOVED, ASK or TRYAGAIN."
            )?,
            faults: register_int_gauge!(
                "sluicegate_store_faults",
                "Redis nodes, and Sentinel or Cluster look-ups, that are failing now."
            )?,
            redis_evictions: evictions.with_label_values(&["redis"]),
            embedded_evictions: evictions.with_label_values(&["embedded"]),
        })
    }
}
