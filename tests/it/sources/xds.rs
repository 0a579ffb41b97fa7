//! Rules from a control plane.

use std::fs;

use prost_types::{Any, Struct};
use sluicegate::proto::config::{RateLimitDescriptor, RateLimitPolicy, RateLimitReplace};
use tonic::Code;

use super::{
    control_plane::{ControlPlane, TYPE_URL, per_day, resource},
    limit, loads,
};
use crate::support::{Authority, Request, Server, ServerBuilder, free_port, get};

fn client_of(port: u16) -> ServerBuilder {
    Server::builder().env("CONFIG_GRPC_XDS_SERVER_URL", format!("127.0.0.1:{port}")).envs(&[
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
        ("CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL", "50ms"),
        ("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL", "50ms"),
    ])
}

fn users(limit: u32) -> Vec<Any> {
    vec![resource("test", vec![per_day("user", limit)])]
}

#[tokio::test]
async fn good_snapshots_are_acked_and_bad_ones_nacked() {
    let port = free_port();
    let mut plane = ControlPlane::start(port, None).await;
    let settings = [
        ("CONFIG_GRPC_XDS_NODE_ID", "limiter"),
        ("CONFIG_GRPC_XDS_NODE_METADATA", "zone=a"),
        ("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", "Authorization:Bearer hush"),
    ];
    let server = client_of(port).envs(&settings).start().await;
    let (mut stream, first) = plane.accept().await;
    let node = first.node.clone().unwrap();
    assert_eq!((&*first.type_url, &*first.version_info, &*node.id), (TYPE_URL, "", "limiter"));
    assert_eq!(node.metadata.unwrap().fields["zone"], "a".into());
    assert_eq!(stream.headers.get("authorization").unwrap(), "Bearer hush");
    assert_eq!(server.client().try_call("user=a").await.unwrap_err().code(), Code::Unavailable);

    let ack = stream.push("1", users(3)).await;
    assert_eq!(
        (&*ack.version_info, &*ack.response_nonce, ack.error_detail, ack.node),
        ("1", "nonce-1", None, first.node)
    );
    assert_eq!(limit(&server).await, Some(3));

    let no_unit = RateLimitDescriptor { rate_limit: Some(RateLimitPolicy::default()), ..per_day("user", 4) };
    let any = |type_url: &str, value| vec![Any { type_url: type_url.into(), value }];
    let bad = [
        (vec![resource("test", vec![no_unit])], "xDS resource test: error: at user: the limit has no unit"),
        ([users(4), users(5)].concat(), "is already defined"),
        (any("type.googleapis.com/Other", Vec::new()), "has the type type.googleapis.com/Other"),
        (any(TYPE_URL, vec![0xff]), "cannot be decoded"),
        (any(TYPE_URL, [0x1a, 0].repeat(500_001)), "more than 500000 descriptors"),
    ];
    for (resources, cause) in bad {
        let nack = stream.push("2", resources).await;
        assert_eq!((&*nack.version_info, &*nack.response_nonce), ("1", "nonce-2"));
        assert!(nack.error_detail.as_ref().unwrap().message.contains(cause), "{nack:?}");
        assert_eq!(limit(&server).await, Some(3));
    }

    assert_eq!(stream.push("3", Vec::new()).await.error_detail, None);
    assert!(server.client().call("user=a").await.statuses[0].current_limit.is_none());
    assert_eq!((loads(&server).await, server.logged("hush")), ([2.0, 5.0], 0));
}

#[tokio::test]
async fn a_late_or_restarted_control_plane_is_found_again() {
    let port = free_port();
    let server = client_of(port).without_env("FORCE_START_WITHOUT_INITIAL_CONFIG").spawn();
    server.wait_for_log("cannot connect").await;
    let mut plane = ControlPlane::start(port, None).await;
    let (mut stream, _) = plane.accept().await;
    stream.push("1", users(3)).await;
    server.wait_until_healthy().await;
    assert_eq!(server.logged("cannot connect"), 1);

    drop(stream);
    let (mut stream, first) = plane.accept().await;
    assert_eq!((&*first.version_info, &*first.response_nonce, limit(&server).await), ("", "", Some(3)));
    stream.push("1", users(4)).await;
    assert_eq!(limit(&server).await, Some(4));
}

#[tokio::test]
async fn tls_checks_the_name_and_shows_a_client_certificate() {
    let (port, authority) = (free_port(), Authority::generate());
    let (own, client) = (authority.issue(&["control.test"]), authority.issue(&["limiter.test"]));
    let mut plane = ControlPlane::start(port, Some((&own, &authority))).await;
    let secure = || {
        client_of(port)
            .env("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true")
            .env("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &authority.cert)
            .env("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &client.cert)
            .env("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &client.key)
    };
    secure().spawn().wait_for_log("not valid for name").await;
    let server = secure().env("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "control.test").start().await;
    plane.accept().await.0.push("1", users(3)).await;
    assert_eq!(limit(&server).await, Some(3));
}

#[tokio::test]
async fn a_message_past_the_limit_names_the_setting() {
    let port = free_port();
    let mut plane = ControlPlane::start(port, None).await;
    let server = client_of(port).env("XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", "1000").start().await;
    let (stream, _) = plane.accept().await;
    stream.send("1", vec![resource("test", vec![per_day(&"k".repeat(1_000), 1)])]);
    server.wait_for_log("XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES raises the limit").await;
    assert_eq!(plane.accept().await.0.push("2", users(3)).await.error_detail, None);
}

#[tokio::test]
async fn every_field_arrives_and_the_overlay_adds_what_xds_lacks() {
    let port = free_port();
    let mut plane = ControlPlane::start(port, None).await;
    let builder = client_of(port).env("RESPONSE_DYNAMIC_METADATA", "true");
    let overlay = builder.folder().join("overlay.yaml");
    let set_burst = |burst| {
        fs::write(&overlay, format!("overlay: [{{domain: '*', path: user, algorithm: token_bucket, burst: {burst}}}]"))
    };
    set_burst(5).unwrap();
    let server = builder.env("RULES_OVERLAY", &overlay).start().await;

    let mut user = per_day("user", 3);
    user.rate_limit.as_mut().unwrap().name = "ordinary".into();
    user.metadata = Some(Struct { fields: [("tier".into(), "plain".into())].into() });
    let replaces = vec![RateLimitReplace { name: "ordinary".into() }];
    let rate_limit = Some(RateLimitPolicy { unlimited: true, replaces, ..Default::default() });
    let descriptors = vec![RateLimitDescriptor { shadow_mode: true, quota_mode: true, ..per_day("path", 9) }];
    let staff = RateLimitDescriptor { value: "s*".into(), rate_limit, descriptors, ..per_day("team", 0) };
    let (mut stream, _) = plane.accept().await;
    stream.push("1", vec![resource("test", vec![user, staff])]).await;

    let dump = get(&server.admin_url("/rlconfig"), &[]).await.unwrap().body;
    assert!(dump.contains("test.team_s*.path: unit=DAY requests_per_unit=9, shadow_mode: true, quota_mode: true\n"));
    let client = server.client();
    assert_eq!(client.passes("user=a; team=staff", 9).await, 9);
    assert!(format!("{:?}", client.call("user=b").await.metadata()).contains("plain"));
    assert_eq!(client.passes("user=a", 9).await, 5);
    set_burst(7).unwrap();
    server.wait_until("the overlay", async || client.remaining(Request::new("user=c").cost(0)).await == 7).await;
}
