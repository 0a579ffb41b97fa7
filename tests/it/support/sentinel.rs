//! A primary and its replica, watched by Sentinel.

use std::collections::HashMap;

use super::{Redis, eventually, free_port};

pub struct Sentinels {
    pub primary: Redis,
    pub replica: Redis,
    /// One is a quorum, which spares the tests elections that can tie.
    pub sentinel: Redis,
}

impl Sentinels {
    pub const PRIMARY_NAME: &str = "limits";

    pub async fn start() -> Self {
        Self::with(|_| String::new(), "").await
    }

    /// `config` gives lines for the configuration of the process on a port. `sentinel_config` is for Sentinel alone.
    pub async fn with(config: impl Fn(u16) -> String, sentinel_config: &str) -> Self {
        let start = async |more: String, args: &[&str]| {
            let port = free_port();
            Redis::spawn("redis-server", port, &format!("{}\n{more}", config(port)), args).ready().await
        };
        let name = Self::PRIMARY_NAME;
        let primary = start(String::new(), &[]).await;
        let replica = start(format!("replicaof 127.0.0.1 {}", primary.port), &[]).await;
        replica.catch_up_with(&primary).await;
        let watch = format!(
            "sentinel monitor {name} 127.0.0.1 {} 1\nsentinel down-after-milliseconds {name} 2000\n\
             sentinel failover-timeout {name} 5000\n{sentinel_config}",
            primary.port
        );
        let sentinel = start(watch, &["--sentinel"]).await;
        eventually("Sentinel to find the replica", async || {
            let replicas: Vec<HashMap<String, String>> = sentinel.query(&["SENTINEL", "REPLICAS", name]);
            replicas.iter().any(|replica| replica["master-link-status"] == "ok")
        })
        .await;
        Self { primary, replica, sentinel }
    }

    /// The primary's name and Sentinel's address, as `REDIS_URL` takes them.
    pub fn url(&self) -> String {
        format!("{},{}", Self::PRIMARY_NAME, self.sentinel.address())
    }

    /// Waits until Sentinel names the replica as the primary.
    pub async fn promoted(&self) {
        eventually("the promotion", async || {
            let (_, port): (String, u16) =
                self.sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::PRIMARY_NAME]);
            port == self.replica.port
        })
        .await;
    }
}
