//! Why a store did not decide an op.

use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub kind: FailureKind,
    /// For the operator. Code goes by [`Failure::kind`].
    pub cause: Arc<str>,
    /// False if the store is known to be unchanged.
    pub maybe_charged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The call's deadline came before the reply.
    Timeout,
    /// This process has more calls than it can take.
    Overloaded,
    /// There is no connection to the node, or it is silent, or no node is known to have the key.
    Unreachable,
    /// The node's certificate is for another name than the one that was tried.
    CertificateName,
    Tls,
    Login,
    /// The node cannot keep the limits as it is set up, so health fails under every policy.
    Misconfigured,
    /// The node takes no writes now, and says why with this error code, such as `OOM`.
    Node(&'static str),
    /// A reply is not what its command returns.
    Protocol,
    /// The node does not let these keys share a script.
    CrossSlot,
    /// A proxy cannot reach the shard that has these keys.
    ShardDown,
    /// The ACL forbids a key or a command.
    Forbidden,
    /// Any other error reply.
    Script,
}

impl Failure {
    /// The server has more calls than it can decide, and did not ask the store.
    pub fn overloaded() -> Self {
        Self::unsent(FailureKind::Overloaded, "the server is overloaded")
    }

    /// Whether the node may well serve other keys.
    pub fn is_about_keys(&self) -> bool {
        matches!(self.kind, FailureKind::ShardDown | FailureKind::Forbidden | FailureKind::Script)
    }

    /// The store is known to be unchanged.
    pub(super) fn unsent(kind: FailureKind, cause: impl Into<Arc<str>>) -> Self {
        Self { kind, cause: cause.into(), maybe_charged: false }
    }
}
