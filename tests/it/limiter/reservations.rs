//! Reservations, closing calls, `weight` and `count_by`.

use sluicegate::limiter::Ended;

use super::rig::{Backend, Rig};

async fn hourly(backend: &Backend, algorithm: &str) -> Rig {
    let fields = format!("algorithm: {algorithm}, requests_per_unit: 10000, unit: hour, reserve: 2000, timeout: 5m");
    backend.apart(algorithm).limit(&fields).await
}

/// What the first limit of `user=a` has spent, and what is held of it.
async fn state(rig: &Rig) -> (u64, u64) {
    (rig.used("user=a").await[0], rig.held("user=a").await[0])
}

cases! {
    async fn usage_takes_the_place_of_a_reservation(backend) {
        for algorithm in ["fixed_window", "sliding_window", "token_bucket"] {
            let rig = hourly(&backend, algorithm).await;
            let mut tickets = Vec::new();
            for text in ["user=a", "user=a cost=0", "user=a hits=1", "user=a cost=3000", "user=a hits=500"] {
                tickets.push(rig.open(text).await);
            }
            assert_eq!(state(&rig).await, (0, 9_500), "{algorithm}");
            assert_eq!(rig.passes("user=a", 2).await + rig.passes("user=a cost=501", 2).await, 0);
            assert_eq!(state(&rig).await, (0, 9_500), "a refused reservation leaves nothing");

            let closed = rig.close(&tickets[3], "user=a cost=1000").await;
            assert_eq!(closed.statuses[1].reading.as_ref().unwrap().remaining, 2_500);
            rig.close(&tickets[3], "user=a").await;
            assert_eq!(state(&rig).await, (1_000, 6_500), "{algorithm}");
            assert!(rig.allows("user=a").await);
            rig.close(&tickets[4], "user=a cost=4000").await;
            assert_eq!(state(&rig).await, (5_000, 8_000), "usage is recorded even if it does not fit");
        }
    }

    async fn a_reservation_goes_back_only_to_its_own_window(backend) {
        let limit = |unit| format!("{{requests_per_unit: 10000, unit: {unit}, reserve: 2000}}");
        let rig = backend.start(&format!("[{{key: user, rate_limits: [{}, {}]}}]", limit("minute"), limit("day"))).await;
        let early = rig.open("user=a").await;
        rig.advance(60.0);
        rig.open("user=a").await;
        assert_eq!(rig.held("user=a").await, [2_000, 4_000]);
        rig.close(&early, "user=a cost=700").await;
        assert_eq!([rig.used("user=a").await, rig.held("user=a").await], [[700, 700], [2_000, 2_000]]);
    }

    async fn a_reservation_stays_charged_after_its_timeout(backend) {
        let rig = hourly(&backend, "fixed_window").await;
        let (late, later) = (rig.open("user=a").await, rig.open("user=a").await);
        rig.advance(300.0);
        rig.close(&late, "").await;
        assert_eq!(state(&rig).await, (4_000, 0));
        rig.close(&later, "").await;
        assert_eq!(state(&rig).await, (4_000, 0));
    }

    async fn a_retained_window_has_the_usage_and_not_the_reservation(backend) {
        let limit = "requests_per_unit: 10000, unit: month, window_from: since, reserve: 2000, retain: 45d";
        let rig = backend.start(&format!("[{{key: user, descriptors: [{{key: since, rate_limit: {{{limit}}}}}]}}]")).await;
        let user = "user=a,since=2026-03-15";
        rig.close(&rig.open(user).await, &format!("{user} cost=300")).await;
        rig.close(&rig.open(user).await, "").await;
        rig.set_time("2027-02-16T00:00:00Z");
        let ended = rig.limiter.ended(&"test".into(), &user.parse().unwrap(), Ended::Previous).await.unwrap();
        assert_eq!(ended[0].used, Some(300));
    }

    async fn a_reset_forgets_the_open_reservations(backend) {
        let rig = hourly(&backend, "fixed_window").await;
        let ticket = rig.open("user=a").await;
        rig.limiter.reset(&"test".into(), &"user=a".parse().unwrap()).await.unwrap();
        rig.close("none", "user=a cost=3000").await;
        rig.close(&ticket, "").await;
        assert_eq!(state(&rig).await, (3_000, 0));
    }

    async fn only_stated_costs_count_in_a_closing_call(backend) {
        let rig = backend.usual("sliding_window").await;
        assert!(!rig.close("none", "user=a; site=all cost=0; tokens=a cost=400").await.refused);
        rig.close("none", "tokens=a hits=900").await;
        assert_eq!([rig.used("user=a").await, rig.used("site=all").await, rig.used("tokens=a").await], [[0], [0], [1_300]]);
        rig.close("none", "tokens=a refund=500").await;
        assert_eq!(rig.used("tokens=a").await, [800]);
    }

    async fn a_closing_calls_usage_answers_the_check_before_it(backend) {
        let rig = backend.usual("sliding_window").await;
        assert!(rig.allows("tokens=a cost=0").await);
        rig.close("none", "tokens=a cost=600").await;
        assert!(!rig.allows("tokens=a cost=600").await);
        assert_eq!(rig.used("tokens=a").await, [600], "the later cost was a price");
    }

    async fn a_quota_that_is_over_reserves_nothing(backend) {
        let quota = |key, rate| {
            format!("{{key: {key}, quota_mode: true, rate_limit: {{requests_per_unit: {rate}, unit: hour, reserve: 60}}}}")
        };
        let rig = backend.start(&format!("[{}, {}]", quota("user", 100), quota("spare", 1_000))).await;
        rig.open("user=a; spare=a").await;
        let second = rig.open("user=a; spare=a").await;
        rig.close(&second, "").await;
        assert_eq!((state(&rig).await, rig.held("spare=a").await), ((0, 60), vec![60]));
    }

    async fn a_weight_multiplies_costs_reservations_and_refunds(backend) {
        let limits = "[{requests_per_unit: 1000, unit: hour, weight: 15, reserve: 10}, {requests_per_unit: 99, unit: day, weight: 2}]";
        let rig = backend.start(&format!("[{{key: user, rate_limits: {limits}}}]")).await;
        let ticket = rig.open("user=a").await;
        assert_eq!([rig.used("user=a").await, rig.held("user=a").await], [[0, 2], [150, 0]]);
        rig.close(&ticket, "user=a cost=4").await;
        assert_eq!(rig.used("user=a").await, [60, 10]);
        rig.ask("user=a refund=1").await;
        assert_eq!(rig.used("user=a").await, [45, 8]);
        assert!(!rig.allows(&format!("user=a cost={}", u64::MAX)).await);
        assert_eq!(state(&rig).await, (45, 0));
    }

    async fn plans_share_what_was_used_and_each_has_its_own_limit(backend) {
        let plan = |name, rate| {
            let limits = format!("[{{requests_per_unit: {rate}, unit: hour, count_by: [api_key]}}, {{requests_per_unit: 50, unit: hour}}]");
            format!("{{key: plan, value: {name}, descriptors: [{{key: api_key, rate_limits: {limits}}}]}}")
        };
        let rig = backend.start(&format!("[{}, {}]", plan("free", 3), plan("pro", 10))).await;
        assert_eq!(rig.passes("plan=free,api_key=a", 5).await, 3);
        assert_eq!(rig.passes("plan=pro,api_key=a", 12).await, 7);
        assert_eq!([rig.used("plan=free,api_key=a").await, rig.used("plan=pro,api_key=a").await], [[10, 3], [10, 7]]);
        assert_eq!(rig.passes("plan=pro,api_key=a limit=12/hour", 5).await, 2);
        assert_eq!(rig.passes("plan=free,api_key=b", 5).await, 3);
    }
}
