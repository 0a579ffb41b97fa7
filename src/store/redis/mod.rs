//! The Redis store. Each thread has one connection to each primary, and sends it batches of calls as scripts.
//!
//! fred provides the connections, but routing is ours: its cluster router can repeat a script or hand a reply to
//! the wrong caller, and stalls every shard when one is down. Here a script is sent again only after a reply which
//! shows that it changed nothing.

mod backend;
mod batching;
mod client;
mod config;
mod connection;
mod cross_slot;
mod direct;
mod discovery;
mod grouping;
mod handshake;
mod liveness;
mod login;
mod monitor;
mod node;
mod pipeline;
mod queue;
mod rejection;
mod reports;
mod router;
mod table;
mod tag_record;
mod values;

pub use self::values::Values;
pub(super) use self::{backend::Backend, client::Client};
pub use self::{
    config::{ClockSource, Config, Tls, Topology},
    login::{Login, Password},
    reports::Reports,
    table::{Stamp, Table},
};
