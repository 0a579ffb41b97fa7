//! `counters export` and `counters import`. Both hold only a part of the file at a time.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Seek, Write},
    mem,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::export_file::{Item, Reader, Writer};
use crate::{
    admin::moving::{Counts, Part},
    cli::output::{self, Format, Outcome},
    client::admin::Client,
};

/// An import sends about so many bytes at a time, which is a thousand counters.
const PART_BYTES: usize = 128 << 10;

#[derive(clap::Args)]
pub struct Export {
    /// The file to write [default: standard output]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Import {
    /// An export, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub async fn export(client: &Client, args: &Export) -> Result<Outcome> {
    let (counters, adjustments) = match args.file.as_deref().filter(|path| *path != Path::new("-")) {
        None => write(client, io::stdout().lock()).await?,
        Some(path) => {
            let cannot = || format!("cannot write {}", path.display());
            ensure!(!path.exists() || path.is_file(), "{}: it is not a file", cannot());
            // An export that fails leaves an earlier one as it was.
            let draft = path.with_added_extension(format!("{}.new", std::process::id()));
            let file = File::options().write(true).create_new(true).mode(0o600).open(&draft).with_context(cannot)?;
            let written = write(client, &file).await.and_then(|counts| {
                file.sync_all().and_then(|()| fs::rename(&draft, path)).with_context(cannot).map(|()| counts)
            });
            written.inspect_err(|_| _ = fs::remove_file(&draft))?
        }
    };
    output::remark(format_args!("Exported. Counters: {counters}. Overrides, credits and blocks: {adjustments}."));
    Ok(Outcome::Yes)
}

async fn write(client: &Client, out: impl Write) -> Result<(usize, usize)> {
    let (mut writer, mut counts, mut next) = (Writer::new(BufWriter::new(out))?, (0, 0), Some(String::new()));
    let progress = output::progress(None).with_message("reading the store");
    while let Some(cursor) = next {
        let part: Part = client.get("/api/export", &[("cursor", &cursor)]).await?;
        (counts, next) = ((counts.0 + part.counters.len(), counts.1 + part.adjustments.len()), part.next);
        let items = part.adjustments.into_iter().map(Item::Adjustment);
        items.chain(part.counters.into_iter().map(Item::Counter)).try_for_each(|item| writer.write(&item))?;
        progress.tick();
    }
    writer.finish()?;
    Ok(counts)
}

#[derive(Default, Serialize)]
struct Imported {
    read: Counts,
    changed: Counts,
}

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

/// The file is read twice, so that of a pipe is kept in memory.
fn open(path: &Path) -> io::Result<Box<dyn Source>> {
    let mut bytes = Vec::new();
    match path {
        _ if path == Path::new("-") => io::stdin().read_to_end(&mut bytes)?,
        _ if path.is_file() => return Ok(Box::new(File::open(path)?)),
        _ => File::open(path)?.read_to_end(&mut bytes)?,
    };
    Ok(Box::new(io::Cursor::new(bytes)))
}

pub async fn import(client: &Client, args: &Import) -> Result<Outcome> {
    let mut source = open(&args.file).with_context(|| format!("cannot read {}", args.file.display()))?;
    let read = count(&mut source).with_context(|| format!("nothing was imported from {}", args.file.display()))?;
    source.rewind()?;
    let progress = output::progress(Some((read.counters + read.adjustments) as u64));
    let (mut reader, mut changed) = (Reader::new(source)?, Counts::default());
    let (mut part, mut bytes) = (Part::default(), 0);
    loop {
        let next = reader.next()?;
        let is_last = next.is_none();
        bytes += next.as_ref().map_or(0, |(_, length)| *length);
        match next {
            Some((Item::Counter(counter), _)) => part.counters.push(counter),
            Some((Item::Adjustment(adjustment), _)) => part.adjustments.push(adjustment),
            None => {}
        }
        if is_last || bytes >= PART_BYTES {
            let (part, _) = (mem::take(&mut part), mem::take(&mut bytes));
            let done: Result<Counts> = client.post("/api/import", &part).await;
            let done = done.context("the import did not finish, and can safely be run again")?;
            (changed.counters, changed.adjustments) =
                (changed.counters + done.counters, changed.adjustments + done.adjustments);
            progress.inc((part.counters.len() + part.adjustments.len()) as u64);
        }
        if is_last {
            break;
        }
    }
    drop(progress);
    let text = format!(
        "Counters: {} of {} raised. Overrides, credits and blocks: {} of {} added.",
        changed.counters, read.counters, changed.adjustments, read.adjustments
    );
    args.format.print(&Imported { read, changed }, || text)?;
    Ok(Outcome::Yes)
}

/// Fails at the first line that is wrong.
fn count(source: impl Read) -> Result<Counts> {
    let (mut reader, mut counts) = (Reader::new(source)?, Counts::default());
    while let Some((item, _)) = reader.next()? {
        match item {
            Item::Counter(_) => counts.counters += 1,
            Item::Adjustment(_) => counts.adjustments += 1,
        }
    }
    Ok(counts)
}
