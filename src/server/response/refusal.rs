//! What a refusal says of itself: the rule and limit that refused, and the body that the rules give it.

use prost_types::{Struct, Value, value::Kind};

use super::{figures, headers::header};
use crate::{
    call::Call,
    limiter::{Answer, Reading, Status},
    proto::rls::RateLimitResponse,
    rules::RefusalValues,
};

/// `wait` is the response's `Retry-After`.
pub fn explain(response: &mut RateLimitResponse, call: &Call, answer: &Answer, wait: Option<u64>) {
    let Some((status, reading)) = cause(answer) else { return };
    let (rule, name) = (answer.rule(status), figures::name(&reading.limit));

    let own = rule.and_then(|rule| rule.refusal.as_deref());
    if let Some(refusal) = own.or_else(|| answer.rules.domain(&call.domain)?.refusal()) {
        response.raw_body = refusal.body(&RefusalValues { name: &name, limit: reading.limit.rate, wait }).into();
        response.response_headers_to_add.push(header("Content-Type", refusal.content_type()));
    }

    let rule = rule.map(|rule| ("rule".to_owned(), Value::from(rule.path_text())));
    let fields = rule.into_iter().chain([("limit".to_owned(), name.into_owned().into())]).collect();
    let refused_by = Kind::StructValue(Struct { fields }).into();
    response.dynamic_metadata.get_or_insert_default().fields.insert("refused_by".to_owned(), refused_by);
}

/// Of the limits that are over, the first with the longest wait. One in `quota_mode` may be over without refusing, so
/// any other comes before it.
fn cause(answer: &Answer) -> Option<(&Status, &Reading)> {
    let over = answer.statuses.iter().filter(|it| it.refused).filter_map(|it| Some((it, it.reading.as_ref()?)));
    over.rev().max_by_key(|(status, reading)| (!status.quota, figures::wait(reading).unwrap_or(u64::MAX)))
}
