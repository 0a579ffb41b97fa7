//! From a file's bytes to its text.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Up to `length` bytes from the start of the text, and all of it. Bytes that are not UTF-8 stay as they are, as they
/// would in a call.
pub fn text(input: impl Read + 'static, length: u64) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let (magic, mut input) = peek(input, GZIP_MAGIC.len() as u64)?;
    if magic == GZIP_MAGIC {
        input = Box::new(MultiGzDecoder::new(input));
    }
    let (head, input) = peek(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input), length)?;
    if head.contains(&b'\n') { Ok((head, input)) } else { peek(ReturnsAsNewlines(input), length) }
}

fn peek(mut input: impl Read + 'static, length: u64) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    input.by_ref().take(length).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(input))))
}

/// For a file whose lines end in CR alone, as a spreadsheet's "CSV (Macintosh)" does.
struct ReturnsAsNewlines<R>(R);

impl<R: Read> Read for ReturnsAsNewlines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        buffer[..length].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(length)
    }
}
