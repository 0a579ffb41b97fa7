//! CSV with a header, and commas, semicolons, tabs or bars between its cells.

use std::io::{Read, Take};

use anyhow::{Result, bail, ensure};
use csv::{ByteRecord, ReaderBuilder, Terminator};

use super::{
    field::{Field, same_name},
    line::{Cells, Input, Line, MAX_LINE},
};

pub struct Header {
    /// The bytes and lines up to its end, with any title above it.
    length: u64,
    lines: u64,
    separator: u8,
    pub names: Vec<String>,
}

impl Header {
    /// The first line of `head` that has a column for the time.
    pub fn find(head: &[u8], time: &Field) -> Option<Self> {
        let mut length = 0;
        (1..).zip(head.split_inclusive(|&byte| byte == b'\n')).take(100).find_map(|(lines, line)| {
            length += line.len() as u64;
            let split = |separator| {
                let cells = csv_reader(separator, line).into_byte_records().next()?.ok()?;
                let names: Vec<_> = cells.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
                time.is_among(&names).then_some(Self { length, lines, separator, names })
            };
            // Of equals, the last wins.
            b"|\t;,".iter().filter_map(|&separator| split(separator)).max_by_key(|header| header.names.len())
        })
    }
}

fn csv_reader<R: Read>(separator: u8, input: R) -> csv::Reader<R> {
    // With the default terminator, the line numbers of a CRLF file lag by one.
    let terminator = Terminator::Any(b'\n');
    ReaderBuilder::new()
        .delimiter(separator)
        .terminator(terminator)
        .has_headers(false)
        .flexible(true)
        .from_reader(input)
}

pub struct Csv {
    rows: csv::Reader<Take<Input>>,
    row: ByteRecord,
    header: Header,
    /// The column of each wanted name.
    wanted: Vec<Option<usize>>,
}

impl Csv {
    pub fn new(mut input: Input, header: Header, wanted: &[String]) -> Result<Self> {
        std::io::copy(&mut input.by_ref().take(header.length), &mut std::io::sink())?;
        let column = |wanted: &String| {
            let mut columns = (0..header.names.len()).filter(|&column| same_name(&header.names[column], wanted));
            let first = columns.next();
            ensure!(columns.next().is_none(), "two columns are called {wanted}");
            Ok(first)
        };
        let wanted = wanted.iter().map(column).collect::<Result<_>>()?;
        Ok(Self { rows: csv_reader(header.separator, input.take(0)), row: ByteRecord::new(), header, wanted })
    }

    pub fn next_line(&mut self, cells: &mut Cells) -> Result<Option<Line>> {
        let (columns, separator) = (self.header.names.len(), self.header.separator);
        loop {
            let first = self.header.lines + self.rows.position().line();
            self.rows.get_mut().set_limit(MAX_LINE);
            if !self.rows.read_byte_record(&mut self.row)? {
                return Ok(None);
            }
            let is_row = |line: &[u8]| memchr::memchr_iter(separator, line).count() + 1 >= columns.max(2);
            let has_swallowed_rows = self.row.as_slice().split(|&byte| byte == b'\n').skip(1).any(is_row);
            if has_swallowed_rows || self.rows.get_ref().limit() == 0 {
                bail!("line {first} opens a quote that is not closed, or is longer than {MAX_LINE} bytes");
            }
            if self.row.as_slice().trim_ascii().is_empty() {
                continue;
            }
            for (cell, column) in self.wanted.iter().enumerate() {
                cells.set(cell, column.and_then(|column| self.row.get(column)).unwrap_or_default());
            }
            let is_too_wide = self.row.iter().skip(columns).any(|cell| !cell.trim_ascii().is_empty());
            let fault = is_too_wide.then(|| format!("it has {} cells, and the header {columns}", self.row.len()));
            return Ok(Some(Line { number: first.max(self.header.lines + self.rows.position().line() - 1), fault }));
        }
    }

    pub fn last_text(&self) -> Vec<u8> {
        Vec::from_iter(&self.row).join(&self.header.separator)
    }
}
