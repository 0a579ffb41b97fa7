//! Runs a `sluicegate` command to its end.

use std::process::{Output, Stdio};

use serde_json::Value;
use tokio::process::Command;

use super::{BINARY, PATIENCE};

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// Asserts that the command could not do its job, and named this cause.
    #[track_caller]
    pub fn failed_with(&self, cause: &str) {
        assert!(self.code == 2 && self.stderr.contains(cause), "expected {cause:?} in {self:?}");
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Self { code: output.status.code().expect("no signal ends it"), stdout, stderr }
    }
}

/// The binary with an empty environment, its output piped, and `arguments` split at spaces.
pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split_whitespace()).env_clear().kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Runs [`command`].
pub async fn sluicegate(arguments: impl AsRef<str>) -> Ran {
    let output = tokio::time::timeout(PATIENCE, command(arguments.as_ref()).output()).await;
    output.expect("the command never ended").unwrap().into()
}
