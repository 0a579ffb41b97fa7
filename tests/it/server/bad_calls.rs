//! A bad call gets an error that names the cause, charges nothing, and harms nothing else.

use prost::Message;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tonic::Code;

use super::{
    BUCKETS,
    hpack::Field,
    wire::{DATA, END_HEADERS, END_STREAM, Event, HEADERS, PREFACE, Wire, call_headers, framed},
};
use crate::support::{Request, Server};

#[tokio::test]
async fn an_empty_or_oversized_call_is_refused_with_its_cause() {
    let server = Server::with_rules(BUCKETS).start().await;
    let client = server.client();
    let padded = |descriptors: usize, entries: usize| {
        let mut request = Request::new("user=a");
        request.message.descriptors.resize(descriptors, Default::default());
        request.message.descriptors[1].entries.resize(entries, Default::default());
        request
    };
    for (request, code, cause) in [
        (Request::new("user=a").domain(""), Code::InvalidArgument, "domain is empty"),
        (Request::new(""), Code::InvalidArgument, "no descriptors"),
        (padded(1_025, 0), Code::ResourceExhausted, "1025 descriptors"),
        (padded(100_000, 0), Code::ResourceExhausted, "100000 descriptors"),
        (padded(2, 16_384), Code::ResourceExhausted, "16384 entries"),
        (Request::new(&format!("user=a; b={}", "x".repeat(1 << 20))), Code::ResourceExhausted, "1048576 bytes"),
    ] {
        let status = client.try_call(request).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(cause), "{cause}: {status}");
    }
    assert_eq!(client.remaining("user=a").await, 3);
    let errors = server.metrics().await.sum("ratelimit_service_should_rate_limit_error", &[]);
    assert_eq!(errors, 6.0);
}

#[tokio::test]
async fn calls_at_the_limits_are_served() {
    let server = Server::with_rules(BUCKETS).start().await;
    let client = server.client();
    let many: Vec<_> = (0..1_024).map(|i| format!("user={i:0100}")).collect();
    let response = client.call(many.join(";")).await;
    assert_eq!(response.statuses.iter().filter(|status| status.limit_remaining == 2).count(), 1_024);
    assert_eq!(client.passes(format!("user={}", "x".repeat((1 << 20) - 100)), 4).await, 3);
    assert_eq!(client.passes("user=%FF%FE", 4).await, 3);
}

#[tokio::test]
async fn a_broken_body_or_an_unknown_method_fails_its_own_call_only() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    let good = framed(&Request::new("user=a").message.encode_to_vec());
    for (body, code) in [
        (framed(b"\x12\xff\xff"), Code::InvalidArgument),
        (Vec::new(), Code::Internal),
        (good[..good.len() - 1].to_vec(), Code::Internal),
        (good.repeat(2), Code::Internal),
        ([&[1], &good[1..]].concat(), Code::Internal),
        (vec![0, 0xff, 0xff, 0xff, 0xff], Code::OutOfRange),
    ] {
        let stream = wire.open();
        wire.put(DATA, END_STREAM, stream, &body);
        assert_eq!(wire.next().await, Event::Ended(code), "{body:?}");
    }

    let mut fields = call_headers(Field::new(":authority", "a"));
    fields[1] = Field::new(":path", "/envoy.service.ratelimit.v2.RateLimitService/ShouldRateLimit");
    let (stream, block) = (wire.next_stream(), wire.encoder.block(&fields));
    wire.put(HEADERS, END_HEADERS | END_STREAM, stream, &block);
    assert_eq!(wire.next().await, Event::Ended(Code::Unimplemented));

    let stream = wire.open();
    good.chunks(3).for_each(|piece| wire.put(DATA, 0, stream, piece));
    wire.put(DATA, END_STREAM, stream, &[]);
    assert_eq!(wire.next().await, Event::Ended(Code::Ok));
    assert_eq!(server.client().remaining("user=a").await, 2);
}

#[tokio::test]
async fn a_client_of_another_protocol_is_dropped_and_logged_once() {
    let server = Server::with_rules(BUCKETS).env("THREADS", "1").start().await;
    let http1 = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec();
    for bytes in [http1.clone(), http1, [PREFACE, &[0xff; 100]].concat()] {
        let mut socket = TcpStream::connect(server.grpc_address()).await.unwrap();
        socket.write_all(&bytes).await.unwrap();
        let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
    }
    assert_eq!(server.client().passes("user=a", 4).await, 3);
    server.wait_for_log("does not speak HTTP/2").await;
    assert_eq!(server.logged("does not speak HTTP/2"), 1);
    assert_eq!(server.metrics().await.sum("sluicegate_handshake_failures_total", &[]), 2.0);
}
