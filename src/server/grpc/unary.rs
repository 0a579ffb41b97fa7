//! One `ShouldRateLimit` call.

use std::{
    pin::pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
    time::Instant,
};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use h2::{RecvStream, server::SendResponse};
use http::header::CONTENT_TYPE;
use tokio::sync::Semaphore;
use tonic::{Status, metadata::GRPC_CONTENT_TYPE};

use super::{
    codec::{self, may_be_report},
    head::Head,
    stream::{self, Incoming},
};
use crate::server::{
    handler::{Arrival, Handler},
    lifetime::Busy,
    request,
};

/// Takes the call's place among those in flight at once, so that a turn's backlog counts before any of it is polled.
pub fn serve<'a>(
    handler: &'a Handler,
    hold_slots: &'a Arc<Semaphore>,
    busy: Busy<'a>,
    arrived: Instant,
    head: Rc<Head>,
    body: RecvStream,
    mut respond: SendResponse<Bytes>,
) -> LocalBoxFuture<'a, ()> {
    let mut ticket = match handler.load.admit() {
        Ok(ticket) => ticket,
        // Not answered here, where each answer would get a write of its own.
        Err(rejection) => return Box::pin(async move { fail(&mut respond, handler.rejected(rejection).into()) }),
    };
    let abandoned = handler.load.is_behind() && respond.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready();
    // The blocks end each value's life before the next wait, which keeps the future small.
    Box::pin(async move {
        let _busy = busy;
        let message = {
            let answer = {
                let body = match request::read_body(Incoming(body), &mut ticket).await {
                    Ok(body) if abandoned && !may_be_report(&body) => return handler.load.count_abandoned(),
                    Ok(body) => body,
                    Err(rejection) => return fail(&mut respond, handler.rejected(rejection).into()),
                };
                let request = match codec::decode(body, head.compressed) {
                    Ok(request) => request,
                    Err(status) => {
                        handler.recorder.reject();
                        return fail(&mut respond, status);
                    }
                };
                let begun = handler.recorder.begin(arrived, &head.headers);
                let timeout = head.timeout;
                drop(head);
                handler.answer(request, Arrival { ticket, begun, timeout, hold_slots: Some(hold_slots) })
            };
            match answer.await {
                Ok(message) => message,
                Err(rejection) => return fail(&mut respond, rejection.into()),
            }
        };
        // An error means that the caller has gone.
        let Ok(stream) = respond.send_response(grpc_head(), false) else { return };
        let _ = stream::send_body(stream, pin!(codec::encode(message))).await;
    })
}

fn grpc_head() -> http::Response<()> {
    let mut head = http::Response::new(());
    head.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    head
}

fn fail(respond: &mut SendResponse<Bytes>, status: Status) {
    // An error means that the caller has gone.
    let _ = respond.send_response(status.into_http(), true);
}
