//! The Redis store. Each thread has one connection to each primary, and sends it batches of calls as scripts.
//!
//! fred provides the connections, but routing is ours: its cluster router can repeat a script or hand a reply to
//! the wrong caller, and stalls every shard when one is down. Here a script is sent again only after a reply which
//! shows that it changed nothing.

mod client;
mod config;
mod connection;
mod discovery;
mod grouping;
mod handshake;
mod monitor;
mod node;
mod queue;
mod rejection;
mod round;
mod router;
mod session;
mod tag_record;

use std::sync::{
    Arc, Once,
    atomic::{AtomicI64, Ordering},
};

use bytes::Bytes;

pub(super) use self::client::Client;
pub use self::config::{ClockSource, Config, Login, Password, Tls, Topology};
use self::monitor::Monitor;
use super::{Clock, KeySpace};
use crate::limit::Micros;

/// What all threads know of one Redis, Sentinel group or Cluster.
pub(super) struct Backend {
    pub config: Config,
    keys: Arc<KeySpace>,
    clock: Clock,
    /// How far Redis's clock was ahead of ours when it last mattered.
    skew: AtomicI64,
    tag_records: Vec<Bytes>,
    client_clock_notice: Once,
    pub monitor: Monitor,
}

impl Backend {
    pub fn new(config: Config, keys: Arc<KeySpace>, clock: Clock) -> Self {
        Self {
            tag_records: tag_record::keys(keys.prefix(), matches!(config.topology, Topology::Cluster(_))),
            config,
            keys,
            clock,
            skew: AtomicI64::new(0),
            client_clock_notice: Once::new(),
            monitor: Monitor::default(),
        }
    }

    /// An estimate of Redis's time.
    pub fn now(&self) -> Micros {
        self.clock.now().saturating_add_signed(self.skew.load(Ordering::Relaxed))
    }

    fn saw_time(&self, now: Micros) {
        self.skew.store(now as i64 - self.clock.now() as i64, Ordering::Relaxed);
    }

    fn is_cluster(&self) -> bool {
        matches!(self.config.topology, Topology::Cluster(_))
    }
}
