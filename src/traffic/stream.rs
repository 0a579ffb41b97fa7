//! Several logs as one stream of events in the order of time.

use std::{cmp::Reverse, collections::BinaryHeap, io::Read, time::Duration};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::{
    condition,
    log::{Field, Log, time},
    mapping::{Event, Mapping},
};
use crate::limit::{Micros, SECOND};

/// The bytes of events that wait to be put in order, over all logs.
const MAX_WAITING: usize = 100 << 20;
const MAX_EXAMPLES: usize = 5;

/// What became of the lines.
#[derive(Debug, Default, Serialize)]
pub struct LineCounts {
    /// Blank lines and headers aside.
    pub lines: u64,
    /// Left out by a condition.
    pub not_chosen: u64,
    pub unreadable: u64,
    /// The first few.
    pub unreadable_examples: Vec<Unreadable>,
    /// Left out, because later lines had been replayed when they came.
    pub too_late: u64,
    /// No time had a fraction, so the calls of each second seem to come at once.
    pub whole_seconds: bool,
}

#[derive(Debug, Serialize)]
pub struct Unreadable {
    pub file: String,
    pub line: u64,
    pub cause: String,
    pub text: String,
}

pub struct Stream<'a> {
    mapping: &'a Mapping,
    sources: Vec<Source>,
    disorder: Micros,
    /// The times of the first and the latest event given out.
    pub span: Option<(Micros, Micros)>,
    pub counts: LineCounts,
}

struct Source {
    name: String,
    log: Log,
    /// The mapping's tested fields, and whether any line has had each.
    tested: Vec<(Field, bool)>,
    times: time::Parser,
    waiting: BinaryHeap<Reverse<Event>>,
    waiting_bytes: usize,
    /// The time of the line read last, or nothing at the end. Not the highest so far, which one bad clock would set.
    reached: Option<Micros>,
}

impl<'a> Stream<'a> {
    /// A line may come up to `disorder` after lines with later times: proxies log a request when it ends.
    pub fn new(mapping: &'a Mapping, disorder: Duration) -> Self {
        let counts = LineCounts { whole_seconds: true, ..LineCounts::default() };
        Self { mapping, sources: Vec::new(), disorder: disorder.as_micros() as Micros, span: None, counts }
    }

    pub fn add(&mut self, name: String, input: impl Read + 'static) -> Result<()> {
        let tested = self.mapping.tested_fields();
        let fields = self.mapping.fields().into_iter().chain(tested.clone());
        let fields = fields.map(|field| field.behind(self.mapping.trusted_hops)).collect();
        let tested = tested.into_iter().map(|field| (field, false)).collect();
        let log = Log::open(input, fields).with_context(|| format!("cannot use {name}"))?;
        let (times, waiting) = Default::default();
        self.sources.push(Source { name, log, tested, times, waiting, waiting_bytes: 0, reached: Some(0) });
        Ok(())
    }

    /// The fields of the first log.
    pub fn field_names(&self) -> &[String] {
        self.sources.first().map_or(&[], |source| &source.log.names)
    }

    /// The next event, with the name of its log.
    pub fn next_event(&mut self) -> Result<Option<(&str, Event)>> {
        let (room, now) = (MAX_WAITING / self.sources.len().max(1), self.span.map_or(0, |(_, latest)| latest));
        for source in &mut self.sources {
            while source.must_read_on(self.disorder, room) {
                let read = source.read(self.mapping, now, &mut self.counts);
                read.with_context(|| format!("cannot read {}", source.name))?;
            }
        }
        let heads = self.sources.iter_mut().filter_map(|source| Some((source.waiting.peek()?.0.time, source)));
        let Some((time, source)) = heads.min_by_key(|(time, _)| *time) else {
            return self.counts.check(self.mapping).map(|()| None);
        };
        let Reverse(event) = source.waiting.pop().expect("it has a head");
        source.waiting_bytes -= size(&event);
        self.span = Some((self.span.map_or(time, |(first, _)| first), time));
        Ok(Some((&source.name, event)))
    }
}

impl Source {
    /// Whether an event that is earlier than all those waiting may still come.
    fn must_read_on(&self, disorder: Micros, room: usize) -> bool {
        let is_ripe = |reached| self.waiting.peek().is_some_and(|Reverse(first)| first.time + disorder <= reached);
        self.reached.is_some_and(|reached| !is_ripe(reached)) && self.waiting_bytes < room
    }

    fn read(&mut self, mapping: &Mapping, now: Micros, counts: &mut LineCounts) -> Result<()> {
        let Some(line) = self.log.next_line()? else {
            self.reached = None;
            return self.check_tested(mapping);
        };
        counts.lines += 1;
        let values = self.log.values();
        let (values, tested) = values.split_at(values.len() - self.tested.len());
        if line.fault.is_none() {
            self.tested.iter_mut().zip(tested).for_each(|((_, seen), value)| *seen |= !value.is_empty());
            if !condition::all_hold(&mapping.conditions, tested) {
                counts.not_chosen += 1;
                return Ok(());
            }
        }
        match line.fault.map_or_else(|| mapping.event(line.number, values, &mut self.times), Err) {
            Ok(event) if event.time < now => counts.too_late += 1,
            Ok(event) => {
                counts.whole_seconds &= event.time % SECOND == 0;
                self.reached = Some(event.time);
                self.waiting_bytes += size(&event);
                self.waiting.push(Reverse(event));
            }
            Err(cause) => {
                counts.unreadable += 1;
                if counts.unreadable_examples.len() < MAX_EXAMPLES {
                    let (file, text) = (self.name.clone(), self.log.excerpt());
                    counts.unreadable_examples.push(Unreadable { file, line: line.number, cause, text });
                }
            }
        }
        Ok(())
    }

    /// A mistyped field would choose every line or none, and without the forwarded addresses all clients would be one.
    fn check_tested(&self, mapping: &Mapping) -> Result<()> {
        let (of_conditions, of_hops) = self.tested.split_at(mapping.conditions.len());
        for (field, seen) in of_conditions {
            let names = &self.log.names;
            ensure!(
                *seen || field.is_among(names),
                "it has no field {field}. Its fields are {:.1000}",
                names.join(", ")
            );
        }
        ensure!(of_hops.iter().all(|(_, seen)| *seen), "no line has x_forwarded_for, which --trusted-hops needs");
        Ok(())
    }
}

fn size(event: &Event) -> usize {
    size_of::<Event>() + event.values.size()
}

impl LineCounts {
    /// Refuses a result that would mislead.
    fn check(&self, mapping: &Mapping) -> Result<()> {
        let Self { lines, not_chosen, unreadable, too_late, .. } = *self;
        ensure!(lines > 0, "the log has no requests");
        if let Some(Unreadable { file, line, cause, .. }) = self.unreadable_examples.first() {
            ensure!(unreadable < lines, "no line can be read. {file}:{line}: {cause}");
        }
        let conditions = Vec::from_iter(mapping.conditions.iter().map(ToString::to_string)).join(" and ");
        ensure!(not_chosen == 0 || not_chosen + unreadable < lines, "no line has {conditions}");
        let lines = lines - not_chosen;
        ensure!(
            too_late * 20 <= lines,
            "{too_late} of {lines} lines are far out of order. Sort the log by time, name each proxy's log as a file \
             of its own, or raise --disorder"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 50, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn lines_within_the_disorder_come_out_sorted_and_whole(
            logs in prop::collection::vec(prop::collection::vec((0..3_u64, 0..=10_u64), 1..60), 1..4),
        ) {
            let mapping = Mapping::new(Vec::new(), Field::usual_time());
            let (mut stream, mut expected) = (Stream::new(&mapping, Duration::from_secs(10)), Vec::new());
            for requests in logs {
                let (mut text, mut end) = ("time\n".to_owned(), 1_800_000_000);
                for (gap, duration) in requests {
                    end += gap;
                    text += &format!("{}\n", end - duration);
                    expected.push((end - duration) * SECOND);
                }
                stream.add("log".into(), Cursor::new(text)).unwrap();
            }
            expected.sort_unstable();
            let times: Vec<_> = std::iter::from_fn(|| Some(stream.next_event().unwrap()?.1.time)).collect();
            prop_assert_eq!(times, expected);
        }
    }
}
