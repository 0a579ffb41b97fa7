//! How to reach one Redis, Sentinel group or Cluster.

use std::{fmt, sync::Arc, time::Duration};

use super::login::Login;
use crate::{address::Address, limit::Keyword};

#[derive(Clone, Debug)]
pub struct Config {
    pub topology: Topology,
    pub login: Login,
    pub database: u8,
    /// Used for Sentinels too.
    pub tls: Option<Tls>,
    /// `REDIS_TIMEOUT`: the longest that a call waits for the store.
    pub timeout: Duration,
    pub clock: ClockSource,
}

impl Config {
    pub fn new(topology: Topology) -> Self {
        Self {
            topology,
            login: Login::default(),
            database: 0,
            tls: None,
            timeout: Duration::from_secs(10),
            clock: ClockSource::Auto,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Topology {
    /// One server, or a proxy that looks like one.
    Single(Address),
    Sentinel {
        primary_name: String,
        sentinels: Vec<Address>,
        login: Login,
    },
    /// Any of the nodes; the rest are discovered.
    Cluster(Vec<Address>),
}

#[derive(Clone)]
pub struct Tls {
    /// Called at each connect, so that certificates can be rotated.
    pub config: Arc<dyn Fn() -> anyhow::Result<rustls::ClientConfig> + Send + Sync>,
    /// `REDIS_TLS_SERVER_NAME`: the name to verify. Without it, a node is verified against its own address, except
    /// that one announced as an IP address may also show the name of the configured host that announced it.
    pub server_name: Option<String>,
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("server_name", &self.server_name).finish_non_exhaustive()
    }
}

/// `REDIS_CLOCK`: whose time the scripts go by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockSource {
    /// The server's, unless scripts may not call `TIME`.
    Auto,
    Server,
    Client,
}

impl Keyword for ClockSource {
    const WORDS: &'static [(&'static str, Self)] =
        &[("auto", Self::Auto), ("server", Self::Server), ("client", Self::Client)];
}
