//! Reads one access log, in whichever format it is, and gives the wanted fields of each line.

mod decode;
mod delimited;
mod field;
mod json;
mod line;
mod prefix;
mod text;
pub mod time;

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Read},
};

use anyhow::{Context, Result, bail, ensure};
use smallvec::SmallVec;

pub use self::field::Field;
use self::{
    delimited::{Csv, Header},
    json::Json,
    line::{Cells, Input, Line, MAX_LINE, Reader},
    text::Text,
};

/// The format is told from this many bytes, which reach past a proxy's start-up messages.
const HEAD: u64 = 256 << 10;

pub struct Log {
    format: Format,
    fields: Vec<Field>,
    cells: Cells,
    /// The fields that the log has. Those of a JSON log are from its first lines.
    pub names: Vec<String>,
}

enum Format {
    Lines { reader: Box<dyn Reader>, input: Input, line: Vec<u8>, number: u64 },
    Csv(Box<Csv>),
}

impl Log {
    /// The first of `fields` is the time. The input may be compressed with gzip.
    pub fn open(input: impl Read + 'static, fields: Vec<Field>) -> Result<Self> {
        let (head, input) = decode::text(input, HEAD)?;
        ensure!(!head.trim_ascii().is_empty(), "it is empty");
        let input = BufReader::with_capacity(64 << 10, input);
        let wanted: Vec<_> = fields.iter().flat_map(|field| &field.sources).map(|(name, _)| name.clone()).collect();
        let mut cells = Cells(vec![Vec::new(); wanted.len()]);

        let lines = || head.split(|&byte| byte == b'\n').map(prefix::unwrapped);
        let json_names = Vec::from_iter(lines().flat_map(|line| Json::names(&line)).collect::<BTreeSet<_>>());
        let json: (Box<dyn Reader>, _, _) = (Box::new(Json { wanted: wanted.clone() }), json_names, 1);
        // Of equals the last wins, and a prefix of three words makes any line look like a web server's.
        let texts = [&text::COMBINED, &text::ENVOY, &text::ISTIO]
            .map(|layout| (Box::new(Text::new(layout, &wanted)) as _, layout.names(), fields.len()));
        let votes = texts
            .into_iter()
            .chain([json])
            .map(|format| (lines().filter(|line| format.0.read(line, &mut cells).is_ok()).count(), format));
        // A JSON line may leave out any field but the time, so the others need not be among the first lines.
        let (format, names, required) = match votes.filter(|(votes, _)| *votes > 0).max_by_key(|(votes, _)| *votes) {
            Some((_, (reader, names, required))) => {
                (Format::Lines { reader, input, line: Vec::new(), number: 0 }, names, required)
            }
            None => {
                let header = Header::find(&head, &fields[0]).with_context(|| unknown_format(&head, &fields[0]))?;
                let names = header.names.clone();
                (Format::Csv(Box::new(Csv::new(input, header, &wanted)?)), names, fields.len())
            }
        };
        if let Some(missing) = fields[..required].iter().find(|field| !field.is_among(&names)) {
            bail!("it has no field {missing}. Its fields are {:.1000}", names.join(", "));
        }
        Ok(Self { format, fields, cells, names })
    }

    /// Moves to the next line that is not blank.
    pub fn next_line(&mut self) -> Result<Option<Line>> {
        match &mut self.format {
            Format::Csv(csv) => csv.next_line(&mut self.cells),
            Format::Lines { reader, input, line, number } => loop {
                line.clear();
                *number += 1;
                let fault = match input.take(MAX_LINE).read_until(b'\n', line)? as u64 {
                    0 => return Ok(None),
                    MAX_LINE if !line.ends_with(b"\n") => {
                        input.skip_until(b'\n')?;
                        Some(format!("it is longer than {MAX_LINE} bytes"))
                    }
                    _ if line.trim_ascii().is_empty() => continue,
                    _ => reader.read(&prefix::unwrapped(line), &mut self.cells).err(),
                };
                return Ok(Some(Line { number: *number, fault }));
            },
        }
    }

    /// The line's value of each wanted field. An absent one is empty.
    pub fn values(&self) -> SmallVec<[&[u8]; 8]> {
        let mut rest = &self.cells.0[..];
        let value = |field: &Field| field.value(rest.split_off(..field.sources.len()).expect("each source has a cell"));
        self.fields.iter().map(value).collect()
    }

    /// The start of the line, to show to the user.
    pub fn excerpt(&self) -> String {
        match &self.format {
            Format::Csv(csv) => excerpt(&csv.last_text()),
            Format::Lines { line, .. } => excerpt(line),
        }
    }
}

fn excerpt(line: &[u8]) -> String {
    format!("{:.120}", String::from_utf8_lossy(line.trim_ascii()))
}

fn unknown_format(head: &[u8], time: &Field) -> String {
    if let [b'{', ..] = head.trim_ascii_start().strip_prefix(b"[").unwrap_or(head).trim_ascii_start() {
        return "its JSON is not one whole object on each line; `jq -c` or, for an array, `jq -c '.[]'` makes it so"
            .into();
    }
    format!(
        "it is not one JSON object a line, Envoy's or Istio's default text, the combined log format, or CSV with a \
         header that has the column {time} (name another with --time). It starts: {}",
        excerpt(head.trim_ascii_start().split(|&byte| byte == b'\n').next().unwrap_or_default())
    )
}
