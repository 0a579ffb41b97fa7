//! What this replica last saw of the counters that it may have to decide by itself: those with a `tolerance`, or the
//! policy `local`. Times here are the store's.

use crate::{
    bounded::{BoundedMap, Evictable, Room, worth_of_use},
    limit::{Algorithm, Micros},
    store::{Counter, Op},
};

pub struct Counts(BoundedMap<Count>);

#[derive(Default)]
struct Count {
    seen: Option<Seen>,
    /// Cost that was admitted here, and that the store has not confirmed.
    unconfirmed: u64,
    /// Cost whose write got no reply. It is never sent again, so it takes up the allowance for as long as it weighs.
    lost: u64,
    lost_until: Micros,
}

#[derive(Clone, Copy)]
struct Seen {
    /// Above the capacity if the counter was overdrawn.
    used: u64,
    at: Micros,
    /// When a call would fit again, if none did.
    spent_until: Micros,
    /// The reset that the store gave, as a time.
    reset_at: Micros,
    /// From then on it says nothing of the counter.
    expires: Micros,
    worth: f32,
    /// The stand-in of the policy `local` has been set to it.
    copied: bool,
}

/// What a counter has left as far as this replica knows, counting what it has admitted itself.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub left: i64,
    pub reset: Micros,
}

#[derive(Clone, Copy, Debug)]
pub enum Admission {
    /// The cost is now held. The estimate is from before it, and absent for a counter that was never read.
    Held { before: Option<Estimate>, unconfirmed: u64 },
    /// Only the store can decide.
    Exact { unconfirmed: u64 },
}

impl Counts {
    pub fn new(size: usize) -> Self {
        Self(BoundedMap::new(size))
    }

    fn with<T>(&self, counter: &Counter, now: Micros, work: impl FnOnce(&mut Count) -> T) -> Option<T> {
        let key = counter.short_key();
        self.0.shard(&key).lock().get(&key, now).map(work)
    }

    /// Holds a cost, if it fits the allowance and what the counter is known to have left.
    pub fn admit(&self, counter: &Counter, cost: u64, allowance: u64, now: Micros) -> Admission {
        let key = counter.short_key();
        let mut shard = self.0.shard(&key).lock();
        let Some(count) = shard.get(&key, now) else {
            let new = Count { unconfirmed: cost, ..Count::default() };
            return match cost <= allowance && shard.insert(&key, new, now) != Room::None {
                true => Admission::Held { before: None, unconfirmed: cost },
                false => Admission::Exact { unconfirmed: 0 },
            };
        };
        let before = count.estimate(counter, now);
        let lost = if now < count.lost_until { count.lost } else { 0 };
        if cost > allowance.saturating_sub(count.unconfirmed + lost) || before.is_some_and(|it| it.left < cost as i64) {
            return Admission::Exact { unconfirmed: count.unconfirmed };
        }
        count.unconfirmed += cost;
        Admission::Held { before, unconfirmed: count.unconfirmed }
    }

    /// Frees the allowance that a cost held: the store has confirmed it, or its call was refused after all.
    pub fn release(&self, counter: &Counter, cost: u64, now: Micros) {
        self.with(counter, now, |count| count.unconfirmed -= cost);
    }

    /// Notes that the store may never have a held cost from the time `at`.
    pub fn lose(&self, counter: &Counter, cost: u64, at: Micros, now: Micros) {
        self.with(counter, now, |count| {
            count.unconfirmed -= cost;
            count.lost = cost + if now < count.lost_until { count.lost } else { 0 };
            count.lost_until = count.lost_until.max(counter.weighs_until(count.lost, at));
        });
    }

    /// Takes in the store's answer to an op.
    pub fn see(&self, op: &Op) {
        let Some((outcome, left)) = op.outcome().zip(op.left_after()) else { return };
        let (counter, now) = (&op.counter, outcome.now);
        let capacity = counter.limit.capacity();
        let used = capacity.saturating_sub_signed(left);
        let seen = Seen {
            used,
            at: now,
            spent_until: now + outcome.spent_for,
            reset_at: now + outcome.reset,
            expires: counter.weighs_until(used, now),
            // The bound holds only if a replica that has seen a counter spent admits no more of it.
            worth: if left > 0 { worth_of_use(used, capacity) } else { f32::INFINITY },
            copied: false,
        };
        let key = counter.short_key();
        let mut shard = self.0.shard(&key).lock();
        match shard.get(&key, now) {
            // Threads can bring their replies out of order.
            Some(count) if count.seen.is_some_and(|known| known.at > now && known.used >= used) => {}
            Some(count) => count.seen = Some(seen),
            None => _ = shard.insert(&key, Count { seen: Some(seen), ..Count::default() }, now),
        }
    }

    pub fn estimate(&self, counter: &Counter, now: Micros) -> Option<Estimate> {
        self.with(counter, now, |count| count.estimate(counter, now))?
    }

    /// The estimate, if there has been news since this was last asked.
    pub fn news(&self, counter: &Counter, now: Micros) -> Option<Estimate> {
        self.with(counter, now, |count| {
            let is_news = !std::mem::replace(&mut count.seen.as_mut()?.copied, true);
            count.estimate(counter, now).filter(|_| is_news)
        })?
    }
}

impl Count {
    /// It never has more left than it would if no other replica had used the counter since.
    fn estimate(&self, counter: &Counter, now: Micros) -> Option<Estimate> {
        let (seen, limit) = (self.seen.filter(|seen| now < seen.expires)?, &counter.limit);
        let used = match limit.algorithm {
            algorithm if algorithm.is_bucket() => {
                let age = u128::from(now.saturating_sub(seen.at));
                let regained = age * u128::from(limit.rate) / u128::from(limit.window.period());
                seen.used.saturating_sub(regained.try_into().unwrap_or(u64::MAX))
            }
            Algorithm::SlidingWindow if seen.spent_until > seen.at && now >= seen.spent_until => {
                seen.used.min(limit.capacity().saturating_sub(1))
            }
            _ => seen.used,
        };
        let left = (limit.capacity() as i64).saturating_sub_unsigned(used.saturating_add(self.unconfirmed));
        Some(Estimate { left, reset: seen.reset_at.saturating_sub(now) })
    }
}

impl Evictable for Count {
    fn expires(&self) -> Micros {
        if self.unconfirmed > 0 { Micros::MAX } else { self.lost_until.max(self.seen.map_or(0, |seen| seen.expires)) }
    }

    fn worth(&self) -> f32 {
        if self.unconfirmed + self.lost > 0 { f32::INFINITY } else { self.seen.map_or(0.0, |seen| seen.worth) }
    }
}
