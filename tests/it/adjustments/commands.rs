//! What the commands and the API say, and who may use them.

use serde_json::json;

use super::{RULES, run, start, try_run};
use crate::support::{Server, delete, get, post, sluicegate};

#[tokio::test]
async fn changes_are_listed_explained_logged_and_ended_without_showing_a_secret() {
    let server = start(Server::with_rules(RULES)).await;
    let (client, mut shown) = (server.client(), String::new());
    assert_eq!(try_run(&server, "override list").await.code, 1);
    for command in [
        "override set test api_key=hush --name yearly --times 5 --until 2199-01-08 --reason launch",
        "counters credit test api_key=hush 10 --name yearly",
        "block test api_key=stolen --for 30d --reason fraud",
        "block nowhere ip=192.0.2.0/24 --forever",
    ] {
        shown += &run(&server, command).await.stdout;
    }
    assert_eq!([client.passes("api_key=hush", 30).await, client.passes("api_key=stolen", 1).await], [25, 0]);
    let counters = run(&server, "counters get test api_key=hush --json").await.json();
    assert_eq!(counters["counters"][1]["limit"]["requests_per_unit"], 25);

    let listed = run(&server, "override list test --contains hush --json").await.json();
    let [credit, raised] = [0, 1].map(|i| &listed["adjustments"][i]);
    assert_eq!((&credit["kind"], &credit["amount"]), (&json!("credit"), &json!(10)), "{listed}");
    assert_eq!((&raised["times"], &raised["until"]), (&json!(5.0), &json!("2199-01-08T00:00:00Z")), "{listed}");
    let blocks = run(&server, "override list --kind block").await.stdout;
    assert!(blocks.lines().count() == 3 && blocks.contains("forever") && blocks.contains("fraud"), "{blocks}");

    let explained = run(&server, "explain test api_key=hush api_key=stolen").await.stdout;
    for text in
        ["25 per year", "yearly: times 5 until 2199-01-08T00:00:00Z (launch); the rule says 3", "is blocked until"]
    {
        assert!(explained.contains(text), "{text} in {explained}");
    }

    let by_id = format!("override delete --id {}", credit["id"].as_str().unwrap());
    for command in ["override delete test api_key=hush", &by_id, "unblock test api_key=stolen --reason cleared"] {
        shown += &run(&server, command).await.stdout;
        assert_eq!(try_run(&server, command).await.code, 1, "{command}");
    }
    assert_eq!(client.passes("api_key=stolen", 5).await, 3);
    server.wait_for_log("cleared").await;
    assert_eq!([server.logged("was made through"), server.logged("was ended through")], [4, 3]);
    let all = format!("{shown}{listed}{blocks}{explained}{}", server.log());
    assert!(!all.contains("hush") && !all.contains("stolen") && server.logged("launch") == 1, "{all}");
    assert_eq!(server.metrics().await.sum("sluicegate_blocked_calls_total", &[]), 1.0);
}

#[tokio::test]
async fn a_change_that_cannot_be_meant_is_refused_with_its_cause() {
    let server = start(Server::with_rules(RULES)).await;
    for (command, cause) in [
        ("override set test user=a --to 5", "--forever"),
        ("override set test user=a --to 5 --times 2 --for 1h", "cannot be used with"),
        ("override set test user=a --times 0 --for 1h", "above 0"),
        ("override set test user=a --times NaN --for 1h", "above 0"),
        ("override set test user=a --to 9007199254740992 --for 1h", "at most"),
        ("override set test nobody=a --to 5 --for 1h", "no limit applies"),
        ("override set test api_key=a --to 5 --for 1h", r#""burst", "yearly""#),
        ("block test user=a --for 5", "such as 90s"),
        ("block test user=a --until 2020-01-01", "has passed"),
        ("block test user=a --until Friday", "not a day"),
        ("block test ip=10.0.0.0/40 --for 1h", "not a network"),
        (&format!("block test user=a --for 1h --reason {}", "x".repeat(501)), "500 characters"),
        ("counters credit test user=a 0", "from 1"),
        ("counters credit test api_key=a 5 --name burst", "no window"),
        ("override delete --id 12", "not one that a list gave"),
    ] {
        try_run(&server, command).await.failed_with(cause);
    }
    assert_eq!(try_run(&server, "override list").await.code, 1);
}

#[tokio::test]
async fn the_read_token_reads_and_changes_nothing() {
    let tokens = [("ADMIN_TOKEN", "write"), ("ADMIN_READ_TOKEN", "read")];
    let server = start(Server::with_rules(RULES).envs(&tokens)).await;
    run(&server, "block test user=a --for 1h --admin-token write").await;
    for command in ["override list", "counters get test user=a", "explain test user=a"] {
        run(&server, &format!("{command} --admin-token read")).await;
    }
    for command in [
        "block test user=b --for 1h",
        "unblock test user=a",
        "override set test user=a --to 9 --for 1h",
        "override delete test user=a",
        "override delete --id 0123456789abcdef",
        "counters credit test user=a 5",
        "counters reset test user=a",
    ] {
        try_run(&server, &format!("{command} --admin-token read")).await.failed_with("can only read");
        try_run(&server, command).await.failed_with("ADMIN_TOKEN");
    }

    let same = Server::with_rules(RULES).envs(&[("ADMIN_TOKEN", "a"), ("ADMIN_READ_TOKEN", "a")]).spawn();
    assert!(!same.exited().await.success() && same.logged("ADMIN_READ_TOKEN is the same") == 1);
}

#[tokio::test]
async fn only_a_block_with_an_end_promises_a_retry() {
    let server = start(Server::with_rules(RULES)).await;
    for (user, end, has_retry) in [("a", "--for 1h", true), ("b", "--forever", false)] {
        run(&server, &format!("block test user={user} {end}")).await;
        let call = json!({"domain": "test", "descriptors": [{"entries": [{"key": "user", "value": user}]}]});
        let reply = post(&server.http_url("/json"), &[], call.to_string()).await.unwrap();
        let wait =
            reply.header("retry-after").map(|seconds| (3_400..=3_600).contains(&seconds.parse::<u32>().unwrap()));
        assert_eq!((reply.status, wait), (429, has_retry.then_some(true)));
    }
}

#[tokio::test]
async fn a_refund_that_is_cut_short_says_so() {
    let server = start(Server::with_rules(RULES)).await;
    server.client().passes("user=a", 3).await;
    let refund = async |amount| {
        sluicegate(format!("call test user=a --refund {amount} --json -s {}", server.grpc_address())).await
    };
    let (whole, short) = (refund(1).await, refund(10_000).await);
    assert_eq!((&whole.json()["statuses"][0]["remaining"], &*whole.stderr), (&json!(1), ""));
    assert!(short.code == 0 && short.stderr.contains("user=a gained 2 of 10000"), "{short:?}");
}

#[tokio::test]
async fn another_site_cannot_change_anything() {
    let server = start(Server::with_rules(RULES)).await;
    let (credit, from) = ("/api/credit?domain=test&descriptor=user%3Da&amount=5", [("origin", "https://site.example")]);
    assert_eq!(post(&server.admin_url(credit), &from, "").await.unwrap().status, 403);
    assert_eq!(delete(&server.admin_url("/api/adjustment?id=0123456789abcdef"), &from).await.unwrap().status, 403);
    assert_eq!(get(&server.admin_url(credit), &[]).await.unwrap().status, 405);
}
