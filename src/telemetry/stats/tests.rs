use std::ops::Range;

use super::*;
use crate::{
    call::Call,
    limiter::{Answer, Reading, Status},
};

fn rules(keys: &[&str]) -> Arc<Rules> {
    let node = |key| format!("{{key: {key}, detailed_metric: true, rate_limit: {{requests_per_unit: 9, unit: hour}}}}");
    let nodes: Vec<_> = keys.iter().map(node).collect();
    Rules::from_yaml(&format!("{{domain: api, descriptors: [{}]}}", nodes.join(","))).unwrap().into()
}

/// One call for each of the values, all allowed or all refused.
fn counts(rules: &Arc<Rules>, key: &str, values: Range<usize>, refused: bool) -> WorkerStats {
    let rule = rules.all().iter().find(|rule| &*rule.path[0].key == key).unwrap();
    let before = if refused { 0 } else { 9 };
    let reading = Reading { limit: rule.limits[0].clone(), over: refused, before, remaining: 0, reset: Duration::ZERO };
    let status = Status { rule: Some(rule.id), refused, cost: 1, reading: Some(reading), ..Status::default() };
    let answer = Ok(Answer {
        refused,
        shadowed: false,
        remembered: false,
        degraded: false,
        known_domain: true,
        statuses: [status].into(),
        hold: None,
        ticket: None,
        rules: rules.clone(),
    });
    let mut counts = WorkerStats::default();
    for value in values {
        let descriptors = vec![format!("{key}={value}").parse().unwrap()];
        counts.count(&Call { domain: "api".into(), descriptors, hits_addend: 0 }, &answer, Duration::ZERO, 0.8);
    }
    counts
}

fn total(stats: &Stats, key1: &str) -> Option<u64> {
    stats.labelled.get(&*format!(r#"domain="api",key1="{key1}""#)).map(|hits| hits.values()[0])
}

#[test]
fn a_rules_verdicts_follow_it_to_its_new_id() {
    let (old, new, now) = (rules(&["a", "b"]), rules(&["b"]), Instant::now());
    let mut stats = Stats::default();
    stats.absorb(counts(&old, "a", 0..1, false), now);
    stats.absorb(counts(&old, "b", 0..2, false), now);
    stats.follow(Some(new.clone()));
    stats.absorb(counts(&new, "b", 0..3, true), now);
    stats.absorb(counts(&old, "b", 2..3, true), now);

    let snapshot = stats.snapshot(true);
    assert_eq!(snapshot.by_rule, [(0, CallCounts { allowed: 2, refused: 4, shadowed: 0 })]);
    assert_eq!(snapshot.totals.calls(), 7);
    let worst = stats.most_refused.ranked().remove(0);
    assert_eq!((worst.descriptor.to_string(), worst.rule, worst.refusals), ("b=2".into(), Some("b".into()), 2));
}

#[test]
fn values_past_the_bound_count_under_their_rule_until_idle_ones_make_room() {
    let (rules, now) = (rules(&["a"]), Instant::now());
    let mut stats = Stats::default();
    stats.follow(Some(rules.clone()));
    let flood = counts(&rules, "a", 0..MAX_VALUE_SERIES + 5, false);
    assert_eq!(flood.generations[0].by_value.len(), MAX_VALUE_SERIES);
    stats.absorb(flood, now);
    stats.absorb(counts(&rules, "a", MAX_VALUE_SERIES - 1..MAX_VALUE_SERIES + 2, false), now);
    assert_eq!((stats.series.len(), total(&stats, "a")), (MAX_VALUE_SERIES + 1, Some(7)));

    stats.expire(now + FORGET_AFTER);
    stats.absorb(counts(&rules, "a", 77_777..77_778, false), now + FORGET_AFTER);
    assert_eq!([total(&stats, "a"), total(&stats, "a_0"), total(&stats, "a_77777")], [Some(7), None, Some(1)]);
}

#[test]
fn unknown_domains_are_bounded() {
    let mut domains = UnknownDomains::default();
    (0..5_000).for_each(|i| domains.add(i.to_string().as_bytes(), 1));
    assert_eq!((domains.0.len(), domains.0.values().sum::<u64>()), (101, 5_000));
}
