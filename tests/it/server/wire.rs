//! A client that writes HTTP/2 frames itself, for what gRPC libraries will not send or do not show.

use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};
use tonic::Code;

use super::hpack::{Encoder, Field};
use crate::support::{PATIENCE, Request};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub const DATA: u8 = 0x0;
pub const HEADERS: u8 = 0x1;
pub const RST_STREAM: u8 = 0x3;
pub const SETTINGS: u8 = 0x4;
pub const PING: u8 = 0x6;
pub const GOAWAY: u8 = 0x7;
pub const WINDOW_UPDATE: u8 = 0x8;
pub const CONTINUATION: u8 = 0x9;

pub const ACK: u8 = 0x1;
pub const END_STREAM: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// A message behind gRPC's prefix.
pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The headers of a call, in Envoy's order.
pub fn call_headers(authority: Field) -> Vec<Field> {
    vec![
        Field::new(":method", "POST"),
        Field::new(":path", "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"),
        authority,
        Field::new(":scheme", "http"),
        Field::new("te", "trailers"),
        Field::new("content-type", "application/grpc"),
    ]
}

#[derive(Debug, PartialEq)]
pub enum Event {
    /// A call ended with this gRPC status.
    Ended(Code),
    Reset,
    GoAway {
        error: u8,
    },
    Pong,
    Closed,
}

pub struct Wire {
    socket: BufReader<TcpStream>,
    pub encoder: Encoder,
    decoder: loona_hpack::Decoder<'static>,
    /// Sent by [`Wire::flush`].
    pub outgoing: Vec<u8>,
    last_stream: u32,
}

impl Wire {
    /// Returns once the server has answered a ping.
    pub async fn connect(address: &str) -> Self {
        let mut wire = Self::dial(address).await;
        wire.sync().await;
        wire
    }

    pub async fn dial(address: &str) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let window = frame(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes());
        Self {
            socket: BufReader::new(socket),
            encoder: Encoder::default(),
            decoder: loona_hpack::Decoder::new(),
            outgoing: [PREFACE, &frame(SETTINGS, 0, 0, &[]), &window].concat(),
            last_stream: 0,
        }
    }

    pub fn next_stream(&mut self) -> u32 {
        self.last_stream = (self.last_stream + 1) | 1;
        self.last_stream
    }

    pub fn put(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.outgoing.extend(frame(kind, flags, stream, payload));
    }

    /// Queues the headers of a call.
    pub fn open(&mut self) -> u32 {
        let (stream, block) = (self.next_stream(), self.encoder.block(&call_headers(Field::new(":authority", "a|b"))));
        self.put(HEADERS, END_HEADERS, stream, &block);
        stream
    }

    /// Queues a call's body.
    pub fn finish(&mut self, stream: u32, request: impl Into<Request>) {
        self.put(DATA, END_STREAM, stream, &framed(&request.into().message.encode_to_vec()));
    }

    pub fn call(&mut self, request: impl Into<Request>) -> u32 {
        let stream = self.open();
        self.finish(stream, request);
        stream
    }

    /// With INTERNAL_ERROR, as Envoy does.
    pub fn reset(&mut self, stream: u32) {
        self.put(RST_STREAM, 0, stream, &2_u32.to_be_bytes());
    }

    /// A failure shows as [`Event::Closed`].
    pub async fn flush(&mut self) {
        let _ = self.socket.write_all(&std::mem::take(&mut self.outgoing)).await;
    }

    /// Returns what happens until the server has read all that was queued.
    pub async fn sync(&mut self) -> Vec<Event> {
        self.put(PING, 0, 0, &[0; 8]);
        let mut events = Vec::new();
        loop {
            match self.next().await {
                Event::Pong => return events,
                Event::Closed => panic!("the connection closed after {:?}", events.last()),
                event => events.push(event),
            }
        }
    }

    /// Flushes, and answers the server's settings and pings.
    pub async fn next(&mut self) -> Event {
        loop {
            self.flush().await;
            let read = timeout(PATIENCE, self.read_frame()).await.expect("the server is silent");
            let Ok((kind, flags, payload)) = read else { return Event::Closed };
            match kind {
                HEADERS => {
                    let headers = self.decoder.decode(&payload).unwrap();
                    if let Some((_, status)) = headers.iter().find(|(name, _)| name == b"grpc-status") {
                        return Event::Ended(Code::from_bytes(status));
                    }
                }
                RST_STREAM => return Event::Reset,
                GOAWAY => return Event::GoAway { error: payload[7] },
                PING if flags & ACK != 0 => return Event::Pong,
                PING => self.put(PING, ACK, 0, &payload),
                SETTINGS if flags & ACK == 0 => self.put(SETTINGS, ACK, 0, &[]),
                _ => {}
            }
        }
    }

    pub async fn until_closed(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        loop {
            match self.next().await {
                Event::Closed => return events,
                event => events.push(event),
            }
        }
    }

    async fn read_frame(&mut self) -> std::io::Result<(u8, u8, Vec<u8>)> {
        let mut head = [0; 9];
        self.socket.read_exact(&mut head).await?;
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        self.socket.read_exact(&mut payload).await?;
        Ok((head[3], head[4], payload))
    }
}
