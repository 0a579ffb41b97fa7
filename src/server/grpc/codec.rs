//! From a request's body to its message, with the limits on a call's size.

use bytes::Bytes;
use prost::Message;
use tonic::{Status, metadata::MetadataValue};

use super::headers::Encoding;
use crate::{
    call::TICKET_KEY,
    framing::Frame,
    limiter::{self, MAX_DESCRIPTORS},
    proto::rls::RateLimitRequest,
    server::request::{MAX_BODY, MAX_ENTRIES, Rejection},
};

/// The one message in a request's whole body, which has been inflated if it was gzip.
pub fn decode(body: &[u8], encoding: Encoding) -> Result<RateLimitRequest, Status> {
    if encoding == Encoding::Other {
        let mut status = Status::unimplemented("only gzip compression is supported");
        status.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static("identity,gzip"));
        return Err(status);
    }
    let message = match Frame::read(body) {
        Some(Frame { flag: 0, length, rest }) if length == rest.len() => rest,
        Some(Frame { length, .. }) if length > MAX_BODY => {
            return Err(Status::out_of_range(Rejection::TooLarge.to_string()));
        }
        _ => return Err(Status::internal("the request is not one whole message, plain or as its grpc-encoding says")),
    };
    // An entry or a descriptor takes at least two bytes.
    if message.len() > 2 * MAX_ENTRIES {
        check_counts(message)?;
    }
    // The call's values are slices of this copy. Slices of the body would keep h2's whole buffer alive.
    Ok(RateLimitRequest::decode(Bytes::copy_from_slice(message)).map_err(Rejection::malformed)?)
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
    let outline = Frame::read(body).and_then(|frame| Outline::decode(frame.rest).ok());
    outline.is_some_and(|it| it.hits_addend > 1 || it.merged.hits_addend.is_some() || it.merged.is_negative_hits)
        || memchr::memmem::find(body, TICKET_KEY.as_bytes()).is_some()
}
