use std::{
    io::{BufRead, BufReader},
    process::Command,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::start;
use crate::support::{BINARY, Client, Metrics, RULES, Request, Server, eventually, get};

#[tokio::test]
async fn json_lines_have_the_usual_fields_and_keep_callers_text_as_text() {
    let variables = [("LOG_FORMAT", "json"), ("LOG_LEVEL", "DEBUG"), ("LOG_REFUSALS", "true")];
    let server = start(Server::with_rules(RULES).envs(&variables).env("PROMETHEUS_MAPPER_YAML", "/m.yaml")).await;
    server.client().passes("site=all; user=%22%0A%1B[2J%FF", 4).await;
    server.terminate().await;

    let lines: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| line["@timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok()));
    assert!(lines.iter().any(|line| line["level"] == "warning"));
    let with = |message| lines.iter().filter(move |line| line["@message"] == message).collect::<Vec<_>>();
    assert_eq!(with("call").iter().map(|line| &line["verdict"]).collect::<Vec<_>>(), ["OK", "OK", "OK", "OVER_LIMIT"]);
    let [refusal] = with("refused")[..] else { panic!("{lines:?}") };
    assert_eq!([&refusal["rule"], &refusal["descriptor"]], ["user", "user=\"%0A%1B[2J%FF"]);
}

#[tokio::test]
async fn calls_are_not_logged_by_default_and_a_flood_of_refusals_is_thinned() {
    let quiet = start(Server::with_rules(RULES)).await;
    quiet.client().passes("user=a", 5).await;
    quiet.terminate().await;
    assert_eq!(quiet.logged("user=a"), 0);

    let server = start(Server::with_rules(RULES).env("LOG_REFUSALS", "true").env("THREADS", "1")).await;
    let client = server.client();
    client.call("user=a;".repeat(1_000)).await;
    server
        .wait_until("a line that counts those left out", async || {
            client.call("user=a").await;
            server.logged("skipped=") > 0
        })
        .await;
    assert!((100..500).contains(&server.logged("refused")), "{}", server.logged("refused"));
}

#[tokio::test]
async fn calls_are_answered_and_the_server_exits_while_nothing_reads_the_log() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rules.yaml"), RULES).unwrap();
    let loopback = [("GRPC_HOST", "127.0.0.1"), ("HOST", "127.0.0.1"), ("DEBUG_HOST", "127.0.0.1")];
    let any_port = [("GRPC_PORT", "0"), ("PORT", "0"), ("DEBUG_PORT", "0")];
    let mut command = Command::new(BINARY);
    command.env_clear().envs(loopback).envs(any_port).env("RULES", folder.path());
    command.envs([("USE_PROMETHEUS", "true"), ("PROMETHEUS_ADDR", "127.0.0.1:0")]);
    let (log, pipe) = std::io::pipe().unwrap();
    command.envs([("LOG_LEVEL", "debug"), ("LOG_FORMAT", "json")]).stdout(pipe.try_clone().unwrap()).stderr(pipe);
    let mut server = KillOnDrop(command.spawn().unwrap());

    let (mut lines, mut read) = (BufReader::new(log).lines(), Vec::<Value>::new());
    while !read.iter().any(|line| line["listener"] == "grpc") {
        read.push(serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap());
    }
    let address = |name| read.iter().find(|line| line["listener"] == name).unwrap()["address"].as_str().unwrap();
    let client = Client::new(address("grpc"));
    // Several times what a pipe holds.
    assert_eq!(client.passes(Request::new(&format!("other={}", "x".repeat(900))), 300).await, 300);

    let metrics = format!("http://{}/metrics", address("prometheus"));
    eventually("lines to be dropped", async || {
        client.passes("other=x", 100).await;
        Metrics(get(&metrics, &[]).await.unwrap().body).sum("sluicegate_log_lines_dropped_total", &[]) > 0.0
    })
    .await;
    kill_process(Pid::from_child(&server.0), Signal::INT).unwrap();
    eventually("the exit", async || server.0.try_wait().unwrap().is_some()).await;
}

struct KillOnDrop(std::process::Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}
