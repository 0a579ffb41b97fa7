//! Which node has which keys, as one thread knows it.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use fred::util::redis_keyslot;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{self, Instant},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Backend, Topology,
    discovery::{Discovery, Layout},
    monitor::{Unproven, Witness},
    node::{Link, Node},
};
use crate::{
    address::Address,
    store::{Failure, FailureKind, keys::SLOTS},
};

/// How often the layout is asked for while something is down, and from Sentinel at all times.
const WATCHFUL: Duration = Duration::from_millis(400);
/// How often a healthy Cluster is asked. Its redirections tell of changes sooner.
const CALM: Duration = Duration::from_secs(5);
/// The least time between two look-ups.
const REFRESH_GAP: Duration = Duration::from_millis(100);
/// How long a node without slots is kept after a redirection to it.
const GUEST_STAY: Duration = Duration::from_secs(10);

/// From three quarters to five quarters of a time, so that replicas do not act in step.
pub fn jittered(time: Duration) -> Duration {
    time.mul_f64(rand::random_range(0.75..1.25))
}

pub struct Router {
    pub backend: Arc<Backend>,
    routes: Mutex<Routes>,
    refresh: Arc<Notify>,
    /// True once the first look-up has ended.
    looked: watch::Sender<bool>,
    unproven: Mutex<Option<Unproven>>,
    this: Weak<Self>,
    _discovery: Option<AbortOnDropHandle<()>>,
}

struct Routes {
    /// Each with the time of the last redirection to it.
    nodes: Vec<(Arc<Node>, Option<Instant>)>,
    /// For each slot its node's index; outside Cluster, one entry for all keys.
    owners: Vec<Option<u16>>,
    /// The answer for keys without an owner.
    unowned: Failure,
}

impl Router {
    pub fn start(backend: &Arc<Backend>) -> Arc<Self> {
        let router = Arc::new_cyclic(|this| {
            let refresh = Arc::new(Notify::new());
            let discovery = Discovery::new(backend).map(|discovery| {
                AbortOnDropHandle::new(tokio::spawn(follow(discovery, backend.clone(), this.clone(), refresh.clone())))
            });
            Self {
                backend: backend.clone(),
                routes: Mutex::new(Routes {
                    nodes: Vec::new(),
                    owners: vec![None; if backend.is_cluster() { SLOTS } else { 1 }],
                    unowned: Failure::unsent(FailureKind::Unreachable, "Redis's nodes are not known yet"),
                }),
                refresh,
                looked: watch::Sender::new(discovery.is_none()),
                unproven: Mutex::new(Some(Unproven::new(backend))),
                this: this.clone(),
                _discovery: discovery,
            }
        });
        if let Topology::Single(address) = &backend.config.topology {
            router.adopt(&Layout::one(address.clone()));
        }
        router
    }

    /// Returns when the first look-up, and the first dial of each node, have ended.
    pub async fn settled(&self) {
        let _ = self.looked.subscribe().wait_for(|looked| *looked).await;
        for node in self.primaries() {
            let _ = node.link.subscribe().wait_for(|link| !matches!(link, Link::Dialling)).await;
        }
    }

    /// The slot of a key; 0 outside Cluster.
    pub fn slot(&self, key: &[u8]) -> u16 {
        if self.backend.is_cluster() { redis_keyslot(key) } else { 0 }
    }

    pub fn owner(&self, slot: u16) -> Result<Arc<Node>, Failure> {
        let routes = self.routes.lock();
        match routes.owners[usize::from(slot)] {
            Some(index) => Ok(routes.nodes[usize::from(index)].0.clone()),
            None => Err(routes.unowned.clone()),
        }
    }

    /// The nodes that own slots, in an order on which all replicas agree.
    pub fn primaries(&self) -> Vec<Arc<Node>> {
        let routes = self.routes.lock();
        let indexes: indexmap::IndexSet<u16> = routes.owners.iter().flatten().copied().collect();
        indexes.into_iter().map(|index| routes.nodes[usize::from(index)].0.clone()).collect()
    }

    pub fn is_owner(&self, address: &Address, key: &[u8]) -> bool {
        self.owner(self.slot(key)).is_ok_and(|node| node.address == *address)
    }

    /// The node that an ASK named, which may not own a slot yet.
    pub fn asked(&self, address: &Address) -> Arc<Node> {
        let mut routes = self.routes.lock();
        let index = usize::from(self.index_of(&mut routes, address));
        routes.nodes[index].1 = Some(Instant::now());
        routes.nodes[index].0.clone()
    }

    pub fn moved(&self, slot: u16, to: Address) {
        let mut routes = self.routes.lock();
        let index = self.index_of(&mut routes, &to);
        routes.nodes[usize::from(index)].1 = Some(Instant::now());
        routes.owners[usize::from(slot)] = Some(index);
        self.refresh_soon();
    }

    /// A node has run a script, and takes calls.
    pub fn prove(&self) {
        if let Some(unproven) = self.unproven.lock().take() {
            unproven.prove();
        }
    }

    pub fn refresh_soon(&self) {
        self.refresh.notify_one();
    }

    fn index_of(&self, routes: &mut Routes, address: &Address) -> u16 {
        let index = routes.nodes.iter().position(|(node, _)| node.address == *address).unwrap_or_else(|| {
            routes.nodes.push((Node::start(address.clone(), &self.backend, self.this.clone()), None));
            routes.nodes.len() - 1
        });
        index as u16
    }

    fn adopt(&self, layout: &Layout) {
        let mut routes = self.routes.lock();
        routes.nodes.retain(|(node, redirected)| {
            let is_guest = redirected.is_some_and(|at| at.elapsed() < GUEST_STAY) && !node.is_down();
            let stays = is_guest || layout.ranges.iter().any(|(_, owner)| *owner == node.address);
            if !stays {
                node.retire();
            }
            stays
        });
        routes.owners.fill(None);
        for (slots, owner) in &layout.ranges {
            let index = self.index_of(&mut routes, owner);
            routes.owners[slots.clone()].fill(Some(index));
        }
        routes.unowned = Failure::unsent(FailureKind::Unreachable, "no node of the Cluster serves this counter's slot");
    }

    fn is_troubled(&self) -> bool {
        let routes = self.routes.lock();
        routes.nodes.iter().any(|(node, _)| node.is_down()) || routes.owners.contains(&None)
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.routes.get_mut().nodes.iter().for_each(|(node, _)| node.retire());
    }
}

/// Keeps a router's layout current, with or without calls.
async fn follow(mut discovery: Discovery, backend: Arc<Backend>, router: Weak<Router>, refresh: Arc<Notify>) {
    let mut witness = Witness::new(&backend, discovery.subject());
    loop {
        let layout = discovery.look_up().await;
        let Some(router) = router.upgrade() else { return };
        match &layout {
            Ok(layout) => {
                router.adopt(layout);
                witness.ended("has recovered");
            }
            Err(failure) => {
                router.routes.lock().unowned =
                    Failure::unsent(failure.kind, format!("{}: {failure}", discovery.subject()));
                witness.failed(failure);
            }
        }
        router.looked.send_replace(true);
        let troubled = layout.is_err() || router.is_troubled();
        drop(router);

        if troubled {
            // The node that we ask may be the one with the stale view.
            discovery.ask_another();
            time::sleep(jittered(WATCHFUL)).await;
        } else {
            time::sleep(REFRESH_GAP).await;
            let pause = if backend.is_cluster() { CALM } else { WATCHFUL };
            let _ = time::timeout(jittered(pause), refresh.notified()).await;
        }
    }
}
