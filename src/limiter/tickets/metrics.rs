//! What became of tickets.

use std::sync::LazyLock;

use prometheus::{IntCounter, register_int_counter, register_int_counter_vec};

use crate::store::{Action, Op};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::register().expect("distinct, valid names"));

pub struct Metrics {
    pub issued: IntCounter,
    pub closed: IntCounter,
    pub abandoned: IntCounter,
    pub invalid: IntCounter,
    pub dropped: IntCounter,
    pub timeouts: IntCounter,
}

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        let tickets = register_int_counter_vec!(
            "sluicegate_tickets_total",
            "Tickets for places and reservations, by what happened to them.",
            &["event"]
        )?;
        let [issued, closed, abandoned, invalid, dropped] =
            ["issued", "closed", "abandoned", "invalid", "dropped"].map(|event| tickets.with_label_values(&[event]));
        let timeouts = register_int_counter!(
            "sluicegate_ticket_timeouts_total",
            "Places and reservations whose ticket did not come back within their timeout."
        )?;
        Ok(Self { issued, closed, abandoned, invalid, dropped, timeouts })
    }
}

/// Counts the holders that an op found expired. The store reports each to one op only.
pub fn count_timeouts(op: &Op) {
    if let (Some(_), Action::Take(_) | Action::Record { .. }, Some(outcome)) =
        (op.counter.holder(), op.action, op.outcome())
        && outcome.receipt > 0
    {
        METRICS.timeouts.inc_by(outcome.receipt);
    }
}
