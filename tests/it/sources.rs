//! Rules that change under a running server.

pub mod control_plane;
mod cost;
mod files;
mod lists;
mod xds;

use crate::support::{Request, Server, eventually};

/// A file in which `user` may make `limit` calls a day.
fn rules(domain: &str, limit: u32) -> String {
    format!(
        "domain: {domain}\ndescriptors:\n  - key: user\n    rate_limit: {{unit: day, requests_per_unit: {limit}}}\n"
    )
}

/// The limit on `user` in the domain `test`. Asking spends nothing.
async fn limit(server: &Server) -> Option<u32> {
    let response = server.client().try_call(Request::new("user=probe").cost(0)).await.ok()?;
    Some(response.statuses[0].current_limit.as_ref()?.requests_per_unit)
}

async fn wait_for_limit(server: &Server, expected: Option<u32>) {
    eventually(&format!("a limit of {expected:?}"), async || limit(server).await == expected).await;
}

/// How many loads succeeded, and how many failed.
async fn loads(server: &Server) -> [f64; 2] {
    let metrics = server.metrics().await;
    ["success", "error"].map(|result| metrics.sum(&format!("ratelimit_service_config_load_{result}"), &[]))
}
