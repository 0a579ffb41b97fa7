//! The log, on standard error. Threads of its own write it, so that a slow reader never holds up a call.

use std::{
    fmt, io, mem,
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use serde_json::{Map, Value};
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer, writer::MakeWriterExt},
    layer::SubscriberExt,
    registry::LookupSpan,
};

use crate::limit::Keyword;

/// The target of the few lines that say how the process was started. They show at every level but `error`.
pub const START: &str = "sluicegate::start";

/// The target of the lines of `LOG_REFUSALS`, which show at every level.
pub(super) const REFUSALS: &str = "sluicegate::refusals";

/// The most lines that wait to be written: so many about single calls, and so many others, which those cannot crowd out.
const MAX_WAITING: usize = 2_048;

static DROPPED: OnceLock<[ErrorCounter; 2]> = OnceLock::new();

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub level: Level,
    pub format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Keyword for Format {
    const WORDS: &'static [(&'static str, Self)] = &[("text", Self::Text), ("json", Self::Json)];
}

/// Keep it until the process ends: dropping it waits, for a second at most, until every line is written.
#[must_use]
pub struct Flush(Vec<WorkerGuard>);

/// Starts the log. Libraries are kept out of it, since their lines can hold passwords.
pub fn start(config: Config) -> anyhow::Result<Flush> {
    let filter = Targets::new()
        .with_target("sluicegate", config.level)
        .with_target(START, if config.level == Level::ERROR { Level::ERROR } else { config.level.max(Level::INFO) })
        .with_target(REFUSALS, Level::INFO);
    let queue =
        || NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING).thread_name("log").finish(io::stderr());
    let ((calls, calls_guard), (others, others_guard)) = (queue(), queue());
    DROPPED.get_or_init(|| [calls.error_counter(), others.error_counter()]);
    let is_about_a_call = |line: &Metadata<'_>| *line.level() >= Level::DEBUG || line.target() == REFUSALS;
    let queues = calls.with_filter(is_about_a_call).or_else(others);
    let lines = tracing_subscriber::fmt::layer().with_writer(queues).with_ansi(false);
    let lines = match config.format {
        Format::Text => lines.with_target(false).boxed(),
        Format::Json => lines.event_format(Json).boxed(),
    };
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(filter))?;
    Ok(Flush(vec![others_guard, calls_guard]))
}

/// How many lines were lost because standard error was read too slowly.
pub(super) fn dropped() -> u64 {
    DROPPED.get().into_iter().flatten().map(|counter| counter.dropped_lines() as u64).sum()
}

impl Drop for Flush {
    fn drop(&mut self) {
        // The guard of a full queue prints to standard output, which blocks for good if that is the same stalled pipe.
        let (guards, (done, flushed)) = (mem::take(&mut self.0), mpsc::channel::<()>());
        thread::spawn(move || drop((guards, done)));
        let _ = flushed.recv_timeout(Duration::from_secs(1));
    }
}

/// One object a line, with the field names and level words of envoyproxy/ratelimit, which log pipelines select on.
struct Json;

impl<S, N> FormatEvent<S, N> for Json
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut fields = Fields(Map::new());
        event.record(&mut fields);
        let level = match *event.metadata().level() {
            Level::WARN => "warning".into(),
            level => level.as_str().to_lowercase(),
        };
        fields.0.insert("@timestamp".into(), jiff::Timestamp::now().to_string().into());
        fields.0.insert("level".into(), level.into());
        writeln!(writer, "{}", Value::Object(fields.0))
    }
}

struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        let name = if field.name() == "message" { "@message" } else { field.name() };
        self.0.insert(name.into(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }
}
