use std::{collections::BTreeSet, fs, process::Command};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    assert_valid, documents,
    host::{Host, OUTSIDE},
    items, of_kind, path,
    pod::Pod,
};
use crate::support::{Client, Metrics, Request, get, output_of, tool};

const AMBIENT_TUNNEL: u16 = 15_008;

/// Every value that has a branch of its own in the templates.
pub const EVERYTHING: &str = r#"
image: {repository: "localhost:5000/sluicegate", tag: "1"}
imagePullSecrets: [{name: registry}]
autoscaling: {enabled: true}
podDisruptionBudget: {maxUnavailable: 25%}
existingRulesConfigMap: my-rules
redis: {url: "a:6379,b:6379", type: Cluster, tls: true, username: limiter, existingSecret: redis}
storeFailure: local
env: [{name: ADMIN_TOKEN, valueFrom: {secretKeyRef: {name: admin, key: token}}}]
volumes: [{name: ca, secret: {secretName: ca}}]
volumeMounts: [{name: ca, mountPath: /etc/ca}]
networkPolicy: {clients: [{podSelector: {matchLabels: {app: envoy}}}]}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
podAnnotations: {a: b}
podLabels: {team: edge}
priorityClassName: high
nodeSelector: {pool: edge}
tolerations: [{operator: Exists}]
affinity: {podAntiAffinity: {}}
"#;

pub fn helm(action: &[&str], values: &str) -> (Command, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, values).unwrap();
    let mut command = Command::new(tool("helm"));
    command.args(action).arg(path("helm/sluicegate")).args(["--namespace", "sluicegate", "--values"]).arg(file.path());
    (command, file)
}

/// The chart's objects, as the release and in the namespace `sluicegate`.
pub fn render(values: &str) -> Vec<Value> {
    let (mut command, _values) = helm(&["template", "sluicegate"], values);
    documents(&output_of(&mut command))
}

fn refusal(values: &str) -> String {
    let (mut command, _values) = helm(&["template", "sluicegate"], values);
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{values} was accepted");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_chart_passes_helms_lint_and_fits_the_schemas() {
    for values in ["", EVERYTHING] {
        let (mut lint, _values) = helm(&["lint", "--strict"], values);
        output_of(&mut lint);
        let mut objects = render(values);
        objects.retain(|object| object["kind"] != "ServiceMonitor");
        assert_valid(&objects, "1.27");
    }
}

#[test]
fn values_that_would_break_the_limits_or_leak_a_password_are_refused() {
    for (values, cause) in [
        ("replicas: 2", "several replicas need redis.url"),
        ("autoscaling: {enabled: true, minReplicas: 1}", "several replicas need redis.url"),
        ("redis: {existingSecret: redis}", "no redis.url"),
        ("redis: {url: 'redis://:hunter2@redis'}", "put it in redis.existingSecret"),
        ("redis: {url: 'rediss://user:hunter2@redis'}", "put it in redis.existingSecret"),
        ("redis: {uri: 'redis:6379'}", "uri"),
        ("replicaCount: 2", "replicaCount"),
        ("storeFailure: open", "storeFailure"),
        ("rules: ''", "give rules or existingRulesConfigMap"),
        // Kubernetes reads an empty list as everyone.
        ("networkPolicy: {clients: []}", "clients"),
    ] {
        let message = refusal(values);
        assert!(message.contains(cause) && !message.contains("hunter2"), "{values}: {message}");
    }
}

#[test]
fn the_objects_refer_to_each_other() {
    let objects = render(EVERYTHING);
    let spec = |kind| &of_kind(&objects, kind)["spec"];
    let (deployment, service) = (of_kind(&objects, "Deployment"), of_kind(&objects, "Service"));
    let selects = |selector: &Value, labels: &Value| {
        selector["matchLabels"].as_object().unwrap().iter().all(|(key, value)| labels[key] == *value)
    };
    for (kind, selector) in
        [("Deployment", "selector"), ("PodDisruptionBudget", "selector"), ("NetworkPolicy", "podSelector")]
    {
        assert!(selects(&spec(kind)[selector], &deployment["spec"]["template"]["metadata"]["labels"]), "{kind}");
    }
    assert!(selects(&spec("ServiceMonitor")["selector"], &service["metadata"]["labels"]));
    let scraped = &spec("ServiceMonitor")["endpoints"][0]["port"];
    assert_eq!(items(&service["spec"]["ports"]).find(|port| port["name"] == *scraped).unwrap()["port"], 9090);
    assert_eq!(spec("HorizontalPodAutoscaler")["scaleTargetRef"]["name"], deployment["metadata"]["name"]);
    assert!(deployment["spec"].get("replicas").is_none(), "an upgrade would undo the autoscaler's work");
}

#[tokio::test]
async fn the_pod_waits_for_redis_logs_in_with_the_secret_and_limits() {
    let mut objects = render(
        r#"
replicas: 3
redis: {url: "redis:6379", username: limiter, existingSecret: login, passwordKey: key}
rules: "\uFEFFdomain: test\r\ndescriptors:\r\n  - {key: user, value: 007, rate_limit: {algorithm: token_bucket, requests_per_unit: 3, unit: day}}\r\n"
"#,
    );
    objects.push(json!({"kind": "Secret", "metadata": {"name": "login"}, "stringData": {"key": "ab:cd@ef"}}));
    let host = Host::new();
    let pod = Pod::new(&host, &objects);

    let sluicegate = pod.start("sluicegate").await;
    assert!(pod.passes("sluicegate", "livenessProbe").await && !pod.passes("sluicegate", "readinessProbe").await);
    let _redis = host.redis("user default off\nuser limiter on >ab:cd@ef ~* +@all\n").await;
    sluicegate.wait_until("readiness", async || pod.passes("sluicegate", "readinessProbe").await).await;

    let [grpc, metrics] = [8081, 9090].map(|port| pod.behind_service("sluicegate", port));
    let client = Client::new(&format!("{OUTSIDE}:{}", host.port(grpc)));
    assert_eq!(client.passes(Request::new("user=007"), 5).await, 3);
    let scrape = Metrics(get(&host.url(metrics, "/metrics"), &[]).await.unwrap().body);
    assert_eq!(scrape.sum("sluicegate_calls_total", &[("result", "refused")]), 2.0);

    let mut allowed = allowed_ports(&objects, |_| true);
    allowed.remove(&AMBIENT_TUNNEL);
    assert_eq!(host.open_ports().await, Vec::from_iter(allowed));
}

/// The ports that the NetworkPolicy opens to such peers.
fn allowed_ports(objects: &[Value], peer: impl Fn(&Value) -> bool) -> BTreeSet<u16> {
    let ingress = items(&of_kind(objects, "NetworkPolicy")["spec"]["ingress"]);
    let ports = ingress.filter(|rule| items(&rule["from"]).any(&peer)).flat_map(|rule| items(&rule["ports"]));
    ports.map(|it| it["port"].as_u64().unwrap() as u16).collect()
}

#[test]
fn the_network_policy_admits_ambient_clients_and_probes_but_gives_scrapers_no_tunnel() {
    let everyone = |peer: &Value| peer["namespaceSelector"] == json!({});
    assert!(allowed_ports(&render(""), everyone).contains(&AMBIENT_TUNNEL));

    let narrowed = render(EVERYTHING);
    assert_eq!(allowed_ports(&narrowed, |peer| peer["podSelector"].is_object()), [8080, 8081, AMBIENT_TUNNEL].into());
    assert_eq!(allowed_ports(&narrowed, everyone), [9090].into());
    assert_eq!(allowed_ports(&narrowed, |peer| peer["ipBlock"]["cidr"] == "169.254.7.127/32"), [8080].into());
}
