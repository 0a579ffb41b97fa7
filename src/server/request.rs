//! From a request's body to a [`Call`], within the stated limits.

use std::fmt::Display;

use bytes::{Bytes, BytesMut};
use futures_util::future::poll_immediate;
use http::HeaderMap;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::{select, time::timeout};

use super::{buffers::CALL_OVERHEAD, lifetime::PEER_TIMEOUT, peer::Peer};
use crate::{
    call::{Call, Descriptor, Entry, Override},
    error_status::ErrorStatus,
    limit::Unit,
    limiter,
    proto::{common::RateLimitDescriptor, rls::RateLimitRequest},
};

/// The largest body, in bytes.
pub const MAX_BODY: usize = 1 << 20;
/// The most that hyper buffers, and so the largest head of an HTTP/1.1 request.
pub const MAX_HTTP_HEAD: usize = 64 << 10;
/// The most entries in a call. An empty entry is two bytes on the wire and 64 in memory, so size alone is no bound.
pub const MAX_ENTRIES: usize = 16_384;

/// Why a call gets an error instead of an answer.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("the request is not a RateLimitRequest: {0}")]
    Malformed(String),
    #[error("cannot check the request: {0}")]
    BadCheck(String),
    #[error("the request is larger than {MAX_BODY} bytes")]
    TooLarge,
    #[error("the call has more than {MAX_ENTRIES} entries")]
    TooManyEntries,
    #[error("the request did not arrive within {PEER_TIMEOUT:?}")]
    TooSlow,
    #[error("this connection has too many unfinished requests; nothing was charged")]
    Evicted,
    #[error(transparent)]
    Limiter(#[from] limiter::Error),
}

impl Rejection {
    pub fn status(&self) -> ErrorStatus {
        match self {
            Self::Malformed(_) | Self::BadCheck(_) => ErrorStatus::INVALID,
            Self::TooLarge | Self::TooManyEntries => ErrorStatus::TOO_LARGE,
            Self::TooSlow => ErrorStatus::TOO_SLOW,
            Self::Evicted => ErrorStatus::UNAVAILABLE,
            Self::Limiter(error) => error.status(),
        }
    }

    /// The cause can quote the caller's text, so it is cut short.
    pub fn malformed(cause: impl Display) -> Self {
        Self::Malformed(cause.to_string().chars().take(300).collect())
    }
}

/// Reads a whole body, and returns when it may be decoded. One that has already arrived in one piece costs no copy
/// and no timer.
pub async fn read_body<B>(mut body: B, headers: &HeaderMap, peer: &Peer) -> Result<Bytes, Rejection>
where
    B: Body<Data = Bytes, Error: Display> + Unpin,
{
    if body.size_hint().lower() > MAX_BODY as u64 {
        return Err(Rejection::TooLarge);
    }
    let first = poll_immediate(next_piece(&mut body)).await.transpose()?.flatten().unwrap_or_default();
    let whole = if body.is_end_stream() {
        peer.pace.wait().await;
        first
    } else {
        Box::pin(read_rest(body, first, headers, peer)).await?
    };
    peer.pace.count(0, whole.len());
    Ok(whole)
}

async fn read_rest<B>(mut body: B, first: Bytes, headers: &HeaderMap, peer: &Peer) -> Result<Bytes, Rejection>
where
    B: Body<Data = Bytes, Error: Display> + Unpin,
{
    let read = async {
        let mut reservation = peer.requests.reserve(size_in_memory(headers));
        let (mut pieces, mut next) = (BytesMut::new(), Some(first));
        while let Some(piece) = next.take() {
            if pieces.len() + piece.len() > MAX_BODY {
                return Err(Rejection::TooLarge);
            }
            reservation.grow(piece.len());
            pieces.extend(Some(piece));
            next = next_piece(&mut body).await?;
        }
        peer.pace.wait().await;
        Ok(pieces.freeze())
    };
    within_bounds(peer, read).await
}

/// Gives up on `read` if it takes too long, or if its connection's requests are evicted.
pub async fn within_bounds(
    peer: &Peer,
    read: impl Future<Output = Result<Bytes, Rejection>>,
) -> Result<Bytes, Rejection> {
    select! {
        biased;
        () = peer.requests.evicted() => Err(Rejection::Evicted),
        read = timeout(PEER_TIMEOUT, read) => read.unwrap_or(Err(Rejection::TooSlow)),
    }
}

async fn next_piece<B>(body: &mut B) -> Result<Option<Bytes>, Rejection>
where
    B: Body<Data = Bytes, Error: Display> + Unpin,
{
    Ok(body.frame().await.transpose().map_err(Rejection::malformed)?.and_then(|frame| frame.into_data().ok()))
}

/// About what a request with these headers keeps in memory, without its body.
pub fn size_in_memory(headers: &HeaderMap) -> usize {
    CALL_OVERHEAD + headers.iter().map(|(name, value)| 128 + name.as_str().len() + value.len()).sum::<usize>()
}

pub fn into_call(request: RateLimitRequest) -> Call {
    Call {
        domain: request.domain,
        descriptors: request.descriptors.into_iter().map(into_descriptor).collect(),
        hits_addend: request.hits_addend,
    }
}

fn into_descriptor(descriptor: RateLimitDescriptor) -> Descriptor {
    Descriptor {
        entries: descriptor.entries.into_iter().map(|entry| Entry { key: entry.key, value: entry.value }).collect(),
        limit: descriptor.limit.and_then(|limit| {
            let unit = Unit::from_number(limit.unit)?;
            let multiplier = limit.unit_multiplier.unwrap_or(1);
            Some(Override { rate: limit.requests_per_unit, unit, multiplier })
        }),
        hits_addend: descriptor.hits_addend,
        refund: descriptor.is_negative_hits,
    }
}
