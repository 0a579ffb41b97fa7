//! A Redis Cluster of three primaries.

use std::{ops::Range, time::Duration};

use tokio::time::sleep;

use super::{Redis, eventually, free_port};

const PRIMARIES: usize = 3;
const CONFIG: &str = "
cluster-enabled yes
cluster-require-full-coverage no
cluster-allow-replica-migration no
cluster-replica-validity-factor 0
";

pub struct Cluster {
    /// The three primaries, then their replicas in the same order, then nodes added later.
    pub nodes: Vec<Redis>,
    program: String,
    args: Vec<String>,
}

impl Cluster {
    pub const SLOTS: usize = 16_384;

    pub async fn start() -> Self {
        Self::form("redis-server", false, &[]).await
    }

    /// With a replica for each primary, which takes over after two seconds of silence.
    pub async fn with_replicas() -> Self {
        Self::form("redis-server", true, &["--cluster-node-timeout", "2000"]).await
    }

    pub async fn form(program: &str, replicas: bool, args: &[&str]) -> Self {
        let args = args.iter().map(|&arg| arg.to_owned()).collect();
        let mut cluster = Self { nodes: Vec::new(), program: program.to_owned(), args };
        for i in 0..if replicas { 2 * PRIMARIES } else { PRIMARIES } {
            let node = cluster.spawn_node().await;
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", i + 1));
            if i < PRIMARIES {
                Self::assign(&node, i * Self::SLOTS / PRIMARIES..(i + 1) * Self::SLOTS / PRIMARIES);
            }
            cluster.introduce(node);
        }
        cluster.settled().await;
        for (replica, primary) in cluster.nodes[PRIMARIES..].iter().zip(&cluster.nodes) {
            replica.run(&format!("CLUSTER REPLICATE {}", id(primary)));
            // A replica that has received nothing cannot be promoted, and is not announced.
            replica.catch_up_with(primary).await;
            primary.run("FLUSHALL");
            replica.catch_up_with(primary).await;
        }
        let known = |node: &Redis| view(node).matches("slave").count() == cluster.nodes.len() - PRIMARIES;
        eventually("every node to know the replicas", async || cluster.nodes.iter().all(known)).await;
        cluster
    }

    pub fn assign(node: &Redis, slots: Range<usize>) {
        redis::cmd("CLUSTER").arg("ADDSLOTS").arg(Vec::from_iter(slots)).exec(&mut node.connection().unwrap()).unwrap();
    }

    async fn spawn_node(&self) -> Redis {
        let args: Vec<_> = self.args.iter().map(String::as_str).collect();
        Redis::spawn(&self.program, free_port(), CONFIG, &args).ready().await
    }

    /// Meeting every node is quicker than waiting for gossip.
    fn introduce(&mut self, node: Redis) {
        for other in &self.nodes {
            node.run(&format!("CLUSTER MEET 127.0.0.1 {}", other.port));
        }
        self.nodes.push(node);
    }

    /// Adds a primary with no slots, and returns its index.
    pub async fn add_node(&mut self) -> usize {
        let node = self.spawn_node().await;
        self.introduce(node);
        self.settled().await;
        self.nodes.len() - 1
    }

    /// Waits until every node knows all the others, and serves.
    pub async fn settled(&self) {
        let ids: Vec<_> = self.nodes.iter().map(id).collect();
        let settled = |node: &Redis| {
            let (view, info) = (view(node), node.query::<String>(&["CLUSTER", "INFO"]));
            ids.iter().all(|id| view.contains(id))
                && info.contains("cluster_state:ok")
                && info.contains(&format!("cluster_slots_ok:{}", Self::SLOTS))
        };
        eventually("the cluster to settle", async || self.nodes.iter().all(settled)).await;
    }

    /// Every node's address with commas between, as `REDIS_URL` takes them.
    pub fn addresses(&self) -> String {
        self.nodes.iter().map(Redis::address).collect::<Vec<_>>().join(",")
    }

    pub fn slot_of(&self, key: &str) -> u16 {
        self.nodes[0].query(&["CLUSTER", "KEYSLOT", key])
    }

    /// The index of the node that claims `slot`.
    pub fn owner(&self, slot: u16) -> usize {
        let claims = |node: &Redis| {
            let view = view(node);
            let own_line = view.lines().find(|line| line.contains("myself")).unwrap();
            own_line.split(' ').skip(8).filter(|range| !range.starts_with('[')).any(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                (first.parse().unwrap()..=last.parse().unwrap()).contains(&slot)
            })
        };
        self.nodes.iter().position(|node| node.is_running() && claims(node)).expect("a node that has the slot")
    }

    /// Moves a slot to the primary `to`, a few keys at a time, and lets other tasks run at each step.
    pub async fn move_slot(&self, slot: u16, to: usize) {
        let from = self.owner(slot);
        if from == to {
            return;
        }
        self.begin_move(slot, to);
        while self.move_keys(slot, to, 3) > 0 {
            sleep(Duration::from_millis(5)).await;
        }
        for node in [&self.nodes[to], &self.nodes[from]].into_iter().chain(&self.nodes).filter(|node| node.is_primary())
        {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", id(&self.nodes[to])));
        }
    }

    pub fn begin_move(&self, slot: u16, to: usize) {
        let (source, target) = (&self.nodes[self.owner(slot)], &self.nodes[to]);
        target.run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(source)));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(target)));
    }

    /// Moves at most `count` keys of a slot whose move has begun, and says how many there were.
    pub fn move_keys(&self, slot: u16, to: usize, count: usize) -> usize {
        let source = &self.nodes[self.owner(slot)];
        let keys: Vec<Vec<u8>> = source.query(&["CLUSTER", "GETKEYSINSLOT", &slot.to_string(), &count.to_string()]);
        if !keys.is_empty() {
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg(("127.0.0.1", self.nodes[to].port, "", 0, 60_000, "KEYS", &keys));
            migrate.exec(&mut source.connection().unwrap()).unwrap();
        }
        keys.len()
    }
}

fn id(node: &Redis) -> String {
    node.query(&["CLUSTER", "MYID"])
}

fn view(node: &Redis) -> String {
    node.query(&["CLUSTER", "NODES"])
}
