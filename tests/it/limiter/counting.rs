//! Which counter a descriptor reaches, and what it admits.

use futures_util::future::join_all;
use sluicegate::limiter::{Caller, Error};

use super::rig::{ALGORITHMS, call, user_rule};

cases! {
    async fn parallel_calls_admit_exactly_the_limit(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.limit(&format!("algorithm: {algorithm}, requests_per_unit: 100, unit: hour")).await;
            let passed = join_all((0..5_000).map(|_| rig.allows("user=a"))).await;
            assert_eq!(passed.into_iter().filter(|passed| *passed).count(), 100, "{algorithm}");
        }
    }

    async fn a_changed_limit_keeps_what_was_used(backend) {
        for algorithm in ALGORITHMS {
            let rule = |rate| user_rule(&format!("algorithm: {algorithm}, requests_per_unit: {rate}, unit: hour"));
            let rig = backend.start(&rule(3)).await;
            assert_eq!(rig.passes("user=a", 30).await, 3);
            rig.reload(&rule(8));
            assert_eq!(rig.passes("user=a", 6).await, 5, "{algorithm}");

            rig.reload(&rule(50));
            assert_eq!(rig.passes("user=b", 20).await, 20);
            rig.reload(&rule(5));
            let answer = rig.ask("user=b").await;
            assert!(answer.refused, "{algorithm}");
            assert_eq!(answer.statuses[0].reading.as_ref().unwrap().remaining, 0);
        }
    }

    async fn a_key_is_not_a_key_and_a_value_joined(backend) {
        let rig = backend.start("[{key: plan_free, rate_limit: {requests_per_unit: 0, unit: hour}}]").await;
        assert_eq!(rig.statuses("plan=free; ; plan_free=").await, "none none over");
    }

    async fn separators_in_values_do_not_join_counters(backend) {
        let rig = backend
            .start("[{key: a, descriptors: [{key: b, rate_limit: {requests_per_unit: 1, unit: hour}}]}]")
            .await;
        for (before, after) in [("_", "_"), (":", ":"), ("=", "="), ("{", "}"), ("%2C", "="), ("%252C", "=")] {
            let joint = format!("{before}b{after}");
            assert!(rig.allows(&format!("a=x{joint}y,b=z")).await, "{joint}");
            assert!(rig.allows(&format!("a=x,b=y{joint}z")).await, "{joint}");
            assert!(!rig.allows(&format!("a=x,b=y{joint}z")).await, "{joint}");
        }
    }

    async fn any_bytes_are_a_value(backend) {
        let rig = backend.usual("fixed_window").await;
        let long = "x".repeat(100_000);
        for value in ["%FF%FE", "%FF%FD", "", "%00", "%0D%0A", &format!("{long}1"), &format!("{long}2")] {
            assert_eq!(rig.passes(&format!("user={value}"), 4).await, 3, "{value:.20}");
        }
    }

    async fn overrides_count_by_their_window(backend) {
        let rig = backend.usual("fixed_window").await;
        let both = "user=a limit=4/second; user=a limit=100/minute";
        assert_eq!(rig.statuses(both).await, "3 99");
        assert_eq!(rig.statuses(both).await, "2 98");

        assert_eq!(rig.passes("user=b limit=2/hour", 3).await, 2);
        assert_eq!(rig.statuses("user=b limit=50/hour").await, "47");
        assert_eq!(rig.statuses("unknown=x limit=2/hour").await, "1");
        let elsewhere = sluicegate::call::Call { domain: "other".into(), ..call("user=a limit=0/hour") };
        assert!(!rig.check(&elsewhere).await.refused);
    }

    async fn an_override_keeps_its_rules_algorithm_but_not_its_burst(backend) {
        let rig = backend.limit("algorithm: token_bucket, requests_per_unit: 1, burst: 50, unit: hour").await;
        assert_eq!(rig.passes("user=a limit=6/minute", 10).await, 6);
        rig.advance(10.0);
        assert_eq!(rig.passes("user=a limit=6/minute", 10).await, 1);
    }

    async fn huge_limits_and_costs_do_not_wrap(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.apart(algorithm).limit(&format!("algorithm: {algorithm}, requests_per_unit: 20000000000, unit: day")).await;
            assert_eq!(rig.statuses("user=a cost=19999999999").await, "1", "{algorithm}");
            assert_eq!(rig.passes("user=a", 3).await, 1, "{algorithm}");
            assert!(rig.allows("user=b cost=0").await);
            assert_eq!(rig.passes(&format!("user=b cost={}", u64::MAX), 3).await, 0, "{algorithm}");
            assert!(!rig.allows("user=b").await, "{algorithm}");
            assert_eq!(rig.statuses(&format!("user=b refund={}", u64::MAX)).await, "20000000000", "{algorithm}");
        }
    }

    async fn calendar_windows_end_where_their_reset_points(backend) {
        let cases = [
            ("unit: month", "2027-02-28T12:00Z", "2027-03-01T00:00Z"),
            ("unit: week", "2027-02-07T12:00Z", "2027-02-08T00:00Z"),
            ("unit: year", "2027-12-31T12:00Z", "2028-01-01T00:00Z"),
            ("unit: day, time_zone: Asia/Shanghai", "2027-02-01T04:00Z", "2027-02-01T16:00Z"),
        ];
        for (window, noon, midnight) in cases {
            let rig = backend.limit(&format!("requests_per_unit: 2, {window}")).await;
            rig.set_time(noon);
            assert_eq!(rig.passes("user=a", 3).await, 2, "{window}");
            assert_eq!(rig.reset("user=a").await, 12 * 3_600, "{window}");
            rig.set_time(midnight);
            rig.advance(-1e-6);
            assert!(!rig.allows("user=a").await, "{window}");
            rig.set_time(midnight);
            assert_eq!(rig.passes("user=a", 3).await, 2, "{window}");
        }
    }

    async fn a_clock_that_steps_back_grants_nothing(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.usual(algorithm).await;
            rig.advance(10.0);
            assert_eq!(rig.passes("user=a", 2).await, 2);
            rig.advance(-7_200.0);
            assert_eq!(rig.passes("user=a", 5).await, 1, "{algorithm}");
            rig.advance(7_200.0);
            assert_eq!(rig.passes("user=a", 5).await, 0, "{algorithm}");
        }
    }

    async fn several_limits_must_all_pass_and_the_tightest_shows(backend) {
        let limits = "[{requests_per_unit: 2, unit: minute, unit_multiplier: 10}, {requests_per_unit: 3, unit: day}]";
        let rig = backend.start(&format!("[{{key: user, rate_limits: {limits}}}]")).await;
        assert_eq!(rig.statuses("user=a").await, "1");
        assert_eq!(rig.passes("user=a", 5).await, 1);
        assert_eq!(rig.reset("user=a").await, 600);
        rig.advance(600.0);
        assert_eq!(rig.passes("user=a", 5).await, 1);
        assert_eq!(rig.reset("user=a cost=2").await, 14 * 3_600 - 600);
    }

    async fn patterns_and_networks_share_a_counter_only_when_asked(backend) {
        let limit = "rate_limit: {requests_per_unit: 2, unit: hour}";
        let rig = backend
            .start(&format!(
                "[{{key: each, value: 'a*', {limit}}}, {{key: ip, ipv6_prefix: 64, {limit}}}, \
                 {{key: all, value: 'a*', share_threshold: true, descriptors: [{{key: user, {limit}}}]}}]"
            ))
            .await;
        assert_eq!(rig.statuses("each=a1; each=a2").await, "1 1");
        assert_eq!(rig.statuses("all=a1,user=x; all=a2,user=x; all=a2,user=y").await, "1 0 1");
        assert_eq!(rig.statuses("ip=2001:db8::1; ip=2001:db8::2; ip=2001:db8::/64").await, "1 0 1");
    }

    async fn the_largest_call_is_all_or_nothing_and_a_larger_one_charges_nothing(backend) {
        let rig = backend.usual("fixed_window").await;
        let users = |count| (0..count).map(|i| format!("user={i}")).collect::<Vec<_>>().join(";");
        let error = rig.limiter.check(&call(&users(1_025)), Caller::default()).await.unwrap_err();
        assert!(matches!(error, Error::TooManyDescriptors(1_025)));
        assert_eq!(rig.passes("user=1000", 2).await, 2);
        assert_eq!(rig.passes(&users(1_024), 3).await, 1);
        assert_eq!(rig.statuses("user=0; user=1023").await, "1 1");
    }
}
