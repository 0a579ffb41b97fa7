//! What the commands that read access logs share: their flags, their progress, and their remarks on the lines.

use std::{fs::File, io, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{HumanCount, ProgressBar};
use jiff::Timestamp;
use serde::Serialize;

use super::{output, values::duration};
use crate::{
    limit::Micros,
    traffic::{
        condition::Condition,
        log::Field,
        mapping::{Calls, Mapping, Shape},
        stream::{LineCounts, Stream},
    },
};

#[derive(clap::Args)]
pub struct Logs {
    /// Access logs, which may be gzipped; - is standard input. Several are merged by time
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// A descriptor of each call, with {FIELD} for a field of the line: 'user={x_user},site=all'. A key alone, such
    /// as remote_address, takes the field of that name
    #[arg(long = "descriptor", short, required = true, value_name = "DESCRIPTOR")]
    descriptors: Vec<Shape>,
    /// The field with the time [default: start_time, timestamp, @timestamp, time, datetime or ts]
    #[arg(long, value_name = "FIELD")]
    time: Option<Field>,
    /// The field with what each call costs, sent as the request's hits_addend
    #[arg(long, value_name = "FIELD")]
    hits: Option<Field>,
    /// Use only the lines with this value, in which * stands for any characters. FIELD!=VALUE leaves them out
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    conditions: Vec<Condition>,
    /// How many load balancers stand before the proxy that wrote the log, as Envoy's xff_num_trusted_hops. The
    /// remote_address is then the client's, from x_forwarded_for
    #[arg(long, value_name = "N", default_value = "0")]
    trusted_hops: usize,
    /// How far out of order a line may be
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    disorder: Duration,
    /// How many of the most refused callers to list
    #[arg(long, value_name = "N", default_value = "5")]
    pub top: usize,
}

/// The logs as a whole, once they have been read.
#[derive(Serialize)]
pub struct Overview {
    from: Timestamp,
    to: Timestamp,
    #[serde(flatten)]
    counts: LineCounts,
    /// Descriptors whose fields no line had.
    never_formed: Vec<String>,
}

impl Logs {
    pub fn mapping(&self) -> Mapping {
        let time = self.time.clone().unwrap_or_else(Field::usual_time);
        Mapping {
            hits: self.hits.clone(),
            conditions: self.conditions.clone(),
            trusted_hops: self.trusted_hops,
            ..Mapping::new(self.descriptors.clone(), time)
        }
    }

    /// The bar follows the bytes that the stream reads.
    pub fn open<'a>(&self, mapping: &'a Mapping) -> Result<(Stream<'a>, ProgressBar)> {
        ensure!(
            self.trusted_hops == 0 || mapping.uses_client(),
            "--trusted-hops changes only the field remote_address"
        );
        let is_stdin = |path: &PathBuf| path.as_os_str() == "-";
        ensure!(self.logs.iter().filter(|path| is_stdin(path)).count() < 2, "standard input can be read only once");
        let size = |path: &PathBuf| path.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        let bar = output::progress(self.logs.iter().map(size).sum()).with_message("reading");
        let mut stream = Stream::new(mapping, self.disorder);
        for path in &self.logs {
            if is_stdin(path) {
                stream.add("standard input".into(), bar.wrap_read(io::stdin()))?;
            } else {
                let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
                stream.add(path.display().to_string(), bar.wrap_read(file))?;
            }
        }
        Ok((stream, bar))
    }

    /// Takes a stream that has ended, and the maker of its calls.
    pub fn overview(&self, stream: Stream<'_>, calls: &Calls<'_>) -> Result<Overview> {
        let unformed = self.descriptors.iter().zip(&calls.formed).filter(|(_, formed)| **formed == 0);
        let never_formed: Vec<_> = unformed.map(|(shape, _)| shape.to_string()).collect();
        let lacking = match &self.hits {
            _ if never_formed.len() == self.descriptors.len() => {
                Some(format!("the fields of {}", never_formed.join(" or ")))
            }
            Some(hits) if !calls.had_hits => Some(format!("a number above 0 in {hits}")),
            _ => None,
        };
        if let Some(lacking) = lacking {
            bail!("no line has {lacking}. The log's fields are {:.1000}", stream.field_names().join(", "));
        }
        let (from, to) = stream.span.unwrap_or_default();
        Ok(Overview { from: timestamp(from), to: timestamp(to), counts: stream.counts, never_formed })
    }
}

impl Overview {
    pub fn length(&self) -> Duration {
        self.to.duration_since(self.from).unsigned_abs()
    }

    pub fn text(&self, calls: u64) -> String {
        let (lines, from, to) = (HumanCount(self.counts.lines), self.from, self.to);
        let left_out = match self.counts.not_chosen {
            0 => String::new(),
            count => format!(" ({} not chosen)", HumanCount(count)),
        };
        format!("{} calls in {lines} lines{left_out}, from {from:.0} to {to:.0}", HumanCount(calls))
    }

    /// Names what could make the result differ from what a server would have done. `shortest` is the shortest window.
    pub fn warn(&self, shortest: Duration) {
        let warn = |text: String| output::remark(output::safe(&text));
        let LineCounts { unreadable, too_late, whole_seconds, .. } = self.counts;
        if unreadable > 0 {
            warn(format!("warning: unreadable lines were left out: {}", HumanCount(unreadable)));
        }
        for example in &self.counts.unreadable_examples {
            warn(format!("  {}:{}: {}", example.file, example.line, example.cause));
            warn(format!("    {}", example.text));
        }
        if too_late > 0 {
            warn(format!(
                "warning: lines further out of order than --disorder were left out: {}",
                HumanCount(too_late)
            ));
        }
        for descriptor in &self.never_formed {
            warn(format!("warning: no line has the fields of {descriptor}"));
        }
        if whole_seconds && shortest <= Duration::from_secs(1) {
            warn("warning: the times are in whole seconds, so the calls of each second seem to come at once".into());
        }
    }
}

pub fn timestamp(time: Micros) -> Timestamp {
    Timestamp::from_microsecond(time as i64).expect("a log's times are in this century")
}

/// `12 (0.40%)`
pub fn part(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole as f64 {
        _ if part == 0 => "0".into(),
        ..0.01 => format!("{} (<0.01%)", HumanCount(part)),
        percent => format!("{} ({percent:.2}%)", HumanCount(part)),
    }
}
