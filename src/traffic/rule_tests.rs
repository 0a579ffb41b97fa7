//! Runs a rule test's calls, and says how the first wrong answer came about.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{mapping::End, replay::Replay};
use crate::{
    call::Call,
    limit::Keyword,
    limiter::{Answer, Reading},
    mask,
    rules::{
        LimitView, Rule,
        test_file::{Expected, Step, Test},
    },
};

#[derive(Debug, Serialize)]
pub struct Failure {
    /// The step's.
    pub line: u32,
    /// Which of the step's calls, from 1, and how many it has.
    pub call: u64,
    pub calls: u64,
    pub time: Timestamp,
    pub descriptors: Vec<String>,
    pub expected: String,
    pub found: String,
    /// The limits that decided, each with its rule, or why there was none.
    pub because: Vec<String>,
}

/// `replay` must have counted nothing yet.
pub async fn run(test: &Test, domain: &str, mut replay: Replay) -> Result<Option<Failure>> {
    for step in &test.steps {
        let descriptors = step.descriptors.clone();
        let call = Call { domain: domain.to_owned().into(), descriptors, hits_addend: step.hits };
        for nth in 1..=step.times {
            let time = step.start + (nth - 1) * step.every;
            let answer = replay.request(time, &call, End { duration: Some(step.lasts), usage: step.usage }).await?;
            if let Some((expected, found)) = difference(step, &answer, nth == step.times) {
                return Ok(Some(Failure {
                    line: step.line,
                    call: nth,
                    calls: step.times,
                    time: Timestamp::from_microsecond(time as i64)?,
                    descriptors: call.descriptors.iter().map(|it| mask::descriptor(it).to_string()).collect(),
                    expected,
                    found,
                    because: because(&call, &answer),
                }));
            }
        }
    }
    Ok(None)
}

/// What was expected, and what was found in its place.
fn difference(step: &Step, answer: &Answer, is_last: bool) -> Option<(String, String)> {
    let verdict = verdict(answer);
    // A call that matches nothing is not taken for `allowed`, or a mistyped key would pass every such test.
    if verdict != step.expected && (step.expected, verdict) != (Expected::Allowed, Expected::Shadowed) {
        return Some((step.expected.word().into(), verdict.word().into()));
    }
    if let Some(by) = &step.by {
        let is_named = |(rule, reading): (Option<&Rule>, &Reading)| {
            reading.limit.name.as_deref() == Some(by) || rule.is_some_and(|rule| rule.path_text() == *by)
        };
        if !refusing(answer).any(is_named) {
            return Some((format!("{} by {by}", verdict.word()), format!("{} by another limit", verdict.word())));
        }
    }
    let (expected, found) = (step.remaining.filter(|_| is_last)?, tightest(answer).map(|(_, it)| it.remaining));
    let text = |remaining: Option<u64>| remaining.map_or("no limit".into(), |left| format!("{left} remaining"));
    (found != Some(expected)).then(|| (text(Some(expected)), text(found)))
}

fn verdict(answer: &Answer) -> Expected {
    match () {
        () if answer.refused => Expected::Refused,
        () if refusing(answer).next().is_some() => Expected::Shadowed,
        () if answer.statuses.iter().all(|status| status.rule.is_none()) => Expected::Unmatched,
        () => Expected::Allowed,
    }
}

fn readings(answer: &Answer) -> impl Iterator<Item = (Option<&Rule>, &Reading)> {
    answer.statuses.iter().flat_map(|status| status.readings().map(|reading| (answer.rule(status), reading)))
}

fn is_shadow(rule: Option<&Rule>) -> bool {
    rule.is_some_and(|rule| rule.shadow_mode)
}

/// The limits that refused the call or, if it passed, would have but for their shadow mode.
fn refusing(answer: &Answer) -> impl Iterator<Item = (Option<&Rule>, &Reading)> {
    readings(answer).filter(|(rule, reading)| reading.over && is_shadow(*rule) != answer.refused)
}

/// The limit with the least left, and a shadow rule's only if there is no other.
fn tightest(answer: &Answer) -> Option<(Option<&Rule>, &Reading)> {
    readings(answer).min_by_key(|(rule, reading)| (is_shadow(*rule), reading.remaining))
}

fn because(call: &Call, answer: &Answer) -> Vec<String> {
    let of_rule = |rule: &Rule| format!("the rule {} at {}", rule.path_text(), answer.rules.source(rule));
    let describe = |(rule, reading): (Option<&Rule>, &Reading)| {
        let state = match reading.over {
            true => format!("is over, and resets in {} s", reading.reset_seconds()),
            false => format!("has {} left", reading.remaining),
        };
        let rule = rule.map(|rule| format!(", of {}", of_rule(rule))).unwrap_or_default();
        format!("the limit \"{}\"{rule}, {state}", LimitView::from(&reading.limit).text)
    };
    let mut reasons: Vec<_> = refusing(answer).map(describe).collect();
    if reasons.is_empty() {
        reasons.extend(tightest(answer).map(describe));
    }
    for (descriptor, status) in call.descriptors.iter().zip(&answer.statuses).filter(|(_, it)| it.reading.is_none()) {
        let reason = match answer.rule(status) {
            Some(rule) if rule.exempt => format!("is exempt by {}", of_rule(rule)),
            Some(rule) if rule.unlimited => format!("is unlimited by {}", of_rule(rule)),
            Some(rule) => format!("has {}, which another descriptor switches off", of_rule(rule)),
            None => {
                let miss = answer.rules.trace(&call.domain, &descriptor.entries).miss;
                format!("has no rule: {}", miss.map(|miss| miss.cause).unwrap_or_default())
            }
        };
        reasons.push(format!("{} {reason}", mask::descriptor(descriptor)));
    }
    reasons
}
