//! The bytes in Redis, which later releases must read.

use sluicegate::limiter::Adjustment;

use super::{RULES, run, start};
use crate::support::{Redis, Server};

/// Each with its id. An id is the start of a SHA-256, and its remainder by 512 is the segment.
const LINES: [(&str, &str); 4] = [
    (
        "b6db2d815f75fbfa",
        r#"{"kind":"override","counter":"test:user=a:f12mo","limit":"year","times":2.5,"domain":"test","descriptor":"user=a","made":"2027-01-04T10:00:00Z","until":"2199-01-01T00:00:00Z","reason":"launch"}"#,
    ),
    (
        "08f0ac993acf12ec",
        r#"{"kind":"override","counter":"test:user=b%252C:f12mo","limit":"year","to":7,"domain":"test","descriptor":"user=b%2C","made":"2027-01-04T10:00:00Z","until":null}"#,
    ),
    (
        "b5e86df6d25e40d6",
        r#"{"kind":"credit","counter":"test:user=a:f12mo","limit":"year","amount":10,"fades_from":"2198-01-01T00:00:00Z","domain":"test","descriptor":"user=a","made":"2027-01-04T10:00:00Z","until":"2199-01-01T00:00:00Z"}"#,
    ),
    (
        "91a4d647b30bd05f",
        r#"{"kind":"block","domain":"test","descriptor":"api_key=sha256:9f86d081884c7d65,ip=192.0.2.0/24","made":"2027-01-04T10:00:00Z","until":null}"#,
    ),
];

const STAMPS: &str = "rl:{0}sluicegate-adjustments";

fn segment(id: &str) -> u64 {
    u64::from_str_radix(id, 16).unwrap() % 512
}

#[test]
fn the_stored_lines_do_not_change() {
    for (id, line) in LINES {
        let adjustment: Adjustment = serde_json::from_str(line).unwrap();
        assert_eq!(serde_json::to_string(&adjustment).unwrap(), line);
        assert_eq!(adjustment.id().unwrap().to_string(), id);
    }
}

#[tokio::test]
async fn a_sensitive_value_is_neither_stored_nor_shown() {
    let redis = Redis::start().await;
    let rules = "{domain: test, descriptors: [
        {key: card, sensitive: true, rate_limit: {requests_per_unit: 1, unit: year, notify_at: [100%]}},
        {key: name, sensitive: false, rate_limit: {requests_per_unit: 1, unit: year}}]}";
    let server = start(Server::with_rules(rules).redis(&redis)).await;
    let mut all = String::new();
    for command in [
        "override set test card=hush1 --to 3 --for 1h",
        "counters credit test card=hush1 2",
        "block test card=hush2,other=x --for 1h",
        "block test card=192.0.2.7/32 --for 1h",
        "explain test card=hush1",
    ] {
        all += &run(&server, command).await.stdout;
    }
    let client = server.client();
    let passed = ["card=hush1", "other=x,card=hush2", "card=192.0.2.7"].map(|it| client.passes(it, 9));
    assert_eq!(futures_util::future::join_all(passed).await, [5, 0, 0]);
    server.wait_for_log("has reached a mark").await;
    all.extend(redis.keys("*adjustments-*").iter().map(|key| redis.query::<String>(&["GET", key])));
    all += &(redis.keys("*").concat() + &server.log());
    assert!(!all.contains("hush") && !all.contains("192.0.2.7"), "{all}");

    for value in ["listed".to_owned(), "long".repeat(99)] {
        let descriptor = format!("card={value}");
        assert_eq!(run(&server, &format!("counters credit test {descriptor} 9")).await.code, 0);
        assert_eq!(client.passes(&descriptor[..], 1).await, 1);
        let shown = run(&server, &format!("counters list --contains {value}")).await.stdout;
        let hash = shown.split_whitespace().find(|word| word.starts_with("card=#")).unwrap();
        run(&server, &format!("block test {hash} --for 1h")).await;
        assert_eq!(client.passes(&descriptor[..], 1).await, 0, "a block of what a list shows");
    }

    run(&server, "block test name=later --for 1h").await;
    server.replace_rules(&rules.replace("false", "true"));
    server.wait_until("the mask", async || !run(&server, "override list").await.stdout.contains("later")).await;
    assert_eq!(client.passes("name=later", 1).await, 0);
}

#[tokio::test]
async fn a_stored_table_is_read_and_a_later_releases_lines_are_kept() {
    const LATER: &str = r#"{"kind":"not_invented_yet"}"#;
    let redis = Redis::start().await;
    let key = |id| format!("{STAMPS}-{}", segment(id));
    redis.query::<()>(&["SETRANGE", STAMPS, "2047", "\0"]);
    for (id, line) in LINES {
        redis.query::<()>(&["APPEND", &key(id), &format!("{line}\n{LATER}\n")]);
        redis.query::<()>(&["SETRANGE", STAMPS, &(4 * segment(id)).to_string(), "abcd"]);
    }
    let server = start(Server::with_rules(RULES).redis(&redis).env("CACHE_KEY_PREFIX", "rl:")).await;
    let client = server.client();
    assert_eq!([client.passes("user=a", 30).await, client.passes("ip=192.0.2.1,api_key=test", 1).await], [18, 0]);

    run(&server, "unblock test ip=192.0.2.0/24,api_key=test").await;
    assert_eq!(redis.query::<String>(&["GET", &key(LINES[3].0)]), format!("{LATER}\n"));
    run(&server, "block test api_key=test,ip=192.0.2.0/24 --forever").await;
    let stored: String = redis.query(&["GET", &key(LINES[3].0)]);
    let made = regex::Regex::new(r#""made":"[^"]+""#).unwrap();
    assert_eq!(made.replace(&stored, r#""made":"2027-01-04T10:00:00Z""#), format!("{}\n{LATER}\n", LINES[3].1));
}
