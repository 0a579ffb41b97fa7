//! A bound on the work that one call's values can cause in wildcards and regexes.
//!
//! Work is counted and not timed, so a busy machine refuses nothing that an idle one would match.

use crate::limit::{Limit, Unit};

/// A step is about a nanosecond of work.
const STEPS_PER_CALL: usize = 1_000_000;

/// The steps that a call has left. All of its descriptors draw on one budget.
#[derive(Debug)]
pub struct Budget(usize);

/// Matching was given up, so the descriptor's rule is unknown. The call must be refused: any other answer would let a
/// caller escape its rule by padding a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("matching the value against the wildcards and regexes takes too long, so the call is refused")]
pub struct TooCostly;

impl TooCostly {
    /// What stands in for the unknown rule's limits. Its name tells the caller and the logs why.
    pub fn limit(self) -> Limit {
        Limit { name: Some("too_costly_to_match".into()), ..Limit::new(0, Unit::Second.into()) }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self(STEPS_PER_CALL)
    }
}

impl Budget {
    pub(super) fn spend(&mut self, steps: usize) -> Result<(), TooCostly> {
        self.0 = self.0.checked_sub(steps).ok_or(TooCostly)?;
        Ok(())
    }
}
