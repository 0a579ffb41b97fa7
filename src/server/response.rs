//! From the limiter's [`Answer`] to Envoy's message.

use indexmap::IndexSet;
use prost_types::{Struct, Value, value::Kind};
use serde_json::{Map, Value as Json, json};

use super::config::{HeaderNames, ResponseOptions};
use crate::{
    call::{Call, Descriptor},
    limit::{Keyword, Unit},
    limiter::{Answer, Backend, Status},
    proto::{
        core::HeaderValue,
        rls::{
            RateLimitResponse,
            rate_limit_response::{Code, DescriptorStatus, RateLimit},
        },
    },
};

pub fn build(call: &Call, answer: &Answer, options: &ResponseOptions) -> RateLimitResponse {
    // Envoy's headers show the `current_limit` with least remaining, which must not be one that is never enforced.
    let is_shadow = |it: &Status| !it.overridden && answer.rule(it).is_some_and(|rule| rule.shadow_mode);
    let has_enforced = answer.statuses.iter().any(|it| it.reading.is_some() && !is_shadow(it));
    let mut response = RateLimitResponse {
        overall_code: code(answer.refused),
        statuses: answer.statuses.iter().map(|it| status(it, !(has_enforced && is_shadow(it)))).collect(),
        response_headers_to_add: Vec::new(),
        dynamic_metadata: options.dynamic_metadata.then(|| to_struct(metadata(call, answer))),
    };
    if let Some(names) = &options.headers {
        response.response_headers_to_add = headers(&response, answer, names);
    }
    response
}

/// The seconds to wait after a refusal: the longest that a refusing limit names.
pub fn retry_after(response: &RateLimitResponse) -> Option<i64> {
    let refusing = response.statuses.iter().filter(|status| status.code() == Code::OverLimit);
    let longest = refusing.filter_map(|status| Some(status.duration_until_reset?.seconds)).max();
    longest.filter(|_| response.overall_code() == Code::OverLimit)
}

fn code(refused: bool) -> i32 {
    if refused { Code::OverLimit } else { Code::Ok }.into()
}

fn clamp(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn status(status: &Status, shows_limit: bool) -> DescriptorStatus {
    let code = code(status.refused);
    let Some(reading) = &status.reading else {
        let limit_remaining = if status.unlimited { u32::MAX } else { 0 };
        return DescriptorStatus { code, limit_remaining, ..DescriptorStatus::default() };
    };
    let limit = &reading.limit;
    DescriptorStatus {
        code,
        current_limit: shows_limit.then(|| RateLimit {
            requests_per_unit: clamp(limit.rate),
            unit: limit.unit().map_or(0, Unit::number),
            name: limit.name.as_deref().unwrap_or_default().to_owned(),
            unit_multiplier: Some(limit.window.multiplier()).filter(|multiplier| *multiplier > 1),
        }),
        limit_remaining: clamp(reading.remaining),
        duration_until_reset: Some(prost_types::Duration { seconds: clamp(reading.reset_seconds()).into(), nanos: 0 }),
    }
}

/// As in the reference, the headers show the last ordinary limit that refused, or else the first with least remaining.
fn headers(response: &RateLimitResponse, answer: &Answer, names: &HeaderNames) -> Vec<HeaderValue> {
    let limited = response.statuses.iter().zip(&answer.statuses).filter(|(it, _)| it.current_limit.is_some());
    let shown = limited.clone().rfind(|(_, it)| it.refused && !it.quota);
    let shown = shown.or_else(|| limited.min_by_key(|(it, _)| it.limit_remaining));
    let header = |key: &str, value: i64| HeaderValue { key: key.to_owned(), value: value.to_string() };
    let mut headers = Vec::with_capacity(4);
    if let Some((status, _)) = shown {
        headers.extend([
            header(&names.limit, status.current_limit.as_ref().map_or(0, |limit| limit.requests_per_unit).into()),
            header(&names.remaining, status.limit_remaining.into()),
            header(&names.reset, status.duration_until_reset.map_or(0, |reset| reset.seconds)),
        ]);
    }
    headers.extend(retry_after(response).map(|seconds| header("Retry-After", seconds)));
    headers
}

/// The call itself, the `metadata` of the rules that it passed, and the backends that have quota left, in the reference's shape.
fn metadata(call: &Call, answer: &Answer) -> Map<String, Json> {
    let mut fields = Map::new();
    fields.insert("domain".to_owned(), String::from_utf8_lossy(&call.domain).into());
    fields.insert("descriptors".to_owned(), call.descriptors.iter().map(describe).collect());
    if call.hits_addend != 0 {
        fields.insert("hitsAddend".to_owned(), call.hits_addend.into());
    }
    let passed = passed(call, answer);
    let mut merged = Map::new();
    let by_rule = passed.iter().map(|(_, status)| status).filter(|it| !it.overridden && !it.replaced);
    for own in by_rule.filter_map(|status| answer.rule(status)?.metadata.as_ref()) {
        merge(&mut merged, own);
    }
    let backends: IndexSet<_> = passed.iter().filter_map(|(backend, _)| *backend).collect();
    if !backends.is_empty() && answer.statuses.iter().any(|status| status.quota) {
        let text = String::from_utf8_lossy;
        let list =
            backends.iter().map(|it| json!({Backend::NAME_KEY: text(it.name), Backend::MODEL_KEY: text(it.model)}));
        fields.insert("passedBackends".to_owned(), list.collect());
    }
    if !merged.is_empty() {
        fields.insert("metadata".to_owned(), merged.into());
    }
    fields
}

/// The descriptors that are not over, and are not in a quota group that is.
fn passed<'a>(call: &'a Call, answer: &'a Answer) -> Vec<(Option<Backend<'a>>, &'a Status)> {
    let all = call.descriptors.iter().map(Backend::of).zip(&answer.statuses);
    let spent: IndexSet<_> = all.clone().filter(|(_, it)| it.quota && it.refused).filter_map(|it| it.0).collect();
    let is_spent = |backend: &Option<Backend<'a>>| backend.is_some_and(|backend| spent.contains(&backend));
    all.filter(|(backend, it)| !(it.refused || it.unlimited || it.quota && is_spent(backend))).collect()
}

fn describe(descriptor: &Descriptor) -> Json {
    let text = String::from_utf8_lossy;
    let entries = descriptor.entries.iter().map(|entry| format!("{}={}", text(&entry.key), text(&entry.value)));
    let mut fields = json!({ "entries": entries.collect::<Json>() });
    if let Some(limit) = descriptor.limit {
        fields["limit"] = format!("requests_per_unit:{} unit:{}", limit.rate, limit.unit.word().to_uppercase()).into();
    }
    if let Some(cost) = descriptor.hits_addend {
        fields["hitsAddend"] = cost.into();
    }
    fields
}

/// Maps are merged; of any other two values the first stays.
fn merge(into: &mut Map<String, Json>, from: &Map<String, Json>) {
    for (key, value) in from {
        match (into.get_mut(key), value) {
            (Some(Json::Object(into)), Json::Object(from)) => merge(into, from),
            (Some(_), _) => {}
            (None, _) => drop(into.insert(key.clone(), value.clone())),
        }
    }
}

fn to_struct(fields: Map<String, Json>) -> Struct {
    Struct { fields: fields.into_iter().map(|(key, value)| (key, to_value(value))).collect() }
}

fn to_value(value: Json) -> Value {
    match value {
        Json::Null => Kind::NullValue(0).into(),
        Json::Bool(value) => value.into(),
        Json::Number(value) => value.as_f64().unwrap_or_default().into(),
        Json::String(value) => value.into(),
        Json::Array(values) => values.into_iter().map(to_value).collect::<Vec<_>>().into(),
        Json::Object(fields) => Kind::StructValue(to_struct(fields)).into(),
    }
}
