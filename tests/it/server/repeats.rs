//! A call whose header block repeats an earlier one is served by its own headers, whatever came between.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tonic::Code;

use super::{
    BUCKETS, filtered,
    hpack::{Field, Indexing},
    wire::{DATA, END_HEADERS, END_STREAM, Event, HEADERS, Wire, call_headers, framed},
};
use crate::support::Server;

/// Queues a call with this header block.
fn send(wire: &mut Wire, block: &[u8]) {
    let stream = wire.next_stream();
    wire.put(HEADERS, END_HEADERS, stream, block);
    wire.finish(stream, "plenty=a");
}

/// Queues a call, and returns how it must end.
fn call(wire: &mut Wire, kind: &str, indexing: Indexing) -> Event {
    let mut fields = call_headers(Field { indexing, ..Field::new(":authority", "a|b") });
    let end = match kind {
        "plain" => Event::Ended(Code::Ok),
        "compressed" => {
            fields.push(Field { indexing, ..Field::new("grpc-encoding", "zstd") });
            Event::Ended(Code::Unimplemented)
        }
        "health" => {
            // Its message reads as a name that the health service does not know.
            fields[1] = Field { indexing, ..Field::new(":path", "/grpc.health.v1.Health/Check") };
            Event::Ended(Code::NotFound)
        }
        "refused by h2" => {
            fields.remove(0);
            Event::Reset
        }
        _ => panic!("{kind}"),
    };
    let block = wire.encoder.block(&fields);
    send(wire, &block);
    end
}

#[test]
fn h2_sees_the_same_requests_through_the_filter_and_repeats_are_replaced() {
    let mut replaced = 0;
    for seed in 0..1_000 {
        let mut random = StdRng::seed_from_u64(seed);
        let choices: Vec<u8> = (0..random.random_range(0..100)).map(|_| random.random()).collect();
        replaced += filtered::compare(&choices);
    }
    assert!(replaced > 2_000, "only {replaced} blocks were replaced, of which 1,000 must be");
}

#[tokio::test]
async fn runs_of_different_calls_are_told_apart() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    let (mut random, mut charged) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..400 {
        let mut expected = Vec::new();
        for _ in 0..random.random_range(1..4) {
            let kind = ["plain", "plain", "compressed", "health", "refused by h2"].choose(&mut random).unwrap();
            let indexing = *[Indexing::Yes, Indexing::Yes, Indexing::No].choose(&mut random).unwrap();
            expected.extend((0..random.random_range(1..3)).map(|_| call(&mut wire, kind, indexing)));
        }
        charged += expected.iter().filter(|end| **end == Event::Ended(Code::Ok)).count();
        while !expected.is_empty() {
            let end = wire.next().await;
            let position = expected.iter().position(|it| *it == end);
            expected.remove(position.unwrap_or_else(|| panic!("{end:?} is not among {expected:?}")));
        }
    }
    assert_eq!(server.client().remaining("plenty=a").await as usize, 1_000_000 - charged);
}

#[tokio::test]
async fn the_same_bytes_mean_other_headers_once_the_table_has_changed() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    let mut blocks = Vec::new();
    for (encoding, code) in [("identity", Code::Ok), ("zstd", Code::Unimplemented), ("identity", Code::Ok)] {
        let mut fields = call_headers(Field::new(":authority", "a"));
        fields.push(Field::new("grpc-encoding", encoding));
        let first = [wire.encoder.clear(), wire.encoder.block(&fields)].concat();
        let repeat = wire.encoder.block(&fields);
        for block in [&first, &repeat, &repeat, &repeat] {
            send(&mut wire, block);
            assert_eq!(wire.next().await, Event::Ended(code), "{encoding}");
        }
        blocks.push(repeat);
    }
    assert_eq!(blocks[0], blocks[1]);
}

#[tokio::test]
async fn a_request_for_the_root_is_not_taken_for_a_repeat() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    for _ in 0..3 {
        wire.call("plenty=a");
        assert_eq!(wire.next().await, Event::Ended(Code::Ok));
    }
    // `GET /`, and `POST /` with an authority.
    for block in [&[0x82, 0x86, 0x84][..], &[0x83, 0x86, 0x84, 0x01, 0x01, b'a']] {
        send(&mut wire, block);
        assert_eq!(wire.next().await, Event::Ended(Code::Unimplemented));
        wire.sync().await;
    }
}

#[tokio::test]
async fn repeated_trailers_stay_trailers() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    for _ in 0..5 {
        let stream = wire.open();
        let message = prost::Message::encode_to_vec(&crate::support::Request::from("plenty=a").message);
        wire.put(DATA, 0, stream, &framed(&message));
        let trailers = wire.encoder.block(&[Field { indexing: Indexing::No, ..Field::new("x-sum", "1") }]);
        wire.put(HEADERS, END_HEADERS | END_STREAM, stream, &trailers);
        assert_eq!(wire.next().await, Event::Ended(Code::Ok));
    }
}
