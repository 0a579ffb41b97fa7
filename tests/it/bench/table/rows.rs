//! The work that each row of the table does.

use std::time::Duration;

use super::{
    figures::Figure::{self, Memory, P50, P99, RedisCpu, ServerCpu},
    servers::Contender::{self, Limitador, Reference},
};

/// A limit that is more than any run sends.
pub const AMPLE: u64 = 1_000_000_000;
pub const FLOODERS: u64 = 50;
pub const HOUR: Duration = Duration::from_hours(1);
pub const IN_FLIGHT: &str = "algorithm: in_flight, max: 100000";
const USERS: &str = "user=u{100000}";

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Full,
    /// Big numbers are cut down, to see only that the rows work.
    Tiny,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Embedded,
    Redis,
    /// Behind a proxy that holds each reply for so many milliseconds, or up to one more.
    DistantRedis(u64),
    Cluster,
}

/// How the load reaches the server.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Tcp,
    Tls,
    UnixSocket,
    Json,
    /// For one counter.
    Envoy,
    /// Each request is a new user's, and Envoy waits its usual 20 ms. Calls may fail.
    EnvoyByUser,
}

#[derive(Clone)]
pub struct Row {
    pub name: &'static str,
    pub about: &'static str,
    pub peers: &'static [Contender],
    /// The leads over the better peer that we aim for.
    pub targets: &'static [(Figure, f64)],
    /// The row whose figures this one should stay near.
    pub baseline: Option<&'static str>,
    pub store: Store,
    pub way: Way,
    /// Templates of one entry each. Every key gets a rule.
    pub descriptors: Vec<String>,
    /// If there are any, each key gets a rule for each of these in place of one for any value.
    pub rule_values: Vec<String>,
    pub limit: u64,
    /// An hour or a day.
    pub window: Duration,
    /// Every caller has used up the limit before the measured time.
    pub is_flood: bool,
    /// Servers, which share one core and take turns.
    pub replicas: u64,
    /// More of `rate_limit`, for Sluicegate alone.
    pub option: &'static str,
    /// The key whose rule does not get the option.
    pub exact_key: Option<&'static str>,
    pub environment: Vec<(&'static str, String)>,
    /// More arguments for `sluicegate bench`.
    pub load: String,
    /// Calls before the measured time.
    pub warm_up: u64,
    /// A pause after them, in which replicas count each other.
    pub settle: Duration,
    /// How many overrides and blocks Redis holds.
    pub adjustments: u64,
    pub reloads: bool,
    pub uses_both_cores: bool,
}

/// `wanted` is names of rows, or `main`, `wide`, `sidecar`, `sidecar-wide` or `all`.
pub fn select(wanted: &str, size: Size) -> Vec<Row> {
    let (main, wide) = (main(size), wide(size));
    let (sidecar, sidecar_wide) = (sidecar(size), sidecar_wide(size));
    let all = [main.clone(), wide.clone(), sidecar.clone(), sidecar_wide.clone()].concat();
    let find = |name| match name {
        "main" => main.clone(),
        "wide" => wide.clone(),
        "sidecar" => sidecar.clone(),
        "sidecar-wide" => sidecar_wide.clone(),
        "all" => all.clone(),
        _ => vec![all.iter().find(|row| row.name == name).cloned().unwrap_or_else(|| {
            let names: Vec<_> = all.iter().map(|row| row.name).collect();
            panic!("there is no row {name:?}; choose from main, wide, sidecar, sidecar-wide, all, {}", names.join(", "))
        })],
    };
    wanted.split_whitespace().flat_map(find).collect()
}

impl Size {
    fn of(self, full: u64) -> u64 {
        if self == Self::Full { full } else { full.min(20) }
    }

    /// 100,000 users on one Redis, with 128 calls in flight on two connections.
    fn row(self, name: &'static str, about: &'static str) -> Row {
        Row {
            name,
            about,
            peers: &[Reference, Limitador],
            targets: &[],
            baseline: None,
            store: Store::Redis,
            way: Way::Tcp,
            descriptors: vec![USERS.into()],
            rule_values: Vec::new(),
            limit: AMPLE,
            window: 24 * HOUR,
            is_flood: false,
            replicas: 1,
            option: "",
            exact_key: None,
            settle: Duration::ZERO,
            environment: Vec::new(),
            load: String::new(),
            warm_up: self.of(20_000),
            adjustments: 0,
            reloads: false,
            uses_both_cores: false,
        }
    }

    /// Replicas that share `rate` calls a second from 100,000 users, each of whom may make 1,000 an hour.
    fn quiet(self, name: &'static str, about: &'static str, replicas: u64, rate: u64) -> Row {
        let replicas = if self == Self::Full { replicas } else { replicas.min(2) };
        Row {
            replicas,
            limit: if self == Self::Full { 1_000 } else { 100 },
            window: HOUR,
            load: format!("--rate {rate}"),
            warm_up: self.of(2_000),
            settle: Duration::from_secs(if self == Self::Full { 2 } else { 0 }),
            ..self.row(name, about)
        }
    }
}

fn main(size: Size) -> Vec<Row> {
    let row = |name, about, targets| Row { targets, ..size.row(name, about) };
    let three = |row| Row { descriptors: [USERS, "path=/p{200}", "site=all"].map(Into::into).into(), ..row };
    let hot = |row| Row { descriptors: vec!["site=all".into()], ..row };
    let cluster = |row| Row { store: Store::Cluster, peers: &[Reference], ..row };
    vec![
        row("users", "Redis, 100,000 users", &[(ServerCpu, 7.0), (RedisCpu, 2.0)][..]),
        three(row("three", "Redis, three descriptors: user, 200 paths, global", &[(ServerCpu, 6.0), (RedisCpu, 2.0)])),
        hot(row("hot", "Redis, one hot counter", &[(ServerCpu, 7.0), (RedisCpu, 5.0)])),
        Row { option: "lease: true", ..hot(row("lease", "Redis, one hot counter, leased", &[(RedisCpu, 50.0)])) },
        Row {
            descriptors: vec![format!("user=u{{{FLOODERS}}}")],
            limit: 2,
            is_flood: true,
            warm_up: size.of(20_000).max(30 * FLOODERS),
            ..row("flood", "Redis, a flood from 50 refused callers; under 500 scripts a second", &[(ServerCpu, 6.0)])
        },
        cluster(row("cluster", "Three-primary Cluster, 100,000 users", &[(ServerCpu, 6.0), (RedisCpu, 1.5)])),
        cluster(three(row("cluster-three", "Cluster, three descriptors", &[(ServerCpu, 5.0), (RedisCpu, 1.0)]))),
        Row {
            store: Store::Embedded,
            peers: &[Limitador],
            warm_up: size.of(200_000),
            ..row("embedded", "Embedded, 100,000 users", &[(ServerCpu, 2.5), (Memory, 3.0)])
        },
        Row {
            load: "--rate 10000".into(),
            ..row("latency", "Redis, 10,000 calls a second at a fixed rate", &[(P50, 2.0), (P99, 4.0)])
        },
    ]
}

fn wide(size: Size) -> Vec<Row> {
    let row = |name, about| Row { peers: &[Reference], baseline: Some("users"), ..size.row(name, about) };
    let alone = |baseline, row| Row { peers: &[], baseline: Some(baseline), ..row };
    let algorithm = |name, option| Row { option, ..alone("users", row(name, "The users row with another algorithm")) };
    let by = |way, row| Row { way, ..row };
    let load = |load: &str, row| Row { load: load.into(), ..row };
    let with = |variables: &[(&'static str, &str)], row| Row {
        environment: variables.iter().map(|&(name, value)| (name, value.into())).collect(),
        ..row
    };
    let rules = |count, row| Row {
        descriptors: vec![format!("user=u{{{}}}", size.of(count))],
        rule_values: (0..size.of(count)).map(|i| format!("u{i}")).collect(),
        baseline: Some("rules-10"),
        ..row
    };
    let counters = |count: u64, row| Row {
        store: Store::Embedded,
        descriptors: vec![format!("user=u{{{count}}}")],
        environment: vec![("MAX_COUNTERS", count.to_string())],
        warm_up: size.of(count * 3 / 2),
        ..row
    };
    let places = |baseline, row| Row { option: IN_FLIGHT, load: "--close".into(), ..alone(baseline, row) };
    // The warm-up closes nothing, so its places stay taken.
    let holders = |idle, row| Row {
        descriptors: vec!["site=all".into()],
        load: "--close --in-flight 9".into(),
        warm_up: size.of(idle),
        ..places("holders-10", row)
    };
    let adjusted = |row| Row { adjustments: size.of(100_000), ..row };
    let steady = |name, about| load("--rate 10000", rules(100_000, row(name, about)));
    vec![
        algorithm("sliding-window", "algorithm: sliding_window"),
        algorithm("token-bucket", "algorithm: token_bucket"),
        algorithm("leaky-bucket", "algorithm: leaky_bucket"),
        places("users", row("in-flight", "A call that takes a place, with its closing call")),
        Row {
            option: "reserve: 2000",
            load: "--close --usage 1000".into(),
            ..alone("users", row("reserve", "A call that reserves, with its closing call and usage"))
        },
        Row {
            baseline: None,
            ..holders(1, row("holders-10", "Calls and closing calls on one counter with 10 holders"))
        },
        holders(9_991, row("holders-10000", "The same with 10,000 holders")),
        adjusted(alone("users", row("adjusted", "The users row with 100,000 overrides and blocks"))),
        Row { baseline: None, ..rules(10, row("rules-10", "10 rules, each with one counter")) },
        rules(100_000, row("rules-100000", "100,000 rules, each with one counter")),
        Row {
            descriptors: vec![format!("user=u{{{}}}/x", size.of(1_000))],
            rule_values: (0..size.of(1_000)).map(|i| format!("u{i}/*")).collect(),
            baseline: Some("rules-10"),
            ..row("wildcards", "1,000 wildcards under one key")
        },
        alone("latency", steady("steady", "100,000 rules at 10,000 calls a second")),
        Row { reloads: true, ..alone("steady", steady("reload", "The steady row, with the rules replaced every 2 s")) },
        Row {
            descriptors: (0..50).map(|i| format!("key{i}=v{{2000}}")).collect(),
            warm_up: size.of(2_000),
            ..row("descriptors-50", "50 descriptors in each call")
        },
        Row { descriptors: vec![format!("{USERS}{}", "x".repeat(2_048))], ..row("long-values", "Values of 2 KB") },
        load("--connections 1", row("connections-1", "One connection")),
        load(&format!("--connections {}", size.of(1_000)), row("connections-1000", "1,000 connections")),
        by(Way::Tls, row("tls", "TLS")),
        by(Way::UnixSocket, row("unix", "A Unix socket")),
        by(Way::Json, row("json", "POST /json, on 128 connections")),
        with(
            &[("USE_STATSD", "true"), ("USE_PROMETHEUS", "false"), ("DISABLE_STATS", "false")],
            row("statsd", "statsd"),
        ),
        with(&[("LOG_LEVEL", "debug")], row("debug", "LOG_LEVEL=debug, written to a file")),
        Row {
            descriptors: vec!["remote_address=127.0.0.1".into()],
            baseline: Some("hot"),
            ..by(Way::Envoy, row("envoy", "Requests through Envoy, on the load's core, for one counter"))
        },
        load("--in-flight 1", row("quiet", "One call in flight, so no batches")),
        Row { store: Store::DistantRedis(1), ..row("distant", "Redis 1 to 2 ms away") },
        Row {
            store: Store::Embedded,
            uses_both_cores: true,
            ..alone("embedded", row("two-threads", "Embedded, on both cores, which the load shares: compare the CPU"))
        },
        Row { warm_up: 1, baseline: None, ..load("--rate 0.5", row("idle", "A call every 2 s")) },
        Row {
            warm_up: 1,
            ..adjusted(alone("idle", load("--rate 0.5", row("adjusted-idle", "The idle row with as many"))))
        },
        counters(1_000_000, alone("embedded", row("counters-1m", "Embedded, a million counters"))),
        counters(10_000_000, alone("counters-1m", row("counters-10m", "Embedded, ten million counters"))),
    ]
}

fn tolerant(row: Row) -> Row {
    Row { option: "tolerance: 10%", ..row }
}

/// Quiet replicas, as sidecars are. Their targets are completed by the row `cluster`.
fn sidecar(size: Size) -> Vec<Row> {
    let ten = |name, about, targets| Row { targets, ..size.quiet(name, about, 10, 2_000) };
    vec![
        tolerant(ten(
            "tolerant",
            "Ten replicas at 200/s, tolerance: 10%",
            &[(P50, 1.4), (P99, 3.0), (ServerCpu, 2.0), (RedisCpu, 3.0)][..],
        )),
        Row {
            store: Store::DistantRedis(1),
            ..tolerant(ten(
                "tolerant-1ms",
                "The same, with Redis 1 to 2 ms away",
                &[(P50, 8.0), (P99, 5.0), (ServerCpu, 2.0), (RedisCpu, 3.0)],
            ))
        },
        Row {
            store: Store::DistantRedis(30),
            way: Way::EnvoyByUser,
            ..tolerant(ten("tolerant-30ms", "The same, with Redis 30 ms away, through Envoy; no call should fail", &[]))
        },
        ten("exact", "Ten replicas at 200/s, exact", &[(P50, 1.0), (P99, 2.0), (ServerCpu, 1.5), (RedisCpu, 0.65)]),
        Row {
            targets: &[(P50, 1.7), (P99, 4.0), (ServerCpu, 2.5), (RedisCpu, 5.0)],
            ..tolerant(size.quiet("tolerant-10000", "One replica at 10,000/s, tolerance: 10%", 1, 10_000))
        },
    ]
}

/// Each changes one thing in the row `tolerant`.
fn sidecar_wide(size: Size) -> Vec<Row> {
    let of = |replicas, rate, name, about| Row {
        peers: &[Reference],
        baseline: Some("tolerant"),
        ..tolerant(size.quiet(name, about, replicas, rate))
    };
    let row = |name, about| of(10, 2_000, name, about);
    let three =
        |row| Row { descriptors: [USERS, "path=/p{200}", "site=all"].map(Into::into).into(), limit: AMPLE, ..row };
    vec![
        Row { descriptors: vec!["user=u{~100000}".into()], ..row("skewed", "A few users make most calls") },
        Row { load: "--rate 2000 --burst 100".into(), ..row("bursts", "Calls come 100 at a time") },
        three(row("tolerant-three", "Three descriptors: user, 200 paths, global")),
        Row { exact_key: Some("user"), ..three(row("mixed", "The same, and the user's limit is exact")) },
        of(2, 400, "replicas-2", "Two replicas at 200/s"),
        of(100, 2_000, "replicas-100", "100 replicas at 20/s"),
        Row { way: Way::UnixSocket, ..row("tolerant-unix", "A Unix socket") },
        Row { way: Way::EnvoyByUser, ..of(1, 200, "tolerant-envoy", "One replica at 200/s, through Envoy") },
        Row { way: Way::EnvoyByUser, option: "", ..of(1, 200, "exact-envoy", "The same, exact") },
    ]
}
