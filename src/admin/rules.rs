//! The rules in force, a page at a time, and how they treat a call.

use std::sync::Arc;

use axum::{Extension, Json, http::Uri};
use serde::Serialize;

use super::{
    busiest::calls_of,
    guard::Access,
    request::{Error, Parameters},
    state::State,
};
use crate::{
    background::giving_way,
    call::Call,
    limiter,
    mask::Fingerprint,
    rules::{Explanation, LevelView, Rule, RuleView},
    sources,
    telemetry::CallCounts,
};

const PAGE: usize = 100;
const MAX_PAGE: usize = 1_000;
const MAX_WORDS: usize = 16;
/// Finding a descriptor's nearest miss can take a pass over all the rules.
const MAX_EXPLAINED: usize = 64;

#[derive(Serialize)]
pub struct Page {
    loading: sources::Status,
    /// The first domains, for a form to suggest.
    domains: Vec<Arc<str>>,
    /// How many rules the search finds, on all pages.
    found: usize,
    rules: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    domain: Arc<str>,
    levels: Vec<LevelView>,
    #[serde(flatten)]
    rule: RuleView,
    calls: CallCounts,
}

pub async fn list(admin: State, uri: Uri) -> Result<Json<Page>, Error> {
    let parameters = Parameters::read(&uri, &["search", "domain", "path", "offset", "limit"])?;
    let search = parameters.optional("search")?.unwrap_or_default();
    // Whoever has a secret finds its rule, but a part of one finds nothing.
    let (masked, search) = (Fingerprint::of(search.as_bytes()).to_string(), search.to_lowercase());
    let offset = parameters.number("offset", 0..=usize::MAX, 0)?;
    let limit = parameters.number("limit", 1..=MAX_PAGE, PAGE)?;

    let snapshot = admin.telemetry.snapshot();
    let rules = snapshot.rules.as_deref();
    let words: Vec<_> = search.split_whitespace().collect();
    if words.len() > MAX_WORDS {
        return Err(Error::bad_request(format!("search has more than {MAX_WORDS} words")));
    }
    let all = rules.iter().flat_map(|rules| rules.all());
    let (domain, path) = (parameters.optional("domain")?, parameters.optional("path")?);
    let is_named =
        |rule: &&Rule| domain.is_none_or(|it| *rule.domain == *it) && path.is_none_or(|it| rule.path_text() == it);
    let found: Vec<_> = giving_way(all).filter(is_named).filter(|rule| mentions(rule, &words, &masked)).collect();
    let row = |&rule: &&Rule| Row {
        domain: rule.domain.clone(),
        levels: rules.map(|rules| rules.levels(rule)).unwrap_or_default(),
        rule: rule.into(),
        calls: calls_of(&snapshot.by_rule, rule.id),
    };
    Ok(Json(Page {
        loading: admin.sources.status(),
        domains: rules.iter().flat_map(|rules| rules.domains()).take(PAGE).map(|it| it.name().clone()).collect(),
        found: found.len(),
        rules: found.iter().skip(offset).take(limit).map(row).collect(),
    }))
}

/// Whether each of the lower-case words is in the rule's domain, its path or the name of one of its limits,
/// or else its path has the mask.
fn mentions(rule: &Rule, words: &[&str], mask: &str) -> bool {
    words.is_empty() || {
        let names: Vec<_> = rule.limits.iter().filter_map(|limit| limit.name.as_deref()).collect();
        let text = format!("{} {} {}", rule.domain, rule.path_text(), names.join(" ")).to_lowercase();
        words.iter().all(|word| text.contains(word)) || text.contains(mask)
    }
}

pub async fn explain(admin: State, access: Extension<Access>, uri: Uri) -> Result<Json<Explanation>, Error> {
    let parameters = Parameters::read(&uri, &["domain", "descriptor"])?;
    let call = Call { domain: parameters.domain()?, descriptors: parameters.descriptors()?, hits_addend: 0 };
    if call.descriptors.len() > MAX_EXPLAINED {
        return Err(Error::bad_request(format!("at most {MAX_EXPLAINED} descriptors are explained at once")));
    }
    let shared = admin.limiter.global();
    let rules = shared.rules().ok_or(limiter::Error::NoRules)?;
    let mut explanation = limiter::explain(&call, &rules, shared.options(), shared.keys()).await?;
    if *access != Access::Closed {
        admin.limiter.explain_adjustments(&call, &rules, &mut explanation)?;
    }
    Ok(Json(explanation))
}
