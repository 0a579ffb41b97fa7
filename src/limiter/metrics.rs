//! Metrics for the limiter's ways round Redis.

use std::sync::LazyLock;

use prometheus::{
    Counter, IntCounter, IntCounterVec, IntGauge, register_counter_vec, register_int_counter, register_int_counter_vec,
    register_int_gauge,
};

use crate::limit::{FailurePolicy, Keyword};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::register().expect("distinct, valid names"));

pub struct Metrics {
    pub adjustments: IntGauge,
    pub blocked: IntCounter,
    pub notices: IntCounterVec,
    pub remembered: IntCounter,
    pub leased: IntCounter,
    pub tolerated: IntCounter,
    pub replicas: IntGauge,
    pub unwritten: IntGauge,
    pub failed_saves: IntCounter,
    pub usage_expired: Counter,
    pub usage_overflow: Counter,
    pub usage_uncertain: Counter,
    policies: Vec<(FailurePolicy, IntCounter)>,
}

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        let dropped = register_counter_vec!(
            "sluicegate_usage_dropped_total",
            "Reported usage, in hits, that was not written to Redis, or may not have been.",
            &["cause"]
        )?;
        let policies = register_int_counter_vec!(
            "sluicegate_failure_policy_total",
            "Counters that a failure policy answered for.",
            &["policy"]
        )?;
        Ok(Self {
            adjustments: register_int_gauge!(
                "sluicegate_adjustments",
                "Overrides, credits and blocks in this replica's copy."
            )?,
            notices: register_int_counter_vec!(
                "sluicegate_notices_total",
                "Counters that reached a mark of notify_at. Each is counted by one replica.",
                &["domain", "limit", "mark"]
            )?,
            blocked: register_int_counter!("sluicegate_blocked_calls_total", "Calls that met a block.")?,
            remembered: register_int_counter!(
                "sluicegate_remembered_refusals_total",
                "Calls refused from memory, without asking Redis."
            )?,
            leased: register_int_counter!("sluicegate_leased_charges_total", "Charges made from a leased block.")?,
            tolerated: register_int_counter!(
                "sluicegate_tolerated_charges_total",
                "Charges admitted within a tolerance, without waiting for Redis."
            )?,
            replicas: register_int_gauge!("sluicegate_replicas", "The replicas that a tolerance is divided among.")?,
            unwritten: register_int_gauge!(
                "sluicegate_usage_owed_counters",
                "Counters with cost that waits to be written to Redis."
            )?,
            failed_saves: register_int_counter!(
                "sluicegate_state_file_failures_total",
                "Times that STATE_FILE could not be saved."
            )?,
            usage_expired: dropped.with_label_values(&["expired"]),
            usage_overflow: dropped.with_label_values(&["overflow"]),
            usage_uncertain: dropped.with_label_values(&["uncertain"]),
            policies: FailurePolicy::WORDS
                .iter()
                .map(|(word, it)| (*it, policies.with_label_values(&[word])))
                .collect(),
        })
    }

    pub fn count_policy(&self, policy: FailurePolicy) {
        self.policies.iter().filter(|(known, _)| *known == policy).for_each(|(_, counter)| counter.inc());
    }
}
