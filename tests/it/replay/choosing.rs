//! `--where` and `--trusted-hops`

use serde_json::json;

use super::{Desk, user_rule};
use crate::support::{Envoy, Server, Signal};

const LOG: &str = r#"{"time":1801440001,"user":"a","method":"GET","path":"/api/1","flags":"-"}
{"time":1801440002,"user":"b","method":"POST","path":"/api/2","flags":"RL"}
{"time":1801440003,"user":"c","method":"PUT","path":"/health"}
"#;

fn desk(log: &str) -> Desk {
    Desk::new().with("rules", user_rule("requests_per_unit: 1, unit: day")).with("log", log)
}

async fn users(desk: &Desk, arguments: &str) -> String {
    let verdicts = desk.verdicts(&format!("--rules rules log {arguments}")).await;
    Vec::from_iter(verdicts.iter().map(|it| &it["descriptors"].as_str().unwrap()["user=".len()..])).join(" ")
}

#[tokio::test]
async fn conditions_choose_lines() {
    let desk = desk(LOG);
    for (conditions, expected) in [
        ("--where method=POST", "b"),
        ("--where Method=POST --where method=PUT", "b c"),
        ("--where url_path=/api/* --where method!=GET", "b"),
        ("--where method!=GET --where method!=PUT", "b"),
        ("--where flags=-", "a c"),
    ] {
        assert_eq!(users(&desk, &format!("-d user {conditions}")).await, expected, "{conditions}");
    }
    let ran = desk.run("suggest log -d user --where method=GET").await;
    assert!(ran.stdout.starts_with("# 1 calls in 3 lines (2 not chosen)"), "{ran:?}");
}

#[tokio::test]
async fn a_choice_that_cannot_be_meant_is_refused() {
    for (arguments, cause) in [
        ("-d user --where method=get", "no line has method=get"),
        ("-d user --where metod!=GET", "it has no field metod"),
        ("-d user --where method", "write FIELD=VALUE"),
        ("-d user --trusted-hops 1", "changes only the field remote_address"),
        ("-d user={remote_address} --trusted-hops 1", "no line has x_forwarded_for"),
    ] {
        desk(LOG).run(&format!("simulate --rules rules log {arguments}")).await.failed_with(cause);
    }
}

#[tokio::test]
async fn a_web_servers_peer_is_the_first_hop() {
    let line = |forwarded| {
        format!("10.0.0.9 - - [01/Feb/2027:00:00:01 +0000] \"GET / HTTP/2\" 200 1 \"-\" \"-\" \"{forwarded}\"\n")
    };
    let desk = desk(&["6.6.6.6, 1.1.1.1:80, 10.0.0.8", "10.0.0.9, 2.2.2.2", "-"].map(line).concat());
    for (hops, expected) in [(1, "10.0.0.8 2.2.2.2 10.0.0.9"), (2, "1.1.1.1 10.0.0.9 10.0.0.9")] {
        assert_eq!(users(&desk, &format!("-d user={{remote_address}} --trusted-hops {hops}")).await, expected);
    }
}

#[tokio::test]
async fn the_client_is_the_one_that_a_real_envoy_found() {
    let (server, desk) = (Server::with_rules(&user_rule("unlimited: true")).start().await, desk(""));
    let mut config = Envoy::config(server.ports.grpc, "[{actions: [{remote_address: {}}]}]");
    let manager = &mut config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"];
    manager["xff_num_trusted_hops"] = json!(2);
    manager["access_log"] = json!([{"name": "file", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog",
        "path": desk.0.path().join("log"),
        "log_format": {"json_format": {
            "start_time": "%START_TIME%",
            "x-forwarded-for": "%REQ(X-FORWARDED-FOR)%",
            "downstream_remote_address": "%DOWNSTREAM_REMOTE_ADDRESS%",
            "found": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",
        }},
    }}]);
    let envoy = Envoy::start(config).await;
    for forwarded in ["1.1.1.1, 10.0.0.8", "6.6.6.6, 2.2.2.2, 10.0.0.8", "3.3.3.3"] {
        envoy.get("/", &[("x-forwarded-for", forwarded)]).await;
    }
    envoy.get("/", &[]).await;
    // Envoy writes out its log when it ends.
    envoy.signal(Signal::TERM);
    envoy.exited().await;
    let found = users(&desk, "-d user={found}").await;
    assert_eq!(found, "1.1.1.1 2.2.2.2 127.0.0.1 127.0.0.1");
    assert_eq!(users(&desk, "-d user={remote_address} --trusted-hops 2").await, found);
}
