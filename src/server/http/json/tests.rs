use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::json;

use super::*;
use crate::proto::{
    self,
    common::{RateLimitDescriptor, rate_limit_descriptor as descriptor},
    core::HeaderValue,
    rls::{RateLimitRequest, RateLimitResponse, rate_limit_response as response},
};

fn described(name: &str) -> MessageDescriptor {
    let pool = DescriptorPool::decode(proto::DESCRIPTORS).unwrap();
    pool.get_message_by_name(&format!("envoy.service.ratelimit.v3.{name}")).unwrap()
}

fn reflected(name: &str, message: &impl prost::Message) -> DynamicMessage {
    DynamicMessage::decode(described(name), &message.encode_to_vec()[..]).unwrap()
}

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..4).prop_map(String::from_iter)
}

fn number() -> impl Strategy<Value = u32> {
    prop_oneof![0..2_u32, any::<u32>()]
}

prop_compose! {
    fn descriptors()(
        entries in vec((text(), text()), 0..3),
        limit in option::of((number(), 0..7, option::of(number()))),
        hits_addend in option::of(prop_oneof![0..2_u64, any::<u64>()]),
        is_negative_hits: bool,
    ) -> RateLimitDescriptor {
        let entry = |(key, value): (String, String)| descriptor::Entry { key: key.into(), value: value.into() };
        let limit = limit.map(|(requests_per_unit, unit, unit_multiplier)| {
            descriptor::RateLimitOverride { requests_per_unit, unit, unit_multiplier }
        });
        RateLimitDescriptor { entries: entries.into_iter().map(entry).collect(), limit, hits_addend, is_negative_hits }
    }
}

prop_compose! {
    fn statuses()(
        code in 1..3,
        limit in option::of((number(), 1..8, text(), option::of(number()))),
        limit_remaining in number(),
        reset in option::of(number()),
    ) -> response::DescriptorStatus {
        let current_limit = limit.map(|(requests_per_unit, unit, name, unit_multiplier)| {
            response::RateLimit { requests_per_unit, unit, name, unit_multiplier }
        });
        let duration_until_reset = reset.map(|seconds| prost_types::Duration { seconds: seconds.into(), nanos: 0 });
        response::DescriptorStatus { code, current_limit, limit_remaining, duration_until_reset }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn reads_every_spelling_of_a_request(
        domain in text(), descriptors in vec(descriptors(), 0..3), hits_addend in number(), style: [bool; 4],
    ) {
        let request = RateLimitRequest { domain: domain.into(), descriptors, hits_addend };
        let options = SerializeOptions::new()
            .use_proto_field_name(style[0])
            .use_enum_numbers(style[1])
            .skip_default_fields(style[2])
            .stringify_64_bit_integers(style[3]);
        let mut json = serde_json::Serializer::new(Vec::new());
        reflected("RateLimitRequest", &request).serialize_with_options(&mut json, &options).unwrap();
        prop_assert_eq!(decode(&json.into_inner()).unwrap(), request);
    }

    #[test]
    fn writes_a_response_as_reflection_does(
        overall_code in 1..3, statuses in vec(statuses(), 0..3), headers in vec((text(), text()), 0..4),
        body in text(),
    ) {
        let mut headers: Vec<_> = headers.into_iter().map(|(key, value)| HeaderValue { key, value }).collect();
        let response = RateLimitResponse {
            overall_code,
            statuses,
            request_headers_to_add: headers.split_off(headers.len() / 2),
            response_headers_to_add: headers,
            raw_body: body.into(),
            dynamic_metadata: Default::default(),
        };
        prop_assert_eq!(encode(&response), serde_json::to_vec(&reflected("RateLimitResponse", &response)).unwrap());
    }
}

#[test]
fn writes_each_kind_of_metadata() {
    let json = json!({"overallCode": "OK", "dynamicMetadata": {"a": [null, true, 5, -0.5, 1e300, "x", {"b": {}}]}});
    let response = DynamicMessage::deserialize(described("RateLimitResponse"), &json).unwrap().transcode_to().unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&encode(&response)).unwrap(), json);
}

#[test]
fn a_number_is_whole_and_in_range_however_it_is_written() {
    let hits = |number: &str| decode(format!("{{\"hitsAddend\": {number}}}").as_bytes()).map(|it| it.hits_addend).ok();
    for number in ["1000", "\"1000\"", "1000.0", "1e3"] {
        assert_eq!(hits(number), Some(1_000), "{number}");
    }
    assert_eq!(hits("null"), Some(0));
    for number in ["-1", "1.5", "4294967296", "1e30", "\"\"", "\"ten\"", "true", "[1]"] {
        assert_eq!(hits(number), None, "{number}");
    }
}
