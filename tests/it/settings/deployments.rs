//! The environments of Istio's sample and of Envoy Gateway, as they are but for paths and ports.

use std::{fs, os::unix::fs::symlink, path::Path, time::Duration};

use crate::support::{Envoy, RULES, Redis, Server, clear_of_window_edge, eventually};

const BY_USER: &str = "[{actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]}]";

async fn statuses(envoy: &Envoy, user: &str, times: usize) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..times {
        statuses.push(envoy.get("/", &[("x-user", user)]).await.status);
    }
    statuses
}

/// Writes a version of a ConfigMap and switches to it, as the kubelet does.
fn mount(folder: &Path, version: &str, rules: &str) {
    fs::create_dir_all(folder.join(version)).unwrap();
    fs::write(folder.join(version).join("config.yaml"), rules).unwrap();
    symlink(version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
}

#[tokio::test]
async fn istios_sample_limits_requests_though_redis_starts_later() {
    let mut redis = Redis::start().await;
    redis.kill();
    let server = Server::named_ratelimit().without_env("USE_PROMETHEUS").redis(&redis);
    let (root, folder) = (server.folder().join("data"), server.folder().join("data/ratelimit/config"));
    mount(&folder, "..1", RULES);
    symlink("..data/config.yaml", folder.join("config.yaml")).unwrap();
    let server = server.env("RUNTIME_ROOT", root).envs(&[
        ("LOG_LEVEL", "debug"),
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("USE_STATSD", "false"),
        ("RUNTIME_SUBDIRECTORY", "ratelimit"),
        ("RUNTIME_WATCH_ROOT", "false"),
        ("RUNTIME_IGNOREDOTFILES", "true"),
        ("HOST", "::"),
        ("GRPC_HOST", "::"),
        ("REDIS_PORT", "tcp://127.0.0.1:1"),
        ("RATELIMIT_PORT", "tcp://127.0.0.1:1"),
    ]);
    let server = server.spawn();
    server.wait_until_listening().await;
    assert_ne!(server.health().await, Some(200));
    redis.restart().await;
    server.wait_until_healthy().await;

    let config = Envoy::config(server.ports.grpc, BY_USER).to_string();
    let name = "outbound|8081||ratelimit.default.svc.cluster.local";
    let config = config.replace(r#""cluster_name":"ratelimit""#, &format!(r#""cluster_name":"{name}""#));
    let mut config: serde_json::Value = serde_json::from_str(&config).unwrap();
    config.pointer_mut(Envoy::SERVICE).unwrap()["name"] = name.into();
    let envoy = Envoy::start(config).await;
    eventually("every worker to reach Redis", async || statuses(&envoy, "warm", 1).await != [500]).await;
    clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(30)).await;
    assert_eq!(statuses(&envoy, "a", 4).await, [200, 200, 200, 429]);

    mount(&folder, "..2", &RULES.replace("requests_per_unit: 3,", "requests_per_unit: 4,"));
    eventually("the new limit", async || statuses(&envoy, "a", 1).await == [200]).await;
    assert_eq!(statuses(&envoy, "a", 1).await, [429]);
}
