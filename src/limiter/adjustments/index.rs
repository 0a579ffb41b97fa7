//! Finds the adjustments of a counter or a descriptor in a time that does not grow with their number.
//!
//! All are in one sharded map, under a hash of what they are about. A change locks one shard for an instant.

use std::{
    cell::LazyCell,
    hash::{BuildHasher, Hash},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;

use super::{
    block::{Block, Form, Value},
    record::{self, Adjustment, Change, Id, Size},
};
use crate::{call::Entry, limit::Micros, rules::address};

const SHARDS: usize = 256;

/// An adjustment as a replica keeps it.
#[derive(Debug)]
pub struct Row {
    pub id: Id,
    pub ends: Micros,
    pub effect: Effect,
    /// As it is stored, with any field that a later release has added.
    pub line: Box<[u8]>,
}

#[derive(Debug)]
pub enum Effect {
    Override { counter: Box<[u8]>, size: Size },
    Credit { counter: Box<[u8]>, amount: u64, fades_from: Micros },
    Block(Block),
}

impl Row {
    pub fn new(adjustment: &Adjustment) -> Result<Self, String> {
        Self::with_line(adjustment, &serde_json::to_vec(adjustment).map_err(|error| error.to_string())?)
    }

    pub fn read(line: &[u8]) -> Option<Self> {
        Self::with_line(&serde_json::from_slice(line).ok()?, line).ok()
    }

    fn with_line(adjustment: &Adjustment, line: &[u8]) -> Result<Self, String> {
        let (id, ends) = (adjustment.id()?, adjustment.ends());
        let counter = record::bare_key_of(adjustment.change.counter().unwrap_or_default());
        let effect = match adjustment.change {
            Change::Override { size, .. } => Effect::Override { counter, size },
            Change::Credit { amount, fades_from, .. } => {
                Effect::Credit { counter, amount, fades_from: fades_from.map_or(ends, record::micros) }
            }
            Change::Block => Effect::Block(Block::read(&adjustment.domain, &adjustment.descriptor)?),
        };
        Ok(Self { id, ends, effect, line: line.into() })
    }

    pub fn adjustment(&self) -> Adjustment {
        serde_json::from_slice(&self.line).expect("the line has been read or written before")
    }
}

/// An entry's key.
type Key = Box<[u8]>;
type Rows = SmallVec<[Arc<Row>; 1]>;

pub struct Index {
    shards: Box<[RwLock<HashMap<u64, Rows>>]>,
    hasher: foldhash::quality::RandomState,
    /// How many overrides and credits there are, and how many blocks.
    of_counters: AtomicUsize,
    blocks: AtomicUsize,
    /// For an entry's key, the forms in which to look up its value.
    forms: ArcSwap<HashMap<Key, Vec<Form>>>,
    /// How many blocks each of those has.
    form_uses: Mutex<HashMap<(Key, Form), usize>>,
}

impl Default for Index {
    fn default() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| RwLock::default()).collect(),
            hasher: Default::default(),
            of_counters: AtomicUsize::new(0),
            blocks: AtomicUsize::new(0),
            forms: ArcSwap::default(),
            form_uses: Mutex::default(),
        }
    }
}

impl Index {
    pub fn of_counters(&self) -> usize {
        self.of_counters.load(Relaxed)
    }

    pub fn blocks(&self) -> usize {
        self.blocks.load(Relaxed)
    }

    /// Visits the overrides and credits of a counter, those that have ended too.
    pub fn visit_counter(&self, bare_key: &[u8], mut visit: impl FnMut(&Row)) {
        self.visit(self.hash(bare_key), |row| match &row.effect {
            Effect::Override { counter, .. } | Effect::Credit { counter, .. } if **counter == *bare_key => visit(row),
            _ => {}
        });
    }

    /// Visits the blocks of a descriptor, those that have ended too.
    pub fn visit_blocks(&self, domain: &[u8], entries: &[Entry], mut visit: impl FnMut(&Row)) {
        let forms = self.forms.load();
        for Entry { key, value } in entries {
            let address = LazyCell::new(|| address::parse(value));
            for value in forms.get(&key[..]).into_iter().flatten().filter_map(|form| form.read(value, || *address)) {
                self.visit(self.hash_of_entry(domain, key, &value), |row| match &row.effect {
                    Effect::Block(block) if block.refuses(domain, entries) => visit(row),
                    _ => {}
                });
            }
        }
    }

    pub fn insert(&self, row: &Arc<Row>) {
        let hash = match &row.effect {
            Effect::Override { counter, .. } | Effect::Credit { counter, .. } => {
                self.of_counters.fetch_add(1, Relaxed);
                self.hash(&counter[..])
            }
            Effect::Block(block) => {
                // Under its rarest entry, so that many blocks with one entry in common do not form a list.
                let crowd = |hash| self.shard(hash).read().get(&hash).map_or(0, Rows::len);
                let (hash, key, form) =
                    self.places(block).min_by_key(|place| crowd(place.0)).expect("a descriptor has an entry");
                self.count_form(key, form, 1);
                self.blocks.fetch_add(1, Relaxed);
                hash
            }
        };
        self.shard(hash).write().entry(hash).or_default().push(row.clone());
    }

    pub fn remove(&self, row: &Arc<Row>) {
        match &row.effect {
            Effect::Override { counter, .. } | Effect::Credit { counter, .. } => {
                self.remove_at(self.hash(&counter[..]), row);
                self.of_counters.fetch_sub(1, Relaxed);
            }
            Effect::Block(block) => {
                if let Some((_, key, form)) = self.places(block).find(|place| self.remove_at(place.0, row)) {
                    self.count_form(key, form, -1);
                }
                self.blocks.fetch_sub(1, Relaxed);
            }
        }
    }

    fn hash(&self, subject: impl Hash) -> u64 {
        self.hasher.hash_one(subject)
    }

    fn hash_of_entry(&self, domain: &[u8], key: &[u8], value: &Value<'_>) -> u64 {
        self.hash((domain, key, value))
    }

    fn shard(&self, hash: u64) -> &RwLock<HashMap<u64, Rows>> {
        &self.shards[hash as usize % SHARDS]
    }

    fn visit(&self, hash: u64, mut visit: impl FnMut(&Row)) {
        self.shard(hash).read().get(&hash).into_iter().flatten().for_each(|row| visit(row));
    }

    /// Where a block may be kept.
    fn places<'b>(&'b self, block: &'b Block) -> impl Iterator<Item = (u64, &'b [u8], Form)> {
        block.entries.iter().map(|(key, value)| (self.hash_of_entry(&block.domain, key, value), &key[..], value.form()))
    }

    fn remove_at(&self, hash: u64, row: &Arc<Row>) -> bool {
        let mut shard = self.shard(hash).write();
        let Some(rows) = shard.get_mut(&hash) else { return false };
        let removed = rows.iter().position(|other| Arc::ptr_eq(other, row)).map(|at| rows.remove(at));
        if rows.is_empty() {
            shard.remove(&hash);
        }
        removed.is_some()
    }

    fn count_form(&self, key: &[u8], form: Form, by: isize) {
        let mut uses = self.form_uses.lock();
        let count = uses.entry((key.into(), form)).or_default();
        let before = std::mem::replace(count, count.saturating_add_signed(by));
        if before == 0 || *count == 0 {
            uses.retain(|_, count| *count > 0);
            let mut forms = HashMap::<_, Vec<_>>::default();
            uses.keys().for_each(|(key, form)| forms.entry(key.clone()).or_default().push(*form));
            self.forms.store(Arc::new(forms));
        }
    }
}
