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

/// The field of an answer's `dynamic_metadata` that has its ticket.
const TICKET_FIELD: &str = "ticket";

impl rls::RateLimitResponse {
    /// What a closing call must bring, if the call holds something.
    pub fn ticket(&self) -> Option<&str> {
        match self.dynamic_metadata.as_ref()?.fields.get(TICKET_FIELD)?.kind.as_ref()? {
            prost_types::value::Kind::StringValue(ticket) => Some(ticket),
            _ => None,
        }
    }

    pub fn set_ticket(&mut self, ticket: String) {
        self.dynamic_metadata.get_or_insert_default().fields.insert(TICKET_FIELD.to_owned(), ticket.into());
    }
}
