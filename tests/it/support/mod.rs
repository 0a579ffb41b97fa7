//! Real processes on free loopback ports. Each ends when it is dropped, and shows its log if the test failed.

mod certs;
mod client;
mod cluster;
mod command;
mod envoy;
mod http;
mod ports;
mod process;
mod proxy;
mod redis;
mod sentinel;
mod server;
mod wait;

pub use self::{
    certs::{Authority, Identity},
    client::{Client, Request, Verdict},
    cluster::Cluster,
    command::{Ran, command, sluicegate},
    envoy::Envoy,
    http::{Metrics, Reply, delete, get, post},
    ports::free_port,
    process::{Process, Signal, output_of, tool},
    proxy::{Link, Proxy},
    redis::Redis,
    sentinel::Sentinels,
    server::{BINARY, Server, ServerBuilder},
    wait::{PATIENCE, clear_of_window_edge, eventually},
};

/// Fixed windows in the domain `test`, which is where a [`Request`] goes unless told otherwise.
pub const RULES: &str = "
domain: test
descriptors:
  - {key: user, rate_limit: {requests_per_unit: 3, unit: hour}}
  - {key: site, value: all, rate_limit: {requests_per_unit: 10, unit: hour}}
  - {key: tokens, rate_limit: {requests_per_unit: 1000, unit: hour}}
";
