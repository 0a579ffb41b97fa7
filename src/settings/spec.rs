//! Declares each setting once, and makes of it a flag, a variable, a paragraph of help and a typed constant.

use std::{cell::Cell, collections::HashMap, ffi::OsString, marker::PhantomData};

use clap::{Arg, ArgMatches, parser::ValueSource, value_parser};

use super::values::Value;

/// Declares a [`Group`] and its settings. Their doc comments are their help. `NAME: Type = "default"`.
macro_rules! settings {
    ($group:ident = $title:literal; $($(#[doc = $help:literal])+ $name:ident: $type:ty $(= $default:literal)?;)+) => {
        $(const $name: $crate::settings::spec::Setting<$type> = $crate::settings::spec::Setting::new(
            stringify!($name),
            concat!($($help),+),
            concat!("" $(, $default)?),
        );)+
        pub(super) const $group: $crate::settings::spec::Group =
            $crate::settings::spec::Group { title: $title, specs: &[$($name.spec),+] };
    };
}
pub(super) use settings;

/// The settings that `-h` shows. `--help` shows them all.
const EVERYDAY: &str = "RULES GRPC_PORT GRPC_UDS PORT REDIS_URL REDIS_TYPE STORE_FAILURE USE_PROMETHEUS LOG_LEVEL";

#[derive(Clone, Copy)]
pub struct Group {
    pub title: &'static str,
    pub specs: &'static [Spec],
}

#[derive(Clone, Copy)]
pub struct Spec {
    /// The variable.
    pub name: &'static str,
    pub help: &'static str,
    /// Empty if there is none.
    pub default: &'static str,
    hint: &'static str,
    secret: bool,
    empty_is_unset: bool,
    check: fn(&str) -> Result<(), String>,
}

pub struct Setting<T> {
    pub spec: Spec,
    value: PhantomData<T>,
}

impl<T: Value> Setting<T> {
    pub const fn new(name: &'static str, help: &'static str, default: &'static str) -> Self {
        let spec = Spec {
            name,
            help: help.trim_ascii(),
            default,
            hint: T::HINT,
            secret: T::SECRET,
            empty_is_unset: T::EMPTY_IS_UNSET,
            check: |text| T::parse(text).map(drop),
        };
        Self { spec, value: PhantomData }
    }
}

impl Spec {
    pub fn flag(&self) -> String {
        self.name.to_lowercase().replace('_', "-")
    }

    /// clap only collects the text. It would stop at the first bad value, and quote it even if it is a secret.
    fn arg(&self) -> Arg {
        let default = if self.default.is_empty() { String::new() } else { format!(" [default: {}]", self.default) };
        let arg = Arg::new(self.name)
            .long(self.flag())
            .env(self.name)
            .hide_env_values(true)
            .value_name(self.hint)
            .value_parser(value_parser!(OsString))
            .overrides_with(self.name)
            .help(format!("{}{default}", self.help))
            .hide_short_help(!EVERYDAY.split(' ').any(|name| name == self.name));
        match self.hint {
            bool::HINT => arg.num_args(0..=1).default_missing_value("true"),
            _ => arg.allow_hyphen_values(self.secret),
        }
    }
}

impl Group {
    pub fn flags(&self, hidden: bool) -> impl Iterator<Item = Arg> {
        self.specs.iter().map(move |spec| spec.arg().help_heading(self.title).hide(hidden))
    }
}

/// The text that the user gave, by variable.
#[derive(Clone, Default)]
pub struct Given {
    texts: HashMap<&'static str, Text>,
    /// About the command line itself.
    pub warnings: Vec<String>,
}

#[derive(Clone)]
struct Text {
    value: OsString,
    by_flag: bool,
}

impl Given {
    pub fn collect(matches: &ArgMatches, groups: &[Group]) -> Self {
        let given = groups.iter().flat_map(|group| group.specs).filter_map(|Spec { name, .. }| {
            let by_flag = matches.value_source(name) == Some(ValueSource::CommandLine);
            Some((*name, Text { value: matches.get_one::<OsString>(name)?.clone(), by_flag }))
        });
        Self { texts: given.collect(), warnings: Vec::new() }
    }
}

/// Hands out typed values, and gathers every problem on the way. A bad value reads as its default, so that reading
/// can go on.
#[derive(Default)]
pub struct Reader {
    good: HashMap<&'static str, String>,
    bad: Vec<Bad>,
    problems: Vec<String>,
    /// What the operator should be told, though the server can start.
    pub warnings: Vec<String>,
}

struct Bad {
    name: &'static str,
    message: String,
    /// Something has asked for the value. A mistake in a feature that is switched off does not stop the server.
    needed: Cell<bool>,
}

impl Reader {
    pub fn new(given: &Given, groups: &[Group]) -> Self {
        let mut reader = Self { warnings: given.warnings.clone(), ..Self::default() };
        for spec in groups.iter().flat_map(|group| group.specs) {
            let Some(Text { value, by_flag }) = given.texts.get(spec.name) else { continue };
            let checked = match value.to_str() {
                Some("") if spec.empty_is_unset => continue,
                // Kubernetes sets STATSD_PORT=udp://10.0.0.1:8125 wherever there is a Service called statsd.
                Some(text) if spec.name.ends_with("_PORT") && text.contains("://") && !by_flag => continue,
                Some(text) => (spec.check)(text).map(|()| text),
                None => Err("expected UTF-8 text".to_owned()),
            };
            match checked {
                Ok(text) => drop(reader.good.insert(spec.name, text.to_owned())),
                Err(cause) => {
                    let name = if *by_flag { format!("--{}", spec.flag()) } else { spec.name.to_owned() };
                    let shown = if spec.secret { String::new() } else { format!("={value:?}") };
                    let message = format!("{name}{shown}: {cause}");
                    reader.bad.push(Bad { name: spec.name, message, needed: Cell::new(false) });
                }
            }
        }
        reader
    }

    /// What the user gave, if it is good.
    pub fn given<T: Value>(&self, setting: &Setting<T>) -> Option<T> {
        self.bad.iter().filter(|bad| bad.name == setting.spec.name).for_each(|bad| bad.needed.set(true));
        T::parse(self.good.get(setting.spec.name)?).ok()
    }

    /// For a setting that has a default.
    pub fn get<T: Value>(&self, setting: &Setting<T>) -> T {
        self.given(setting).unwrap_or_else(|| T::parse(setting.spec.default).expect("the default is valid"))
    }

    /// Whether the user gave a value, good or bad.
    pub fn has(&self, spec: &Spec) -> bool {
        self.good.contains_key(spec.name) || self.bad.iter().any(|bad| bad.name == spec.name)
    }

    pub fn problem(&mut self, problem: impl Into<String>) {
        let problem = problem.into();
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Returns the warnings, or else every problem.
    pub fn finish(self) -> anyhow::Result<Vec<String>> {
        let can_start = self.problems.is_empty() && !self.bad.iter().any(|bad| bad.needed.get());
        let bad = self.bad.into_iter().map(|bad| bad.message);
        if can_start {
            return Ok(bad.map(|message| format!("not in use, and wrong: {message}")).chain(self.warnings).collect());
        }
        match bad.chain(self.problems).collect::<Vec<_>>().as_slice() {
            [problem] => anyhow::bail!("{problem}"),
            problems => anyhow::bail!("{} settings are wrong:\n  {}", problems.len(), problems.join("\n  ")),
        }
    }
}
