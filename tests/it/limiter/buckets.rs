//! How each algorithm behaves as time passes.

use std::{sync::Arc, time::Duration};

use sluicegate::limiter::{Answer, Caller};
use tokio::sync::Semaphore;

use super::rig::{ALGORITHMS, Rig, call, user_rule};

/// How many pass of calls that come at a steady pace.
async fn paced(rig: &Rig, text: &str, calls: usize, apart: f64) -> usize {
    let mut passed = 0;
    for _ in 0..calls {
        passed += rig.passes(text, 1).await;
        rig.advance(apart);
    }
    passed
}

/// The milliseconds that a call is held, unless it is refused.
fn held(answer: &Answer) -> Option<u128> {
    (!answer.refused).then(|| answer.hold.as_ref().map_or(0, |hold| hold.wait.as_millis()))
}

const LEAKY: &str = "algorithm: leaky_bucket, requests_per_unit: 10, unit: second, burst: 5";

cases! {
    async fn only_a_fixed_window_doubles_at_its_edge(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.limit(&format!("algorithm: {algorithm}, requests_per_unit: 3, unit: minute")).await;
            rig.advance(59.9);
            assert_eq!(rig.passes("user=a", 3).await, 3);
            rig.advance(0.2);
            assert_eq!(rig.passes("user=a", 3).await, if algorithm == "fixed_window" { 3 } else { 0 }, "{algorithm}");
        }
    }

    async fn a_sliding_window_lets_go_of_the_last_one_gradually(backend) {
        let rig = backend.limit("algorithm: sliding_window, requests_per_unit: 10, unit: minute").await;
        assert_eq!(rig.passes("user=a", 11).await, 10);
        assert_eq!(rig.reset("user=a").await, 66);
        rig.advance(90.0);
        assert_eq!(rig.passes("user=a", 11).await, 5);
        rig.advance(90.0);
        assert_eq!(rig.passes("user=a", 11).await, 10);
    }

    async fn a_token_bucket_gives_its_burst_and_then_its_rate(backend) {
        let rig = backend.limit("algorithm: token_bucket, requests_per_unit: 10, unit: second, burst: 20").await;
        assert_eq!(rig.passes("user=a", 30).await, 20);
        rig.advance(0.5);
        assert_eq!(rig.passes("user=a", 10).await, 5);
    }

    async fn fractions_of_a_token_are_kept(backend) {
        let rig = backend.limit("algorithm: token_bucket, requests_per_unit: 6, unit: second, unit_multiplier: 30").await;
        assert_eq!(paced(&rig, "user=a", 120, 1.0).await, 29);
        let rig = backend.limit("algorithm: token_bucket, requests_per_unit: 4, unit: second").await;
        assert_eq!(paced(&rig, "user=a", 200, 0.05).await, 43);
    }

    async fn any_rate_admits_its_burst_plus_rate_times_time(backend) {
        for (rate, refill) in [(3_000, 3), (1_000_000, 1_000), (1_u64 << 32, 4_294_967)] {
            let fields = format!("algorithm: token_bucket, requests_per_unit: {rate}, unit: second, burst: 9000000");
            let rig = backend.apart(&rate.to_string()).limit(&fields).await;
            assert_eq!(rig.statuses("user=a cost=9000000").await, "0");
            rig.advance(0.001);
            assert_eq!(rig.statuses("user=a cost=0").await, refill.to_string());
        }
    }

    async fn a_rate_of_zero_always_refuses(backend) {
        for algorithm in ALGORITHMS {
            let burst = if algorithm.ends_with("bucket") { ", burst: 5" } else { "" };
            let rig = backend.limit(&format!("algorithm: {algorithm}, requests_per_unit: 0, unit: minute{burst}")).await;
            assert_eq!(paced(&rig, "user=a", 3, 600.0).await, 0, "{algorithm}");
            assert_eq!(paced(&rig, "user=a cost=1", 3, 600.0).await, 0, "{algorithm}");
            assert_eq!(rig.reset("user=b").await, 60, "{algorithm}");
        }
    }

    async fn a_faster_rate_does_not_empty_a_bucket(backend) {
        let rule = |rate| user_rule(&format!("algorithm: token_bucket, requests_per_unit: {rate}, unit: hour, burst: 5"));
        let rig = backend.start(&rule(10)).await;
        assert_eq!(rig.passes("user=a", 3).await, 3);
        rig.reload(&rule(500));
        assert_eq!(rig.passes("user=a", 3).await, 2);
    }

    async fn a_lowered_limit_leaves_a_debt_of_one_burst_at_most(backend) {
        let rule = |rate| user_rule(&format!("algorithm: token_bucket, requests_per_unit: {rate}, unit: minute"));
        let rig = backend.start(&rule(1_000)).await;
        assert!(rig.allows("user=a hits=1000").await);
        rig.reload(&rule(10));
        assert_eq!(rig.reset("user=a").await, 66);
        rig.advance(30.0);
        assert_eq!(rig.reset("user=a").await, 36);
    }

    async fn what_is_sent_under_a_lowered_limit_gives_the_higher_one_nothing_back(backend) {
        let rule = |rate| user_rule(&format!("algorithm: token_bucket, requests_per_unit: {rate}, unit: day, charge: always"));
        let rig = backend.start(&rule(100)).await;
        assert!(rig.allows("user=a cost=100").await);
        rig.reload(&rule(1));
        rig.advance(1.0);
        assert!(rig.allows("user=a refund=1").await && !rig.allows("user=a cost=1").await);
        rig.reload(&rule(100));
        assert_eq!(rig.passes("user=a", 5).await, 1);
    }

    async fn a_wait_is_rounded_up_and_is_enough(backend) {
        let rig = backend.limit("algorithm: token_bucket, requests_per_unit: 30, unit: minute, burst: 1").await;
        assert!(rig.allows("user=a").await);
        assert_eq!(rig.reset("user=a").await, 2);
        rig.advance(0.8);
        assert_eq!(rig.reset("user=a").await, 2);
        rig.advance(1.2);
        assert!(rig.allows("user=a").await);
    }

    async fn a_leaky_bucket_spaces_calls_and_refuses_the_rest(backend) {
        let rig = backend.limit(LEAKY).await;
        let caller = Caller { timeout: Some(Duration::from_secs(5)), ..Caller::default() };
        let mut holds = Vec::new();
        for _ in 0..8 {
            holds.push(held(&rig.limiter.check(&call("user=a"), caller).await.unwrap()));
        }
        assert_eq!(holds, [Some(0), Some(100), Some(200), Some(300), Some(400), None, None, None]);
    }

    async fn a_call_that_cannot_wait_for_its_turn_takes_none(backend) {
        let fields = "algorithm: leaky_bucket, requests_per_unit: 6, unit: minute";
        let rig = backend.with(|options| options.max_hold = Duration::from_secs(25)).limit(fields).await;
        let hasty = Caller { timeout: Some(Duration::from_secs(10)), ..Caller::default() };
        assert_eq!(held(&rig.limiter.check(&call("user=a"), hasty).await.unwrap()), Some(0));
        assert_eq!(held(&rig.limiter.check(&call("user=a"), hasty).await.unwrap()), None);
        assert_eq!(held(&rig.ask("user=a").await), Some(10_000));
        assert_eq!(held(&rig.ask("user=a").await), Some(20_000));
        assert_eq!(held(&rig.ask("user=a").await), None);
        assert_eq!(rig.reset("user=a").await, 5);
        assert_eq!(held(&rig.ask("user=a cost=0").await), Some(0));
    }

    async fn a_connection_holds_only_so_many_calls(backend) {
        let rig = backend.limit(&LEAKY.replace("second", "minute")).await;
        let slots = Arc::new(Semaphore::new(1));
        let ask = async || rig.limiter.check(&call("user=a"), Caller { hold_slots: Some(&slots), ..Caller::default() }).await;
        let answers = [ask().await.unwrap(), ask().await.unwrap(), ask().await.unwrap()];
        assert_eq!(answers.each_ref().map(held), [Some(0), Some(6_000), None]);
        drop(answers);
        assert_eq!(held(&ask().await.unwrap()), Some(12_000));
    }

    async fn a_call_waits_for_its_latest_enforced_turn(backend) {
        let rule = |key, rate, shadow| {
            let limit = format!("{{algorithm: leaky_bucket, requests_per_unit: {rate}, unit: minute}}");
            format!("{{key: {key}, shadow_mode: {shadow}, rate_limit: {limit}}}")
        };
        let rig = backend.start(&format!("[{}, {}, {}]", rule("a", 60, false), rule("b", 30, false), rule("c", 3, true))).await;
        assert_eq!(held(&rig.ask("a=1; b=1; c=1").await), Some(0));
        assert_eq!(held(&rig.ask("a=1; b=1; c=1").await), Some(2_000));
    }
}
