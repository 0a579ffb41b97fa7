//! Each recipe, run from the page's own text.

use std::{fs, process::Command, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::Page;
use crate::support::{
    Envoy, PATIENCE, Process, Redis, Request, Server, ServerBuilder, Verdict, clear_of_window_edge, eventually,
    free_port, get, output_of, tool,
};

const ALICE: &[(&str, &str)] = &[("x-user-id", "alice")];

fn recipe(heading: &str, language: &str) -> Vec<String> {
    Page::read("docs/recipes.md").section(heading).blocks(language)
}

fn server(heading: &str) -> ServerBuilder {
    Server::with_rules(&recipe(heading, "yaml")[0])
}

async fn envoy(heading: &str, server: &Server) -> Envoy {
    envoy_on_route(heading, 0, server).await
}

/// Stands behind one load balancer, so that `x-forwarded-for` chooses the client's address.
pub async fn envoy_on_route(heading: &str, route: usize, server: &Server) -> Envoy {
    let route: Value = yaml_serde::from_str(&recipe(heading, "yaml")[1 + route]).unwrap();
    let mut config = Envoy::config(server.ports.grpc, &route["rate_limits"].to_string());
    config.pointer_mut(Envoy::FILTER).unwrap()["domain"] = json!("api");
    let manager = Envoy::FILTER.strip_suffix("/http_filters/0/typed_config").unwrap();
    config.pointer_mut(manager).unwrap()["xff_num_trusted_hops"] = json!(1);
    Envoy::start(config).await
}

pub async fn start(heading: &str) -> (Server, Envoy) {
    let server = server(heading).start().await;
    let envoy = envoy(heading, &server).await;
    clear_of_window_edge(Duration::from_hours(1), PATIENCE).await;
    (server, envoy)
}

/// How many requests pass before the first 429, up to 200.
pub async fn passes(envoy: &Envoy, path: &str, headers: &[(&str, &str)]) -> usize {
    for passed in 0..200 {
        match envoy.get(path, headers).await.status {
            200 => {}
            429 => return passed,
            status => panic!("status {status}"),
        }
    }
    200
}

async fn passes_from(envoy: &Envoy, address: &str) -> usize {
    passes(envoy, "/", &[("x-forwarded-for", address)]).await
}

#[tokio::test]
async fn a_tolerant_limit_in_a_sidecar_keeps_its_bound() {
    let (heading, redis) = ("A large limit in a sidecar", Redis::start().await);
    let server = server(heading).redis(&redis).start().await;
    let envoy = envoy(heading, &server).await;
    clear_of_window_edge(Duration::from_hours(24), PATIENCE).await;
    eventually("the replica to be counted", async || server.metrics().await.sum("sluicegate_replicas", &[]) == 1.0)
        .await;
    assert!((100..=110).contains(&passes(&envoy, "/", ALICE).await));
}

#[tokio::test]
async fn each_user_has_a_burst_of_their_own() {
    let (_server, envoy) = start("Per user").await;
    for user in ["alice", "bob"] {
        // The bucket refills meanwhile.
        assert!((20..30).contains(&passes(&envoy, "/", &[("x-user-id", user)]).await));
    }
}

#[tokio::test]
async fn an_ipv6_network_is_one_caller_and_the_own_network_is_exempt() {
    let (_server, envoy) = start("Per IP address").await;
    // The window slides meanwhile.
    assert!((30..40).contains(&passes_from(&envoy, "2001:db8::1").await));
    assert!(passes_from(&envoy, "2001:db8::2").await < 10);
    assert!((30..40).contains(&passes_from(&envoy, "198.51.100.1").await));
    assert_eq!(passes_from(&envoy, "192.0.2.1").await, 200);
}

#[tokio::test]
async fn an_endpoint_has_one_limit_whatever_the_query() {
    let (_server, envoy) = start("Per endpoint").await;
    assert_eq!(passes(&envoy, "/reports?page=1", &[]).await, 10);
    assert_eq!(passes(&envoy, "/reports/7", &[]).await, 0);
    assert_eq!(envoy.get("/", &[]).await.status, 200);
}

#[tokio::test]
async fn logins_are_limited_with_redis_and_without() {
    let redis = Redis::start().await;
    let server = server("Login protection").redis(&redis).start().await;
    let envoy = envoy("Login protection", &server).await;
    assert_eq!(passes_from(&envoy, "198.51.100.1").await, 5);
    redis.kill();
    assert_eq!(passes_from(&envoy, "198.51.100.2").await, 5);
}

#[tokio::test]
async fn a_customers_month_ends_on_their_own_day() {
    let (server, envoy) = start("Billing from the sign-up day").await;
    let spend = Request::new("customer=acme,signed_up=2026-03-15").domain("api").hits(998);
    assert_eq!(server.client().verdict(spend).await, Verdict::Ok);
    let headers = [("x-customer-id", "acme"), ("x-signed-up", "1773570000")];
    assert_eq!(passes(&envoy, "/", &headers).await, 2);
    let wait: i64 = envoy.get("/", &headers).await.header("x-ratelimit-reset").unwrap().parse().unwrap();
    let end = (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(wait)).to_string();
    assert!(end.contains("-15T00:0"), "{end}");
}

#[tokio::test]
async fn a_feeds_addresses_are_refused_and_a_failed_download_changes_nothing() {
    const HEADING: &str = "A block list from a feed";
    let builder = server(HEADING);
    let folder = builder.folder().to_owned();
    fs::write(folder.join("blocked.txt"), "").unwrap();
    let server = builder.start().await;
    let envoy = envoy(HEADING, &server).await;
    let status = async |address| envoy.get("/", &[("x-forwarded-for", address)]).await.status;
    assert_eq!(status("198.51.100.7").await, 200);

    let download = |url: String| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &recipe(HEADING, "sh")[0]]).current_dir(&folder).env("FEED_URL", url).env("no_proxy", "*");
        shell.output().unwrap().status.success()
    };
    fs::write(folder.join("feed"), "; A feed\n198.51.100.0/24 ; SBL1\n").unwrap();
    assert!(download(format!("file://{}/feed", folder.display())));
    assert!(!download(server.http_url("/no-such-feed")));
    server.wait_until("the new list", async || server.logged("loaded the rules") == 2).await;
    assert_eq!([status("198.51.100.7").await, status("198.51.101.7").await], [429, 200]);
}

#[tokio::test]
async fn reported_tokens_exhaust_a_tenants_budget() {
    let (server, envoy) = start("LLM token budgets").await;
    // The upstream answers with the request's headers.
    let request = [("x-tenant-id", "acme"), ("x-tokens-used", "600000")];
    for reported in [600_000.0, 1_200_000.0] {
        assert_eq!(envoy.get("/", &request).await.status, 200);
        let spent = async || server.metrics().await.sum("ratelimit_service_rate_limit_total_hits", &[]);
        eventually("the report", async || spent().await == reported).await;
    }
    assert_eq!(envoy.get("/", &request).await.status, 429);
    assert_eq!(envoy.get("/", &[("x-tenant-id", "other")]).await.status, 200);
}

#[tokio::test]
async fn a_shadow_limit_counts_while_the_real_one_refuses() {
    let (server, envoy) = start("Rolling out in shadow mode").await;
    assert_eq!(passes(&envoy, "/", ALICE).await, 100);
    assert_eq!(server.metrics().await.sum("ratelimit_service_rate_limit_shadow_mode", &[]), 91.0);
}

/// Checks the program with each of `linters`, and runs it as `interpreter FILE`.
async fn assert_application_limits(language: &str, file: &str, linters: &[&[&str]], interpreter: &str) {
    let (server, port, folder) = (server("Per user").start().await, free_port(), TempDir::new().unwrap());
    let command = |words: &[&str]| {
        let mut command = Command::new(tool(words[0]));
        command.current_dir(&folder).args(&words[1..]).arg(file).env("no_proxy", "*");
        command
    };
    let code = &recipe("Without Envoy", language)[0];
    fs::write(folder.path().join(file), code).unwrap();
    for linter in linters {
        output_of(&mut command(linter));
    }

    let code = code.replace("8000", &port.to_string()).replace("http://localhost:8080", &server.http_url(""));
    fs::write(folder.path().join(file), code).unwrap();
    let application = Process::spawn(command(&[interpreter]));
    let url = format!("http://127.0.0.1:{port}/");
    application.wait_until("the application to listen", async || get(&url, &[]).await.is_ok()).await;

    // A name that breaks the JSON would get an error, and so never a refusal.
    let user = [("x-user-id", r#"a"}\%s"#)];
    let mut passed = 0;
    let refusal = loop {
        match get(&url, &user).await.unwrap() {
            reply if reply.status == 200 && passed < 200 => passed += 1,
            reply => break reply,
        }
    };
    assert!(passed >= 20 && refusal.status == 429, "{passed} passed, and then {refusal:?}");
    assert!(matches!(refusal.header("retry-after"), Some("1" | "2" | "3" | "4")), "{refusal:?}");
    assert_eq!(get(&url, ALICE).await.unwrap().status, 200);
    server.kill();
    assert_eq!(get(&url, &user).await.unwrap().status, 200);
}

#[tokio::test]
async fn the_python_application_answers_429() {
    let linters: [&[&str]; 3] = [&["ruff", "check"], &["ruff", "format", "--diff"], &["mypy", "--strict"]];
    assert_application_limits("python", "app.py", &linters, "python3").await;
}

#[tokio::test]
async fn the_java_application_answers_429() {
    let javac = ["javac", "-Xlint:all", "-Werror", "-d", "classes"];
    assert_application_limits("java", "App.java", &[&javac], "java").await;
}
