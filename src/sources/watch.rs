//! Notices changed files by looking at them, which works alike for swapped symlinks, bind mounts and network volumes.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::writers::Writers;
use crate::rules::files;

pub const LOOK_EVERY: Duration = Duration::from_millis(300);
/// Files are read once they have stayed the same for this many further looks, so that a writer can finish.
const QUIET_LOOKS: u32 = 2;

/// For each file: its device, inode, size and change time, which no write or rename leaves alone.
type Stamp = Vec<(PathBuf, Result<(u64, u64, u64, i64, i64), io::ErrorKind>)>;

pub struct Watch {
    paths: Vec<PathBuf>,
    seen: Stamp,
    /// How many looks have found `seen` again; `None` once it has been read.
    quiet: Option<u32>,
    writers: Writers,
}

impl Watch {
    /// Create it before the first read. The files are read once more when they have been quiet, which catches a write
    /// within the same tick of a coarse file clock.
    pub fn new(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let paths = paths.into_iter().map(|path| path.as_ref().to_owned()).collect();
        let mut watch = Self { paths, seen: Stamp::new(), quiet: Some(0), writers: Writers::default() };
        watch.has_changed();
        watch
    }

    /// Reads the files if they have changed and come to rest. A read during which they changed again is dropped, so
    /// the result never mixes two versions.
    pub fn look<T>(&mut self, read: impl FnOnce(&[PathBuf]) -> T) -> Option<T> {
        if self.has_changed() || self.quiet.is_none() || self.writers.are_busy() {
            return None;
        }
        self.quiet = self.quiet.map(|looks| looks + 1);
        self.quiet.take_if(|looks| *looks >= QUIET_LOOKS)?;
        let contents = read(&self.paths);
        (!self.has_changed()).then_some(contents)
    }

    /// Has the files read again though they look the same.
    pub fn retry(&mut self) {
        self.quiet.get_or_insert(0);
    }

    fn has_changed(&mut self) -> bool {
        let now = self.paths.iter().flat_map(|path| stamp(path)).collect();
        let changed = now != self.seen;
        if changed {
            (self.seen, self.quiet) = (now, Some(0));
            self.writers.follow(self.seen.iter().map(|(path, _)| path));
        }
        changed
    }
}

fn stamp(path: &Path) -> Stamp {
    let stamps = files::list(path).into_iter().map(|(path, found)| {
        let stamp = found.map(|file| (file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
        (path, stamp.map_err(|error| error.kind()))
    });
    stamps.collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_is_read_only_once_its_writer_has_stopped() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rules");
        let read = |_: &[PathBuf]| fs::read_to_string(&path).unwrap();
        let mut watch = Watch::new([&path]);
        for part in ["a", "ab", "abc"] {
            fs::write(&path, part).unwrap();
            assert_eq!([watch.look(read), watch.look(read)], [None, None]);
        }
        assert_eq!(watch.look(read).as_deref(), Some("abc"));
        assert!((0..5).all(|_| watch.look(read).is_none()));
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_writer_that_pauses_with_the_file_open_is_waited_for() {
        use std::io::Write;

        let file = tempfile::NamedTempFile::new().unwrap();
        let mut watch = Watch::new([&file]);
        let mut look = || (0..5).find_map(|_| watch.look(|_| fs::read_to_string(&file).unwrap()));
        let mut writer = fs::File::create(&file).unwrap();
        for part in ["limit: 1", "00"] {
            writer.write_all(part.as_bytes()).unwrap();
            assert_eq!(look(), None);
        }
        drop(writer);
        assert_eq!(look().as_deref(), Some("limit: 100"));
    }

    #[test]
    fn a_read_that_overlaps_a_write_is_repeated() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut watch = Watch::new([&file]);
        assert!((0..QUIET_LOOKS).all(|_| watch.look(|_| fs::write(&file, "new").unwrap()).is_none()));
        let contents = (0..QUIET_LOOKS).find_map(|_| watch.look(|_| fs::read_to_string(&file).unwrap()));
        assert_eq!(contents.as_deref(), Some("new"));
    }
}
