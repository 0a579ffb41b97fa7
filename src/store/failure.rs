//! Why a store did not decide an op.

use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub cause: Arc<str>,
    /// False if the store is known to be unchanged.
    pub maybe_charged: bool,
}

impl Failure {
    /// The server has more calls than it can decide, and did not ask the store.
    pub fn overloaded() -> Self {
        Self::unsent("the server is overloaded")
    }

    pub(super) fn unsent(cause: impl Into<Arc<str>>) -> Self {
        Self { cause: cause.into(), maybe_charged: false }
    }

    pub(super) fn unknown(cause: impl Into<Arc<str>>) -> Self {
        Self { cause: cause.into(), maybe_charged: true }
    }
}
