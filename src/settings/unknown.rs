//! Variables and arguments that were meant for envoyproxy/ratelimit, and that mean nothing here.
//!
//! A warning never has a value, which could be a secret.

use std::{ffi::OsString, sync::LazyLock};

use clap::{Arg, Command};
use regex::Regex;

/// How the names of envoyproxy/ratelimit's variables start.
const FAMILIES: &str = "CACHE_KEY CONFIG_GRPC DOG_STATSD GOSTATS GRPC HEALTHY LIMIT LOCAL_CACHE MEMCACHE NEAR_LIMIT \
                        PROMETHEUS QUOTA RATELIMIT RATE_LIMIT REDIS RESPONSE RUNTIME SANITIZE SHADOW STATS STATSD \
                        TRACING USE XDS";

/// What Kubernetes sets for each Service, as `NAME=VALUE`.
static SERVICE_LINK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\w+_(SERVICE_(HOST|PORT\w*)=|PORT=\w+://|PORT_\d+_(TCP|UDP|SCTP)\w*=)").expect("a valid pattern")
});

/// A warning for each variable that is not `known`, but is of the same family as one that is, or a slip away from it.
pub fn variables(environment: impl Iterator<Item = (OsString, OsString)>, known: &[&str]) -> Vec<String> {
    let warning = |(name, value): (OsString, OsString)| {
        let name = name.to_str().filter(|name| !known.contains(name))?;
        let distances = known.iter().map(|known| (strsim::damerau_levenshtein(name, known), known));
        let likely = distances.min().filter(|(distance, _)| *distance <= (name.len() / 8).min(2));
        let in_family = FAMILIES.split(' ').any(|it| name.strip_prefix(it).is_some_and(|rest| rest.starts_with('_')));
        if !(in_family || likely.is_some()) || SERVICE_LINK.is_match(&format!("{name}={}", value.display())) {
            return None;
        }
        let hint = likely.map(|(_, known)| format!(" Did you mean {known}?")).unwrap_or_default();
        Some(format!("{} is ignored: this version has no such setting.{hint}", name.escape_debug()))
    };
    let mut warnings: Vec<_> = environment.filter_map(warning).collect();
    warnings.sort();
    warnings
}

/// Takes out of `line` whatever `command` does not know, and returns a warning for each. envoyproxy/ratelimit reads no
/// arguments, so manifests pass it stray ones. A line that names a subcommand was written for us, and is left alone.
pub fn arguments(line: &mut Vec<OsString>, command: &Command) -> Vec<String> {
    if line.get(1).is_none_or(|first| first == "help" || command.find_subcommand(first).is_some()) {
        return Vec::new();
    }
    let mut warnings = Vec::new();
    let mut words = line.split_off(1).into_iter().peekable();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let name = text.split('=').next().unwrap_or_default();
        let flag = command.get_arguments().find(|flag| flag.get_long().is_some_and(|it| name == format!("--{it}")));
        let is_value = |next: &OsString| {
            flag.is_some_and(Arg::is_allow_hyphen_values_set) || !next.as_encoded_bytes().starts_with(b"-")
        };
        let value = words.next_if(|next| name == text && name.starts_with('-') && is_value(next));
        if flag.is_some() || ["-h", "--help", "-V", "--version"].contains(&&*text) {
            line.extend([word].into_iter().chain(value));
        } else {
            warnings.push(format!("the argument {name:?} is ignored: this version has no such flag"));
        }
    }
    warnings
}
