//! Answers gRPC and HTTP calls.

mod config;

pub use self::config::{Address, Config, Extras, HeaderNames, HealthConditions};
