//! `sluicegate call`, and what all commands share.

use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Authority, PATIENCE, RULES, Ran, Server, clear_of_window_edge, command, free_port, sluicegate};

async fn call(server: &Server, arguments: &str) -> Ran {
    sluicegate(format!("call --timeout 30s --server {} {arguments}", server.grpc_address())).await
}

#[tokio::test]
async fn it_shows_each_status_and_exits_with_the_verdict() {
    clear_of_window_edge(Duration::from_secs(3_600), PATIENCE).await;
    let server = Server::with_rules(RULES).env("LIMIT_RESPONSE_HEADERS_ENABLED", "true").start().await;
    let passed = call(&server, "test user=%1B[2J nothing=x --hits 3").await;
    let lines: Vec<Vec<_>> = passed.stdout.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!((passed.code, &lines[0][..]), (0, &["OK"][..]), "{passed:?}");
    assert_eq!(lines[2][..6], ["user=%1B[2J", "OK", "3", "per", "hour", "0"]);
    assert_eq!(lines[3], ["nothing=x", "OK", "none"]);

    let refused = call(&server, "test user=%1B[2J --json").await;
    let (answer, status) = (refused.json(), &refused.json()["statuses"][0]);
    assert_eq!((refused.code, &answer["code"], &status["remaining"]), (1, &json!("OVER_LIMIT"), &json!(0)));
    assert_eq!(status["limit"], json!({"requests_per_unit": 3, "unit": "hour", "unit_multiplier": 1, "name": null}));
    assert_eq!(answer["headers"]["RateLimit-Reset"], status["reset_seconds"].to_string());
}

#[tokio::test]
async fn it_sends_costs_refunds_and_overrides() {
    clear_of_window_edge(Duration::from_secs(3_600), PATIENCE).await;
    let server = Server::with_rules(RULES).start().await;
    for (flags, remaining) in [("--cost 400", 600), ("--cost 0", 600), ("--refund 150", 750), ("--limit 7/Day", 6)] {
        let answer = call(&server, &format!("test tokens=a --json {flags}")).await.json();
        assert_eq!(answer["statuses"][0]["remaining"], remaining, "{flags}");
    }
}

#[tokio::test]
async fn it_reaches_a_unix_socket() {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("rls.sock");
    let _server = Server::with_rules(RULES).env("GRPC_UDS", &socket).start().await;
    let answer = sluicegate(format!("call --timeout 30s -s unix:{} test user=a --json", socket.display())).await;
    assert_eq!(answer.json()["statuses"][0]["remaining"], 2);
}

#[tokio::test]
async fn it_speaks_mutual_tls_and_says_what_is_missing() {
    let authority = Authority::generate();
    let identity = authority.issue(&["rls.test"]);
    let server = Server::with_rules(RULES)
        .env("GRPC_SERVER_USE_TLS", "true")
        .env("GRPC_SERVER_TLS_CERT", &identity.cert)
        .env("GRPC_SERVER_TLS_KEY", &identity.key)
        .env("GRPC_CLIENT_TLS_CACERT", &authority.cert)
        .start()
        .await;
    let ca = format!("test user=a --ca {}", authority.cert.display());
    let named = format!("{ca} --server-name rls.test");
    call(&server, "test user=a").await.failed_with("does it want TLS");
    call(&server, &ca).await.failed_with("not valid for name");
    call(&server, &named).await.failed_with("a certificate?");
    let whole = format!("{named} --cert {} --key {}", identity.cert.display(), identity.key.display());
    assert_eq!(call(&server, &whole).await.code, 0);
}

#[tokio::test]
async fn no_answer_is_not_a_refusal() {
    let server = Server::with_rules(RULES).start().await;
    sluicegate(format!("call -s 127.0.0.1:{} test a=b", free_port())).await.failed_with("cannot connect to 127.0.0.1");
    sluicegate(format!("call -s 127.0.0.1:{} test a=b", server.ports.http)).await.failed_with("is this the gRPC port");
    call(&server, &format!("test{}", " a=b".repeat(1_025))).await.failed_with("the most is 1024");
    call(&server, "test user").await.failed_with("is not key=value");
}

#[tokio::test]
async fn a_closed_pipe_keeps_the_verdict_and_is_quiet() {
    let server = Server::with_rules(RULES).start().await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut refused = command(&format!("call --timeout 30s -s {} test user=a --hits 9", server.grpc_address()));
    let ran = Ran::from(refused.stdout(writer).spawn().unwrap().wait_with_output().await.unwrap());
    assert_eq!((ran.code, ran.stderr.as_str()), (1, ""));
}

#[tokio::test]
async fn the_version_and_completions_are_printed() {
    assert_eq!(sluicegate("--version").await.stdout, format!("sluicegate {}\n", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "zsh", "fish"] {
        assert!(sluicegate(format!("completions {shell}")).await.stdout.contains("in-flight"), "{shell}");
    }
}
