//! `sluicegate suggest`: a rule that fits recorded traffic.

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use serde::Serialize;

use super::{
    logs::{Logs, Overview, part},
    output::{self, Format, Outcome},
    runtime::block_on,
};
use crate::{
    limit::{Keyword, Unit},
    traffic::{
        mapping::Calls,
        suggest::{Recording, Spread, Suggestion},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    logs: Logs,
    /// The share of calls that the rule may refuse
    #[arg(long, value_name = "PERCENT", default_value = "0.1%", value_parser = share)]
    refuse: f64,
    /// The time over which a rate counts as sustained, and the rule's unit: second, minute, hour or day
    #[arg(long, value_name = "UNIT", default_value = "minute", value_parser = unit)]
    per: Unit,
    /// The rule's domain
    #[arg(long, default_value = "api", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    domain: String,
    #[command(flatten)]
    format: Format,
}

/// A bare `0.1` could be a tenth or a thousandth, so the sign is needed.
fn share(text: &str) -> Result<f64, &'static str> {
    let percent =
        text.strip_suffix('%').or(Some(text).filter(|text| *text == "0")).and_then(|it| it.trim().parse().ok());
    let percent = percent.filter(|percent| (0.0..100.0).contains(percent));
    percent.map(|percent: f64| percent / 100.0).ok_or("write a percentage below 100 with its sign, such as 0.1%")
}

fn unit(text: &str) -> Result<Unit, &'static str> {
    Unit::from_word(text).filter(|&unit| unit <= Unit::Day).ok_or("write second, minute, hour or day")
}

#[derive(Serialize)]
struct Report {
    log: Overview,
    #[serde(flatten)]
    suggestion: Suggestion,
}

pub fn run(args: Args) -> Result<Outcome> {
    let mapping = args.logs.mapping();
    ensure!(mapping.shapes.len() == 1, "suggest takes one --descriptor; run it once for each");
    let ((mut stream, bar), mut calls) = (args.logs.open(&mapping)?, Calls::new(&mapping, &args.domain));
    let mut recording = Recording::new(&mapping, &args.domain, args.per);
    while let Some((_, event)) = stream.next_event()? {
        if calls.make(&event.values, event.hits).is_some() {
            recording.push(event);
        }
    }
    let log = args.logs.overview(stream, &calls)?;
    let trying = |rate, burst| bar.set_message(format!("trying {rate} per {}, burst {burst}", args.per.word()));
    let suggestion = block_on(recording.suggest(args.refuse, args.logs.top, trying))?;
    bar.finish_and_clear();

    let (report, window) = (Report { log, suggestion }, Duration::from_secs(args.per.seconds()));
    args.format.print(&report, || text(&report))?;
    report.log.warn(window);
    if report.log.length() < window * 2 {
        let unit = args.per.word();
        output::remark(format_args!("warning: the log covers less than two {unit}s, so the rate is likely too low"));
    }
    Ok(Outcome::Yes)
}

/// A rule file, with the evidence in comments.
fn text(Report { log, suggestion }: &Report) -> String {
    let Suggestion { replay, unit, .. } = suggestion;
    let spread = |&Spread { median, p99, max }| {
        format!("median {}, 99th percentile {}, most {}", HumanCount(median), HumanCount(p99), HumanCount(max))
    };
    let refused = &replay.rules[0];
    let mut notes = vec![
        log.text(replay.calls),
        format!("Keys: {}", HumanCount(suggestion.keys as u64)),
        format!("Peak, in a key's busiest second: {}", spread(&suggestion.peak)),
    ];
    if *unit != Unit::Second.word() {
        notes.push(format!("Sustained, in a key's busiest {unit}: {}", spread(&suggestion.sustained)));
    }
    notes.push(format!("Calls refused in a replay on this rule: {}", part(replay.refused, replay.calls)));
    notes.push(format!("Keys refused: {}", part(refused.callers_refused as u64, suggestion.keys as u64)));
    notes.extend(refused.most_refused.iter().map(|it| format!("  {}: {}", it.descriptor, HumanCount(it.refused))));
    format!("# {}\n{}", notes.join("\n# "), suggestion.rules)
}
