//! What the limiter says about a call.

use std::{sync::Arc, time::Duration};

use smallvec::SmallVec;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use crate::{
    error_status::ErrorStatus,
    limit::Limit,
    rules::{Rule, Rules},
    store::Failure,
};

/// The most descriptors in a call.
pub const MAX_DESCRIPTORS: usize = 1_024;
/// The most places and reservations that a call may hold, and the most tickets that it may bring.
pub const MAX_HELD: usize = 64;

#[derive(Debug)]
pub struct Answer {
    /// The verdict, after shadow modes.
    pub refused: bool,
    /// `SHADOW_MODE` turned a refusal into a pass.
    pub shadowed: bool,
    /// The refusal came from memory, without asking the store.
    pub remembered: bool,
    /// A failure policy answered for some counter.
    pub degraded: bool,
    pub known_domain: bool,
    /// One for each descriptor.
    pub statuses: SmallVec<[Status; 1]>,
    /// A leaky bucket wants the answer held back. See [`Hold::wait_for_turn`].
    pub hold: Option<Hold>,
    /// What a closing call must bring to free the call's places and reservations, if it holds any.
    pub ticket: Option<String>,
    /// The rules that decided, which [`Status::rule`] refers to.
    pub rules: Arc<Rules>,
}

impl Answer {
    pub fn rule(&self, status: &Status) -> Option<&Rule> {
        status.rule.map(|id| &self.rules.all()[id])
    }
}

#[derive(Debug)]
pub struct Hold {
    /// The time from the store's decision to the call's turn.
    pub wait: Duration,
    pub(super) until: Instant,
    pub(super) _permit: Option<OwnedSemaphorePermit>,
}

impl Hold {
    /// Returns when the answer may be sent.
    pub async fn wait_for_turn(self) {
        tokio::time::sleep_until(self.until).await;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Status {
    /// The id of the rule that matched. With an override there may be none.
    pub rule: Option<usize>,
    /// The caller's override stood in for the rule's limits, or for one of them.
    pub overridden: bool,
    /// An `unlimited` rule matched, or an `exempt` one lifted this descriptor's limits.
    pub unlimited: bool,
    /// Another rule of the call switched all its limits off.
    pub replaced: bool,
    /// It is in the group that refuses only if all its members are over.
    pub quota: bool,
    /// OVER_LIMIT on the wire. Never set for a shadow rule.
    pub refused: bool,
    /// A tolerance admitted it on a counter that this replica has not read.
    pub admitted_unread: bool,
    /// What the descriptor asked for. 0 for a refund.
    pub cost: u64,
    /// Absent if no limit applied, or if its counter was not read.
    pub reading: Option<Reading>,
    /// The descriptor's other limits that were read.
    pub other_readings: Vec<Reading>,
}

impl Status {
    /// Each limit of the descriptor that was read, first the one that the status shows.
    pub fn readings(&self) -> impl Iterator<Item = &Reading> + Clone {
        self.reading.iter().chain(&self.other_readings)
    }
}

/// The state of the limit that a status shows.
#[derive(Clone, Debug)]
pub struct Reading {
    pub limit: Limit,
    /// The cost did not fit, whether or not the rule is enforced.
    pub over: bool,
    /// What was left before this descriptor was charged. Negative if the counter was overdrawn.
    pub before: i64,
    /// What is left now; 0 if `over`.
    pub remaining: u64,
    /// Exact. See [`Reading::reset_seconds`].
    pub reset: Duration,
}

impl Reading {
    /// Rounded up, because Envoy drops fractions and a caller that retries early is refused again.
    pub fn reset_seconds(&self) -> u64 {
        self.reset.as_secs() + u64::from(self.reset.subsec_nanos() > 0)
    }
}

/// Why a call has no answer.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("the domain is empty")]
    EmptyDomain,
    #[error("the call has no descriptors")]
    NoDescriptors,
    #[error("the call has {0} descriptors; the most is {MAX_DESCRIPTORS}")]
    TooManyDescriptors(usize),
    #[error("the call has more than {MAX_HELD} places and reservations, or as many tickets")]
    TooMuchHeld,
    #[error("no rules have been loaded yet")]
    NoRules,
    #[error("the store failed: {0}")]
    Store(Failure),
}

impl Error {
    pub fn status(&self) -> ErrorStatus {
        match self {
            Self::EmptyDomain | Self::NoDescriptors => ErrorStatus::INVALID,
            Self::TooManyDescriptors(_) | Self::TooMuchHeld => ErrorStatus::TOO_LARGE,
            Self::NoRules | Self::Store(_) => ErrorStatus::UNAVAILABLE,
        }
    }
}
