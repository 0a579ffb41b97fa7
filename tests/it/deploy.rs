//! The files in `deploy/`: checked by their own tools, and run as far as they can be without a container engine.

mod api_server;
mod chart;
mod compose;
mod envoy_gateway;
mod host;
mod installs;
mod istio;
mod monitoring;
mod pod;
mod sidecar;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::support::{BINARY, Reply, eventually, get, output_of, tool};

fn path(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy").join(file)
}

fn read(file: &str) -> String {
    fs::read_to_string(path(file)).unwrap()
}

fn documents(yaml: &str) -> Vec<Value> {
    let documents = yaml_serde::Deserializer::from_str(yaml).map(|it| Value::deserialize(it).unwrap());
    documents.filter(|document| !document.is_null()).collect()
}

/// The items of a list that may be absent.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("there is no {kind}"))
}

/// Holds each object against the schemas of the oldest Kubernetes that it is meant for, and of the newest.
fn assert_valid(objects: &[Value], oldest: &str) {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    fs::write(&file, objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>()).unwrap();
    for version in [&["-k", oldest][..], &[]] {
        let report =
            output_of(Command::new(tool("kubernetes-validate")).arg("--strict").args(version).arg(file.path()));
        // An unknown kind or apiVersion gets only a warning.
        assert_eq!(report.matches(" passed for ").count(), objects.len(), "{report}");
    }
}

/// Requests until one gets a 429. More than `burst` may pass first, since these Envoys let a request through when its
/// answer is late.
async fn assert_limited(url: &str, headers: &[(&str, &str)], burst: usize) -> Reply {
    let mut replies = Vec::new();
    eventually("a 429", async || {
        for _ in 0..burst {
            replies.push(get(url, headers).await.unwrap());
        }
        replies.iter().any(|reply| reply.status == 429)
    })
    .await;
    let passed = replies.iter().take_while(|reply| reply.status == 200).count();
    let refusal = replies.swap_remove(passed);
    assert_eq!((refusal.status, refusal.header("x-ratelimit-remaining")), (429, Some("0")), "{refusal:?}");
    assert!(passed >= burst, "only {passed} passed");
    refusal
}

#[test]
fn the_training_for_the_optimised_build_runs_without_a_complaint() {
    let redis = tool("redis-server").canonicalize().unwrap();
    let search = format!("{}:{}", redis.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let output = Command::new(path("pgo/train")).args([BINARY, "1"]).env("PATH", search).output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && complaints.is_empty(), "{}: {complaints}", output.status);
}

#[test]
fn every_file_names_this_version() {
    let version = env!("CARGO_PKG_VERSION");
    let image = Regex::new(r"sluicegate:(\d+\.\d+\.\d+)").unwrap();
    for file in ["Dockerfile", "sidecar/deployment.yaml", "envoy-gateway/values.yaml", "../docs/deployment.md"] {
        let mut tags: Vec<_> = image.captures_iter(&read(file)).map(|found| found[1].to_owned()).collect();
        tags.dedup();
        assert_eq!(tags, [version], "{file}");
    }
    assert_eq!(documents(&read("helm/sluicegate/Chart.yaml"))[0]["appVersion"], version);
    assert!(read("Dockerfile").contains(concat!("FROM rust:", env!("CARGO_PKG_RUST_VERSION"), "-")));
}
