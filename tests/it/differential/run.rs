//! One server's answers to the seeded calls, and its counters after them.

use std::{collections::BTreeMap, fs, time::Duration};

use sha1_smol::Sha1;

use super::{HOUR, answer, random::Tree};
use crate::{
    support::{Metrics, Redis, Request, Server, ServerBuilder, clear_of_window_edge},
    telemetry::Statsd,
};

const CALLS_PER_TREE: usize = 40;
const FIGURES: [&str; 5] = ["total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode"];

#[derive(Clone, Copy, Debug)]
pub enum Mode {
    Plain,
    Quota,
    /// Also reports to statsd, and not to Prometheus.
    Shadow,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Quota, Self::Shadow];

    fn variables(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Plain => &[],
            Self::Quota => &[("QUOTA_MODE", "true"), ("NEAR_LIMIT_RATIO", "0.3")],
            Self::Shadow => &[
                ("SHADOW_MODE", "true"),
                ("USE_PROMETHEUS", "false"),
                ("USE_STATSD", "true"),
                ("EXTRA_TAGS", "zone:a.b,app:x"),
            ],
        }
    }
}

/// Gives either server its rules and settings in the one way that both understand.
pub fn deploy(server: ServerBuilder, files: &[String]) -> ServerBuilder {
    let root = server.folder().join("data");
    fs::create_dir_all(root.join("ratelimit/config")).unwrap();
    for (i, text) in files.iter().enumerate() {
        fs::write(root.join(format!("ratelimit/config/{i}.yaml")), text).unwrap();
    }
    server.env("RUNTIME_ROOT", root).envs(&[
        ("RUNTIME_SUBDIRECTORY", "ratelimit"),
        ("RUNTIME_WATCH_ROOT", "false"),
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("USE_STATSD", "false"),
        ("STATS_FLUSH_INTERVAL", "200ms"),
    ])
}

pub struct Run {
    mode: Mode,
    files: Vec<String>,
    exchanges: Vec<Exchange>,
    server: Server,
    statsd: Statsd,
    _redis: Redis,
}

struct Exchange {
    /// An index into the files.
    tree: usize,
    call: Request,
    answer: String,
}

impl Run {
    /// Starts the server with the settings under which the two are meant to agree, and makes the calls.
    pub async fn new(server: ServerBuilder, mode: Mode, trees: u64) -> Self {
        let mut trees: Vec<_> = (0..trees).map(|tree| Tree::new(1_000 * mode as u64 + tree)).collect();
        let files: Vec<_> = trees.iter().map(|tree| tree.yaml.clone()).collect();
        let (redis, statsd) = (Redis::start().await, Statsd::tcp().await);
        let server = deploy(server, &files).redis(&redis).env("STATSD_PORT", statsd.port.to_string()).envs(&[
            ("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT", "false"),
            ("LIMIT_RESPONSE_HEADERS_ENABLED", "true"),
            ("REMEMBER_REFUSALS", "false"),
        ]);
        let server = server.envs(mode.variables()).start().await;

        let (client, mut exchanges) = (server.client(), Vec::new());
        for (index, tree) in trees.iter_mut().enumerate() {
            clear_of_window_edge(HOUR, Duration::from_secs(20)).await;
            for _ in 0..CALLS_PER_TREE {
                let call = tree.call();
                let answer = answer::ask(&client, &call, tree.has_shadow_rules).await;
                exchanges.push(Exchange { tree: index, call, answer });
            }
        }
        let refusals = exchanges.iter().filter(|it| it.answer.contains(answer::OVER)).count();
        assert!(refusals > trees.len() * 5, "the calls hardly reach the limits: {refusals} refusals");
        Self { mode, files, exchanges, server, statsd, _redis: redis }
    }

    /// Differs if a tree or a call does.
    pub fn identity(&self) -> String {
        let mut hash = Sha1::from(self.files.concat());
        self.exchanges.iter().for_each(|it| hash.update(&prost::Message::encode_to_vec(&it.call.message)));
        format!("{} trees, {} calls, {}", self.files.len(), self.exchanges.len(), hash.digest())
    }

    pub fn answers(&self) -> impl Iterator<Item = &str> {
        self.exchanges.iter().map(|exchange| &*exchange.answer)
    }

    /// Takes one of the reference's answers for each call.
    pub fn assert_answers<'a>(&self, theirs: &mut impl Iterator<Item = &'a str>) {
        for Exchange { tree, call, answer } in &self.exchanges {
            let theirs = theirs.next().unwrap();
            assert!(
                theirs == answer || theirs == answer::DIFFERS_ON_PURPOSE,
                "ours:   {answer}\ntheirs: {theirs}\n{:?}\n{}",
                call.message,
                self.files[*tree]
            );
        }
    }

    pub async fn counters(&self) -> BTreeMap<String, u64> {
        match self.mode {
            Mode::Plain | Mode::Quota => scraped(&self.server.metrics().await),
            Mode::Shadow => {
                let counters = self.statsd.counters().into_iter();
                counters.filter(|(name, _)| name.starts_with("ratelimit.service.rate_limit.")).collect()
            }
        }
    }

    /// The sum of each figure, and a hash of every series' name and value.
    pub async fn counters_in_brief(&self) -> Vec<String> {
        let counters = self.counters().await;
        let sum = |figure| counters.iter().filter(|(name, _)| name.contains(figure)).map(|it| it.1).sum::<u64>();
        let whole = format!("{} series, {}", counters.len(), Sha1::from(format!("{counters:?}")).digest());
        FIGURES.iter().map(|figure| format!("{figure} {}", sum(figure))).chain([whole]).collect()
    }
}

/// The series of rules and of calls that are not 0, since the reference leaves those out.
fn scraped(metrics: &Metrics) -> BTreeMap<String, u64> {
    let names = FIGURES.map(|figure| format!("ratelimit_service_rate_limit_{figure}"));
    let others = ["ratelimit_service_total_requests", "ratelimit_service_response_time_seconds_count"];
    let lines = names.iter().map(String::as_str).chain(others).flat_map(|name| metrics.series(name, &[]));
    let series =
        lines.filter_map(|line| line.rsplit_once(' ')).map(|(name, value)| (name.into(), value.parse().unwrap()));
    series.filter(|(_, value)| *value > 0).collect()
}
