//! The files of `sluicegate test`: calls at given times, and the verdicts that they should get.

use std::path::{Path, PathBuf};

use jiff::{Timestamp, civil::DateTime, tz::Offset};
use schemars::JsonSchema;

use super::{
    problem::{Place, Problems, Report, quote},
    spec::{Count, Field, Section, Text, Texts, Time, Word, section},
    text_file::{File, Unreadable},
    yaml::{self, Node, Read, Reader},
};
use crate::{
    call::Descriptor,
    limit::{Keyword, MAX_LIMIT, Micros, SECOND},
};

/// Where each test's clock starts: 1 January 2024, a Monday, so that a window of each unit has just begun.
const START: Micros = 1_704_067_200 * SECOND;
/// The year 2200, well within the times that the stores count exactly.
const END: Micros = 7_258_118_400 * SECOND;
const MAX_CALLS: u64 = 10_000_000;

section! {
    /// Tests of one set of rules.
    TestFileSpec, "the top level of a test file", required ["tests"] {
        /// The rule file or folder, from this file's folder.
        rules: Text,
        /// An overlay to apply, from this file's folder.
        overlay: Text,
        /// The domain of the calls. It is needed if the rules have several.
        domain: Text,
        /// Each starts with nothing used, at 2024-01-01T00:00:00Z.
        tests: Vec<TestSpec>,
    }
}

section! {
    /// Calls that share their counters.
    TestSpec, "a test", required ["name", "steps"] {
        /// What the test shows.
        name: Text,
        /// Taken in order, up to the first that fails.
        steps: Vec<StepSpec>,
    }
}

section! {
    /// One call, or the same call several times.
    StepSpec, "a step", required ["call", "expect"] {
        /// A descriptor such as user=ann,path=/x, or a list of them for one call.
        call: Texts,
        /// The verdict on each of the step's calls.
        expect: Word<Expected>,
        /// How many such calls to make. The default is 1.
        times: Count,
        /// Sets the clock first, such as to 2027-01-31T23:59:59Z.
        at: Text,
        /// Moves the clock on first, such as by 100ms, 90s or 1d.
        after: Time,
        /// The time between the step's calls. The default is none.
        every: Time,
        /// The request's hits_addend.
        hits: Count,
        /// Each descriptor's own hits_addend. 0 checks without spending.
        cost: Count,
        /// Gives this much back.
        refund: Count,
        /// How long each request holds its in_flight places and reservations. The default is no time.
        lasts: Time,
        /// What each request reports at its end, in place of its reservation.
        usage: Count,
        /// What the limit with the least left should have after the last call.
        remaining: Count,
        /// The name of a limit, or the path of a rule, that should refuse.
        by: Text,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    Allowed,
    Refused,
    /// Allowed, and a shadow rule would have refused it.
    Shadowed,
    /// Allowed, because no descriptor has a rule.
    Unmatched,
}

impl Keyword for Expected {
    const WORDS: &'static [(&'static str, Self)] = &[
        ("allowed", Self::Allowed),
        ("refused", Self::Refused),
        ("shadowed", Self::Shadowed),
        ("unmatched", Self::Unmatched),
    ];
}

/// One document of a file.
pub struct Suite {
    pub rules: Option<PathBuf>,
    pub overlay: Option<PathBuf>,
    pub domain: Option<String>,
    pub tests: Vec<Test>,
}

pub struct Test {
    pub name: String,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub line: u32,
    pub descriptors: Vec<Descriptor>,
    pub hits: u32,
    /// The time of the first call.
    pub start: Micros,
    pub every: Micros,
    pub times: u64,
    pub lasts: Micros,
    pub usage: Option<u32>,
    pub expected: Expected,
    pub remaining: Option<u64>,
    pub by: Option<String>,
}

pub fn read(path: &Path) -> Result<Vec<Suite>, Problems> {
    let mut checker = Checker { report: Report::default(), now: START, calls: 0 };
    let file = checker.report.add_file(&path.display().to_string());
    let specs = match File::read(path).text {
        Ok(text) => yaml::read(&text, file, &mut checker.report),
        Err(Unreadable { line, cause, .. }) => {
            checker.report.error(file.at(line.unwrap_or(0)), cause);
            Vec::new()
        }
    };
    let suites = specs.into_iter().map(|spec| checker.suite(spec, path.parent().unwrap_or(path))).collect();
    if checker.report.has_errors() { Err(checker.report.finish().0) } else { Ok(suites) }
}

struct Checker {
    report: Report,
    /// The time of the test's latest call.
    now: Micros,
    calls: u64,
}

impl Checker {
    fn suite(&mut self, spec: TestFileSpec, folder: &Path) -> Suite {
        let tests = self.required(spec.tests, "tests", spec.place).into_iter().flatten();
        Suite {
            rules: spec.rules.text().map(|path| folder.join(path)),
            overlay: spec.overlay.text().map(|path| folder.join(path)),
            domain: spec.domain.text().map(String::from),
            tests: tests.filter_map(|test| self.test(test)).collect(),
        }
    }

    fn test(&mut self, spec: TestSpec) -> Option<Test> {
        self.now = START;
        let (name, steps) =
            (self.required(spec.name, "name", spec.place), self.required(spec.steps, "steps", spec.place));
        let steps = steps?.into_iter().enumerate().filter_map(|(i, step)| self.step(step, i == 0)).collect();
        Some(Test { name: name?.0.into(), steps })
    }

    fn step(&mut self, spec: StepSpec, is_first: bool) -> Option<Step> {
        let times = self.count("times", &spec.times, 1, MAX_CALLS).unwrap_or(1);
        let (start, every) = (self.start(&spec, is_first), micros(&spec.every));
        (self.now, self.calls) = (start.saturating_add(every.saturating_mul(times - 1)), self.calls + times);
        let hits = self.count("hits", &spec.hits, 0, u32::MAX.into()).unwrap_or(0) as u32;
        let (cost, refund) =
            (self.count("cost", &spec.cost, 0, MAX_LIMIT), self.count("refund", &spec.refund, 1, MAX_LIMIT));
        let usage = self.count("usage", &spec.usage, 0, u32::MAX.into()).map(|usage| usage as u32);
        let can_refuse = matches!(spec.expect.word(), None | Some(Expected::Refused | Expected::Shadowed));
        let mistakes = [
            (self.now > END, "the clock goes past the year 2200".into()),
            (self.calls > MAX_CALLS, format!("the file makes more than {MAX_CALLS} calls")),
            (spec.at.is_set() && spec.after.is_set(), "a step takes at or after, not both".into()),
            (cost.and(refund).is_some(), "a step takes cost or refund, not both".into()),
            (spec.by.is_set() && !can_refuse, "by goes with expect: refused or shadowed".into()),
            (spec.call.value.as_ref().is_some_and(|call| call.0.is_empty()), "call has no descriptor".into()),
        ];
        mistakes.into_iter().filter(|(found, _)| *found).for_each(|(_, cause)| self.report.error(spec.place, cause));

        let (call, expected) =
            (self.required(spec.call, "call", spec.place), self.required(spec.expect, "expect", spec.place));
        let descriptors = call?.0.into_iter().filter_map(|(place, text)| {
            let entries =
                text.0.parse::<Descriptor>().map_err(|cause| self.report.error(place, format_args!("call: {cause}")));
            Some(Descriptor { hits_addend: cost.or(refund), refund: refund.is_some(), ..entries.ok()? })
        });
        let (line, descriptors, Word(expected)) = (spec.place.line, descriptors.collect(), expected?);
        let (remaining, by) = (spec.remaining.value.map(|Count(count)| count), spec.by.text().map(String::from));
        Some(Step {
            line,
            descriptors,
            hits,
            start,
            every,
            times,
            lasts: micros(&spec.lasts),
            usage,
            expected,
            remaining,
            by,
        })
    }

    fn start(&mut self, spec: &StepSpec, is_first: bool) -> Micros {
        let Some(text) = spec.at.text() else { return self.now.saturating_add(micros(&spec.after)) };
        let time = text.parse().ok().or_else(|| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok());
        let cause = match time.and_then(|time: Timestamp| Micros::try_from(time.as_microsecond()).ok()) {
            Some(time @ 1..) if is_first || time >= self.now => return time,
            Some(1..) => "is before the call above it",
            _ => "is not a time after 1970, such as 2027-01-31T23:59:59Z",
        };
        self.report.error(spec.at.place, format_args!("at: {} {cause}", quote(text)));
        self.now
    }

    fn count(&mut self, name: &str, field: &Field<Count>, least: u64, most: u64) -> Option<u64> {
        field.within(name, least, most).map_err(|cause| self.report.error(field.place, cause)).ok()?
    }

    fn required<T>(&mut self, field: Field<T>, name: &str, place: Place) -> Option<T> {
        if field.is_missing() {
            self.report.error(place, format_args!("{name} is missing or empty"));
        }
        field.value
    }
}

fn micros(field: &Field<Time>) -> Micros {
    field.value.map_or(0, |Time(time)| time)
}
