//! Logs, metrics and traces, as their consumers receive them.

mod logs;
mod mapper;
mod prometheus;
mod statsd;
mod traces;

use std::time::Duration;

pub use self::{mapper::MAPPER, statsd::Statsd};
use crate::support::{Server, ServerBuilder, clear_of_window_edge};

/// Starts a server with room in the hour for the test to finish.
async fn start(server: ServerBuilder) -> Server {
    clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(30)).await;
    server.start().await
}
