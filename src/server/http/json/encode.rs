//! Writes a response. Fields at their default are left out.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_types::{Struct, value::Kind};
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::proto::{
    core::HeaderValue,
    rls::{
        RateLimitResponse,
        rate_limit_response::{DescriptorStatus, RateLimit},
    },
};

pub fn encode(response: &RateLimitResponse) -> Vec<u8> {
    serde_json::to_vec(&Json(response)).expect("every key is a string")
}

struct Json<'a, T: ?Sized>(&'a T);

/// Serializes a message as the fields that are `Some`.
macro_rules! message {
    ($type:ty, |$it:ident| { $($name:literal: $value:expr,)* }) => {
        impl Serialize for Json<'_, $type> {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let ($it, mut map) = (self.0, to.serialize_map(None)?);
                $(if let Some(value) = $value {
                    map.serialize_entry($name, &value)?;
                })*
                map.end()
            }
        }
    };
}

fn set<T: Default + PartialEq>(value: &T) -> Option<&T> {
    (*value != T::default()).then_some(value)
}

message!(RateLimitResponse, |it| {
    "overallCode": Some(it.overall_code().as_str_name()),
    "statuses": set(&it.statuses).map(Json),
    "responseHeadersToAdd": set(&it.response_headers_to_add).map(Json),
    "requestHeadersToAdd": set(&it.request_headers_to_add).map(Json),
    "rawBody": set(&it.raw_body).map(|body| BASE64_STANDARD.encode(body)),
    "dynamicMetadata": it.metadata().as_ref().map(Json),
});

message!(DescriptorStatus, |it| {
    "code": Some(it.code().as_str_name()),
    "currentLimit": it.current_limit.as_ref().map(Json),
    "limitRemaining": set(&it.limit_remaining),
    "durationUntilReset": it.duration_until_reset.map(|reset| format!("{}s", reset.seconds)),
});

message!(RateLimit, |it| {
    "requestsPerUnit": set(&it.requests_per_unit),
    "unit": Some(it.unit().as_str_name()),
    "name": set(&it.name),
    "unitMultiplier": it.unit_multiplier,
});

message!(HeaderValue, |it| {
    "key": set(&it.key),
    "value": set(&it.value),
});

impl<'a, T> Serialize for Json<'a, Vec<T>>
where
    Json<'a, T>: Serialize,
{
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.0.iter().map(Json))
    }
}

impl Serialize for Json<'_, Struct> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.fields.iter().map(|(key, value)| (key, Json(&value.kind))))
    }
}

impl Serialize for Json<'_, Option<Kind>> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            None | Some(Kind::NullValue(_)) => to.serialize_unit(),
            Some(Kind::BoolValue(value)) => value.serialize(to),
            // A client that reads a count into an integer may refuse `5.0`.
            Some(Kind::NumberValue(value)) if *value as i64 as f64 == *value => (*value as i64).serialize(to),
            Some(Kind::NumberValue(value)) => value.serialize(to),
            Some(Kind::StringValue(value)) => value.serialize(to),
            Some(Kind::ListValue(list)) => to.collect_seq(list.values.iter().map(|value| Json(&value.kind))),
            Some(Kind::StructValue(fields)) => Json(fields).serialize(to),
        }
    }
}
