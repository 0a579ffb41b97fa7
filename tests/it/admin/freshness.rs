//! The dashboard shows nothing old under "Live".

use std::time::Duration;

use super::{RULES, browser::Browser, start};
use crate::support::{Redis, Request, Server, eventually};

async fn wait_until_dimmed(browser: &Browser, selector: &str, dimmed: bool) {
    let up = "(function up(it) { return it ? getComputedStyle(it).opacity * up(it.parentElement) : 1 })";
    let opacity = || browser.evaluate(&format!("{up}(document.querySelector({selector:?}))")).as_f64().unwrap();
    eventually(
        &format!("{selector} dimmed: {dimmed}"),
        async || if dimmed { opacity() < 0.6 } else { opacity() == 1.0 },
    )
    .await;
}

#[tokio::test]
async fn open_views_follow_counts_rules_and_the_store_or_show_their_age() {
    let mut redis = Redis::start().await;
    let server = start(Server::with_rules(RULES).redis(&redis).env("REDIS_TIMEOUT", "50s")).await;
    let (client, browser) = (server.client(), Browser::start().await);

    for (view, cell) in [("counters", "Used"), ("counters?domain=test&descriptor=user=a", "Used"), ("rules", "Allowed")]
    {
        browser.open(&server.admin_url(&format!("/#{view}")));
        browser.wait_for("#link", "Live").await;
        client.call("user=a").await;
        let used = 3 - client.remaining("user=a").await;
        // Each look at what remains is an allowed call too.
        let shown = if cell == "Used" { used } else { 2 * used - 1 };
        browser.wait_for(&format!("[data-label={cell}]"), &shown.to_string()).await;
    }

    browser.open(&server.admin_url("/#explain?domain=test&descriptors=user=a"));
    browser.wait_for("#explanation", "3 per year").await;
    server.replace_rules(&RULES.replacen("requests_per_unit: 3", "requests_per_unit: 7", 1));
    browser.wait_for("#explanation", "7 per year").await;

    browser.open(&server.admin_url("/#counters"));
    browser.wait_for("#counters", "7 per year").await;
    redis.freeze();
    browser.wait_for("#counters-card .age", "s old").await;
    redis.kill();
    browser.wait_for("#counters-message", "The store failed").await;
    redis.restart().await;
    browser.wait_for("#counters-message", "None are in use").await;
    wait_until_dimmed(&browser, "#counters-message", false).await;
}

#[tokio::test]
async fn the_figures_dim_when_the_server_freezes_or_stops() {
    let (server, browser) = tokio::join!(start(Server::with_rules(RULES)), Browser::start());
    browser.open(&server.admin_url("/"));
    browser.wait_for("#allowed-rate", "0/s").await;

    server.freeze();
    // A request that has timed out would say "Offline".
    browser.wait_for("#link", "No answer").await;
    browser.wait_for("#silence", "Last heard").await;
    wait_until_dimmed(&browser, "#store-state", true).await;
    server.resume();
    browser.wait_for("#link", "Live").await;
    wait_until_dimmed(&browser, "#store-state", false).await;

    server.kill();
    browser.wait_for("#link", "Offline").await;
    wait_until_dimmed(&browser, "#allowed-rate", true).await;
}

#[tokio::test]
async fn the_tiles_say_when_every_call_fails() {
    let redis = Redis::start().await;
    let (server, browser) = tokio::join!(start(Server::with_rules(RULES).redis(&redis)), Browser::start());
    browser.open(&server.admin_url("/"));
    redis.kill();
    let client = server.client();
    eventually("the failures to show", async || {
        client.try_call(Request::new("user=a").timeout(Duration::from_secs(5))).await.unwrap_err();
        browser.text("#failed-share") == "100% of calls" && browser.text("#failed-rate.bad").ends_with("/s")
    })
    .await;
}

#[tokio::test]
async fn a_reset_shows_its_progress_and_going_back_calls_it_off() {
    let redis = Redis::start().await;
    let server = start(Server::with_rules(RULES).redis(&redis).env("REDIS_TIMEOUT", "50s")).await;
    let (client, browser) = (server.client(), Browser::start().await);
    client.passes("user=a", 3).await;
    let is_open = || browser.evaluate("document.querySelector('#reset-dialog').open") == true;
    let ask_to_reset = async || {
        browser.click("nav a[href='#counters']");
        browser.wait_for("#counters", "user=a").await;
        browser.click("#counters button");
        assert!(is_open());
    };

    browser.open(&server.admin_url("/#rules"));
    ask_to_reset().await;
    browser.evaluate("history.back()");
    browser.wait_for("#tree", "trial").await;
    assert!(!is_open());
    assert_eq!(client.remaining("user=a").await, 0);

    ask_to_reset().await;
    redis.freeze();
    // The server may give up on Redis before a slow test looks, so the page keeps the first thing that it says.
    let result = "document.querySelector('#reset-result')";
    let keep = format!("new MutationObserver(() => window.first ??= {result}.textContent)");
    browser.evaluate(&format!("{keep}.observe({result}, {{childList: true}})"));
    browser.click("#reset-confirm");
    eventually("progress", async || browser.evaluate("window.first ?? null") == "Resetting… user=a").await;
    assert!(!is_open());
    redis.kill();
    browser.wait_for("#reset-result", "may not have been reset").await;
}
