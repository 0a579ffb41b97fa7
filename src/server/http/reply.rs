//! From an answer to an HTTP response.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};

use super::json;
use crate::{
    proto::rls::{RateLimitResponse, rate_limit_response::Code},
    server::response::retry_after,
};

pub type Response = http::Response<Bytes>;

pub fn json(answer: &RateLimitResponse) -> Response {
    let mut response = with_headers(answer, StatusCode::TOO_MANY_REQUESTS, json::encode(answer).into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// What the proxy's client is to get, if it is refused.
pub fn check(answer: &RateLimitResponse, refuse_with: StatusCode) -> Response {
    let mut response = with_headers(answer, refuse_with, answer.raw_body.clone());
    // nginx, which needs another status, reads nothing but the headers.
    if refuse_with != StatusCode::TOO_MANY_REQUESTS && !answer.raw_body.is_empty() {
        let line = answer.raw_body.trim_ascii().iter().map(|&byte| if byte.is_ascii_control() { b' ' } else { byte });
        let line = HeaderValue::try_from(line.collect::<Vec<_>>()).expect("it has no control characters");
        response.headers_mut().insert("x-refusal-body", line);
    }
    response
}

/// The text can quote the caller's, so browsers are told not to guess another type.
pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// The headers that Envoy would add, and `Retry-After` under any settings.
fn with_headers(answer: &RateLimitResponse, refuse_with: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(body);
    if answer.overall_code() == Code::OverLimit {
        *response.status_mut() = refuse_with;
    }
    for added in &answer.response_headers_to_add {
        // Names and types are checked when they are loaded, and the other values are ours.
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(&added.key), HeaderValue::try_from(&added.value)) {
            response.headers_mut().insert(name, value);
        }
    }
    if let Some(seconds) = retry_after(answer) {
        response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    response
}
