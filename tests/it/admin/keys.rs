//! The dashboard lets an operator read a key, find its counter and its rule, and know what a reset will do.

use serde_json::{Value, json};

use super::{browser::Browser, start};
use crate::support::{Request, Server, eventually};

const RULES: &str = "
domain: test
descriptors:
  - {key: user, rate_limit: &it {requests_per_unit: 2, unit: year}}
  - {key: user, value: trial-*, share_threshold: true, rate_limit: *it}
  - {key: address, ipv4_prefix: 24, rate_limit: *it}
  - {key: plan, rate_limit: {requests_per_unit: 900, unit: year}}
  - key: team
    rate_limits: [{requests_per_unit: 1, unit: day}, {requests_per_unit: 1, unit: year}]
";

/// Opens a view of a new server, after three of each call. A browser is slow to start, so steps share one.
async fn visit(browser: &Browser, calls: &[Request], view: &str) -> Server {
    let server = start(Server::with_rules(RULES)).await;
    for call in calls {
        server.client().passes(call.clone(), 3).await;
    }
    browser.open(&server.admin_url(&format!("/#{view}")));
    server
}

fn texts(browser: &Browser, selector: &str) -> Value {
    browser.evaluate(&format!("[...document.querySelectorAll({selector:?})].map((it) => it.innerText).sort()"))
}

async fn reset_the_first(browser: &Browser, of: &str) -> String {
    browser.wait_for("#counters", of).await;
    browser.click("#counters button");
    let question = browser.text("#reset-dialog");
    browser.click("#reset-confirm");
    eventually("the reset", async || browser.text("#reset-result").starts_with("Reset ")).await;
    question
}

#[tokio::test]
async fn keys_can_be_read() {
    let browser = Browser::start().await;
    a_focused_link_has_a_ring(&browser).await;
    long_keys_that_differ_at_their_ends_are_told_apart(&browser).await;
    only_control_and_deceptive_characters_are_escaped(&browser).await;
}

async fn a_focused_link_has_a_ring(browser: &Browser) {
    let _server = visit(browser, &["user=a".into()], "overview").await;
    for table in ["#busiest", "#refused"] {
        browser.wait_for(table, "user").await;
        let unfocused = browser.picture_of(&format!("{table} td"));
        browser.tab_to(&format!("{table} a"));
        assert_ne!(browser.picture_of(&format!("{table} td")), unfocused, "{table}");
    }
}

async fn long_keys_that_differ_at_their_ends_are_told_apart(browser: &Browser) {
    let long = |length, end| format!("user={}{end}", "w".repeat(length));
    let keys = [long(120, "-one"), long(120, "-two"), long(3_000, "-three")];
    let server = visit(browser, &keys.clone().map(Request::from), "overview").await;
    for end in ["-one", "-two", "-three"] {
        browser.wait_for("#refused", end).await;
    }
    browser.open(&server.admin_url("/#counters?contains=-two"));
    assert!(reset_the_first(browser, "-two").await.contains(&keys[1]));
}

async fn only_control_and_deceptive_characters_are_escaped(browser: &Browser) {
    let sent =
        ["user=Иван%2CПётр Ильич", "user=山田さん", "user=a\u{202e}\u{200b}\u{a0}%1B%FF%20", "user=p\u{430}ypal"];
    let shown = json!(["user=a%E2%80%AE%E2%80%8B%C2%A0%1B%FF%20", "user=p%D0%B0ypal", sent[0], sent[1]]);
    let _server = visit(browser, &sent.map(Request::from), "overview").await;
    eventually("the keys", async || texts(browser, "#refused code") == shown).await;
    browser.click("#refused a:has([title*='山田'])");
    browser.wait_for("#counters", sent[1]).await;
    browser.click("#lookup-form button");
    browser.wait_for("[data-label=Used]", "2").await;
}

#[tokio::test]
async fn keys_can_be_found() {
    let browser = Browser::start().await;
    a_search_finds_long_values_addresses_and_any_letter_case(&browser).await;
    a_refused_key_far_down_the_list_is_found(&browser).await;
    a_key_leads_to_the_override_that_refused_it(&browser).await;
    a_key_and_a_counter_lead_to_their_rule(&browser).await;
}

async fn a_search_finds_long_values_addresses_and_any_letter_case(browser: &Browser) {
    let long = "x".repeat(300);
    let calls = [&format!("user={long}"), "address=10.1.2.3", "user=Ärger", "user=trial-1"].map(Request::from);
    let server = visit(browser, &calls, "counters").await;
    for (sought, shown) in [
        (&*long, "user=#"),
        ("10.1.2.77", "address=10.1.2.0"),
        ("äRGER", "user=Ärger"),
        ("address=10.1.2.9", "address=10.1.2.0"),
        ("trial-7", "user=trial-*"),
    ] {
        browser.open(&server.admin_url(&format!("/#counters?contains={sought}")));
        let is_alone = |found: &[Value]| matches!(found, [one] if one.as_str().unwrap().starts_with(shown));
        eventually(shown, async || is_alone(texts(browser, "#counters code").as_array().unwrap())).await;
    }
}

async fn a_refused_key_far_down_the_list_is_found(browser: &Browser) {
    let worse: Vec<_> = (0..60).map(|i| format!("user=u{i}; user=u{i};")).collect();
    let _server = visit(browser, &[worse.concat().into(), "user=Quiet".into()], "overview").await;
    browser.wait_for("#refused-count", "10 of 61").await;
    browser.click("#refused-more");
    browser.wait_for("#refused-count", "30 of 61").await;
    assert!(!browser.text("#refused").contains("Quiet"));
    browser.click("#refused-search");
    browser.press("quiet");
    eventually("the search", async || texts(browser, "#refused code") == json!(["user=Quiet"])).await;
}

async fn a_key_leads_to_the_override_that_refused_it(browser: &Browser) {
    let call = Request::new("plan=a").limit(2, "month");
    let server = visit(browser, std::slice::from_ref(&call), "overview").await;
    browser.wait_for("#refused", "override of 2/month").await;
    browser.click("#refused a");
    browser.wait_for("#counters", "2 per month").await;
    assert_eq!(browser.text("[data-label=Remaining]"), "0");
    reset_the_first(browser, "2 per month").await;
    assert_eq!(server.client().passes(call, 3).await, 2);
}

async fn a_key_and_a_counter_lead_to_their_rule(browser: &Browser) {
    let server = visit(browser, &["user=a".into()], "overview").await;
    for (view, table) in [("overview", "#refused"), ("counters", "#counters")] {
        browser.open(&server.admin_url(&format!("/#{view}")));
        browser.wait_for(table, "Its rule").await;
        browser.click(&format!("{table} a.rule"));
        eventually("the rule alone", async || texts(browser, "#tree code") == json!(["test", "user"])).await;
        browser.click("#tree-one a");
        browser.wait_for("#tree", "team").await;
    }
}

#[tokio::test]
async fn a_reset_says_who_shares_the_counter_and_what_still_refuses() {
    let browser = Browser::start().await;
    for (caller, sharers) in [("user=trial-7", "user=trial-*"), ("address=10.1.2.3", "address=10.1.2.0/24")] {
        let _server = visit(&browser, &[caller.into()], &format!("counters?domain=test&descriptor={caller}")).await;
        assert!(reset_the_first(&browser, caller).await.contains(&format!("All callers with {sharers} share")));
    }

    let _server = visit(&browser, &["team=a".into()], "counters?domain=test&descriptor=team=a").await;
    assert!(reset_the_first(&browser, "1 per day").await.contains("this limit back"));
    browser.wait_for("#reset-result", "Another limit still refuses: 1 per year").await;
}
