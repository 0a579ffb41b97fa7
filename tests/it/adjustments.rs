//! Overrides, credits and blocks on whole servers, made with the commands.

mod commands;
mod fleet;
mod format;

use std::time::Duration;

use crate::support::{Ran, Server, ServerBuilder, clear_of_window_edge, sluicegate};

const RULES: &str = "
domain: test
descriptors:
  - {key: user, rate_limit: {requests_per_unit: 3, unit: year}}
  - key: api_key
    rate_limits:
      - {name: burst, requests_per_unit: 100, unit: day, algorithm: token_bucket}
      - {name: yearly, requests_per_unit: 3, unit: year}
";

async fn start(server: ServerBuilder) -> Server {
    clear_of_window_edge(Duration::from_secs(86_400), Duration::from_secs(120)).await;
    server.start().await
}

async fn try_run(server: &Server, arguments: &str) -> Ran {
    sluicegate(format!("{arguments} --server 127.0.0.1:{}", server.ports.admin)).await
}

/// Runs a command that must say yes.
async fn run(server: &Server, arguments: &str) -> Ran {
    let ran = try_run(server, arguments).await;
    assert_eq!(ran.code, 0, "{arguments}: {ran:?}");
    ran
}
