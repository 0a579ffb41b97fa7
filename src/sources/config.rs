//! The settings that say where rules come from.

use std::{path::PathBuf, time::Duration};

use crate::client::Tls;

#[derive(Clone, Debug)]
pub struct Config {
    pub origin: Origin,
    /// `RULES_OVERLAY`
    pub overlay: Option<PathBuf>,
    /// `MERGE_DOMAIN_CONFIG`
    pub merge_domains: bool,
}

#[derive(Clone, Debug)]
pub enum Origin {
    /// A file or a folder. Its symlinks are resolved afresh at each look.
    Files(PathBuf),
    Xds(Box<XdsConfig>),
}

#[derive(Clone, Debug)]
pub struct XdsConfig {
    /// `CONFIG_GRPC_XDS_SERVER_URL`: `host:port`, `dns:///host:port` or `unix:path`.
    pub url: String,
    /// `CONFIG_GRPC_XDS_NODE_ID`
    pub node_id: String,
    /// `CONFIG_GRPC_XDS_NODE_METADATA`
    pub node_metadata: Vec<(String, String)>,
    /// `CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS`
    pub headers: Vec<(String, String)>,
    pub tls: Option<Tls>,
    /// `CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL`: the wait after the server could not be reached.
    pub connect_retry_interval: Duration,
    pub backoff: Backoff,
    /// `XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES`. `None` is gRPC's usual 4 MiB.
    pub max_message_size: Option<usize>,
}

/// `XDS_CLIENT_BACKOFF_*`: the wait after the server ended a stream.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
    /// Above 1, what each wait is multiplied by. Up to 1, the share by which it grows.
    pub factor: f64,
    pub jitter: bool,
}

impl Backoff {
    /// The wait after `failures` earlier streams in a row that brought nothing.
    pub(super) fn wait(&self, failures: i32) -> Duration {
        let growth = if self.factor > 1.0 { self.factor } else { 1.0 + self.factor.max(0.0) };
        let grown = Duration::try_from_secs_f64(self.initial.as_secs_f64() * growth.powi(failures));
        self.spread(grown.unwrap_or(self.max).min(self.max))
    }

    /// Takes up to half off a wait, so that replicas do not all return at once.
    pub(super) fn spread(&self, wait: Duration) -> Duration {
        if self.jitter { wait.mul_f64(rand::random_range(0.5..1.0)) } else { wait }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_the_most_and_stay_there() {
        let (initial, max) = (Duration::from_secs(10), Duration::from_secs(60));
        let waits = |factor| [0, 1, 2, 9, i32::MAX].map(|n| Backoff { initial, max, factor, jitter: false }.wait(n));
        assert_eq!(waits(0.5), [10.0, 15.0, 22.5, 60.0, 60.0].map(Duration::from_secs_f64));
        assert_eq!(waits(2.0), [10, 20, 40, 60, 60].map(Duration::from_secs));
        assert_eq!(waits(f64::NAN), [initial; 5]);
        assert!((max / 2..max).contains(&Backoff { initial, max, factor: 2.0, jitter: true }.wait(9)));
    }
}
