//! The binary's flags, variables, first log lines and signals.

mod additions;
mod deployments;
mod unknown;

use std::{fs, process::Command};

use crate::support::{BINARY, Client, RULES, Redis, Server, Signal, free_port, get};

fn output(args: &[&str], variables: &[(&str, &str)]) -> (bool, String) {
    let mut command = Command::new(BINARY);
    let output = command.env_clear().args(args).envs(variables.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

const SECRETS: [(&str, &str); 5] = [
    ("REDIS_URL", "redis://user:hunter2/x@127.0.0.1"),
    ("REDIS_AUTH", "hunter2"),
    ("REDIS_SENTINEL_AUTH", "hunter2"),
    ("ADMIN_TOKEN", "hunter2"),
    ("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", "hunter2"),
];

#[test]
fn every_bad_setting_is_reported_at_once_and_no_secret_with_it() {
    let bad = [("GRPC_PORT", "70000"), ("SHADOW_MODE", ""), ("MAX_HOLD", "10"), ("STORE_FAILURE", "open")];
    let (success, text) = output(&["serve", "--threads", "0"], &[&bad[..], &SECRETS].concat());
    assert!(!success && !text.contains("hunter2"), "{text}");
    for expected in [
        "8 settings are wrong",
        "GRPC_PORT=\"70000\": expected a port",
        "SHADOW_MODE=\"\": expected true or false",
        "MAX_HOLD=\"10\": expected a duration with a unit",
        "STORE_FAILURE=\"open\": expected one of error, allow, deny, local",
        "--threads=\"0\": expected a whole number from 1",
        "REDIS_URL: this is not a valid URL",
        "CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS: expected key:value",
        "there are no rules",
    ] {
        assert!(text.contains(expected), "{expected} is not in {text}");
    }
}

#[test]
fn a_fatal_error_is_json_when_the_log_is() {
    for (variable, expected) in [(("MAX_HOLD", "10"), "MAX_HOLD="), (("RULES", "/no/such/rules"), "cannot be loaded")] {
        let (success, text) = output(&[], &[("LOG_FORMAT", "json"), variable]);
        let lines: Vec<serde_json::Value> = text.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        let last = lines.last().unwrap();
        assert!(
            !success && last["level"] == "error" && last["@message"].as_str().unwrap().contains(expected),
            "{text}"
        );
    }
}

#[test]
fn the_help_has_all_that_the_manual_has_and_no_secret() {
    let (success, help) = output(&["--help"], &SECRETS);
    assert!(success && !help.contains("hunter2"), "{help}");
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
    let tables = &manual[manual.find("\n## ").unwrap()..manual.find("\n## Not needed").unwrap()];
    let names: Vec<_> = tables.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(names.len(), help.matches("[env: ").count());
    assert!(names.iter().all(|name| help.contains(&format!("[env: {name}]"))));
    assert!(output(&["-h"], &[]).1.lines().count() < 70);
}

#[tokio::test]
async fn port_0_takes_a_free_port_and_the_log_names_it() {
    let variables = [("GRPC_PORT", "0"), ("PORT", "0"), ("DEBUG_PORT", "0"), ("PROMETHEUS_ADDR", "127.0.0.1:0")];
    let server = Server::with_rules(RULES).envs(&variables).spawn();
    server.wait_for_log("listener=\"http\"").await;
    let log = server.log();
    let address = |name: &str| {
        let line = log.lines().find(|line| line.contains(&format!("listener=\"{name}\""))).unwrap();
        line.rsplit_once("address=").unwrap().1
    };
    assert!(log.lines().next().unwrap().contains("per process"), "{log}");
    assert_eq!(Client::new(address("grpc")).passes("user=a", 1).await, 1);
    for (listener, path) in
        [("http", "healthcheck"), ("prometheus", "metrics"), ("prometheus", "healthcheck"), ("admin", "stats")]
    {
        assert_eq!(get(&format!("http://{}/{path}", address(listener)), &[]).await.unwrap().status, 200);
    }
}

#[tokio::test]
async fn a_flag_wins_and_what_kubernetes_injects_is_harmless() {
    let injected = [("REDIS_PORT", "tcp://127.0.0.1:1"), ("STATSD_PORT", "udp://127.0.0.1:1")];
    let server = Server::with_rules(RULES).envs(&injected).env("SHADOW_MODE", "nonsense");
    assert_eq!(server.args(&["--shadow-mode"]).start().await.client().passes("user=a", 5).await, 5);
}

#[tokio::test]
async fn a_url_carries_the_login_and_the_database_and_stays_out_of_the_log() {
    let redis = Redis::start().await;
    redis.run("ACL SETUSER limiter on >hunter2/x ~* +@all");
    let url = format!("redis://limiter:hunter2%2Fx@{}/3", redis.address());
    let server = Server::with_rules(RULES).env("REDIS_URL", url).env("LOG_LEVEL", "trace").start().await;
    server.client().call("user=a").await;

    assert!(redis.query::<String>(&["CLIENT", "LIST"]).contains("user=limiter"));
    assert!(redis.info("db3").starts_with("keys=") && redis.keys("*").is_empty());
    server.terminate().await;
    assert!(server.log().lines().next().unwrap().contains(&redis.address()));
    assert_eq!(server.logged("hunter2"), 0);
}

#[tokio::test]
async fn the_name_ratelimit_refuses_to_count_alone() {
    let server = Server::named_ratelimit().rules(RULES).spawn();
    assert!(!server.exited().await.success());
    assert_eq!(server.logged("Redis is required"), 1);
}

#[tokio::test]
async fn the_start_up_deadline_ends_a_server_that_never_reaches_redis() {
    let server = Server::with_rules(RULES).env("REDIS_URL", format!("127.0.0.1:{}", free_port()));
    let server = server.env("REDIS_STARTUP_MAX_ELAPSED_TIME", "100ms").spawn();
    assert!(!server.exited().await.success());
    assert_eq!(server.logged("REDIS_STARTUP_MAX_ELAPSED_TIME"), 1);
}

#[tokio::test]
async fn calls_are_served_while_draining_until_a_second_signal() {
    let server = Server::with_rules(RULES).env("DRAIN_DELAY", "1h").start().await;
    server.signal(Signal::TERM);
    server.wait_until("health to fail", async || server.health().await != Some(200)).await;
    assert_eq!(server.client().passes("user=a", 1).await, 1);
    server.signal(Signal::INT);
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn a_server_that_waits_for_its_first_rules_does_not_listen_and_can_be_stopped() {
    let server = Server::builder().env("CONFIG_GRPC_XDS_SERVER_URL", format!("127.0.0.1:{}", free_port()));
    let server = server.env("CONFIG_TYPE", "GRPC_XDS_SOTW").spawn();
    server.wait_for_log("waiting for the control plane").await;
    assert_eq!(server.health().await, None);
    let probe = get(&format!("http://127.0.0.1:{}/healthcheck", server.ports.metrics), &[]).await.unwrap();
    assert_eq!((probe.status, &*probe.body), (500, "starting"));
    assert!(server.terminate().await.success());
}
