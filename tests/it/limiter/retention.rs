//! `retain`: the counts of ended windows.

use sluicegate::{
    limiter::{Ended, Filter},
    store::{self, Action, Counter, Cursor, Op, Store},
};

use super::rig::{Rig, user_rule};

const DAY: f64 = 86_400.0;
const DAILY: &str = "requests_per_unit: 10, unit: day, retain: 45d";

fn on(day: &str) -> Ended {
    Ended::On(day.parse().unwrap())
}

/// Each record as `descriptor used`.
async fn records(rig: &Rig, ended: Ended) -> Vec<String> {
    let (mut lines, mut cursor) = (Vec::new(), Some(Cursor::default()));
    while let Some(at) = cursor {
        let page = rig.limiter.list_ended(&Filter::default(), ended, at, 1_000).await.unwrap();
        lines.extend(page.counters.iter().map(|it| format!("{} {}", it.descriptor, it.used.unwrap())));
        cursor = page.next;
    }
    lines.sort();
    lines
}

async fn used(rig: &Rig, descriptor: &str, ended: Ended) -> Vec<u64> {
    let records = rig.limiter.ended(&"test".into(), &descriptor.parse().unwrap(), ended).await.unwrap();
    records.iter().map(|record| record.used.unwrap()).collect()
}

cases! {
    async fn each_ended_window_keeps_what_it_used(backend) {
        for shared in [false, true] {
            let backend = backend.apart(&shared.to_string()).with(|options| options.share_reference_counters = shared);
            let rig = backend.limit(DAILY).await;
            assert_eq!((rig.passes("user=a", 12).await, rig.passes("user=b", 3).await), (10, 3));
            assert!(records(&rig, on("2027-02-01")).await.is_empty(), "it has not ended");
            rig.advance(DAY);
            assert_eq!(rig.passes("user=a", 4).await, 4);
            assert_eq!(records(&rig, Ended::Previous).await, ["user=a 10", "user=b 3"]);
            rig.advance(DAY);
            assert_eq!(records(&rig, Ended::Previous).await, ["user=a 4"]);
            assert_eq!((used(&rig, "user=a", Ended::Previous).await, used(&rig, "user=b", Ended::Previous).await), (vec![4], vec![0]));
            rig.advance(40.0 * DAY);
            assert!(records(&rig, Ended::Previous).await.is_empty());
            assert_eq!(records(&rig, on("2027-02-01")).await, ["user=a 10", "user=b 3"]);
            assert_eq!(used(&rig, "user=a", on("2027-02-02")).await, [4]);
        }
    }

    async fn a_record_has_the_counters_last_count(backend) {
        let rules = |retain| format!(
            "[{{key: user, rate_limit: {{requests_per_unit: 100, unit: month, time_zone: Asia/Tokyo{retain}}}}}, \
              {{key: site, rate_limit: {{requests_per_unit: 1, unit: hour}}}}]"
        );
        let rig = backend.start(&rules("")).await;
        assert_eq!(rig.passes("user=a", 20).await, 20);
        rig.reload(&rules(", retain: 45d"));
        assert_eq!(rig.passes("user=a; site=x", 5).await, 1);
        assert!(rig.allows("user=a cost=7; user=a").await);
        rig.ask("user=a refund=4").await;
        assert!(rig.allows("user=b cost=0").await && !rig.allows("user=b cost=150").await);
        assert!(rig.allows("user=c limit=500/month").await);
        assert_eq!((rig.used("user=a").await, rig.used("user=b").await), (vec![25], vec![150]));

        rig.set_time("2027-02-28T15:00:00Z");
        assert_eq!(records(&rig, Ended::Previous).await, ["user=a 25", "user=b 150", "user=c 1"]);
        assert_eq!(used(&rig, "user=a", on("2027-02-28")).await, [25]);
        assert!(used(&rig, "user=a", on("2027-03-01")).await.is_empty());
    }

    async fn the_previous_window_is_each_callers_own(backend) {
        let limit = "requests_per_unit: 9, unit: month, window_from: since, retain: 90d";
        let rig = backend.start(&format!("[{{key: user, descriptors: [{{key: since, rate_limit: {{{limit}}}}}]}}]")).await;
        for (time, calls) in [("2027-02-10T00:00Z", 1), ("2027-03-10T00:00Z", 2)] {
            rig.set_time(time);
            rig.passes("user=a,since=2026-01-31; user=b,since=2026-01-15", calls).await;
        }
        rig.set_time("2027-03-30T00:00Z");
        assert_eq!(records(&rig, Ended::Previous).await, ["user=a,since= 1", "user=b,since= 2"]);
        assert_eq!(used(&rig, "user=a,since=2026-01-31", Ended::Previous).await, [1]);
        rig.set_time("2027-03-31T00:00Z");
        assert_eq!(records(&rig, Ended::Previous).await, ["user=a,since= 2", "user=b,since= 2"]);
    }

    async fn a_late_write_counts_in_its_own_window(backend) {
        let rig = backend.start(&user_rule(DAILY)).await;
        assert_eq!(rig.passes("user=a", 3).await, 3);
        let state = rig.limiter.counters(&"test".into(), &"user=a".parse().unwrap()).await.unwrap().remove(0);
        let counter = Counter::new(state.key.into(), state.limit.unwrap());
        let receipt = counter.receipt_at(rig.clock.now());
        rig.advance(DAY);
        assert_eq!(rig.passes("user=a", 1).await, 1);

        // Only Redis is ever written late, and only it can be reached from a second store.
        let (is_shared, store) = (backend.config.redis.is_some(), Store::start(&store::Global::new(backend.config).into()));
        store.settled().await;
        for action in [Action::Record { cost: 5, receipt }, Action::Record { cost: 20, receipt }, Action::Undo { cost: 1, receipt }] {
            store.run_all(&[Op::new(counter.clone(), action)]).await[0].as_ref().unwrap();
        }
        let record = Counter::new(counter.records().unwrap().key_at(receipt - 1), counter.limit.clone());
        let read = store.run_all(&[Op::new(record, Action::Read)]).await.remove(0).unwrap();
        assert_eq!(read.numbers(), [receipt, if is_shared { 27 } else { 24 }, 0]);
        assert_eq!(rig.used("user=a").await, [1]);
    }
}
