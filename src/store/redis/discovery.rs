//! Asks Sentinel or Cluster where the primaries are.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use fred::types::Value;
use futures_util::future::select_ok;
use rand::seq::SliceRandom;
use tokio::time;

use super::{
    backend::Backend,
    config::Topology,
    connection::{Connection, DIAL_TIMEOUT},
    login::Login,
    rejection::{Rejection, unreachable},
};
use crate::{
    address::Address,
    store::{Failure, FailureKind, keys::SLOTS},
};

/// How long one node has to answer before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(100);
/// The most discovered nodes that are asked, besides the configured ones.
const MAX_CANDIDATES: usize = 6;

pub struct Layout {
    pub ranges: Vec<(RangeInclusive<usize>, Address)>,
    /// Primaries and replicas, any of which can be asked next time.
    members: Vec<Address>,
}

impl Layout {
    /// One node has every key.
    pub fn one(primary: Address) -> Self {
        Self { ranges: vec![(0..=0, primary)], members: Vec::new() }
    }

    /// Reads the reply to `CLUSTER SLOTS`: for each range its first and last slot, its primary, then its replicas.
    fn of_cluster(reply: Value, from: &Address) -> Option<Self> {
        let mut layout = Self { ranges: Vec::new(), members: Vec::new() };
        for range in reply.into_array() {
            let range = range.into_array();
            let [first, last, nodes @ ..] = &range[..] else { return None };
            let (first, last) = (first.as_usize()?, last.as_usize()?);
            let nodes: Vec<_> = nodes.iter().map(|node| address(node.clone(), from)).collect::<Option<_>>()?;
            if first > last || last >= SLOTS {
                return None;
            }
            layout.ranges.push((first..=last, nodes.first()?.clone()));
            layout.members.extend(nodes.into_iter().filter(|node| !layout.members.contains(node)).collect::<Vec<_>>());
        }
        (!layout.ranges.is_empty()).then_some(layout)
    }
}

/// Reads a list that starts with a host and a port.
fn address(reply: Value, from: &Address) -> Option<Address> {
    let reply = reply.into_array();
    let [host, port, ..] = &reply[..] else { return None };
    let host = if host.is_null() { "".into() } else { host.as_str()? };
    Some(from.announcing(&host, port.as_u64()?.try_into().ok()?))
}

pub struct Discovery {
    backend: Arc<Backend>,
    seeds: Vec<Address>,
    login: Login,
    /// The name that Sentinel knows the primary by. Cluster has none.
    primary_name: Option<String>,
    members: Vec<Address>,
    /// The node that answered last.
    connection: Option<Arc<Connection>>,
}

impl Discovery {
    /// A single Redis needs none.
    pub fn new(backend: &Arc<Backend>) -> Option<Self> {
        let (seeds, login, primary_name) = match &backend.config.topology {
            Topology::Single(_) => return None,
            Topology::Sentinel { primary_name, sentinels, login } => (sentinels, login, Some(primary_name.clone())),
            Topology::Cluster(seeds) => (seeds, &backend.config.login, None),
        };
        let (seeds, login) = (seeds.clone(), login.clone());
        Some(Self { backend: backend.clone(), seeds, login, primary_name, members: Vec::new(), connection: None })
    }

    pub fn subject(&self) -> String {
        let kind = if self.primary_name.is_some() { "Sentinel" } else { "Redis Cluster" };
        format!("{kind} at {}", self.seeds.iter().map(Address::to_string).collect::<Vec<_>>().join(","))
    }

    pub fn ask_another(&mut self) {
        self.connection = None;
    }

    /// Asks the node that answered last, then others in a random order, without waiting long for a silent one.
    pub async fn look_up(&mut self) -> Result<Layout, Failure> {
        self.members.shuffle(&mut rand::rng());
        let members = self.members.iter().filter(|member| !self.seeds.contains(member)).take(MAX_CANDIDATES);
        let mut others: Vec<_> = members.chain(&self.seeds).collect();
        others.shuffle(&mut rand::rng());

        let last = self.connection.take();
        let candidates = last.iter().map(|open| (&open.address, Some(open.clone())));
        let candidates = candidates.chain(others.into_iter().map(|address| (address, None)));
        let attempts = candidates.zip(0..).map(|((address, open), place)| {
            let this = &*self;
            Box::pin(async move {
                if place > 0 {
                    time::sleep(HEAD_START * place).await;
                }
                let connection = match open {
                    Some(connection) => connection,
                    None => Arc::new(Connection::dial(&this.backend.config, address, &this.login, 0).await?),
                };
                let layout = time::timeout(DIAL_TIMEOUT, this.ask(&connection)).await;
                layout.map_err(|_| unreachable("no answer"))?.map(|layout| (layout, connection))
            })
        });
        let (layout, connection) = select_ok(attempts).await?.0;
        self.members.clone_from(&layout.members);
        self.connection = Some(connection);
        Ok(layout)
    }

    async fn ask(&self, connection: &Connection) -> Result<Layout, Failure> {
        let from = &connection.address;
        let Some(name) = &self.primary_name else {
            let reply = connection.command("CLUSTER", vec!["SLOTS".into()]).await.map_err(Rejection::into_failure)?;
            return Layout::of_cluster(reply, from)
                .ok_or_else(|| Failure::unsent(FailureKind::Protocol, "the Cluster has no slots assigned"));
        };
        let reply = connection.command("SENTINEL", vec!["GET-MASTER-ADDR-BY-NAME".into(), name.into()]).await;
        let primary = address(reply.map_err(Rejection::into_failure)?, from);
        primary
            .map(Layout::one)
            .ok_or_else(|| Failure::unsent(FailureKind::Protocol, format!("no primary is named {name:?}")))
    }
}
