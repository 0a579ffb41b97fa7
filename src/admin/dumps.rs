//! `/rlconfig` and `/stats`, the plain-text pages of envoyproxy/ratelimit's debug port.

use axum::{
    Extension,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use super::{Error, State, guard::Access};

pub async fn rlconfig(admin: State) -> Result<Response, Error> {
    send(&admin, || admin.limiter.global().rules().map(|rules| rules.dump()).unwrap_or_default()).await
}

/// Overrides and detailed metrics are named after callers' values, so only some requests see them.
pub async fn stats(admin: State, Extension(access): Extension<Access>) -> Result<Response, Error> {
    send(&admin, || admin.telemetry.stats(access == Access::Granted)).await
}

async fn send(admin: &State, write: impl FnOnce() -> String) -> Result<Response, Error> {
    let room = admin.unread.room().await.map_err(|busy| Error::new(StatusCode::SERVICE_UNAVAILABLE, busy))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], room.fill(write())).into_response())
}
