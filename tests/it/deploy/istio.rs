//! Each EnvoyFilter's patches, applied as Istio applies them, in an Envoy that calls the chart's pod.

use serde_json::{Value, json};

use super::{
    assert_limited, chart, documents,
    host::{Container, Host, OUTSIDE},
    items, of_kind,
    pod::Pod,
    read, text,
};
use crate::support::{Envoy, get};

const PROXY_PORT: u16 = 15_006;
const APPLICATION_PORT: u16 = 8_000;

/// A proxy with Istio's name for the Service's cluster, and with no rate limiting but what the patches add.
fn patched_proxy(filter: &Value, context: &str, service: &Value, grpc_port: u16) -> String {
    let mut config = Envoy::config(grpc_port, "[]");
    let (name, namespace) = (text(&service["metadata"]["name"]), text(&service["metadata"]["namespace"]));
    let port = &items(&service["spec"]["ports"]).find(|port| port["name"] == "grpc").unwrap()["port"];
    config.pointer_mut(Envoy::SERVICE).unwrap()["name"] =
        json!(format!("outbound|{port}||{name}.{namespace}.svc.cluster.local"));

    let manager = &mut config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"];
    manager["use_remote_address"] = json!(context == "GATEWAY");
    manager["http_filters"].as_array_mut().unwrap().remove(0);
    manager["route_config"]["virtual_hosts"][0]["routes"][0]["typed_per_filter_config"] = json!({});
    for patch in items(&filter["spec"]["configPatches"]) {
        assert_eq!(patch["match"]["context"], context);
        let value = patch["patch"]["value"].clone();
        match (text(&patch["applyTo"]), text(&patch["patch"]["operation"]), value) {
            ("HTTP_FILTER", "INSERT_BEFORE", value) => manager["http_filters"].as_array_mut().unwrap().insert(0, value),
            ("VIRTUAL_HOST", "MERGE", Value::Object(fields)) => {
                manager["route_config"]["virtual_hosts"][0].as_object_mut().unwrap().extend(fields);
            }
            other => panic!("cannot apply {other:?}"),
        }
    }
    yaml_serde::to_string(&config)
        .unwrap()
        .replace("127.0.0.1", OUTSIDE)
        .replace("$PORT", &PROXY_PORT.to_string())
        .replace("$UPSTREAM_PORT", &APPLICATION_PORT.to_string())
}

/// Exhausts the chart's default rule with `headers`, and returns the status of a request by another user.
async fn exhaust(file: &str, context: &str, headers: &[(&str, &str)], burst: usize) -> u16 {
    let (host, objects) = (Host::new(), chart::render(""));
    let pod = Pod::new(&host, &objects);
    let _sluicegate = pod.start_ready("sluicegate").await;
    let _application = host.application(&[format!("-listen=:{APPLICATION_PORT}")]).await;

    let (filter, service) = (&documents(&read(file))[0], of_kind(&objects, "Service"));
    let config = patched_proxy(filter, context, service, pod.behind_service("sluicegate", 8081));
    let envoy = host.run(&Container {
        name: "istio-proxy".into(),
        image: "envoyproxy/envoy:any".into(),
        args: ["-c", "/etc/envoy.yaml", "--concurrency", "1", "--disable-hot-restart"].map(String::from).into(),
        user: (1337, 1337),
        files: vec![("/etc/envoy.yaml".into(), config)],
        ..Container::default()
    });
    envoy.wait_until("Envoy to listen", async || host.is_open(PROXY_PORT).await).await;

    let url = host.url(PROXY_PORT, "/");
    assert_limited(&url, headers, burst).await;
    get(&url, &[("x-user-id", "another")]).await.unwrap().status
}

#[tokio::test]
async fn the_gateway_limits_an_address() {
    exhaust("istio/gateway.yaml", "GATEWAY", &[], 100).await;
}

#[tokio::test]
async fn the_sidecar_limits_each_user() {
    assert_eq!(exhaust("istio/sidecar.yaml", "SIDECAR_INBOUND", &[("x-user-id", "a")], 20).await, 200);
}
