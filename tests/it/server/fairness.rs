//! What one client does to the server, the others do not notice.

use std::{fs, process::Command, sync::Arc};

use futures_util::future::join_all;
use sluicegate::tls::ClientFiles;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tonic::Code;

use super::{
    BUCKETS,
    hpack::Field,
    wire::{DATA, END_HEADERS, END_STREAM, Event, HEADERS, SETTINGS, Wire, call_headers, framed},
};
use crate::support::{Envoy, Redis, Request, Server, ServerBuilder, eventually, output_of, post, tool};

const MIB: usize = 1 << 20;

fn one_thread(rules: &str) -> ServerBuilder {
    Server::with_rules(rules).env("THREADS", "1")
}

/// An Envoy that fails open, as by default, and limits each of `keys` by the header of that name.
async fn envoy(server: &Server, keys: &[&str]) -> Envoy {
    let action = |key| format!("{{actions: [{{request_headers: {{header_name: {key}, descriptor_key: {key}}}}}]}}");
    let actions: Vec<_> = keys.iter().map(action).collect();
    let mut config = Envoy::config(server.ports.grpc, &format!("[{}]", actions.join(",")));
    config.pointer_mut(Envoy::FILTER).unwrap()["failure_mode_deny"] = false.into();
    Envoy::start(config).await
}

async fn assert_limits_hold(envoy: &Envoy, new_user: &str) {
    for status in [200, 200, 200, 429] {
        assert_eq!(envoy.get("/", &[("user", new_user)]).await.status, status);
    }
}

async fn evictions(server: &Server) -> f64 {
    server.metrics().await.sum("sluicegate_slow_clients_total", &[])
}

fn peak_memory(server: &Server) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

/// A call with 1,024 descriptors.
fn largest(descriptor: &str) -> Request {
    Request::new(&[descriptor; 1_024].join(";"))
}

/// Rules under which the answer to `largest("wordy=a")` has about 1 MiB.
fn wordy() -> String {
    format!("{BUCKETS}  - {{key: wordy, rate_limit: {{requests_per_unit: 0, unit: day, name: {}}}}}", "n".repeat(1_000))
}

#[tokio::test]
async fn calls_without_a_body_take_no_place() {
    let server = one_thread(BUCKETS).start().await;
    let envoy = envoy(&server, &["user"]).await;
    let mut wires = Vec::new();
    for _ in 0..2 {
        let mut wire = Wire::connect(&server.grpc_address()).await;
        (0..2_048).for_each(|_| _ = wire.open());
        wire.sync().await;
        wires.push(wire);
    }
    assert_limits_hold(&envoy, "a").await;
    assert_eq!(server.metrics().await.sum("sluicegate_calls_shed_total", &[]), 0.0);
}

#[tokio::test]
async fn uploads_that_stall_make_way_for_others() {
    let server = one_thread(BUCKETS).start().await;
    let envoy = envoy(&server, &["user"]).await;
    let mut sockets = Vec::new();
    for _ in 0..20 {
        let mut socket = TcpStream::connect(("127.0.0.1", server.ports.http)).await.unwrap();
        let head = format!("POST /json HTTP/1.1\r\nHost: a\r\nContent-Length: {MIB}\r\n\r\n");
        // It may be given up on before the last byte.
        let _ = socket.write_all((head + &" ".repeat(MIB - 1)).as_bytes()).await;
        sockets.push(socket);
    }
    eventually("evictions", async || evictions(&server).await >= 4.0).await;
    assert_limits_hold(&envoy, "a").await;
    assert_eq!(server.client().passes(format!("user={}", "x".repeat(MIB / 2)), 4).await, 3);
    let call = r#"{"domain": "test", "descriptors": [{"entries": [{"key": "user", "value": "a"}]}]}"#;
    assert_eq!(post(&server.http_url("/json"), &[], call.to_owned() + &" ".repeat(MIB / 2)).await.unwrap().status, 429);
    assert_eq!(server.logged("giving up on a client"), 1);
}

#[tokio::test]
async fn the_connection_with_the_most_unfinished_calls_loses_them_and_goes_on() {
    let server = one_thread(BUCKETS).start().await;
    let (mut modest, mut greedy) =
        (Wire::connect(&server.grpc_address()).await, Wire::connect(&server.grpc_address()).await);
    let waiting = modest.open();
    modest.sync().await;
    let mut ended = Vec::new();
    for _ in 0..1_100 {
        let stream = greedy.open();
        greedy.put(DATA, 0, stream, &[0; 16_000]);
        ended.extend(greedy.sync().await);
    }
    assert!(ended.iter().filter(|end| **end == Event::Ended(Code::Unavailable)).count() > 800);
    modest.finish(waiting, "user=a");
    greedy.call("user=a");
    assert_eq!(modest.next().await, Event::Ended(Code::Ok));
    while greedy.next().await != Event::Ended(Code::Ok) {}
}

#[tokio::test]
async fn a_flood_of_health_watches_leaves_room_for_health_checks() {
    let server = one_thread(BUCKETS).start().await;
    let ask = |wire: &mut Wire, method: &str| {
        let mut fields = call_headers(Field::new(":authority", "a"));
        fields[1] = Field::new(":path", format!("/grpc.health.v1.Health/{method}"));
        let (stream, block) = (wire.next_stream(), wire.encoder.block(&fields));
        wire.put(HEADERS, END_HEADERS, stream, &block);
        wire.put(DATA, END_STREAM, stream, &framed(&[]));
    };
    let mut wires = Vec::new();
    for _ in 0..6 {
        let mut wire = Wire::connect(&server.grpc_address()).await;
        (0..800).for_each(|_| ask(&mut wire, "Watch"));
        wire.sync().await;
        wires.push(wire);
    }
    let mut wire = Wire::connect(&server.grpc_address()).await;
    ask(&mut wire, "Check");
    assert_eq!(wire.next().await, Event::Ended(Code::Ok));
    assert!(evictions(&server).await >= 4.0);
}

#[tokio::test]
async fn answers_that_find_no_window_stay_within_the_bound() {
    let server = one_thread(&wordy()).start().await;
    let client = server.client();
    client.call(largest("wordy=a")).await;
    let before = peak_memory(&server);
    let mut wires = Vec::new();
    for _ in 0..16 {
        let mut wire = Wire::connect(&server.grpc_address()).await;
        // SETTINGS_INITIAL_WINDOW_SIZE
        wire.put(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 0]);
        (0..20).for_each(|_| _ = wire.call(largest("wordy=a")));
        wires.push(wire);
    }
    join_all(wires.iter_mut().map(Wire::flush)).await;
    for ends in join_all(wires.iter_mut().map(Wire::until_closed)).await {
        assert_eq!(ends, []);
    }
    assert!(peak_memory(&server) - before < 100 << 20, "they asked for 320 MiB");
    assert_eq!(client.passes("user=a", 4).await, 3);
}

#[tokio::test]
async fn a_client_that_does_not_read_its_json_answers_is_closed() {
    let server = one_thread(&wordy()).start().await;
    let descriptors = [r#"{"entries": [{"key": "wordy"}]}"#; 1_024].join(",");
    let call = format!(r#"{{"domain": "test", "descriptors": [{descriptors}]}}"#);
    let request = format!("POST /json HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{call}", call.len());
    let mut sockets = Vec::new();
    for _ in 0..20 {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4_096).unwrap();
        let mut socket = socket.connect(([127, 0, 0, 1], server.ports.http).into()).await.unwrap();
        // More answers than the kernel's buffers take.
        let _ = socket.write_all(request.repeat(6).as_bytes()).await;
        sockets.push(socket);
    }
    eventually("an eviction", async || evictions(&server).await > 0.0).await;
    let mut status = [0; 12];
    sockets[19].read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 429");
}

#[tokio::test]
async fn a_small_call_does_not_wait_for_another_connections_large_ones() {
    let server = one_thread(BUCKETS).start().await;
    let (mut large, mut small) =
        (Wire::connect(&server.grpc_address()).await, Wire::connect(&server.grpc_address()).await);
    server.freeze();
    // Of all these calls, the first three get a token.
    let mut call = largest("plenty=");
    call.message.descriptors[0] = Request::new("user=a").message.descriptors.remove(0);
    (0..8).for_each(|_| _ = large.call(call.clone()));
    large.flush().await;
    small.call("user=a; user=b");
    small.flush().await;
    server.resume();
    assert_eq!(small.next().await, Event::Ended(Code::Ok));
    assert_eq!(server.client().remaining("user=b").await, 2, "the small call came too late, and was refused");
    for _ in 0..8 {
        assert_eq!(large.next().await, Event::Ended(Code::Ok));
    }
}

#[tokio::test]
async fn calls_wait_for_no_signature() {
    let folder = tempfile::tempdir().unwrap();
    let arguments = "req -x509 -newkey rsa:3072 -nodes -keyout key -out cert -subj /CN=a -addext subjectAltName=DNS:a";
    output_of(Command::new(tool("openssl")).current_dir(&folder).args(arguments.split(' ')));
    let (cert, key) = (folder.path().join("cert"), folder.path().join("key"));
    let server = one_thread(BUCKETS).env("GRPC_SERVER_USE_TLS", "true").env("GRPC_SERVER_TLS_CERT", &cert);
    let server = server.env("GRPC_SERVER_TLS_KEY", key).start().await;
    let connector = TlsConnector::from(Arc::new(ClientFiles { ca: Some(cert), ..Default::default() }.load().unwrap()));
    for _ in 0..100 {
        let socket = TcpStream::connect(server.grpc_address()).await.unwrap();
        connector.connect("a".try_into().unwrap(), socket).await.unwrap();
    }
    let cpu_of = |name: &str| -> u64 {
        let mut threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().map(|it| it.unwrap().path());
        let thread = threads.find(|it| fs::read_to_string(it.join("comm")).unwrap().trim() == name).unwrap();
        let stat = fs::read_to_string(thread.join("stat")).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    };
    assert!(cpu_of("tls") > cpu_of("worker-0"));
}

/// Sends calls that wait for the frozen Redis until the connection has all the places that it may.
async fn take_places(server: &Server) -> Wire {
    let mut wire = Wire::connect(&server.grpc_address()).await;
    let call = Request::new(&["plenty=a"; 7].join(";"));
    (0..2_000).for_each(|_| _ = wire.call(call.clone()));
    while wire.next().await != Event::Ended(Code::Unavailable) {}
    wire
}

#[tokio::test]
async fn a_connection_that_floods_leaves_places_for_the_others() {
    let redis = Redis::start().await;
    let server = one_thread(BUCKETS).redis(&redis).env("REDIS_TIMEOUT", "60s").start().await;
    let mut other = Wire::connect(&server.grpc_address()).await;
    redis.freeze();
    let _flood = take_places(&server).await;
    (0..300).for_each(|_| _ = other.call("plenty=b"));
    assert_eq!(other.sync().await, []);
    redis.resume();
    for _ in 0..300 {
        assert_eq!(other.next().await, Event::Ended(Code::Ok));
    }
    assert_eq!(server.logged("shedding calls"), 1);
}

#[tokio::test]
async fn shed_calls_are_still_refused_where_that_needs_no_store() {
    let rules = BUCKETS.to_owned()
        + "  - {key: banned, rate_limit: {requests_per_unit: 0, unit: day}}\n"
        + "  - {key: strict, rate_limit: {requests_per_unit: 9, unit: day, on_store_failure: deny}}";
    let redis = Redis::start().await;
    let server = one_thread(&rules).redis(&redis).env("REDIS_TIMEOUT", "60s").start().await;
    let envoy = envoy(&server, &["user", "banned", "strict"]).await;
    assert_limits_hold(&envoy, "blocked").await;

    redis.freeze();
    // Each connection takes four fifths of what is left, and the last ones take single places.
    let mut wires = Vec::new();
    for calls in [2_048, 2_048, 1_024, 256, 64, 16, 16, 16, 16] {
        let mut wire = Wire::connect(&server.grpc_address()).await;
        (0..calls).for_each(|_| _ = wire.call("plenty=a"));
        wire.sync().await;
        wire.sync().await;
        wires.push(wire);
    }
    let shed = async || server.metrics().await.sum("sluicegate_calls_shed_total", &[("reason", "full")]);
    let before = shed().await;
    for (key, value, status) in
        [("user", "blocked", 429), ("banned", "a", 429), ("strict", "a", 429), ("user", "b", 200)]
    {
        assert_eq!(envoy.get("/", &[(key, value)]).await.status, status, "{key}={value}");
    }
    assert_eq!(shed().await - before, 4.0);
}
