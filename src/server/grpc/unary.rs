//! One `ShouldRateLimit` call.

use std::{
    sync::Arc,
    task::{Context, Waker},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::LocalBoxFuture};
use h2::{RecvStream, server::SendResponse};
use http::{HeaderMap, HeaderName};
use http_body_util::Full;
use tokio::sync::Semaphore;
use tonic::{Status, server::Grpc};

use super::{
    codec::{SmallCodec, may_be_report},
    stream::{self, Incoming},
};
use crate::{
    proto::rls::RateLimitRequest,
    server::{
        handler::{Arrival, Handler},
        lifetime::Busy,
        load::Ticket,
        request::{self, MAX_BODY, Rejection},
    },
};

static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// Takes the call's place among those in flight at once, so that a turn's backlog counts before any of it is polled.
pub fn serve<'a>(
    handler: &'a Handler,
    hold_slots: &'a Arc<Semaphore>,
    busy: Busy<'a>,
    arrived: Instant,
    request: http::Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> LocalBoxFuture<'a, ()> {
    let ticket = handler.load.admit();
    let abandoned = handler.load.is_behind() && respond.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready();
    // The future is some kilobytes. In a box it is written once, and not copied on its way to being polled.
    Box::pin(async move {
        let response = match answer(handler, hold_slots, ticket, arrived, abandoned, request).await {
            Ok(Some(response)) => response,
            Ok(None) => return handler.load.count_abandoned(),
            Err(rejection) => Status::from(handler.rejected(rejection)).into_http(),
        };
        // An error means that the caller has gone.
        let _ = stream::send(response, &mut respond).await;
        drop(busy);
    })
}

/// `None` for an `abandoned` call that was skipped.
async fn answer(
    handler: &Handler,
    hold_slots: &Arc<Semaphore>,
    ticket: Result<Ticket<'_>, Rejection>,
    arrived: Instant,
    abandoned: bool,
    request: http::Request<RecvStream>,
) -> Result<Option<http::Response<tonic::body::Body>>, Rejection> {
    let mut ticket = ticket?;
    let (head, body) = request.into_parts();
    let body = request::read_body(Incoming(body), &mut ticket).await?;
    if abandoned && !may_be_report(&body) {
        return Ok(None);
    }
    let begun = handler.recorder.begin(arrived, &head.headers);
    let mut arrival = Some(Arrival { ticket, begun, timeout: timeout(&head.headers), hold_slots: Some(hold_slots) });
    let service = tower::service_fn(|request: tonic::Request<RateLimitRequest>| {
        let (request, arrival) = (request.into_inner(), arrival.take().expect("a unary service is called once"));
        handler.answer(request, arrival).map(|answer| Ok(tonic::Response::new(answer?)))
    });
    let mut grpc = Grpc::new(SmallCodec).max_decoding_message_size(MAX_BODY);
    let response = grpc.unary(service, http::Request::from_parts(head, Full::new(body))).await;
    if arrival.is_some() {
        handler.recorder.reject();
    }
    Ok(Some(response))
}

/// Reads `grpc-timeout`: a number and a letter for its unit. A malformed one counts as none.
fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get(&GRPC_TIMEOUT)?.as_bytes().split_last()?;
    let count = u64::from(str::from_utf8(digits).ok()?.parse::<u32>().ok()?);
    Some(match unit {
        b'H' => Duration::from_hours(count),
        b'M' => Duration::from_mins(count),
        b'S' => Duration::from_secs(count),
        b'm' => Duration::from_millis(count),
        b'u' => Duration::from_micros(count),
        b'n' => Duration::from_nanos(count),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_unit_of_a_timeout_and_ignores_a_malformed_one() {
        let read = |text: &str| timeout(&HeaderMap::from_iter([(GRPC_TIMEOUT.clone(), text.parse().unwrap())]));
        for text in ["1H", "60M", "3600S", "3600000m", "3600000000u"] {
            assert_eq!(read(text), Some(Duration::from_secs(3_600)), "{text}");
        }
        assert_eq!(read("20000000n"), Some(Duration::from_millis(20)));
        for text in ["", "m", "20", "-1m", "1.5S", "20ms", "99999999999999999999H"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
