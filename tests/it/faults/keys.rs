//! Errors that concern some keys, and not the node.

use futures_util::future::join_all;

use super::{
    RULES, UNAVAILABLE, server,
    traffic::{Traffic, wait_for_service},
    wait_for_breaker,
};
use crate::support::{Cluster, Redis, Request, Server, ServerBuilder, Verdict};

/// Allows the domain `test`, and Sluicegate's own keys.
const ACL: &str = "ACL SETUSER default resetkeys ~*}test:* ~*sluicegate-*";

async fn with_a_second_domain() -> ServerBuilder {
    let server = server().await;
    let folder = server.folder().to_owned();
    std::fs::write(folder.join("secret.yaml"), RULES.replace("domain: test", "domain: secret")).unwrap();
    server.env("RULES", folder)
}

/// Twenty calls at once, so that they share batches. The one in the middle is forbidden.
async fn mixed_calls(server: &Server, wave: usize) {
    let client = server.client();
    let calls = (0..20).map(|i| match i {
        10 => Request::new(&format!("user=hidden{wave}")).domain("secret"),
        _ => Request::new(&format!("tokens=no{i}")),
    });
    let mut expected = [Verdict::Ok; 20];
    expected[10] = UNAVAILABLE;
    assert_eq!(join_all(calls.map(|call| client.verdict(call))).await, expected, "wave {wave}");
}

async fn only_the_forbidden_domain_fails(server: Server, nodes: usize) {
    let client = server.client();
    let traffic = Traffic::start(&client).await;
    for wave in 0..30 {
        mixed_calls(&server, wave).await;
    }
    server.wait_for_log("secret:user").await;
    traffic.finish_unharmed().await;
    assert_eq!(client.remaining("tokens=no0").await, 970);
    assert!(server.logged("is failing") <= nodes && server.logged("hidden") == 0);
    assert_eq!(server.health().await, Some(200));
}

#[tokio::test]
async fn an_acl_that_forbids_one_domain_fails_only_its_calls() {
    for redis in [Redis::start().await, Redis::valkey().await] {
        redis.run(ACL);
        only_the_forbidden_domain_fails(with_a_second_domain().await.redis(&redis).start().await, 1).await;
    }
}

#[tokio::test]
async fn an_acl_that_forbids_one_domain_fails_only_its_calls_on_a_cluster() {
    let cluster = Cluster::start().await;
    cluster.nodes.iter().for_each(|node| node.run(ACL));
    only_the_forbidden_domain_fails(with_a_second_domain().await.cluster(&cluster).start().await, 3).await;
}

/// Each script that Redis refuses is work done twice, and a second round trip for every call in it.
#[tokio::test]
async fn forbidden_keys_do_not_break_up_later_batches() {
    let redis = Redis::start().await;
    redis.run(ACL);
    let server = with_a_second_domain().await.redis(&redis).env("THREADS", "1").start().await;
    mixed_calls(&server, 0).await;

    redis.run("CONFIG RESETSTAT");
    for wave in 1..=20 {
        mixed_calls(&server, wave).await;
    }
    assert_eq!(redis.info("errorstat_NOPERM"), "count=20");
}

#[tokio::test]
async fn an_acl_that_comes_to_forbid_every_script_trips_the_breaker() {
    let redis = Redis::start().await;
    let server = server().await.redis(&redis).start().await;
    let client = server.client();
    for lack in ["-evalsha", "-set", "resetkeys"] {
        wait_for_service(&client).await;
        redis.run(&format!("ACL SETUSER default {lack}"));
        assert_eq!(client.verdict("tokens=a").await, UNAVAILABLE);
        wait_for_breaker(&server, &client).await;
        redis.run("ACL SETUSER default +@all ~*");
    }
}
