//! What Redis's error replies mean for the script that got one.

use fred::error::{Error, ErrorKind};

use crate::{
    address::Address,
    store::{Failure, FailureKind},
};

/// The codes with which a node refuses all writes. Redis gives them before anything is written.
const NODE_ERRORS: [&str; 8] =
    ["OOM ", "READONLY ", "LOADING ", "MASTERDOWN ", "CLUSTERDOWN ", "NOREPLICAS ", "MISCONF ", "BUSY "];

#[derive(Debug)]
pub enum Rejection {
    NoScript,
    Moved {
        slot: u16,
        to: Address,
    },
    Ask(Address),
    /// The script's slot is on the move, and its keys are not all in one place.
    TryAgain,
    Failed(Failure),
}

impl Rejection {
    pub fn read(reply: &str, from: &Address) -> Self {
        let mut words = reply.split(' ');
        let code = words.next().unwrap_or_default();
        let mut redirection = || {
            let slot = words.next()?.parse().ok().filter(|slot| *slot < 16_384)?;
            let (host, port) = words.next()?.rsplit_once(':')?;
            Some((slot, from.announcing(host, port.parse().ok()?)))
        };
        match code {
            "NOSCRIPT" => Self::NoScript,
            "TRYAGAIN" => Self::TryAgain,
            "MOVED" if let Some((slot, to)) = redirection() => Self::Moved { slot, to },
            "ASK" if let Some((_, to)) = redirection() => Self::Ask(to),
            // A key of a moving slot expired between Redis's check of the script and the script's read.
            _ if reply.contains("attempted to access a non local key") => Self::TryAgain,
            _ => Self::Failed(classify(reply)),
        }
    }

    /// Whether it concerns where some keys are, and not the node that answered.
    pub fn is_elsewhere(&self, cluster: bool) -> bool {
        match self {
            Self::Moved { .. } | Self::Ask(_) | Self::TryAgain => cluster,
            Self::Failed(failure) => failure.kind == FailureKind::ShardDown,
            Self::NoScript => false,
        }
    }

    /// For when there is nowhere else to go.
    pub fn into_failure(self) -> Failure {
        match self {
            Self::Failed(failure) => failure,
            Self::NoScript => Failure::unsent(FailureKind::Protocol, "the script is not loaded"),
            Self::Moved { .. } | Self::Ask(_) | Self::TryAgain => Failure::unsent(
                FailureKind::Node("MOVED "),
                "it redirects to another node, as Cluster does; is REDIS_TYPE=cluster missing?",
            ),
        }
    }
}

/// A node's failure as callers see it.
pub fn at(node: &Address, failure: &Failure) -> Failure {
    Failure { cause: format!("Redis at {node}: {failure}").into(), ..*failure }
}

pub fn unreachable(how: &str) -> Failure {
    Failure::unsent(FailureKind::Unreachable, format!("cannot be reached: {how}"))
}

pub fn closed() -> Failure {
    unreachable("the connection was closed")
}

pub fn silence() -> Failure {
    unreachable("no answer for more than a second")
}

pub fn timeout(maybe_charged: bool) -> Failure {
    Failure { kind: FailureKind::Timeout, cause: "Redis did not answer in time".into(), maybe_charged }
}

pub fn malformed() -> Failure {
    Failure { kind: FailureKind::Protocol, cause: "its reply is malformed".into(), maybe_charged: true }
}

/// Reads an error of fred's. Of an I/O or TLS error, fred keeps only the debugging form.
pub fn of_client(error: &Error) -> Failure {
    use FailureKind::{CertificateName, Tls};
    let details = error.details();
    let tls = [
        ("NotValidForName", CertificateName, "its certificate is for another name; see REDIS_TLS_SERVER_NAME"),
        ("UnknownIssuer", Tls, "its certificate is from an unknown authority; see REDIS_TLS_CACERT"),
        ("Expired", Tls, "a certificate has expired"),
        ("UnsupportedCertVersion", Tls, "its certificate is X.509 version 1; issue it again as version 3"),
        ("CaUsedAsEndEntity", Tls, "its certificate is an authority's own; list it in REDIS_TLS_CACERT"),
        ("InvalidCertificate", Tls, "its certificate is not valid"),
        ("CertificateRequired", Tls, "it requires a client certificate; see REDIS_TLS_CLIENT_CERT"),
        ("UnknownCA", Tls, "it does not trust our client certificate"),
        ("InvalidMessage", Tls, "it does not speak TLS; see REDIS_TLS"),
    ];
    match error.kind() {
        ErrorKind::Canceled => closed(),
        ErrorKind::IO | ErrorKind::Tls => match tls.iter().find(|(word, ..)| details.contains(word)) {
            Some(&(_, kind, cause)) => Failure::unsent(kind, cause),
            None => unreachable(details.rsplit('"').nth(1).unwrap_or(details)),
        },
        _ => classify(details),
    }
}

/// Reads an error reply. The arguments that Redis echoes are cut, since one may be a password.
fn classify(reply: &str) -> Failure {
    use FailureKind::*;
    let reply = reply.split(", with args beginning").next().unwrap_or(reply);
    // Redis 6 puts words of its own before the code of an error in a script.
    let node_error = NODE_ERRORS.into_iter().find(|code| reply.contains(code));
    let has = |words| reply.contains(words);
    if has("permissions to access") || has("can't access") {
        // Some versions quote the key, which may hold a caller's secret. Inside a script, others may have been written.
        return Failure { kind: Forbidden, cause: "the ACL forbids a key".into(), maybe_charged: !has("NOPERM ") };
    }
    let (kind, maybe_charged, hint) = match node_error {
        Some(code @ "OOM ") => (Node(code), false, " (Redis is at maxmemory)"),
        Some(code @ "READONLY ") => (Node(code), false, " (this node is a replica)"),
        Some(code) => (Node(code), false, ""),
        None if has("WRONGPASS") => (Login, false, " (check the user and password)"),
        None if has("NOAUTH ") => (Login, false, " (set REDIS_AUTH or REDIS_AUTH_FILE)"),
        None if has("NOPERM ") => (Forbidden, false, " (the ACL lacks a command)"),
        None if has("can't run this command") => (Forbidden, true, " (the ACL lacks a command)"),
        None if has("CROSSSLOT ") => (CrossSlot, false, ""),
        None if has("no upstream host") => (ShardDown, false, " (a shard behind the proxy is down)"),
        None if reply.starts_with("upstream ") => (ShardDown, true, " (a shard behind the proxy is down)"),
        None if has("ERR syntax error") => (Misconfigured, true, " (scripts need SET with KEEPTTL, from Redis 6.0)"),
        None => (Script, true, ""),
    };
    Failure { kind, cause: format!("{reply}{hint}").into(), maybe_charged }
}

impl Address {
    /// The address of a node that this one names. An empty host means this one's own.
    pub(super) fn announcing(&self, host: &str, port: u16) -> Self {
        let host = match self {
            Self::Tcp { host: own, .. } if host.is_empty() => own,
            _ => host.trim_matches(['[', ']']),
        };
        Self::Tcp { host: host.to_owned(), port }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(reply: &str) -> Rejection {
        Rejection::read(reply, &Address::Tcp { host: "seed".into(), port: 1 })
    }

    #[test]
    fn redirections_name_any_kind_of_host() {
        for (target, address) in [("10.0.0.1:7", "10.0.0.1:7"), ("::1:7", "[::1]:7"), (":7", "seed:7")] {
            let Rejection::Moved { slot: 12, to } = read(&format!("MOVED 12 {target}")) else { panic!("{target}") };
            assert_eq!(to.to_string(), address);
        }
        assert!(matches!(read("MOVED 16384 a:1"), Rejection::Failed(_)));
    }

    #[test]
    fn only_known_errors_show_that_nothing_was_charged() {
        let maybe_charged = |reply| read(reply).into_failure().maybe_charged;
        assert!(!maybe_charged("OOM command not allowed when used memory > 'maxmemory'."));
        assert!(!maybe_charged("ERR Error running script (call to f_1): @user_script:9: -READONLY You can't write"));
        assert!(maybe_charged("upstream failure"));
    }

    #[test]
    fn echoed_arguments_and_keys_are_cut() {
        let reply = "ERR unknown command 'AUTH', with args beginning with: 'secret'";
        assert_eq!(&*classify(reply).cause, "ERR unknown command 'AUTH'");
        let reply = "NOPERM User a has no permissions to access the '{3}api:token=secret:f1h' key";
        assert_eq!(&*classify(reply).cause, "the ACL forbids a key");
    }
}
