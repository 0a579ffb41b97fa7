//! Overrides, credits and blocks: what operators change at run time. They are kept in the store, and each replica
//! decides by a copy of its own, so a call pays no round trip for them and they hold while Redis is away.

mod block;
mod copy;
mod index;
mod record;
mod stage;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use tokio::time;

use self::index::Row;
pub(super) use self::stage::apply;
pub use self::{
    copy::Adjustments,
    record::{Adjustment, Change, Id, Size, counter_name, timestamp},
    stage::TIMED_BLOCK,
};
use super::{Limiter, SETTLE_WITHIN, answer::Error};
use crate::{call::Descriptor, limit::MAX_LIMIT, store::Counter};

pub const MAX_ADJUSTMENTS: usize = 1_000_000;

/// Why an adjustment was not made.
#[derive(Debug, thiserror::Error)]
pub enum AdjustError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Limiter(#[from] Error),
}

impl Limiter {
    /// Loads the adjustments, unless Redis is away, and keeps them current. One limiter of a process does this for all.
    pub async fn follow_adjustments(&self) {
        let (background, (loaded, load)) = (self.background.clone(), tokio::sync::oneshot::channel());
        let follow = async move {
            let (adjustments, store) = (&background.global.adjustments, &background.store);
            store.settled().await;
            let _ = loaded.send(adjustments.catch_up(store).await);
            background.stopping.run_until_cancelled(adjustments.follow(store)).await;
        };
        tokio::spawn(follow);
        // A Redis that answers gets all the time that a large table needs.
        if time::timeout(SETTLE_WITHIN, self.background.store.settled()).await.is_ok() {
            let _ = load.await;
        }
    }

    /// The store's time, by which adjustments end.
    pub fn time(&self) -> Timestamp {
        timestamp(self.background.store.now())
    }

    /// All that are in force, in one list for each segment from `first` on. Each is read when the iterator reaches it.
    pub fn adjustments(&self, first: usize) -> impl Iterator<Item = Vec<(Id, Adjustment)>> {
        let now = self.background.store.now();
        (first..Adjustments::SEGMENTS).map(move |number| self.global().adjustments.in_segment(number, now))
    }

    /// Grows whenever they may have changed.
    pub fn adjustments_version(&self) -> u64 {
        self.global().adjustments.changes()
    }

    /// Adds those that have not ended, each unless the store has one with its id that was made as late or later. So to
    /// put them twice changes nothing. Nothing is written if one is not valid. Returns how many were added.
    pub async fn put_adjustments(&self, adjustments: Vec<Adjustment>) -> Result<usize, AdjustError> {
        let (mut segments, now) = (BTreeMap::<_, Vec<_>>::new(), self.background.store.now());
        for adjustment in adjustments.iter().filter(|adjustment| adjustment.ends() > now) {
            let row = Row::new(adjustment).map_err(AdjustError::Invalid)?;
            segments.entry(Adjustments::segment_of(row.id)).or_default().push((Arc::new(row), adjustment.made));
        }
        let mut added = 0;
        for (number, new) in segments {
            self.ensure_room()?;
            let put = |rows: &mut copy::Rows| {
                let mut added = 0;
                for (row, made) in &new {
                    if rows.get(&row.id).is_none_or(|known| known.adjustment().made < *made) {
                        rows.insert(row.id, row.clone());
                        added += 1;
                    }
                }
                added
            };
            added += self.edit(number, put).await?;
        }
        Ok(added)
    }

    /// Replaces the one with the same id, but adds a credit to those before it. Returns what is now in force.
    pub async fn adjust(&self, adjustment: Adjustment) -> Result<(Id, Adjustment), AdjustError> {
        let id = adjustment.id().map_err(AdjustError::Invalid)?;
        if adjustment.ends() <= self.background.store.now() {
            return Err(AdjustError::Invalid("its end has passed already".into()));
        }
        self.ensure_room()?;
        let set = |rows: &mut copy::Rows| {
            let mut new = adjustment.clone();
            if let (Change::Credit { amount, .. }, Some(index::Effect::Credit { amount: earlier, .. })) =
                (&mut new.change, rows.get(&id).map(|row| &row.effect))
            {
                *amount = (*amount + earlier).min(MAX_LIMIT);
            }
            rows.insert(id, Arc::new(Row::new(&new)?));
            Ok((id, new))
        };
        self.edit(Adjustments::segment_of(id), set).await?.map_err(AdjustError::Invalid)
    }

    /// Ends an adjustment now, and returns it if there was one.
    pub async fn end_adjustment(&self, id: Id) -> Result<Option<Adjustment>, Error> {
        self.edit(Adjustments::segment_of(id), |rows| rows.shift_remove(&id).map(|row| row.adjustment())).await
    }

    /// A block of these entries, with no end or reason yet.
    pub fn new_block(&self, domain: &str, descriptor: &Descriptor) -> Adjustment {
        self.new_adjustment(Change::Block, domain, &block::masked(descriptor))
    }

    pub(super) fn new_adjustment(&self, change: Change, domain: &str, shown: &Descriptor) -> Adjustment {
        let (domain, descriptor) = (domain.to_owned(), shown.to_string());
        Adjustment { change, domain, descriptor, made: self.time(), until: None, reason: String::new() }
    }

    /// The blocks in force that refuse a descriptor. Its values may be fingerprints.
    pub fn blocks_of(&self, domain: &[u8], descriptor: &Descriptor) -> Vec<Adjustment> {
        let mut found = Vec::new();
        self.global().adjustments.index.visit_blocks(domain, &descriptor.entries, self.collector(&mut found));
        found
    }

    /// A counter's override and credits.
    pub(super) fn adjustments_of(&self, counter: &Counter) -> Vec<Adjustment> {
        let (mut found, key) = (Vec::new(), record::bare_key(counter, self.global().keys()));
        self.global().adjustments.index.visit_counter(key, self.collector(&mut found));
        found
    }

    fn collector(&self, found: &mut Vec<Adjustment>) -> impl FnMut(&Row) {
        let now = self.background.store.now();
        move |row| found.extend((row.ends > now).then(|| row.adjustment()))
    }

    async fn edit<T>(&self, segment: usize, edit: impl FnMut(&mut copy::Rows) -> T) -> Result<T, Error> {
        self.global().adjustments.edit(&self.background.store, segment, edit).await.map_err(Error::Store)
    }

    fn ensure_room(&self) -> Result<(), AdjustError> {
        match self.global().adjustments.count() {
            ..MAX_ADJUSTMENTS => Ok(()),
            _ => {
                Err(AdjustError::Invalid(format!("there are {MAX_ADJUSTMENTS} overrides, credits and blocks already")))
            }
        }
    }
}
