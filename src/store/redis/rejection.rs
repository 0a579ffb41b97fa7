//! What Redis's error replies mean for the script that got one.

use fred::error::{Error, ErrorKind};

use crate::{address::Address, store::Failure};

/// Errors that Redis gives before anything is written. After any other, nobody knows.
const BEFORE_ANY_WRITE: [&str; 11] = [
    "OOM ",
    "READONLY ",
    "LOADING ",
    "MASTERDOWN ",
    "CLUSTERDOWN ",
    "NOREPLICAS ",
    "MISCONF ",
    "BUSY ",
    "NOAUTH ",
    "NOPERM ",
    "CROSSSLOT ",
];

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
    /// A proxy cannot reach the shard that has these keys.
    ShardDown(Failure),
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
            _ if reply.contains("no upstream host") => Self::ShardDown(Failure::unsent(shard_down(reply))),
            "upstream" => Self::ShardDown(Failure::unknown(shard_down(reply))),
            _ => Self::Failed(Failure {
                cause: describe(reply).into(),
                maybe_charged: !BEFORE_ANY_WRITE.iter().any(|code| reply.contains(code)),
            }),
        }
    }

    /// Whether it concerns where some keys are, and not the node that answered.
    pub fn is_elsewhere(&self, cluster: bool) -> bool {
        match self {
            Self::Moved { .. } | Self::Ask(_) | Self::TryAgain => cluster,
            Self::ShardDown(_) => true,
            Self::NoScript | Self::Failed(_) => false,
        }
    }

    /// For when there is nowhere else to go.
    pub fn into_failure(self) -> Failure {
        match self {
            Self::Failed(failure) | Self::ShardDown(failure) => failure,
            Self::NoScript => Failure::unsent("the script is not loaded"),
            Self::Moved { .. } | Self::Ask(_) | Self::TryAgain => {
                Failure::unsent("it redirects to another node, as Cluster does; is REDIS_TYPE=cluster missing?")
            }
        }
    }
}

pub const WRONG_NAME: &str = "its certificate is for another name; see REDIS_TLS_SERVER_NAME";

/// Every way of not reaching a node starts alike, so that an outage is logged as one cause.
pub fn unreachable(how: &str) -> String {
    format!("cannot be reached: {how}")
}

pub fn closed() -> String {
    unreachable("the connection was closed")
}

pub fn silence() -> String {
    unreachable("no answer for more than a second")
}

fn shard_down(reply: &str) -> String {
    format!("a shard behind the proxy is down: {reply}")
}

/// Words an error of fred's. Of an I/O or TLS error, fred keeps only the debugging form.
pub fn describe_error(error: &Error) -> String {
    let details = error.details();
    let tls = [
        ("NotValidForName", WRONG_NAME),
        ("UnknownIssuer", "its certificate is from an unknown authority; see REDIS_TLS_CACERT"),
        ("Expired", "a certificate has expired"),
        ("UnsupportedCertVersion", "its certificate is X.509 version 1; issue it again as version 3"),
        ("CaUsedAsEndEntity", "its certificate is an authority's own; list it in REDIS_TLS_CACERT"),
        ("InvalidCertificate", "its certificate is not valid"),
        ("CertificateRequired", "it requires a client certificate; see REDIS_TLS_CLIENT_CERT"),
        ("UnknownCA", "it does not trust our client certificate"),
        ("InvalidMessage", "it does not speak TLS; see REDIS_TLS"),
    ];
    match error.kind() {
        ErrorKind::Canceled => closed(),
        ErrorKind::IO | ErrorKind::Tls => match tls.iter().find(|(word, _)| details.contains(word)) {
            Some((_, cause)) => (*cause).to_owned(),
            None => unreachable(details.rsplit('"').nth(1).unwrap_or(details)),
        },
        _ => describe(details),
    }
}

/// An error's text without the arguments that Redis echoes, which may be a password, and with a likely cause.
fn describe(error: &str) -> String {
    let error = error.split(", with args beginning").next().unwrap_or(error);
    let hints = [
        ("WRONGPASS", "check the user and password"),
        ("NOAUTH", "set REDIS_AUTH or REDIS_AUTH_FILE"),
        ("OOM ", "Redis is at maxmemory"),
        ("READONLY", "this node is a replica"),
        ("NOPERM", "the ACL lacks a command or key pattern"),
        ("can't run this command", "the ACL lacks a command"),
    ];
    match hints.iter().find(|(code, _)| error.contains(code)) {
        Some((_, hint)) => format!("{error} ({hint})"),
        None => error.to_owned(),
    }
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
    fn echoed_arguments_are_cut() {
        let reply = "ERR unknown command 'AUTH', with args beginning with: 'secret'";
        assert_eq!(describe(reply), "ERR unknown command 'AUTH'");
    }
}
