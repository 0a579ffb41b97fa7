//! Places and reservations as users meet them without Envoy: in `/json` and the commands.

use std::{fs, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Ran, Server, clear_of_window_edge, command, post, sluicegate};

const RULES: &str = "
domain: test
descriptors:
  - key: user
    rate_limits:
      - {algorithm: in_flight, max: 2, timeout: 90s}
      - {requests_per_unit: 1000, unit: day, reserve: 100, weight: 3, count_by: [user]}
";

#[tokio::test]
async fn json_returns_a_ticket_and_takes_it_back_and_the_log_masks_it() {
    let server = Server::with_rules(RULES).env("LOG_LEVEL", "debug").start().await;
    let ask = async |key: &str, value: &Value| {
        let call = json!({"domain": "test", "descriptors": [{"entries": [{"key": key, "value": value}]}]});
        let reply = post(&server.http_url("/json"), &[], call.to_string()).await.unwrap();
        (reply.status, serde_json::from_str::<Value>(&reply.body).unwrap())
    };
    let (user, mut statuses) = (json!("a"), Vec::new());
    let (_, first) = ask("user", &user).await;
    let ticket = &first["dynamicMetadata"]["ticket"];
    assert_eq!(first["statuses"][0]["currentLimit"], json!({"requestsPerUnit": 2, "unit": "UNKNOWN"}));
    for (key, value) in [("user", &user), ("user", &user), ("sluicegate_ticket", ticket), ("user", &user)] {
        statuses.push(ask(key, value).await.0);
    }
    assert_eq!(statuses, [200, 429, 200, 200]);
    server.wait_for_log("sluicegate_ticket=sha256").await;
    assert_eq!(server.logged(ticket.as_str().unwrap()), 0);
}

#[tokio::test]
async fn call_closes_a_ticket_and_counters_shows_what_is_held() {
    clear_of_window_edge(Duration::from_hours(24), Duration::from_mins(2)).await;
    let server = Server::with_rules(RULES).start().await;
    let call = async |more: &str| sluicegate(format!("call test -s {} {more}", server.grpc_address())).await;
    let counters = async || {
        let table = sluicegate(format!("counters get test user=a -s {}", server.admin_url(""))).await.stdout;
        Vec::from_iter(table.lines().map(|line| line.split_whitespace().skip(2).take(3).collect::<Vec<_>>().join(" ")))
    };
    let (text, data) = (call("user=a").await.stdout, call("user=a --json").await.json());
    assert!(text.contains("2 in flight"), "{text}");
    assert_eq!(counters().await, ["USED HELD REMAINING", "0 2 0", "0 600 400"]);

    let closed = call(&format!("--ticket {}", text.split_once("Ticket: ").unwrap().1)).await;
    assert_eq!((closed.code, &*closed.stderr), (0, ""));
    assert_eq!(call(&format!("user=a --cost 20 --ticket {}", data["ticket"].as_str().unwrap())).await.code, 0);
    assert_eq!(counters().await, ["USED HELD REMAINING", "0 0 2", "60 0 940"]);
}

async fn in_folder(log: &str, arguments: &str) -> Ran {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("rules"), RULES).unwrap();
    fs::write(folder.path().join("log"), log).unwrap();
    command(arguments).current_dir(&folder).output().await.unwrap().into()
}

#[tokio::test]
async fn explain_names_the_options() {
    let ran = in_folder("", "explain --rules rules test user=a").await;
    for words in ["2 in flight, timeout 90s", "reserve 100, timeout 10m, weight 3, counted by user", "test:user=a:i"] {
        assert!(ran.stdout.contains(words), "{words} is not in {ran:?}");
    }
}

#[tokio::test]
async fn simulate_holds_places_for_their_durations_and_then_reports_usage() {
    // Each line's second, duration and usage, and whether it is refused.
    let lines = [
        (0, "5000", "10", false),
        (1, "2.5s", "", false),
        (3, "1", "999", true),
        (4, "999999", "0", false),
        (5, "999999", "0", false),
        (6, "1", "0", true),
        // One place has timed out, and both reservations stand: 630 of 1,000 are gone.
        (94, "1000", "24", false),
        (96, "1000", "0", true),
    ];
    let log = String::from_iter(lines.map(|(at, took, used, _)| format!("{},a,{took},{used}\n", 1_801_440_000 + at)));
    let simulate = "simulate --rules rules log -d user --each --json";
    let ran = in_folder(&format!("time,user,duration,tokens\n{log}"), &format!("{simulate} --usage tokens")).await;
    let refused = ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["refused"] == true);
    assert_eq!(Vec::from_iter(refused), lines.map(|(.., refused)| refused), "{ran:?}");

    let renamed = format!("time,user,took,tokens\n{log}");
    in_folder(&renamed, simulate).await.failed_with("it has no field duration");
    let json = r#"{"time": 1801440000, "user": "a", "duration": 5}"#;
    in_folder(json, &format!("{simulate} --usage tokens")).await.failed_with("no line has tokens; see --usage");
    assert!(in_folder(&renamed, &format!("{simulate} --duration took")).await.stderr.contains("without --usage"));
}
