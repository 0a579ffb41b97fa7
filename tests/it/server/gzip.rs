//! Compressed calls.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use prost::Message;
use sluicegate::proto::rls::{rate_limit_response, rate_limit_service_client::RateLimitServiceClient};
use tonic::{Code, codec::CompressionEncoding};

use super::{
    BUCKETS,
    hpack::Field,
    wire::{DATA, END_HEADERS, END_STREAM, Event, HEADERS, Wire, call_headers, framed},
};
use crate::support::{Request, Server};

/// Queues a call that says that it may be compressed.
fn send(wire: &mut Wire, body: &[u8]) {
    let mut fields = call_headers(Field::new(":authority", "a"));
    fields.push(Field::new("grpc-encoding", "gzip"));
    let (stream, block) = (wire.next_stream(), wire.encoder.block(&fields));
    wire.put(HEADERS, END_HEADERS, stream, &block);
    body.chunks(16_000).for_each(|piece| wire.put(DATA, 0, stream, piece));
    wire.put(DATA, END_STREAM, stream, &[]);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn compressed(message: &[u8]) -> Vec<u8> {
    [&[1], &framed(message)[1..]].concat()
}

#[tokio::test]
async fn a_librarys_compressed_calls_count_with_plain_ones_up_to_the_same_size() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut client = RateLimitServiceClient::new(server.client().channel()).send_compressed(CompressionEncoding::Gzip);
    for user in ["a".to_owned(), "x".repeat((1 << 20) - 100)] {
        let call = Request::new(&format!("user={user}"));
        assert_eq!(server.client().passes(call.clone(), 2).await, 2);
        for code in [rate_limit_response::Code::Ok, rate_limit_response::Code::OverLimit] {
            assert_eq!(client.should_rate_limit(call.message.clone()).await.unwrap().get_ref().overall_code(), code);
        }
    }
    let too_large = Request::new(&format!("user={}", "x".repeat(1 << 20)));
    assert_eq!(client.should_rate_limit(too_large.message).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_damaged_message_fails_alone_and_a_plain_one_passes() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    let plain = Request::new("user=a").message.encode_to_vec();
    let good = gzip(&plain);
    for (body, code) in [
        (compressed(&good[..good.len() - 1]), Code::InvalidArgument),
        (compressed(&[&good[..], b"x"].concat()), Code::InvalidArgument),
        (compressed(&plain), Code::InvalidArgument),
        (compressed(&[]), Code::InvalidArgument),
        (compressed(&good).repeat(2), Code::Internal),
        (compressed(&gzip(&vec![0; 30 << 20])), Code::ResourceExhausted),
        (framed(&plain), Code::Ok),
        (compressed(&good), Code::Ok),
    ] {
        send(&mut wire, &body);
        assert_eq!(wire.next().await, Event::Ended(code), "{:?}", &body[..body.len().min(50)]);
    }
    assert_eq!(server.client().remaining("user=a").await, 1);
}

#[tokio::test]
async fn a_message_that_is_slow_to_inflate_keeps_no_other_connection_waiting() {
    let server = Server::with_rules(BUCKETS).env("THREADS", "1").start().await;
    let (mut slow, mut other) =
        (Wire::connect(&server.grpc_address()).await, Wire::connect(&server.grpc_address()).await);
    let good = gzip(&Request::new("user=a").hits(3).message.encode_to_vec());
    // After gzip's header, five bytes are four empty blocks.
    let padded = [&good[..10], &[0x02, 0x08, 0x20, 0x80, 0x00].repeat(3_000), &good[10..]].concat();
    server.freeze();
    send(&mut slow, &compressed(&padded));
    slow.flush().await;
    other.call("user=a; user=b");
    other.flush().await;
    server.resume();
    assert_eq!((slow.next().await, other.next().await), (Event::Ended(Code::Ok), Event::Ended(Code::Ok)));
    assert_eq!(server.client().remaining("user=b").await, 2, "the other call came too late, and was refused");
}
