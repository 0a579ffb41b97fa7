//! More work than may wait for Redis.

use sluicegate::{
    limit::{Limit, Unit},
    store::{Action, Counter, FailureKind, Op, Take},
};

use super::store_at;
use crate::support::Redis;

/// The ops are all queued before any is sent, so the test does not depend on how quick Redis is.
#[tokio::test]
async fn what_does_not_fit_the_queue_fails_at_once_and_is_never_charged() {
    let redis = Redis::start().await;
    let store = store_at(redis.port);
    store.settled().await;

    let limit = Limit::new(5, Unit::Year.into());
    let op = |i| Op::new(Counter::new(format!("user{i}").into(), limit.clone()), Action::Take(Take::new(1)));
    let results = store.run_all(&Vec::from_iter((0..25_000).map(op))).await;
    let failures: Vec<_> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    assert!((5_000..5_255).contains(&failures.len()), "{} failed", failures.len());
    assert!(failures.iter().all(|failure| failure.kind == FailureKind::Overloaded && !failure.maybe_charged));
    assert_eq!(redis.keys("user*").len(), results.len() - failures.len());
    assert!(store.run_all(&[op(24_000)]).await[0].is_ok(), "the node counts as down");

    let metrics = prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap();
    assert!(crate::support::Metrics(metrics).sum("sluicegate_store_failures_total", &[("cause", "queue_full")]) > 0.0);
}
