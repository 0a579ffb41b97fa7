//! The sums over all the replicas that share a Redis.

use std::time::Duration;

use serde_json::{Value, json};

use super::{RULES, ask, browser::Browser, column, read, start};
use crate::{
    sources::control_plane::{ControlPlane, per_day, resource},
    support::{Cluster, Redis, Server, ServerBuilder, clear_of_window_edge, eventually, free_port},
};

/// A replica that has only the manual's ACL, which [`restrict`] sets.
fn restricted(server: ServerBuilder) -> ServerBuilder {
    server.envs(&[("REDIS_USERNAME", "sluicegate"), ("REDIS_AUTH", "PASSWORD"), ("CACHE_KEY_PREFIX", "limits:")])
}

/// The manual's first line is for any Redis, and its second for Cluster.
fn restrict(redis: &Redis, lines: usize) {
    let manual = include_str!("../../../docs/redis.md").lines();
    manual.filter(|line| line.starts_with("ACL SETUSER")).take(lines).for_each(|line| redis.run(line));
}

async fn fleet_when(server: &Server, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut fleet = Value::Null;
    eventually(what, async || {
        fleet = read(server, "/api/fleet").await;
        holds(&fleet)
    })
    .await;
    fleet
}

/// `user=spread` is the worst key of the fleet, though it is the worst of no replica.
async fn refuse_some(replicas: &[Server; 3]) {
    replicas[0].client().passes("user=spread", 3).await;
    for (i, replica) in replicas.iter().enumerate() {
        assert_eq!(replica.client().passes("user=spread", 2).await, 0);
        assert_eq!(replica.client().passes(format!("user=own{i}"), 6).await, 3);
    }
}

#[tokio::test]
async fn any_replica_adds_up_all_that_are_alive_within_the_manuals_acl() {
    let redis = Redis::start().await;
    restrict(&redis, 1);
    let replica = || start(restricted(Server::with_rules(RULES)).redis(&redis));
    let replicas: [Server; 3] = tokio::join!(replica(), replica(), replica()).into();
    refuse_some(&replicas).await;
    assert_eq!(redis.keys("*sluicegate-reports*"), [""; 0], "nothing is written until somebody looks");

    let fleet = fleet_when(&replicas[1], "three replicas", |fleet| fleet["replicas"] == 3).await;
    assert_eq!([&fleet["calls"]["allowed"], &fleet["calls"]["refused"]], [12.0, 15.0]);
    assert_eq!(column(&fleet["busiest_rules"], "path"), json!(["user"]));
    let worst = &read(&replicas[1], "/api/refused?scope=fleet").await["keys"][0];
    assert_eq!(
        [&worst["descriptor"], &worst["refusals"], &worst["rule"]],
        [&json!("user=spread"), &json!(6), &json!("user")]
    );

    let client = replicas[2].client();
    eventually("another replica's rate", async || {
        client.passes("trial=a", 20).await;
        let fleet = read(&replicas[0], "/api/fleet").await;
        let rule = &fleet["busiest_rules"][0];
        rule["path"] == "trial"
            && rule["per_second"]["shadowed"].as_f64() > Some(0.0)
            && fleet["per_second"]["allowed"].as_f64() > Some(0.0)
    })
    .await;

    replicas[2].kill();
    let fleet = fleet_when(&replicas[0], "two replicas", |fleet| fleet["replicas"] == 2).await;
    assert_eq!(fleet["calls"]["refused"], 10.0);
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
async fn a_report_is_small_and_masked_whatever_is_refused() {
    let redis = Redis::start().await;
    let rules = "{domain: test, descriptors: [{key: user, rate_limit: &none {requests_per_unit: 0, unit: hour}},
        {key: token, rate_limit: *none}]}";
    let server = start(Server::with_rules(rules).redis(&redis)).await;
    server.client().passes("token=HUNTER", 9).await;
    server.client().call((0..400).map(|i| format!("user={i:01500};")).collect::<String>()).await;
    fleet_when(&server, "the report", |fleet| fleet["replicas"] == 1).await;

    let report = |key: &String| redis.query::<Option<Vec<u8>>>(&["GET", key]);
    let mut reports = Vec::new();
    eventually("the report's key", async || {
        reports = redis.keys("*sluicegate-reports-*").iter().filter_map(report).collect();
        read(&server, "/api/fleet").await["replicas"] == 1 && !reports.is_empty()
    })
    .await;
    let text = String::from_utf8_lossy(&reports[0]);
    assert!(text.len() < 14 << 10 && text.contains("token=sha256:") && !text.contains("HUNTER"), "{text}");
    assert_eq!(read(&server, "/api/refused?scope=fleet&contains=HUNTER").await["keys"][0]["refusals"], 9);
    assert_eq!(ask(&start(Server::with_rules(RULES)).await, "/api/fleet").await.0, 404);
}

#[tokio::test]
async fn the_dashboard_shows_a_fleet_on_cluster_with_rules_from_xds() {
    let cluster = Cluster::start().await;
    cluster.nodes.iter().for_each(|node| restrict(node, 2));
    clear_of_window_edge(Duration::from_hours(24), Duration::from_secs(300)).await;
    let port = free_port();
    let mut plane = ControlPlane::start(port, None).await;
    let (mut replicas, mut streams) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let server = restricted(Server::builder()).cluster(&cluster).env("CONFIG_TYPE", "GRPC_XDS_SOTW");
        let server = server.env("CONFIG_GRPC_XDS_SERVER_URL", format!("127.0.0.1:{port}")).spawn();
        let (mut stream, _) = plane.accept().await;
        stream.push("1", vec![resource("test", vec![per_day("user", 3)])]).await;
        server.wait_until_healthy().await;
        replicas.push(server);
        streams.push(stream);
    }
    let Ok(replicas) = <[Server; 3]>::try_from(replicas) else { unreachable!() };
    refuse_some(&replicas).await;

    let browser = Browser::start().await;
    browser.open(&replicas[1].admin_url("/"));
    browser.wait_for("#scope-note", "sum over 3 replicas").await;
    browser.wait_for("#refused-note", "15 since").await;
    browser.wait_for("#busiest", "user").await;
    browser.wait_for("#refused code", "user=spread").await;
    browser.click("#refused a");
    browser.wait_for("[data-label=Used]", "3").await;
    browser.click("#counters a.rule");
    browser.wait_for("#tree", "3 per day").await;
    streams[1].push("2", vec![resource("test", vec![per_day("user", 8)])]).await;
    browser.wait_for("#tree", "8 per day").await;

    browser.click("nav a[href='#overview']");
    browser.click("#scope-replica");
    browser.wait_for("#scope-note", "alone").await;
    browser.wait_for("#refused code", "user=own1").await;
    assert!(browser.text("#refused-note").starts_with("5 since"));

    browser.click("#scope-fleet");
    browser.wait_for("#scope-note", "sum over 3 replicas").await;
    cluster.nodes.iter().for_each(|node| node.kill());
    browser.wait_for("#scope-note", "alone").await;
    browser.wait_for("#refused-note", "5 since").await;
}
