//! How often the rules were loaded.

use std::sync::LazyLock;

use prometheus::{IntCounter, register_int_counter};

pub struct Loads {
    pub succeeded: IntCounter,
    pub failed: IntCounter,
}

pub static LOADS: LazyLock<Loads> = LazyLock::new(|| {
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
