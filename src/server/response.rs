//! From the limiter's [`Answer`] to Envoy's message.

mod figures;
mod headers;
mod ietf;
mod metadata;
mod refusal;

use prost::Message;

use self::headers::header;
use super::config::ResponseOptions;
use crate::{
    call::Call,
    limit::Unit,
    limiter::{Answer, Status},
    proto::rls::{
        RateLimitResponse,
        rate_limit_response::{Code, DescriptorStatus, RateLimit},
    },
};

/// A response, and what its sender must know of it.
pub struct Reply {
    pub message: RateLimitResponse,
    /// The seconds to wait after a refusal, if waiting helps.
    pub retry_after: Option<u64>,
    /// The one in the message. It is to be freed if the message does not reach the caller.
    pub ticket: Option<String>,
}

/// One worker's way to make responses.
pub struct Responder {
    options: ResponseOptions,
    causes: refusal::Causes,
}

impl Responder {
    pub fn new(options: ResponseOptions) -> Self {
        Self { options, causes: refusal::Causes::default() }
    }

    pub fn reply(&self, call: &Call, answer: &Answer) -> Reply {
        let retry_after = retry_after(answer);
        let mut message = build(call, answer, &self.options, retry_after);
        if answer.refused {
            self.causes.explain(&mut message, call, answer, retry_after);
        }
        if let Some(ticket) = &answer.ticket {
            message.set_ticket(ticket);
        }
        Reply { message, retry_after, ticket: answer.ticket.clone() }
    }
}

fn build(call: &Call, answer: &Answer, options: &ResponseOptions, wait: Option<u64>) -> RateLimitResponse {
    // Envoy's headers show the `current_limit` with least remaining, which must not be one that is never enforced.
    let is_shadow = |it: &Status| !it.overridden && !it.refused && answer.rule(it).is_some_and(|rule| rule.shadow_mode);
    let has_enforced = answer.statuses.iter().any(|it| it.reading.is_some() && !is_shadow(it));
    let shows_limit = |it: &Status| !(has_enforced && is_shadow(it));
    let shown = answer.statuses.iter().filter(|it| shows_limit(it));
    let mut response = RateLimitResponse {
        overall_code: code(answer.refused),
        statuses: answer.statuses.iter().map(|it| status(it, shows_limit(it))).collect(),
        ..RateLimitResponse::default()
    };
    if options.dynamic_metadata {
        response.add_metadata(metadata::of_call(call, answer).encode_to_vec().into());
    }
    if let Some(names) = &options.request_headers {
        response.request_headers_to_add = headers::tightest(shown.clone(), names);
    }
    let added = &mut response.response_headers_to_add;
    if options.per_unit_headers {
        added.extend(headers::per_unit(shown.clone()));
    }
    if let Some(names) = &options.headers {
        added.extend(headers::tightest(shown, names));
    }
    if options.ietf_headers {
        added.extend(ietf::headers(answer.statuses.iter().filter(|it| !is_shadow(it))));
    }
    if options.headers.is_some() || options.ietf_headers {
        added.extend(wait.map(|seconds| header("Retry-After", seconds)));
    }
    response
}

/// The longest wait that a refusing limit names, unless one of them never lets a call pass.
fn retry_after(answer: &Answer) -> Option<u64> {
    let mut refusing = answer.refused.then(|| answer.statuses.iter().filter(|status| status.refused))?;
    refusing.try_fold(0, |longest, status| Some(longest.max(figures::wait(status.reading.as_ref()?)?)))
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
