//! Sluicegate under the real Envoy Gateway, put in the reference's place by the manual's own commands.
//! `tests/envoy-gateway` runs this, and says what it needs.

mod container;
mod network;
mod node;
mod policies;

use std::{env, fs, path::PathBuf, process::Command, sync::Arc};

use axum::Router;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

use self::{container::Container, network::HOST, node::Node, policies::Gateway};
use super::{api_server::ApiServer, host::envoy, read};
use crate::support::{BINARY, Redis, eventually, output_of, tool};

const NAMESPACE: &str = "--namespace=envoy-gateway-system";
const IMAGE: &str = concat!("registry.example/sluicegate:", env!("CARGO_PKG_VERSION"));

fn given(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; see tests/envoy-gateway")).into()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run by tests/envoy-gateway"]
async fn the_manuals_steps_swap_the_image_and_every_policy_holds() {
    network::create();
    let redis = Redis::with(&["--bind", HOST, "--protected-mode", "no"]).await;
    let application = TcpListener::bind((HOST, 3000)).await.unwrap();
    tokio::spawn(axum::serve(application, Router::new().fallback(async || "")).into_future());
    let server = Arc::new(ApiServer::start(HOST).await);
    let images = vec![
        ("envoyproxy/gateway", given("SLUICEGATE_ENVOY_GATEWAY")),
        ("envoyproxy/envoy:", envoy()),
        (IMAGE, BINARY.into()),
    ];
    let node = Node::start(server.clone(), images);
    let redis_url = format!("redis:{}", redis.port);

    install(&server, &json!({}), &json!({"url": redis_url}));
    swap(&server);

    // AI Gateway's values pin the image in a patch. What else the patch says must survive the swap.
    server.kubectl(&format!("create secret generic redis {NAMESPACE} --from-literal=url={redis_url}"));
    let container = json!({
        "name": "envoy-ratelimit",
        "image": "docker.io/envoyproxy/ratelimit:60d8e81b",
        "env": [{"name": "USE_CALENDAR_MONTH_RATE_LIMIT", "value": "true"}],
    });
    let patch =
        json!({"type": "StrategicMerge", "value": {"spec": {"template": {"spec": {"containers": [container]}}}}});
    install(&server, &json!({"patch": patch}), &json!({"urlRef": {"secretKeyRef": {"name": "redis", "key": "url"}}}));
    swap(&server);

    policies::apply(&server);
    let (envoy, sluicegate) = (ready(&node, "envoy-default-edge").await, ready(&node, "envoy-ratelimit").await);
    let gateway = Gateway { envoy: &envoy.address, sluicegate: &sluicegate.address };
    gateway.check(&redis).await;

    let metrics = gateway.metrics().await;
    for name in ["sluicegate_rule_remaining", "process_cpu_seconds_total", "process_resident_memory_bytes"] {
        assert!(metrics.series(name, &[]).next().is_some(), "{name} is missing from {}", metrics.0);
    }
    let log = sluicegate.process.log();
    assert!(log.contains("INFO") && !log.contains("WARN") && !log.contains("ERROR"), "{log}");
}

async fn ready(node: &Node, prefix: &str) -> Arc<Container> {
    eventually(prefix, async || node.ready(prefix).is_some()).await;
    node.ready(prefix).unwrap()
}

/// Installs or resets Envoy Gateway, and waits until it asks for the reference's image, which never starts here.
fn install(server: &ApiServer, deployment: &Value, redis: &Value) {
    // A slow answer must not pass for an allowed request.
    let rate_limit = json!({"backend": {"type": "Redis", "redis": redis}, "timeout": "20s", "failClosed": true});
    let config = json!({"provider": {"kubernetes": {"rateLimitDeployment": deployment}}, "rateLimit": rate_limit});
    let values = NamedTempFile::new().unwrap();
    // The injector is a webhook behind a Service's address, and those lead nowhere here.
    fs::write(&values, json!({"config": {"envoyGateway": config}, "topologyInjector": {"enabled": false}}).to_string())
        .unwrap();
    let mut helm = server.command(&format!("helm upgrade --install --create-namespace {NAMESPACE} eg"));
    output_of(helm.arg(given("SLUICEGATE_ENVOY_GATEWAY_CHART")).arg("--values").arg(values.path()));
    server.kubectl(&format!("rollout restart deployment/envoy-gateway {NAMESPACE}"));

    let wait = format!("wait deployment/envoy-ratelimit {NAMESPACE} --timeout=2m");
    server.kubectl(&format!("{wait} --for=create"));
    let pinned = deployment.pointer("/patch/value/spec/template/spec/containers/0/image").and_then(Value::as_str);
    if let Some(image) = pinned {
        server.kubectl(&format!("{wait} --for=jsonpath={{.spec.template.spec.containers[0].image}}={image}"));
    }
}

/// Runs the block of the deployment page that upgrades the release `eg`.
fn swap(server: &ApiServer) {
    let page = read("../docs/deployment.md");
    let steps = page.split("```").find(|block| block.starts_with("sh\n") && block.contains("helm upgrade eg")).unwrap();
    let mut shell = Command::new(tool("bash"));
    server.direct(&mut shell).args(["-euc", &steps["sh".len()..]]);
    let shown =
        output_of(shell.env("IMAGE", IMAGE).env("CHART", given("SLUICEGATE_ENVOY_GATEWAY_CHART")).env("VERSION", ""));
    assert!(shown.lines().any(|line| line.contains(IMAGE) && line.ends_with("Running")), "{shown}");
}
