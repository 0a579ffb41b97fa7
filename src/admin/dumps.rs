//! `/rlconfig` and `/stats`, the plain-text pages of envoyproxy/ratelimit's debug port.

use axum::Extension;

use super::{guard::Access, state::State};

pub async fn rlconfig(admin: State) -> String {
    admin.limiter.global().rules().map(|rules| rules.dump()).unwrap_or_default()
}

/// Overrides and detailed metrics are named after callers' values, so only some requests see them.
pub async fn stats(admin: State, Extension(access): Extension<Access>) -> String {
    admin.telemetry.stats(access == Access::Granted)
}
