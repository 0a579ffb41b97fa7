//! The same requests give the same calls, however they were logged and saved.

use std::{fs::File, io::Write};

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use super::Desk;
use crate::support::{Ran, command};

const RULES: &str = "
domain: test
descriptors:
  - {key: remote_address, descriptors: [{key: url_path, rate_limit: {requests_per_unit: 1, unit: minute}}]}
";
const ARGUMENTS: &str = "--rules rules -d remote_address,url_path -d agent={user_agent}";

const ENVOY: &str = r#"[2027-02-01T00:00:02.000Z] "GET /a?q=1 HTTP/1.1" 200 - 0 12 3 2 "6.6.6.6, 10.0.0.1" "say "hi"; \" "id" "api" "10.9.0.1:80"
[2027-02-01T00:00:01.000Z] "POST /a HTTP/2" 200 - 5 12 1900 - "10.0.0.1" "-" "id" "api" "-"
[2027-02-01T00:00:03.000Z] "GET /é HTTP/1.1" 404 NR 0 0 0 - "2001:db8::1" "curl" "id" "api" "-"
"#;
const ISTIO: &str = r#"[2027-02-01T00:00:02.000Z] "GET /a?q=1 HTTP/1.1" 200 - via_upstream - "-" 0 12 3 2 "6.6.6.6" "say "hi"; \" "id" "api" "10.9.0.1:80" inbound|80|| 127.0.0.6:4 10.9.0.1:80 10.0.0.1:5001 - default
[2027-02-01T00:00:01.000Z] "POST /a HTTP/2" 200 - via_upstream - "-" 5 12 1900 - "-" "-" "id" "api" "-" inbound|80|| - 10.9.0.1:80 10.0.0.1:5002 - default
[2027-02-01T00:00:03.000Z] "GET /é HTTP/1.1" 404 NR route_not_found - "-" 0 0 0 - "-" "curl" "id" "api" "-" - - [fd00::1]:80 [2001:db8::1]:5003 - -
"#;
const COMBINED: &str = r#"10.0.0.1 - ann [01/Feb/2027:01:00:02 +0100] "GET /a?q=1 HTTP/1.1" 200 12 "http://x/\" y" "say \"hi\"; \\"
10.0.0.1 - - [01/Feb/2027:00:00:01 +0000] "POST /a HTTP/2" 200 12
2001:db8::1 - - [01/Feb/2027:00:00:03 +0000] "GET /\xC3\xa9 HTTP/1.1" 404 0 "-" "curl" "-" 0.002
"#;
const JSON: &str = r#"{"start_time":"2027-02-01T00:00:02.000Z","path":"/a?q=1","downstream_remote_address":"10.0.0.1:5001","user-agent":"say \"hi\"; \\"}
{"path":"/a","user-agent":null,"downstream_remote_address":"10.0.0.1:5002","start_time":1801440001,"other":{"path":"/b"}}
{"start_time":"2027-02-01T00:00:03.000Z","path":"/\u00e9","downstream_remote_address":"[2001:db8::1]:5003","user-agent":"curl"}
"#;
const CSV: &str = r#"Time,Remote Address,Path,User-Agent
2027-02-01 00:00:02,10.0.0.1,/a?q=1,"say ""hi""; \"
2027-02-01 00:00:01,10.0.0.1,/a,
2027-02-01 00:00:03,2001:db8::1,/é,curl
"#;

fn desk(log: impl AsRef<[u8]>) -> Desk {
    Desk::new().with("rules", RULES).with("log", log)
}

async fn assert_reads(log: impl AsRef<[u8]>) {
    let verdicts = desk(&log).verdicts(&format!("{ARGUMENTS} log")).await;
    let read = Vec::from_iter(verdicts.iter().map(|it| json!([it["time"], it["refused"], it["descriptors"]])));
    let expected = json!([
        ["2027-02-01T00:00:01Z", false, "remote_address=10.0.0.1,url_path=/a"],
        ["2027-02-01T00:00:02Z", true, r#"remote_address=10.0.0.1,url_path=/a agent=say%20"hi";%20\"#],
        ["2027-02-01T00:00:03Z", false, "remote_address=2001:db8::1,url_path=/%C3%A9 agent=curl"],
    ]);
    assert_eq!(json!(read), expected, "{}", String::from_utf8_lossy(log.as_ref()));
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).and_then(|()| encoder.finish()).unwrap()
}

#[tokio::test]
async fn every_format_as_people_save_it() {
    for log in [ENVOY, ISTIO, COMBINED, JSON, CSV] {
        assert_reads(log).await;
        assert_reads(log.replace('\n', "\r")).await;
        assert_reads(format!("\u{feff}\r\n{}", log.replace('\n', "\r\n \r\n").trim_end())).await;
        assert_reads(Vec::from_iter(format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes))).await;
        assert_reads([gzip(&log[..20]), gzip(&log[20..])].concat()).await;
    }
    for separator in [";", "\t", "|"] {
        assert_reads(format!("Requests\n,,,\n{CSV},,,\n").replace(',', separator)).await;
    }
}

#[tokio::test]
async fn standard_input_is_read() {
    let desk = desk(gzip(JSON));
    let mut simulate = command(&format!("simulate {ARGUMENTS} - --json"));
    simulate.current_dir(&desk.0).stdin(File::open(desk.0.path().join("log")).unwrap());
    assert_eq!(Ran::from(simulate.output().await.unwrap()).json()["refused"], 1);
}

#[tokio::test]
async fn nested_json_fields_and_hits_are_mapped() {
    let log = r#"{"at": 1801440001.5, "http": {"client.id": 7, "tokens": 2}}"#;
    let arguments = "--rules rules log --time at --hits http.tokens -d remote_address=u{http.client.id},url_path=/x";
    let verdict = &desk(log).verdicts(arguments).await[0];
    assert_eq!((&verdict["descriptors"], &verdict["refused"]), (&json!("remote_address=u7,url_path=/x"), &json!(true)));
}

#[tokio::test]
async fn hits_are_never_guessed() {
    let arguments = "simulate --rules rules log --json --hits tokens -d remote_address=a,url_path=/x";
    let log = |hits| desk(format!("time;tokens\n1801440000;{hits}\n"));
    for (hits, refused) in [("1.0", 0), ("2.0", 1), ("2E+01", 1), ("\"2\"", 1)] {
        assert_eq!(log(hits).run(arguments).await.json()["refused"], refused, "{hits}");
    }
    for hits in ["1.000", "1,000", "1.5", "-1", "NaN", "4294967296"] {
        log(hits).run(arguments).await.failed_with("log:2: the hits");
    }
    log("").run(arguments).await.failed_with("no line has a number above 0 in tokens");
}

#[tokio::test]
async fn unreadable_lines_are_counted_and_shown_safely() {
    let noise = "2027-02-01T00:00:00Z\tinfo\tproxy is \x1b[2Jready\n{\"level\":\"info\",\"time\":1801440000}\n";
    let log = format!("{noise}{ENVOY}{}\n{}", "x".repeat(3 << 20), &ENVOY[..60]);
    let ran = desk(log).run(&format!("simulate {ARGUMENTS} log --json")).await;
    let lines = Vec::from_iter((0..4).map(|i| ran.json()["log"]["unreadable_examples"][i]["line"].clone()));
    assert_eq!(json!([ran.json()["calls"], ran.json()["log"]["unreadable"], lines]), json!([3, 4, [1, 2, 6, 7]]));
    assert!(ran.stderr.contains("log:6: it is longer") && ran.stderr.contains(r"proxy is \u{1b}[2Jready"), "{ran:?}");

    let log = format!("Title\n{CSV}\nsoon,a,b,c\n1801440009,a,b,c,d\n").replace('\n', "\r\n");
    let ran = desk(log).run(&format!("simulate {ARGUMENTS} log")).await;
    assert!(ran.stderr.contains("log:7: the time \"soon\"") && ran.stderr.contains("log:8: it has 5 cells"), "{ran:?}");
}

#[tokio::test]
async fn a_log_that_would_mislead_is_refused_with_the_cause() {
    let truncated = gzip(&CSV.repeat(9));
    for (log, cause) in [
        (&b""[..], "it is empty"),
        (b"when,path\n1801440000,/a\n", "name another with --time"),
        (b"time,remote_address,path,agent\n", "no field user_agent. Its fields are time, remote_address, path, agent"),
        (b"time,remote_address,path,user_agent\n", "no requests"),
        (b"time,remote_address,path,user_agent\n01/02/2027 10:00,a,b,c\n", "log:2: the time \"01/02/2027 10:00\""),
        (b"time,remote_address,path,Path,user_agent\n", "two columns are called path"),
        (b"time,remote_address,path,user_agent\n1801440000,a,b,\"c\n1801440000,a,b,c\n", "line 2 opens a quote"),
        (br#"{"time": 1801440000, "ip": "a"}"#, "The log's fields are ip, time"),
        (br#"[{"time": 1801440000}]"#, "jq -c"),
        (&truncated[..truncated.len() - 20], "cannot use log"),
    ] {
        desk(log).run(&format!("simulate {ARGUMENTS} log")).await.failed_with(cause);
    }
}

#[tokio::test]
async fn lines_are_read_behind_what_log_tools_add() {
    let prefixes = [
        "[pod/gw-1/envoy] ",
        "[pod/gw-1/envoy] 2027-02-01T00:00:09.123456789Z ",
        "\x1b[32mgw-1\x1b[0m \x1b[33menvoy\x1b[0m ",
        "\x1b[36menvoy-1  | \x1b[0m",
        "2027-02-01T00:00:09.1Z stdout F ",
        "Feb  1 00:00:09 10.9.9.9 envoy[12]: ",
        "2027-02-01T00:00:09Z {app=\"envoy\", pod=\"gw-1\"} ",
        "logs/access.log:",
    ];
    for log in [ENVOY, ISTIO, COMBINED, JSON] {
        for prefix in prefixes {
            assert_reads(String::from_iter(log.lines().map(|line| format!("{prefix}{line}\n")))).await;
        }
        let docker = |line| {
            format!("{}\n", json!({"log": format!("{line}\n"), "stream": "stdout", "time": "2030-01-01T00:00:00Z"}))
        };
        assert_reads(String::from_iter(log.lines().map(docker))).await;
    }
}

#[tokio::test]
async fn envoy_gateways_names_for_the_path_and_the_host_are_known() {
    let log = JSON.replace(r#""path":"#, r#"":authority":"shop","x-envoy-origin-path":"#);
    assert_reads(&log).await;
    let verdicts = desk(&log).verdicts("--rules rules log -d authority,path").await;
    assert_eq!(verdicts[1]["descriptors"], "authority=shop,path=/a?q=1");
}
