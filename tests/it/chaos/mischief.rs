//! The processes of a chaos run, and what is done to them.

use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use super::callers::rules;
use crate::support::{Cluster, Redis, Server, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    MoveSlot,
    DropConnections,
    FlushScripts,
    Reload,
    StopReplica,
    KillReplica,
    KillPrimary,
}

impl Fault {
    /// Those that lose nothing that Redis has acknowledged.
    pub const HARMLESS: [Self; 6] =
        [Self::MoveSlot, Self::DropConnections, Self::FlushScripts, Self::Reload, Self::StopReplica, Self::KillReplica];
}

pub struct Stage {
    cluster: Cluster,
    pub replicas: Vec<Server>,
}

impl Stage {
    pub async fn set(quick_failover: bool) -> Self {
        let cluster = if quick_failover {
            Cluster::with_replicas().await
        } else {
            Cluster::form("redis-server", true, &[]).await
        };
        let mut replicas = Vec::new();
        for _ in 0..3 {
            replicas.push(Server::with_rules(&rules(0)).cluster(&cluster).start().await);
        }
        Self { cluster, replicas }
    }

    pub async fn inflict(&mut self, fault: Fault, random: &mut StdRng) {
        let nodes = &self.cluster.nodes;
        let primaries: Vec<_> = (0..nodes.len()).filter(|&i| nodes[i].is_primary()).collect();
        let primary = *primaries.choose(random).unwrap();
        let replica = &mut self.replicas[random.random_range(0..3)];
        match fault {
            Fault::MoveSlot => {
                let others: Vec<_> = primaries.iter().filter(|&&i| i != primary).collect();
                let (to, pick) = (**others.choose(random).unwrap(), random.random::<u32>() as usize);
                let mut keys = nodes[primary].keys("*");
                keys.sort();
                if !keys.is_empty() {
                    self.cluster.move_slot(self.cluster.slot_of(&keys[pick % keys.len()]), to).await;
                }
            }
            Fault::DropConnections => nodes[primary].run("CLIENT KILL TYPE normal"),
            Fault::FlushScripts => nodes[primary].run("SCRIPT FLUSH"),
            Fault::Reload => replica.replace_rules(&rules(random.random())),
            Fault::StopReplica => {
                assert!(replica.terminate().await.success());
                replica.restart().await;
            }
            Fault::KillReplica => replica.restart().await,
            Fault::KillPrimary => self.fail_over(primary).await,
        }
    }

    /// Kills a primary, and brings it back once its replica has taken over.
    async fn fail_over(&mut self, primary: usize) {
        let nodes = &mut self.cluster.nodes;
        let follows = |node: &Redis| node.info("master_port") == nodes[primary].port.to_string();
        let heir = nodes.iter().position(follows).unwrap();
        nodes[primary].kill();
        eventually("the promotion", async || nodes[heir].is_primary()).await;
        nodes[primary].restart().await;
        nodes[primary].catch_up_with(&nodes[heir]).await;
        self.cluster.settled().await;
    }
}
