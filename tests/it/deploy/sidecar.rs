use std::fs;

use serde_json::Value;

use super::{assert_limited, assert_valid, documents, host::Host, items, of_kind, path, pod::Pod, text};
use crate::support::{Metrics, Signal, eventually, get, post};

fn manifests() -> Vec<Value> {
    let files = fs::read_dir(path("sidecar")).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    files.flat_map(|yaml| documents(&yaml)).collect()
}

#[test]
fn the_manifests_fit_the_schemas() {
    assert_valid(&manifests(), "1.30");
}

#[tokio::test]
async fn the_pod_limits_and_shows_only_its_proxy_health_and_metrics() {
    let (host, objects) = (Host::new(), manifests());
    let pod = Pod::new(&host, &objects);
    let redis = host.redis("").await;

    let sidecars: Vec<_> = items(&pod.spec["initContainers"]).filter(|it| it["restartPolicy"] == "Always").collect();
    assert_eq!(sidecars.iter().map(|it| text(&it["name"])).collect::<Vec<_>>(), ["sluicegate", "envoy"]);
    let sluicegate = pod.start_ready("sluicegate").await;
    let envoy = pod.start_ready("envoy").await;
    let application = host.application(&pod.container("app").args).await;

    let proxy = pod.behind_service("envoy", 80);
    // While Redis is late, the pod's own share of the burst applies.
    let counted_in_redis = async || {
        let refused = get(&host.url(proxy, "/"), &[]).await.unwrap().status == 429;
        refused && redis.keys("*remote_address*").len() == 1
    };
    assert_limited(&host.url(proxy, "/"), &[], 50).await;
    eventually("a count in Redis", counted_in_redis).await;

    let annotations = &of_kind(&objects, "Deployment")["spec"]["template"]["metadata"]["annotations"];
    let metrics = text(&annotations["prometheus.io/port"]).parse().unwrap();
    assert_eq!(host.open_ports().await, [proxy, metrics]);
    let scrape = Metrics(get(&host.url(metrics, "/metrics"), &[]).await.unwrap().body);
    assert!(scrape.sum("sluicegate_calls_total", &[("result", "refused")]) > 0.0);
    let call = r#"{"domain": "app", "descriptors": [{"entries": [{"key": "a", "value": "b"}]}]}"#;
    assert!(matches!(post(&host.url(metrics, "/json"), &[], call).await.unwrap().status, 404 | 405));

    drop(application);
    for sidecar in [envoy, sluicegate] {
        sidecar.signal(Signal::TERM);
        assert!(sidecar.exited().await.success());
    }
}

#[tokio::test]
async fn without_redis_the_pod_starts_and_enforces_its_share() {
    let (host, objects) = (Host::new(), manifests());
    let pod = Pod::new(&host, &objects);
    let replicas = of_kind(&objects, "Deployment")["spec"]["replicas"].to_string();
    assert!(pod.container("sluicegate").env.contains(&("EXPECTED_REPLICAS".to_owned(), replicas)));

    let _sidecars = [pod.start_ready("sluicegate").await, pod.start_ready("envoy").await];
    let _application = host.application(&pod.container("app").args).await;
    assert_limited(&host.url(pod.behind_service("envoy", 80), "/"), &[], 50).await;
}
