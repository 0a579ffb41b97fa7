//! gRPC messages through tonic and prost, with buffers that fit a rate-limit call, and with the limits on a call's size.

use bytes::{Buf, Bytes};
use futures_util::{FutureExt, StreamExt, stream};
use http_body::Body;
use http_body_util::Full;
use prost::Message;
use tonic::{
    Status, Streaming,
    codec::{BufferSettings, DecodeBuf, Decoder, EncodeBody, EncodeBuf, Encoder},
    metadata::MetadataValue,
};

use super::headers::Encoding;
use crate::{
    call::TICKET_KEY,
    limiter::{self, MAX_DESCRIPTORS},
    proto::rls::{RateLimitRequest, RateLimitResponse},
    server::request::{MAX_BODY, MAX_ENTRIES, Rejection},
};

/// gRPC puts a flag and a length before each message.
pub const MESSAGE_PREFIX: usize = 5;

/// The one message in a request's whole body, which has been inflated if it was gzip.
pub fn decode(body: Bytes, encoding: Encoding) -> Result<RateLimitRequest, Status> {
    if encoding == Encoding::Other {
        let mut status = Status::unimplemented("only gzip compression is supported");
        status.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static("identity,gzip"));
        return Err(status);
    }
    let mut messages = Streaming::new_request(SmallCodec, Full::new(body), None, Some(MAX_BODY));
    let mut next = || messages.next().now_or_never().flatten();
    let request = next().ok_or_else(|| Status::internal("the request has no message"))??;
    match next() {
        None => Ok(request),
        Some(more) => Err(more.err().unwrap_or_else(|| Status::internal("the request has more than one message"))),
    }
}

/// A response's body and trailers.
pub fn encode(response: RateLimitResponse) -> impl Body<Data = Bytes> {
    EncodeBody::new_server(SmallCodec, stream::iter(Some(response)).map(Ok), None, Default::default(), None)
}

/// Has no size, so tonic boxes it for free.
struct SmallCodec;

impl Encoder for SmallCodec {
    type Item = RateLimitResponse;
    type Error = Status;

    fn encode(&mut self, response: RateLimitResponse, buf: &mut EncodeBuf<'_>) -> Result<(), Status> {
        response.encode(buf).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(128, 32 << 10)
    }
}

impl Decoder for SmallCodec {
    type Item = RateLimitRequest;
    type Error = Status;

    fn decode(&mut self, buf: &mut DecodeBuf<'_>) -> Result<Option<RateLimitRequest>, Status> {
        // An entry or a descriptor takes at least two bytes.
        if buf.remaining() > 2 * MAX_ENTRIES {
            check_counts(buf.chunk())?;
        }
        Ok(Some(RateLimitRequest::decode(buf).map_err(Rejection::malformed)?))
    }

    /// The whole body comes in one piece, so the buffer grows once, to its size.
    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(0, 32 << 10)
    }
}

/// A request's descriptors, without their contents.
#[derive(Message)]
struct Descriptors {
    #[prost(message, repeated, tag = "2")]
    each: Vec<()>,
}

/// What can be learnt of a request without allocating. Protobuf merges the repeats of a field that is not `repeated`,
/// so all descriptors come out as one.
#[derive(Message)]
struct Outline {
    #[prost(message, required, tag = "2")]
    merged: DescriptorOutline,
    #[prost(uint32, tag = "3")]
    hits_addend: u32,
}

#[derive(Message)]
struct DescriptorOutline {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<()>,
    #[prost(message, optional, tag = "3")]
    hits_addend: Option<u64>,
    #[prost(bool, tag = "4")]
    is_negative_hits: bool,
}

fn check_counts(message: &[u8]) -> Result<(), Rejection> {
    let descriptors = Descriptors::decode(message).map_err(Rejection::malformed)?.each.len();
    if descriptors > MAX_DESCRIPTORS {
        return Err(limiter::Error::TooManyDescriptors(descriptors).into());
    }
    let entries = Outline::decode(message).map_err(Rejection::malformed)?.merged.entries.len();
    if entries > MAX_ENTRIES { Err(Rejection::TooManyEntries) } else { Ok(()) }
}

/// Whether the call in `body` may bring usage, a refund or a ticket, which count even when nobody waits for the answer.
pub fn may_be_report(body: &[u8]) -> bool {
    let outline = body.get(MESSAGE_PREFIX..).and_then(|message| Outline::decode(message).ok());
    outline.is_some_and(|it| it.hits_addend > 1 || it.merged.hits_addend.is_some() || it.merged.is_negative_hits)
        || memchr::memmem::find(body, TICKET_KEY.as_bytes()).is_some()
}
