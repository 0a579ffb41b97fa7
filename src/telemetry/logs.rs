//! The log, on standard error. A thread of its own writes it, so that a slow reader never holds up a call.

use std::{
    fmt,
    io::{self, Write},
    mem,
    sync::LazyLock,
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use prometheus::{IntCounter, register_int_counter};
use serde_json::{Map, Value};
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter, format::Writer},
    layer::SubscriberExt,
    registry::LookupSpan,
};

use crate::limit::Keyword;

/// The target of the few lines that say how the process was started. They show at every level but `error`.
pub const START: &str = "sluicegate::start";

/// The target of the lines of `LOG_REFUSALS`, which show at every level.
pub(super) const REFUSALS: &str = "sluicegate::refusals";

/// The most bytes that wait to be written. Lines about single calls get half, so they cannot crowd out a warning.
const MAX_WAITING: usize = 2 << 20;

/// The writer's rest between writes, during which lines gather without waking it.
const GATHER: Duration = Duration::from_millis(5);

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
pub struct Flush;

/// Starts the log. Libraries are kept out of it, since their lines can hold passwords.
pub fn start(config: Config) -> anyhow::Result<Flush> {
    let filter = Targets::new()
        .with_target("sluicegate", config.level)
        .with_target(START, if config.level == Level::ERROR { Level::ERROR } else { config.level.max(Level::INFO) })
        .with_target(REFUSALS, Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(ToQueue).with_ansi(false);
    let lines = match config.format {
        Format::Text => lines.with_target(false).boxed(),
        Format::Json => lines.event_format(Json).boxed(),
    };
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(filter))?;
    LazyLock::force(&DROPPED);
    thread::Builder::new().name("log".into()).spawn(write_forever)?;
    Ok(Flush)
}

struct Queue {
    waiting: Vec<u8>,
    writing: bool,
    dropped: u64,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { waiting: Vec::new(), writing: false, dropped: 0 });
static QUEUED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!("sluicegate_log_lines_dropped_total", "Log lines lost because standard error was too slow.")
        .expect("the name is valid and its own")
});

fn write_forever() {
    loop {
        let mut queue = QUEUE.lock();
        QUEUED.wait_while(&mut queue, |queue| queue.waiting.is_empty());
        let (lines, dropped) = (mem::take(&mut queue.waiting), mem::take(&mut queue.dropped));
        queue.writing = true;
        drop(queue);

        // There is nowhere left to report a failure.
        let _ = io::stderr().write_all(&lines);
        if dropped > 0 {
            tracing::warn!(lines = dropped, "log lines were dropped, because standard error was read too slowly");
        }
        QUEUE.lock().writing = false;
        WRITTEN.notify_all();
        thread::sleep(GATHER);
    }
}

impl Drop for Flush {
    fn drop(&mut self) {
        let busy = |queue: &mut Queue| queue.writing || !queue.waiting.is_empty();
        WRITTEN.wait_while_for(&mut QUEUE.lock(), busy, Duration::from_secs(1));
    }
}

struct ToQueue;

/// Takes one whole line in each write, and drops it if more than `room` bytes are waiting.
struct Line {
    room: usize,
}

impl MakeWriter<'_> for ToQueue {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { room: MAX_WAITING }
    }

    fn make_writer_for(&self, line: &Metadata<'_>) -> Line {
        let about_a_call = *line.level() >= Level::DEBUG || line.target() == REFUSALS;
        Line { room: if about_a_call { MAX_WAITING / 2 } else { MAX_WAITING } }
    }
}

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.waiting.len() < self.room {
            queue.waiting.extend_from_slice(line);
            QUEUED.notify_one();
        } else {
            queue.dropped += 1;
            DROPPED.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
