//! What operators can see of the rules' loading.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::config::{Config, Origin};
use crate::rules::Problems;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    /// The path, or the control plane's address.
    pub source: String,
    pub overlay: Option<String>,
    /// When the rules in force were loaded. `None` until there are some.
    pub in_force_since: Option<Timestamp>,
    /// Of the rules in force.
    pub domains: usize,
    pub rules: usize,
    pub last_load: Option<Load>,
    pub loads_succeeded: u64,
    pub loads_failed: u64,
    /// Why there is no stream to the control plane.
    pub connection_fault: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Load {
    pub at: Timestamp,
    pub succeeded: bool,
    /// Its mistakes and warnings.
    #[serde(flatten)]
    pub problems: Arc<Problems>,
}

impl Status {
    pub(super) fn new(config: &Config) -> Self {
        let source = match &config.origin {
            Origin::Files(path) => path.display().to_string(),
            Origin::Xds(xds) => format!("xDS server {}", xds.url),
        };
        Self { source, overlay: config.overlay.as_ref().map(|path| path.display().to_string()), ..Self::default() }
    }
}
