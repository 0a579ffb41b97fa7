//! From a request's body to a [`Call`], within the stated limits.

use std::{fmt::Display, future::poll_fn, pin::Pin, task::Poll};

use bytes::{Bytes, BytesMut};
use http_body::Body;
use tokio::time::{Sleep, sleep};

use super::{lifetime::PEER_TIMEOUT, load::Ticket};
use crate::{
    call::{Call, Descriptor, Entry, Override},
    limit::Unit,
    limiter,
    proto::{common::RateLimitDescriptor, rls::RateLimitRequest},
};

/// The largest body, in bytes.
pub const MAX_BODY: usize = 1 << 20;
/// The most entries in a call. An empty entry is two bytes on the wire and 64 in memory, so size alone is no bound.
pub const MAX_ENTRIES: usize = 16_384;

/// Why a call gets an error instead of an answer.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("the request is not a RateLimitRequest: {0}")]
    Malformed(String),
    #[error("the request is larger than {MAX_BODY} bytes")]
    TooLarge,
    #[error("the call has more than {MAX_ENTRIES} entries")]
    TooManyEntries,
    #[error("the request did not arrive within {PEER_TIMEOUT:?}")]
    TooSlow,
    #[error("the server is overloaded; nothing was charged")]
    Overloaded,
    #[error(transparent)]
    Limiter(#[from] limiter::Error),
}

impl Rejection {
    /// The cause can quote the caller's text, so it is cut short.
    pub fn malformed(cause: impl Display) -> Self {
        Self::Malformed(cause.to_string().chars().take(300).collect())
    }
}

/// Reads a whole body. One that has already arrived in one piece costs no copy and no timer.
pub async fn read_body<B>(mut body: B, ticket: &mut Ticket<'_>) -> Result<Bytes, Rejection>
where
    B: Body<Data = Bytes, Error: Display> + Unpin,
{
    if body.size_hint().lower() > MAX_BODY as u64 {
        return Err(Rejection::TooLarge);
    }
    let mut pieces = BytesMut::new();
    let mut deadline: Option<Pin<Box<Sleep>>> = None;
    poll_fn(|cx| {
        while let Poll::Ready(frame) = Pin::new(&mut body).poll_frame(cx) {
            let Some(Ok(piece)) = frame.transpose().map_err(Rejection::malformed)?.map(|it| it.into_data()) else {
                return Poll::Ready(Ok(std::mem::take(&mut pieces).freeze()));
            };
            if pieces.len() + piece.len() > MAX_BODY {
                return Poll::Ready(Err(Rejection::TooLarge));
            }
            ticket.add_bytes(piece.len())?;
            if pieces.is_empty() && body.is_end_stream() {
                return Poll::Ready(Ok(piece));
            }
            pieces.extend_from_slice(&piece);
        }
        let deadline = deadline.get_or_insert_with(|| Box::pin(sleep(PEER_TIMEOUT)));
        deadline.as_mut().poll(cx).map(|()| Err(Rejection::TooSlow))
    })
    .await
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
