//! Reading, listing and resetting counters.

use sluicegate::{
    limiter::{CounterState, Filter},
    store::Cursor,
};

use super::rig::{ALGORITHMS, Rig};

/// Each counter as `descriptor used/limit`, read a few keys at a time.
async fn list(rig: &Rig) -> Vec<String> {
    let (mut lines, mut cursor) = (Vec::new(), Some(Cursor::default()));
    while let Some(at) = cursor {
        let page = rig.limiter.list(&Filter::new(Some("test"), ""), at, 20).await.unwrap();
        lines.extend(page.counters.iter().map(line));
        cursor = page.next;
    }
    lines.sort();
    lines.dedup();
    lines
}

fn line(counter: &CounterState) -> String {
    let limit = counter.limit.as_ref().map_or("?".into(), |limit| limit.rate.to_string());
    format!("{} {}/{limit}", counter.descriptor, counter.used.unwrap())
}

cases! {
    async fn reading_spends_nothing_and_a_reset_admits_at_once(backend) {
        for algorithm in ALGORITHMS {
            let rig = backend.usual(algorithm).await;
            let (domain, user) = ("test".into(), "user=a".parse().unwrap());
            assert_eq!(rig.passes("user=a", 2).await, 2);
            for _ in 0..3 {
                assert_eq!(line(&rig.limiter.counters(&domain, &user).await.unwrap()[0]), "user=a 2/3", "{algorithm}");
            }
            assert_eq!(rig.passes("user=a", 3).await, 1);
            assert_eq!(line(&rig.limiter.reset(&domain, &user).await.unwrap()[0]), "user=a 3/3", "{algorithm}");
            assert_eq!(rig.passes("user=a", 4).await, 3, "{algorithm}");
        }
    }

    async fn a_list_has_every_kind_of_counter(backend) {
        let limit = |rate, unit| format!("rate_limit: {{requests_per_unit: {rate}, unit: {unit}}}");
        let rules = format!(
            "[{{key: user, {}}}, {{key: ip, ipv4_prefix: 24, {}}}, {{key: path, regex: 'a+', share_threshold: true, {}}}, \
             {{key: org, descriptors: [{{key: team, {}}}]}}]",
            limit(3, "hour"), limit(4, "hour"), limit(5, "hour"), limit(6, "day"),
        );
        let rig = backend.with(|options| options.share_reference_counters = true).start(&rules).await;
        let long = "x".repeat(200);
        assert!(rig.allows(&format!("user=a%2C; user={long}; ip=10.0.0.7; path=aa; org=a_b,team=c; x=1 limit=9/hour")).await);
        let mut lines = list(&rig).await;
        let hashed = lines.remove(3);
        assert!(hashed.starts_with("user=#") && hashed.ends_with(" 1/3"), "{hashed}");
        assert_eq!(lines, ["ip=10.0.0.0 1/4", "org=a_b,team=c 1/6", "path=a+ 1/5", "user=a%2C 1/3", "x=1 1/?"]);

        let network = rig.limiter.counters(&"test".into(), &"ip=10.0.0.9".parse().unwrap()).await.unwrap().remove(0);
        assert_eq!(line(&rig.limiter.reset_key(&network.key).await.unwrap().unwrap().before), "ip=10.0.0.0 1/4");
        assert_eq!(rig.statuses("ip=10.0.0.7").await, "3");

        for user in 0..300 {
            assert!(rig.allows(&format!("user={user}")).await);
        }
        assert_eq!(list(&rig).await.len(), 306);
    }
}
