//! Exporting and importing, a part at a time. The command line makes a file of the parts, and reads them back from it.

use axum::{
    Extension, Json,
    extract::rejection::JsonRejection,
    http::{StatusCode, Uri},
};
use serde::{Deserialize, Serialize};

use super::{
    counters::{cursor_text, read_cursor},
    guard::Access,
    request::{Error, Parameters},
    state::State,
};
use crate::{
    limiter::{Adjustment, PortableCounter},
    store::Cursor,
};

/// A page of adjustments ends with the segment that brings it to so many.
const PAGE: usize = 500;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Part {
    pub adjustments: Vec<Adjustment>,
    pub counters: Vec<PortableCounter>,
    /// Where an export goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// How many of each. An import answers with those that it has changed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub adjustments: usize,
    pub counters: usize,
}

/// The adjustments come first, with a segment's number for a cursor.
pub(super) async fn export(admin: State, access: Extension<Access>, uri: Uri) -> Result<Json<Part>, Error> {
    if *access != Access::Granted {
        return Err(Error::new(
            StatusCode::FORBIDDEN,
            "an export has callers' values unmasked, so it needs ADMIN_TOKEN",
        ));
    }
    let (parameters, mut part) = (Parameters::read(&uri, &["cursor"])?, Part::default());
    let Ok(first) = parameters.optional("cursor")?.unwrap_or("0").parse::<u16>() else {
        let (counters, next) = admin.limiter.export_counters(read_cursor(&parameters)?).await?;
        return Ok(Json(Part { counters, next: next.map(cursor_text), ..part }));
    };
    let mut segment = usize::from(first);
    while part.adjustments.len() < PAGE {
        let Some(adjustments) = admin.limiter.export_adjustments(segment)? else {
            return Ok(Json(Part { next: Some(cursor_text(Cursor::default())), ..part }));
        };
        part.adjustments.extend(adjustments);
        segment += 1;
    }
    Ok(Json(Part { next: Some(segment.to_string()), ..part }))
}

/// axum refuses a body over 2 MiB.
pub(super) async fn import(admin: State, body: Result<Json<Part>, JsonRejection>) -> Result<Json<Counts>, Error> {
    let Json(part) = body.map_err(|rejection| Error::new(rejection.status(), rejection.body_text()))?;
    let (counters, adjustments) = admin.limiter.import(&part.counters, part.adjustments).await?;
    if counters + adjustments > 0 {
        tracing::info!(counters, adjustments, "an import through the admin port has changed the store");
    }
    Ok(Json(Counts { adjustments, counters }))
}
