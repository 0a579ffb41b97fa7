//! Exporting from one store and importing into another.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use sluicegate::{
    limiter::{Adjustment, Ended, PortableCounter, Size, Target},
    store::Cursor,
};

use super::rig::{ALGORITHMS, Backend, Rig};

struct Export(Vec<PortableCounter>, Vec<Adjustment>);

async fn export(rig: &Rig) -> Export {
    let (mut counters, mut next) = (Vec::new(), Some(Cursor::default()));
    while let Some(cursor) = next {
        let page;
        (page, next) = rig.limiter.export_counters(cursor).await.unwrap();
        counters.extend(page);
    }
    Export(counters, (0..).map_while(|segment| rig.limiter.export_adjustments(segment).unwrap()).flatten().collect())
}

async fn import(rig: &Rig, Export(counters, adjustments): &Export) -> (usize, usize) {
    rig.limiter.import(counters, adjustments.clone()).await.unwrap()
}

/// Two sets of counters in the same store, on the same clock.
fn two(backend: &Backend, name: &str) -> (Backend, Backend) {
    let mut to = backend.apart(&format!("-to-{name}:"));
    to.config.hash_tags = 5;
    (backend.apart(&format!("-from-{name}:")), to)
}

async fn set_override(rig: &Rig, descriptor: &str, to: u64) {
    let target = Target { domain: "test", descriptor: &descriptor.parse().unwrap(), name: None };
    rig.limiter.adjust(rig.limiter.new_override(target, Size::To(to)).await.unwrap()).await.unwrap();
}

cases! {
    async fn an_import_leaves_the_higher_count_and_a_second_one_changes_nothing(backend) {
        let mut random = StdRng::seed_from_u64(17);
        for algorithm in ALGORITHMS {
            let (from, to) = two(&backend, algorithm);
            let (from, to) = (from.usual(algorithm).await, to.usual(algorithm).await);
            let users: Vec<_> = (0..30).map(|user| format!("tokens={user}")).collect();
            for _ in 0..4 {
                from.advance(1_100.0);
                for _ in 0..30 {
                    let (user, cost) = (&users[random.random_range(0..30)], random.random_range(1..600));
                    [&from, &to][random.random_range(0..2)].ask(&format!("{user} cost={cost}")).await;
                }
            }
            let mut before = Vec::new();
            for user in &users {
                before.push((from.used(user).await[0], to.used(user).await[0]));
            }
            let file = export(&from).await;
            assert!(import(&to, &file).await.0 > 0, "{algorithm}");
            assert_eq!(import(&to, &file).await, (0, 0), "{algorithm}");
            for (user, (theirs, ours)) in users.iter().zip(before) {
                // A sliding window takes the higher count of each of its two windows.
                let most = if algorithm == "sliding_window" { theirs + ours } else { theirs.max(ours) };
                let used = to.used(user).await[0];
                assert!((theirs.max(ours)..=most).contains(&used), "{algorithm}: {theirs} and {ours} gave {used}");
            }
        }
    }

    async fn every_kind_of_counter_moves_between_formats(backend) {
        let limit = |unit| format!("rate_limit: {{requests_per_unit: 10, unit: {unit}}}");
        let rules = format!(
            "[{{key: user, {}}}, {{key: ip, ipv4_prefix: 24, {}}}, {{key: file, value: 'a*', share_threshold: true, {}}}, \
              {{key: path, regex: 'a+', share_threshold: true, {}}}, {{key: org, {}}}, {{key: bucket, {}}}]",
            limit("month"), limit("day"), limit("week"), limit("hour"), limit("day, retain: 9d"),
            limit("day, algorithm: token_bucket"),
        );
        let long = format!("user={}", "x".repeat(200));
        let calls = ["user=a:%25%2C%FF", "ip=10.0.0.7", "file=ab", "path=aa", "org=a_b", "x=1 limit=10/hour", "bucket=a limit=20/day"];
        for shared in [(false, false), (false, true), (true, false), (true, true)] {
            let (from, to) = two(&backend, &format!("{shared:?}"));
            let from = from.with(|options| options.share_reference_counters = shared.0).start(&rules).await;
            let to = to.with(|options| options.share_reference_counters = shared.1).start(&rules).await;
            assert_eq!(from.passes("org=a_b", 7).await, 7);
            from.advance(86_400.0);
            set_override(&from, "user=b%25", 50).await;
            // The reference's key has a long value whole, so its hash cannot lead there.
            let calls = calls.iter().copied().chain((shared != (false, true)).then_some(&*long));
            for call in calls.clone() {
                assert_eq!(from.passes(call, 3).await, 3);
            }
            let file = export(&from).await;
            assert_eq!(import(&to, &file).await.1, 1);
            assert_eq!(import(&to, &file).await, (0, 0));
            for call in calls {
                assert_eq!(to.statuses(call).await, if call.starts_with("bucket") { "16" } else { "6" }, "{call} {shared:?}");
            }
            assert_eq!(to.statuses("user=b%25").await, "49", "{shared:?}");
            let record = to.limiter.ended(&"test".into(), &"org=a_b".parse().unwrap(), Ended::Previous).await.unwrap();
            assert_eq!(record[0].used, Some(7), "{shared:?}");
        }
    }

    async fn places_stay_behind_and_a_reservation_stays_charged(backend) {
        let rules = "[{key: job, rate_limit: {algorithm: in_flight, max: 1}}, \
                      {key: tokens, rate_limit: {requests_per_unit: 100, unit: day, reserve: 30}}]";
        let (from, to) = two(&backend, "");
        let (from, to) = (from.start(rules).await, to.start(rules).await);
        assert_eq!(from.passes("job=a; tokens=a", 2).await, 1);
        assert_eq!(import(&to, &export(&from).await).await, (1, 0));
        assert_eq!(to.statuses("job=a; tokens=a").await, "0 40");
    }

    async fn of_two_penalties_or_notices_the_later_stays(backend) {
        let rig = backend.usual("fixed_window").await;
        let now = rig.clock.now();
        let made_at = |later: u64| {
            let (ends, forgotten) = (now + 60_000_000 + later, now + 900_000_000 + later);
            let keys = [("notified-80%-3-1801479600", [now + later, 1, 0]), ("penalty", [ends, 60_000_000, forgotten])];
            let name = |ending| format!("test:user=a:f1h:{ending}");
            Export(keys.map(|(ending, numbers)| PortableCounter { name: name(ending), numbers, expires: forgotten }).into(), vec![])
        };
        for (later, changed) in [(5, 2), (5, 0), (1, 0), (9, 2)] {
            assert_eq!(import(&rig, &made_at(later)).await.0, changed);
        }
        let held = |Export(keys, _)| BTreeMap::from_iter(keys.into_iter().map(|key| (key.name, key.numbers)));
        assert_eq!(held(export(&rig).await), held(made_at(9)));
    }

    async fn a_rule_becomes_sensitive_and_keeps_its_counts(backend) {
        let rules = |sensitive| format!(
            "[{{key: badge, sensitive: {sensitive}, rate_limit: {{requests_per_unit: 10, unit: day, retain: 9d}}, \
               descriptors: [{{key: path, regex: 'a+', share_threshold: true, \
                               rate_limit: {{requests_per_unit: 1, unit: minute, burst: 10, algorithm: token_bucket}}}}]}}]"
        );
        let rig = backend.start(&rules(false)).await;
        let long = format!("badge={}", "hush".repeat(50));
        let calls = ["badge=hush1", "badge=hush1,path=aa", &long];
        assert_eq!(rig.passes(&calls.join(";"), 9).await, 9);
        set_override(&rig, "badge=hush2", 50).await;
        rig.limiter.adjust(rig.limiter.new_block("test", &"badge=hush3".parse().unwrap())).await.unwrap();
        rig.advance(180.0);

        rig.reload(&rules(true));
        assert!(rig.allows("badge=hush4").await);
        let file = export(&rig).await;
        let text = serde_json::to_string(&(&file.0, &file.1)).unwrap();
        assert!(!text.contains("hush") && file.1.len() == 2, "{text}");
        import(&rig, &file).await;
        assert_eq!(rig.statuses(&format!("{}; badge=hush2; badge=hush4", calls.join(";"))).await, "0 3 0 49 8");

        let elsewhere = two(&backend, "").1.start(&rules(true)).await;
        import(&elsewhere, &file).await;
        assert!(!elsewhere.allows("badge=hush3").await);
        elsewhere.advance(86_400.0);
        let record = elsewhere.limiter.ended(&"test".into(), &calls[0].parse().unwrap(), Ended::Previous).await.unwrap();
        assert_eq!(record[0].used, Some(9));
    }
}
