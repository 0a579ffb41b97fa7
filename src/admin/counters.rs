//! Reading, listing and resetting counters. The command line reads the same types back.

use std::time::{Duration, Instant};

use axum::{Json, http::Uri};
use serde::{Deserialize, Serialize};

use super::{
    request::{Error, Parameters},
    state::State,
};
use crate::{call::Descriptor, limiter::CounterState, rules::LimitView, store::Cursor};

pub const PAGE: usize = 100;
pub const MAX_PAGE: usize = 1_000;
/// The most keys asked of the store at once, which keeps Redis's pause short.
const MAX_SCAN: usize = 1_000;
/// A page that finds little ends after this long, with a cursor to go on from.
const SCAN_FOR: Duration = Duration::from_millis(500);

#[derive(Debug, Serialize, Deserialize)]
pub struct Counters {
    /// The counters are in Redis. Otherwise they are this replica's alone.
    pub shared: bool,
    pub counters: Vec<Counter>,
    /// Where a list goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// A [`CounterState`], whose fields say when each is absent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Counter {
    pub domain: String,
    pub descriptor: String,
    pub key: String,
    pub limit: Option<LimitView>,
    pub used: Option<u64>,
    pub remaining: Option<u64>,
    /// Rounded up.
    pub reset_seconds: Option<u64>,
}

impl From<CounterState> for Counter {
    fn from(state: CounterState) -> Self {
        Self {
            domain: String::from_utf8_lossy(&state.domain).into_owned(),
            descriptor: state.descriptor.to_string(),
            key: String::from_utf8_lossy(&state.key).into_owned(),
            limit: state.limit.as_ref().map(LimitView::from),
            used: state.used,
            remaining: state.remaining,
            reset_seconds: state.reset.map(|reset| reset.as_secs() + u64::from(reset.subsec_nanos() > 0)),
        }
    }
}

fn answer(admin: &State, states: Vec<CounterState>, next: Option<Cursor>) -> Json<Counters> {
    Json(Counters {
        shared: admin.limiter.global().is_remote(),
        counters: states.into_iter().map(Counter::from).collect(),
        next: next.map(|Cursor { node, position }| format!("{node}-{position}")),
    })
}

pub(super) async fn get(admin: State, uri: Uri) -> Result<Json<Counters>, Error> {
    let parameters = Parameters::read(&uri, &["domain", "descriptor"])?;
    let states = admin.limiter.counters(&parameters.domain()?, &parameters.descriptor()?).await?;
    Ok(answer(&admin, states, None))
}

/// Answers with the counters as they were.
pub(super) async fn reset(admin: State, uri: Uri) -> Result<Json<Counters>, Error> {
    let parameters = Parameters::read(&uri, &["domain", "descriptor", "key"])?;
    let states = match parameters.optional("key")? {
        None => admin.limiter.reset(&parameters.domain()?, &parameters.descriptor()?).await?,
        Some(_) if parameters.optional("domain")?.or(parameters.optional("descriptor")?).is_some() => {
            return Err(Error::bad_request("give either a key, or a domain and a descriptor"));
        }
        Some(key) => admin.limiter.reset_key(&key.to_owned().into()).await?,
    };
    for state in &states {
        tracing::warn!(key = %state.key.escape_ascii(), used = state.used, "a counter was reset through the admin port");
    }
    Ok(answer(&admin, states, None))
}

/// A page has about `limit` counters: the store's cursor cannot point into the middle of what one scan returned.
pub(super) async fn list(admin: State, uri: Uri) -> Result<Json<Counters>, Error> {
    let parameters = Parameters::read(&uri, &["domain", "contains", "cursor", "limit"])?;
    let domain = parameters.optional("domain")?.map(str::as_bytes);
    let contains = parameters.optional("contains")?;
    let limit = parameters.number("limit", 1..=MAX_PAGE, PAGE)?;
    let mut next = Some(parameters.optional("cursor")?.map_or(Ok(Cursor::default()), read_cursor)?);

    let (mut found, mut scanned, began) = (Vec::new(), 0, Instant::now());
    while let Some(cursor) = next
        && found.len() < limit
        && (scanned == 0 || began.elapsed() < SCAN_FOR)
    {
        // As many keys as should fill the page, going by the share that has matched so far.
        let count = ((limit - found.len()) * (scanned + 1) / (found.len() + 1)).min(MAX_SCAN);
        let page = admin.limiter.list(domain, cursor, count).await?;
        let wanted = |state: &CounterState| contains.is_none_or(|text| mentions(&state.descriptor, text));
        found.extend(page.counters.into_iter().filter(wanted));
        (scanned, next) = (scanned + count, page.next);
        // The embedded store never waits.
        tokio::task::yield_now().await;
    }
    Ok(answer(&admin, found, next))
}

/// The text may be as a caller sent it, or as it is printed, with `%XX`.
fn mentions(descriptor: &Descriptor, text: &str) -> bool {
    let printed = descriptor.to_string();
    printed.contains(text) || percent_encoding::percent_decode_str(&printed).decode_utf8_lossy().contains(text)
}

fn read_cursor(text: &str) -> Result<Cursor, Error> {
    let read =
        |(node, position): (&str, &str)| Some(Cursor { node: node.parse().ok()?, position: position.parse().ok()? });
    let cursor = text.split_once('-').and_then(read);
    cursor.ok_or_else(|| Error::bad_request(format!("the cursor {text:?} is not one that a page gave")))
}
