//! Making, listing and ending overrides, credits and blocks. The command line reads the same types back.

use std::{
    str::FromStr,
    time::{Duration, Instant},
};

use axum::{Json, http::Uri};
use jiff::{Span, SpanRelativeTo, Timestamp, civil, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{
    counters::{MAX_PAGE, PAGE},
    request::{Error, Parameters},
    state::State,
};
use crate::{
    call::Descriptor,
    limiter::{self, AdjustError, Adjustment, Adjustments, Change, Id, Size, Target},
    mask::Fingerprint,
};

pub const KINDS: [&str; 3] = ["override", "credit", "block"];
/// A page that finds little ends after this long, with a cursor to go on from.
const SEARCH_FOR: Duration = Duration::from_millis(200);

#[derive(Debug, Serialize, Deserialize)]
pub struct Listed {
    /// They are in Redis. Otherwise they are this replica's alone.
    pub shared: bool,
    pub adjustments: Vec<View>,
    /// Where a list goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// An adjustment without its counter's key, which may hold a secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct View {
    pub id: String,
    pub kind: String,
    pub domain: String,
    pub descriptor: String,
    /// The change in words.
    pub text: String,
    pub limit: Option<String>,
    pub to: Option<u64>,
    pub times: Option<f64>,
    pub amount: Option<u64>,
    pub made: Timestamp,
    pub until: Option<Timestamp>,
    pub reason: String,
}

impl From<(Id, Adjustment)> for View {
    fn from((id, adjustment): (Id, Adjustment)) -> Self {
        let descriptor = adjustment.shown_descriptor();
        let Adjustment { change, domain, made, until, reason, .. } = adjustment;
        let (id, kind, text) = (id.to_string(), change.kind().to_owned(), change.to_string());
        let (limit, to, times, amount) = match change {
            Change::Override { limit, size: Size::To(to), .. } => (Some(limit), Some(to), None, None),
            Change::Override { limit, size: Size::Times(times), .. } => (Some(limit), None, Some(times), None),
            Change::Credit { limit, amount, .. } => (Some(limit), None, None, Some(amount)),
            Change::Block => (None, None, None, None),
        };
        Self { id, kind, domain, descriptor, text, limit, to, times, amount, made, until, reason }
    }
}

impl From<AdjustError> for Error {
    fn from(error: AdjustError) -> Self {
        match error {
            AdjustError::Invalid(cause) => Self::bad_request(cause),
            AdjustError::Limiter(error) => error.into(),
        }
    }
}

type Answer = Result<Json<Listed>, Error>;

/// A page has about `limit` of them, since it ends where a segment does.
pub(super) async fn list(admin: State, uri: Uri) -> Answer {
    let parameters = Parameters::read(&uri, &["domain", "kind", "contains", "cursor", "limit"])?;
    let (domain, kind) = (parameters.optional("domain")?, parameters.optional("kind")?);
    if let Some(kind) = kind.filter(|kind| !KINDS.contains(kind)) {
        return Err(Error::bad_request(format!("kind is {kind:?}, not one of {}", KINDS.join(", "))));
    }
    let text = parameters.optional("contains")?.unwrap_or_default();
    // Whoever has a secret finds its adjustments.
    let mask = Fingerprint::of(text.as_bytes()).to_string();
    let is_wanted = |(_, it): &(Id, Adjustment)| {
        domain.is_none_or(|domain| it.domain == domain)
            && kind.is_none_or(|kind| it.change.kind() == kind)
            && (it.descriptor.contains(text) || it.descriptor.contains(&mask) || it.reason.contains(text))
    };
    let limit = parameters.number("limit", 1..=MAX_PAGE, PAGE)?;
    let mut next = parameters.number("cursor", 0..=Adjustments::SEGMENTS, 0)?;
    let (mut found, began) = (Vec::new(), Instant::now());
    for segment in admin.limiter.adjustments(next) {
        found.extend(segment.into_iter().filter(is_wanted));
        next += 1;
        if found.len() >= limit || began.elapsed() > SEARCH_FOR {
            break;
        }
    }
    found.sort_by_key(|(_, it)| std::cmp::Reverse(it.made));
    Ok(answer(&admin, found, (next < Adjustments::SEGMENTS).then(|| next.to_string())))
}

pub(super) async fn set_override(admin: State, uri: Uri) -> Answer {
    let known = ["domain", "descriptor", "name", "to", "times", "for", "until", "forever", "reason"];
    let parameters = Parameters::read(&uri, &known)?;
    let size = match (value(&parameters, "to", "a whole number")?, value(&parameters, "times", "a number")?) {
        (Some(rate), None) => Size::To(rate),
        (None, Some(factor)) => Size::Times(factor),
        _ => return Err(Error::bad_request("give either to or times")),
    };
    let (until, descriptor) = (end(&parameters, admin.limiter.time())?, parameters.descriptor()?);
    let new = admin.limiter.new_override(target(&parameters, &descriptor)?, size).await?;
    make(&admin, &parameters, Adjustment { until, ..new }).await
}

pub(super) async fn credit(admin: State, uri: Uri) -> Answer {
    let parameters = Parameters::read(&uri, &["domain", "descriptor", "name", "amount", "reason"])?;
    let amount = value(&parameters, "amount", "a whole number")?;
    let (amount, descriptor) =
        (amount.ok_or_else(|| Error::bad_request("amount is missing"))?, parameters.descriptor()?);
    make(&admin, &parameters, admin.limiter.new_credit(target(&parameters, &descriptor)?, amount).await?).await
}

pub(super) async fn block(admin: State, uri: Uri) -> Answer {
    let parameters = Parameters::read(&uri, &["domain", "descriptor", "for", "until", "forever", "reason"])?;
    // Only the rules can say which values are sensitive.
    admin.limiter.global().rules().ok_or(limiter::Error::NoRules)?;
    let new = admin.limiter.new_block(parameters.required("domain")?, &parameters.descriptor()?);
    make(&admin, &parameters, Adjustment { until: end(&parameters, admin.limiter.time())?, ..new }).await
}

pub(super) async fn delete_override(admin: State, uri: Uri) -> Answer {
    let parameters = Parameters::read(&uri, &["domain", "descriptor", "name", "reason"])?;
    let ids = admin.limiter.override_ids(target(&parameters, &parameters.descriptor()?)?).await?;
    end_all(&admin, &parameters, ids).await
}

pub(super) async fn unblock(admin: State, uri: Uri) -> Answer {
    let parameters = Parameters::read(&uri, &["domain", "descriptor", "reason"])?;
    let block = admin.limiter.new_block(parameters.required("domain")?, &parameters.descriptor()?);
    end_all(&admin, &parameters, vec![block.id().map_err(Error::bad_request)?]).await
}

pub(super) async fn delete(admin: State, uri: Uri) -> Answer {
    let parameters = Parameters::read(&uri, &["id", "reason"])?;
    let text = parameters.required("id")?;
    let id = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
    let id = id.ok_or_else(|| Error::bad_request(format!("the id {text:?} is not one that a list gave")))?;
    end_all(&admin, &parameters, vec![Id(id)]).await
}

async fn make(admin: &State, parameters: &Parameters, new: Adjustment) -> Answer {
    let reason = parameters.optional("reason")?.unwrap_or_default();
    let new = Adjustment { reason: reason.to_owned(), ..new };
    // A credit is logged as it was given, and answered as the window's sum.
    let (id, in_force) = admin.limiter.adjust(new.clone()).await?;
    log("made", id, &new, reason);
    Ok(answer(admin, vec![(id, in_force)], None))
}

/// Answers with those that there were.
async fn end_all(admin: &State, parameters: &Parameters, ids: Vec<Id>) -> Answer {
    let (reason, mut ended) = (parameters.optional("reason")?.unwrap_or_default(), Vec::new());
    for id in ids {
        if let Some(adjustment) = admin.limiter.end_adjustment(id).await? {
            log("ended", id, &adjustment, reason);
            ended.push((id, adjustment));
        }
    }
    Ok(answer(admin, ended, None))
}

fn log(verb: &str, id: Id, adjustment: &Adjustment, reason: &str) {
    let (Adjustment { change, domain, until, .. }, descriptor) = (adjustment, adjustment.shown_descriptor());
    let until = until.map_or("forever".into(), |until| format!("{until:.0}"));
    let (article, kind) = (if matches!(change, Change::Override { .. }) { "an" } else { "a" }, change.kind());
    let change = change.to_string();
    tracing::warn!(%id, domain, descriptor, change, until, reason, "{article} {kind} was {verb} through the admin port");
}

fn answer(admin: &State, adjustments: Vec<(Id, Adjustment)>, next: Option<String>) -> Json<Listed> {
    let adjustments = adjustments.into_iter().map(View::from).collect();
    Json(Listed { shared: admin.limiter.global().is_remote(), adjustments, next })
}

fn target<'a>(parameters: &'a Parameters, descriptor: &'a Descriptor) -> Result<Target<'a>, Error> {
    Ok(Target { domain: parameters.required("domain")?, descriptor, name: parameters.optional("name")? })
}

fn value<T: FromStr>(parameters: &Parameters, name: &str, expected: &str) -> Result<Option<T>, Error> {
    let read =
        |text: &str| text.trim().parse().map_err(|_| Error::bad_request(format!("{name} is {text:?}, not {expected}")));
    parameters.optional(name)?.map(read).transpose()
}

/// `None` is for ever.
fn end(parameters: &Parameters, now: Timestamp) -> Result<Option<Timestamp>, Error> {
    let forever = value(parameters, "forever", "true or false")?.unwrap_or(false);
    let end = match (parameters.optional("for")?, parameters.optional("until")?, forever) {
        (None, None, true) => return Ok(None),
        (Some(text), None, false) => {
            let time = text.trim().parse::<Span>().and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()));
            let end = time.and_then(|time| now.checked_add(time));
            end.map_err(|_| format!("for is {text:?}, not a time such as 90s, 15m, 1h, 30d or 2w"))
        }
        (None, Some(text), false) => moment(text.trim()).ok_or_else(|| {
            format!("until is {text:?}, not a day such as 2027-01-08 or a time such as 2027-01-08T17:00Z")
        }),
        _ => Err("give one of for, until and forever".into()),
    };
    end.map(Some).map_err(Error::bad_request)
}

/// Without an offset it is in UTC, and a day means its start.
fn moment(text: &str) -> Option<Timestamp> {
    text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok())
}
