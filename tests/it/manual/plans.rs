//! The recipes for plans and for lock-outs, run from the page's own text.

use serde_json::Value;

use super::recipes::{envoy_on_route, passes, start};
use crate::support::{Server, eventually, sluicegate};

async fn run(server: &Server, command: &str) -> Value {
    sluicegate(format!("{command} --json --server 127.0.0.1:{}", server.ports.admin)).await.json()
}

async fn used(server: &Server, descriptor: &str) -> Value {
    run(server, &format!("counters get api {descriptor}")).await["counters"].as_array().unwrap().last().unwrap()["used"]
        .clone()
}

#[tokio::test]
async fn a_plan_prices_endpoints_and_an_upgrade_keeps_the_usage() {
    let (server, ordinary) = start("Paid plans").await;
    let export = envoy_on_route("Paid plans", 1, &server).await;
    let [free, pro] = ["free", "pro"].map(|plan| [("x-plan", plan), ("x-account-id", "acme")]);

    // The burst refuses, and that spends nothing of the month. The bucket refills meanwhile.
    let exports = passes(&export, "/export", &free).await;
    assert!((2..10).contains(&exports), "{exports}");
    assert_eq!(used(&server, "plan=free,account=acme").await, 10 * exports);

    assert_eq!(ordinary.get("/", &pro).await.status, 200);
    assert_eq!(used(&server, "plan=pro,account=acme").await, 10 * exports + 1);

    let to = 10 * exports + 4;
    run(&server, &format!("override set api plan=pro,account=acme --name monthly --to {to} --for 1h")).await;
    assert_eq!(export.get("/export", &pro).await.status, 429);
    assert_eq!(passes(&ordinary, "/", &pro).await, 3, "a price that does not fit leaves the rest");
    server.wait_for_log(r#"descriptor="account=acme" limit="monthly" mark="100%""#).await;
    run(&server, "counters credit api plan=pro,account=acme 10 --name monthly").await;
    assert_eq!(passes(&export, "/export", &pro).await, 1);
}

#[tokio::test]
async fn only_failed_logins_lead_to_a_lock_out() {
    let (server, envoy) = start("A lock-out that grows").await;
    // The upstream answers with the request's headers.
    let [failure, success] = ["0", "1"].map(|ok| [("x-forwarded-for", "198.51.100.1"), ("x-login-ok", ok)]);
    for failed in 1..=4 {
        assert_eq!(envoy.get("/", &failure[..1 + failed % 2]).await.status, 200);
        for _ in 0..3 {
            assert_eq!(envoy.get("/", &success).await.status, 200);
            let counted = async || used(&server, "generic_key=login,remote_address=198.51.100.1").await;
            eventually("the refund", async || counted().await == failed).await;
        }
    }
    assert_eq!(passes(&envoy, "/", &failure).await, 1);
    assert_eq!(envoy.get("/", &success).await.status, 429);
    let locked = run(&server, "counters reset api generic_key=login,remote_address=198.51.100.1").await;
    let counter = &locked["counters"][0];
    assert!(counter["in_penalty"] == true && counter["reset_seconds"].as_u64() > Some(840), "{locked}");
    assert_eq!(counter["limit"]["penalty"], "penalty 15m times 2 up to 1d");
    assert_eq!(envoy.get("/", &success).await.status, 200);
}
