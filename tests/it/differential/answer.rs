//! An answer as one line of text that does not depend on the time.
//!
//! `over: ok 7/12H one, over 0/3H [3 0]` is the overall code; each status's code, what remains of which limit, the
//! unit's first letter and the limit's name; and the headers for the limit and for what remains.

use std::{
    fmt::Write,
    ops::RangeInclusive,
    time::{SystemTime, UNIX_EPOCH},
};

use sluicegate::proto::rls::{
    RateLimitResponse,
    rate_limit_response::{Code, DescriptorStatus, rate_limit::Unit},
};

use crate::support::{Client, Request};

pub const OVER: &str = "over";
/// A cost of 0 with exactly nothing left passes there, and is refused here.
pub const DIFFERS_ON_PURPOSE: &str = "-";

/// With `codes_only`, leaves out the limits: those of shadow rules are kept from clients here, and not there.
pub async fn ask(client: &Client, call: &Request, codes_only: bool) -> String {
    let sent = unix_seconds();
    let mut response = client.call(call.clone()).await;
    let during = sent..=unix_seconds() + 1;
    if passes_an_empty_counter(call, &response) {
        return DIFFERS_ON_PURPOSE.to_owned();
    }
    let overall = word(response.overall_code());
    if codes_only {
        let codes: Vec<_> = response.statuses.iter().map(|status| word(status.code())).collect();
        return format!("{overall}: {}", codes.join(", "));
    }

    let statuses: Vec<_> = response.statuses.iter().map(|status| describe(status, &during)).collect();
    let mut line = format!("{overall}: {}", statuses.join(", "));
    // Only we send Retry-After.
    let headers = response.response_headers_to_add.iter().filter(|it| !it.key.eq_ignore_ascii_case("retry-after"));
    if let headers @ [_, ..] = &headers.collect::<Vec<_>>()[..] {
        let names: Vec<_> = headers.iter().map(|header| &header.key).collect();
        assert_eq!(names, ["RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset"]);
        let reset: i64 = headers[2].value.parse().unwrap();
        let mut resets = response.statuses.iter().filter_map(|status| status.duration_until_reset);
        assert!(resets.any(|it| it.seconds.abs_diff(reset) <= 1 + (during.end() - sent) as u64), "{response:?}");
        write!(line, " [{} {}]", headers[0].value, headers[1].value).unwrap();
    }
    // Only we say who refused.
    let metadata = <prost_types::Struct as prost::Message>::decode(std::mem::take(&mut response.dynamic_metadata));
    let mut added = metadata.unwrap().fields.into_keys();
    assert!(added.all(|key| key == "refused_by" && overall == OVER));
    (response.overall_code, response.statuses, response.response_headers_to_add) = Default::default();
    assert_eq!(response, RateLimitResponse::default(), "the line leaves something out");
    line
}

/// Checks the reset against the clock, but not for the longer units, which follow the calendar only here.
fn describe(status: &DescriptorStatus, during: &RangeInclusive<i64>) -> String {
    let (code, remaining) = (word(status.code()), status.limit_remaining);
    assert_eq!(status.current_limit.is_some(), status.duration_until_reset.is_some(), "{status:?}");
    let Some(limit) = &status.current_limit else { return format!("{code} {remaining}") };
    if let Some((_, length)) = [(Unit::Hour, 3_600), (Unit::Day, 86_400)].iter().find(|it| it.0 == limit.unit()) {
        let reset = status.duration_until_reset.unwrap().seconds;
        assert!(reset <= *length && during.clone().any(|now| (now + reset) % length == 0), "{status:?} at {during:?}");
    }
    assert_eq!(limit.unit_multiplier, None);
    let unit = &limit.unit().as_str_name()[..1];
    format!("{code} {remaining}/{}{unit} {}", limit.requests_per_unit, limit.name).trim_end().to_owned()
}

fn word(code: Code) -> &'static str {
    match code {
        Code::Ok => "ok",
        Code::OverLimit => OVER,
        Code::Unknown => "unknown",
    }
}

fn passes_an_empty_counter(call: &Request, response: &RateLimitResponse) -> bool {
    call.message.descriptors.iter().zip(&response.statuses).any(|(descriptor, status)| {
        descriptor.hits_addend == Some(0)
            && status.current_limit.is_some()
            && (status.code(), status.limit_remaining) == (Code::Ok, 0)
    })
}

fn unix_seconds() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64
}
