//! Telling a price from usage, and a refund of what was spent from one of what was refused.

use super::rig::{ALGORITHMS, Rig};

const MONTH: &str = "{requests_per_unit: 1000, unit: month}";
const BUDGET: &str =
    "[{key: user, rate_limits: [{requests_per_unit: 10000, unit: minute}, {requests_per_unit: 1000000, unit: day}]}]";

/// How many pass of 100 calls in two seconds.
async fn burst(rig: &Rig, call: &str) -> u64 {
    let mut passed = 0;
    for _ in 0..100 {
        passed += u64::from(rig.allows(call).await);
        rig.advance(0.02);
    }
    passed
}

cases! {
    async fn a_refused_price_is_not_spent(backend) {
        for algorithm in &ALGORITHMS[..3] {
            let second = format!("{{algorithm: {algorithm}, requests_per_unit: 20, unit: second}}");
            let rules = format!(
                "[{{key: both, rate_limits: [{second}, {MONTH}]}}, {{key: fast, rate_limit: {second}}}, {{key: slow, rate_limit: {MONTH}}}]"
            );
            let rig = backend.apart(algorithm).start(&rules).await;
            for (call, monthly) in [
                ("both=a cost=10", "both=a"),
                ("both=b hits=10", "both=b"),
                ("fast=c cost=10; slow=c cost=10", "slow=c"),
                ("slow=d; fast=d hits=10", "slow=d"),
            ] {
                let passed = burst(&rig, call).await;
                assert!((3..=5).contains(&passed), "{algorithm}, {call}: {passed}");
                assert_eq!(rig.used(monthly).await.pop(), Some(10 * passed), "{algorithm}, {call}");
            }
            assert!(rig.used("fast=d").await[0] <= 20, "{algorithm} is in debt");
        }
    }

    async fn a_stray_check_costs_one_price_at_most(backend) {
        let rig = backend.start(&format!("[{{key: user, rate_limits: [{{requests_per_unit: 20, unit: second}}, {MONTH}]}}]")).await;
        assert_eq!(rig.passes("user=a cost=10", 1).await + rig.passes("user=a cost=0", 1).await + rig.passes("user=a", 10).await, 12);
        let passed = burst(&rig, "user=a cost=10").await;
        assert_eq!(rig.used("user=a").await[1], 20 + 10 * passed + 10);
    }

    async fn costs_that_follow_checks_are_usage_on_any_replica(backend) {
        for (setting, cost) in [(None, "cost"), (Some(true), "cost"), (None, "hits")] {
            let backend = backend.apart(&format!("{setting:?}{cost}")).with(|options| options.stop_increment_when_over = setting);
            let checks = backend.start(BUDGET).await;
            let reports = checks.peer(&backend, BUDGET).await;
            assert_eq!(checks.passes("user=a cost=0", 12).await, 12);
            reports.passes(&format!("user=a {cost}=3000"), 13).await;
            assert_eq!(checks.used("user=a").await, [36_000, 36_000], "{setting:?} {cost}");
        }
    }

    async fn a_check_counts_for_an_hour_and_only_if_its_call_passed(backend) {
        let rig = backend.start("[{key: user, rate_limit: {algorithm: sliding_window, requests_per_unit: 10, unit: day}}, \
                                 {key: never, rate_limit: {requests_per_unit: 1, unit: day}}]").await;
        assert_eq!(rig.statuses("user=a cost=0; user=b cost=0; never=x").await, "10 10 0");
        assert!(!rig.allows("user=c cost=0; never=x").await);
        rig.advance(3_599.0);
        rig.ask("user=a cost=11; user=c cost=11").await;
        rig.advance(1.0);
        rig.ask("user=b cost=11").await;
        assert_eq!([rig.used("user=a").await, rig.used("user=b").await, rig.used("user=c").await], [[11], [0], [0]]);
    }

    async fn a_report_with_no_check_still_closes_a_fixed_window(backend) {
        let rig = backend.usual("fixed_window").await;
        assert!(rig.allows("tokens=a").await && !rig.allows("tokens=a cost=5000").await && !rig.allows("tokens=a").await);
        assert!(!rig.allows("tokens=a cost=5000").await);
        assert_eq!(rig.used("tokens=a").await, [5_001]);
        assert!(!rig.allows("tokens=b cost=600; tokens=b cost=600").await);
        assert_eq!(rig.used("tokens=b").await, [0], "a cost that would fit by itself closes nothing");
    }

    async fn the_refund_of_a_refused_call_frees_nothing_on_any_replica(backend) {
        for (algorithm, cost) in ALGORITHMS[..3].iter().flat_map(|it| [(it, ""), (it, "cost=1")]) {
            let rules = format!("[{{key: user, rate_limit: {{algorithm: {algorithm}, requests_per_unit: 1, unit: day}}}}]");
            let backend = backend.apart(cost);
            let takes = backend.start(&rules).await;
            let refunds = takes.peer(&backend, &rules).await;
            assert!(takes.allows("user=other").await && refunds.allows("user=other refund=1").await);

            let take = format!("user=a {cost}");
            assert!(takes.allows(&take).await);
            for _ in 0..3 {
                assert!(!takes.allows(&take).await, "{algorithm} {cost}");
                refunds.ask("user=a refund=1").await;
                takes.advance(0.1);
            }
            assert!(!takes.allows(&take).await, "{algorithm} {cost}");
            takes.advance(2.0);
            refunds.ask("user=a refund=1").await;
            assert!(takes.allows(&take).await, "{algorithm} {cost}");
        }
    }
}
