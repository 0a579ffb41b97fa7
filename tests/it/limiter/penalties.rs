//! `penalty`.

use super::rig::{ALGORITHMS, user_rule};
use crate::support::eventually;

const GROWING: &str = "unit: minute, requests_per_unit: 2, penalty: {for: 15m, factor: 2, max: 1h}";

cases! {
    async fn a_penalty_runs_from_the_refusal_and_calls_do_not_lengthen_it(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.apart(algorithm).limit(&format!("algorithm: {algorithm}, {GROWING}")).await;
            rig.advance(7.0);
            assert_eq!(rig.statuses("user=a").await, "1", "{algorithm}");
            assert!(rig.allows("user=a").await && rig.allows("user=b").await, "{algorithm}");
            assert_eq!(rig.reset("user=a").await, 900, "{algorithm}");
            rig.advance(899.0);
            assert_eq!((rig.passes("user=a", 5).await, rig.reset("user=a").await), (0, 1), "{algorithm}");
            assert!(rig.allows("user=b").await, "{algorithm}");
            rig.advance(1.0);
            assert_eq!(rig.passes("user=a", 2).await, 2, "{algorithm}: the refused calls spent nothing");
        }
    }

    async fn a_penalty_shows_as_its_limit_and_not_as_another(backend) {
        let rig = backend.limit(GROWING).await;
        rig.passes("user=a", 2).await;
        for wait in [900, 800] {
            let answer = rig.ask("user=a").await;
            let readings = answer.statuses[0].readings().map(|it| (it.over, it.reset_seconds(), it.limit.penalty.is_some()));
            assert_eq!(readings.collect::<Vec<_>>(), [(true, wait, true)]);
            rig.advance(100.0);
        }
    }

    async fn a_refused_reservation_begins_no_penalty(backend) {
        let rig = backend.limit("unit: minute, requests_per_unit: 100, reserve: 60, penalty: {for: 15m}").await;
        assert_eq!(rig.passes("user=a", 2).await, 1);
        assert!(rig.allows("user=a cost=10").await);
    }

    async fn penalties_grow_to_their_max_until_the_caller_has_been_clean_that_long(backend) {
        let rig = backend.limit(GROWING).await;
        for (length, clean) in [(900, 0), (1_800, 0), (3_600, 0), (3_600, 3_599), (3_600, 3_600), (900, 0)] {
            assert_eq!((rig.passes("user=a", 2).await, rig.reset("user=a").await), (2, length));
            rig.advance((length + clean) as f64);
        }
    }

    async fn a_limit_that_still_refuses_after_a_penalty_begins_the_next(backend) {
        let rig = backend.limit("unit: hour, requests_per_unit: 1, penalty: {for: 40m, factor: 3}").await;
        assert_eq!((rig.passes("user=a", 3).await, rig.reset("user=a").await), (1, 3_600));
        rig.advance(2_399.99);
        assert_eq!(rig.passes("user=a", 3).await, 0);
        rig.advance(0.01);
        assert_eq!(rig.reset("user=a").await, 7_200);
    }

    async fn a_penalty_holds_on_another_replica_until_a_reset(backend) {
        let first = backend.limit(GROWING).await;
        let second = first.peer(&backend, &user_rule(GROWING)).await;
        assert_eq!(first.passes("user=a", 3).await, 2);
        first.advance(120.0);
        assert_eq!(second.reset("user=a").await, 780);
        let before = first.limiter.reset(&"test".into(), &"user=a".parse().unwrap()).await.unwrap();
        assert_eq!((before[0].remaining, before[0].penalty.map(|time| time.as_secs())), (Some(0), Some(780)));
        first.advance(0.2);
        assert_eq!((second.passes("user=a", 2).await, second.reset("user=a").await), (2, 900), "and it is forgiven");
    }

    async fn a_penalty_spends_no_other_limit_and_only_its_own_limit_begins_it(backend) {
        let rig = backend
            .start(&format!(
                "[{{key: user, rate_limit: {{{GROWING}}}}}, {{key: site, rate_limit: {{unit: day, requests_per_unit: 3}}}},
                  {{key: trial, shadow_mode: true, rate_limit: {{{GROWING}}}}}]"
            ))
            .await;
        assert_eq!(rig.passes("site=s; user=a", 3).await, 2);
        rig.advance(60.0);
        assert_eq!((rig.passes("site=s; user=a", 3).await, rig.used("site=s").await), (0, vec![2]));
        assert_eq!((rig.passes("site=s; user=b", 3).await, rig.passes("user=b", 1).await), (1, 1));
        assert_eq!(rig.passes("trial=a", 5).await, 5);
    }

    async fn usage_begins_no_penalty_and_is_recorded_during_one(backend) {
        let rig = backend.limit("unit: hour, requests_per_unit: 10, penalty: {for: 2h}").await;
        for user in ["user=a", "user=b"] {
            assert_eq!(rig.passes(&format!("{user} cost=0"), 2).await, 2);
            rig.ask(&format!("{user} cost=50")).await;
        }
        assert_eq!(rig.reset("user=b cost=0").await, 7_200);
        rig.ask("user=b cost=5").await;
        eventually("the usage", async || rig.used("user=b").await == [55]).await;
        rig.advance(3_600.0);
        assert_eq!([rig.allows("user=a").await, rig.allows("user=b").await], [true, false]);
    }
}
