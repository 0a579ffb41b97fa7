//! The dashboard's files, which are built into the binary.

use axum::{
    Router,
    http::{HeaderMap, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};

macro_rules! files {
    ($($media_type:literal: $($path:literal),+;)+) => {
        &[$($((concat!("/", $path), $media_type, include_str!(concat!("dashboard/", $path)))),+),+]
    };
}

/// Each file's path, media type and text.
const FILES: &[(&str, &str, &str)] = files! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "css/base.css", "css/views.css";
    "text/javascript; charset=utf-8":
        "js/adjustments.js",
        "js/api.js", "js/chart.js", "js/counters.js", "js/descriptor.js", "js/dom.js", "js/explain.js", "js/feed.js",
        "js/format.js", "js/history.js", "js/main.js", "js/notices.js", "js/overview.js", "js/refused.js", "js/reset.js",
        "js/route.js", "js/rules.js", "js/scope.js", "js/top.js";
};

const INDEX: &str = "\
/: the dashboard, in a browser
/rlconfig: the rules in force, a line for each limit
/stats: this replica's statistics, under their statsd names
/api/status: this replica's calls and latency, its busiest rules, and the store's health
/api/fleet: the calls, latency and busiest rules of all replicas on this Redis
/api/refused?scope=&contains=&limit=: the descriptors that this replica refuses most, or with scope=fleet all do
/api/rules?search=&domain=&path=&offset=&limit=: the rules in force, and how the last load went
/api/explain?domain=&descriptor=: the rule, limits and keys of each descriptor
/api/counters?domain=&contains=&name=&window=&top=&cursor=&limit=: the counters in use, or an ended window's
/api/counter?domain=&descriptor=&override=&name=&window=: a descriptor's counters; DELETE resets them
/api/export?cursor=: a part of all counters, overrides, credits and blocks
/api/import: POST takes in such a part
/api/adjustments?domain=&kind=&contains=&cursor=&limit=: the overrides, credits and blocks in force
/api/override?domain=&descriptor=&name=&to=&times=&for=&until=&forever=&reason=: PUT sets one, and DELETE ends it
/api/block?domain=&descriptor=&for=&until=&forever=&reason=: PUT blocks, and DELETE unblocks
/api/credit?domain=&descriptor=&name=&amount=&reason=: POST adds to the current window
/api/adjustment?id=&reason=: DELETE ends an override, credit or block
";

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new().route("/", get(front)), |router, &(path, media_type, text)| {
        router.route(path, get(async move || ([(header::CONTENT_TYPE, media_type)], text)))
    })
}

/// A browser gets the dashboard, and curl a list of paths.
async fn front(headers: HeaderMap) -> Response {
    match headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok()) {
        Some(accept) if accept.contains("text/html") => Html(include_str!("dashboard/index.html")).into_response(),
        _ => INDEX.into_response(),
    }
}
