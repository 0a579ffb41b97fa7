//! The command line. Each command is a module with its `Args` and a `run`.

mod adjustments;
mod bench;
mod call;
mod check;
mod counters;
mod explain;
mod live;
mod loading;
mod logs;
pub mod output;
mod remote;
mod runtime;
mod simulate;
mod suggest;
mod test;
mod values;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use output::Outcome;

use crate::{app, settings};

/// The exit code of a command that could not do its job. clap uses it for bad arguments too.
const FAILED: u8 = 2;

const EXIT_CODES: &str = "A command exits with 0 for yes, 1 for no (a mistake, a refusal, a failed call), and 2 if it \
                          could not do its job.";

#[derive(Parser)]
#[command(after_help = EXIT_CODES, name = "sluicegate", version, about, max_term_width = 120, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    settings: settings::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Answer rate-limit calls. This is what runs when no command is named
    Serve(settings::Args),
    /// List every mistake in rule files. Exits with 1 if there is one
    Check(check::Args),
    /// Show the rule, limits and keys that a call would meet. Exits with 1 if a descriptor meets none
    Explain(explain::Args),
    /// Run tests of rules on a virtual clock. Exits with 1 if one fails
    Test(test::Args),
    /// Ask a running server about one call
    Call(call::Args),
    /// List, read, reset and credit the counters of a running server
    Counters(counters::Args),
    /// Change a caller's limit on a running server for a while, and list or end such changes
    Override(adjustments::Override),
    /// Refuse every call that has these entries, for a while. A value may be a network
    Block(adjustments::Block),
    /// End a block. Exits with 1 if there was none
    Unblock(adjustments::Unblock),
    /// Replay access logs on some rules, and report who would have been refused
    Simulate(simulate::Args),
    /// Print a rule that fits the traffic in access logs
    Suggest(suggest::Args),
    /// Load any rate-limit service, and report its rate and latency
    Bench(bench::Args),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let (line, warnings) = settings::command_line(&Cli::command());
    let mut cli = Cli::parse_from(line);
    cli.settings.warn(warnings);
    match run(cli.command.unwrap_or(Command::Serve(cli.settings))) {
        Ok(outcome) => outcome.into(),
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) if error.is::<app::Logged>() => ExitCode::from(FAILED),
        Err(error) => {
            let lines: Vec<_> = format!("{error:#}").lines().map(output::safe).collect();
            output::remark(format_args!("error: {}", lines.join("\n")));
            ExitCode::from(FAILED)
        }
    }
}

fn run(command: Command) -> Result<Outcome> {
    match command {
        Command::Serve(settings) => app::serve(settings).map(|()| Outcome::Yes),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Test(args) => test::run(args),
        Command::Call(args) => call::run(args),
        Command::Counters(args) => counters::run(args),
        Command::Override(args) => adjustments::run_override(args),
        Command::Block(args) => adjustments::block(args),
        Command::Unblock(args) => adjustments::unblock(args),
        Command::Simulate(args) => simulate::run(args),
        Command::Suggest(args) => suggest::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: clap_complete::Shell) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sluicegate", &mut script);
    output::print(String::from_utf8(script)?)?;
    Ok(Outcome::Yes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }
}
