//! What happens between SIGTERM and the exit.

use tokio::net::TcpStream;
use tonic::Code;

use super::{
    BUCKETS,
    wire::{Event, Wire},
};
use crate::support::{Request, Server, Signal, eventually, post};

#[tokio::test]
async fn during_the_drain_delay_health_fails_and_new_connections_are_served() {
    let server = Server::with_rules(BUCKETS).env("DRAIN_DELAY", "10m").start().await;
    server.signal(Signal::TERM);
    eventually("health to fail", async || server.health().await == Some(500)).await;
    assert_eq!(server.client().passes("user=a", 4).await, 3);
}

#[tokio::test]
async fn held_calls_get_their_answers_after_goaway() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    (0..3).for_each(|_| _ = wire.call("queue=a"));
    assert_eq!(wire.next().await, Event::Ended(Code::Ok));

    // Its second descriptor shows when it has been decided.
    let url = server.http_url("/json");
    let body = r#"{"domain": "test", "descriptors": [{"entries": [{"key": "queue", "value": "a"}]},
        {"entries": [{"key": "user", "value": "a"}]}]}"#;
    let over_http = tokio::spawn(async move { post(&url, &[], body).await });
    eventually("the HTTP call", async || server.client().remaining(Request::new("user=a")).await == 2).await;

    server.signal(Signal::TERM);
    let events = wire.until_closed().await;
    assert_eq!(events.iter().filter(|event| **event == Event::Ended(Code::Ok)).count(), 2, "{events:?}");
    assert!(events.contains(&Event::GoAway { error: 0 }), "{events:?}");
    assert_eq!(over_http.await.unwrap().unwrap().status, 200);
    assert!(server.exited().await.success());
}

#[tokio::test]
async fn peers_that_ignore_the_shutdown_do_not_hold_it_up() {
    let server = Server::with_rules(BUCKETS).env("MAX_HOLD", "10m").start().await;
    let _silent = TcpStream::connect(server.grpc_address()).await.unwrap();
    let _silent_http = TcpStream::connect(("127.0.0.1", server.ports.http)).await.unwrap();
    let _deaf = Wire::connect(&server.grpc_address()).await;
    assert!(server.terminate().await.success());
}

#[tokio::test]
async fn a_call_that_never_ends_is_cut_off() {
    let server = Server::with_rules(BUCKETS).env("MAX_HOLD", "0s").start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    wire.open();
    wire.sync().await;
    assert!(server.terminate().await.success());
    assert_eq!(server.logged("did not finish in time"), 1);
}
