//! One `ShouldRateLimit` call.

use std::{
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
};

use futures_util::future::LocalBoxFuture;
use h2::{RecvStream, server::SendResponse};
use tokio::sync::Semaphore;
use tonic::Status;

use super::{
    codec::{self, may_be_report},
    connection::Batch,
    gzip,
    headers::{CallHeaders, Encoding},
    sent_tickets::SentTickets,
    stream::{self, Incoming},
};
use crate::{
    framing,
    server::{
        buffers::Unsent,
        handler::{Arrival, Handler},
        peer::Peer,
        request,
        response::Reply,
    },
};

pub fn serve<'a>(
    handler: &'a Handler,
    peer: &'a Peer,
    (hold_slots, sent): (&'a Arc<Semaphore>, &'a SentTickets),
    batch: Batch,
    headers: Rc<CallHeaders>,
    body: RecvStream,
    mut respond: SendResponse<Unsent>,
) -> LocalBoxFuture<'a, ()> {
    let abandoned =
        handler.load.is_behind(batch.size) && respond.poll_reset(&mut Context::from_waker(Waker::noop())).is_ready();
    // The blocks end each value's life before the next wait, which keeps the future small.
    Box::pin(async move {
        let _busy = peer.activity.begin();
        let Reply { message, ticket, .. } = {
            let answer = {
                let body = match request::read_body(Incoming(body), &headers.all, peer).await {
                    Ok(body) if headers.encoding == Encoding::Gzip => Box::pin(gzip::inflate(body, peer)).await,
                    body => body,
                };
                let body = match body {
                    Ok(body) if abandoned && !may_be_report(&body) => return handler.load.count_abandoned(),
                    Ok(body) => body,
                    Err(rejection) => return fail(&mut respond, handler.rejected(rejection).into()),
                };
                let bytes = body.len();
                let request = match codec::decode(&body, headers.encoding) {
                    Ok(request) => request,
                    Err(status) => {
                        handler.recorder.reject();
                        return fail(&mut respond, status);
                    }
                };
                let begun = handler.recorder.begin(batch.arrived, &headers.all);
                let timeout = headers.timeout;
                drop(headers);
                handler.answer(request, Arrival { peer, bytes, begun, timeout, hold_slots: Some(hold_slots) })
            };
            match answer.await {
                Ok(reply) => reply,
                Err(rejection) => return fail(&mut respond, rejection.into()),
            }
        };
        let is_sent = stream::send_unary(peer.answers.unsent(framing::body(&message).into()), &mut respond).is_ok();
        match ticket {
            Some(ticket) if is_sent => sent.add(respond.stream_id().as_u32(), ticket),
            Some(ticket) => handler.abandon(&ticket),
            None => {}
        }
    })
}

fn fail(respond: &mut SendResponse<Unsent>, status: Status) {
    // An error means that the caller has gone.
    let _ = respond.send_response(status.into_http(), true);
}
