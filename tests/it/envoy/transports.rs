//! Envoy sends its cluster's name as `:authority`, over each kind of connection.

use serde_json::{Value, json};

use super::{PER_USER, part, statuses};
use crate::{
    server::BUCKETS,
    support::{Authority, Envoy, Redis, Server, eventually, get},
};

const ISTIO: &str = "outbound|8081||rls.ns.svc.cluster.local";
const CONTOUR: &str = "extension/ns/name";
const ADDRESS: &str = "/load_assignment/endpoints/0/lb_endpoints/0/endpoint/address";

async fn limits_as(cluster: &str, server: &Server, change: impl Fn(&mut Value)) {
    let mut config = Envoy::config(server.ports.grpc, PER_USER);
    part(&mut config, Envoy::FILTER)["rate_limit_service"]["grpc_service"]["envoy_grpc"]["cluster_name"] =
        json!(cluster);
    part(&mut config, Envoy::SERVICE)["name"] = json!(cluster);
    change(part(&mut config, Envoy::SERVICE));
    assert_eq!(statuses(&Envoy::start(config).await, cluster, 4).await, [200, 200, 200, 429], "{cluster}");
}

#[tokio::test]
async fn any_cluster_name_is_served_over_tcp() {
    let server = Server::with_rules(BUCKETS).start().await;
    for cluster in [ISTIO, CONTOUR] {
        limits_as(cluster, &server, |_| ()).await;
    }
}

#[tokio::test]
async fn any_cluster_name_is_served_over_mutual_tls_without_sni() {
    let ca = Authority::generate();
    let (ours, envoys) = (ca.issue(&["ratelimit.test"]), ca.issue(&["envoy.test"]));
    let server = Server::with_rules(BUCKETS)
        .envs(&[("GRPC_SERVER_USE_TLS", "true"), ("GRPC_CLIENT_TLS_SAN", "envoy.test")])
        .env("GRPC_SERVER_TLS_CERT", &ours.cert)
        .env("GRPC_SERVER_TLS_KEY", &ours.key)
        .env("GRPC_CLIENT_TLS_CACERT", &ca.cert);
    let tls = json!({"name": "tls", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        "common_tls_context": {
            "tls_certificates": [{"certificate_chain": {"filename": envoys.cert}, "private_key": {"filename": envoys.key}}],
            "validation_context": {"trusted_ca": {"filename": ca.cert}},
        },
    }});
    limits_as(ISTIO, &server.start().await, |cluster| cluster["transport_socket"] = tls.clone()).await;
}

#[tokio::test]
async fn any_cluster_name_is_served_over_a_unix_socket_with_a_path_or_an_abstract_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("grpc.sock").display().to_string();
    for (cluster, path) in [(ISTIO, format!("@{path}")), (CONTOUR, path)] {
        let server = Server::with_rules(BUCKETS).env("GRPC_UDS", &path).start().await;
        limits_as(cluster, &server, |cluster| *part(cluster, ADDRESS) = json!({"pipe": {"path": path}})).await;
    }
}

#[tokio::test]
async fn everything_works_on_ipv6_loopback() {
    let redis = Redis::with(&["--bind", "::1"]).await;
    let builder = Server::with_rules(BUCKETS).envs(&[("GRPC_HOST", "::1"), ("HOST", "[::1]"), ("DEBUG_HOST", "::1")]);
    let ports = builder.ports();
    let builder = builder.env("PROMETHEUS_ADDR", format!("[::1]:{}", ports.metrics));
    let server = builder.env("REDIS_URL", format!("[::1]:{}", redis.port)).spawn();
    for (port, path) in [(ports.http, "healthcheck"), (ports.metrics, "metrics"), (ports.admin, "rlconfig")] {
        let url = format!("http://[::1]:{port}/{path}");
        eventually(&url, async || get(&url, &[]).await.is_ok_and(|reply| reply.status == 200)).await;
    }
    limits_as(ISTIO, &server, |cluster| part(cluster, ADDRESS)["socket_address"]["address"] = json!("::1")).await;
    assert_eq!(redis.keys("*user*").len(), 1);
}
