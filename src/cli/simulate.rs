//! `sluicegate simulate`: what some rules would have done to recorded traffic.

use std::{io::Write as _, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use indicatif::HumanCount;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    live::Live,
    loading::{self, Loading},
    logs::{Logs, Overview, part, timestamp},
    output::{self, Format, Outcome},
    runtime::block_on,
};
use crate::{
    mask,
    rules::Rules,
    traffic::{
        log::Field,
        mapping::{Calls, End, Mapping},
        summary::{self, Changes, Comparison, Summary, SummaryBuilder},
    },
};

/// Under `--each`, lines are printed when they fill this many bytes.
const CHUNK: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The rules to try: a file or a folder
    #[arg(long, value_name = "PATH")]
    rules: PathBuf,
    /// Other rules, such as those in force, to show who is newly refused. No overlay applies to them
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,
    /// The domain of the calls [default: the rules' only domain]
    #[arg(long)]
    domain: Option<String>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    logs: Logs,
    /// For in_flight and reserve: the field with how long each request took, in milliseconds or with a unit
    #[arg(long, value_name = "FIELD", default_value = "duration")]
    duration: Field,
    /// The field with what each request used, which is reported at its end in place of its reservation
    #[arg(long, value_name = "FIELD")]
    usage: Option<Field>,
    /// Print each call's verdict and delay in place of the summary: as CSV, or with --json one object a line
    #[arg(long)]
    each: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    live: Live,
}

#[derive(Serialize)]
struct Report {
    log: Overview,
    #[serde(flatten)]
    summary: Summary,
    baseline: Option<Comparison>,
}

/// One line of `--each`.
#[derive(Serialize)]
struct ReplayedCall<'a> {
    time: Timestamp,
    file: &'a str,
    line: u64,
    refused: bool,
    delay_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline_refused: Option<bool>,
    /// With spaces between. Each is in printable ASCII.
    descriptors: String,
}

pub fn run(args: Args) -> Result<Outcome> {
    let rules = Arc::new(args.loading.load(&args.rules)?);
    let without_overlay = Loading { overlay: None, ..args.loading };
    let baseline = args.baseline.as_deref().map(|path| without_overlay.load(path).map(Arc::new)).transpose()?;
    let domain = loading::domain(&rules, args.domain.as_deref(), "--domain")?;
    if baseline.as_ref().is_some_and(|baseline| baseline.domain(domain.as_bytes()).is_none()) {
        output::remark(format_args!("warning: the baseline has no domain {domain:?}, so it refuses nothing"));
    }
    let report = block_on(args.replay(&rules, baseline, &domain))?;
    if !args.each {
        args.format.print(&report, || text(&report))?;
    }
    let limits = rules.all().iter().filter(|rule| *rule.domain == domain).flat_map(|rule| &rule.limits);
    let smooth = limits.filter(|limit| limit.algorithm != Default::default() && limit.unit().is_some());
    report.log.warn(Duration::from_micros(smooth.map(|limit| limit.window.period()).min().unwrap_or(u64::MAX)));
    if report.summary.unmatched == report.summary.calls {
        output::remark("warning: no call matched a rule; `sluicegate explain` shows why a descriptor does not");
    }
    Ok(Outcome::of(report.baseline.map_or(report.summary.refused, |changes| changes.newly_refused) == 0))
}

impl Args {
    /// Reads how requests ended only where some rules hold places or reservations until then.
    fn mapping<'a>(&self, rules: impl Iterator<Item = &'a Arc<Rules>>, domain: &str) -> Result<Mapping> {
        let in_domain = rules.flat_map(|rules| rules.all()).filter(|rule| *rule.domain == *domain);
        let holding: Vec<_> = in_domain.flat_map(|rule| &rule.limits).filter(|limit| limit.holds()).collect();
        let reserves = holding.iter().any(|limit| limit.reserve > 0);
        ensure!(reserves || self.usage.is_none(), "--usage is for limits with reserve, and there are none; try --hits");
        if reserves && self.usage.is_none() {
            output::remark("warning: without --usage, each reservation is given back whole and nothing is spent");
        }
        let duration = (!holding.is_empty()).then(|| self.duration.clone());
        Ok(Mapping { duration, usage: self.usage.clone(), ..self.logs.mapping() })
    }

    async fn replay(&self, rules: &Arc<Rules>, baseline: Option<Arc<Rules>>, domain: &str) -> Result<Report> {
        let start = |rules| self.live.replay(rules);
        let mapping = self.mapping([rules].into_iter().chain(&baseline), domain)?;
        let (mut replay, mut baseline, mut seen) = (start(rules.clone()), baseline.map(start), End::default());
        let ((mut stream, bar), mut calls) = (self.logs.open(&mapping)?, Calls::new(&mapping, domain));
        let (mut counts, mut changes) = (SummaryBuilder::default(), Changes::default());
        let mut lines = self.each.then(|| Lines::new(self.format));
        while let Some((file, event)) = stream.next_event()? {
            let Some(call) = calls.make(&event.values, event.hits) else { continue };
            let answer = replay.request(event.time, call, event.end).await?;
            counts.count(call, &answer);
            seen = End { duration: seen.duration.or(event.end.duration), usage: seen.usage.or(event.end.usage) };
            let mut baseline_refused = None;
            if let Some(baseline) = &mut baseline {
                let before = baseline.request(event.time, call, event.end).await?;
                changes.count(call, &before, &answer);
                baseline_refused = Some(before.refused);
            }
            if let Some(lines) = &mut lines {
                let descriptors =
                    Vec::from_iter(call.descriptors.iter().map(|it| mask::descriptor(it).to_string())).join(" ");
                let (time, delay_ms) = (timestamp(event.time), summary::millis(summary::delay(&answer)));
                let (line, refused) = (event.line, answer.refused);
                lines.push(&ReplayedCall { time, file, line, refused, delay_ms, baseline_refused, descriptors })?;
                if lines.pending.len() >= CHUNK {
                    bar.suspend(|| lines.print())?;
                }
            }
        }
        bar.finish_and_clear();
        lines.as_mut().map(Lines::print).transpose()?;
        for (flag, field, is_seen) in [
            ("--duration", &mapping.duration, seen.duration.is_some()),
            ("--usage", &mapping.usage, seen.usage.is_some()),
        ] {
            if let (Some(field), false) = (field, is_seen) {
                bail!(
                    "no line has {field}; see {flag}. The log's fields are {:.1000}",
                    stream.field_names().join(", ")
                );
            }
        }
        Ok(Report {
            log: self.logs.overview(stream, &calls)?,
            summary: counts.summary(rules, self.logs.top),
            baseline: baseline.map(|_| changes.comparison(self.logs.top)),
        })
    }
}

/// The output of `--each`.
struct Lines {
    format: Format,
    is_first: bool,
    pending: Vec<u8>,
}

impl Lines {
    fn new(format: Format) -> Self {
        Self { format, is_first: true, pending: Vec::new() }
    }

    fn push(&mut self, call: &ReplayedCall<'_>) -> Result<()> {
        if self.format.json {
            serde_json::to_writer(&mut self.pending, call)?;
            return Ok(writeln!(self.pending)?);
        }
        let mut writer = csv::WriterBuilder::new();
        writer.buffer_capacity(256).has_headers(std::mem::take(&mut self.is_first));
        Ok(writer.from_writer(&mut self.pending).serialize(call)?)
    }

    fn print(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            Ok(())
        } else {
            output::stream(String::from_utf8(std::mem::take(&mut self.pending))?)
        }
    }
}

/// JSON has the whole descriptor, which is in ASCII.
fn shorten(descriptor: &str) -> String {
    if descriptor.len() > 200 { format!("{descriptor:.200}...") } else { descriptor.into() }
}

fn text(Report { log, summary, baseline }: &Report) -> String {
    let (count, calls) = (|count: u64| HumanCount(count).to_string(), summary.calls);
    let mut totals = format!("{}\nRefused: {}", log.text(calls), part(summary.refused, calls));
    if summary.delayed > 0 {
        totals += &format!("\nDelayed: {}, by up to {} ms", part(summary.delayed, calls), summary.longest_delay_ms);
    }
    if summary.unmatched > 0 {
        totals += &format!("\nMatched no rule: {}", part(summary.unmatched, calls));
    }
    let mut sections = vec![totals];
    if !summary.rules.is_empty() {
        let rows = summary.rules.iter().flat_map(|rule| {
            let row = |limit: &str, refused, callers: usize| {
                let limit = limit.to_owned() + if rule.shadow { " (shadow)" } else { "" };
                [rule.rule.clone(), limit, count(rule.calls), part(refused, rule.calls), count(callers as u64)]
            };
            match &rule.by_limit[..] {
                [] => vec![row(&rule.limits[0], 0, 0)],
                limits => limits.iter().map(|it| row(&it.limit, it.refused, it.callers_refused)).collect(),
            }
        });
        sections.push(output::table(&["RULE", "LIMIT", ">CALLS", ">REFUSED", ">CALLERS REFUSED"], rows));
    }
    let most_refused =
        summary.rules.iter().flat_map(|rule| rule.most_refused.iter().map(|caller| (&rule.rule, caller)));
    let rows =
        Vec::from_iter(most_refused.map(|(rule, it)| [count(it.refused), rule.clone(), shorten(&it.descriptor)]));
    if !rows.is_empty() {
        sections.push(output::table(&[">REFUSED", "RULE", "CALLER"], rows));
    }
    if let Some(changes) = baseline {
        sections.push(format!(
            "Refused by the baseline: {}\nNewly allowed: {}\nNewly refused: {}\nCallers newly refused: {}, of which \
             the baseline never refused {}",
            part(changes.refused_before, calls),
            part(changes.newly_allowed, calls),
            part(changes.newly_refused, calls),
            count(changes.callers_newly_refused as u64),
            count(changes.callers_never_refused_before as u64),
        ));
        if !changes.most_newly_refused.is_empty() {
            let rows = changes.most_newly_refused.iter().map(|it| [count(it.refused), shorten(&it.descriptor)]);
            sections.push(output::table(&[">NEWLY REFUSED", "CALLER"], rows));
        }
    }
    sections.join("\n\n")
}
