//! Callers that hold places and reservations during a chaos run.
//!
//! A caller counts what it holds from its answer until just before its closing call, and its usage from that call's
//! answer. The store has at least as much, so anything above a limit was admitted in excess.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use sluicegate::proto::rls::rate_limit_response::Code;
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::support::{Client, Request};

pub const RULES: &str = "  - {key: place, rate_limit: {algorithm: in_flight, max: 3, timeout: 1h}}
  - {key: reserved, rate_limit: {requests_per_unit: 500, unit: day, reserve: 100, timeout: 1h}}
";
const PLACES: u64 = 3;
const TOKENS: u64 = 500;
const RESERVE: u64 = 100;
const CALLERS: usize = 6;
/// A killed replica can lose a place, and the tokens run out, so callers move on to new counters this often.
const CALLS_PER_GENERATION: u64 = 80;

#[derive(Default)]
struct Record {
    calls: u64,
    /// For each generation, the requests that are open and the usage that is confirmed.
    counters: HashMap<u64, (u64, u64)>,
    findings: Findings,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub places_refused: u64,
    pub tokens_refused: u64,
    pub admitted: u64,
    pub admitted_in_excess: u64,
}

pub struct Holders {
    record: Arc<Mutex<Record>>,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Holders {
    pub fn start(clients: &[Client], random: &mut StdRng) -> Self {
        let mut holders = Self { record: Arc::default(), stop: CancellationToken::new(), tasks: JoinSet::new() };
        for _ in 0..CALLERS {
            let (clients, record, stop) = (clients.to_vec(), Arc::clone(&holders.record), holders.stop.clone());
            let mut random = StdRng::from_rng(random);
            holders.tasks.spawn(async move {
                while !stop.is_cancelled() {
                    request(&clients, &record, &mut random).await;
                    sleep(Duration::from_millis(20)).await;
                }
            });
        }
        holders
    }

    pub async fn stop(self) -> Findings {
        self.stop.cancel();
        self.tasks.join_all().await;
        std::mem::take(&mut self.record.lock().findings)
    }
}

async fn request(clients: &[Client], record: &Mutex<Record>, random: &mut StdRng) {
    let [first, second, third] = [(); 3].map(|()| clients.choose(random).unwrap());
    let within_2s = |request: Request| request.timeout(Duration::from_secs(2));
    record.lock().calls += 1;
    let generation = record.lock().calls / CALLS_PER_GENERATION;
    let answer = first.try_call(within_2s(format!("place={generation}; reserved={generation}").into())).await;
    let Ok(answer) = answer else { return };
    let Some(ticket) = answer.ticket() else {
        let [place, tokens] = [0, 1].map(|i| u64::from(answer.statuses[i].code() == Code::OverLimit));
        let findings = &mut record.lock().findings;
        findings.places_refused += place;
        findings.tokens_refused += tokens;
        return;
    };
    {
        let Record { counters, findings, .. } = &mut *record.lock();
        let (open, used) = counters.entry(generation).or_default();
        *open += 1;
        let tokens = *open * RESERVE + *used;
        findings.admitted += 1;
        findings.admitted_in_excess += u64::from(*open > PLACES || tokens > TOKENS);
    }
    sleep(Duration::from_millis(random.random_range(10..60))).await;

    record.lock().counters.entry(generation).or_default().0 -= 1;
    let (closing, usage) = (Request::new(&format!("sluicegate_ticket={ticket}")), random.random_range(30..=RESERVE));
    if second.try_call(within_2s(closing.clone().and(&format!("reserved={generation}")).cost(usage))).await.is_ok() {
        record.lock().counters.entry(generation).or_default().1 += usage;
    }
    // It frees the place if the first closing call was lost, and must free nothing otherwise.
    let _ = third.try_call(within_2s(closing)).await;
}
