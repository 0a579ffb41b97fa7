//! Messages and services generated from `proto/`.

use bytes::Bytes;
use prost::Message;
use prost_types::{Struct, Value, value::Kind};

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

/// One field of an answer's `dynamic_metadata`, encoded.
pub fn metadata_field(name: &str, value: impl Into<Value>) -> Bytes {
    Struct { fields: [(name.to_owned(), value.into())].into() }.encode_to_vec().into()
}

impl rls::RateLimitResponse {
    /// `dynamic_metadata`, decoded.
    pub fn metadata(&self) -> Option<Struct> {
        Struct::decode(&self.dynamic_metadata[..]).ok().filter(|metadata| !metadata.fields.is_empty())
    }

    /// Adds the fields of an encoded `Struct`. In protobuf, to join two messages is to merge them.
    pub fn add_metadata(&mut self, fields: Bytes) {
        let known = &mut self.dynamic_metadata;
        *known = if known.is_empty() { fields } else { [&known[..], &fields].concat().into() };
    }

    /// What a closing call must bring, if the call holds something.
    pub fn ticket(&self) -> Option<String> {
        match self.metadata()?.fields.remove(TICKET_FIELD)?.kind? {
            Kind::StringValue(ticket) => Some(ticket),
            _ => None,
        }
    }

    pub fn set_ticket(&mut self, ticket: &str) {
        self.add_metadata(metadata_field(TICKET_FIELD, ticket));
    }
}
