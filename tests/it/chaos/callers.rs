//! The callers of a chaos run, their record, and its audit.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::support::{Client, Request, Verdict};

const CALLERS: usize = 12;
const PAUSE: Duration = Duration::from_millis(15);
/// Callers move on to new counters this often, so that some limit is always about to be reached.
const CALLS_PER_GENERATION: u64 = 600;
const TIGHT: u64 = 20;
const ROOMY: u64 = 1_000_000;

struct Rule {
    key: &'static str,
    limit: u64,
    /// What it regains each second, if that can be noticed during a run.
    refill: u64,
    yaml: &'static str,
}

const RULES: [Rule; 11] = [
    Rule { key: "tolerant", limit: TIGHT, refill: 0, yaml: "requests_per_unit: LIMIT, unit: day, tolerance: 50%" },
    Rule {
        key: "tolerant_bucket",
        limit: TIGHT,
        refill: 0,
        yaml: "algorithm: token_bucket, burst: LIMIT, requests_per_unit: 1, unit: year, tolerance: 50%",
    },
    Rule { key: "fixed", limit: TIGHT, refill: 0, yaml: "requests_per_unit: LIMIT, unit: day" },
    Rule { key: "shared", limit: TIGHT, refill: 0, yaml: "requests_per_unit: LIMIT, unit: day" },
    Rule { key: "leased", limit: TIGHT, refill: 0, yaml: "requests_per_unit: LIMIT, unit: day, lease: true" },
    Rule {
        key: "sliding",
        limit: TIGHT,
        refill: 0,
        yaml: "algorithm: sliding_window, requests_per_unit: LIMIT, unit: day",
    },
    Rule {
        key: "bucket",
        limit: TIGHT,
        refill: 0,
        yaml: "algorithm: token_bucket, burst: LIMIT, requests_per_unit: 1, unit: year",
    },
    Rule {
        key: "refilled",
        limit: 5,
        refill: 5,
        yaml: "algorithm: token_bucket, burst: LIMIT, requests_per_unit: 5, unit: second",
    },
    Rule {
        key: "leaky",
        limit: 2,
        refill: 20,
        yaml: "algorithm: leaky_bucket, burst: LIMIT, requests_per_unit: 20, unit: second",
    },
    Rule { key: "roomy", limit: ROOMY, refill: 0, yaml: "requests_per_unit: LIMIT, unit: day" },
    Rule { key: "usage", limit: ROOMY, refill: 0, yaml: "requests_per_unit: LIMIT, unit: day" },
];

/// Each `version` is a different file with the same limits.
pub fn rules(version: u32) -> String {
    let line = |rule: &Rule| {
        format!("  - {{key: {}, rate_limit: {{{}}}}}\n", rule.key, rule.yaml.replace("LIMIT", &rule.limit.to_string()))
    };
    let lines = RULES.iter().map(line).collect::<String>() + super::holders::RULES;
    format!("domain: test\ndescriptors:\n  - {{key: version{version}}}\n{lines}")
}

#[derive(Default)]
pub struct Record {
    calls: Findings,
    counters: HashMap<(&'static str, u64), Tally>,
}

/// In units of cost.
struct Tally {
    passed: u64,
    /// Sent in calls that failed, or whose refusal needed an undo: it may or may not have stayed charged.
    in_doubt: u64,
    first_sent: Instant,
    last_answered: Instant,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub passed: u64,
    pub refused: u64,
    pub failed: u64,
    pub limits_reached: u64,
    pub admitted_in_excess: u64,
    pub charges_forgotten: u64,
    pub charges_invented: u64,
}

pub struct Callers {
    record: Arc<Mutex<Record>>,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Callers {
    pub fn start(clients: &[Client], random: &mut StdRng) -> Self {
        let mut callers = Self { record: Arc::default(), stop: CancellationToken::new(), tasks: JoinSet::new() };
        for _ in 0..CALLERS {
            let (clients, record, stop) = (clients.to_vec(), Arc::clone(&callers.record), callers.stop.clone());
            let mut random = StdRng::from_rng(random);
            callers.tasks.spawn(async move {
                while !stop.is_cancelled() {
                    call(clients.choose(&mut random).unwrap(), &record, &mut random).await;
                    sleep(PAUSE).await;
                }
            });
        }
        callers
    }

    pub async fn stop(self) -> Record {
        self.stop.cancel();
        self.tasks.join_all().await;
        std::mem::take(&mut self.record.lock())
    }
}

async fn call(client: &Client, record: &Mutex<Record>, random: &mut StdRng) {
    let generation = record.lock().calls.total() / CALLS_PER_GENERATION;
    let key = RULES.choose(random).unwrap().key;
    let counters = match key {
        // Many counters with few calls each, so that one charge too many cannot hide among the failed calls.
        "roomy" | "usage" => vec![(key, generation * 8 + random.random_range(0..8))],
        "shared" => vec![(key, generation), ("fixed", generation)],
        _ => vec![(key, generation)],
    };
    let request =
        counters.iter().fold(Request::new(""), |request, (key, value)| request.and(&format!("{key}={value}")));
    let cost = if key == "usage" { random.random_range(1..100) } else { 1 };
    let request = if key == "usage" { request.cost(cost) } else { request };

    let sent = Instant::now();
    let verdict = client.verdict(request.timeout(Duration::from_secs(2))).await;
    let Record { calls, counters: tallies } = &mut *record.lock();
    *match verdict {
        Verdict::Ok => &mut calls.passed,
        Verdict::OverLimit => &mut calls.refused,
        Verdict::Failed(_) => &mut calls.failed,
    } += 1;
    for &counter in &counters {
        let tally =
            tallies.entry(counter).or_insert(Tally { passed: 0, in_doubt: 0, first_sent: sent, last_answered: sent });
        tally.first_sent = tally.first_sent.min(sent);
        tally.last_answered = Instant::now();
        match verdict {
            Verdict::Ok => tally.passed += cost,
            Verdict::OverLimit if counters.len() == 1 => {}
            _ => tally.in_doubt += cost,
        }
    }
}

impl Findings {
    fn total(&self) -> u64 {
        self.passed + self.refused + self.failed
    }
}

impl Record {
    /// Compares the record with the limits, and with what the counters hold now.
    pub async fn audit(self, client: &Client, restarts: &[Instant]) -> Findings {
        let mut findings = self.calls;
        for ((key, value), Tally { passed, in_doubt, first_sent, last_answered }) in self.counters {
            let rule = RULES.iter().find(|rule| rule.key == key).unwrap();
            let allowed = rule.limit + (rule.refill as f64 * (last_answered - first_sent).as_secs_f64()) as u64;
            // Each of the three replicas has a third of a tolerance, and one that starts again has a new third.
            let (tolerance, allowance) = if rule.yaml.contains("tolerance") { (TIGHT / 2, TIGHT / 6) } else { (0, 0) };
            let in_use = first_sent - Duration::from_secs(2)..last_answered + Duration::from_secs(2);
            let restarted = allowance * restarts.iter().filter(|at| in_use.contains(*at)).count() as u64;
            let excess = passed.saturating_sub(allowed + tolerance + restarted);
            let (mut forgotten, mut invented) = (0, 0);
            if rule.refill == 0 {
                let held = rule.limit - u64::from(client.remaining(format!("{key}={value}")).await);
                // A replica that is killed, or loses a write's reply, takes at most its allowance with it.
                forgotten = passed.min(rule.limit).saturating_sub(held + tolerance + restarted);
                // A killed replica never returns its lease.
                invented = if key == "leased" { 0 } else { held.saturating_sub(passed + in_doubt) };
            }
            if excess + forgotten + invented > 0 {
                println!(
                    "{key}={value}: {passed} passed, {excess} too many; {forgotten} forgotten, {invented} invented"
                );
            }
            findings.limits_reached += u64::from(passed >= rule.limit);
            findings.admitted_in_excess += excess;
            findings.charges_forgotten += forgotten;
            findings.charges_invented += invented;
        }
        findings
    }
}
