//! Counters as a table for a terminal, and as CSV for a spreadsheet.

use anyhow::Result;
use jiff::SignedDuration;
use percent_encoding::percent_encode_byte;

use crate::{admin::counters::Counter, cli::output};

/// The counters are all current, or all of ended windows.
pub fn text(counters: &[Counter], with_keys: bool) -> String {
    let [first, second] = match counters.iter().any(|counter| counter.window.is_some()) {
        true => ["FROM", "UNTIL"],
        false => [">REMAINING", ">RESET IN"],
    };
    let headings = ["DOMAIN", "DESCRIPTOR", ">USED", ">HELD", first, second, "LIMIT", "KEY"];
    let any_holds = counters.iter().any(|counter| counter.held.is_some());
    let is_shown = |heading: &&str| (any_holds || *heading != ">HELD") && (with_keys || *heading != "KEY");
    let cells = |counter| headings.iter().zip(row(counter)).filter(|(it, _)| is_shown(it)).map(|(_, cell)| cell);
    output::table(&Vec::from_iter(headings.into_iter().filter(is_shown)), counters.iter().map(cells))
}

fn row(counter: &Counter) -> [String; 8] {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let reset = counter.reset_seconds.filter(|&seconds| seconds > 0 && !counter.is_unused());
    let [first, second] = match &counter.window {
        Some(window) => [window.start, window.end].map(|time| time.to_string()),
        None => [
            if counter.in_penalty { "0 (penalty)".into() } else { or_dash(counter.remaining.map(|it| it.to_string())) },
            or_dash(reset.map(|seconds| format!("{:#}", SignedDuration::from_secs(seconds.cast_signed())))),
        ],
    };
    [
        counter.domain.clone(),
        counter.descriptor.clone(),
        or_dash(counter.used.map(|used| used.to_string())),
        or_dash(counter.held.map(|held| held.to_string())),
        first,
        second,
        match (&counter.limit, &counter.name) {
            (Some(limit), _) => limit.text.clone(),
            (None, Some(name)) => format!("named {name}, in several rules"),
            (None, None) => "not from a rule in force".into(),
        },
        counter.key.clone(),
    ]
}

pub const CSV_HEADINGS: &str = "domain,descriptor,name,used,limit,remaining,reset_seconds,window_start,window_end,key";

/// The rows under [`CSV_HEADINGS`].
pub fn csv(counters: &[Counter]) -> Result<String> {
    fn plain(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let mut rows = csv::Writer::from_writer(Vec::new());
    for Counter { domain, descriptor, name, limit, used, remaining, reset_seconds, window, key, .. } in counters {
        rows.write_record([
            inert(domain),
            inert(descriptor),
            plain(name.as_deref().map(inert)),
            plain(*used),
            plain(limit.as_ref().map(|limit| limit.burst.unwrap_or(limit.requests_per_unit))),
            plain(*remaining),
            plain(*reset_seconds),
            plain(window.as_ref().map(|window| window.start)),
            plain(window.as_ref().map(|window| window.end)),
            inert(key),
        ])?;
    }
    Ok(String::from_utf8(rows.into_inner()?)?)
}

/// Text that no spreadsheet takes for a formula, also where it splits cells at semicolons. It uses `%XX`, so a descriptor
/// can still be pasted into a command.
fn inert(text: &str) -> String {
    let mut cell = String::with_capacity(text.len());
    for (at, c) in output::safe(text).char_indices() {
        match c {
            '=' | '+' | '-' | '@' | ' ' if at == 0 => cell += percent_encode_byte(c as u8),
            ';' | '"' => cell += percent_encode_byte(c as u8),
            c => cell.push(c),
        }
    }
    cell
}
