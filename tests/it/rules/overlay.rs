//! Options set on rules from outside.

use sluicegate::rules::{Builder, LimitView, Problems, Rules};

const RULES: &str = "
domain: shop/a
descriptors:
  - {key: user, rate_limit: {requests_per_unit: 5, unit: second, lease: true}}
  - {key: route, value: r/1, descriptors: [{key: user, rate_limit: {requests_per_unit: 6, unit: day}}]}
  - {key: staff, rate_limit: {unlimited: true}}
---
domain: other
descriptors: [{key: user, rate_limit: {requests_per_unit: 7, unit: second}}]
";

fn overlaid(overlay: &str) -> Result<Rules, Problems> {
    let mut builder = Builder::default();
    builder.add_overlay("overlay", &format!("overlay:\n{overlay}"));
    builder.add_yaml("rules", RULES);
    builder.finish()
}

#[test]
fn items_choose_by_domain_and_path_and_later_ones_win() {
    let rules = overlaid(
        "- {domain: '*', on_store_failure: allow}
- {domain: shop/*, path: user, algorithm: token_bucket, burst: 20, lease: false}
- {domain: shop/*, path: 'route=r/*,user', charge: always, on_store_failure: deny, time_zone: Asia/Tokyo}",
    );
    let rules = rules.unwrap();
    let limits = rules.all().iter().flat_map(|rule| &rule.limits).map(|limit| LimitView::from(limit).text);
    let expected = [
        "5 per second, token_bucket, burst 20, on_store_failure allow",
        "6 per day in Asia/Tokyo, fixed_window, charge always, on_store_failure deny",
        "7 per second, fixed_window, on_store_failure allow",
    ];
    assert_eq!(limits.collect::<Vec<_>>(), expected);
    assert_eq!(rules.warnings().to_string(), "");
}

#[test]
fn window_from_reaches_only_a_rules_months() {
    let mut builder = Builder::default();
    builder.add_overlay("overlay", "overlay: [{domain: d, window_from: since}]");
    let limits = "rate_limits: [{requests_per_unit: 1, unit: second}, {requests_per_unit: 9, unit: month}]";
    builder.add_yaml("rules", &super::file(&format!("- {{key: since, {limits}}}\n- {{key: other, {limits}}}")));
    let rules = builder.finish().unwrap();
    let texts: Vec<_> = rules.all()[0].limits.iter().map(|limit| LimitView::from(limit).text).collect();
    assert_eq!(texts, ["1 per second, fixed_window", "9 per month, fixed_window, window_from since"]);
    assert_eq!(
        rules.warnings().to_string(),
        "overlay:1: warning: window_from: the rule has no level with the key \"since\""
    );
}

#[test]
fn each_mistake_is_named_once_where_it_was_written() {
    for (overlay, expected) in [
        ("- {lease: true}", "overlay:2: error: the domain is missing"),
        ("- {domain: x, path: '', lease: true}", "overlay:2: error: path is empty"),
        ("- {domain: other, lease: true, unit: day}", "overlay:2: error: \"unit\" belongs in a rate_limit"),
        ("- {domain: x, burst: 0}", "overlay:2: error: burst must be from 1"),
        ("- {domain: x, algorithm: leaky_bucket, lease: true}", "overlay:2: error: a leaky_bucket cannot be leased"),
        ("- {domain: '*', algorithm: leaky_bucket}", "rules:4: error: a leaky_bucket cannot be leased"),
        ("- {domain: '*', burst: 5}", "overlay:2: warning: burst does nothing on a fixed_window"),
        ("- {domain: shop, lease: true}", "overlay:2: warning: this item's domain and path match no rule"),
        ("- {domain: other}", "overlay:2: warning: this item sets no option"),
    ] {
        let problems = overlaid(overlay).map_or_else(|problems| problems, |rules| rules.warnings().clone());
        assert!(problems.list.len() == 1 && problems.to_string().starts_with(expected), "{overlay}\n{problems}");
    }
}
