//! The descriptors that are refused most, with a search.

use axum::{Json, http::Uri};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::{
    request::{Error, Parameters},
    state::State,
};
use crate::{mask::Fingerprint, telemetry};

const PAGE: usize = 50;
const MAX_PAGE: usize = 1_000;

#[derive(Serialize)]
pub struct MostRefused {
    /// The worst first.
    keys: Vec<RefusedKey>,
    /// How many the search finds, also beyond the limit.
    found: usize,
}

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

pub async fn list(admin: State, uri: Uri) -> Result<Json<MostRefused>, Error> {
    let parameters = Parameters::read(&uri, &["contains", "limit"])?;
    let mut keys: Vec<_> = admin.telemetry.most_refused().iter().map(RefusedKey::from).collect();
    if let Some(text) = parameters.optional("contains")? {
        let folded = |text: &str| percent_decode_str(text).decode_utf8_lossy().to_lowercase();
        // Whoever has a secret finds it by its mask.
        let sought = [folded(text), Fingerprint::of(text.as_bytes()).to_string()];
        keys.retain(|key| {
            let shown = folded(&key.descriptor);
            sought.iter().any(|text| shown.contains(text))
        });
    }
    let found = keys.len();
    keys.truncate(parameters.number("limit", 1..=MAX_PAGE, PAGE)?);
    Ok(Json(MostRefused { keys, found }))
}
