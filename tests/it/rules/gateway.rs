//! Rules in the shapes that Envoy Gateway generates.

use std::time::Duration;

use serde_json::{Value, json};
use sluicegate::rules::Rules;

use crate::support::{Server, clear_of_window_edge};

const ANY_HOST: &str = "httproute/shop/cart/rule/0/match/0/*";
const SUBDOMAINS: &str = "httproute/shop/cart/rule/0/match/0/*_example_com";

/// A level with every field spelled out. One with no children has a limit.
fn level(key: &str, value: &str, shadow_mode: bool, descriptors: &[Value]) -> Value {
    let limit = json!({"requests_per_unit": 5, "unit": "DAY", "unlimited": false, "name": "", "replaces": []});
    json!({
        "key": key, "value": value, "rate_limit": descriptors.is_empty().then_some(limit), "descriptors": descriptors,
        "shadow_mode": shadow_mode, "quota_mode": false, "detailed_metric": false, "value_to_metric": false,
        "share_threshold": false,
    })
}

fn file() -> String {
    let client = level("remote_address", "", true, &[]);
    let policy = [
        level(
            "rule-0-match-0",
            "rule-0-match-0",
            true,
            &[level("masked_remote_address", "10.0.0.0/8", true, &[client])],
        ),
        level("rule-1-match--1", "rule-1-match--1", false, &[]),
        level("rule-2-match-0", "", false, &[]),
    ];
    let routes = [ANY_HOST, SUBDOMAINS].map(|route| level(route, route, true, &policy));
    json!({"name": "test", "domain": "test", "descriptors": routes}).to_string()
}

#[test]
fn its_ordinary_rules_draw_no_warning() {
    let rules = Rules::from_yaml(&file()).unwrap();
    assert_eq!((rules.all().len(), rules.warnings().to_string()), (6, String::new()));
}

#[tokio::test]
async fn a_route_without_hostnames_is_limited_and_reports_what_remains() {
    let server = Server::with_rules(&file()).start().await;
    clear_of_window_edge(Duration::from_secs(3_600), Duration::from_secs(20)).await;
    let call = format!("{ANY_HOST}={ANY_HOST},rule-1-match--1=rule-1-match--1");
    assert_eq!(server.client().passes(call, 2).await, 2);
    assert_eq!(server.metrics().await.sum("sluicegate_rule_remaining", &[]), 3.0);
}
