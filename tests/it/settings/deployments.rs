//! The environments of Istio's sample and of Envoy Gateway, as they are but for paths and ports.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command, time::Duration};

use serde_json::json;

use crate::{
    sources::control_plane::{ControlPlane, per_day, resource},
    support::{Authority, Envoy, Identity, RULES, Redis, Server, clear_of_window_edge, eventually, free_port, tool},
};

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

/// A self-signed certificate with a PKCS#1 RSA key, the kind of key that Envoy Gateway makes.
fn rsa_identity(folder: &Path) -> Identity {
    for arguments in [
        "genrsa -traditional -out tls.key 2048",
        "req -x509 -key tls.key -out tls.crt -subj /CN=envoy-ratelimit -addext basicConstraints=CA:FALSE",
    ] {
        let output = Command::new(tool("openssl")).current_dir(folder).args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    Identity { cert: folder.join("tls.crt"), key: folder.join("tls.key") }
}

#[tokio::test]
async fn envoy_gateways_deployment_is_healthy_before_its_rules_and_then_limits_requests() {
    let (redis, authority, xds_port) = (Redis::start().await, Authority::generate(), free_port());
    let server = Server::named_ratelimit().redis(&redis);
    let (ours, missing) = (rsa_identity(server.folder()), server.folder().join("data"));
    fs::write(&authority.cert, [&authority.cert, &ours.cert].map(|path| fs::read(path).unwrap()).concat()).unwrap();
    let server = server
        .env("CONFIG_GRPC_XDS_SERVER_URL", format!("127.0.0.1:{xds_port}"))
        .env("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &ours.cert)
        .env("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &ours.key)
        .env("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &authority.cert)
        .env("GRPC_SERVER_TLS_CERT", &ours.cert)
        .env("GRPC_SERVER_TLS_KEY", &ours.key)
        .env("RUNTIME_ROOT", missing)
        .envs(&[
            ("RUNTIME_SUBDIRECTORY", "ratelimit"),
            ("RUNTIME_IGNOREDOTFILES", "true"),
            ("RUNTIME_WATCH_ROOT", "false"),
            ("LOG_LEVEL", "info"),
            ("USE_STATSD", "false"),
            ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
            ("CONFIG_GRPC_XDS_NODE_ID", "envoy-ratelimit"),
            ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
            ("GRPC_SERVER_USE_TLS", "true"),
            ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
            ("REDIS_SOCKET_TYPE", "tcp"),
            ("USE_PROMETHEUS", "true"),
        ]);
    let mapper = server.folder().join("conf.yaml");
    fs::write(&mapper, crate::telemetry::MAPPER).unwrap();
    let server = server.env("PROMETHEUS_MAPPER_YAML", mapper);
    let mut control_plane = ControlPlane::start(xds_port, Some((&authority.issue(&["127.0.0.1"]), &authority))).await;
    let server = server.start().await;

    let (mut stream, request) = control_plane.accept().await;
    assert_eq!(request.node.unwrap().id, "envoy-ratelimit");
    assert_eq!(stream.push("1", vec![resource("test", vec![per_day("user", 3)])]).await.version_info, "1");

    let mut config = Envoy::config(server.ports.grpc, BY_USER);
    config.pointer_mut(Envoy::SERVICE).unwrap()["transport_socket"] = json!({"name": "tls", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        "common_tls_context": {"validation_context": {"trusted_ca": {"filename": ours.cert}}},
    }});
    let envoy = Envoy::start(config).await;
    clear_of_window_edge(Duration::from_hours(1), Duration::from_secs(30)).await;
    assert_eq!(statuses(&envoy, "a", 4).await, [200, 200, 200, 429]);
    let refusal = envoy.get("/", &[("x-user", "a")]).await;
    assert_eq!(refusal.header("x-ratelimit-limit"), Some("3, 3;w=86400"));
    assert_eq!(server.metrics().await.sum("ratelimit_service_rate_limit_over_limit", &[("key1", "user")]), 2.0);
    assert_eq!(server.logged("PROMETHEUS_MAPPER_YAML"), 0);
    assert_eq!(redis.keys("test_user_a_*").len(), 1, "a daily counter has the key of envoyproxy/ratelimit");
}
