//! Mistakes and warnings, each with its place and cause.

use std::fmt::{self, Write};

use indexmap::IndexSet;
use serde::Serialize;

/// The most errors, and the most warnings, that one load lists. The rest are only counted.
const MAX_LISTED: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Problem {
    pub severity: Severity,
    /// A file's path, or an xDS resource's name.
    pub file: String,
    pub line: Option<u32>,
    /// Free of control characters.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{}: {severity}: {}", location(&self.file, self.line), self.message)
    }
}

/// Everything that one load found, in the order of files and lines.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, thiserror::Error)]
pub struct Problems {
    #[serde(rename = "problems")]
    pub list: Vec<Problem>,
    /// How many more there were.
    pub unlisted: usize,
}

impl Problems {
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.list.iter().filter(|problem| problem.severity == Severity::Error)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        self.list.iter().filter(|problem| problem.severity == Severity::Warning)
    }
}

/// One problem a line.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (i, problem) in self.list.iter().enumerate() {
            write!(f, "{}{problem}", if i == 0 { "" } else { "\n" })?;
        }
        if self.unlisted > 0 {
            write!(f, "\nand {} more", self.unlisted)?;
        }
        Ok(())
    }
}

/// Where something was written. Line 0 stands for the whole file, or for a source that has no lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub(super) file: u32,
    pub(super) line: u32,
}

impl Place {
    pub(super) fn at(self, line: u32) -> Self {
        Self { line, ..self }
    }

    pub(super) fn describe(self, files: &[String]) -> String {
        location(&files[self.file as usize], (self.line > 0).then_some(self.line))
    }
}

fn location(file: &str, line: Option<u32>) -> String {
    line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}"))
}

/// Collects problems. One that an alias or the overlay repeats is listed once.
#[derive(Default)]
pub(super) struct Report {
    files: Vec<String>,
    errors: IndexSet<(Place, String)>,
    warnings: IndexSet<(Place, String)>,
    unlisted: usize,
}

impl Report {
    pub fn add_file(&mut self, name: &str) -> Place {
        self.files.push(printable(name));
        Place { file: self.files.len() as u32 - 1, line: 0 }
    }

    pub fn describe(&self, place: Place) -> String {
        place.describe(&self.files)
    }

    pub fn error(&mut self, place: Place, cause: impl fmt::Display) {
        self.add(Severity::Error, place, cause);
    }

    pub fn add(&mut self, severity: Severity, place: Place, cause: impl fmt::Display) {
        let list = if severity == Severity::Error { &mut self.errors } else { &mut self.warnings };
        if list.len() < MAX_LISTED {
            list.insert((place, printable(&cause.to_string())));
        } else {
            self.unlisted += 1;
        }
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// The problems, and the names that places refer to.
    pub fn finish(self) -> (Problems, Vec<String>) {
        let errors = self.errors.into_iter().map(|found| (Severity::Error, found));
        let mut all: Vec<_> = errors.chain(self.warnings.into_iter().map(|found| (Severity::Warning, found))).collect();
        all.sort_by_key(|(_, (place, _))| *place);
        let list = all.into_iter().map(|(severity, (Place { file, line }, message))| Problem {
            severity,
            file: self.files[file as usize].clone(),
            line: (line > 0).then_some(line),
            message,
        });
        (Problems { list: list.collect(), unlisted: self.unlisted }, self.files)
    }
}

/// Escapes control characters, so that the text is safe in a log or a terminal.
pub fn printable(text: &str) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut out, c| {
        let _ = if c.is_control() { write!(out, "{}", c.escape_default()) } else { out.write_char(c) };
        out
    })
}

/// A user's text for a message: in quotes, and cut short if it is long.
pub(super) fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The candidate that `word` most resembles, if any is close.
pub(super) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| text.chars().take(128).flat_map(char::to_lowercase).collect::<String>();
    let word = fold(word);
    let close = candidates.into_iter().filter_map(|candidate| {
        let folded = fold(candidate);
        let edits = strsim::osa_distance(&word, &folded);
        // Few edits catch a slip in a short word; a common start catches an ending that was added or left off.
        (edits * 3 <= folded.len() || strsim::jaro_winkler(&word, &folded) > 0.8).then_some((edits, candidate))
    });
    close.min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
}
