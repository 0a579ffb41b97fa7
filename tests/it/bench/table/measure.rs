//! One contender's turn at one row, on fresh processes.

use std::{
    fs,
    net::UdpSocket,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    adjustments,
    figures::{Figure, Figures},
    rows::{AMPLE, FLOODERS, IN_FLIGHT, Row, Way},
    servers::{Backend, Contender, publish},
};
use crate::support::{Authority, Envoy, PATIENCE, Redis, Server, clear_of_window_edge, free_port};

pub struct Bench {
    /// Ours, which also sends the load.
    pub binary: PathBuf,
    seconds: f64,
    load_core: usize,
    server_core: usize,
}

impl Bench {
    pub fn new(binary: PathBuf, seconds: f64) -> Self {
        let allowed = sched_getaffinity(None).unwrap();
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        Self { binary, seconds, load_core: cores[0], server_core: cores[cores.len() - 1] }
    }

    pub fn has_two_cores(&self) -> bool {
        self.load_core != self.server_core
    }

    pub async fn measure(&self, row: &Row, contender: Contender, program: &Path) -> Figures {
        clear_of_window_edge(row.window, PATIENCE + Duration::from_secs_f64(self.seconds)).await;
        pin(&[self.load_core]);
        let (backend, folder, authority) =
            (Backend::start(row.store).await, TempDir::new().unwrap(), Authority::generate());
        let (nodes, statsd) = (backend.nodes(), UdpSocket::bind("127.0.0.1:0").unwrap());
        if row.adjustments > 0 {
            adjustments::fill(&nodes[0], row.adjustments).await;
        }
        let identity = authority.issue(&["127.0.0.1"]);
        let socket = |replica| folder.path().join(format!("grpc-{replica}.sock"));
        let prepare = |replica| {
            let mut server = contender.prepare(program, row, &backend, folder.path());
            server = server
                .env("STATSD_PROTOCOL", "udp")
                .env("STATSD_PORT", statsd.local_addr().unwrap().port().to_string());
            if row.way == Way::Tls {
                server = server.env("GRPC_SERVER_USE_TLS", "true");
                server = server.env("GRPC_SERVER_TLS_CERT", &identity.cert).env("GRPC_SERVER_TLS_KEY", &identity.key);
            } else if row.way == Way::UnixSocket {
                server = server.env("GRPC_UDS", socket(replica));
            }
            server
        };
        // All are prepared first, since that writes the rules that they watch.
        let prepared: Vec<_> = (0..row.replicas).map(prepare).collect();
        let (started, mut servers) = (Instant::now(), Vec::new());
        for server in prepared {
            pin(&[self.server_core, if row.uses_both_cores { self.load_core } else { self.server_core }]);
            let server = server.spawn();
            pin(&[self.load_core]);
            contender.wait_until_ready(&server).await;
            servers.push(server);
        }
        let start_time = started.elapsed() / servers.len() as u32;

        let through_envoy = matches!(row.way, Way::Envoy | Way::EnvoyByUser);
        let envoy = if through_envoy { Some(envoy_before(&servers, row.way).await) } else { None };
        let addresses = servers.iter().zip(0..).map(|(server, replica)| match row.way {
            Way::UnixSocket => format!("--server unix:{} ", socket(replica).display()),
            Way::Json => format!("--server 127.0.0.1:{} ", server.ports.http),
            _ => format!("--server {} ", server.grpc_address()),
        });
        let direct = String::from_iter(addresses)
            + &match row.way {
                Way::Tls => format!("--ca {}", authority.cert.display()),
                Way::Json => "--http".into(),
                _ if row.replicas > 1 => format!("--connections {}", row.replicas),
                _ => String::new(),
            };
        let over_http = |port| format!("--http --server 127.0.0.1:{port}");
        let front = envoy.as_ref().map_or(direct.clone(), |(envoy, _)| over_http(envoy.port));
        let empty = Usage::of(&servers, nodes);
        let warm_up = self.load(row, &format!("{front} --calls {}", row.warm_up)).await;
        tokio::time::sleep(row.settle).await;

        // Written beforehand, because this thread shares the load's core.
        let versions = 1..=if row.reloads { (self.seconds / 2.0).ceil() as u64 } else { 0 };
        let drafts: Vec<_> = versions.map(|version| contender.draft_rules(row, folder.path(), version)).collect();
        let before = Usage::of(&servers, nodes);
        let reloads = async {
            for draft in &drafts {
                publish(draft);
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            std::future::pending().await
        };
        let arguments = format!("{front} {} --warm-up 0 --duration {}s", row.load, self.seconds);
        let run = tokio::select! { biased; run = self.load(row, &arguments) => run, never = reloads => never };
        if row.option.contains("tolerance") {
            // What was admitted last is still to be written within half a second, and that is part of its cost.
            tokio::time::sleep(Duration::from_millis(550)).await;
        }
        let (after, server) = (Usage::of(&servers, nodes), &servers[0]);
        let resident = server.resident_bytes();
        let mut unfiltered = None;
        if let Some((_, port)) = envoy.as_ref().filter(|_| row.way == Way::EnvoyByUser) {
            let arguments = format!("{} {} --warm-up 0 --duration {}s", over_http(*port), row.load, self.seconds);
            unfiltered = self.load(row, &arguments).await["latency_us"]["p50"].as_f64();
        }
        self.check_answers(row, contender, &direct, &warm_up, &run).await;
        if row.load.contains("--close") {
            let closed = server.metrics().await.sum("sluicegate_tickets_total", &[("event", "closed")]);
            assert_eq!(Some(closed), run["ok"].as_f64(), "the row {} did not close a ticket for each call", row.name);
        }
        if row.adjustments > 0 {
            assert_eq!(server.metrics().await.sum("sluicegate_adjustments", &[]), row.adjustments as f64);
        }
        if row.reloads {
            server.wait_until("the rules to reload", async || server.logged("loaded the rules") > 1).await;
        }

        let number = |pointer| run.pointer(pointer).and_then(Value::as_f64).unwrap();
        let (calls, seconds) = (number("/ok") + number("/over_limit") + number("/errors"), number("/seconds"));
        let latency = |name| run["latency_us"][name].as_f64().filter(|_| calls > number("/errors"));
        let (on_redis, keys) = (!nodes.is_empty(), after.keys - empty.keys);
        Figures::from([
            (Figure::Rate, Some(number("/per_second"))),
            (Figure::ServerCpu, Some((after.server_micros - before.server_micros) / calls)),
            (Figure::RedisCpu, on_redis.then_some((after.redis_micros - before.redis_micros) / calls)),
            (Figure::Scripts, on_redis.then_some((after.scripts - before.scripts) / seconds)),
            (Figure::Memory, Some(resident as f64 / 1e6)),
            (Figure::CounterBytes, (keys >= 1_000.0).then_some((after.redis_bytes - empty.redis_bytes) / keys)),
            (Figure::P50, latency("p50")),
            (Figure::P99, latency("p99")),
            (Figure::Added, latency("p50").zip(unfiltered).map(|(with, without)| with - without)),
            (Figure::Failed, (row.way == Way::EnvoyByUser).then(|| number("/errors") / calls * 100.0)),
            (Figure::Start, Some(start_time.as_secs_f64() * 1e3)),
            (Figure::ServerBusy, Some((after.server_micros - before.server_micros) / seconds / 1e4)),
            (Figure::LoadBusy, Some(number("/client_busy") * 100.0)),
        ])
    }

    /// A server that answers without counting, or matches no rule, must not get a figure.
    async fn check_answers(&self, row: &Row, contender: Contender, direct: &str, warm_up: &Value, run: &Value) {
        let total = |field| warm_up[field].as_u64().unwrap() + run[field].as_u64().unwrap();
        let passes = async |hits| self.load(row, &format!("{direct} --calls 1 --hits {hits}")).await["ok"] == 1;
        let who = format!("{contender:?} in the row {}", row.name);
        if row.is_flood {
            assert_eq!(run["ok"], 0, "{who} let a refused caller through");
            // Limitador reads and then writes, so it admits too many.
            let is_right = total("ok") == FLOODERS * row.limit || contender == Contender::Limitador;
            assert!(is_right, "{who} admitted {}", total("ok"));
            return;
        } else if row.limit != AMPLE {
            return self.check_bound(row, contender, direct).await;
        }
        assert_eq!(total("over_limit"), 0, "{who} refused calls within the limit");
        let has_shared_counter = row.descriptors.iter().any(|descriptor| !descriptor.contains('{'));
        if has_shared_counter && row.option.is_empty() {
            assert!(passes(AMPLE - total("ok")).await, "{who} counted too much");
            assert!(!passes(1).await, "{who} counted too little");
        } else if row.option != IN_FLIGHT {
            assert!(!passes(AMPLE + 1).await, "{who} applied no limit");
        }
    }

    /// One caller sends twice the limit to all replicas at once.
    async fn check_bound(&self, row: &Row, contender: Contender, direct: &str) {
        let one_caller = Row { descriptors: vec!["user=one".into()], way: Way::Tcp, ..row.clone() };
        let report = self.load(&one_caller, &format!("{direct} --calls {}", 2 * row.limit)).await;
        let most = match contender {
            Contender::Sluicegate if row.option.contains("tolerance") => row.limit + row.limit / 10,
            Contender::Limitador => 2 * row.limit - 1,
            _ => row.limit,
        };
        let admitted = report["ok"].as_u64().unwrap();
        assert!((row.limit..=most).contains(&admitted), "{contender:?} in the row {} admitted {admitted}", row.name);
    }

    /// The report of `sluicegate bench`. No call may fail, unless Envoy gives it only 20 ms.
    async fn load(&self, row: &Row, arguments: &str) -> Value {
        let mut command = tokio::process::Command::new(&self.binary);
        command.args(["bench", "--json", "--timeout", "30s", "test"]).args(&row.descriptors);
        let output = command.args(arguments.split_whitespace()).kill_on_drop(true).output().await.unwrap();
        let [report, remarks] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        let may_fail = row.way == Way::EnvoyByUser && output.status.code() == Some(1);
        assert!(
            output.status.success() || may_fail,
            "the row {} failed with {arguments}:\n{report}{remarks}",
            row.name
        );
        serde_json::from_str(&report).unwrap()
    }
}

/// Confines this thread, and so the processes that it starts from now on.
fn pin(cores: &[usize]) {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    sched_setaffinity(None, &set).unwrap();
}

/// An Envoy that is its own upstream, on a listener that answers at once. The port is that of another, which forwards
/// there without asking the servers.
async fn envoy_before(servers: &[Server], way: Way) -> (Envoy, u16) {
    const MANAGER: &str = "/filter_chains/0/filters/0/typed_config";
    let action = match way {
        Way::EnvoyByUser => "request_headers: {header_name: x-request-id, descriptor_key: user}",
        _ => "remote_address: {}",
    };
    let mut config = Envoy::config(servers[0].ports.grpc, &format!("[{{actions: [{{{action}}}]}}]"));
    if way == Way::EnvoyByUser {
        config.pointer_mut(Envoy::FILTER).unwrap()["timeout"] = json!("0.02s");
    }
    let ports: Vec<_> = servers.iter().map(|server| json!(server.ports.grpc)).collect();
    config.pointer_mut(Envoy::SERVICE).unwrap()["load_assignment"] =
        Envoy::cluster("ratelimit", &ports)["load_assignment"].take();

    let (upstream_port, unfiltered_port) = (free_port(), free_port());
    let [mut upstream, unfiltered] = [upstream_port, unfiltered_port].map(|port| {
        let mut listener = config["static_resources"]["listeners"][0].clone();
        listener["address"]["socket_address"]["port_value"] = json!(port);
        listener.pointer_mut(MANAGER).unwrap()["http_filters"].as_array_mut().unwrap().remove(0);
        listener
    });
    upstream.pointer_mut(MANAGER).unwrap()["route_config"]["virtual_hosts"][0]["routes"][0] =
        json!({"match": {"prefix": "/"}, "direct_response": {"status": 200}});
    config["static_resources"]["listeners"].as_array_mut().unwrap().extend([upstream, unfiltered]);
    config["static_resources"]["clusters"][1] = Envoy::cluster("upstream", &[json!(upstream_port)]);
    (Envoy::start(config).await, unfiltered_port)
}

/// Running totals.
struct Usage {
    server_micros: f64,
    redis_micros: f64,
    scripts: f64,
    redis_bytes: f64,
    keys: f64,
}

impl Usage {
    fn of(servers: &[Server], nodes: &[Redis]) -> Self {
        let sum = |of: fn(&Redis) -> f64| nodes.iter().map(of).sum();
        Self {
            server_micros: servers.iter().map(|server| cpu_micros(server.pid())).sum(),
            redis_micros: sum(|node| cpu_micros(node.pid())),
            scripts: sum(|node| (node.calls_of("eval") + node.calls_of("evalsha")) as f64),
            redis_bytes: sum(|node| node.info("used_memory").parse().unwrap()),
            keys: sum(|node| node.query(&["DBSIZE"])),
        }
    }
}

/// The time for which the process's threads have run, from the scheduler's count of nanoseconds.
fn cpu_micros(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e3).sum()
}
