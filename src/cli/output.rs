//! How commands answer: results on standard output, as text or JSON, and a verdict in the exit code.

use std::{
    fmt::{Display, Write as _},
    io::{self, Write as _},
    process::ExitCode,
};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// The verdict of a command that did its job. One that could not returns an error, and exits with 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Exits with 0.
    Yes,
    /// Exits with 1: the rules have mistakes, the call was refused, nothing matched.
    No,
}

impl Outcome {
    pub fn of(yes: bool) -> Self {
        if yes { Self::Yes } else { Self::No }
    }
}

impl From<Outcome> for ExitCode {
    fn from(outcome: Outcome) -> Self {
        Self::from(u8::from(outcome == Outcome::No))
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Format {
    /// Print JSON instead of text
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints a result. `text` is its readable form, and is left out under `--json`.
    pub fn print<T: Display>(self, result: &impl Serialize, text: impl FnOnce() -> T) -> Result<()> {
        if self.json { print(json(result)?) } else { print(text()) }
    }
}

/// Nobody reads standard output any more, as after `| head`. The command ends quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

/// Prints a result with one final newline. A closed pipe is no error, so the exit code still gives the verdict.
pub fn print(text: impl Display) -> Result<()> {
    stream(text).or_else(|error| if error.is::<Closed>() { Ok(()) } else { Err(error) })
}

/// Prints one part of a long result, and fails with [`Closed`] when the rest is not wanted.
pub fn stream(text: impl Display) -> Result<()> {
    let text = format!("{}\n", text.to_string().trim_end_matches('\n'));
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints a remark that is not part of the result.
pub fn remark(text: impl Display) {
    // There is nowhere left to report a failure to write here.
    let _ = writeln!(anstream::stderr(), "{text}");
}

/// Indented JSON that is as safe in a terminal as [`safe`] text.
pub fn json(value: &impl Serialize) -> Result<String> {
    let mut escaped = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        if c != '\n' && steers_terminal(c) { write!(escaped, "\\u{:04x}", u32::from(c))? } else { escaped.push(c) }
    }
    Ok(escaped)
}

/// Someone else's text, on one line, with nothing left that a terminal would act on.
pub fn safe(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if steers_terminal(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// Control characters, and those that reorder or break a line.
fn steers_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Aligned columns of [`safe`] cells. A heading that starts with `>` aligns its column to the right.
pub fn table<Row: IntoIterator<Item = String>>(headings: &[&str], rows: impl IntoIterator<Item = Row>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| safe(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// A bar on standard error, if that is a terminal, which clears itself when dropped. Without a length it spins.
pub fn progress(length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{bar:30} {percent:>3}%  {wide_msg}"),
        None => (ProgressBar::no_length(), "{spinner} {wide_msg}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b[2J\n\u{9b}\u{202e}";

    #[test]
    fn text_cannot_steer_the_terminal() {
        assert_eq!(safe(HOSTILE), r"é\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(table(&["KEY", ">N"], [["\x07".to_owned(), "12".to_owned()]]), "KEY     N\n\\u{7}  12");
    }

    #[test]
    fn json_cannot_either_and_keeps_its_meaning() {
        let printed = json(&HOSTILE).unwrap();
        assert_eq!(printed, r#""é\u001b[2J\n\u009b\u202e""#);
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), HOSTILE);
    }
}
