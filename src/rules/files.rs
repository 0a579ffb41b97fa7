//! Rule files on disk. A folder is read as Kubernetes mounts one: symlinks are followed and dot entries skipped.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{Builder, Problems, Rules};

/// The most text in all rule files together.
pub const MAX_BYTES: usize = 32 << 20;
const MAX_ENTRIES: usize = 10_000;
const MAX_FOLDER_DEPTH: usize = 8;
const BACKUP_ENDINGS: [&str; 8] = ["~", "#", ".bak", ".orig", ".rej", ".swp", ".swo", ".tmp"];

/// A file's text, or why it could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    path: PathBuf,
    text: Result<String, Unreadable>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Unreadable {
    line: Option<u32>,
    cause: String,
    /// The system failed, which it may stop doing.
    may_pass: bool,
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        Self { line: None, cause: format!("cannot be read: {error}"), may_pass: error.raw_os_error().is_some() }
    }
}

/// Loads the paths as one set of rules. A folder stands for every file in it and the folders inside it.
pub fn load(paths: &[impl AsRef<Path>], overlay: Option<&Path>, merge_domains: bool) -> Result<Rules, Problems> {
    let mut builder = Builder::new(merge_domains);
    overlay.into_iter().for_each(|path| File::read(path).add_as_overlay(&mut builder));
    paths.iter().map(AsRef::as_ref).for_each(|path| add_all(path, &read_all(path), &mut builder));
    builder.finish()
}

/// Adds the files that were read from `path`.
pub fn add_all(path: &Path, files: &[File], builder: &mut Builder) {
    if files.is_empty() {
        builder.add_warning(&path.display().to_string(), "the folder has no rule files, so nothing is limited");
    }
    files.iter().for_each(|file| file.add(builder, Builder::add_yaml));
}

/// Reads the files that [`list`] finds, up to the first one past the limit of size.
pub fn read_all(path: &Path) -> Vec<File> {
    let (mut files, mut room) = (Vec::new(), MAX_BYTES);
    for (path, found) in list(path) {
        let text = found.and_then(|_| read_bytes(&path, room));
        let full = text.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::FileTooLarge);
        room -= text.as_ref().map_or(0, Vec::len);
        files.push(File::new(&path, text));
        if full {
            break;
        }
    }
    files
}

/// The rule files at `path`, sorted by name, each with what it links to or the error that stands in its place.
pub fn list(path: &Path) -> Vec<(PathBuf, io::Result<fs::Metadata>)> {
    let (mut found, mut entries) = (Vec::new(), 0);
    if let Err(error) = walk(path, 0, &mut entries, &mut found) {
        found = vec![(path.to_owned(), Err(error))];
    }
    found
}

/// Fails only when a limit is passed; any other error is listed in its file's place.
fn walk(
    path: &Path,
    depth: usize,
    entries: &mut usize,
    found: &mut Vec<(PathBuf, io::Result<fs::Metadata>)>,
) -> io::Result<()> {
    *entries += 1;
    if *entries > MAX_ENTRIES {
        return Err(io::Error::other(format!("it holds more than {MAX_ENTRIES} files and folders")));
    }
    if depth > MAX_FOLDER_DEPTH {
        return Err(io::Error::other(format!(
            "folders are nested more than {MAX_FOLDER_DEPTH} deep; is a link a loop?"
        )));
    }
    match fs::metadata(path) {
        Ok(metadata) if metadata.is_dir() => match children(path) {
            Ok(children) => children.iter().try_for_each(|child| walk(child, depth + 1, entries, found))?,
            Err(error) => found.push((path.to_owned(), Err(error))),
        },
        // A socket or a pipe that happens to lie in the folder.
        Ok(metadata) if depth > 0 && !metadata.is_file() => {}
        other => found.push((path.to_owned(), other)),
    }
    Ok(())
}

fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut children = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let text = name.to_string_lossy();
        if !(text.starts_with('.') || text == "lost+found" || BACKUP_ENDINGS.iter().any(|end| text.ends_with(end))) {
            children.push(folder.join(&name));
        }
    }
    children.sort();
    Ok(children)
}

/// Drops a byte order mark, and turns UTF-16 that has one into UTF-8.
fn read_bytes(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let reader = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(fs::File::open(path)?);
    let mut bytes = Vec::new();
    if reader.take(most as u64 + 1).read_to_end(&mut bytes)? > most {
        let cause = format!("the rules come to more than {} MiB", MAX_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    bytes.shrink_to_fit();
    Ok(bytes)
}

impl File {
    pub fn read(path: &Path) -> Self {
        Self::new(path, read_bytes(path, MAX_BYTES))
    }

    fn new(path: &Path, bytes: io::Result<Vec<u8>>) -> Self {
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

    pub fn add_as_overlay(&self, builder: &mut Builder) {
        self.add(builder, Builder::add_overlay);
    }

    fn add(&self, builder: &mut Builder, add: fn(&mut Builder, &str, &str)) {
        let name = self.path.display().to_string();
        match &self.text {
            Ok(text) => add(builder, &name, text),
            Err(Unreadable { line, cause, .. }) => builder.add_error(&name, *line, cause),
        }
    }
}
