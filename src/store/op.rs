//! What a store is asked, and what it answers.

use std::borrow::Cow;

use bytes::Bytes;

use super::Failure;
use crate::limit::{Algorithm, Bounds, Limit, MAX_EXACT, MAX_LIMIT, Micros, Window};

#[derive(Clone, Debug)]
pub struct Counter {
    /// In the reference's format, the key without its window's start.
    pub key: Bytes,
    pub limit: Limit,
    pub format: Format,
}

/// How a counter is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Native,
    /// With the reference's key and integer value. Its windows are equally long, unless they go by the calendar.
    Reference {
        by_calendar: bool,
    },
    /// It counts marks that one call leaves for a later one, and limits nothing. See `lua/marks.lua`.
    Marks,
    /// The records of a counter with `retain`, each under the counter's key and its window. See [`super::retention`].
    Retained,
    /// A set of holders, of which an op is about the one with this id. See `holders.rs`.
    Holders {
        id: u64,
    },
    /// It holds another counter's penalty. See `lua/penalty.lua`.
    Penalty,
}

impl Counter {
    pub fn new(key: Bytes, limit: Limit) -> Self {
        let format = if limit.algorithm == Algorithm::InFlight { Format::Holders { id: 0 } } else { Format::Native };
        Self { key, limit, format }
    }

    /// Marks that last for a window's length.
    pub fn marks(key: Bytes, life: Window) -> Self {
        Self { key, limit: Limit::new(MAX_LIMIT, life), format: Format::Marks }
    }

    /// Marks about this counter, under a key that ends in their name.
    pub fn with_marks(&self, name: &str, life: Window) -> Self {
        Self::marks([&self.key[..], b":", name.as_bytes()].concat().into(), life)
    }

    /// The edges of its window around some time.
    pub fn bounds(&self, now: Micros) -> Bounds {
        match self.format {
            Format::Reference { by_calendar: false } => self.limit.window.regular_bounds(now),
            _ => self.limit.window.bounds(now),
        }
    }

    /// The key in use at some time.
    pub fn key_at(&self, now: Micros) -> Bytes {
        if self.format == Format::Retained {
            let Bounds { start, end, .. } = self.bounds(now);
            return super::keys::record_key(&self.key, (start, end));
        } else if !matches!(self.format, Format::Reference { .. }) {
            return self.key.clone();
        }
        let start = self.bounds(now).start / crate::limit::SECOND;
        [&self.key[..], itoa::Buffer::new().format(start).as_bytes()].concat().into()
    }

    /// What [`Action::Record`] needs to know of a cost from `now`: its window's end or, without windows, that time.
    pub fn receipt_at(&self, now: Micros) -> Micros {
        if self.has_windows() { self.bounds(now).end } else { now }
    }

    pub fn has_windows(&self) -> bool {
        !matches!(self.format, Format::Marks | Format::Penalty) && !self.limit.algorithm.is_bucket()
    }

    /// Until when a cost from `now` matters: as long as its window does, or until a bucket has regained it.
    pub fn weighs_until(&self, cost: u64, now: Micros) -> Micros {
        let limit = &self.limit;
        match limit.algorithm {
            _ if !self.has_windows() => {
                let periods = cost.min(2 * limit.capacity()).div_ceil(limit.rate.max(1)).max(1);
                now.saturating_add(periods.saturating_mul(limit.window.period())).min(MAX_EXACT)
            }
            Algorithm::SlidingWindow => self.bounds(now).next_end,
            _ => self.bounds(now).end,
        }
    }

    /// A key of bounded size, for what a replica keeps about the counter in its own memory.
    pub fn short_key(&self) -> Cow<'_, [u8]> {
        if self.key.len() <= 200 { Cow::Borrowed(&self.key) } else { Cow::Owned(super::keys::hashed(&self.key).into()) }
    }
}

#[derive(Clone, Debug)]
pub struct Op {
    pub counter: Counter,
    pub action: Action,
    /// Absent while the op is pending.
    pub result: Option<Result<Outcome, Failure>>,
}

impl Op {
    pub fn new(counter: Counter, action: Action) -> Self {
        Self { counter, action, result: None }
    }

    pub fn is_pending(&self) -> bool {
        self.result.is_none()
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.result.as_ref()?.as_ref().ok()
    }

    /// What is left after this op. Negative if the counter is overdrawn.
    pub fn left_after(&self) -> Option<i64> {
        let outcome = self.outcome()?;
        Some(match self.action {
            Action::Take(Take { cost, .. }) | Action::Record { cost, .. } if outcome.charged => {
                outcome.left.saturating_sub_unsigned(cost)
            }
            _ => outcome.left,
        })
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.result.as_ref()?.as_ref().err()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Take(Take),
    /// Charges a cost from an earlier time whether or not it fits, as far as it still weighs. The receipt is from
    /// [`Counter::receipt_at`].
    Record {
        cost: u64,
        receipt: Micros,
    },
    Refund(u64),
    /// Gives back a charge, or part of one, as far as it still weighs. Void in any other window.
    Undo {
        cost: u64,
        receipt: Micros,
    },
    /// Gives the numbers under the counter's very key, as [`Outcome::numbers`].
    Read,
    /// Takes in another store's numbers for that key, as far as they show more use. It is `charged` if they did. A
    /// bucket whose rate is not known has the rate 0.
    Merge {
        numbers: [u64; 3],
        expires: Micros,
    },
}

impl Action {
    /// Reads a counter and changes nothing.
    pub const LOOK: Self = Self::Take(Take::new(0));
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Take {
    pub cost: u64,
    pub keep: Keep,
    /// If the cost does not fit, the call is refused.
    pub veto: bool,
    /// Only find out whether the cost fits.
    pub trial: bool,
    /// If the counter is new, it starts from the count of the op before this one.
    pub inherit: bool,
    /// The longest that the caller can wait for a leaky bucket.
    pub max_wait: Micros,
}

impl Take {
    /// Charges the cost if it fits, with no effect on other counters.
    pub const fn new(cost: u64) -> Self {
        Self { cost, keep: Keep::Never, veto: false, trial: false, inherit: false, max_wait: 0 }
    }
}

/// Whether a cost stays charged when its call is refused. The scripts know the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Never = 0,
    Always = 1,
    /// Only if it closes a fixed window: it does not fit, but something was left.
    IfClosing = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    pub fits: bool,
    pub charged: bool,
    /// What is left, not counting this charge. Negative if the counter is overdrawn.
    pub left: i64,
    /// The time until the cost would fit or, if it does, until the counter is whole.
    pub reset: Micros,
    /// The time until even a cost of 1 would fit, after this op. 0 if it would now.
    pub spent_for: Micros,
    /// What an undo must name: a window's end, or the call's turn in a bucket.
    pub receipt: Micros,
    /// The store's time.
    pub now: Micros,
}
