//! A replica's copy of the adjustments, and how it follows and changes the table in Redis. Without Redis, the copy is
//! all there is.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::try_join_all;
use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::time;

use super::{
    index::{Index, Row},
    record::{Adjustment, Id},
};
use crate::{
    limit::Micros,
    limiter::metrics::METRICS,
    store::{Failure, Stamp, Store, Table},
};

/// The table's name, which is part of the stored format.
const TABLE: &str = "adjustments";
const POLL: Duration = Duration::from_millis(500);
/// At one poll in so many, what has ended is cleared out of one segment.
const SWEEP_EVERY: u64 = 20;
/// How many segments are read at once.
const READ_AT_ONCE: usize = 16;

/// The rows of one segment.
pub type Rows = IndexMap<Id, Arc<Row>, foldhash::fast::RandomState>;

pub struct Adjustments {
    pub(super) index: Index,
    segments: Box<[Mutex<Segment>]>,
    changes: AtomicU64,
    /// The stamps that the copy was last found to have, and its `changes` then. Most polls need look no further.
    current: Mutex<(Vec<Stamp>, u64)>,
    /// Held from reading segments until the copy has them, so that an older one never replaces a newer.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct Segment {
    stamp: Stamp,
    rows: Rows,
    /// Lines that only a later release can read. They are written back as they are.
    unread: Vec<Box<[u8]>>,
    /// Redis has lost it, as after a restart without persistence, and it is to be put back.
    is_lost: bool,
}

impl Default for Adjustments {
    fn default() -> Self {
        let segments = (0..Table::SEGMENTS).map(|_| Mutex::default()).collect();
        Self {
            index: Index::default(),
            segments,
            changes: AtomicU64::new(0),
            current: Mutex::default(),
            turn: Default::default(),
        }
    }
}

impl Adjustments {
    pub const SEGMENTS: usize = Table::SEGMENTS;

    pub(super) fn segment_of(id: Id) -> usize {
        (id.0 % Self::SEGMENTS as u64) as usize
    }

    /// Some may have ended.
    pub(super) fn count(&self) -> usize {
        self.index.of_counters() + self.index.blocks()
    }

    pub(super) fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    /// Those of one segment that are in force.
    pub(super) fn in_segment(&self, number: usize, now: Micros) -> Vec<(Id, Adjustment)> {
        let rows = self.segments.get(number).map(|segment| segment.lock().rows.clone()).unwrap_or_default();
        rows.values().filter(|row| row.ends > now).map(|row| (row.id, row.adjustment())).collect()
    }

    /// Changes a segment in the store and in the copy, and clears out what has ended. `edit` runs again if another
    /// replica has written meanwhile.
    pub(super) async fn edit<T>(
        &self,
        store: &Store,
        number: usize,
        mut edit: impl FnMut(&mut Rows) -> T,
    ) -> Result<T, Failure> {
        let (table, _turn) = (store.table(TABLE), self.turn.lock().await);
        loop {
            if let Some(table) = &table {
                self.take_in(number, table.read(number).await?);
            }
            let (before, now) = (self.segments[number].lock().clone(), store.now());
            let mut after = Segment { is_lost: false, ..before.clone() };
            after.rows.retain(|_, row| row.ends > now);
            let result = edit(&mut after.rows);
            if let Some(table) = table.as_ref().filter(|_| before.is_lost || !after.lines().eq(before.lines())) {
                let Some(stamp) = table.write(number, before.stamp, after.content()).await? else { continue };
                after.stamp = stamp;
            }
            self.replace(number, after);
            return Ok(result);
        }
    }

    /// Reads the segments that have changed, and puts back those that Redis has lost.
    pub(super) async fn catch_up(&self, store: &Store) -> Result<(), Failure> {
        let Some(table) = store.table(TABLE) else { return Ok(()) };
        let found = (table.stamps().await?, self.changes());
        if found == *self.current.lock() {
            return Ok(());
        }
        let changed: Vec<_> = (0..Self::SEGMENTS).filter(|&i| self.segments[i].lock().stamp != found.0[i]).collect();
        for numbers in changed.chunks(READ_AT_ONCE) {
            let _turn = self.turn.lock().await;
            let segments = try_join_all(numbers.iter().map(|&number| table.read(number))).await?;
            numbers.iter().zip(segments).for_each(|(&number, segment)| self.take_in(number, segment));
        }
        let lost: Vec<_> = (0..Self::SEGMENTS).filter(|&i| self.segments[i].lock().is_lost).collect();
        for &number in &lost {
            self.edit(store, number, |_| ()).await?;
        }
        if !lost.is_empty() {
            tracing::warn!("Redis had lost overrides, credits or blocks, so this replica has put its copy back");
        }
        *self.current.lock() = found;
        Ok(())
    }

    /// Keeps the copy current for as long as it is polled.
    pub(super) async fn follow(&self, store: &Store) {
        let mut is_failing = false;
        for round in 1_u64.. {
            time::sleep(POLL).await;
            let mut result = self.catch_up(store).await;
            if result.is_ok() && round % SWEEP_EVERY == 0 {
                result = self.sweep(store).await;
            }
            // A Redis that is away has its own lines in the log.
            let failure = result.err().filter(|_| store.global().health().faults.is_empty());
            if let Some(failure) = failure.as_ref().filter(|failure| failure.is_about_keys() && !is_failing) {
                tracing::warn!("overrides, credits and blocks cannot be kept up to date: {failure}");
            }
            is_failing = failure.is_some();
        }
    }

    async fn sweep(&self, store: &Store) -> Result<(), Failure> {
        // Replicas start at different places, and so share the work.
        let (start, now) = (rand::random_range(0..Self::SEGMENTS), store.now());
        let has_ended = |&number: &usize| self.segments[number].lock().rows.values().any(|row| row.ends <= now);
        match (start..Self::SEGMENTS).chain(0..start).find(has_ended) {
            Some(number) => self.edit(store, number, |_| ()).await,
            None => Ok(()),
        }
    }

    fn take_in(&self, number: usize, (stamp, content): (Stamp, Bytes)) {
        let known = self.segments[number].lock().clone();
        if content.is_empty() {
            let is_lost = known.lines().next().is_some();
            return self.replace(number, Segment { stamp, is_lost, ..known });
        }
        let by_line: HashMap<_, _> = known.rows.values().map(|row| (&row.line[..], row)).collect();
        let mut segment = Segment { stamp, ..Segment::default() };
        for line in content.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            match by_line.get(line).map(|&row| row.clone()).or_else(|| Row::read(line).map(Arc::new)) {
                Some(row) => drop(segment.rows.insert(row.id, row)),
                None => segment.unread.push(line.into()),
            }
        }
        if segment.unread.len() > known.unread.len() {
            tracing::warn!("Redis has an override, credit or block that this version cannot read, and ignores");
        }
        self.replace(number, segment);
    }

    /// The new rows come in before the old go, so a block that is renewed has no gap.
    fn replace(&self, number: usize, new: Segment) {
        let lacks = |rows: &Rows, row: &Arc<Row>| !rows.get(&row.id).is_some_and(|other| Arc::ptr_eq(other, row));
        let mut old = self.segments[number].lock();
        new.rows.values().filter(|row| lacks(&old.rows, row)).for_each(|row| self.index.insert(row));
        old.rows.values().filter(|row| lacks(&new.rows, row)).for_each(|row| self.index.remove(row));
        *old = new;
        self.changes.fetch_add(1, Relaxed);
        METRICS.adjustments.set(self.count() as i64);
    }
}

impl Segment {
    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.rows.values().map(|row| &row.line[..]).chain(self.unread.iter().map(|line| &line[..]))
    }

    /// It always ends with a newline, which tells an empty segment from a lost one.
    fn content(&self) -> Bytes {
        let mut content = self.lines().collect::<Vec<_>>().join(&b'\n');
        content.push(b'\n');
        content.into()
    }
}
