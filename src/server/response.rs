//! From the limiter's [`Answer`] to Envoy's message.

mod figures;
mod headers;
mod ietf;
mod metadata;
mod refusal;

use self::headers::header;
use super::config::ResponseOptions;
use crate::{
    call::Call,
    limit::Unit,
    limiter::{Answer, Status, TIMED_BLOCK},
    proto::rls::{
        RateLimitResponse,
        rate_limit_response::{Code, DescriptorStatus, RateLimit},
    },
};

pub fn build(call: &Call, answer: &Answer, options: &ResponseOptions) -> RateLimitResponse {
    // Envoy's headers show the `current_limit` with least remaining, which must not be one that is never enforced.
    let is_shadow = |it: &Status| !it.overridden && !it.refused && answer.rule(it).is_some_and(|rule| rule.shadow_mode);
    let has_enforced = answer.statuses.iter().any(|it| it.reading.is_some() && !is_shadow(it));
    let shows_limit = |it: &Status| !(has_enforced && is_shadow(it));
    let shown = answer.statuses.iter().filter(|it| shows_limit(it));
    let mut response = RateLimitResponse {
        overall_code: code(answer.refused),
        statuses: answer.statuses.iter().map(|it| status(it, shows_limit(it))).collect(),
        dynamic_metadata: options.dynamic_metadata.then(|| metadata::of_call(call, answer)),
        ..RateLimitResponse::default()
    };
    if let Some(names) = &options.request_headers {
        response.request_headers_to_add = headers::tightest(shown.clone(), names);
    }
    let (wait, added) = (retry_after(&response), &mut response.response_headers_to_add);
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
    if answer.refused {
        refusal::explain(&mut response, call, answer, wait);
    }
    response
}

/// The seconds to wait after a refusal: the longest that a refusing limit names. A rate of 0 never lets a call pass.
pub fn retry_after(response: &RateLimitResponse) -> Option<u64> {
    if response.overall_code() != Code::OverLimit {
        return None;
    }
    response.statuses.iter().filter(|status| status.code() == Code::OverLimit).try_fold(0, |longest, status| {
        status.current_limit.as_ref().filter(|limit| limit.requests_per_unit > 0 || limit.name == TIMED_BLOCK)?;
        Some(longest.max(status.duration_until_reset?.seconds.unsigned_abs()))
    })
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
