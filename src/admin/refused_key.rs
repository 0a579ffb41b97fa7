//! A refused descriptor, as the API shows it and as replicas report it to each other.

use serde::{Deserialize, Serialize};

use crate::telemetry;

/// A [`telemetry::RefusedKey`], as text.
#[derive(Clone, Serialize, Deserialize)]
pub struct RefusedKey {
    pub domain: String,
    pub descriptor: String,
    /// As `/api/counter` takes it.
    pub r#override: Option<String>,
    pub rule: Option<String>,
    pub truncated: bool,
    pub refusals: u64,
    pub seconds_ago: u64,
}

impl From<&telemetry::RefusedKey> for RefusedKey {
    fn from(key: &telemetry::RefusedKey) -> Self {
        Self {
            domain: String::from_utf8_lossy(&key.domain).into_owned(),
            descriptor: key.descriptor.to_string(),
            r#override: key.descriptor.limit.map(|limit| limit.to_string()),
            rule: key.rule.clone(),
            truncated: key.truncated,
            refusals: key.refusals,
            seconds_ago: key.seen.map_or(0, |seen| seen.elapsed().as_secs()),
        }
    }
}
