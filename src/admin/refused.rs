//! The descriptors that are refused most, with a search.

use axum::{Json, http::Uri};
use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::{
    refused_key::RefusedKey,
    request::{Error, Parameters},
    state::State,
};
use crate::mask::Fingerprint;

const PAGE: usize = 50;
const MAX_PAGE: usize = 1_000;

#[derive(Serialize)]
pub struct MostRefused {
    /// The worst first.
    keys: Vec<RefusedKey>,
    /// How many the search finds, also beyond the limit.
    found: usize,
}

pub async fn list(admin: State, uri: Uri) -> Result<Json<MostRefused>, Error> {
    let parameters = Parameters::read(&uri, &["scope", "contains", "limit"])?;
    let mut keys: Vec<_> = match parameters.optional("scope")? {
        None | Some("replica") => admin.telemetry.most_refused().iter().map(RefusedKey::from).collect(),
        Some("fleet") => admin.fleet.sum().await?.keys.to_vec(),
        Some(other) => return Err(Error::bad_request(format!("scope is {other:?}, not replica or fleet"))),
    };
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
