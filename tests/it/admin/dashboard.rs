//! The dashboard, as an operator uses it. A browser is slow to start, so each test takes several steps in one.

use serde_json::{Value, json};

use super::{
    HOSTILE, RULES, TOKEN,
    browser::{Browser, ENTER, OTHER_SITE, TAB},
    numbered_rules, start,
};
use crate::support::{Redis, Server, eventually};

#[tokio::test]
async fn an_operator_finds_out_who_is_refused_and_lets_them_back_in() {
    let redis = Redis::start().await;
    let server = start(Server::with_rules(RULES).redis(&redis)).await;
    let browser = Browser::start().await;
    browser.open(&server.admin_url("/#overview?scope=replica"));

    watches_refusals(&browser, &server).await;
    resets_the_most_refused_by_keyboard(&browser, &server).await;
    has_a_call_explained(&browser).await;
    sees_a_reload_fail(&browser, &server).await;
    every_view_fits_a_phone_and_follows_the_colour_scheme(&browser, &server).await;
    assert_eq!(browser.complaints(), [Value::Null; 0]);

    redis.kill();
    browser.click("nav a[href='#overview']");
    browser.wait_for("#store-state", "Unreachable").await;
    browser.wait_for("#notices", "The store has a fault").await;
    server.kill();
    browser.wait_for("#link", "Offline").await;
}

async fn watches_refusals(browser: &Browser, server: &Server) {
    browser.wait_for("#store-state", "Healthy").await;
    browser.wait_for("#refused-message", "Nothing was refused").await;
    assert!(browser.text("#overview-view .lead").contains("alone"));

    let client = server.client();
    let is_drawn = |chart| {
        let height = format!("document.querySelector('{chart} path.refused:not(.area)')?.getBBox().height > 0");
        browser.evaluate(&height) == true
    };
    let mut refused = 0;
    eventually("refusals in the charts", async || {
        refused += 5 - client.passes(HOSTILE, 5).await;
        is_drawn("#calls-chart") && is_drawn("#busiest")
    })
    .await;
    browser.wait_for("#refused-note", &format!("{refused} since start")).await;
    browser.wait_for("#refused", &refused.to_string()).await;
    assert_eq!(browser.text("#refused code"), HOSTILE.replace("%20", " "));
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);
}

async fn resets_the_most_refused_by_keyboard(browser: &Browser, server: &Server) {
    browser.tab_to("#refused a");
    // The link keeps the focus while the table changes around it.
    server.client().passes("user=other", 4).await;
    browser.wait_for("#allowed-note", "6 since start").await;
    browser.press(ENTER);
    browser.wait_for("#counters", &HOSTILE.replace("%20", " ")).await;
    assert_eq!([browser.text("[data-label=Used]"), browser.text("#counters-scope")], ["3", "All replicas"]);

    // The dialog opens on Cancel.
    browser.tab_to("#counters button");
    browser.press(&[ENTER, ENTER].concat());
    assert_eq!(server.client().remaining(HOSTILE).await, 0);
    browser.press(&[ENTER, TAB, ENTER].concat());
    browser.wait_for("[data-label=Remaining]", "3").await;
    assert_eq!(server.client().remaining(HOSTILE).await, 3);

    browser.click("nav a[href='#counters']");
    browser.wait_for("#counters", "user=other").await;
}

async fn has_a_call_explained(browser: &Browser) {
    browser.click("nav a[href='#explain']");
    browser.tab_to("textarea");
    browser.press(&["user=a", ENTER, "path=/logn,address=::1", TAB, ENTER].concat());
    browser.wait_for("#explanation article:first-child", "3 per year").await;
    browser.wait_for("#explanation article:last-child", "path=/logn matches nothing").await;
}

async fn sees_a_reload_fail(browser: &Browser, server: &Server) {
    browser.click("nav a[href='#rules']");
    browser.wait_for("#tree", "trial").await;
    browser.tab_to("#rules-form input");
    browser.press(&["strict", ENTER].concat());
    eventually("the search", async || !browser.text("#tree").contains("trial")).await;
    assert!(browser.text("#tree .branch").contains("path=/login"));

    server.replace_rules(&RULES.replacen("unit: year", "unit: <b>yaer</b>", 1));
    browser.wait_for("#load-problems", "<b>yaer</b>").await;
    browser.wait_for("#notices", "was refused").await;
}

async fn every_view_fits_a_phone_and_follows_the_colour_scheme(browser: &Browser, server: &Server) {
    let long = format!("user={}", "w".repeat(120));
    server.client().passes(&long, 4).await;
    let mut backgrounds = Vec::new();
    for (width, scheme) in [(360, "dark"), (1280, "light")] {
        browser.emulate(width, scheme);
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor"));
        let explain = format!("explain?domain=test&descriptors={long}");
        for (view, text) in [("overview", "www"), ("rules", "trial"), (&explain, "Matches"), ("counters", "www")] {
            browser.open(&server.admin_url(&format!("/#{view}")));
            browser.wait_for(&format!("#{}-view", view.split('?').next().unwrap()), text).await;
            let excess =
                browser.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth");
            assert_eq!(excess, 0, "{view} at {width}");
        }
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
}

#[tokio::test]
async fn long_lists_come_a_page_at_a_time() {
    let server = start(Server::with_rules(&numbered_rules(150))).await;
    server.client().call((0..70).map(|i| format!("user=u{i};")).collect::<String>()).await;
    let browser = Browser::start().await;

    browser.open(&server.admin_url("/#rules"));
    browser.wait_for("#tree-range", "1–100 of 150").await;
    browser.click("#tree-next");
    browser.wait_for("#tree-range", "101–150 of 150").await;
    assert!(browser.text("#tree").contains("user=u149"));

    browser.click("nav a[href='#counters']");
    browser.wait_for("#counters-count", "50 counters so far").await;
    assert_eq!(browser.text("#counters-scope"), "This replica");
    browser.click("#counters-more");
    eventually("the rest", async || browser.evaluate("document.querySelectorAll('#counters-rows tr').length") == 70)
        .await;
    assert_eq!(browser.text("#counters-more"), "");
    assert_eq!(browser.complaints(), [Value::Null; 0]);
}

#[tokio::test]
async fn the_token_unlocks_keys_and_another_site_gets_nothing() {
    let (open, locked) = (Server::with_rules(RULES), Server::with_rules(RULES).env("ADMIN_TOKEN", TOKEN));
    let (open, locked) = tokio::join!(start(open), start(locked));
    for server in [&open, &locked] {
        server.client().passes("user=a", 4).await;
    }
    let browser = Browser::start().await;

    browser.open(&locked.admin_url("/"));
    browser.wait_for("#link", "Locked").await;
    for (token, shows) in [("guess", "needs the admin token"), (TOKEN, "not this server’s token")] {
        browser.wait_for("#notices", shows).await;
        browser.click("#notices button");
        browser.press(&[token, ENTER].concat());
    }
    browser.wait_for("#refused", "user=a").await;
    browser.click("#forget-token");
    browser.wait_for("#refused-message", "needs the admin token").await;

    // A site whose name has come to point at the admin port.
    browser.open(&format!("http://{OTHER_SITE}:{}/", open.ports.admin));
    browser.wait_for("#notices", "use localhost or an IP address").await;

    // Any page on another port is another origin.
    browser.open(&open.http_url("/healthcheck"));
    let counter = open.admin_url("/api/counter?domain=test&descriptor=user=a");
    let tries = format!("['GET', 'DELETE'].map((method) => fetch({counter:?}, {{method}}))");
    let outcomes = browser.evaluate(&format!("Promise.allSettled({tries}).then((all) => all.map((it) => it.status))"));
    assert_eq!(outcomes, json!(["rejected", "rejected"]));
    assert_eq!(open.client().remaining("user=a").await, 0);
    let frame = format!("Object.assign(document.createElement('iframe'), {{src: {:?}}})", open.admin_url("/"));
    browser.evaluate(&format!("void document.body.append({frame})"));
    let is_about_framing = |complaint: &Value| complaint.to_string().contains("frame-ancestors");
    eventually("the frame to be refused", async || browser.complaints().iter().any(is_about_framing)).await;
}
