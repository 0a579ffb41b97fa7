//! What the server does with more than it can take.

use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::net::TcpStream;
use tonic::Code;

use super::{
    BUCKETS,
    wire::{Event, Wire},
};
use crate::support::{Redis, Request, Server, ServerBuilder, eventually};

fn one_thread(rules: &str) -> ServerBuilder {
    Server::with_rules(rules).env("THREADS", "1")
}

async fn shed(server: &Server, reason: &str) -> f64 {
    server.metrics().await.sum("sluicegate_calls_shed_total", &[("reason", reason)])
}

#[tokio::test]
async fn a_backlog_of_reset_calls_is_skipped_but_for_reported_usage_and_the_connection_survives() {
    let server = one_thread(BUCKETS).start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    server.freeze();
    let usage = || Request::new("plenty=usage");
    let mut refund = usage().and("other=a");
    refund.message.descriptors[0].is_negative_hits = true;
    let mut calls = vec![Request::new("plenty=a"); 7];
    calls.extend([usage().cost(5).and("other=a"), usage().hits(3), refund]);
    for call in calls.into_iter().cycle().take(1_000) {
        let stream = wire.call(call);
        wire.reset(stream);
    }
    wire.call("user=a");
    wire.flush().await;
    server.resume();
    assert_eq!(wire.next().await, Event::Ended(Code::Ok));

    let (client, skipped) = (server.client(), shed(&server, "abandoned").await as u32);
    assert!(skipped > 0);
    assert_eq!(client.remaining("plenty=a").await, 1_000_000 - 700 + skipped);
    assert_eq!(client.remaining("plenty=usage").await, 1_000_000 - 700);
}

#[tokio::test]
async fn a_refund_outlives_its_stream_and_its_connection() {
    let redis = Redis::start().await;
    let server = one_thread(BUCKETS).redis(&redis).start().await;
    let client = server.client();
    assert_eq!(client.passes("user=a", 3).await, 3);

    let mut wire = Wire::connect(&server.grpc_address()).await;
    redis.freeze();
    let stream = wire.call(Request::new("user=a").refund(1));
    wire.sync().await;
    wire.reset(stream);
    wire.call(Request::new("user=a").refund(1));
    wire.sync().await;
    drop(wire);
    redis.resume();
    eventually("both refunds", async || client.remaining("user=a").await == 2).await;
}

#[tokio::test]
async fn a_connection_holds_512_calls_and_a_thread_4096() {
    let rules = BUCKETS.replace("unit: second, burst: 5", "unit: minute, burst: 100000");
    let server = one_thread(&rules).env("MAX_HOLD", "10000h").start().await;
    assert_eq!(server.client().passes("queue=a", 1).await, 1);
    let mut wires = Vec::new();
    // The eighth connection gets four fifths of what is left, and so leaves room for the ninth.
    for (calls, refused) in [(520, 8); 7].into_iter().chain([(520, 111), (5, 0)]) {
        let mut wire = Wire::connect(&server.grpc_address()).await;
        (0..calls).for_each(|_| _ = wire.call("queue=a"));
        for _ in 0..refused {
            assert_eq!(wire.next().await, Event::Ended(Code::Ok));
        }
        assert_eq!(wire.sync().await, []);
        wires.push(wire);
    }
    assert_eq!(server.client().passes("user=a", 4).await, 3, "held calls leave room for others");
}

#[tokio::test]
async fn connections_past_the_bound_are_closed_at_once() {
    let server = one_thread(BUCKETS).env("MAX_CONNECTIONS", "5").start().await;
    let mut wires = Vec::new();
    for _ in 0..5 {
        wires.push(Wire::connect(&server.grpc_address()).await);
    }
    assert_eq!(Wire::dial(&server.grpc_address()).await.next().await, Event::Closed);
    assert_eq!(server.health().await, Some(200));
    let (metrics, grpc) = (server.metrics().await, [("listener", "grpc")]);
    assert_eq!(metrics.sum("sluicegate_connections", &grpc), 5.0);
    assert_eq!(metrics.sum("sluicegate_connections_refused_total", &grpc), 1.0);

    wires.pop();
    eventually("room for a connection", async || server.client().try_call("user=a").await.is_ok()).await;
}

#[tokio::test]
async fn running_out_of_file_descriptors_neither_spins_nor_stops_service() {
    let server = one_thread(BUCKETS).start().await;
    let client = server.client();
    assert_eq!(client.passes("user=a", 1).await, 1);
    let few = Rlimit { current: Some(40), maximum: Some(40) };
    prlimit(Pid::from_raw(server.pid() as i32), Resource::Nofile, few).unwrap();
    let mut sockets = Vec::new();
    for _ in 0..60 {
        sockets.push(TcpStream::connect(server.grpc_address()).await.unwrap());
    }
    server.wait_for_log("cannot accept connections").await;

    let cpu_ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let before = cpu_ticks();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(cpu_ticks() - before < rustix::param::clock_ticks_per_second() / 10);
    assert_eq!(client.passes("user=a", 1).await, 1);

    drop(sockets);
    assert_eq!(server.client().passes("user=a", 2).await, 1);
    assert_eq!(server.logged("cannot accept connections"), 1);
}
