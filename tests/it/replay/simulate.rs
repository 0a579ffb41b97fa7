//! `sluicegate simulate`

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::json;

use super::{Desk, user_log, user_rule};
use crate::support::{Envoy, PATIENCE, Ran, Redis, Request, Server, Signal, Verdict, clear_of_window_edge, command};

#[tokio::test]
async fn it_agrees_with_a_live_server_on_every_call() {
    let rules = "
domain: test
descriptors:
  - {key: user, rate_limit: {requests_per_unit: 14, unit: year}}
  - {key: user, value: u0, shadow_mode: true, rate_limit: {requests_per_unit: 2, unit: year}}
  - {key: user, value: u1, rate_limit: {algorithm: sliding_window, requests_per_unit: 9, unit: year}}
  - {key: user, value: u2, rate_limit: {algorithm: token_bucket, requests_per_unit: 1, burst: 12, unit: year}}
  - {key: user, value: u3, rate_limit: {algorithm: leaky_bucket, requests_per_unit: 5, unit: year}}
  - {key: ip, cidr: 10.0.0.0/30, exempt: true}
  - {key: ip, ipv4_prefix: 29, rate_limit: {requests_per_unit: 30, unit: year}}
";
    clear_of_window_edge(Duration::from_secs(86_400), PATIENCE).await;
    let redis = Redis::start().await;
    let server = Server::with_rules(rules).redis(&redis).start().await;
    let (client, mut random) = (server.client(), SmallRng::seed_from_u64(7));
    let (mut log, mut live) = ("time,user,ip,hits\n".to_owned(), Vec::new());
    for _ in 0..300 {
        let [user, ip, hits] = [16, 48, 3].map(|bound| random.random_range(0..bound));
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros();
        log += &format!("{now},u{user},10.0.0.{ip},{hits}\n");
        let request = Request::new(&format!("user=u{user}; ip=10.0.0.{ip}")).hits(hits);
        live.push(json!(client.verdict(request).await == Verdict::OverLimit));
    }
    let desk = Desk::new().with("rules", rules).with("log", log);
    let verdicts = desk.verdicts("--rules rules log -d user -d ip --hits hits").await;
    assert_eq!(Vec::from_iter(verdicts.iter().map(|verdict| verdict["refused"].clone())), live);
    assert!((50..250).contains(&live.iter().filter(|refused| **refused == true).count()));
}

#[tokio::test]
async fn it_finds_in_a_real_envoys_log_the_requests_that_got_429() {
    clear_of_window_edge(Duration::from_secs(3_600), PATIENCE).await;
    let rules = user_rule("requests_per_unit: 2, unit: hour");
    let (server, desk) = (Server::with_rules(&rules).start().await, Desk::new().with("rules", &rules));
    let action = "[{actions: [{request_headers: {header_name: user-agent, descriptor_key: user}}]}]";
    let (mut config, log) = (Envoy::config(server.ports.grpc, action), desk.0.path().join("log"));
    let logger =
        json!({"@type": "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog", "path": log});
    config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]["access_log"] =
        json!([{"name": "file", "typed_config": logger}]);
    let (envoy, mut live) = (Envoy::start(config).await, Vec::new());
    for agent in ["a b", "c", "a b", "a b", "c", "c", "d"] {
        live.push(json!(envoy.get("/", &[("user-agent", agent)]).await.status == 429));
    }
    // Envoy writes out its log when it ends.
    envoy.signal(Signal::TERM);
    envoy.exited().await;
    let verdicts = desk.verdicts("--rules rules log -d user={user_agent}").await;
    assert_eq!(Vec::from_iter(verdicts.iter().map(|verdict| verdict["refused"].clone())), live);
    assert_eq!(json!(live), json!([false, false, false, true, false, true, false]));
}

#[tokio::test]
async fn it_reports_whose_calls_each_rule_refused() {
    let rules = "
domain: test
descriptors:
  - {key: user, rate_limit: {requests_per_unit: 2, unit: minute}}
  - {key: site, shadow_mode: true, rate_limit: {requests_per_unit: 5, unit: hour}}
";
    let users = ["a", "a", "a", "a", "b", "b", "b", "\x1b[2J", "-", "a"];
    let desk = Desk::new().with("rules", rules).with("log", user_log((0..).step_by(7_000).zip(users)));
    let arguments = "simulate --rules rules log -d user -d site=all";
    let report = desk.run(&format!("{arguments} --json")).await.json();
    assert_eq!(
        json!([report["calls"], report["refused"], report["log"]["to"]]),
        json!([10, 3, "2027-02-01T00:01:03Z"])
    );
    let user = json!({
        "rule": "user", "limits": ["2 per minute, fixed_window"], "shadow": false, "calls": 9, "refused": 3,
        "callers_refused": 2,
        "by_limit": [{"limit": "2 per minute, fixed_window", "name": null, "refused": 3, "callers_refused": 2}],
        "most_refused": [{"descriptor": "user=a", "refused": 2}, {"descriptor": "user=b", "refused": 1}],
    });
    assert_eq!(report["rules"][0], user);
    assert_eq!(json!([report["rules"][1]["shadow"], report["rules"][1]["refused"]]), json!([true, 2]));

    let text = desk.run(arguments).await;
    assert!(
        text.code == 1 && text.stdout.contains("Refused: 3 (30.00%)") && text.stdout.contains("2  user  user=a\n"),
        "{text:?}"
    );
    let each = desk.run(&format!("{arguments} --each")).await.stdout;
    let lines: Vec<_> = each.lines().collect();
    assert_eq!(lines[0], "time,file,line,refused,delay_ms,descriptors");
    assert_eq!(lines[8], "2027-02-01T00:00:49Z,log,9,false,0.0,user=%1B[2J site=all");
}

#[tokio::test]
async fn each_limit_has_a_row_and_a_network_is_one_caller() {
    let rules = "
domain: test
descriptors:
  - {key: user, ipv6_prefix: 64, rate_limits: [{requests_per_unit: 2, unit: second}, {requests_per_unit: 3, unit: hour}]}
  - {key: user, value: trial-*, share_threshold: true, rate_limit: {requests_per_unit: 1, unit: hour}}
";
    let network = [0, 1, 2, 1_000, 2_000, 3_000].map(|time| (time, format!("2001:db8::{time}")));
    let others =
        ["10.0.0.1:1", "10.0.0.1:2", "10.0.0.1:3", "trial-1", "trial-2", "trial-3"].map(|it| (4_000, it.into()));
    let desk = Desk::new().with("rules", rules).with("log", user_log(network.into_iter().chain(others)));
    let text = desk.run("simulate --rules rules log -d user").await.stdout;
    let rows = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    for row in [
        "user 2 per second, fixed_window 9 2 (22.22%) 2",
        "user 3 per hour, fixed_window 9 2 (22.22%) 1",
        "user=trial-* 1 per hour, fixed_window 3 2 (66.67%) 1",
        "3 user user=2001:db8::/64",
        "1 user user=10.0.0.1",
        "2 user=trial-* user=trial-*",
    ] {
        assert!(rows.iter().any(|it| it == row), "{row} in\n{text}");
    }
}

#[tokio::test]
async fn only_the_entries_that_name_a_counter_name_its_caller() {
    let limit = "{requests_per_unit: 1, unit: day, count_by: [user]}";
    let rules =
        format!("{{domain: test, descriptors: [{{key: time, descriptors: [{{key: user, rate_limit: {limit}}}]}}]}}");
    let desk = Desk::new().with("rules", rules).with("log", user_log((0..).zip("aaa".chars())));
    let report = desk.run("simulate --rules rules log -d time,user --json").await.json();
    assert_eq!(report["rules"][0]["most_refused"], json!([{"descriptor": "user=a", "refused": 2}]));
}

#[tokio::test]
async fn two_rule_sets_show_who_is_newly_refused() {
    let desk = Desk::new()
        .with("old", user_rule("requests_per_unit: 4, unit: minute"))
        .with("new", user_rule("requests_per_unit: 2, unit: minute"))
        .with("log", user_log((0..).zip("aaaaaabbbc".chars())));
    let tighter = desk.run("simulate --rules new --baseline old log -d user --json").await;
    let changes = json!({
        "refused_before": 2, "newly_refused": 3, "newly_allowed": 0,
        "callers_newly_refused": 2, "callers_never_refused_before": 1,
        "most_newly_refused": [{"descriptor": "user=a", "refused": 2}, {"descriptor": "user=b", "refused": 1}],
    });
    assert_eq!((tighter.code, &tighter.json()["baseline"]), (1, &changes));
    let looser = desk.run("simulate --rules old --baseline new log -d user").await;
    assert!(looser.code == 0 && looser.stdout.contains("Newly allowed: 3"), "{looser:?}");
}

#[tokio::test]
async fn an_overlay_is_compared_with_the_rules_beneath_it() {
    let desk = Desk::new()
        .with("rules", user_rule("requests_per_unit: 3, unit: minute"))
        .with("overlay", "overlay: [{domain: test, algorithm: sliding_window}]")
        .with("log", user_log([59_900, 59_900, 59_900, 60_100, 60_100, 60_100].map(|millis| (millis, "a"))));
    let ran = desk.run("simulate --rules rules --overlay overlay --baseline rules log -d user --json").await;
    assert_eq!(
        json!([ran.json()["baseline"]["refused_before"], ran.json()["baseline"]["newly_refused"]]),
        json!([0, 3])
    );
}

#[tokio::test]
async fn a_leaky_bucket_delays_as_far_as_the_timeout_allows() {
    let rule = user_rule("algorithm: leaky_bucket, requests_per_unit: 10, burst: 5, unit: second");
    let desk = Desk::new().with("rules", rule).with("log", user_log([(1, "a"); 8]));
    for (flags, passed) in [("", 1), ("--timeout 5s", 5), ("--timeout 5s --max-hold 250ms", 3)] {
        let verdicts = desk.verdicts(&format!("--rules rules log -d user {flags}")).await;
        let delays = verdicts.iter().filter(|it| it["refused"] == false).map(|it| it["delay_ms"].as_f64().unwrap());
        assert_eq!(Vec::from_iter(delays), [0.0, 100.0, 200.0, 300.0, 400.0][..passed], "{flags}");
    }
}

#[tokio::test]
async fn the_servers_settings_take_effect() {
    let rules = "domain: test\ndescriptors:\n  - {key: user, rate_limit: {requests_per_unit: 1, unit: hour}}\n---\n\
                 domain: test\ndescriptors:\n  - {key: site, rate_limit: {requests_per_unit: 3, unit: hour}}\n";
    let desk = Desk::new().with("rules", rules).with("log", user_log((0..).zip("aaab".chars())));
    let arguments = "simulate --rules rules log -d user -d site=all --json";
    desk.run(arguments).await.failed_with("rules:5");
    for (flags, refused) in [("", 2), ("--stop-cache-key-increment-when-overlimit false", 3), ("--quota-mode", 0)] {
        assert_eq!(
            desk.run(&format!("{arguments} --merge-domain-config {flags}")).await.json()["refused"],
            refused,
            "{flags}"
        );
    }
    desk.run(&format!("{arguments} --merge-domain-config --domain other")).await.failed_with("one of the rules': test");
}

#[tokio::test]
async fn logs_are_merged_by_time_and_stragglers_are_counted() {
    let every_other = |first| (first..100).step_by(2).map(|second| (second * 1_000, "a"));
    let desk = Desk::new()
        .with("rules", user_rule("requests_per_unit: 1, unit: second"))
        .with("even", user_log(every_other(0)))
        .with("odd", user_log(every_other(1).chain([(500, "a")])))
        .with("joined", user_log(every_other(0).chain(every_other(1))))
        .with("newest-first", user_log((0..100).rev().map(|second| (second * 1_000, "a"))));
    for (logs, too_late) in [("odd even", 1), ("newest-first", 0)] {
        let ran = desk.run(&format!("simulate --rules rules -d user --disorder 5s --json {logs}")).await;
        assert_eq!(json!([ran.code, ran.json()["calls"], ran.json()["log"]["too_late"]]), json!([0, 100, too_late]));
    }
    desk.run("simulate --rules rules -d user --disorder 5s joined").await.failed_with("far out of order");
}

#[tokio::test]
async fn it_stops_quietly_when_nobody_reads_its_verdicts() {
    let desk =
        Desk::new().with("rules", user_rule("requests_per_unit: 1, unit: hour")).with("log", user_log([(1, "a")]));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let simulate = command("simulate --rules rules log -d user --each").current_dir(&desk.0).stdout(writer).spawn();
    let ran = Ran::from(simulate.unwrap().wait_with_output().await.unwrap());
    assert_eq!((ran.code, ran.stderr.as_str()), (0, ""));
}

#[tokio::test]
async fn it_warns_of_rules_that_would_mislead() {
    let desk = Desk::new()
        .with("rules", user_rule("unit: hour"))
        .with("other", "domain: other")
        .with("log", user_log([(1, "a")]));
    let warnings = desk.run("simulate --rules rules --baseline other log -d user").await.stderr;
    assert!(warnings.contains("requests_per_unit is missing") && warnings.contains("no domain"), "{warnings}");
}

#[tokio::test]
async fn a_leaky_bucket_queues_its_whole_burst_under_the_timeout_that_check_names() {
    // One wait that loses a fifth of the timeout to the margin, and one that loses the most.
    for rate in [100, 10] {
        let limit = format!("algorithm: leaky_bucket, requests_per_unit: {rate}, unit: second, burst: 5");
        let desk = Desk::new().with("rules", user_rule(&limit)).with("log", user_log([(1, "a"); 5]));
        let needed = desk.run("check rules --json").await.json()["timeouts"][0]["needed_ms"].as_u64().unwrap();
        for (timeout, code) in [(needed, 0), (needed - 1, 1)] {
            for command in ["check rules --strict", "simulate --rules rules log -d user"] {
                let ran = desk.run(&format!("{command} --timeout {timeout}ms")).await;
                assert_eq!(ran.code, code, "{ran:?}");
            }
        }
    }
}
