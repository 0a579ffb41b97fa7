//! From an answer to an HTTP response.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};

use super::json;
use crate::{proto::rls::rate_limit_response::Code, server::response::Reply};

pub type Response = http::Response<Bytes>;

pub fn json(reply: &Reply) -> Response {
    let mut response = with_headers(reply, StatusCode::TOO_MANY_REQUESTS, json::encode(&reply.message).into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// What the proxy's client is to get, if it is refused.
pub fn check(reply: &Reply, refuse_with: StatusCode) -> Response {
    let body = &reply.message.raw_body;
    let mut response = with_headers(reply, refuse_with, body.clone());
    // nginx, which needs another status, reads nothing but the headers.
    if refuse_with != StatusCode::TOO_MANY_REQUESTS && !body.is_empty() {
        let line = body.trim_ascii().iter().map(|&byte| if byte.is_ascii_control() { b' ' } else { byte });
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
fn with_headers(reply: &Reply, refuse_with: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(body);
    if reply.message.overall_code() == Code::OverLimit {
        *response.status_mut() = refuse_with;
    }
    for added in &reply.message.response_headers_to_add {
        // Names and types are checked when they are loaded, and the other values are ours.
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(&added.key), HeaderValue::try_from(&added.value)) {
            response.headers_mut().insert(name, value);
        }
    }
    if let Some(seconds) = reply.retry_after {
        response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    response
}
