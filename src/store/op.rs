//! What a store is asked, and what it answers.

use bytes::Bytes;

use super::Failure;
use crate::limit::{Limit, MAX_EXACT, Micros};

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
    /// With the reference's key, integer value and window edges.
    Reference,
}

impl Counter {
    pub fn new(key: Bytes, limit: Limit) -> Self {
        Self { key, limit, format: Format::Native }
    }

    /// The key in use at some time.
    pub fn key_at(&self, now: Micros) -> Bytes {
        if self.format != Format::Reference {
            return self.key.clone();
        }
        let start = self.limit.window.regular_bounds(now).start / crate::limit::SECOND;
        [&self.key[..], itoa::Buffer::new().format(start).as_bytes()].concat().into()
    }

    /// Until when a cost from `now` matters: to its window's end, or until a bucket has regained it.
    pub fn weighs_until(&self, cost: u64, now: Micros) -> Micros {
        let (limit, window) = (&self.limit, &self.limit.window);
        match limit.algorithm.is_bucket() {
            true => {
                let periods = cost.min(2 * limit.capacity()).div_ceil(limit.rate.max(1)).max(1);
                now.saturating_add(periods.saturating_mul(window.period())).min(MAX_EXACT)
            }
            false if self.format == Format::Reference => window.regular_bounds(now).end,
            false => window.bounds(now).end,
        }
    }

    /// Whether the key may be kept in memory. A shared one is as long as the caller makes it.
    pub fn has_short_key(&self) -> bool {
        self.key.len() <= 1_024
    }

    /// The same counter under a short key, for a store that nobody else reads.
    pub fn with_short_key(&self) -> Self {
        let key = if self.has_short_key() { self.key.clone() } else { super::keys::hashed(&self.key) };
        Self { key, ..self.clone() }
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

    pub fn failure(&self) -> Option<&Failure> {
        self.result.as_ref()?.as_ref().err()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Take(Take),
    Refund(u64),
    /// Gives back a charge, or part of one, as far as it still weighs. Void in any other window.
    Undo {
        cost: u64,
        receipt: Micros,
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
    /// The longest that the caller can wait for a leaky bucket.
    pub patience: Micros,
    /// From this time on, the cost is void.
    pub expires: Option<Micros>,
}

impl Take {
    /// Charges the cost if it fits, with no effect on other counters.
    pub const fn new(cost: u64) -> Self {
        Self { cost, keep: Keep::Never, veto: false, trial: false, patience: 0, expires: None }
    }
}

/// Whether a cost stays charged when its call is refused. The scripts know the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Never = 0,
    Always = 1,
    /// Only if this counter is itself over.
    IfOver = 2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    pub fits: bool,
    pub charged: bool,
    /// What is left, not counting this charge. Negative if the counter is overdrawn.
    pub left: i64,
    /// The time until the cost would fit or, if it does, until the counter is whole.
    pub reset: Micros,
    /// What an undo must name: a window's end, or the call's turn in a bucket.
    pub receipt: Micros,
    /// The store's time.
    pub now: Micros,
}

/// Where the result of an op goes.
#[derive(Clone, Debug, Default)]
pub enum Slot {
    #[default]
    Pending,
    Done(Outcome),
    Failed(Failure),
}

impl Slot {
    pub fn outcome(&self) -> Option<&Outcome> {
        match self {
            Self::Done(outcome) => Some(outcome),
            _ => None,
        }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending)
    }
}
