//! What the handlers share.

use std::{sync::Arc, time::Instant};

use super::{busiest::Baseline, fleet::Fleet};
use crate::{limiter::Limiter, sources::Sources, telemetry::Telemetry};

pub struct Admin {
    pub limiter: Limiter,
    pub telemetry: Arc<Telemetry>,
    pub sources: Arc<Sources>,
    pub started: Instant,
    pub fleet: Fleet,
    pub baseline: Baseline,
}

pub type State = axum::extract::State<Arc<Admin>>;
