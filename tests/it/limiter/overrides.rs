//! A descriptor's own `limit`, beside its rule's.

cases! {
    async fn an_override_gives_its_rules_bucket_nothing_back(backend) {
        let rig = backend.limit("algorithm: token_bucket, requests_per_unit: 100, unit: day").await;
        assert!(rig.allows("user=a cost=100").await);
        for call in ["limit=1/day cost=1", "limit=4000000000/day", "limit=4000000000/day cost=7", "limit=1/day refund=50"] {
            rig.advance(1.0);
            rig.ask(&format!("user=a {call}")).await;
            assert!(!rig.allows("user=a").await, "{call}");
        }
    }

    async fn an_overrides_bucket_starts_from_what_was_used(backend) {
        let rig = backend.limit("algorithm: token_bucket, requests_per_unit: 100, unit: day").await;
        assert!(rig.allows("user=a cost=60").await);
        assert_eq!(rig.passes("user=a limit=70/day", 20).await, 10);
        assert_eq!(rig.statuses("user=a limit=75/day cost=0").await, "15");
        assert!(!rig.allows("user=a limit=75/day cost=20").await && !rig.allows("user=a limit=75/day").await, "usage");
    }

    async fn an_override_gives_a_smaller_one_nothing_back(backend) {
        let rig = backend.limit("algorithm: token_bucket, requests_per_unit: 100, unit: day").await;
        for unit in ["day", "hour"] {
            assert_eq!(rig.passes(&format!("user=a limit=5/{unit}"), 6).await, 5);
            rig.advance(1.0);
            assert!(rig.allows(&format!("user=a limit=4000000000/{unit}")).await);
            assert!(!rig.allows(&format!("user=a limit=5/{unit}")).await);
        }
    }

    async fn an_override_replaces_only_the_limit_with_its_window(backend) {
        let limits = "[{requests_per_unit: 20, unit: second}, {requests_per_unit: 30, unit: month}]";
        let rig = backend.start(&format!("[{{key: user, rate_limits: {limits}}}]")).await;
        for passes in [20, 20, 10] {
            assert_eq!(rig.passes("user=a limit=50/month", 200).await, passes);
            rig.advance(1.0);
        }
        assert_eq!(rig.passes("user=b limit=50/hour", 200).await, 50, "with no such limit it stands in for all");
    }
}
