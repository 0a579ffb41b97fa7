//! What every format makes of a line.

use std::io::{BufReader, Read};

/// The longest line, in bytes.
pub const MAX_LINE: u64 = 1 << 20;

pub type Input = BufReader<Box<dyn Read>>;

/// Reads a format that has one request on each line.
pub trait Reader {
    /// Sets every cell, or says what is wrong with the line.
    fn read(&self, line: &[u8], cells: &mut Cells) -> Result<(), String>;
}

/// The current line's value for each source of each wanted field.
pub struct Cells(pub Vec<Vec<u8>>);

impl Cells {
    /// Logs write a dash for a value that is absent.
    pub fn set(&mut self, cell: usize, value: &[u8]) {
        let value = value.trim_ascii();
        if value == b"-" { b"" } else { value }.clone_into(&mut self.0[cell]);
    }
}

pub struct Line {
    pub number: u64,
    /// Why it cannot be read.
    pub fault: Option<String>,
}
