//! Overrides, credits and blocks.

use jiff::SignedDuration;
use sluicegate::limiter::{AdjustError, Adjustment, Id, Size, Target};

use super::rig::{ALGORITHMS, Rig, call, user_rule};
use crate::support::eventually;

const PLAN: &str = "[{key: user, rate_limits: [
    {name: burst, unit: minute, requests_per_unit: 100}, {name: monthly, unit: month, requests_per_unit: 3}]}]";

impl Rig {
    async fn make(&self, new: Adjustment, seconds: i64) -> Id {
        let until = Some(self.limiter.time() + SignedDuration::from_secs(seconds));
        self.limiter.adjust(Adjustment { until, ..new }).await.unwrap().0
    }

    pub async fn set_override(&self, descriptor: &str, name: Option<&str>, size: Size, seconds: i64) -> Id {
        let target = Target { domain: "test", descriptor: &descriptor.parse().unwrap(), name };
        self.make(self.limiter.new_override(target, size).await.unwrap(), seconds).await
    }

    pub async fn credit(&self, descriptor: &str, name: Option<&str>, amount: u64) -> Result<Id, AdjustError> {
        let target = Target { domain: "test", descriptor: &descriptor.parse().unwrap(), name };
        Ok(self.limiter.adjust(self.limiter.new_credit(target, amount).await?).await?.0)
    }

    async fn block(&self, descriptor: &str, seconds: i64) -> Id {
        self.make(self.limiter.new_block("test", &descriptor.parse().unwrap()), seconds).await
    }

    fn adjustments(&self) -> Vec<Adjustment> {
        self.limiter.adjustments(0).flatten().map(|(_, adjustment)| adjustment).collect()
    }
}

cases! {
    async fn an_override_keeps_what_was_used_and_ends_on_time(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.apart(algorithm).usual(algorithm).await;
            assert_eq!(rig.passes("user=a", 5).await, 3, "{algorithm}");
            rig.set_override("user=a", None, Size::Times(5.0), 10).await;
            assert_eq!([rig.passes("user=a", 7).await, rig.passes("user=b", 7).await], [7, 3], "{algorithm}");
            assert_eq!(rig.used("user=a").await, [10], "{algorithm}");
            rig.advance(9.999);
            assert!(rig.allows("user=a").await, "{algorithm}");
            rig.advance(0.001);
            assert!(!rig.allows("user=a").await && rig.adjustments().is_empty(), "{algorithm}");
        }
    }

    async fn an_override_changes_the_named_limit_and_follows_a_reload(backend) {
        let rig = backend.start(PLAN).await;
        let (size, descriptor) = (Size::To(1), &"user=a".parse().unwrap());
        for name in [None, Some("weekly")] {
            let error = rig.limiter.new_override(Target { domain: "test", descriptor, name }, size).await.unwrap_err();
            assert!(error.to_string().contains(r#""burst", "monthly""#), "{error}");
        }
        rig.set_override("user=a", Some("monthly"), Size::To(0), 60).await;
        assert!(!rig.allows("user=a").await);
        let id = rig.set_override("user=a", Some("month"), Size::Times(2.0), 60).await;
        assert_eq!((rig.statuses("user=a").await, rig.adjustments().len()), ("5".into(), 1));
        rig.reload(&PLAN.replace(": 3}", ": 10}"));
        assert_eq!(rig.statuses("user=a").await, "18");
        assert!(rig.limiter.end_adjustment(id).await.unwrap().is_some());
        assert_eq!(rig.statuses("user=a").await, "7");
        assert!(rig.limiter.end_adjustment(id).await.unwrap().is_none());
    }

    async fn a_buckets_burst_changes_in_proportion(backend) {
        let rig = backend.limit("algorithm: token_bucket, unit: hour, requests_per_unit: 10, burst: 4").await;
        rig.set_override("user=a", None, Size::To(30), 60).await;
        assert_eq!(rig.passes("user=a", 20).await, 12);
        assert!(rig.credit("user=a", None, 5).await.unwrap_err().to_string().contains("no window"));
    }

    async fn an_override_wins_over_one_in_the_call(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.apart(algorithm).usual(algorithm).await;
            rig.set_override("user=a", None, Size::Times(2.0), 60).await;
            assert_eq!(rig.statuses("user=a limit=50/hour; user=b limit=50/hour").await, "5 49", "{algorithm}");
            assert_eq!(rig.statuses("user=a limit=50/day").await, "4", "{algorithm}");
        }
        let rig = backend.start(PLAN).await;
        rig.set_override("user=a", Some("monthly"), Size::To(50), 60).await;
        assert_eq!(rig.passes("user=a limit=7/minute", 9).await, 7, "the other limit is still the call's");
    }

    async fn credits_add_up_beyond_the_limit_and_end_with_the_window(backend) {
        let rig = backend.start(PLAN).await;
        assert_eq!(rig.passes("user=a", 5).await, 3);
        for amount in [10, 20] {
            rig.credit("user=a", Some("monthly"), amount).await.unwrap();
        }
        rig.set_override("user=a", Some("monthly"), Size::Times(2.0), 60).await;
        assert_eq!((rig.passes("user=a", 40).await, rig.used("user=a").await), (33, vec![36, 36]));
        rig.set_time("2027-03-01T00:00:00Z");
        assert_eq!(rig.passes("user=a", 5).await, 3);
    }

    async fn a_spent_credit_does_not_weigh_on_the_next_sliding_window(backend) {
        let rig = backend.usual("sliding_window").await;
        rig.credit("user=a", None, 100).await.unwrap();
        assert_eq!(rig.passes("user=a", 110).await, 103);
        rig.advance(3_600.0 + 2_400.0);
        assert_eq!(rig.passes("user=a", 9).await, 2, "as if 3 had been used");
    }

    async fn a_block_refuses_any_descriptor_with_its_entries_until_it_ends(backend) {
        let rules = "[{key: user, shadow_mode: true, rate_limit: {unit: hour, requests_per_unit: 9}},
            {key: site, rate_limit: {unit: hour, requests_per_unit: 9}}, {key: staff, exempt: true}]";
        let rig = backend.start(rules).await;
        rig.block("user=a", 90).await;
        rig.block("path=/x,user=b", 30).await;
        for text in ["user=a", "site=s; user=a", "staff=1; user=a", "c=d,user=a", "user=z,user=a", "user=b,e=f,path=/x"] {
            assert!(!rig.allows(text).await, "{text}");
        }
        for text in ["user=b", "user=b; path=/x", "user=aa", "other=a"] {
            assert!(rig.allows(text).await, "{text}");
        }
        assert_eq!(rig.statuses("user=a; staff=1").await, "over unlimited");
        assert_eq!([rig.used("site=s").await, rig.used("user=a").await], [[0], [0]]);
        let mut elsewhere = call("user=a");
        elsewhere.domain = "other".into();
        assert!(!rig.check(&elsewhere).await.refused);

        rig.advance(10.0);
        assert_eq!([rig.reset("user=a,path=/x,user=b").await, rig.reset("path=/x,user=b").await], [80, 20]);
        rig.advance(80.0);
        assert!(rig.allows("user=a").await);
    }

    async fn a_block_may_name_a_network_or_a_secrets_fingerprint(backend) {
        let rig = backend.usual("fixed_window").await;
        let long = format!("user={}", "x".repeat(200));
        for block in ["ip=192.0.2.9/24", "ip=2001:db8::/32", "ip=198.51.100.1", "api_key=hush", "user=sha256:9f86d081884c7d65", &long] {
            rig.block(block, 60).await;
        }
        for text in ["ip=192.0.2.200", "ip=::ffff:192.0.2.1", "ip=[2001:db8::7]:80", "ip=198.51.100.1:9", "api_key=hush", "user=test", &long] {
            assert!(!rig.allows(text).await, "{text}");
        }
        for text in ["ip=192.0.3.1", "ip=2001:db9::", "ip=198.51.100.2", "ip=x", "api_key=hush2", "user=a"] {
            assert!(rig.allows(text).await, "{text}");
        }
        assert!(rig.adjustments().iter().all(|it| !it.descriptor.contains("hush") && it.descriptor.len() < 60));
        let id = |text: &str| rig.limiter.new_block("test", &text.parse().unwrap()).id();
        assert!(rig.limiter.end_adjustment(id("user=test").unwrap()).await.unwrap().is_some());
        assert!(rig.allows("user=test").await);
        assert!(id("ip=10.0.0.0/33").unwrap_err().contains("not a network"));
    }

    async fn usage_from_before_a_block_is_still_recorded(backend) {
        let rig = backend.usual("fixed_window").await;
        assert!(rig.allows("tokens=a cost=0").await);
        rig.block("tokens=a", 60).await;
        assert!(!rig.allows("tokens=a cost=70").await && !rig.allows("tokens=a cost=5").await);
        eventually("the usage", async || rig.used("tokens=a").await == [70]).await;
    }

    async fn places_can_be_overridden_and_a_blocked_callers_ticket_still_frees_what_it_holds(backend) {
        let rig = backend.start("[{key: user, rate_limits: [{algorithm: in_flight, max: 1},
            {unit: hour, requests_per_unit: 100, reserve: 30, penalty: {for: 1h}}]}]").await;
        rig.set_override("user=a", Some("in_flight"), Size::To(2), 60).await;
        let tickets = [rig.open("user=a").await, rig.open("user=a").await];
        assert!(!rig.allows("user=a").await);
        rig.block("user=a", 60).await;
        rig.close(&tickets[0], "user=a").await;
        assert!(rig.ask("user=a").await.ticket.is_none());
        rig.close(&tickets[1], "user=a cost=7").await;
        assert_eq!((rig.held("user=a").await, rig.used("user=a").await), (vec![0, 0], vec![0, 7]));
    }

    async fn a_block_holds_while_calls_are_shed(backend) {
        let rig = backend.usual("fixed_window").await;
        rig.block("user=a", 60).await;
        let answer = rig.limiter.check_overloaded(&call("site=all; user=a")).unwrap();
        assert!(answer.refused && answer.statuses[1].reading.as_ref().unwrap().reset_seconds() == 60);
    }

    async fn replicas_that_change_one_credit_at_once_lose_nothing(backend) {
        let rules = user_rule("unit: day, requests_per_unit: 1");
        let first = backend.start(&rules).await;
        let second = first.peer(&backend, &rules).await;
        let credits = [&first, &second].map(async |rig| {
            for _ in 0..20 {
                rig.credit("user=a", None, 1).await.unwrap();
            }
        });
        futures_util::future::join_all(credits).await;
        let later = first.peer(&backend, &rules).await;
        later.limiter.follow_adjustments().await;
        assert_eq!(later.passes("user=a", 50).await, 41);
    }

    async fn adjustments_move_to_another_store_and_the_later_one_stays(backend) {
        let from = backend.start(PLAN).await;

        let to = backend.apart("other").start(PLAN).await;
        from.set_override("user=a", Some("monthly"), Size::To(5), 60).await;
        from.credit("user=a", Some("monthly"), 2).await.unwrap();
        from.block("user=b", 60).await;
        from.advance(1.0);
        to.block("user=b", 9).await;
        for added in [2, 0] {
            assert_eq!(to.limiter.put_adjustments(from.adjustments()).await.unwrap(), added);
        }
        assert_eq!((to.passes("user=a", 9).await, to.reset("user=b").await), (7, 9));
    }
}
