//! Reading, listing and resetting counters. The command line reads the same types back.

use std::time::{Duration, Instant};

use axum::{Json, http::Uri};
use serde::{Deserialize, Serialize};

use super::{
    request::{Error, Parameters},
    state::State,
};
use crate::{
    call::{Descriptor, Entry},
    limiter::{CounterState, Filter, KeyReset, MAX_SCAN},
    rules::LimitView,
    store::Cursor,
};

pub const PAGE: usize = 100;
pub const MAX_PAGE: usize = 1_000;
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
    /// After a reset by key: the descriptor's other counters that have nothing left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub still_spent: Vec<Counter>,
}

/// A [`CounterState`], whose fields say when each is absent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Counter {
    pub domain: String,
    pub descriptor: String,
    pub key: String,
    #[serde(default)]
    pub shared_by: Vec<String>,
    pub rule: Option<String>,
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
            key: state.key,
            shared_by: state.shared_by.into_iter().map(entry_text).collect(),
            rule: state.rule,
            limit: state.limit.as_ref().map(LimitView::from),
            used: state.used,
            remaining: state.remaining,
            reset_seconds: state.reset.map(|reset| reset.as_secs() + u64::from(reset.subsec_nanos() > 0)),
        }
    }
}

fn entry_text(entry: Entry) -> String {
    Descriptor { entries: vec![entry], ..Descriptor::default() }.to_string()
}

fn answer(admin: &State, states: Vec<CounterState>, next: Option<Cursor>) -> Json<Counters> {
    Json(Counters {
        shared: admin.limiter.global().is_remote(),
        counters: states.into_iter().map(Counter::from).collect(),
        next: next.map(|Cursor { node, position }| format!("{node}-{position}")),
        still_spent: Vec::new(),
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
    let (states, still_spent) = match parameters.optional("key")? {
        None => (admin.limiter.reset(&parameters.domain()?, &parameters.descriptor()?).await?, Vec::new()),
        Some(_) if parameters.optional("domain")?.or(parameters.optional("descriptor")?).is_some() => {
            return Err(Error::bad_request("give either a key, or a domain and a descriptor"));
        }
        Some(key) => match admin.limiter.reset_key(key).await? {
            Some(KeyReset { before, still_spent }) => (vec![before], still_spent),
            None => Default::default(),
        },
    };
    for state in &states {
        tracing::warn!(key = %state.key, used = state.used, "a counter was reset through the admin port");
    }
    let Json(answer) = answer(&admin, states, None);
    Ok(Json(Counters { still_spent: still_spent.into_iter().map(Counter::from).collect(), ..answer }))
}

/// A page has about `limit` counters: the store's cursor cannot point into the middle of what one scan returned.
pub(super) async fn list(admin: State, uri: Uri) -> Result<Json<Counters>, Error> {
    let parameters = Parameters::read(&uri, &["domain", "contains", "cursor", "limit"])?;
    let filter = Filter::new(parameters.optional("domain")?, parameters.optional("contains")?.unwrap_or_default());
    let limit = parameters.number("limit", 1..=MAX_PAGE, PAGE)?;
    let mut next = Some(parameters.optional("cursor")?.map_or(Ok(Cursor::default()), read_cursor)?);

    let (mut found, mut scanned, began) = (Vec::new(), 0, Instant::now());
    while let Some(cursor) = next
        && found.len() < limit
        && (scanned == 0 || began.elapsed() < SCAN_FOR)
    {
        // As many keys as should fill the page, going by the share that has matched so far.
        let count = ((limit - found.len()) * (scanned + 1) / (found.len() + 1)).min(MAX_SCAN);
        let page = admin.limiter.list(&filter, cursor, count).await?;
        found.extend(page.counters);
        (scanned, next) = (scanned + count, page.next);
        // The embedded store never waits.
        tokio::task::yield_now().await;
    }
    Ok(answer(&admin, found, next))
}

fn read_cursor(text: &str) -> Result<Cursor, Error> {
    let read =
        |(node, position): (&str, &str)| Some(Cursor { node: node.parse().ok()?, position: position.parse().ok()? });
    let cursor = text.split_once('-').and_then(read);
    cursor.ok_or_else(|| Error::bad_request(format!("the cursor {text:?} is not one that a page gave")))
}
