//! Holds h2 behind the header filter against plain h2. The fuzz target `authority` runs this file too.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    io,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, Waker},
};

use h2::RecvStream;
use sluicegate::server::{Filter, HeaderCache, ReadBudget, Transport};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::hpack::{Encoder, Field, INDEXINGS, Indexing, NAMINGS};

const PADDED: u8 = 0x8;
const END_HEADERS: u8 = 0x4;
const END_STREAM: u8 = 0x1;

/// Makes a client's connection of `choices`, any bytes, and checks that the filter changes nothing that a server sees.
/// Returns how many header blocks the filter replaced.
pub fn compare(choices: &[u8]) -> usize {
    let (damage, choices) = choices.split_at(choices.len().min(3));
    let (plain, _) = serve(write(choices, b'a'), false);
    let (filtered, repeats) = serve(write(choices, b'|'), true);
    assert_eq!(filtered, plain);
    assert_eq!(repeats.last(), plain.keys().last(), "the last call repeats the one before, and must be replaced");

    // Damage can make an authority illegal, so the two may accept different streams. They must agree on the others.
    if let &[read, at, byte] = damage {
        let mut reads = write(choices, b'a');
        let read = usize::from(read) % reads.len();
        let at = usize::from(at) % reads[read].len();
        reads[read][at] = byte;
        let (plain, filtered) = (serve(reads.clone(), false).0, serve(reads, true).0);
        let is_stand_in = |seen: &Seen| seen.head == "POST / {}";
        for (stream, plain) in plain.iter().filter(|(_, seen)| !is_stand_in(seen)) {
            assert!(filtered.get(stream).is_none_or(|it| it.head == plain.head), "{plain:?}, not {filtered:?}");
        }
    }
    repeats.len()
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// What the server reads, one read after another. Each four choices make a run of equal requests, whose authority has
/// `letter` in it. Three equal calls on an emptied table end it.
fn write(choices: &[u8], letter: u8) -> VecDeque<Vec<u8>> {
    let mut reads = VecDeque::from([[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(4, 0, 0, &[])].concat()]);
    let (mut encoder, mut stream) = (Encoder::default(), 1);
    let runs = choices.as_chunks().0.iter().take(40).chain([&[0, 7 * 32, 0, 2]]);
    for [kind, spelling, framing, reading] in runs.map(|run| run.map(usize::from)) {
        let spelled = |name, value: Vec<u8>| {
            let (indexing, naming) = (INDEXINGS[spelling % 4 % 3], NAMINGS[spelling / 4 % 3]);
            Field { indexing, naming, huffman: spelling & 16 != 0, ..Field::new(name, value) }
        };
        let mut fields = vec![
            Field::new(":method", "POST"),
            Field::new(":scheme", "http"),
            Field::new(":path", if kind % 8 == 1 { "/uncached" } else { "/call" }),
            spelled(":authority", vec![letter; 3]),
            spelled("x-choice", vec![b'0' + (kind / 8 % 3) as u8; [1, 1, 250, 1_900][kind / 64]]),
        ];
        if kind % 8 == 2 {
            // h2 turns it away, so the cache never sees it.
            fields.remove(0);
        }
        for repeat in 0..=reading % 4 {
            let clears = repeat == 0 && spelling / 32 == 7;
            let block = [if clears { encoder.clear() } else { Vec::new() }, encoder.block(&fields)].concat();
            let end = if framing / 8 % 8 == 1 { END_STREAM } else { 0 };
            let mut bytes = match framing % 8 {
                1 => [frame(1, end, stream, &block[..2]), frame(9, END_HEADERS, stream, &block[2..])].concat(),
                2 => frame(1, end | END_HEADERS | PADDED, stream, &[&[2], &block[..], &[0, 0]].concat()),
                _ => frame(1, end | END_HEADERS, stream, &block),
            };
            let body = stream.to_be_bytes();
            bytes.extend(match framing / 8 % 8 {
                1 => Vec::new(),
                2 | 3 => {
                    let indexing = if framing / 8 % 8 == 2 { Indexing::Yes } else { Indexing::No };
                    let trailers = encoder.block(&[Field { indexing, ..Field::new("x-sum", kind.to_string()) }]);
                    [frame(0, 0, stream, &body), frame(1, END_HEADERS | END_STREAM, stream, &trailers)].concat()
                }
                4 => frame(3, 0, stream, &[0, 0, 0, 2]),
                _ => frame(0, END_STREAM, stream, &body),
            });
            match reading / 4 % 4 {
                1 => reads.back_mut().unwrap().extend(bytes),
                2 => reads.extend(bytes.chunks(1 + reading / 16).map(<[u8]>::to_vec)),
                _ => reads.push_back(bytes),
            }
            stream += 2;
        }
    }
    reads
}

/// A request, without its authority.
#[derive(Debug, PartialEq)]
struct Seen {
    head: String,
    rest: String,
}

/// The requests by their streams, and the streams whose headers came from the cache.
fn serve(reads: VecDeque<Vec<u8>>, filtered: bool) -> (BTreeMap<u32, Seen>, Vec<u32>) {
    let (socket, cache) = (Socket::default(), HeaderCache::default());
    if filtered {
        let transport = Transport::new(socket.clone(), ReadBudget::new(usize::MAX.into()), Filter::new(&cache));
        accept_all(transport, &socket, reads, Some(cache))
    } else {
        accept_all(socket.clone(), &socket, reads, None)
    }
}

fn accept_all(
    io: impl AsyncRead + AsyncWrite + Unpin,
    socket: &Socket,
    mut reads: VecDeque<Vec<u8>>,
    mut cache: Option<HeaderCache<String>>,
) -> (BTreeMap<u32, Seen>, Vec<u32>) {
    let cx = &mut Context::from_waker(Waker::noop());
    socket.0.borrow_mut().extend(reads.pop_front().unwrap());
    let handshake = h2::server::Builder::new().max_pending_accept_reset_streams(1_000).handshake::<_, &[u8]>(io);
    let Poll::Ready(Ok(mut h2)) = pin!(handshake).poll(cx) else { return Default::default() };
    let (mut requests, mut repeats) = (Vec::new(), Vec::new());
    for read in reads {
        socket.0.borrow_mut().extend(read);
        while let Poll::Ready(Some(Ok((mut request, respond)))) = h2.poll_accept(cx) {
            let mut head = None;
            let mut read = |it: &mut http::Request<RecvStream>| {
                head = Some(format!("{} {} {:?}", it.method(), it.uri().path(), it.headers()));
                head.clone().filter(|_| it.uri().path() == "/call")
            };
            let cached = match &mut cache {
                Some(cache) => cache.get_or_read(&mut request, read),
                None => read(&mut request),
            };
            repeats.extend(head.is_none().then(|| respond.stream_id().as_u32()));
            requests.push((cached.or(head).unwrap_or_default(), request.into_body(), respond));
        }
    }
    let seen = requests.into_iter().map(|(head, mut body, respond)| {
        (
            respond.stream_id().as_u32(),
            Seen { head, rest: format!("{:?}", (body.poll_data(cx), body.poll_trailers(cx))) },
        )
    });
    (seen.collect(), repeats)
}

/// Gives what has been put in it, and swallows what is written.
#[derive(Clone, Default)]
struct Socket(Rc<RefCell<Vec<u8>>>);

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut bytes = self.0.borrow_mut();
        let count = bytes.len().min(buf.remaining());
        buf.put_slice(bytes.drain(..count).as_slice());
        if count == 0 { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Ok(buf.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
