//! What the admin port answers.

use serde_json::json;

use super::{HOSTILE, RULES, ask, column, numbered_rules, read, start};
use crate::support::{Redis, Server, delete, eventually, free_port, get, post, sluicegate};

#[tokio::test]
async fn the_references_pages_show_rules_and_statistics() {
    let server = start(Server::with_rules(RULES)).await;
    server.client().passes("user=a", 5).await;
    for (path, line) in [
        ("/rlconfig", "test.user: unit=YEAR requests_per_unit=3, shadow_mode: false, quota_mode: false"),
        ("/stats", "ratelimit.service.rate_limit.test.user.over_limit: 2"),
        ("/", "/rlconfig: the rules in force, a line for each limit"),
    ] {
        let reply = get(&server.admin_url(path), &[]).await.unwrap();
        assert_eq!(reply.header("content-type"), Some("text/plain; charset=utf-8"));
        assert!(reply.body.lines().any(|it| it == line), "{reply:?}");
    }
}

#[tokio::test]
async fn the_status_counts_calls_by_rule_and_names_the_most_refused() {
    let server = start(Server::with_rules(RULES)).await;
    let client = server.client();
    for (descriptor, times) in [("user=a", 4), (HOSTILE, 6), ("trial=a", 3)] {
        client.passes(descriptor, times).await;
    }
    let status = read(&server, "/api/status").await;
    assert_eq!(["allowed", "refused"].map(|verdict| status["calls"][verdict].clone()), [9, 4]);
    let timed = status["calls"]["latency"]["counts"].as_array().unwrap().iter().map(|count| count.as_u64().unwrap());
    assert_eq!(timed.sum::<u64>(), 13);
    let busiest = json!([
        {"domain": "test", "path": "user", "allowed": 6, "refused": 4, "shadowed": 0},
        {"domain": "test", "path": "trial", "allowed": 1, "refused": 0, "shadowed": 2},
    ]);
    assert_eq!(status["busiest_rules"], busiest);
    assert_eq!(status["store"]["shared"], false);

    let keys = &read(&server, "/api/refused").await["keys"];
    assert_eq!((column(keys, "descriptor"), column(keys, "refusals")), (json!([HOSTILE, "user=a"]), json!([3, 1])));
}

#[tokio::test]
async fn a_rule_that_has_just_become_busy_ranks_first() {
    let server = start(Server::with_rules(&numbered_rules(120))).await;
    let client = server.client();
    let earlier: Vec<_> = (0..110).map(|i| format!("user=u{i}")).collect();
    client.passes(earlier.join(";"), 5).await;
    assert_eq!(read(&server, "/api/status").await["busiest_rules"].as_array().unwrap().len(), 100);
    client.call("user=u119").await;
    assert_eq!(read(&server, "/api/status").await["busiest_rules"][0]["path"], "user=u119");
}

#[tokio::test]
async fn a_store_that_is_down_shows_in_the_status_and_fails_look_ups() {
    let redis = Redis::start().await;
    let server = start(Server::with_rules(RULES).redis(&redis)).await;
    server.client().call("user=a").await;
    let store = &read(&server, "/api/status").await["store"];
    assert!(store["shared"] == true && store["connected"] == true && store["scripts"].as_u64() > Some(0), "{store}");

    redis.kill();
    eventually("the fault to show", async || read(&server, "/api/status").await["store"]["faults"][0].is_string())
        .await;
    for path in ["/api/counters", "/api/counter?domain=test&descriptor=user=a"] {
        let (status, body) = ask(&server, path).await;
        assert!(status == 503 && body["error"].as_str().unwrap().contains("the store failed"), "{body}");
    }
}

#[tokio::test]
async fn rules_are_paged_and_searched() {
    let server = start(Server::with_rules(&numbered_rules(250))).await;
    server.client().passes("user=u249", 10).await;
    for (query, found, shown, first) in [
        ("", 250, 100, "user=u0"),
        ("offset=200", 250, 50, "user=u200"),
        ("search=TEST+u24", 11, 11, "user=u24"),
        ("search=u24&offset=1&limit=2", 11, 2, "user=u240"),
    ] {
        let page = read(&server, &format!("/api/rules?{query}")).await;
        assert_eq!((&page["found"], page["rules"].as_array().unwrap().len()), (&json!(found), shown), "{query}");
        assert_eq!(page["rules"][0]["path"], first);
    }
    let rule = &read(&server, "/api/rules?search=u249").await["rules"][0];
    assert_eq!(rule["calls"], json!({"allowed": 9, "refused": 1, "shadowed": 0}));
    assert_eq!(read(&server, "/api/rules?offset=999").await["rules"], json!([]));
}

#[tokio::test]
async fn a_refused_reload_shows_with_its_mistakes_beside_the_old_rules() {
    let server = start(Server::with_rules(RULES)).await;
    server.replace_rules(&RULES.replacen("unit: year", "unit: yaer", 1));
    eventually("the reload", async || read(&server, "/api/status").await["rules"]["last_load_failed"] == true).await;
    let page = read(&server, "/api/rules").await;
    let problem = &page["loading"]["last_load"]["problems"][0];
    assert!(problem["line"] == 4 && problem["message"].as_str().unwrap().contains("yaer"), "{problem}");
    assert_eq!(column(&page["rules"], "path"), json!(["user", "trial", "customer", "path=/login,address"]));
}

#[tokio::test]
async fn before_any_rules_arrive_the_port_says_so() {
    let control_plane = format!("127.0.0.1:{}", free_port());
    let xds = Server::builder().env("CONFIG_TYPE", "GRPC_XDS_SOTW").env("CONFIG_GRPC_XDS_SERVER_URL", control_plane);
    let server = xds.spawn();
    server.wait_for_log(r#"listener="admin""#).await;
    let fault_shows = async || read(&server, "/api/status").await["rules"]["connection_fault"].is_string();
    eventually("the control plane's absence to show", fault_shows).await;
    assert_eq!(read(&server, "/api/rules").await["found"], 0);
    for path in ["/api/counters", "/api/explain?domain=test&descriptor=a=b"] {
        assert_eq!(ask(&server, path).await, (503, json!({"error": "no rules have been loaded yet"})));
    }
}

#[tokio::test]
async fn explaining_names_each_descriptors_rule_and_key_and_counts_nothing() {
    let redis = Redis::start().await;
    let server = start(Server::with_rules(RULES).redis(&redis).env("CACHE_KEY_PREFIX", "rl:")).await;
    let answer = read(&server, "/api/explain?domain=test&descriptor=user=a&descriptor=path=/logn,address=::1").await;
    let [matched, missed] = [0, 1].map(|i| &answer["descriptors"][i]);
    assert_eq!((&matched["rule"]["path"], &missed["miss"]["entry"]), (&json!("user"), &json!("path=/logn")));
    assert_eq!(redis.keys("*user*"), [""; 0]);
    server.client().call("user=a").await;
    assert_eq!(column(&matched["counters"], "key"), json!(redis.keys("*user*")));

    let ran =
        sluicegate(format!("explain --json --server {} test user=a path=/logn,address=::1", server.admin_url("")))
            .await;
    assert_eq!((ran.code, ran.json()), (1, answer));
}

#[tokio::test]
async fn only_delete_resets_and_the_log_says_so() {
    let server = start(Server::with_rules(RULES)).await;
    let (client, path) = (server.client(), "/api/counter?domain=test&descriptor=user=a");
    client.passes("user=a", 2).await;
    assert_eq!(read(&server, path).await["counters"][0]["used"], 2);
    assert_eq!(post(&server.admin_url(path), &[], "").await.unwrap().status, 405);
    assert_eq!(client.remaining("user=a").await, 1);
    assert_eq!(delete(&server.admin_url(path), &[]).await.unwrap().status, 200);
    assert_eq!(client.remaining("user=a").await, 3);
    server.wait_for_log("a counter was reset").await;
}

#[tokio::test]
async fn a_bad_request_is_told_its_mistake() {
    let server = start(Server::with_rules(RULES)).await;
    let too_many = format!("/api/explain?domain=test{}", "&descriptor=a=b".repeat(65));
    for (path, status, cause) in [
        ("/api/counter?descriptor=a=b", 400, "domain is missing"),
        ("/api/counter?domain=test", 400, "descriptor is missing"),
        ("/api/counter?domain=test&descriptor=user", 400, "not key=value"),
        ("/api/counter?domain=test&descriptor=a=1&descriptor=a=2", 400, "more than once"),
        ("/api/counter?domain=test&descriptor=user=%FF", 400, "%25FF"),
        ("/api/counters?domian=test", 400, "not one of domain"),
        ("/api/counters?limit=0", 400, "from 1 to 1000"),
        ("/api/counters?cursor=next", 400, "not one that a page gave"),
        ("/api/rules?limit=1001", 400, "from 1 to 1000"),
        ("/api/explain?domain=test", 400, "no descriptors"),
        (&too_many, 400, "at most 64"),
        ("/api/nothing", 404, "no such path"),
    ] {
        let (got, body) = ask(&server, path).await;
        assert!(got == status && body["error"].as_str().unwrap().contains(cause), "{path}: {got} {body}");
    }
    for cursor in ["99-0", "0-18446744073709551615", "0-4294967295"] {
        assert_eq!(read(&server, &format!("/api/counters?cursor={cursor}")).await["counters"], json!([]));
    }
}
