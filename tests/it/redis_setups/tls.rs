//! Redis over TLS. Every server here demands a client certificate.

use super::{assert_cannot_serve, assert_limits};
use crate::support::{Authority, Cluster, RULES, Redis, Sentinels, Server, ServerBuilder, free_port};

fn tls_config(authority: &Authority, name: &str, port: u16) -> String {
    let identity = authority.issue(&[name]);
    format!(
        "port 0\ntls-port {port}\ntls-cert-file {:?}\ntls-key-file {:?}\ntls-ca-cert-file {:?}\n\
         tls-replication yes\ntls-cluster yes\n",
        identity.cert, identity.key, authority.cert
    )
}

async fn redis_called(name: &str, authority: &Authority) -> Redis {
    let port = free_port();
    Redis::spawn("redis-server", port, &tls_config(authority, name, port), &[]).ready().await
}

fn client_of(authority: &Authority) -> ServerBuilder {
    let identity = authority.issue(&["sluicegate.test"]);
    Server::with_rules(RULES)
        .env("REDIS_TLS", "true")
        .env("REDIS_TLS_CACERT", &authority.cert)
        .env("REDIS_TLS_CLIENT_CERT", identity.cert)
        .env("REDIS_TLS_CLIENT_KEY", identity.key)
}

#[tokio::test]
async fn both_sides_show_certificates() {
    let authority = Authority::generate();
    let redis = redis_called("127.0.0.1", &authority).await;
    assert_limits(&client_of(&authority).redis(&redis).start().await, "a").await;

    let by_url =
        client_of(&authority).without_env("REDIS_TLS").env("REDIS_URL", format!("rediss://{}", redis.address()));
    assert_limits(&by_url.start().await, "b").await;

    let anonymous = client_of(&authority).without_env("REDIS_TLS_CLIENT_CERT").without_env("REDIS_TLS_CLIENT_KEY");
    assert_cannot_serve(&anonymous.redis(&redis).spawn(), &redis.port.to_string()).await;
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused_unless_that_is_asked_for() {
    let authority = Authority::generate();
    let redis = redis_called("redis.test", &authority).await;
    let server = || client_of(&authority).redis(&redis);
    assert_cannot_serve(&server().spawn(), "certificate").await;
    assert_limits(&server().env("REDIS_TLS_SERVER_NAME", "redis.test").start().await, "a").await;
    assert_limits(&server().env("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", "true").start().await, "b").await;
}

#[tokio::test]
async fn a_certificate_from_another_authority_is_refused() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let redis = redis_called("127.0.0.1", &authority).await;
    let server = client_of(&authority).redis(&redis).env("REDIS_TLS_CACERT", &stranger.cert).spawn();
    assert_cannot_serve(&server, "certificate").await;
}

#[tokio::test]
async fn sentinels_with_tls_and_their_own_password_may_announce_an_ip_address() {
    let authority = Authority::generate();
    let config = |port| tls_config(&authority, "localhost", port) + "requirepass for-data\nmasterauth for-data";
    let own = format!("requirepass for-sentinel\nsentinel auth-pass {} for-data", Sentinels::PRIMARY_NAME);
    let group = Sentinels::with(config, &own).await;
    let server = || {
        client_of(&authority).sentinels(&group).env("REDIS_AUTH", "for-data").env("REDIS_SENTINEL_AUTH", "for-sentinel")
    };

    assert_limits(&server().env("REDIS_TLS_SERVER_NAME", "localhost").start().await, "a").await;
    let by_name = format!("{},localhost:{}", Sentinels::PRIMARY_NAME, group.sentinel.port);
    assert_limits(&server().env("REDIS_URL", by_name).start().await, "b").await;
    assert_cannot_serve(&server().env("REDIS_TLS_SERVER_NAME", "other.test").spawn(), "certificate").await;
}

#[tokio::test]
async fn a_cluster_with_tls_and_a_password_may_announce_ip_addresses() {
    let authority = Authority::generate();
    let port = free_port();
    let config = tls_config(&authority, "localhost", port) + "cluster-enabled yes\ncluster-announce-ip 127.0.0.1";
    let node = Redis::spawn("redis-server", port, &config, &["--requirepass", "secret"]).ready().await;
    Cluster::assign(&node, 0..Cluster::SLOTS);
    let serves = async || node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
    node.wait_until("the cluster to serve", serves).await;

    let url = format!("localhost:{port}");
    let server =
        client_of(&authority).envs(&[("REDIS_TYPE", "cluster"), ("REDIS_URL", &url), ("REDIS_AUTH", "secret")]);
    assert_limits(&server.start().await, "a").await;
}
