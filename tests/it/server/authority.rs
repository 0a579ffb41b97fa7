//! Any `:authority` is served, however it is spelled.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use sluicegate::server::{Filter, HeaderCache};
use tonic::Code;

use super::{
    BUCKETS,
    hpack::{Encoder, Field, INDEXINGS, Indexing, NAMINGS},
    wire::{CONTINUATION, DATA, END_HEADERS, END_STREAM, Event, HEADERS, PREFACE, Wire, call_headers, frame},
};
use crate::support::Server;

const AUTHORITIES: [&[u8]; 6] = [
    b"ratelimit:8081",
    b"outbound|8081||rls.ns.svc.cluster.local",
    b"extension/ns/name",
    b"a b:c:d%",
    b"caf\xe9",
    &[b'|'; 300],
];

#[tokio::test]
async fn each_spelling_is_served_on_one_connection() {
    let server = Server::with_rules(BUCKETS).start().await;
    let mut wire = Wire::connect(&server.grpc_address()).await;
    let mut calls = 0;
    for (indexing, naming) in INDEXINGS.into_iter().flat_map(|indexing| NAMINGS.map(|naming| (indexing, naming))) {
        for (authority, huffman) in AUTHORITIES.into_iter().flat_map(|it| [(it, false), (it, true), (it, true)]) {
            let field = Field { indexing, naming, huffman, ..Field::new(":authority", authority) };
            let mut fields = call_headers(field.clone());
            // Keeps the table evicting, so that it would show if the two sides disagreed on an entry's size.
            fields.push(Field::new("x-request-id", format!("{calls:0900}")));
            let (stream, block) = (wire.next_stream(), wire.encoder.block(&fields));
            let (first, rest) = block.split_at(calls % 20);
            wire.put(HEADERS, 0, stream, first);
            wire.put(CONTINUATION, END_HEADERS, stream, rest);
            wire.finish(stream, "plenty=a");
            assert_eq!(wire.next().await, Event::Ended(Code::Ok), "{field:?}");
            calls += 1;
        }
    }
    assert_eq!(server.client().remaining("plenty=a").await as usize, 1_000_000 - calls);
}

#[derive(Clone, Debug)]
struct Block {
    clears_table: bool,
    fields: Vec<Field>,
    /// The sizes of the first frames.
    cuts: Vec<usize>,
    padding: Option<u8>,
    priority: bool,
    /// A DATA frame follows, unless the block ends its stream.
    data: Option<Vec<u8>>,
}

prop_compose! {
    fn fields()(
        name in select(&[":authority", ":authority", "user-agent", "x"][..]),
        value in prop_oneof![
            8 => select(&AUTHORITIES[..]).prop_map(<[u8]>::to_vec),
            8 => vec(b' '..=b'~', 1..40),
            4 => (1..2_000_usize).prop_map(|length| vec![b'/'; length]),
            1 => Just(vec![b'a'; 17_000]),
        ],
        indexing in select(&INDEXINGS[..]), naming in select(&NAMINGS[..]), huffman: bool,
    ) -> Field {
        Field { indexing, naming, huffman, ..Field::new(name, value) }
    }
}

prop_compose! {
    fn blocks()(
        clears_table in proptest::bool::weighted(0.05),
        fields in vec(fields(), 1..5),
        cuts in vec(0..30_usize, 0..3),
        padding: Option<u8>, priority: bool, data: Option<Vec<u8>>,
    ) -> Block {
        Block { clears_table, fields, cuts, padding, priority, data }
    }
}

fn write(blocks: &[Block]) -> Vec<u8> {
    let (mut encoder, mut bytes) = (Encoder::default(), PREFACE.to_vec());
    for (block, stream) in blocks.iter().zip((1..).step_by(2)) {
        let mut rest = if block.clears_table { encoder.clear() } else { Vec::new() };
        rest.extend(encoder.block(&block.fields));
        for (i, size) in block.cuts.iter().copied().chain(std::iter::repeat(16_000)).enumerate() {
            let mut payload: Vec<u8> = rest.drain(..size.min(rest.len())).collect();
            let mut flags = if rest.is_empty() { END_HEADERS } else { 0 };
            if i == 0 && block.priority {
                (flags, payload) = (flags | 0x20, [vec![0, 0, 0, 0, 7], payload].concat());
            }
            if let (0, Some(padding)) = (i, block.padding) {
                (flags, payload) = (flags | 0x8, [vec![padding], payload, vec![0; padding.into()]].concat());
            }
            if i == 0 && block.data.is_none() {
                flags |= END_STREAM;
            }
            bytes.extend(frame(if i == 0 { HEADERS } else { CONTINUATION }, flags, stream, &payload));
            if rest.is_empty() {
                break;
            }
        }
        bytes.extend(block.data.iter().flat_map(|data| frame(DATA, END_STREAM, stream, data)));
    }
    bytes
}

fn repair(mut input: &[u8], reads: &[usize]) -> Vec<u8> {
    let (mut repair, mut output) = (Filter::new(&HeaderCache::<()>::default()), Vec::new());
    for &size in reads.iter().cycle() {
        let read = input.split_off(..size.min(input.len())).unwrap();
        let mut read = read.to_vec();
        let passed = repair.feed(&mut read);
        output.extend(&read[..passed]);
        output.extend(std::iter::repeat_with(|| repair.take(size)).take_while(|it| !it.is_empty()).flatten());
        if input.is_empty() {
            break;
        }
    }
    output
}

/// A stream's number, its fields, and its data unless the headers ended it.
type Seen = (u32, Vec<(Vec<u8>, Vec<u8>)>, Option<Vec<u8>>);

fn read(bytes: &[u8]) -> Vec<Seen> {
    let mut bytes = bytes.strip_prefix(PREFACE).unwrap();
    let (mut decoder, mut block, mut seen) = (loona_hpack::Decoder::new(), Vec::new(), Vec::<Seen>::new());
    while let Some(&[a, b, c, kind, flags, s1, s2, s3, s4]) = bytes.split_off(..9) {
        let mut payload = bytes.split_off(..u32::from_be_bytes([0, a, b, c]) as usize).unwrap();
        assert!(payload.len() <= 16_384);
        if kind == HEADERS {
            let padding = if flags & 0x8 != 0 { *payload.split_off_first().unwrap() } else { 0 };
            payload = &payload[if flags & 0x20 != 0 { 5 } else { 0 }..payload.len() - usize::from(padding)];
            seen.push((u32::from_be_bytes([s1, s2, s3, s4]), Vec::new(), (flags & END_STREAM == 0).then(Vec::new)));
        }
        let (stream, fields, data) = seen.last_mut().unwrap();
        assert_eq!(stream.to_be_bytes(), [s1, s2, s3, s4]);
        if kind == DATA { data.as_mut().unwrap() } else { &mut block }.extend(payload);
        if flags & END_HEADERS != 0 {
            *fields = decoder.decode(&std::mem::take(&mut block)).unwrap();
        }
    }
    assert!(bytes.is_empty());
    seen
}

fn reads() -> impl Strategy<Value = Vec<usize>> {
    vec(prop_oneof![1..12_usize, 1..20_000_usize], 1..6)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn only_authorities_change_and_they_keep_their_size_in_the_table(blocks in vec(blocks(), 1..12), reads in reads()) {
        let seen = read(&repair(&write(&blocks), &reads));
        prop_assert_eq!(seen.len(), blocks.len());
        for ((block, stream), seen) in blocks.into_iter().zip((1..).step_by(2)).zip(seen) {
            let expected = block.fields.into_iter().map(|field| match (&*field.name, field.indexing) {
                (":authority", Indexing::Yes) => (field.name.into(), vec![b'a'; field.value.len()]),
                (":authority", _) => (field.name.into(), b"a".to_vec()),
                _ => (field.name.into(), field.value),
            });
            prop_assert_eq!(seen, (stream, expected.collect(), block.data));
        }
    }

    #[test]
    fn damaged_input_gives_the_same_output_however_it_is_read(
        blocks in vec(blocks(), 1..4), damage in vec((24..120_usize, any::<u8>()), 1..4), reads in reads(),
    ) {
        let mut input = write(&blocks);
        for (at, byte) in damage {
            let at = at % input.len();
            input[at] = byte;
        }
        prop_assert_eq!(repair(&input, &reads), repair(&input, &[usize::MAX]));
    }
}
