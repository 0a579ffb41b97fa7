//! `STATE_FILE`: the embedded store on disk, saved by a thread of its own whenever it has changed.
//!
//! The file is the line `sluicegate state 1`, the store's entries, a line of JSON for each adjustment, and a
//! little-endian CRC-32 of all before it. Later releases read it.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::{Crc, CrcWriter};

use super::{Limiter, metrics::METRICS};
use crate::background::giving_way;

const NAME: &str = "sluicegate state ";
const VERSION: &str = "1\n";
/// The pause between saves is four times as long as the last one took, within these bounds.
const PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3));

pub struct StateFile {
    stop: mpsc::Sender<()>,
    saver: JoinHandle<Result<()>>,
}

impl StateFile {
    /// Loads the file if there is one, and goes on saving to it. One that cannot be read is left alone.
    pub async fn open(path: &Path, limiter: &Limiter) -> Result<Self> {
        let saver =
            Saver::open(path, limiter).await.with_context(|| format!("cannot use STATE_FILE {}", path.display()))?;
        let (stop, stopped) = mpsc::channel();
        Ok(Self { stop, saver: thread::Builder::new().name("state-file".into()).spawn(move || saver.run(&stopped))? })
    }

    /// Saves for the last time.
    pub fn close(self) -> Result<()> {
        drop(self.stop);
        self.saver.join().map_err(|_| anyhow!("saving STATE_FILE has panicked"))?
    }
}

struct Saver {
    path: PathBuf,
    limiter: Limiter,
    /// The changes that the file has.
    saved: u64,
    /// Their version and their lines, since they change far less often than counters.
    adjustments: Option<(u64, Vec<u8>)>,
    /// Two servers would overwrite each other's counts. The file itself cannot be locked, since it is replaced.
    _lock: File,
}

impl Saver {
    async fn open(path: &Path, limiter: &Limiter) -> Result<Self> {
        // A link stays a link.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        ensure!(!path.exists() || path.is_file(), "it is not a file; name a file in a folder that lasts");
        let lock = create(&path.with_added_extension("lock")).context("its folder must exist and be writable")?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another server is using it"),
            result => result.context("it cannot be locked")?,
        }
        let mut saver = Self { path, limiter: limiter.clone(), saved: 0, adjustments: None, _lock: lock };
        match fs::read(&saver.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => saver.save()?,
            bytes => saver.load(&bytes?).await?,
        }
        saver.saved = saver.changes();
        Ok(saver)
    }

    async fn load(&self, bytes: &[u8]) -> Result<()> {
        let began = Instant::now();
        let damaged = |how| anyhow!("{how}. Restore it, or move it away to start all counts afresh");
        let named = bytes.strip_prefix(NAME.as_bytes()).ok_or_else(|| damaged("it is damaged, or not a state file"))?;
        let (content, checksum) = bytes.split_last_chunk().expect("the name is longer than a checksum");
        if !named.starts_with(VERSION.as_bytes()) && matches!(named, [b'1'..=b'9', b'\n' | b'0'..=b'9', ..]) {
            return Err(damaged("it is in the format of a later release"));
        }
        let mut crc = Crc::new();
        crc.update(content);
        let rest = content.get(NAME.len() + VERSION.len()..).filter(|_| crc.sum().to_le_bytes() == *checksum);
        let mut rest = rest.ok_or_else(|| damaged("it is damaged: its checksum is wrong"))?;
        let counters =
            self.limiter.global().store.embedded().restore(&mut rest).ok_or_else(|| damaged("it is damaged"))?;
        let adjustments = serde_json::Deserializer::from_slice(rest).into_iter().collect::<Result<_, _>>();
        let adjustments = adjustments.map_err(|_| damaged("it has an override or a block that cannot be read"))?;
        let adjustments = self.limiter.put_adjustments(adjustments).await?;
        tracing::info!(counters, adjustments, took = ?began.elapsed(), "loaded {}", self.path.display());
        Ok(())
    }

    fn changes(&self) -> u64 {
        self.limiter.global().store.embedded().writes() + self.limiter.adjustments_version()
    }

    fn run(mut self, stop: &mpsc::Receiver<()>) -> Result<()> {
        let (mut pause, mut was_failing) = (PAUSE.0, false);
        while stop.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let began = Instant::now();
            let result = self.save_changes();
            pause = (4 * began.elapsed()).clamp(PAUSE.0, PAUSE.1);
            METRICS.failed_saves.inc_by(result.is_err().into());
            match &result {
                Err(error) if !was_failing => tracing::error!("{error:#}; a restart would lose counts"),
                Ok(()) if was_failing => tracing::warn!("STATE_FILE is being saved again"),
                _ => {}
            }
            was_failing = result.is_err();
        }
        self.save_changes()
    }

    fn save_changes(&mut self) -> Result<()> {
        let changes = self.changes();
        if changes != self.saved {
            self.save().with_context(|| format!("cannot save STATE_FILE {}", self.path.display()))?;
            self.saved = changes;
        }
        Ok(())
    }

    /// At any moment, also after a loss of power, the path has the old file or the new one, whole.
    fn save(&mut self) -> io::Result<()> {
        let draft = self.path.with_added_extension("new");
        let mut out = CrcWriter::new(create(&draft)?);
        out.write_all([NAME, VERSION].concat().as_bytes())?;
        self.limiter.global().store.embedded().dump(&mut out)?;
        out.write_all(self.adjustment_lines()?)?;
        let (checksum, mut file) = (out.crc().sum(), out.into_inner());
        file.write_all(&checksum.to_le_bytes())?;
        file.sync_all()?;
        fs::rename(draft, &self.path)?;
        self.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }

    fn adjustment_lines(&mut self) -> io::Result<&[u8]> {
        let version = self.limiter.adjustments_version();
        let lines = match self.adjustments.take() {
            Some((known, lines)) if known == version => lines,
            _ => {
                let mut lines = Vec::new();
                for (_, adjustment) in giving_way(self.limiter.adjustments(0).flatten()) {
                    serde_json::to_writer(&mut lines, &adjustment)?;
                    lines.push(b'\n');
                }
                lines
            }
        };
        Ok(&self.adjustments.insert((version, lines)).1)
    }
}

/// Only its owner can read it, since keys hold callers' values.
fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}
