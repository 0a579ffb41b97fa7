//! The many ways to write the same rules.

use serde_json::json;
use sluicegate::rules::{RuleView, Rules};

use super::{find, load};

const CLEAN: &str = "domain: d
descriptors:
  - key: user
    shadow_mode: true
    rate_limit:
      requests_per_unit: 1000000
      unit: minute
      algorithm: token_bucket
";

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = Rules::from_yaml(CLEAN).unwrap().dump();
    assert!(clean.starts_with("d.user: unit=MINUTE requests_per_unit=1000000, shadow_mode: true, quota_mode: false"));
    for text in [
        format!("\u{feff}{CLEAN}"),
        format!("---\n{CLEAN}---\n# the end\n"),
        format!("---\n\u{feff}{CLEAN}"),
        format!("name: x\n{}", CLEAN.trim_end()),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "  \n\n"),
        CLEAN.replace("1000000", "\"1000000\""),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("user", "!!str user"),
        CLEAN.replace("1000000", "1_000_000"),
        CLEAN.replace("1000000", "1e+06"),
        CLEAN.replace("1000000", "1000000.0"),
        CLEAN.replace("minute", "MINUTE").replace("token_bucket", "Token_Bucket"),
        CLEAN.replace("true", "Yes"),
        CLEAN.replace("true", "'true'"),
        format!("{CLEAN}      name: ''\n      replaces: []\n      burst:\n    value: \"\"\n    descriptors: null\n"),
    ] {
        let rules = Rules::from_yaml(&text).unwrap_or_else(|problems| panic!("{text}\n{problems}"));
        assert_eq!((rules.dump(), rules.warnings().to_string()), (clean.clone(), String::new()), "{text}");
    }
}

#[test]
fn a_value_is_its_text_as_typed() {
    for value in ["007", "true", "True", "no", "1.10", "1e3", "0x1F", "+1", "2027-01-01", ".inf", "1_000"] {
        let rules =
            load(&format!("- {{key: {value}, value: &v {value}, exempt: true}}\n- {{key: b, value: *v, exempt: on}}"));
        assert!(find(&rules, &format!("{value}={value}")).is_some(), "{value}");
        assert_eq!(rules.all()[1].path_text(), format!("b={value}"));
    }
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_merges_over_later() {
    let rules = load(
        "
- {key: a, rate_limit: &slow {requests_per_unit: 1, unit: day}}
- {key: b, rate_limit: &fast {requests_per_unit: 9, unit: second, algorithm: sliding_window}}
- {key: c, rate_limit: {requests_per_unit: 5, <<: *slow}}
- {key: d, rate_limit: {<<: [*slow, *fast]}}",
    );
    let limits: Vec<_> = rules.all()[2..].iter().map(|rule| rule.limits[0].to_string()).collect();
    assert_eq!(limits, ["5 per day, fixed_window", "1 per day, sliding_window"]);
}

#[test]
fn an_alias_stands_for_the_latest_anchor_of_its_name() {
    let rules = load("- {key: &k a, exempt: true}\n- {key: &k b, exempt: true}\n- {key: c, value: *k, exempt: true}");
    assert_eq!(rules.all()[2].path_text(), "c=b");
}

#[test]
fn metadata_keeps_its_types() {
    let rules = load("- {key: a, exempt: true, metadata: {value: 1.5, name: [true, '2', ~], 3: {key: 4}}}");
    assert_eq!(json!(rules.all()[0].metadata), json!({"value": 1.5, "name": [true, "2", null], "3": {"key": 4}}));
}

#[test]
fn a_generated_unlimited_rule_loads() {
    let rules = load("- {key: a, rate_limit: {requests_per_unit: 0, unit: UNKNOWN, unlimited: true, name: ''}}");
    assert!(rules.all()[0].unlimited && rules.warnings().list.is_empty());
    assert_eq!(rules.dump(), "d.a: unit=UNKNOWN requests_per_unit=0, shadow_mode: false, quota_mode: false\n");
}

#[test]
fn every_option_reaches_the_limit() {
    let rules = load(
        "
- key: a
  rate_limits:
  - {requests_per_unit: 5, unit: week, unit_multiplier: 2, time_zone: asia/shanghai, charge: always, name: n}
  - {requests_per_unit: 6, unit: second, algorithm: token_bucket, burst: 7, on_store_failure: deny, lease: true}",
    );
    let view = RuleView::from(&rules.all()[0]);
    let texts: Vec<_> = view.limits.into_iter().map(|limit| limit.text).collect();
    let window = "5 per 2 weeks in Asia/Shanghai, fixed_window, charge always, named n";
    assert_eq!(texts, [window, "6 per second, token_bucket, burst 7, on_store_failure deny, leased"]);
}

#[test]
fn a_rules_levels_say_where_they_are_written() {
    let rules = load("- key: a\n  ipv6_prefix: 64\n  descriptors:\n  - {key: b, cidr: '::1', exempt: true}");
    let levels = rules.levels(&rules.all()[0]);
    let levels: Vec<_> = levels.iter().map(|level| (&*level.text, &*level.source, level.ipv6_prefix)).collect();
    assert_eq!(levels, [("a", "rules:3", Some(64)), ("b=cidr(::1/128)", "rules:6", None)]);
}
