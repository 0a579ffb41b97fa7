//! The dashboard's view of overrides, credits and blocks.

use serde_json::Value;

use super::{
    HOSTILE, RULES,
    browser::{Browser, ENTER, TAB},
    start,
};
use crate::support::Server;

#[tokio::test]
async fn an_operator_raises_credits_blocks_and_unblocks_a_caller() {
    let server = start(Server::with_rules(RULES)).await;
    let (browser, client) = (Browser::start().await, server.client());
    assert_eq!(client.passes(HOSTILE, 4).await, 3);
    browser.open(&server.admin_url("/#counters"));
    browser.wait_for("#counters", "Adjust").await;
    browser.click("#counters a[href^='#adjustments']");
    browser.wait_for("#adjustments-message", "None are in force").await;

    // After the number come the limit's name, the end where there is one, and the reason.
    for (change, keys, shown, passes) in [
        ("times", &["2", TAB, TAB, "2199-01-01", TAB, "<b>launch</b>"][..], "times 2", 3),
        ("credit", &["4"], "credit of 4", 4),
    ] {
        browser.click(&format!("#adjust-change [value={change}]"));
        browser.click("#adjust-number");
        browser.evaluate("document.querySelector('#adjust-number').select()");
        browser.press(&[keys, &[ENTER]].concat().concat());
        browser.wait_for("#adjustments", shown).await;
        assert_eq!(client.passes(HOSTILE, 9).await, passes);
    }
    assert!(browser.text("#adjustments").contains("<b>launch</b>"));

    browser.open(&server.admin_url("/#adjustments?domain=test&descriptor=user%3Dthief&contains=thief"));
    browser.wait_for("#adjustments-message", "None are in force").await;
    browser.click("#adjust-change [value=block]");
    browser.click("#adjust-form [name=end]");
    browser.press(&["forever", ENTER].concat());
    browser.wait_for("#adjustments", "For ever").await;
    assert_eq!(client.passes("user=thief", 1).await, 0);
    browser.emulate(360, "dark");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth"), 0);

    browser.click("#adjustments button");
    browser.press(&[TAB, ENTER].concat());
    browser.wait_for("#adjust-result", "Ended").await;
    assert_eq!(client.passes("user=thief", 1).await, 1);
    assert_eq!(browser.complaints(), [Value::Null; 0]);
}
