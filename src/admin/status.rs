//! This replica's live figures. They only ever grow; a rate is the difference between two answers.

use std::{fs, sync::Arc, time::Instant};

use axum::{Extension, Json};
use jiff::Timestamp;
use serde::Serialize;

use super::{busiest::BusyRule, fleet::Report, guard::Access, request::Error, state::State};
use crate::{
    store::{Health, script_totals},
    telemetry::{Latency, Totals},
};

#[derive(Serialize)]
pub struct Status {
    version: &'static str,
    /// The host's name, which in Kubernetes is the pod's.
    replica: Option<String>,
    uptime_seconds: f64,
    access: Access,
    /// False under `DISABLE_STATS`.
    counting: bool,
    shadow_mode: bool,
    calls: Totals,
    latency_bounds_micros: &'static [u64],
    busiest_rules: Vec<BusyRule>,
    store: Store,
    rules: RulesInForce,
}

#[derive(Serialize)]
struct Store {
    /// Counters are in Redis, and so the same for every replica.
    shared: bool,
    #[serde(flatten)]
    health: Health,
    /// The scripts that Redis has answered, and the time that they took together.
    scripts: u64,
    script_seconds: f64,
}

#[derive(Serialize)]
struct RulesInForce {
    count: usize,
    since: Option<Timestamp>,
    /// Changes whenever `/api/rules` has news.
    loads: u64,
    last_load_failed: bool,
    connection_fault: Option<String>,
}

pub async fn get(admin: State, Extension(access): Extension<Access>) -> Json<Status> {
    let (shared, snapshot, source) = (admin.limiter.global(), admin.telemetry.snapshot(), admin.sources.status());
    let (scripts, script_seconds) = script_totals();
    Json(Status {
        version: env!("CARGO_PKG_VERSION"),
        replica: fs::read_to_string("/proc/sys/kernel/hostname").ok().map(|name| name.trim().to_owned()),
        uptime_seconds: admin.started.elapsed().as_secs_f64(),
        access,
        counting: snapshot.counting,
        shadow_mode: shared.options().shadow_mode,
        busiest_rules: admin.baseline.busiest(&snapshot, Instant::now()),
        calls: snapshot.totals,
        latency_bounds_micros: &Latency::BOUNDS,
        store: Store { shared: shared.is_remote(), health: shared.health(), scripts, script_seconds },
        rules: RulesInForce {
            count: source.rules,
            since: source.in_force_since,
            loads: source.loads_succeeded + source.loads_failed,
            last_load_failed: source.last_load.is_some_and(|load| !load.succeeded),
            connection_fault: source.connection_fault,
        },
    })
}

/// The sums over all replicas. Their keys are at `/api/refused`.
pub async fn fleet(admin: State) -> Result<Json<Arc<Report>>, Error> {
    Ok(Json(admin.fleet.sum().await?.report))
}
