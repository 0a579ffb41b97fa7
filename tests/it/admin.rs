//! The admin port: its API and guards, the `counters` command, and the dashboard in a browser.

mod adjustments;
mod api;
mod browser;
mod command;
mod dashboard;
mod fleet;
mod freshness;
mod guards;
mod held;
mod keys;
mod reports;
mod secrets;

use std::time::Duration;

use serde_json::Value;

use crate::support::{Server, ServerBuilder, clear_of_window_edge, get};

const RULES: &str = "
domain: test
descriptors:
  - {key: user, rate_limit: {requests_per_unit: 3, unit: year}}
  - {key: trial, shadow_mode: true, rate_limit: {requests_per_unit: 1, unit: year}}
  - {key: customer, detailed_metric: true, rate_limit: {requests_per_unit: 3, unit: year}}
  - key: path
    value: /login
    descriptors:
      - key: address
        ipv6_prefix: 64
        rate_limits:
          - {requests_per_unit: 2, unit: year, name: strict}
          - {requests_per_unit: 1, unit: year, algorithm: token_bucket, burst: 5}
";

const TOKEN: &str = "open-sesame";

/// A value that would act on a page or on a terminal if it were not kept as text.
const HOSTILE: &str = "user=<img%20src=x%20onerror=alert(1)>%1B[2J%E2%80%AE%FF%2C+&#";

fn numbered_rules(count: usize) -> String {
    let rule = |i| format!("  - {{key: user, value: u{i}, rate_limit: {{requests_per_unit: 9, unit: year}}}}\n");
    format!("domain: test\ndescriptors:\n{}", (0..count).map(rule).collect::<String>())
}

async fn start(server: ServerBuilder) -> Server {
    clear_of_window_edge(Duration::from_secs(86_400), Duration::from_secs(120)).await;
    server.start().await
}

/// The status and body of a GET.
async fn ask(server: &Server, path: &str) -> (u16, Value) {
    let reply = get(&server.admin_url(path), &[]).await.unwrap();
    (reply.status, serde_json::from_str(&reply.body).unwrap_or_else(|error| panic!("{error} in {reply:?}")))
}

async fn read(server: &Server, path: &str) -> Value {
    let (status, body) = ask(server, path).await;
    assert_eq!(status, 200, "{body}");
    body
}

/// One field of each object in a list.
fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
