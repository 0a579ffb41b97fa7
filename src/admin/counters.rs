//! Reading, listing and resetting counters. The command line reads the same types back.

use std::{
    cmp::Reverse,
    time::{Duration, Instant},
};

use axum::{Json, http::Uri};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    request::{Error, Parameters},
    state::State,
};
use crate::{
    call::{Descriptor, Entry},
    limiter::{CounterState, Ended, Filter, KeyReset, MAX_SCAN},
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
    pub name: Option<String>,
    pub used: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<u64>,
    pub remaining: Option<u64>,
    /// Rounded up.
    pub reset_seconds: Option<u64>,
    #[serde(default)]
    pub in_penalty: bool,
    /// Only for a window that has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// Keeps the counters that have used most, each once, and puts the greatest first.
pub fn keep_top(counters: &mut Vec<Counter>, top: usize) {
    counters.sort_unstable_by(|a, b| (&a.key, b.used).cmp(&(&b.key, a.used)));
    counters.dedup_by(|a, b| a.key == b.key);
    counters.sort_by_key(|counter| Reverse(counter.used));
    counters.truncate(top);
}

impl Counter {
    pub fn is_unused(&self) -> bool {
        self.used == Some(0) && self.held.unwrap_or(0) == 0 && !self.in_penalty
    }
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
            name: state.name,
            used: state.used,
            held: state.held,
            in_penalty: state.penalty.is_some(),
            remaining: state.remaining,
            reset_seconds: state.reset.map(|reset| reset.as_secs() + u64::from(reset.subsec_nanos() > 0)),
            window: state.window.map(|(start, end)| Window { start, end }),
        }
    }
}

fn entry_text(entry: Entry) -> String {
    Descriptor { entries: vec![entry], ..Descriptor::default() }.to_string()
}

fn answer(admin: &State, states: Vec<impl Into<Counter>>, next: Option<Cursor>) -> Json<Counters> {
    Json(Counters {
        shared: admin.limiter.global().is_remote(),
        counters: states.into_iter().map(Into::into).collect(),
        next: next.map(cursor_text),
        still_spent: Vec::new(),
    })
}

pub(super) async fn get(admin: State, uri: Uri) -> Result<Json<Counters>, Error> {
    let parameters = Parameters::read(&uri, &["domain", "descriptor", "override", "name", "window"])?;
    let (domain, descriptor) = (parameters.domain()?, parameters.descriptor()?);
    let mut states = match read_window(&parameters)? {
        None => admin.limiter.counters(&domain, &descriptor).await?,
        Some(ended) => admin.limiter.ended(&domain, &descriptor, ended).await?,
    };
    if let Some(name) = parameters.optional("name")? {
        states.retain(|state| state.name.as_deref() == Some(name));
    }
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
///
/// With `top`, it has the greatest of all that it had time for, and the client merges those of all pages.
pub(super) async fn list(admin: State, uri: Uri) -> Result<Json<Counters>, Error> {
    let parameters = Parameters::read(&uri, &["domain", "contains", "name", "window", "cursor", "limit", "top"])?;
    let filter = Filter::new(parameters.optional("domain")?, parameters.optional("contains")?.unwrap_or_default());
    let (filter, ended) = (filter.named(parameters.optional("name")?), read_window(&parameters)?);
    let limit = parameters.number("limit", 1..=MAX_PAGE, PAGE)?;
    let top = Some(parameters.number("top", 1..=MAX_PAGE, 0)?).filter(|top| *top > 0);
    if top.is_some() && parameters.optional("limit")?.is_some() {
        return Err(Error::bad_request("give either top or limit"));
    }
    let mut next = Some(read_cursor(&parameters)?);

    let (mut found, mut scanned, began) = (Vec::<Counter>::new(), 0, Instant::now());
    while let Some(cursor) = next
        && (top.is_some() || found.len() < limit)
        && (scanned == 0 || began.elapsed() < SCAN_FOR)
    {
        // As many keys as should fill the page, going by the share that has matched so far.
        let filling = || ((limit - found.len()) * (scanned + 1) / (found.len() + 1)).min(MAX_SCAN);
        let count = if top.is_some() { MAX_SCAN } else { filling() };
        let page = match ended {
            None => admin.limiter.list(&filter, cursor, count).await?,
            Some(ended) => admin.limiter.list_ended(&filter, ended, cursor, count).await?,
        };
        let least = top.and_then(|top| found.get(top - 1)).and_then(|last| last.used);
        found.extend(page.counters.into_iter().filter(|it| least.is_none() || it.used > least).map(Counter::from));
        top.inspect(|top| keep_top(&mut found, *top));
        (scanned, next) = (scanned + count, page.next);
        // The embedded store never waits.
        tokio::task::yield_now().await;
    }
    Ok(answer(&admin, found, next))
}

fn read_window(parameters: &Parameters) -> Result<Option<Ended>, Error> {
    let read = |text: &str| match text {
        "previous" => Ok(Ended::Previous),
        _ => text.parse().map(Ended::On).map_err(|_| format!("window is {text:?}, not previous or a day: 2027-01-31")),
    };
    parameters.optional("window")?.map(read).transpose().map_err(Error::bad_request)
}

pub(super) fn cursor_text(Cursor { node, position }: Cursor) -> String {
    format!("{node}-{position}")
}

pub(super) fn read_cursor(parameters: &Parameters) -> Result<Cursor, Error> {
    let Some(text) = parameters.optional("cursor")? else { return Ok(Cursor::default()) };
    let read =
        |(node, position): (&str, &str)| Some(Cursor { node: node.parse().ok()?, position: position.parse().ok()? });
    let cursor = text.split_once('-').and_then(read);
    cursor.ok_or_else(|| Error::bad_request(format!("the cursor {text:?} is not one that a page gave")))
}
