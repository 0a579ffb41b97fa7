//! The commands that decide calls on a virtual clock: `simulate`, `suggest` and `test`.

mod choosing;
mod formats;
mod picture;
mod rule_tests;
mod simulate;
mod suggest;

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Ran, command};

/// Midnight on 1 February 2027, in Unix seconds.
const START: u64 = 1_801_440_000;

/// A folder for one test's files, in which its commands run.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    async fn run(&self, arguments: &str) -> Ran {
        command(arguments).current_dir(&self.0).output().await.unwrap().into()
    }

    /// The lines of `simulate --each --json`.
    async fn verdicts(&self, arguments: &str) -> Vec<Value> {
        let ran = self.run(&format!("simulate --each --json {arguments}")).await;
        assert!(ran.code < 2, "{ran:?}");
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A log of each call's milliseconds after [`START`], and its user.
fn user_log<User: std::fmt::Display>(calls: impl IntoIterator<Item = (u64, User)>) -> String {
    let lines = calls.into_iter().map(|(millis, user)| format!("{},{user}\n", START * 1_000 + millis));
    format!("time,user\n{}", String::from_iter(lines))
}

/// One rule for the key `user`, with the fields of its `rate_limit`.
fn user_rule(limit: &str) -> String {
    format!("{{domain: test, descriptors: [{{key: user, rate_limit: {{{limit}}}}}]}}")
}
