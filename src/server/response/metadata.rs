//! An answer's dynamic metadata, for Envoy's access log and later filters.

use indexmap::IndexSet;
use prost_types::{Struct, Value, value::Kind};
use serde_json::{Map, Value as Json, json};

use crate::{
    call::{Call, Descriptor},
    limit::Keyword,
    limiter::{Answer, Backend, Status},
};

/// The call itself, the `metadata` of the rules that it passed, and the backends that have quota left, in the
/// reference's shape.
pub fn of_call(call: &Call, answer: &Answer) -> Struct {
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
    to_struct(fields)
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
