//! The text of one file on disk.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most text in all rule files together.
pub const MAX_BYTES: usize = 32 << 20;

/// A file's text, or why it could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub(super) path: PathBuf,
    pub(super) text: Result<String, Unreadable>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Unreadable {
    pub line: Option<u32>,
    pub cause: String,
    /// The system failed, which it may stop doing.
    may_pass: bool,
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        Self { line: None, cause: format!("cannot be read: {error}"), may_pass: error.raw_os_error().is_some() }
    }
}

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8.
pub(super) fn read_bytes(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let reader = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(fs::File::open(path)?);
    let mut bytes = Vec::new();
    if reader.take(most as u64 + 1).read_to_end(&mut bytes)? > most {
        let cause = format!("the files come to more than {} MiB", MAX_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    bytes.shrink_to_fit();
    Ok(bytes)
}

impl File {
    pub fn read(path: &Path) -> Self {
        Self::new(path, read_bytes(path, MAX_BYTES))
    }

    /// Refuses a pipe or a device, whose reader could wait for ever.
    pub fn read_regular(path: &Path) -> Self {
        match fs::metadata(path) {
            Ok(found) if !found.is_file() => Self::new(path, Err(io::Error::other("it is not a file"))),
            _ => Self::read(path),
        }
    }

    pub(super) fn new(path: &Path, bytes: io::Result<Vec<u8>>) -> Self {
        let text = bytes.map_err(Unreadable::from).and_then(|bytes| {
            String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = Some(1 + memchr::memchr_iter(b'\n', valid).count() as u32);
                Unreadable {
                    line,
                    cause: "the text is not UTF-8; save the file in that encoding".into(),
                    may_pass: false,
                }
            })
        });
        Self { path: path.to_owned(), text }
    }

    /// Whether the system failed to read the file, and would now. It costs one byte's read to tell.
    pub fn has_recovered(&self) -> bool {
        matches!(self.text, Err(Unreadable { may_pass: true, .. }))
            && fs::File::open(&self.path).and_then(|mut file| file.read(&mut [0])).is_ok()
    }
}
