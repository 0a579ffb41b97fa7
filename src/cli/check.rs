//! `sluicegate check`: every mistake in rule files, without starting a server.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use jiff::SignedDuration;
use serde::Serialize;

use super::{
    loading::Loading,
    output::{self, Format, Outcome},
    values::positive_duration,
};
use crate::{
    limit::{Algorithm, Limit, Percent},
    limiter::Options,
    rules::{
        Problems, Rule, Rules, files,
        spec::{DomainSpec, OverlaySpec},
        test_file::TestFileSpec,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// Rule files or folders, checked as one set of rules. Without any, the overlay is checked alone
    #[arg(required_unless_present_any = ["schema", "overlay"], value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    loading: Loading,
    /// Envoy's timeout for a call. A leaky bucket that needs a longer one gets a warning
    #[arg(long, value_name = "TIME", default_value = "20ms", value_parser = positive_duration)]
    timeout: Duration,
    /// Exit with 1 on warnings too
    #[arg(long)]
    strict: bool,
    /// Print the JSON Schema of a format, for editors
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, default_missing_value = "rules", conflicts_with = "paths")]
    schema: Option<Schema>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Schema {
    Rules,
    Overlay,
    Tests,
}

#[derive(Default, Serialize)]
struct Report {
    valid: bool,
    domains: usize,
    rules: usize,
    #[serde(flatten)]
    problems: Problems,
    timeouts: Vec<Timeout>,
    tolerances: Vec<Tolerance>,
}

/// What Envoy must be told, for a leaky bucket to queue as many calls as it can hold.
#[derive(Serialize)]
struct Timeout {
    source: String,
    domain: String,
    rule: String,
    needed_ms: u64,
    /// `--timeout` is shorter than that, which counts as a warning.
    too_short: bool,
    /// The wait is longer than the default `MAX_HOLD`.
    needs_max_hold: bool,
}

/// Where a tolerance helps. Limits of the same size and tolerance are listed once.
#[derive(Serialize)]
struct Tolerance {
    source: String,
    tolerance: String,
    size: u64,
    /// With more, a replica's allowance is below 1, and the limit is exact.
    max_replicas: u64,
    /// The least size that gives one replica an allowance.
    size_per_replica: u64,
}

impl Report {
    fn warnings(&self) -> usize {
        self.problems.warnings().count() + self.timeouts.iter().filter(|timeout| timeout.too_short).count()
    }
}

pub fn run(args: Args) -> Result<Outcome> {
    if let Some(schema) = args.schema {
        output::print(output::json(&match schema {
            Schema::Rules => schemars::schema_for!(DomainSpec),
            Schema::Overlay => schemars::schema_for!(OverlaySpec),
            Schema::Tests => schemars::schema_for!(TestFileSpec),
        })?)?;
        return Ok(Outcome::Yes);
    }
    let Loading { overlay, merge_domain_config } = &args.loading;
    for path in args.paths.iter().chain(overlay) {
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    }
    let report = match files::load(&args.paths, overlay.as_deref(), *merge_domain_config) {
        Err(problems) => Report { problems, ..Report::default() },
        Ok(rules) => Report {
            valid: true,
            domains: rules.domains().len(),
            rules: rules.all().len(),
            problems: rules.warnings().clone(),
            timeouts: rules.all().iter().filter_map(|rule| timeout(&rules, rule, args.timeout)).collect(),
            tolerances: tolerances(&rules),
        },
    };
    args.format.print(&report, || text(&report))?;
    Ok(Outcome::of(report.valid && (!args.strict || report.warnings() == 0)))
}

fn timeout(rules: &Rules, rule: &Rule, given: Duration) -> Option<Timeout> {
    let queues = |limit: &&Limit| limit.algorithm == Algorithm::LeakyBucket && limit.rate > 0 && !rule.shadow_mode;
    let longest_wait = |limit: &Limit| {
        (u128::from(limit.capacity() - 1) * u128::from(limit.window.period())).div_ceil(limit.rate.into())
    };
    let wait = rule.limits.iter().filter(queues).map(longest_wait).max().filter(|&wait| wait > 0)?;
    let wait = Duration::from_micros(wait.try_into().unwrap_or(u64::MAX));
    let needed = crate::limiter::timeout_for(wait);
    Some(Timeout {
        source: rules.source(rule),
        domain: rule.domain.to_string(),
        rule: rule.path_text(),
        needed_ms: needed.as_nanos().div_ceil(1_000_000) as u64,
        too_short: given < needed,
        needs_max_hold: wait > Options::default().max_hold,
    })
}

fn tolerances(rules: &Rules) -> Vec<Tolerance> {
    let mut listed = foldhash::HashSet::default();
    let limits =
        rules.all().iter().flat_map(|rule| rule.limits.iter().map(move |it| (rule, it.tolerance, it.capacity())));
    let new = limits.filter(|&(_, tolerance, size)| !tolerance.is_zero() && listed.insert((tolerance, size)));
    let describe = |(rule, tolerance, size): (_, Percent, _)| Tolerance {
        source: rules.source(rule),
        tolerance: tolerance.to_string(),
        size,
        max_replicas: tolerance.of(size),
        size_per_replica: tolerance.least_whole(),
    };
    new.map(describe).collect()
}

fn text(report: &Report) -> String {
    let mut lines: Vec<_> = report.problems.to_string().lines().map(String::from).collect();
    for Timeout { source, needed_ms, too_short, needs_max_hold, .. } in &report.timeouts {
        let needed = SignedDuration::from_millis(*needed_ms as i64);
        let settings = if *needs_max_hold { "Envoy's timeout and MAX_HOLD" } else { "Envoy's timeout" };
        lines.push(match too_short {
            true => format!(
                "{source}: warning: this leaky bucket will refuse calls that it has room for; set {settings} to \
                 {needed:#}, and say so with --timeout"
            ),
            false => {
                format!("{source}: note: to queue its whole burst, this leaky bucket needs {settings} at {needed:#}")
            }
        });
    }
    for Tolerance { source, tolerance, size, max_replicas, size_per_replica } in &report.tolerances {
        let here =
            if *max_replicas == 0 { "is always exact".into() } else { format!("is exact on more than {max_replicas}") };
        lines.push(format!(
            "{source}: note: a tolerance of {tolerance} helps from a limit of {size_per_replica} for each replica, so {size} {here}"
        ));
    }
    let count = |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let warnings = count(report.warnings(), "warning");
    lines.push(match report.valid {
        true => format!("OK: {} in {}, {warnings}", count(report.rules, "rule"), count(report.domains, "domain")),
        false => format!("Not valid: {}, {warnings}", count(report.problems.errors().count(), "error")),
    });
    lines.iter().map(|line| output::safe(line)).collect::<Vec<_>>().join("\n")
}
