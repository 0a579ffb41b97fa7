//! Starts each contender, with its best settings, and the stores.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::json;
use tokio::net::TcpStream;

use super::rows::{HOUR, IN_FLIGHT, Row, Store};
use crate::support::{Cluster, Link, Proxy, Redis, Server, ServerBuilder};

const RULES: &str = "ratelimit/config/rules.yaml";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contender {
    Sluicegate,
    /// envoyproxy/ratelimit
    Reference,
    Limitador,
}

pub enum Backend {
    Embedded,
    Single(Box<Redis>, Option<Proxy>),
    Cluster(Cluster),
}

impl Backend {
    pub async fn start(store: Store) -> Self {
        match store {
            Store::Embedded => Self::Embedded,
            Store::Redis => Self::Single(Box::new(Redis::start().await), None),
            Store::DistantRedis(millis) => {
                let redis = Redis::start().await;
                let proxy = Proxy::to(redis.port).await;
                proxy.set(Link::Slow(Duration::from_millis(millis)));
                Self::Single(Box::new(redis), Some(proxy))
            }
            Store::Cluster => Self::Cluster(Cluster::start().await),
        }
    }

    pub fn nodes(&self) -> &[Redis] {
        match self {
            Self::Embedded => &[],
            Self::Single(redis, _) => std::slice::from_ref(redis),
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }

    fn address(&self) -> Option<String> {
        match self {
            Self::Embedded => None,
            Self::Single(redis, proxy) => Some(proxy.as_ref().map_or(redis.address(), Proxy::address)),
            Self::Cluster(cluster) => Some(cluster.addresses()),
        }
    }
}

impl Contender {
    /// `folder` is for its rules.
    pub fn prepare(self, program: &Path, row: &Row, backend: &Backend, folder: &Path) -> ServerBuilder {
        publish(&self.draft_rules(row, folder, 0));
        let mut server = Server::program(program);
        if self == Self::Limitador {
            let (ports, url) = (server.ports(), backend.address().map(|address| format!("redis://{address}")));
            return server
                .envs(&[("ENVOY_RLS_HOST", "127.0.0.1"), ("ENVOY_RLS_PORT", &ports.grpc.to_string())])
                .envs(&[("HTTP_API_HOST", "127.0.0.1"), ("HTTP_API_PORT", &ports.http.to_string())])
                .args(&[folder.join(RULES).to_str().unwrap()])
                .args(&url.as_deref().map_or(vec!["memory"], |url| vec!["redis", url]));
        }
        server = server.env("RUNTIME_ROOT", folder).envs(&[
            ("RUNTIME_SUBDIRECTORY", "ratelimit"),
            ("RUNTIME_WATCH_ROOT", "false"),
            ("USE_STATSD", "false"),
        ]);
        if let Some(address) = backend.address() {
            server = server.envs(&[("REDIS_URL", &address), ("REDIS_SOCKET_TYPE", "tcp")]);
        }
        if row.store == Store::Cluster {
            server = server.env("REDIS_TYPE", "cluster");
        }
        if self == Self::Reference {
            server = server.envs(&[
                ("REDIS_POOL_SIZE", "1"),
                ("GOGC", "400"),
                ("LOCAL_CACHE_SIZE_IN_BYTES", "1000000"),
                ("REDIS_PIPELINE_WINDOW", if row.store == Store::Cluster { "150us" } else { "0" }),
                ("USE_PROMETHEUS", "false"),
                ("DISABLE_STATS", "true"),
            ]);
        }
        row.environment.iter().fold(server, |server, (name, value)| server.env(name, value))
    }

    pub async fn wait_until_ready(self, server: &Server) {
        if self != Self::Limitador {
            server.wait_until_healthy().await;
        } else {
            server.wait_until("it listens", async || TcpStream::connect(server.grpc_address()).await.is_ok()).await;
        }
    }

    /// Writes the rules where the server does not look. Each `version` differs from the others.
    pub fn draft_rules(self, row: &Row, folder: &Path, version: u64) -> PathBuf {
        let keys = row.descriptors.iter().map(|descriptor| descriptor.split_once('=').unwrap().0);
        let text = if self == Self::Limitador {
            let limits = keys.enumerate().map(|(i, key)| {
                let variables = [format!("descriptors[{i}].{key}")];
                json!({"namespace": "test", "max_value": row.limit, "seconds": row.window.as_secs(), "conditions": [], "variables": variables})
            });
            serde_json::to_string(&Vec::from_iter(limits)).unwrap()
        } else {
            let unit = if row.window == HOUR { "hour" } else { "day" };
            let limit = |key| {
                let option = if self == Self::Sluicegate && row.exact_key != Some(key) { row.option } else { "" };
                match option {
                    IN_FLIGHT => format!("rate_limit: {{{option}}}"),
                    _ => format!("rate_limit: {{requests_per_unit: {}, unit: {unit}, {option}}}", row.limit - version),
                }
            };
            let rules = keys.map(|key| (key, limit(key))).map(|(key, limit)| match &row.rule_values[..] {
                [] => format!("  - {{key: {key}, {limit}}}\n"),
                values => {
                    values.iter().map(|value| format!("  - {{key: {key}, value: {value:?}, {limit}}}\n")).collect()
                }
            });
            format!("domain: test\ndescriptors:\n{}", String::from_iter(rules))
        };
        let draft = folder.join(format!("draft-{version}"));
        fs::write(&draft, text).unwrap();
        draft
    }
}

/// Puts drafted rules in place, in one step.
pub fn publish(draft: &Path) {
    let file = draft.with_file_name(RULES);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::rename(draft, file).unwrap();
}
