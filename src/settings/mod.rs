//! Flags and environment variables, turned into each module's own configuration.

mod certificates;
mod limits;
mod listeners;
mod mapper;
mod persona;
mod redis;
mod redis_url;
mod rules;
mod spec;
mod telemetry;
mod unknown;
mod unused;
mod values;

use std::{env, ffi::OsString, path::PathBuf};

use clap::{ArgMatches, Command};

pub use self::listeners::Lifecycle;
use self::{
    persona::Persona,
    spec::{Given, Group, Reader},
};
use crate::{
    admin,
    limit::FailurePolicy,
    limiter, server, sources, store,
    telemetry::{logs, statsd},
};

const SERVER_GROUPS: &[Group] = &[
    rules::RULE_FILES,
    listeners::LISTENERS,
    limits::LIMITING,
    redis::REDIS,
    limits::KEYS,
    redis::TLS,
    redis::PER_SECOND,
    listeners::TLS,
    listeners::ANSWERS,
    listeners::HEALTH,
    rules::XDS,
    telemetry::LOGS,
    telemetry::METRICS,
    telemetry::TRACES,
    unused::MOOT,
    unused::LACKING,
];

/// Everything that the server needs.
pub struct Settings {
    pub sources: sources::Config,
    /// `FORCE_START_WITHOUT_INITIAL_CONFIG`
    pub start_without_rules: bool,
    pub limiter: limiter::Options,
    pub store: store::Config,
    /// `STATE_FILE`, unless there is a Redis.
    pub state_file: Option<PathBuf>,
    pub server: server::Config,
    pub admin: admin::Config,
    pub lifecycle: Lifecycle,
    pub telemetry: crate::telemetry::Config,
    pub prometheus: Option<admin::scrape::Config>,
    pub statsd: Option<statsd::Config>,
    /// What the operator should be told at the start.
    pub warnings: Vec<String>,
    /// The variables that are set and that nothing here needs.
    pub unneeded: Vec<&'static str>,
}

/// The server's flags and variables, not yet checked.
#[derive(Clone)]
pub struct Args(Given);

/// The flags and variables that decide how keys are spelled, not yet checked.
#[derive(Clone)]
pub struct KeyArgs(Given);

/// The process's arguments, less those that the name `ratelimit` excuses, and a warning for each of those.
pub fn command_line(command: &Command) -> (Vec<OsString>, Vec<String>) {
    let mut line = env::args_os().collect();
    let warnings = match Persona::of_this_process() {
        Persona::Ratelimit => unknown::arguments(&mut line, command),
        Persona::Sluicegate => Vec::new(),
    };
    (line, warnings)
}

impl Args {
    /// Adds to [`Settings::warnings`].
    pub fn warn(&mut self, warnings: Vec<String>) {
        self.0.warnings.extend(warnings);
    }

    /// Never fails, so that the log can report the other settings. [`Args::resolve`] names any mistake in these.
    pub fn logs(&self) -> logs::Config {
        telemetry::logs(&mut Reader::new(&self.0, &[telemetry::LOGS]))
    }

    /// The error lists every bad setting.
    pub fn resolve(&self) -> anyhow::Result<Settings> {
        let mut settings = self.resolve_as(Persona::of_this_process())?;
        let known: Vec<_> = SERVER_GROUPS.iter().flat_map(|group| group.specs).map(|spec| spec.name).collect();
        settings.warnings.extend(unknown::variables(env::vars_os(), &known));
        Ok(settings)
    }

    fn resolve_as(&self, persona: Persona) -> anyhow::Result<Settings> {
        let mut reader = Reader::new(&self.0, SERVER_GROUPS);
        telemetry::logs(&mut reader);
        let (limiter, mut store) = limits::read(&reader, persona);
        store.redis = redis::main(&mut reader, persona);
        store.per_second_redis = redis::per_second(&mut reader);
        Ok(Settings {
            sources: rules::sources(&mut reader),
            start_without_rules: rules::start_without_rules(&reader),
            server: listeners::server(&mut reader, limiter.store_failure == FailurePolicy::Error),
            state_file: limits::state_file(&mut reader, &store),
            limiter,
            store,
            admin: listeners::admin(&mut reader),
            lifecycle: listeners::lifecycle(&reader),
            telemetry: telemetry::recording(&mut reader),
            prometheus: telemetry::prometheus(&mut reader),
            statsd: telemetry::statsd(&mut reader, persona),
            unneeded: unused::read(&mut reader),
            warnings: reader.finish()?,
        })
    }
}

impl KeyArgs {
    /// The error lists every bad setting.
    pub fn resolve(&self) -> anyhow::Result<(limiter::Options, store::Config)> {
        let reader = Reader::new(&self.0, &[limits::KEYS]);
        let configs = limits::read(&reader, Persona::of_this_process());
        reader.finish().map(|_| configs)
    }
}

macro_rules! impl_clap {
    ($args:ident, $groups:expr) => {
        impl clap::Args for $args {
            fn augment_args(command: Command) -> Command {
                $groups.iter().fold(command, |command, group| command.args(group.flags(unused::contains(group))))
            }

            fn augment_args_for_update(command: Command) -> Command {
                Self::augment_args(command)
            }
        }

        impl clap::FromArgMatches for $args {
            fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
                Ok(Self(Given::collect(matches, $groups)))
            }

            fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
                Self::from_arg_matches(matches).map(|args| *self = args)
            }
        }
    };
}

impl_clap!(Args, SERVER_GROUPS);
impl_clap!(KeyArgs, &[limits::KEYS]);

#[cfg(test)]
mod tests;
