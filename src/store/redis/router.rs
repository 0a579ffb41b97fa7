//! Which node has which keys, as one thread knows it.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{self, Instant},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    backend::Backend,
    config::Topology,
    discovery::{Discovery, Layout},
    monitor::{FaultLog, Unproven},
    node::{Node, Signals, jittered},
};
use crate::{
    address::Address,
    store::{Failure, FailureKind, keys::SLOTS},
};

/// How often the layout is asked for while something is down, and from Sentinel at all times.
const FAST_REFRESH: Duration = Duration::from_millis(400);
/// How often a healthy Cluster is asked. Its redirections tell of changes sooner.
const SLOW_REFRESH: Duration = Duration::from_secs(5);
/// The least time between two look-ups.
const REFRESH_GAP: Duration = Duration::from_millis(100);
/// How long a node without slots is kept after a redirection to it.
const GUEST_STAY: Duration = Duration::from_secs(10);

pub struct Router {
    pub backend: Arc<Backend>,
    routes: Mutex<Routes>,
    signals: Arc<Signals>,
    /// True once the first look-up has ended.
    looked: watch::Sender<bool>,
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
            let signals = Arc::new(Signals { refresh: Notify::new(), unproven: Unproven::new(&backend.monitor) });
            let discovery = Discovery::new(backend).map(|discovery| {
                AbortOnDropHandle::new(tokio::spawn(follow(discovery, backend.clone(), this.clone(), signals.clone())))
            });
            Self {
                backend: backend.clone(),
                routes: Mutex::new(Routes {
                    nodes: Vec::new(),
                    owners: vec![None; if backend.is_cluster() { SLOTS } else { 1 }],
                    unowned: Failure::unsent(FailureKind::Unreachable, "Redis's nodes are not known yet"),
                }),
                signals,
                looked: watch::Sender::new(discovery.is_none()),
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
            let _ = node.connection().await;
        }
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

    /// The node that an ASK named, which may not own a slot yet.
    pub fn asked(&self, address: &Address) -> Arc<Node> {
        let mut routes = self.routes.lock();
        let index = usize::from(self.index_of(&mut routes, address));
        routes.nodes[index].1 = Some(Instant::now());
        routes.nodes[index].0.clone()
    }

    /// The node that a MOVED named, which owns the slot from now on.
    pub fn moved(&self, slot: u16, to: &Address) -> Arc<Node> {
        let (node, slot) = (self.asked(to), usize::from(slot));
        let mut routes = self.routes.lock();
        let index = Some(self.index_of(&mut routes, to));
        if std::mem::replace(&mut routes.owners[slot], index) != index {
            node.slots.lock().push(slot..=slot);
            self.signals.refresh.notify_one();
        }
        node
    }

    fn index_of(&self, routes: &mut Routes, address: &Address) -> u16 {
        let index = routes.nodes.iter().position(|(node, _)| node.address == *address).unwrap_or_else(|| {
            routes.nodes.push((Node::start(address.clone(), &self.backend, &self.signals), None));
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
        for (node, _) in &routes.nodes {
            let owned = layout.ranges.iter().filter(|(_, owner)| *owner == node.address);
            *node.slots.lock() = owned.map(|(slots, _)| slots.clone()).collect();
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
        self.signals.unproven.end(false);
    }
}

/// Keeps a router's layout current, with or without calls.
async fn follow(mut discovery: Discovery, backend: Arc<Backend>, router: Weak<Router>, signals: Arc<Signals>) {
    let mut log = FaultLog::new(&backend.monitor, discovery.subject());
    loop {
        let layout = discovery.look_up().await;
        let Some(router) = router.upgrade() else { return };
        match &layout {
            Ok(layout) => {
                router.adopt(layout);
                log.ended("has recovered");
            }
            Err(failure) => {
                router.routes.lock().unowned =
                    Failure::unsent(failure.kind, format!("{}: {failure}", discovery.subject()));
                log.failed(failure);
            }
        }
        router.looked.send_replace(true);
        let troubled = layout.is_err() || router.is_troubled();
        drop(router);

        if troubled {
            // The node that we ask may be the one with the stale view.
            discovery.ask_another();
            time::sleep(jittered(FAST_REFRESH)).await;
        } else {
            time::sleep(REFRESH_GAP).await;
            let pause = if backend.is_cluster() { SLOW_REFRESH } else { FAST_REFRESH };
            let _ = time::timeout(jittered(pause), signals.refresh.notified()).await;
        }
    }
}
