//! Envoy, three replicas and their store, before an upstream that holds each request until it is let go.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::{Router, http::HeaderMap};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    envoy::part,
    manual::page::Page,
    support::{Cluster, Envoy, Proxy, Redis, Server, eventually, get},
};

pub enum Store {
    Single(Box<Redis>),
    Cluster(Cluster),
}

impl Store {
    pub fn nodes(&self) -> &[Redis] {
        match self {
            Self::Single(redis) => std::slice::from_ref(redis),
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }
}

pub struct Upstream {
    pub arrived: AtomicUsize,
    pub open: AtomicUsize,
    pub most_open: AtomicUsize,
    /// Each permit lets one request finish.
    pub gate: Semaphore,
}

pub struct Gateway {
    pub store: Store,
    pub replicas: Vec<Server>,
    /// Between Envoy and each replica.
    pub links: Vec<Proxy>,
    pub upstream: Arc<Upstream>,
    upstream_port: u16,
    _listener: AbortOnDropHandle<std::io::Result<()>>,
}

/// The YAML blocks of one of the manual's recipes.
pub fn recipe(heading: &str) -> Vec<String> {
    Page::read("docs/in-flight.md").section(heading).blocks("yaml")
}

/// A recipe's `rate_limits` for Envoy.
pub fn route(heading: &str) -> Value {
    yaml_serde::from_str::<Value>(&recipe(heading)[1]).unwrap()["rate_limits"].take()
}

struct Open(Arc<Upstream>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, SeqCst);
    }
}

impl Gateway {
    pub async fn start(store: Store, rules: &str) -> Self {
        let (mut replicas, mut links) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            let builder = Server::with_rules(rules).env("REDIS_TIMEOUT", "20s");
            let builder = match &store {
                Store::Single(redis) => builder.redis(redis),
                Store::Cluster(cluster) => builder.cluster(cluster),
            };
            let replica = builder.start().await;
            links.push(Proxy::to(replica.ports.grpc).await);
            replicas.push(replica);
        }
        let upstream =
            Arc::new(Upstream { arrived: 0.into(), open: 0.into(), most_open: 0.into(), gate: Semaphore::new(0) });
        let shared = upstream.clone();
        let application = Router::new().fallback(async move |headers: HeaderMap| {
            shared.most_open.fetch_max(shared.open.fetch_add(1, SeqCst) + 1, SeqCst);
            shared.arrived.fetch_add(1, SeqCst);
            let _open = Open(shared.clone());
            shared.gate.acquire().await.unwrap().forget();
            HeaderMap::from_iter(headers.get("x-use").map(|used| ("x-tokens-used".parse().unwrap(), used.clone())))
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let upstream_port = listener.local_addr().unwrap().port();
        let _listener = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, application).into_future()));
        Self { store, replicas, links, upstream, upstream_port, _listener }
    }

    /// An Envoy that takes turns among the replicas. Its configuration is given to `adapt` first.
    pub async fn envoy(&self, rate_limits: &Value, adapt: impl FnOnce(&mut Value)) -> Envoy {
        let mut config = Envoy::config(0, &rate_limits.to_string());
        let ports: Vec<_> = self.links.iter().map(|link| json!(link.port)).collect();
        part(&mut config, Envoy::SERVICE)["load_assignment"] =
            Envoy::cluster("ratelimit", &ports)["load_assignment"].take();
        part(&mut config, Envoy::FILTER)["domain"] = json!("api");
        virtual_host(&mut config)["routes"][0]["route"]["timeout"] = json!("0s");
        adapt(&mut config);
        Envoy::start(config.to_string().replace("$UPSTREAM_PORT", &self.upstream_port.to_string())).await
    }

    /// What each limit of a descriptor has spent, and what is held of it.
    pub async fn counters(&self, descriptor: &str) -> Vec<(u64, u64)> {
        let url = self.replicas[0].admin_url(&format!("/api/counter?domain=api&descriptor={descriptor}"));
        let found: Value = serde_json::from_str(&get(&url, &[]).await.unwrap().body).unwrap_or_default();
        let state = |it: &Value| (it["used"].as_u64().unwrap(), it["held"].as_u64().unwrap());
        found["counters"].as_array().into_iter().flatten().map(state).collect()
    }

    pub async fn wait_for_counters(&self, descriptor: &str, expected: &[(u64, u64)]) {
        let what = format!("{descriptor} to have used and held {expected:?}");
        eventually(&what, async || self.counters(descriptor).await == expected).await;
    }

    pub async fn wait_for_open(&self, requests: usize) {
        eventually(&format!("{requests} requests at the upstream"), async || {
            self.upstream.open.load(SeqCst) == requests
        })
        .await;
    }

    /// A metric's sum over the replicas.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> usize {
        let mut sum = 0.0;
        for replica in &self.replicas {
            sum += replica.metrics().await.sum(name, labels);
        }
        sum as usize
    }

    pub async fn tickets(&self, event: &str) -> usize {
        self.metric("sluicegate_tickets_total", &[("event", event)]).await
    }
}

pub fn virtual_host(config: &mut Value) -> &mut Value {
    let manager = Envoy::FILTER.trim_end_matches("/http_filters/0/typed_config");
    &mut part(config, manager)["route_config"]["virtual_hosts"][0]
}

/// A request of the tenant `acme`. Its client leaves when it is dropped.
pub struct Sent(TcpStream);

impl Sent {
    /// `headers` are whole lines.
    pub async fn to(port: u16, headers: &str) -> Self {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let head = format!("GET / HTTP/1.1\r\nhost: test\r\nx-tenant-id: acme\r\n{headers}\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        Self(socket)
    }

    pub async fn many(envoy: &Envoy, count: usize, headers: &str) -> Vec<Self> {
        futures_util::future::join_all((0..count).map(|_| Self::to(envoy.port, headers))).await
    }

    pub async fn status(mut self) -> u16 {
        let mut start = [0; "HTTP/1.1 200".len()];
        self.0.read_exact(&mut start).await.unwrap();
        str::from_utf8(&start[9..]).unwrap().parse().unwrap()
    }
}
