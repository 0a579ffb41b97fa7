//! `in_flight`, `reserve`, `weight` and `count_by` in rule files and the overlay.

use sluicegate::rules::{Builder, LimitView};

use super::{assert_one_problem, file};

#[test]
fn each_mistake_has_one_message() {
    const DAY: &str = "requests_per_unit: 100, unit: day";
    const PLACES: &str = "algorithm: in_flight, max: 5";
    for (start, more, expected) in [
        ("algorithm: in_flight", "", "error: in_flight needs max"),
        ("max: 5", "", "error: max is for algorithm: in_flight"),
        ("algorithm: in_flight", "max: 1000001", "error: max must be from 0 to 1000000"),
        (PLACES, "timeout: 25h", "error: timeout must be from 1s to 24h"),
        (PLACES, "timeout: 600", "error: timeout: expected a time"),
        (PLACES, "lease: true", "error: in_flight cannot go with lease"),
        (PLACES, "tolerance: 5%", "error: in_flight cannot go with tolerance"),
        (PLACES, "unit: day", "warning: unit does nothing on in_flight"),
        (PLACES, "weight: 2", "warning: weight does nothing on in_flight"),
        (PLACES, "charge: always", "warning: charge does nothing here"),
        (DAY, "reserve: 5, lease: true", "error: reserve cannot go with lease"),
        (DAY, "reserve: 5, tolerance: 5%", "error: reserve cannot go with tolerance"),
        (DAY, "reserve: 5, algorithm: leaky_bucket", "error: a leaky_bucket cannot reserve"),
        (DAY, "reserve: 0", "error: reserve must be from 1"),
        (DAY, "reserve: 51, weight: 2", "warning: reserve times weight is above the limit"),
        (DAY, "timeout: 1m", "warning: timeout does nothing without reserve"),
        (DAY, "weight: 0", "error: weight must be from 1"),
        (DAY, "weight: 0.5", "error: weight: expected a whole number"),
        (DAY, "count_by: [usr]", "error: count_by: the rule has no level with the key \"usr\""),
        (DAY, "count_by: [user, user]", "error: count_by has \"user\" twice"),
        (DAY, "count_by: []", "error: count_by is empty"),
        (DAY, "count_by: user", "error: count_by: expected a list"),
    ] {
        assert_one_problem(
            &file(&format!("- {{key: user, rate_limit: {{{start}, {more}}}}}")),
            &format!(":3: {expected}"),
        );
    }
    for twins in [format!("{{{PLACES}}}, {{{PLACES}, timeout: 1m}}"), format!("{{{DAY}}}, {{{DAY}, count_by: [user]}}")]
    {
        assert_one_problem(&file(&format!("- {{key: user, rate_limits: [{twins}]}}")), "would share a counter");
    }
}

#[test]
fn the_overlay_sets_each_option() {
    let mut builder = Builder::new(false);
    let items = "[{domain: d, path: a, algorithm: in_flight, max: 5, timeout: 30s}, \
                 {domain: d, path: b, reserve: 4, weight: 2, count_by: [b]}]";
    builder.add_overlay("overlay", &format!("overlay: {items}"));
    let rule = |key| format!("- {{key: {key}, rate_limit: {{requests_per_unit: 9, unit: day}}}}\n");
    builder.add_yaml("rules", &file(&(rule("a") + &rule("b"))));
    let rules = builder.finish().unwrap();
    assert_eq!(
        Vec::from_iter(rules.all().iter().map(|rule| LimitView::from(&rule.limits[0]).text)),
        ["5 in flight, timeout 30s", "9 per day, fixed_window, reserve 4, timeout 10m, weight 2, counted by b"]
    );
}
