//! A control plane's resources, as input for the rules' builder.

use prost::Message;
use prost_types::{Any, Struct, Value, value::Kind};

use crate::{
    limit::Unit,
    proto::config::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy},
    rules::{
        Builder,
        spec::{Count, DescriptorSpec, DomainSpec, Field, LimitSpec, MAX_TREE_NODES, ReplacesSpec, Word},
    },
};

pub const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// One response's resources, still encoded.
#[derive(PartialEq)]
pub struct Resources(Vec<Any>);

/// A resource's descriptors without their contents. Two bytes on the wire become hundreds when decoded in full, so they
/// are counted in this form first.
#[derive(Message)]
struct ConfigOutline {
    #[prost(message, repeated, tag = "3")]
    descriptors: Vec<Outline>,
}

#[derive(Message)]
struct Outline {
    #[prost(message, repeated, tag = "4")]
    descriptors: Vec<Outline>,
}

fn count(descriptors: &[Outline]) -> usize {
    descriptors.iter().map(|outline| 1 + count(&outline.descriptors)).sum()
}

impl Resources {
    /// Control planes send resources in no fixed order.
    pub fn new(mut resources: Vec<Any>) -> Self {
        resources.sort_unstable_by(|a, b| a.value.cmp(&b.value));
        Self(resources)
    }

    pub fn add_to(&self, builder: &mut Builder) {
        if self.0.is_empty() {
            builder.add_warning("xDS response", "there are no resources, so nothing is limited");
        }
        let mut room = MAX_TREE_NODES;
        match self.0.iter().map(|resource| decode(resource, &mut room)).collect::<Result<Vec<_>, _>>() {
            Ok(mut configs) => {
                configs.sort_by(|a, b| a.name.cmp(&b.name));
                configs.into_iter().for_each(|config| add(config, builder));
            }
            Err(cause) => builder.add_error("xDS response", None, cause),
        }
    }
}

fn decode(resource: &Any, room: &mut usize) -> Result<RateLimitConfig, String> {
    if resource.type_url != TYPE_URL {
        return Err(format!("a resource has the type {:.200}, not {TYPE_URL}", resource.type_url));
    }
    let undecodable = |error| format!("a resource cannot be decoded: {:.400}", prost::DecodeError::to_string(&error));
    let descriptors = count(&ConfigOutline::decode(&*resource.value).map_err(undecodable)?.descriptors);
    *room = room.checked_sub(1 + descriptors).ok_or(format!("there are more than {MAX_TREE_NODES} descriptors"))?;
    RateLimitConfig::decode(&*resource.value).map_err(undecodable)
}

fn add(config: RateLimitConfig, builder: &mut Builder) {
    let name = format!("xDS resource {:.200}", if config.name.is_empty() { &config.domain } else { &config.name });
    let descriptors = list(config.descriptors, descriptor);
    builder.add_domain(&name, DomainSpec { domain: config.domain.into(), descriptors, ..DomainSpec::default() });
}

fn list<T, U>(items: Vec<T>, convert: impl FnMut(T) -> U) -> Field<Vec<U>> {
    (!items.is_empty()).then(|| items.into_iter().map(convert).collect()).into()
}

fn descriptor(message: RateLimitDescriptor) -> DescriptorSpec {
    DescriptorSpec {
        key: message.key.into(),
        value: message.value.into(),
        rate_limit: message.rate_limit.map(|policy| Box::new(limit(policy))).into(),
        shadow_mode: Some(message.shadow_mode).into(),
        quota_mode: Some(message.quota_mode).into(),
        detailed_metric: Some(message.detailed_metric).into(),
        metadata: message.metadata.map(json_object).filter(|fields| !fields.is_empty()).into(),
        descriptors: list(message.descriptors, descriptor),
        ..DescriptorSpec::default()
    }
}

fn limit(policy: RateLimitPolicy) -> LimitSpec {
    LimitSpec {
        requests_per_unit: Some(Count(policy.requests_per_unit.into())).into(),
        unit: Unit::from_number(policy.unit).map(Word).into(),
        unlimited: Some(policy.unlimited).into(),
        name: policy.name.into(),
        replaces: list(policy.replaces, |other| ReplacesSpec { name: other.name.into(), ..ReplacesSpec::default() }),
        ..LimitSpec::default()
    }
}

fn json_object(object: Struct) -> serde_json::Map<String, serde_json::Value> {
    object.fields.into_iter().map(|(key, value)| (key, json(value))).collect()
}

fn json(value: Value) -> serde_json::Value {
    match value.kind {
        None | Some(Kind::NullValue(_)) => serde_json::Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(json).collect(),
        Some(Kind::StructValue(object)) => json_object(object).into(),
    }
}
