//! A rate-limit service for Envoy. `docs/architecture.md` follows one call through these modules.

pub mod address;
pub mod admin;
pub mod app;
pub mod background;
pub mod bench;
mod bounded;
pub mod call;
pub mod cli;
pub mod client;
pub mod error_status;
mod framing;
pub mod limit;
pub mod limiter;
pub mod mask;
pub mod panics;
pub mod proto;
pub mod rules;
pub mod server;
pub mod settings;
pub mod sources;
pub mod store;
pub mod telemetry;
pub mod tls;
pub mod traffic;
