//! The rule tree: which limits apply to a descriptor.

mod rule;

pub use rule::{Counted, Level, MAX_LIMITS, Match, Rule, Selector};
