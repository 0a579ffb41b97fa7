//! An export as a file, which later releases read: JSON lines, between one with the version and one with their number.

use std::io::{self, BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Serialize};

use crate::limiter::{Adjustment, PortableCounter};

const VERSION: u32 = 1;
/// Above the longest adjustment, with every byte escaped.
const MAX_LINE: usize = 256 << 10;
/// Comes between an item and the CRC-32 of the line up to there.
const BEFORE_CRC: &str = ",\"crc\":";

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Counter(PortableCounter),
    Adjustment(Adjustment),
}

impl Item {
    /// Its line up to the checksum.
    fn text(&self) -> serde_json::Result<String> {
        let mut text = serde_json::to_string(self)?;
        text.pop();
        Ok(text)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    counter: Option<PortableCounter>,
    adjustment: Option<Adjustment>,
    /// A line that was written or changed by hand has none.
    crc: Option<u32>,
    end: Option<u64>,
}

#[derive(Deserialize)]
struct Head {
    sluicegate_export: u32,
}

fn crc(text: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(text);
    crc.sum()
}

pub struct Writer<W> {
    out: W,
    items: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        writeln!(out, "{{\"sluicegate_export\":{VERSION}}}")?;
        Ok(Self { out, items: 0 })
    }

    pub fn write(&mut self, item: &Item) -> io::Result<()> {
        let text = item.text()?;
        self.items += 1;
        writeln!(self.out, "{text}{BEFORE_CRC}{}}}", crc(text.as_bytes()))
    }

    pub fn finish(mut self) -> io::Result<()> {
        writeln!(self.out, "{{\"end\":{}}}", self.items)?;
        self.out.flush()
    }
}

pub struct Reader<'a> {
    text: Box<dyn BufRead + 'a>,
    line: Vec<u8>,
    number: u64,
    items: u64,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: impl Read + 'a) -> Result<Self> {
        let text = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(bytes);
        let mut reader = Self { text: Box::new(BufReader::new(text)), line: Vec::new(), number: 0, items: 0 };
        ensure!(reader.advance()?, "it is empty");
        match serde_json::from_slice(&reader.line) {
            Ok(Head { sluicegate_export: VERSION }) => Ok(reader),
            Ok(Head { sluicegate_export: other }) => {
                bail!("line {}: the export has version {other}, and this release reads {VERSION}", reader.number)
            }
            Err(_) => bail!("line {}: this is not how `counters export` starts a file", reader.number),
        }
    }

    /// The next item and its length, or `None` after the last of a whole file.
    pub fn next(&mut self) -> Result<Option<(Item, usize)>> {
        ensure!(self.advance()?, "line {}: the file is cut short after this line", self.number);
        let item = self.item().with_context(|| format!("line {}", self.number))?;
        ensure!(item.is_some() || !self.advance()?, "line {}: the export has ended already", self.number);
        self.items += 1;
        Ok(item.map(|item| (item, self.line.len())))
    }

    fn item(&self) -> Result<Option<Item>> {
        let line: Line = serde_json::from_slice(&self.line).map_err(|error| {
            // Its own position counts lines from this one.
            anyhow!("{}", error.to_string().replace("at line 1 column", "at column"))
        })?;
        let item = match (line.counter, line.adjustment, line.end) {
            (Some(counter), None, None) => Item::Counter(counter),
            (None, Some(adjustment), None) => Item::Adjustment(adjustment),
            (None, None, Some(items)) if items == self.items => return Ok(None),
            (None, None, Some(items)) => bail!("the export had {items} items, but the file has {}", self.items),
            _ => bail!("it must have one of \"counter\", \"adjustment\" and \"end\""),
        };
        // A tool such as jq may have spelt the same item differently.
        let as_written = memchr::memmem::rfind(&self.line, BEFORE_CRC.as_bytes()).map(|end| crc(&self.line[..end]));
        ensure!(
            line.crc.is_none() || line.crc == as_written || line.crc == Some(crc(item.text()?.as_bytes())),
            "it is damaged. If you changed it on purpose, take out its \"crc\""
        );
        match &item {
            Item::Counter(counter) => counter.check(),
            Item::Adjustment(adjustment) => adjustment.id().map(drop),
        }
        .map_err(anyhow::Error::msg)?;
        Ok(Some(item))
    }

    /// Reads the next line that is not blank, if there is one.
    fn advance(&mut self) -> Result<bool> {
        loop {
            self.line.clear();
            if self.text.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(false);
            }
            self.number += 1;
            ensure!(self.line.len() <= MAX_LINE, "line {}: it has more than {MAX_LINE} bytes", self.number);
            self.line = self.line.trim_ascii().to_vec();
            if !self.line.is_empty() {
                return Ok(true);
            }
        }
    }
}
