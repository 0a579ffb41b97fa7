//! The chart and the sidecar on a real API server, in namespaces that enforce the level `restricted`. There is no node,
//! so their pods are admitted and never run.

use serde_json::{Value, json};

use super::{
    api_server::ApiServer,
    chart::{EVERYTHING, helm},
    items, path,
};
use crate::support::{eventually, output_of};

const THREE: &str = "replicas: 3\nredis: {url: 'redis:6379'}\n";

/// `action` is what comes before the chart, such as `upgrade NAME`.
#[track_caller]
fn run_helm(server: &ApiServer, action: &str, values: &str) {
    let (mut command, _values) = helm(&action.split_whitespace().collect::<Vec<_>>(), values);
    output_of(server.direct(&mut command));
}

/// Waits until so many pods that `fit` have been admitted.
async fn wait_for_pods(server: &ApiServer, namespace: &str, count: usize, fit: impl Fn(&Value) -> bool) {
    eventually("the pods to be admitted", async || {
        let pods = server.get(&format!("pods --namespace={namespace}"));
        items(&pods["items"]).filter(|pod| fit(&pod["spec"])).count() == count
    })
    .await;
}

/// One test, since the server takes longer to start than all the rest.
#[tokio::test]
async fn the_sidecar_is_admitted_and_the_chart_installs_and_upgrades() {
    let server = ApiServer::start("127.0.0.1").await;
    server.restricted_namespace("app").await;
    server.kubectl(&format!("apply --namespace=app --warnings-as-errors --filename={}", path("sidecar").display()));
    wait_for_pods(&server, "app", 2, |pod| pod["initContainers"][0]["restartPolicy"] == "Always").await;

    server.restricted_namespace("sluicegate").await;
    every_value_is_admitted(&server).await;
    env_overrides_the_charts_variables(&server);
    // Helm 3 patches from the client. Helm 4 applies on the server, unless it is told to do the same.
    let is_helm_3 = output_of(&mut server.command("helm version --short")).starts_with("v3");
    autoscaling_keeps_the_running_replicas(&server, "default", "", !is_helm_3);
    if !is_helm_3 {
        autoscaling_keeps_the_running_replicas(&server, "patched", "--server-side=false", false);
    }
}

async fn every_value_is_admitted(server: &ApiServer) {
    run_helm(server, "install sluicegate", "");
    wait_for_pods(server, "sluicegate", 1, |_| true).await;
    server.kubectl("create priorityclass high --value=1");
    // A ServiceMonitor needs the Prometheus Operator's definition.
    run_helm(server, "upgrade sluicegate --set=serviceMonitor.enabled=false", EVERYTHING);
    wait_for_pods(server, "sluicegate", 1, |pod| pod["priorityClassName"] == "high").await;
}

fn env_overrides_the_charts_variables(server: &ApiServer) {
    let url = json!({"name": "REDIS_URL", "valueFrom": {"secretKeyRef": {"name": "redis", "key": "url"}}});
    let age = json!({"name": "GRPC_MAX_CONNECTION_AGE", "value": "1h"});
    run_helm(server, "install env", THREE);
    for values in [format!("{THREE}env: [{url}, {age}]"), format!("replicas: 3\nenv: [{url}, {age}]")] {
        run_helm(server, "upgrade env", &values);
        let deployment = server.get("deployment env-sluicegate --namespace=sluicegate");
        let env = &deployment["spec"]["template"]["spec"]["containers"][0]["env"];
        for expected in [&url, &age, &json!({"name": "EXPECTED_REPLICAS", "value": "3"})] {
            assert_eq!(items(env).filter(|it| it["name"] == expected["name"]).collect::<Vec<_>>(), [expected]);
        }
    }
}

/// No autoscaler runs here, so none can hide a drop.
fn autoscaling_keeps_the_running_replicas(server: &ApiServer, release: &str, flags: &str, server_side: bool) {
    let deployment = format!("deployment/{release}-sluicegate --namespace=sluicegate");
    let replicas = || server.get(&deployment)["spec"]["replicas"].clone();
    let upgrade = |tag: u8| {
        let values = format!("{THREE}autoscaling: {{enabled: true}}\nimage: {{tag: '{tag}'}}");
        run_helm(server, &format!("upgrade {release}"), &values);
        replicas()
    };
    run_helm(server, &format!("install {release} {flags}"), THREE);
    assert_eq!([upgrade(1), upgrade(2)], [3, 3]);
    server.kubectl(&format!("scale {deployment} --replicas=5"));
    assert_eq!([upgrade(3), upgrade(4)], [5, 5]);
    server.kubectl(&format!("scale {deployment} --replicas=6"));
    output_of(&mut server.command(&format!("helm rollback {release} --namespace=sluicegate")));
    assert_eq!(replicas(), if server_side { 6 } else { 5 });

    let force = if server_side { "--force-conflicts" } else { "" };
    run_helm(server, &format!("upgrade {release} {force}"), THREE);
    assert_eq!(replicas(), 3);
}
