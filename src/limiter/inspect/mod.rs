//! Looking at counters and resetting them, for operators. Looking spends nothing, and what comes out has no secrets.

mod adjust;
mod ended;
mod explain;
mod finder;
mod found;
mod held;
mod moving;
mod penalty;
mod placing;
mod portable;
mod search;

use std::ops::ControlFlow;

use bytes::Bytes;
use tokio::sync::Mutex;

pub(super) use self::found::shown_part;
pub use self::{
    adjust::Target, ended::Ended, explain::explain, found::CounterState, portable::PortableCounter, search::Filter,
};
use self::{ended::Record, finder::Finder, found::Found};
use super::{Error, Limiter};
use crate::{
    call::Descriptor,
    mask,
    rules::Rules,
    store::{self, Action, Cursor, Deadline, Op, Page, Reports},
};

/// The most keys asked of the store at once, which keeps Redis's pause short.
pub const MAX_SCAN: usize = 1_000;

/// Held for each step of a scan, so that many requests at once do not add up to one long pause.
static SCANNING: Mutex<()> = Mutex::const_new(());

#[derive(Clone, Debug)]
pub struct CounterPage {
    /// May be empty although more pages follow.
    pub counters: Vec<CounterState>,
    pub next: Option<Cursor>,
}

#[derive(Clone, Debug)]
pub struct KeyReset {
    pub before: CounterState,
    /// The counters of the descriptor's other limits that have nothing left.
    pub still_spent: Vec<CounterState>,
}

impl Limiter {
    /// The counters of a descriptor, one for each of its limits.
    ///
    /// A value may be a mask, or a `#hash` from a list. That takes a walk through the store, and finds only a
    /// descriptor that is in use or that a rule names.
    pub async fn counters(&self, domain: &Bytes, descriptor: &Descriptor) -> Result<Vec<CounterState>, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        self.look(self.find(&rules, domain, descriptor).await?).await
    }

    /// Makes a descriptor's counters whole, and returns them as they were.
    pub async fn reset(&self, domain: &Bytes, descriptor: &Descriptor) -> Result<Vec<CounterState>, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        self.reset_found(self.find(&rules, domain, descriptor).await?).await
    }

    /// Makes one counter whole, by its key as it is stored or as it is shown. Any other key is left alone.
    pub async fn reset_key(&self, key: &str) -> Result<Option<KeyReset>, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let finder = self.finder(&rules);
        let found = match key.contains('\\') || key.contains(mask::MARK) {
            false => finder.of_key(&Bytes::copy_from_slice(key.as_bytes())),
            true => {
                let has_key = |found: &Found<'_>| found.key == key || found.shown_key() == key;
                self.walk(&finder, |it| if has_key(&it) { ControlFlow::Break(it) } else { ControlFlow::Continue(()) })
                    .await?
            }
        };
        let Some(found) = found else { return Ok(None) };
        let mut still_spent = self.look(finder.other_limits(&found)).await?;
        still_spent.retain(|counter| counter.remaining == Some(0));
        Ok(self.reset_found(vec![found]).await?.pop().map(|before| KeyReset { before, still_spent }))
    }

    /// The counters in use that pass the filter, among about `count` of the store's keys.
    pub async fn list(&self, filter: &Filter, cursor: Cursor, count: usize) -> Result<CounterPage, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let page = self.scan(cursor, count).await?;
        let finder = self.finder(&rules);
        let found = page.keys.iter().filter_map(|key| finder.of_key(key)).filter(|found| filter.passes(found, &rules));
        let mut counters = self.look(found.collect()).await?;
        counters.retain(|counter| counter.used != Some(0) || counter.held > Some(0) || counter.penalty.is_some());
        Ok(CounterPage { counters, next: page.next })
    }

    /// As [`Limiter::list`], for the records of an ended window.
    pub async fn list_ended(
        &self,
        filter: &Filter,
        ended: Ended,
        cursor: Cursor,
        count: usize,
    ) -> Result<CounterPage, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let page = self.scan(cursor, count).await?;
        let (finder, now) = (self.finder(&rules), self.background.store.now());
        let records = page.keys.iter().filter_map(|key| Record::of_key(&finder, key));
        let records = records.filter(|record| record.is(ended, now) && filter.passes(&record.of, &rules));
        let mut counters = self.read_records(records.collect()).await?;
        counters.retain(|counter| counter.used != Some(0));
        Ok(CounterPage { counters, next: page.next })
    }

    /// As [`Limiter::counters`], for an ended window of the limits that retain theirs.
    pub async fn ended(
        &self,
        domain: &Bytes,
        descriptor: &Descriptor,
        ended: Ended,
    ) -> Result<Vec<CounterState>, Error> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let (found, now) = (self.find(&rules, domain, descriptor).await?, self.background.store.now());
        self.read_records(found.into_iter().filter_map(|found| Record::of_counter(found, ended, now)).collect()).await
    }

    async fn scan(&self, cursor: Cursor, count: usize) -> Result<Page, Error> {
        let _turn = SCANNING.lock().await;
        self.background.store.scan(cursor, count.clamp(1, MAX_SCAN)).await.map_err(Error::Store)
    }

    async fn read_records(&self, records: Vec<Record<'_>>) -> Result<Vec<CounterState>, Error> {
        let outcomes = self.background.store.run_all(&Vec::from_iter(records.iter().map(Record::read))).await;
        records.iter().zip(outcomes).map(|(record, read)| Ok(record.state(&read.map_err(Error::Store)?))).collect()
    }

    /// Where replicas tell each other their figures. `None` without Redis.
    pub fn reports(&self) -> Option<Reports> {
        self.background.store.reports()
    }

    fn finder<'r>(&'r self, rules: &'r Rules) -> Finder<'r> {
        Finder::new(rules, &self.global().options, self.global().keys(), self.background.store.now())
    }

    async fn find<'r>(&'r self, rules: &'r Rules, domain: &Bytes, asked: &Descriptor) -> Result<Vec<Found<'r>>, Error> {
        let (finder, mut asked) = (self.finder(rules), search::unmasked_by_rules(asked, rules));
        if search::has_stand_in(&asked) {
            // Most keys hold the value itself. Where they have only its hash, they are all that there is to go by.
            let mut by_hash = Vec::new();
            let unmask = |found: Found<'r>| {
                search::unmask(&mut asked, found.values());
                if !search::has_stand_in(&asked) {
                    return ControlFlow::Break(());
                }
                by_hash.extend((found.domain == domain && search::is_of(&found, &asked, rules)).then_some(found));
                ControlFlow::Continue(())
            };
            if self.walk(&finder, unmask).await?.is_none() {
                // A scan can return a key twice.
                by_hash.sort_by(|a, b| a.key.cmp(&b.key));
                by_hash.dedup_by(|a, b| a.key == b.key);
                return Ok(by_hash);
            }
        }
        finder.of_descriptor(domain, &asked)
    }

    /// Visits each counter in the store, until `visit` breaks.
    async fn walk<'r, T>(
        &self,
        finder: &Finder<'r>,
        mut visit: impl FnMut(Found<'r>) -> ControlFlow<T>,
    ) -> Result<Option<T>, Error> {
        let mut next = Some(Cursor::default());
        while let Some(cursor) = next {
            let page = self.scan(cursor, MAX_SCAN).await?;
            // A counter that is idle now may still be on record.
            let of_key = |key: &Bytes| finder.of_key(key).or_else(|| finder.of_key(&store::parse_record_key(key)?.0));
            let mut counters = page.keys.iter().filter_map(of_key);
            if let ControlFlow::Break(result) = counters.try_for_each(&mut visit) {
                return Ok(Some(result));
            }
            next = page.next;
            // The embedded store never waits.
            tokio::task::yield_now().await;
        }
        Ok(None)
    }

    async fn look(&self, mut found: Vec<Found<'_>>) -> Result<Vec<CounterState>, Error> {
        found.iter_mut().for_each(|found| self.apply_adjustments(found));
        let store = &self.background.store;
        let mut looks: Vec<_> = found.iter().map(|it| Op::new(it.counter.clone(), Action::LOOK)).collect();
        looks.extend(found.iter().filter_map(|it| held::reservations(&it.counter, store.now())));
        store.run(&mut looks, Deadline::none()).await;
        if let Some(failure) = looks.iter().find_map(Op::failure) {
            return Err(Error::Store(failure.clone()));
        }
        let mut sums = looks[found.len()..].iter();
        let states = found.iter().zip(&looks).filter_map(|(found, look)| {
            let sum = (found.counter.limit.reserve > 0).then(|| sums.next()).flatten();
            Some(held::set_apart(found.state(look.outcome()?), look, sum))
        });
        let mut states: Vec<_> = states.collect();
        self.add_penalties(&found, &mut states).await?;
        Ok(states)
    }

    async fn reset_found(&self, found: Vec<Found<'_>>) -> Result<Vec<CounterState>, Error> {
        let mut refunds: Vec<_> =
            found.iter().map(|it| Op::new(it.counter.clone(), Action::Refund(u64::MAX))).collect();
        refunds.extend(found.iter().filter_map(|it| held::reset(&it.counter)).chain(penalty::pardons(&found)));
        let before = self.look(found).await?;
        let failure = self.background.run(refunds).await.iter().find_map(Op::failure).cloned();
        failure.map_or(Ok(before), |failure| Err(Error::Store(failure)))
    }
}
