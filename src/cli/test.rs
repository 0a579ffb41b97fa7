//! `sluicegate test`: whether some rules give the verdicts that their authors expect.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

use super::{
    live::Live,
    loading::{self, Loading},
    output::{self, Format, Outcome},
    runtime::block_on,
};
use crate::{
    rules::{
        Rules,
        test_file::{self, Suite},
    },
    traffic::rule_tests::{self, Failure},
};

#[derive(clap::Args)]
pub struct Args {
    /// Files of tests. `check --schema tests` describes them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A rule file or folder to test, in the place of those that the files name
    #[arg(long, value_name = "PATH")]
    rules: Option<PathBuf>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    live: Live,
}

#[derive(Default, Serialize)]
struct Report {
    passed: usize,
    failures: Vec<Failed>,
}

#[derive(Serialize)]
struct Failed {
    file: String,
    test: String,
    #[serde(flatten)]
    failure: Failure,
}

/// By the paths of the rules and the overlay.
type Loaded = HashMap<(PathBuf, Option<PathBuf>), Arc<Rules>>;

pub fn run(args: Args) -> Result<Outcome> {
    let (mut report, mut loaded) = (Report::default(), Loaded::new());
    for path in &args.files {
        for suite in test_file::read(path).map_err(|problems| anyhow!("the tests cannot be read:\n{problems}"))? {
            let run = block_on(args.run_suite(path, suite, &mut loaded, &mut report));
            run.with_context(|| format!("cannot run {}", path.display()))?;
        }
    }
    args.format.print(&report, || text(&report))?;
    Ok(Outcome::of(report.failures.is_empty()))
}

impl Args {
    async fn run_suite(&self, path: &Path, suite: Suite, loaded: &mut Loaded, report: &mut Report) -> Result<()> {
        let rules =
            self.rules.clone().or(suite.rules).context("name the rules with `rules:` in the file, or --rules")?;
        let rules = match loaded.entry((rules, self.loading.overlay.clone().or(suite.overlay))) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let (path, overlay) = new.key().clone();
                new.insert(Arc::new(Loading { overlay, ..self.loading }.load(&path)?)).clone()
            }
        };
        let domain = loading::domain(&rules, suite.domain.as_deref(), "`domain:`")?;
        for test in suite.tests {
            match rule_tests::run(&test, &domain, self.live.replay(rules.clone())).await? {
                None => report.passed += 1,
                Some(failure) => {
                    report.failures.push(Failed { file: path.display().to_string(), test: test.name, failure })
                }
            }
        }
        Ok(())
    }
}

fn text(Report { passed, failures }: &Report) -> String {
    let mut lines = Vec::new();
    for Failed { file, test, failure } in failures {
        let Failure { line, call, calls, time, descriptors, expected, found, because } = failure;
        lines.push(format!("{file}:{line}: failed: {test}"));
        lines.push(format!("  call {call} of {calls}, at {time}: {}", descriptors.join(" ")));
        lines.push(format!("  expected {expected}, found {found}"));
        lines.extend(because.iter().map(|reason| format!("  {reason}")));
    }
    lines.push(format!("{passed} passed, {} failed", failures.len()));
    lines.iter().map(|line| output::safe(line)).collect::<Vec<_>>().join("\n")
}
