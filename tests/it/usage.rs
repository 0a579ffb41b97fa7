//! Reports of usage, the state file, moving counters, and running beside the last release.

mod moving;
mod release;
mod reports;
mod state_file;

use std::time::Duration;

use crate::support::{Ran, Server, ServerBuilder, clear_of_window_edge, sluicegate};

/// Each key is the name of its algorithm, and admits 10.
const ALGORITHMS: &str = "
domain: test
descriptors:
  - {key: fixed_window, rate_limit: {requests_per_unit: 10, unit: day}}
  - {key: sliding_window, rate_limit: {requests_per_unit: 10, unit: month, algorithm: sliding_window}}
  - {key: token_bucket, rate_limit: {requests_per_unit: 10, unit: year, algorithm: token_bucket}}
";
const KEYS: [&str; 3] = ["fixed_window", "sliding_window", "token_bucket"];

async fn start(server: ServerBuilder) -> Server {
    clear_of_window_edge(Duration::from_secs(86_400), Duration::from_secs(120)).await;
    server.start().await
}

async fn counters(server: &Server, arguments: &str) -> Ran {
    sluicegate(format!("counters {arguments} --server 127.0.0.1:{}", server.ports.admin)).await
}
