//! Rule files on disk. A folder is read as Kubernetes mounts one: symlinks are followed and dot entries skipped.

use std::{
    collections::HashSet,
    fs, io, mem,
    path::{Path, PathBuf},
};

use super::{
    Builder, Problems, Rules,
    text_file::{MAX_BYTES, Unreadable, read_bytes},
};
pub use super::{network_lists::ListFiles, text_file::File};

const MAX_ENTRIES: usize = 10_000;
const MAX_FOLDER_DEPTH: usize = 8;
const BACKUP_ENDINGS: [&str; 8] = ["~", "#", ".bak", ".orig", ".rej", ".swp", ".swo", ".tmp"];

/// Loads the paths as one set of rules. A folder stands for every file in it and the folders inside it.
pub fn load(paths: &[impl AsRef<Path>], overlay: Option<&Path>, merge_domains: bool) -> Result<Rules, Problems> {
    let overlay = overlay.map(File::read);
    let found: Vec<_> = paths.iter().map(|path| (path.as_ref(), read_all(path.as_ref()))).collect();
    let found: Vec<_> = found.iter().map(|(path, files)| (*path, &files[..])).collect();
    build(&found, overlay.as_ref(), merge_domains, &mut ListFiles::new())
}

/// Builds rules of the files that were read from each path. A `cidr_file` is taken from `lists` if it is there, and
/// `lists` is left with those that the rules name.
pub fn build(
    found: &[(&Path, &[File])],
    overlay: Option<&File>,
    merge_domains: bool,
    lists: &mut ListFiles,
) -> Result<Rules, Problems> {
    let add_all = |is_list: &dyn Fn(&File) -> bool| {
        let mut builder = Builder::new(merge_domains);
        builder.lists.known.clone_from(lists);
        overlay.into_iter().for_each(|file| file.add_as_overlay(&mut builder));
        for (path, files) in found {
            if files.is_empty() {
                builder.add_warning(&path.display().to_string(), "the folder has no rule files, so nothing is limited");
            }
            files.iter().filter(|file| !is_list(file)).for_each(|file| file.add(&mut builder, Builder::add_yaml));
        }
        builder
    };
    // A list may lie among the rule files, as in one ConfigMap. Only the rules tell which files those are.
    let mut builder = add_all(&|_| false);
    let named: HashSet<_> = builder.lists.named.keys().filter_map(|path| path.canonicalize().ok()).collect();
    let is_list = |file: &File| file.path.canonicalize().is_ok_and(|path| named.contains(&path));
    if !named.is_empty() && found.iter().flat_map(|(_, files)| *files).any(is_list) {
        drop(builder);
        builder = add_all(&is_list);
    }
    *lists = mem::take(&mut builder.lists.named);
    builder.finish()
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

impl File {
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
