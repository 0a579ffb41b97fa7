//! The counters that this replica last saw spent.
//!
//! While Redis is well, a fresh refusal answers the same call again, so that a blocked flood does not reach Redis.
//! While it is slow or away, any refusal stands until its counter could pass.

use std::{
    hash::BuildHasher,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    bounded::{BoundedMap, Evictable, worth_of_use},
    limit::{Algorithm, Micros, SECOND},
    store::{Action, Keep, Op, Outcome, Take},
};

const MAX_COUNTERS: usize = 100_000;
/// A refusal answers for Redis for this long after it was asked for, which bounds the delay of a reset elsewhere.
const FRESH: Micros = 100_000;
/// One that is used is looked up again once it is this old.
const REFRESH_AFTER: Micros = 25_000;
/// Redis is slow if that takes this long, and then the refusal goes on answering.
const SLOW: Micros = 5_000;
/// So it does for this long after Redis left a call for it unanswered.
const AFTER_TIMEOUT: Micros = SECOND;

pub struct Refusals {
    counters: BoundedMap<Refusal>,
    /// No refusal lasts longer. From then on, calls take no lock here.
    last_end: AtomicU64,
    /// When something was last given back, by a hash of the key. A refusal asked for before then may be out of date.
    given_back: Box<[AtomicU64; 256]>,
    hasher: foldhash::fast::RandomState,
}

struct Refusal {
    /// The rate and capacity. Under any larger ones the call might pass.
    size: (u64, u64),
    /// The cost that was refused, or 1 if the counter was only seen to be spent, and that call's wait for a turn.
    cost: u64,
    max_wait: Micros,
    /// Its `left` is what was left after the op.
    outcome: Outcome,
    /// When the call was asked, which is before the store decided it.
    asked: Micros,
    /// Until then it answers for Redis.
    fresh_until: Micros,
    refresh: Refresh,
    /// No check awaited a report of usage. See [`super::usage`].
    was_price: bool,
    /// How many calls it has refused.
    hits: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Refresh {
    Idle,
    Listed,
    Sent(Micros),
}

/// What is known of an op before the store is asked.
pub enum Recalled {
    Nothing,
    /// The counter was spent, but only the store can say whether this op is refused.
    Doubtful,
    Refused {
        outcome: Outcome,
        was_price: bool,
        /// The caller is to have this op run soon, with [`Refusals::refreshing`].
        refresh: Option<Action>,
    },
}

impl Default for Refusals {
    fn default() -> Self {
        let given_back = Box::new(std::array::from_fn(|_| AtomicU64::new(0)));
        Self {
            counters: BoundedMap::new(MAX_COUNTERS),
            last_end: AtomicU64::new(0),
            given_back,
            hasher: Default::default(),
        }
    }
}

impl Refusals {
    fn with<T>(&self, op: &Op, now: Micros, work: impl FnOnce(&mut Refusal) -> T) -> Option<T> {
        if now >= self.last_end.load(Relaxed) {
            return None;
        }
        let key = op.counter.short_key();
        self.counters.shard(&key).lock().get(&key, now).map(work)
    }

    /// `may_be_stale` lets a refusal answer beyond its 100 ms while Redis is slow.
    pub fn recall(&self, op: &Op, take: Take, now: Micros, may_be_stale: bool) -> Recalled {
        let recalled = self.with(op, now, |refusal| {
            if !refusal.covers(op) {
                return Some(Recalled::Nothing);
            }
            let is_slow = matches!(refusal.refresh, Refresh::Sent(at) if now >= at + SLOW);
            let age = now.checked_sub(refusal.asked)?;
            let is_fresh = now < refusal.fresh_until && (age < FRESH || may_be_stale) || is_slow && may_be_stale;
            // Another cost would be refused with another wait, or not at all. A fixed window has only one wait.
            let left = refusal.outcome.left;
            let same_cost = match op.counter.limit.algorithm {
                Algorithm::FixedWindow => left <= 0 || take.cost > left.unsigned_abs() && take.keep != Keep::IfClosing,
                _ => take.cost.max(1) == refusal.cost && (take.cost > 0 || left <= 0),
            };
            let same = same_cost && refusal.size == op.counter.limit.size() && take.max_wait == refusal.max_wait;
            let outcome = refusal.after(age, refusal.outcome.reset).filter(|_| is_fresh && same)?;
            let is_due = refusal.refresh == Refresh::Idle && age >= REFRESH_AFTER;
            if is_due {
                refusal.refresh = Refresh::Listed;
            }
            let trial = Take { trial: true, max_wait: take.max_wait, ..Take::new(take.cost) };
            Some(Recalled::Refused {
                outcome,
                was_price: refusal.was_price,
                refresh: is_due.then_some(Action::Take(trial)),
            })
        });
        recalled.map_or(Recalled::Nothing, |recalled| recalled.unwrap_or(Recalled::Doubtful))
    }

    pub fn refreshing(&self, op: &Op, now: Micros) {
        self.with(op, now, |refusal| refusal.refresh = Refresh::Sent(now));
    }

    /// The outcome of an op that the store has not decided, if the counter cannot have room for it yet.
    pub fn last_known(&self, op: &Op, take: Take, now: Micros) -> Option<Outcome> {
        self.with(op, now, |refusal| {
            let wait = match op.counter.limit.algorithm {
                // What was used holds under any limit.
                Algorithm::FixedWindow => {
                    let left = refusal.outcome.left + (op.counter.limit.rate as i64 - refusal.size.0 as i64);
                    (left.max(0).unsigned_abs() < take.cost.max(1)).then_some(refusal.outcome.reset)?
                }
                _ if !refusal.covers(op) => return None,
                _ if take.cost >= refusal.cost && take.max_wait <= refusal.max_wait => refusal.outcome.reset,
                _ => refusal.outcome.spent_for,
            };
            let outcome = refusal.after(now.checked_sub(refusal.asked)?, wait)?;
            if op.failure().is_some_and(|failure| failure.maybe_charged) {
                refusal.fresh_until = now + AFTER_TIMEOUT;
            }
            Some(outcome)
        })?
    }

    /// Notes the result of an op that was asked at `asked`.
    pub fn learn(&self, op: &Op, asked: Micros, now: Micros) {
        // A closing call on any replica frees a place, and nobody knows when.
        if op.counter.holder().is_some() {
            return;
        }
        let key = op.counter.short_key();
        let given_back = &self.given_back[usize::from(self.hasher.hash_one(&key) as u8)];
        let (take, outcome) = match (op.action, op.outcome()) {
            (Action::Refund(0), _) => return,
            // It may have been given back, which only the store can say.
            (Action::Refund(_) | Action::Undo { .. }, None) => {
                return self.with(op, now, |refusal| refusal.fresh_until = 0).unwrap_or_default();
            }
            (Action::Refund(_) | Action::Undo { .. }, Some(_)) => {
                given_back.store(now, Relaxed);
                return self.counters.shard(&key).lock().remove(&key);
            }
            (_, None) => return self.with(op, now, |refusal| refusal.refresh = Refresh::Idle).unwrap_or_default(),
            (Action::Take(take), Some(outcome)) if !outcome.fits => (Some(take), *outcome),
            (_, Some(outcome)) if outcome.spent_for > 0 => (None, Outcome { reset: outcome.spent_for, ..*outcome }),
            // Room under a larger limit says nothing of the one that refused.
            _ if self.with(op, now, |refusal| refusal.covers(op)) == Some(true) => {
                return self.counters.shard(&key).lock().remove(&key);
            }
            _ => return,
        };
        let mut shard = self.counters.shard(&key).lock();
        let known = shard.get(&key, now);
        // Likewise a reservation, so such a refusal stands only while Redis fails.
        let is_current =
            take.is_some() && op.counter.limit.reserve == 0 && !(asked..=now).contains(&given_back.load(Relaxed));
        let trusted = known.as_ref().map_or(0, |known| known.fresh_until.min(now + AFTER_TIMEOUT));
        let refusal = Refusal {
            size: op.counter.limit.size(),
            cost: take.map_or(1, |take| take.cost.max(1)),
            max_wait: take.map_or(0, |take| take.max_wait),
            outcome: Outcome { left: op.left_after().unwrap_or_default(), ..outcome },
            asked,
            fresh_until: if is_current { trusted.max(asked + FRESH) } else { 0 },
            refresh: Refresh::Idle,
            was_price: known.as_ref().is_some_and(|known| known.was_price),
            hits: known.map_or(0, |known| known.hits.saturating_add(1)),
        };
        self.last_end.fetch_max(refusal.expires(), Relaxed);
        shard.insert(&key, refusal, now);
    }

    /// Notes whether the stated cost that a counter has just refused was a price.
    pub fn learn_cost(&self, op: &Op, was_price: bool, now: Micros) {
        self.with(op, now, |refusal| refusal.was_price = was_price);
    }
}

impl Refusal {
    /// Whether the op's limit is no larger than the one that refused.
    fn covers(&self, op: &Op) -> bool {
        let (rate, capacity) = op.counter.limit.size();
        rate <= self.size.0 && capacity <= self.size.1
    }

    /// Its outcome at some age, unless the wait is over.
    fn after(&mut self, age: Micros, wait: Micros) -> Option<Outcome> {
        let reset = wait.checked_sub(age).filter(|wait| *wait > 0)?;
        self.hits = self.hits.saturating_add(1);
        Some(Outcome { fits: false, charged: false, reset, ..self.outcome })
    }
}

impl Evictable for Refusal {
    fn expires(&self) -> Micros {
        self.asked + self.outcome.reset.max(self.outcome.spent_for)
    }

    /// A caller that keeps trying matters more than any number that were refused once.
    fn worth(&self) -> f32 {
        let capacity = self.size.1;
        worth_of_use(capacity.saturating_sub_signed(self.outcome.left), capacity)
            + (self.hits.min(1_000) + 1).ilog2() as f32
    }
}
