//! The integration tests, as one binary so that they link once.

mod adjustments;
mod admin;
mod bench;
mod chaos;
mod commands;
mod deploy;
mod differential;
mod envoy;
mod faults;
mod limiter;
mod manual;
mod reactions;
mod redis_setups;
mod replay;
mod rules;
mod server;
mod settings;
mod sources;
mod support;
mod telemetry;
mod tickets;
mod tolerance;
mod usage;
