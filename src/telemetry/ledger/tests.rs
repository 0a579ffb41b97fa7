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
fn tally(rules: &Arc<Rules>, key: &str, values: Range<usize>, refused: bool) -> Tally {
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
        rules: rules.clone(),
    });
    let mut tally = Tally::default();
    for value in values {
        let descriptors = vec![format!("{key}={value}").parse().unwrap()];
        tally.count(&Call { domain: "api".into(), descriptors, hits_addend: 0 }, &answer, Duration::ZERO, 0.8);
    }
    tally
}

fn total(ledger: &Ledger, key1: &str) -> Option<u64> {
    ledger.labelled.get(&*format!(r#"domain="api",key1="{key1}""#)).map(|hits| hits.values()[0])
}

#[test]
fn a_rules_verdicts_follow_it_to_its_new_id() {
    let (old, new, now) = (rules(&["a", "b"]), rules(&["b"]), Instant::now());
    let mut ledger = Ledger::default();
    ledger.absorb(tally(&old, "a", 0..1, false), now);
    ledger.absorb(tally(&old, "b", 0..2, false), now);
    ledger.follow(Some(new.clone()));
    ledger.absorb(tally(&new, "b", 0..3, true), now);
    ledger.absorb(tally(&old, "b", 2..3, true), now);

    let snapshot = ledger.snapshot(true);
    assert_eq!(snapshot.by_rule, [(0, Verdicts { allowed: 2, refused: 4, shadowed: 0 })]);
    assert_eq!(snapshot.totals.calls(), 7);
    assert_eq!((snapshot.most_refused[0].descriptor.to_string(), snapshot.most_refused[0].refusals), ("b=2".into(), 2));
}

#[test]
fn values_past_the_bound_count_under_their_rule_until_idle_ones_make_room() {
    let (rules, now) = (rules(&["a"]), Instant::now());
    let mut ledger = Ledger::default();
    ledger.follow(Some(rules.clone()));
    let flood = tally(&rules, "a", 0..MAX_VALUE_SERIES + 5, false);
    assert_eq!(flood.generations[0].by_value.len(), MAX_VALUE_SERIES);
    ledger.absorb(flood, now);
    ledger.absorb(tally(&rules, "a", MAX_VALUE_SERIES - 1..MAX_VALUE_SERIES + 2, false), now);
    assert_eq!((ledger.series.len(), total(&ledger, "a")), (MAX_VALUE_SERIES + 1, Some(7)));

    ledger.expire(now + FORGET_AFTER);
    ledger.absorb(tally(&rules, "a", 77_777..77_778, false), now + FORGET_AFTER);
    assert_eq!([total(&ledger, "a"), total(&ledger, "a_0"), total(&ledger, "a_77777")], [Some(7), None, Some(1)]);
}

#[test]
fn unknown_domains_are_bounded() {
    let mut domains = UnknownDomains::default();
    (0..5_000).for_each(|i| domains.add(i.to_string().as_bytes(), 1));
    assert_eq!((domains.0.len(), domains.0.values().sum::<u64>()), (101, 5_000));
}
