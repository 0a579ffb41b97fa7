//! The dashboard's files, which are built into the binary.

use axum::{
    Router,
    http::{HeaderMap, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};

const INDEX: &str = "\
/: the dashboard, in a browser
/rlconfig: the rules in force, a line for each limit
/stats: this replica's statistics, under their statsd names
/api/status: this replica's calls and latency, its busiest rules, and the store's health
/api/refused: the descriptors that this replica refuses most
/api/rules?search=&offset=&limit=: the rules in force, and how the last load went
/api/explain?domain=&descriptor=: the rule, limits and keys of each descriptor
/api/counters?domain=&contains=&cursor=&limit=: the counters in use
/api/counter?domain=&descriptor=: a descriptor's counters; DELETE resets them
";

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(front))
}

/// A browser gets the dashboard, and curl a list of paths.
async fn front(headers: HeaderMap) -> Response {
    match headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok()) {
        Some(accept) if accept.contains("text/html") => Html(INDEX).into_response(),
        _ => INDEX.into_response(),
    }
}
