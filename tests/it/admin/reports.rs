//! Reports of usage in the dashboard.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::{browser::Browser, start};
use crate::support::{Request, Server, post};

const RULES: &str = "
domain: test
descriptors:
  - key: user
    rate_limits:
      - {name: daily, requests_per_unit: 1000, unit: day, retain: 7d}
      - {name: yearly, requests_per_unit: 9000, unit: year}
";

#[tokio::test]
async fn an_operator_sees_the_top_of_one_limit_and_its_previous_window() {
    let server = start(Server::with_rules(RULES)).await;
    server.client().call((1..=60).fold(Request::new(""), |call, i| call.and(&format!("user=u{i}")).cost(i))).await;
    let today = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() / 86_400 * 86_400;
    let name = format!("test:user=gone:f1d+{}-{today}", today - 86_400);
    let record = json!({"counters": [{"name": name, "numbers": [today * 1_000_000, 777, 0], "expires": 1_u64 << 52}]});
    post(&server.admin_url("/api/import"), &[("content-type", "application/json")], record.to_string()).await.unwrap();

    let browser = Browser::start().await;
    browser.open(&server.admin_url("/#counters?name=daily"));
    browser.wait_for("#counters", "user=u").await;
    let choose = |field: &str, value: &str| {
        browser.click(&format!("#list-form [name={field}] [value='{value}']"));
        browser.click("#list-form button");
    };
    let used = || browser.evaluate("[...document.querySelectorAll('[data-label=Used]')].map((it) => +it.textContent)");
    choose("top", "10");
    server.wait_until("the top", async || used() == json!(Vec::from_iter((51..=60).rev()))).await;

    choose("window", "previous");
    browser.wait_for("#counters", "user=gone").await;
    assert_eq!(
        (used(), browser.evaluate("document.querySelectorAll('#counters td button').length")),
        (json!([777]), json!(0))
    );
    assert_eq!(browser.complaints(), [Value::Null; 0]);
}
