//! What a call costs, and which charges stand when it is refused.

use super::rig::ALGORITHMS;

/// Rules of so many an hour, from each one's key, number and further fields.
fn hourly(rules: &[(&str, u32, &str)]) -> String {
    let rule = |(key, rate, more): &(&str, u32, &str)| {
        format!("{{key: {key}, rate_limit: {{requests_per_unit: {rate}, unit: hour}}, {more}}}")
    };
    format!("[{}]", rules.iter().map(rule).collect::<Vec<_>>().join(", "))
}

cases! {
    async fn a_blocked_user_does_not_drain_a_shared_limit(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.with(|options| options.remember_refusals = false).usual(algorithm).await;
            assert_eq!(rig.passes("site=all; user=a", 20).await, 3, "{algorithm}");
            assert_eq!(rig.statuses("site=all; user=a").await, "7 over", "{algorithm}");
            assert_eq!(rig.passes("site=all", 8).await, 7, "{algorithm}");
        }
    }

    async fn nor_do_its_calls_when_they_overlap(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.with(|options| options.remember_refusals = false).usual(algorithm).await;
            assert_eq!(rig.passes("user=a", 3).await, 3);
            let flood = futures_util::future::join_all((0..8).map(|_| rig.passes("site=all; user=a", 20))).await;
            assert_eq!(flood, [0; 8], "{algorithm}");
            assert_eq!(rig.passes("site=all", 11).await, 10, "{algorithm}");
        }
    }

    async fn reported_usage_counts_even_when_it_does_not_fit(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.usual(algorithm).await;
            assert_eq!(rig.statuses("tokens=a cost=0").await, "1000", "{algorithm}");
            assert_eq!(rig.statuses("tokens=a cost=5000").await, "over", "{algorithm}");
            assert_eq!(rig.statuses("tokens=a cost=0").await, "over", "{algorithm}");
        }
    }

    async fn a_buckets_debt_is_one_further_burst_at_most(backend) {
        let rig = backend.usual("token_bucket").await;
        assert!(rig.allows("tokens=a cost=0").await && !rig.allows("tokens=a cost=1000000").await);
        rig.advance(3_603.0);
        assert!(!rig.allows("tokens=a cost=0").await);
        rig.advance(0.6);
        assert_eq!(rig.statuses("tokens=a cost=0").await, "1");
    }

    async fn a_refund_never_goes_above_the_limit(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.apart(algorithm).usual(algorithm).await;
            assert_eq!(rig.passes("user=a", 4).await, 3);
            assert_eq!(rig.statuses("user=a refund=0").await, "0", "{algorithm}");
            assert_eq!(rig.statuses("user=a refund=1").await, "1", "{algorithm}");
            assert_eq!(rig.passes("user=a", 2).await, 1, "{algorithm}");
            assert_eq!(rig.statuses("user=a refund=100").await, "3", "{algorithm}");
            assert_eq!(rig.passes("user=a", 5).await, 3, "{algorithm}");
        }
    }

    async fn a_descriptor_sees_the_charges_before_it(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.usual(algorithm).await;
            assert_eq!(rig.statuses("user=a; user=a").await, "2 1", "{algorithm}");
            assert_eq!(rig.statuses("user=a; user=a").await, "1 over", "{algorithm}");
            assert!(rig.allows("user=a").await, "{algorithm}");
        }
    }

    async fn the_default_for_refused_calls_follows_the_references_setting(backend) {
        // The setting, the algorithm, the call's cost, and what `site` has left after 20 calls.
        let cases = [
            (None, "fixed_window", 1, "7"),
            (None, "fixed_window", 2, "8"),
            (None, "token_bucket", 2, "8"),
            (Some(false), "fixed_window", 1, "over"),
            (Some(false), "sliding_window", 1, "7"),
            (Some(true), "fixed_window", 2, "8"),
        ];
        for (i, (setting, algorithm, cost, left)) in cases.into_iter().enumerate() {
            let backend = backend.apart(&i.to_string()).with(|options| options.stop_increment_when_over = setting);
            let rig = backend.usual(algorithm).await;
            rig.passes(&format!("site=all; user=a hits={cost}"), 20).await;
            assert_eq!(rig.statuses("site=all cost=0").await, left, "{setting:?} {algorithm} {cost}");
            let user = if cost == 2 { "1" } else { "over" };
            assert_eq!(rig.statuses("user=a cost=0").await, user, "{setting:?} {algorithm} {cost}");
        }
    }

    async fn a_rules_own_charge_wins_over_the_default(backend) {
        let limit = |charge| format!("rate_limit: {{requests_per_unit: 5, unit: hour, charge: {charge}}}");
        let (always, if_allowed) = (limit("always"), limit("if_allowed"));
        let rig = backend.start(&format!("[{{key: a, {always}}}, {{key: b, {if_allowed}}}]")).await;
        assert_eq!(rig.statuses("a=1; b=1 cost=6").await, "4 over");
        assert_eq!(rig.statuses("a=1; b=1 cost=5").await, "3 0");
    }

    async fn a_shadow_rule_counts_but_holds_nothing_back(backend) {
        let rig = backend.start(&hourly(&[("user", 3, "shadow_mode: true"), ("site", 10, "")])).await;
        assert_eq!(rig.passes("user=a; site=all", 12).await, 10);
        let answer = rig.ask("user=a").await;
        assert!(!answer.refused && !answer.statuses[0].refused && answer.statuses[0].reading.as_ref().unwrap().over);
        assert!(!rig.allows("user=b; site=all").await);
        assert_eq!(rig.statuses("user=b").await, "2");
    }

    async fn a_shadow_rules_limits_are_all_or_nothing_among_themselves(backend) {
        let limits = "[{requests_per_unit: 2, unit: minute}, {requests_per_unit: 3, unit: day}]";
        let rig = backend.start(&format!("[{{key: user, shadow_mode: true, rate_limits: {limits}}}]")).await;
        assert_eq!(rig.passes("user=a", 10).await, 10);
        rig.advance(60.0);
        assert_eq!(rig.statuses("user=a cost=0").await, "1");
    }

    async fn global_shadow_mode_counts_and_refuses_nothing(backend) {
        let rig = backend.with(|options| options.shadow_mode = true).usual("leaky_bucket").await;
        for i in 0..5 {
            let answer = rig.ask("user=a").await;
            assert!(!answer.refused && answer.hold.is_none());
            assert_eq!((answer.shadowed, answer.statuses[0].refused), (i >= 3, i >= 3));
        }
    }

    async fn quotas_refuse_only_when_all_are_over(backend) {
        let quota = "quota_mode: true";
        let shadow = "quota_mode: true, shadow_mode: true";
        let rig = backend.start(&hourly(&[("a", 1, quota), ("b", 3, quota), ("c", 0, shadow), ("site", 10, "")])).await;
        assert_eq!(rig.statuses("a=1; b=1; site=1").await, "0 2 9");
        assert_eq!(rig.statuses("a=1; b=1; site=1").await, "over 1 8");
        assert_eq!(rig.passes("a=1; b=1; site=1", 5).await, 1);
        assert_eq!(rig.statuses("a=1; b=1; site=1").await, "over over 7");
        assert!(!rig.allows("a=1; unmatched=1").await);
        assert!(rig.allows("a=1; c=1").await);

        let rig = backend.with(|options| options.quota_mode = true).apart("global").usual("fixed_window").await;
        assert_eq!(rig.passes("user=a; site=all", 20).await, 10);
        assert!(rig.allows("user=a; unmatched=1").await);
    }

    async fn rules_replace_and_exempt_others(backend) {
        let rig = backend
            .start(
                "[{key: user, rate_limit: {name: basic, requests_per_unit: 1, unit: hour}}, \
                 {key: gold, rate_limit: {replaces: [{name: basic}, {name: free}], requests_per_unit: 5, unit: hour}}, \
                 {key: staff, rate_limit: {name: free, unlimited: true, replaces: [{name: basic}]}}, \
                 {key: ip, cidr: [10.0.0.0/8], exempt: true}]",
            )
            .await;
        assert_eq!(rig.statuses("user=a; gold=a").await, "none 4");
        assert_eq!(rig.statuses("user=a; staff=a; gold=a").await, "none unlimited 3");
        assert_eq!(rig.statuses("user=a; other=1 limit=0/hour; ip=10.1.2.3").await, "unlimited unlimited unlimited");
        assert_eq!(rig.statuses("user=a; ip=11.1.2.3").await, "0 none");
    }
}
