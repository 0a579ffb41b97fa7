//! `sluicegate check`: every mistake in a rule file or folder, without starting a server.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use jiff::SignedDuration;
use serde::Serialize;

use super::output::{self, Format, Outcome};
use crate::{
    limit::{Algorithm, Limit},
    limiter::Options,
    rules::{
        Builder, Problems, Rule, Rules,
        files::{self, File},
        spec::{DomainSpec, OverlaySpec},
    },
};

/// How long Envoy waits for an answer unless it is told otherwise.
const ENVOY_TIMEOUT: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// A rule file, or a folder of them. Without it, the overlay is checked alone
    #[arg(required_unless_present_any = ["schema", "overlay"])]
    path: Option<PathBuf>,
    #[command(flatten)]
    loading: Loading,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Print the JSON Schema of a format, for editors
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, default_missing_value = "rules", conflicts_with = "path")]
    schema: Option<Schema>,
    #[command(flatten)]
    format: Format,
}

/// What else decides how rule files load.
#[derive(clap::Args)]
pub struct Loading {
    /// Apply this overlay, as RULES_OVERLAY does
    #[arg(long, value_name = "FILE")]
    pub overlay: Option<PathBuf>,
    /// Let several files add to one domain, as MERGE_DOMAIN_CONFIG does
    #[arg(long)]
    pub merge_domain_config: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Schema {
    Rules,
    Overlay,
}

#[derive(Default, Serialize)]
struct Report {
    valid: bool,
    domains: usize,
    rules: usize,
    #[serde(flatten)]
    problems: Problems,
    timeouts: Vec<Timeout>,
}

/// What Envoy must be told, for a leaky bucket to queue as many calls as it can hold.
#[derive(Serialize)]
struct Timeout {
    source: String,
    domain: String,
    rule: String,
    needed_ms: u64,
    /// The wait is longer than the default `MAX_HOLD`.
    needs_max_hold: bool,
}

pub fn run(args: Args) -> Result<Outcome> {
    if let Some(schema) = args.schema {
        output::print(output::json(&match schema {
            Schema::Rules => schemars::schema_for!(DomainSpec),
            Schema::Overlay => schemars::schema_for!(OverlaySpec),
        })?)?;
        return Ok(Outcome::Yes);
    }
    let Loading { overlay, merge_domain_config } = &args.loading;
    for path in args.path.iter().chain(overlay) {
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    }
    let loaded = match &args.path {
        Some(path) => files::load(path, overlay.as_deref(), *merge_domain_config),
        None => {
            let mut builder = Builder::default();
            overlay.iter().for_each(|path| File::read(path).add_as_overlay(&mut builder));
            builder.finish()
        }
    };
    let report = match loaded {
        Err(problems) => Report { problems, ..Report::default() },
        Ok(rules) => Report {
            valid: true,
            domains: rules.domains().len(),
            rules: rules.all().len(),
            problems: rules.warnings().clone(),
            timeouts: rules.all().iter().filter_map(|rule| timeout(&rules, rule)).collect(),
        },
    };
    args.format.print(&report, || text(&report))?;
    Ok(Outcome::of(report.valid && (!args.strict || report.problems.list.is_empty())))
}

fn timeout(rules: &Rules, rule: &Rule) -> Option<Timeout> {
    let queues = |limit: &&Limit| limit.algorithm == Algorithm::LeakyBucket && limit.rate > 0 && !rule.shadow_mode;
    let longest_wait = |limit: &Limit| {
        (u128::from(limit.capacity() - 1) * u128::from(limit.window.period())).div_ceil(limit.rate.into())
    };
    let wait = rule.limits.iter().filter(queues).map(longest_wait).max().filter(|&wait| wait > 0)?;
    let wait = Duration::from_micros(wait.try_into().unwrap_or(u64::MAX));
    Some(Timeout {
        source: rules.source(rule),
        domain: rule.domain.to_string(),
        rule: rule.path_text(),
        needed_ms: (wait + ENVOY_TIMEOUT).as_micros().div_ceil(1_000) as u64,
        needs_max_hold: wait > Options::default().max_hold,
    })
}

fn text(report: &Report) -> String {
    let mut lines: Vec<_> = report.problems.to_string().lines().map(String::from).collect();
    for Timeout { source, needed_ms, needs_max_hold, .. } in &report.timeouts {
        let needed = SignedDuration::from_millis(*needed_ms as i64);
        let settings = if *needs_max_hold { "Envoy's timeout and MAX_HOLD" } else { "Envoy's timeout" };
        lines.push(format!(
            "{source}: note: for this leaky bucket to queue its whole burst, set {settings} to {needed:#}"
        ));
    }
    let count = |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let warnings = count(report.problems.warnings().count(), "warning");
    lines.push(match report.valid {
        true => format!("OK: {} in {}, {warnings}", count(report.rules, "rule"), count(report.domains, "domain")),
        false => format!("Not valid: {}, {warnings}", count(report.problems.errors().count(), "error")),
    });
    lines.iter().map(|line| output::safe(line)).collect::<Vec<_>>().join("\n")
}
