//! The listeners and their protocols, through the binary.

mod answers;
mod authority;
mod bad_calls;
mod check;
mod fairness;
mod filtered;
mod gzip;
mod headers;
mod health;
mod hpack;
mod json;
mod listeners;
mod overload;
mod proxies;
mod refusals;
mod repeats;
mod rollouts;
mod tls;
mod version1;
mod wire;

/// Token buckets that refill too slowly to notice, so that no test meets a window's edge.
pub const BUCKETS: &str = "
domain: test
descriptors:
  - {key: user, rate_limit: {algorithm: token_bucket, requests_per_unit: 3, unit: day}}
  - {key: plenty, rate_limit: {algorithm: token_bucket, requests_per_unit: 1, unit: day, burst: 1000000}}
  - {key: queue, rate_limit: {algorithm: leaky_bucket, requests_per_unit: 1, unit: second, burst: 5}}
";
