//! Counters whose keys have only the hash of a value.

use sluicegate::{limiter::Filter, store::Cursor};

/// The SHA-256 of `test`.
const HASH: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";

fn rule(fields: &str, rate: u32) -> String {
    format!("{{key: member, sensitive: true, {fields} rate_limit: {{requests_per_unit: {rate}, unit: day}}}}")
}

cases! {
    async fn a_value_keeps_its_count_when_a_rule_names_it_by_its_hash(backend) {
        let rig = backend.with(|options| options.share_reference_counters = true).start(&format!("[{}]", rule("", 3))).await;
        assert_eq!([rig.passes("member=test", 5).await, rig.passes("member=other", 1).await], [3, 1]);
        rig.reload(&format!("[{}, {}]", rule("", 3), rule(&format!("value: 'sha256:{HASH}',"), 8)));
        assert_eq!(rig.passes("member=test", 4).await, 4);
        assert_eq!(rig.passes(&format!("member=sha256:{HASH}"), 5).await, 3);

        let (mut listed, mut next) = (Vec::new(), Some(Cursor::default()));
        while let Some(cursor) = next {
            let page = rig.limiter.list(&Filter::default(), cursor, 1_000).await.unwrap();
            listed.extend(page.counters.iter().map(|it| (it.used.unwrap(), it.remaining)));
            next = page.next;
        }
        listed.sort();
        assert_eq!(listed, [(1, Some(2)), (3, Some(0)), (7, Some(1))]);

        // Later releases read this key.
        let counters = rig.limiter.counters(&"test".into(), &"member=test".parse().unwrap()).await.unwrap();
        assert!(counters[0].key.ends_with(&format!("}}test:member#{}:f1d", &HASH[..40])), "{counters:?}");
    }

    async fn a_long_value_keeps_its_count_when_it_becomes_sensitive(backend) {
        let (rules, long) = (format!("[{}]", rule("", 3)), format!("member={}", "x".repeat(129)));
        let rig = backend.start(&rules.replace("sensitive: true,", "")).await;
        assert!(rig.allows(&long).await);
        rig.reload(&rules);
        assert_eq!(rig.passes(&long, 5).await, 2);
    }
}
