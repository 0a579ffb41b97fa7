//! The admin port: the dashboard, its JSON API, and envoyproxy/ratelimit's `/rlconfig` and `/stats`.
//!
//! All of it runs on the control thread. Only an import has a body. `guard` decides who may ask what,
//! and `budget` how much.

pub mod adjustments;
mod budget;
mod busiest;
pub mod counters;
mod dumps;
mod fleet;
mod guard;
pub mod moving;
mod pages;
mod refused;
mod refused_key;
mod request;
mod rules;
pub mod scrape;
mod state;
mod status;

use std::{net::IpAddr, sync::Arc, time::Instant};

use axum::{
    Router,
    http::StatusCode,
    middleware,
    routing::{delete, get, post, put},
};

pub use self::guard::Config;
use self::{budget::with_budget, busiest::Baseline, fleet::Fleet, guard::Guard, request::Error, state::Admin};
use crate::{limiter::Limiter, sources::Sources, telemetry::Telemetry};

/// The routes of a port that listens on `bound`. From now on, this replica also reports to the others' dashboards.
pub fn router(
    config: &Config,
    bound: IpAddr,
    limiter: Limiter,
    telemetry: Arc<Telemetry>,
    sources: Arc<Sources>,
) -> Router {
    let fleet = Fleet::start(&limiter, &telemetry);
    let admin =
        Arc::new(Admin { fleet, limiter, telemetry, sources, started: Instant::now(), baseline: Baseline::default() });
    let callers_data = Router::new()
        .route("/api/fleet", get(status::fleet))
        .route("/api/refused", get(refused::list))
        .route("/api/counters", get(counters::list))
        .route("/api/counter", get(counters::get).delete(counters::reset))
        .route("/api/export", get(moving::export))
        .route("/api/import", post(moving::import))
        .route("/api/adjustments", get(adjustments::list))
        .route("/api/adjustment", delete(adjustments::delete))
        .route("/api/override", put(adjustments::set_override).delete(adjustments::delete_override))
        .route("/api/credit", post(adjustments::credit))
        .route("/api/block", put(adjustments::block).delete(adjustments::unblock))
        .route_layer(middleware::from_fn(guard::require_access));
    let data = Router::new()
        .route("/rlconfig", get(dumps::rlconfig))
        .route("/stats", get(dumps::stats))
        .route("/api/status", get(status::get))
        .route("/api/rules", get(rules::list))
        .route("/api/explain", get(rules::explain))
        .merge(callers_data)
        .fallback(async || Error::new(StatusCode::NOT_FOUND, "there is no such path; / lists those that exist"));
    // The guard comes first, so that a request without the token takes nothing from the budget.
    with_budget(data)
        .layer(middleware::from_fn_with_state(Arc::new(Guard::new(config, bound)), guard::admit))
        // The page holds no data, so a link from anywhere may open it.
        .merge(pages::routes())
        .layer(middleware::map_response(guard::protect))
        .with_state(admin)
}
