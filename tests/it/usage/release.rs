//! A replica of the last release beside one of today's, as in a rollout. The release's binary is needed:
//! `SLUICEGATE_RELEASE=PATH cargo test --test it usage::release -- --ignored`

use std::{
    env,
    time::{Duration, Instant},
};

use futures_util::future::join_all;

use super::start;
use crate::support::{Client, Cluster, Redis, Request, Server, ServerBuilder, Verdict};

const LIMIT: usize = 200;

/// The release does not know `retain`, so only today's replica has it.
fn rules(retain: &str) -> String {
    format!(
        "
domain: test
descriptors:
  - {{key: fixed_window, rate_limit: {{requests_per_unit: {LIMIT}, unit: day}}}}
  - {{key: retained, rate_limit: {{requests_per_unit: {LIMIT}, unit: month, time_zone: Asia/Tokyo{retain}}}}}
  - {{key: sliding_window, rate_limit: {{requests_per_unit: {LIMIT}, unit: week, algorithm: sliding_window}}}}
  - {{key: token_bucket, rate_limit: {{requests_per_unit: {LIMIT}, unit: year, algorithm: token_bucket}}}}
  - {{key: leaky_bucket, rate_limit: {{requests_per_unit: 12, unit: minute, burst: 4, algorithm: leaky_bucket}}}}
  - {{key: paced, rate_limit: {{requests_per_unit: 50, unit: second, burst: 100, algorithm: leaky_bucket}}}}
"
    )
}

/// How many pass of calls that are sent at once, to each replica in turn.
async fn passes_at_once(clients: &[Client; 2], request: Request, calls: usize) -> usize {
    let verdicts = join_all((0..calls).map(|turn| clients[turn % 2].verdict(request.clone()))).await;
    assert!(!verdicts.iter().any(|verdict| matches!(verdict, Verdict::Failed(_))), "{verdicts:?}");
    verdicts.into_iter().filter(|verdict| *verdict == Verdict::Ok).count()
}

async fn side_by_side(store: impl Fn(ServerBuilder) -> ServerBuilder) {
    let release = Server::program(env::var_os("SLUICEGATE_RELEASE").expect("SLUICEGATE_RELEASE names the binary"));
    let settings = [("CACHE_KEY_PREFIX", "p:"), ("REDIS_TIMEOUT", "30s"), ("MAX_HOLD", "30s")];
    let servers = [
        start(store(release).rules(&rules("")).envs(&settings)).await,
        start(store(Server::with_rules(&rules(", retain: 45d"))).envs(&settings)).await,
    ];
    let clients = servers.each_ref().map(Server::client);
    for key in ["fixed_window", "retained", "sliding_window", "token_bucket"] {
        for value in ["a".to_owned(), "b%2C%FF".to_owned(), "x".repeat(200)] {
            let request = Request::new(&format!("{key}={value}"));
            assert_eq!(passes_at_once(&clients, request, 3 * LIMIT).await, LIMIT, "{key}={value}");
        }
        for first in 0..2 {
            let descriptor = format!("{key}={first}");
            assert_eq!(clients[first].passes(&descriptor, 3).await, 3);
            assert_eq!(clients[1 - first].remaining(&descriptor).await as usize, LIMIT - 3, "{descriptor}");
        }
    }

    // The next place in the queue is free only after 5 s.
    assert_eq!(passes_at_once(&clients, Request::new("leaky_bucket=a"), 40).await, 4);
    // Each call gets a turn of its own, 20 ms after the one before.
    let began = Instant::now();
    assert_eq!(passes_at_once(&clients, Request::new("paced=a"), 100).await, 100);
    assert!(began.elapsed() >= 99 * Duration::from_millis(20), "{:?}", began.elapsed());
}

#[tokio::test]
#[ignore = "needs SLUICEGATE_RELEASE"]
async fn both_together_admit_exactly_the_limit_on_redis() {
    let redis = Redis::start().await;
    side_by_side(|server| server.redis(&redis)).await;
}

#[tokio::test]
#[ignore = "needs SLUICEGATE_RELEASE"]
async fn both_together_admit_exactly_the_limit_on_a_cluster() {
    let cluster = Cluster::start().await;
    side_by_side(|server| server.cluster(&cluster)).await;
}
