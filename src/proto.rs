//! Messages and services generated from `proto/`.

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/protos.rs"));
}

pub use generated::{
    envoy::{
        config::core::v3 as core,
        extensions::common::ratelimit::v3 as common,
        service::{discovery::v3 as discovery, ratelimit::v3 as rls},
    },
    google::rpc,
    ratelimit::config::ratelimit::v3 as config,
};

/// The method's `:path`.
pub const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// The rate-limit service and its imports as an encoded `FileDescriptorSet`, for reflection and JSON.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
