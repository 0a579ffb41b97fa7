//! A call on its way to an answer: one list of checks, which each stage of the limiter reads and fills in.

use std::borrow::{Borrow, BorrowMut};

use smallvec::SmallVec;

use super::Status;
use crate::{
    limit::FailurePolicy,
    store::{Action, Op, Take},
};

#[derive(Default)]
pub struct Plan {
    /// One for each descriptor.
    pub statuses: SmallVec<[Status; 1]>,
    /// In the order of the descriptors.
    pub checks: SmallVec<[Check; 1]>,
    /// For each descriptor, the first of its quota group. Empty if the call has no such group.
    pub quota_groups: Vec<usize>,
    /// Counts also the groups that can never be over.
    pub quota_group_count: usize,
    pub known_domain: bool,
    /// `SHADOW_MODE` is on.
    pub all_shadow: bool,
    pub uses: Uses,
    /// It is refused from memory, and the store is not asked.
    pub remembered: bool,
    /// The store failed for some check.
    pub degraded: bool,
}

/// Which of the optional stages have work in a call. The others are skipped.
#[derive(Clone, Copy, Default)]
pub struct Uses {
    pub holds: bool,
    pub leases: bool,
    pub tolerance: bool,
    /// Some limit has a tolerance, or the policy `local`.
    pub counts: bool,
    pub notices: bool,
    pub penalties: bool,
    pub refunds: bool,
    pub stated_costs: bool,
    /// The call may hold something, or it is a closing call.
    pub tickets: bool,
    pub closing: bool,
}

/// One op, and what it means for its call.
#[derive(Clone, Debug)]
pub struct Check {
    pub op: Op,
    /// The descriptor's position in the call.
    pub descriptor: usize,
    pub role: Role,
    pub purpose: Purpose,
    pub cost: Cost,
    pub on_failure: FailurePolicy,
    pub source: Source,
    /// Set if Redis should have decided the op, and did not.
    pub missed: Option<Missed>,
    /// A refusal of this counter is in memory.
    pub was_spent: bool,
}

/// What follows when a descriptor is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    /// The call is refused only if all its quota groups are over. See [`super::quota`].
    Quota,
    Shadow,
    /// It is never over.
    Refund,
}

/// Only a limit's check can be over, or show in a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Limit,
    /// Leaves or takes a mark that tells usage from a price. See [`super::usage`].
    UsageMark,
    /// Reads the counter that the next check's starts from.
    Inheritance,
    /// Adds the holder of the reservation that the check before makes. See [`super::tickets`].
    Holder,
    /// Gives back a reservation of a closing call's ticket.
    GiveBack,
}

/// What a cost is for. `own` says that the descriptor states it, and not the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// Paid before a request. A refused call spends it only as the op's `keep` says.
    Price,
    /// Reported after a request. It is recorded whether or not it fits, and later if the store is away.
    Usage,
    /// One or the other, until the store has said whether a check came before it.
    Stated { own: bool },
    /// A place or a reservation. It is never written later, since no ticket would free it.
    Held,
}

/// Who decided an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Store,
    /// A remembered refusal.
    Memory,
    /// The embedded store, in Redis's place.
    Local,
    /// The leased block with this number.
    Lease(u64),
    /// This replica's part of a tolerance. The outcome is an estimate, or says only that the cost fits.
    Allowance {
        was_read: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    /// Redis is unchanged.
    Unsent,
    /// Redis may have the charge.
    Uncertain,
}

impl Check {
    /// A check of a limit at a price, which the store is to decide.
    pub fn new(op: Op, descriptor: usize, role: Role, on_failure: FailurePolicy) -> Self {
        let (purpose, cost, source) = (Purpose::Limit, Cost::Price, Source::Store);
        Self { op, descriptor, role, purpose, cost, on_failure, source, missed: None, was_spent: false }
    }

    pub fn is_limit(&self) -> bool {
        self.purpose == Purpose::Limit
    }

    pub fn take(&self) -> Option<Take> {
        match self.op.action {
            Action::Take(take) => Some(take),
            _ => None,
        }
    }

    pub fn is_over(&self) -> bool {
        self.is_limit()
            && self.role != Role::Refund
            && match &self.op.result {
                Some(Ok(outcome)) => !outcome.fits,
                Some(Err(_)) => self.on_failure == FailurePolicy::Deny,
                None => false,
            }
    }

    pub fn is_charged(&self) -> bool {
        self.op.outcome().is_some_and(|outcome| outcome.charged)
    }
}

impl Borrow<Op> for Check {
    fn borrow(&self) -> &Op {
        &self.op
    }
}

impl BorrowMut<Op> for Check {
    fn borrow_mut(&mut self) -> &mut Op {
        &mut self.op
    }
}

impl Plan {
    /// The checks of each descriptor that has any.
    pub fn descriptors(&self) -> impl Iterator<Item = &[Check]> {
        self.checks.chunk_by(|a, b| a.descriptor == b.descriptor)
    }

    pub fn descriptors_mut(&mut self) -> impl Iterator<Item = &mut [Check]> {
        self.checks.chunk_by_mut(|a, b| a.descriptor == b.descriptor)
    }
}
