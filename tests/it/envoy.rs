//! Requests through a real Envoy.

mod charging;
mod limits;
mod outages;
mod refusals;
mod tickets;
mod transports;

use serde_json::Value;

use crate::support::Envoy;

const PER_USER: &str = "[{actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]}]";

fn part<'a>(config: &'a mut Value, pointer: &str) -> &'a mut Value {
    config.pointer_mut(pointer).unwrap()
}

/// The statuses of so many requests by one user.
async fn statuses(envoy: &Envoy, user: &str, times: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..times {
        statuses.push(envoy.get("/", &[("x-user", user)]).await.status);
    }
    statuses
}
