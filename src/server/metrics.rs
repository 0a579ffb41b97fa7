//! The server's own metrics.

use std::sync::LazyLock;

use prometheus::{
    IntCounter, IntCounterVec, IntGaugeVec, register_int_counter, register_int_counter_vec, register_int_gauge_vec,
};

const UNIQUE: &str = "each metric is registered once";

pub static CONNECTIONS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    register_int_gauge_vec!("sluicegate_connections", "Open connections.", &["listener"]).expect(UNIQUE)
});

pub static CONNECTIONS_REFUSED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Connections closed at once because MAX_CONNECTIONS were open.";
    register_int_counter_vec!("sluicegate_connections_refused_total", help, &["listener"]).expect(UNIQUE)
});

pub static HANDSHAKE_FAILURES: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "gRPC connections whose TLS or HTTP/2 handshake failed.";
    register_int_counter!("sluicegate_handshake_failures_total", help).expect(UNIQUE)
});

pub static EVICTIONS: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Times that a connection lost its unfinished requests, or was closed for its unread answers.";
    register_int_counter!("sluicegate_slow_clients_total", help).expect(UNIQUE)
});

pub static CALLS_SHED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Calls kept from the store: too many were in flight (full), or their caller had given up (abandoned).";
    register_int_counter_vec!("sluicegate_calls_shed_total", help, &["reason"]).expect(UNIQUE)
});
