use std::{fs, path::Path, process::Command};

use regex::Regex;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{documents, items, path, read, text};
use crate::support::{Redis, Request, Server, output_of, tool};

fn alerts() -> Vec<Value> {
    items(&documents(&read("monitoring/alerts.yaml"))[0]["groups"])
        .flat_map(|it| items(&it["rules"]))
        .cloned()
        .collect()
}

/// With Grafana's variables filled in.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read("monitoring/dashboard.json")).unwrap();
    let panels = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).map(|it| text(&it["expr"]));
    let variables = items(&dashboard["templating"]["list"])
        .filter_map(|variable| Some(text(&variable["query"]).strip_prefix("label_values(")?.rsplit_once(',')?.0));
    let fill = |query: &str| query.replace("$__rate_interval", "1m").replace("$job", ".*").replace("$domain", ".*");
    panels.chain(variables).map(fill).collect()
}

fn promtool(args: &[&str], file: &Path) {
    output_of(Command::new(tool("promtool")).args(args).arg(file));
}

#[test]
fn each_alert_fires_for_its_fault_and_none_for_a_healthy_server() {
    promtool(&["check", "rules", "--lint-fatal"], &path("monitoring/alerts.yaml"));
    let cases = path("../tests/it/deploy/alert-cases.yaml");
    promtool(&["test", "rules"], &cases);
    let cases = fs::read_to_string(cases).unwrap();
    for alert in alerts() {
        assert!(cases.contains(&alert["alert"].to_string()), "{} has no case", alert["alert"]);
    }
}

#[test]
fn the_dashboards_queries_are_promql() {
    let rules =
        dashboard_queries().into_iter().zip(0..).map(|(expr, i)| json!({"record": format!("q{i}"), "expr": expr}));
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "all", "rules": rules.collect::<Vec<_>>()}]}).to_string()).unwrap();
    promtool(&["check", "rules"], file.path());
}

#[tokio::test]
async fn every_metric_label_and_value_that_they_name_exists() {
    let redis = Redis::start().await;
    let rules = "{domain: test, descriptors: [{key: a, value: b, descriptors: [{key: c, value: d, rate_limit: \
                 {requests_per_unit: 1, unit: day}}]}]}";
    let server = Server::with_rules(rules).redis(&redis).start().await;
    server.client().call("a=b,c=d").await;
    server.client().call(Request::new("a=b").domain("unknown")).await;
    server.wait_until("a scrape to read the store", async || server.metrics().await.0.contains("_remaining{")).await;
    let metrics = server.metrics().await;

    let selector = Regex::new(r"\b((?:sluicegate|ratelimit)_\w+)(\{[^}]*\})?").unwrap();
    let matcher = Regex::new(r#"(\w+)=~?"([\w|]+)""#).unwrap();
    let grouping = Regex::new(r"by \(([^)]*)\)").unwrap();
    let alerts = alerts().into_iter().map(|alert| text(&alert["expr"]).to_owned());
    for query in alerts.chain(dashboard_queries()) {
        assert!(selector.is_match(&query), "{query}");
        for found in selector.captures_iter(&query) {
            let name = &found[1];
            let series = metrics.series(name, &[]).next().unwrap_or_else(|| panic!("there is no {name}"));
            for wanted in matcher.captures_iter(&found[0]) {
                for value in wanted[2].split('|') {
                    assert!(metrics.series(name, &[(&wanted[1], value)]).next().is_some(), "no {value} in {name}");
                }
            }
            let labels = grouping.captures_iter(&query).flat_map(|by| by.get(1).unwrap().as_str().split(", "));
            for label in labels.filter(|label| !["job", "instance"].contains(label)) {
                assert!(series.contains(&format!("{label}=")), "no {label} in {series}");
            }
        }
    }
}
