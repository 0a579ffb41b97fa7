//! Recorded traffic: access logs turned into calls (`log`, `mapping`), put in order (`stream`), and decided by the
//! limiter on a virtual clock (`replay`), to try rules out (`summary`) or to choose them (`suggest`). Calls that
//! were written by hand go the same way (`rule_tests`).

pub mod condition;
pub mod log;
pub mod mapping;
pub mod replay;
pub mod rule_tests;
pub mod stream;
pub mod suggest;
pub mod summary;
pub mod template;
