//! HTTP/1.1: `/json` and `/healthcheck`.

mod json;
mod router;

use std::{convert::Infallible, pin::pin, rc::Rc, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    select,
    sync::oneshot,
    time::sleep,
};
use tokio_util::sync::CancellationToken;

pub use self::router::serve_router;
use super::{
    handler::{Arrival, Handler},
    health::Health,
    lifetime::{LINGER, PEER_TIMEOUT},
    peer::Peer,
    request::{self, MAX_HTTP_HEAD, Rejection},
    response,
};
use crate::{
    panics,
    proto::rls::{RateLimitResponse, rate_limit_response::Code},
};

type Response = http::Response<Bytes>;

/// One worker's HTTP side.
pub struct Service {
    pub handler: Rc<Handler>,
    pub health: Arc<Health>,
    pub idle_timeout: Duration,
    pub stopping: CancellationToken,
}

impl Service {
    pub async fn serve(&self, peer: &Rc<Peer>, io: impl AsyncRead + AsyncWrite + Unpin) {
        let activity = &peer.activity;
        let service = service_fn(|request| async move {
            let _busy = activity.begin();
            Ok::<_, Infallible>(self.route(peer, request).await.map(|body| Full::new(peer.answers.unsent(body))))
        });
        let mut settings = http1::Builder::new();
        // With `writev` hyper keeps an answer until it is written. Without, it keeps a copy, which would not be counted.
        settings.max_buf_size(MAX_HTTP_HEAD).half_close(true).writev(true);
        let mut evicted = pin!(peer.answers.evicted());
        let mut connection = pin!(settings.serve_connection(TokioIo::new(io), service));
        let idle = async {
            select! {
                () = activity.idle_for(self.idle_timeout) => {}
                true = async { sleep(PEER_TIMEOUT).await; activity.is_unused() } => {}
            }
        };
        // An error is the client's: it went away, or hyper has told it that its request is malformed.
        select! {
            biased;
            _ = connection.as_mut() => return,
            () = &mut evicted => return,
            () = idle => {}
            () = self.stopping.cancelled() => {}
        }
        connection.as_mut().graceful_shutdown();
        select! {
            _ = connection => {}
            () = evicted => {}
            () = activity.idle_for(LINGER) => {}
        }
    }

    /// As in the reference, the method does not matter.
    async fn route(&self, peer: &Rc<Peer>, request: Request<Incoming>) -> Response {
        match request.uri().path() {
            "/json" => self
                .json_call(peer, request)
                .await
                .unwrap_or_else(|rejection| text(rejection.status().http, format!("{rejection}\n"))),
            "/healthcheck" => match self.health.problem() {
                None => text(StatusCode::OK, "OK"),
                Some(problem) => text(StatusCode::INTERNAL_SERVER_ERROR, problem),
            },
            _ => text(StatusCode::NOT_FOUND, "this port serves /json and /healthcheck\n"),
        }
    }

    async fn json_call(&self, peer: &Rc<Peer>, request: Request<Incoming>) -> Result<Response, Rejection> {
        let handler = &self.handler;
        let (head, body) = request.into_parts();
        let body = request::read_body(body, &head.headers, peer).await.map_err(|it| handler.rejected(it))?;
        let (begun, bytes) = (handler.recorder.begin(std::time::Instant::now(), &head.headers), body.len());
        let request = json::decode(&body).map_err(|it| handler.rejected(it))?;
        // hyper drops this future when the connection fails, and a call must run to its end.
        let (handler, peer) = (handler.clone(), peer.clone());
        let (reply, call) = oneshot::channel();
        tokio::task::spawn_local(panics::contained(async move {
            let arrival = Arrival { peer: &peer, bytes, begun, timeout: None, hold_slots: None };
            if let Err(Ok(undelivered)) = reply.send(handler.answer(request, arrival).await) {
                undelivered.ticket().inspect(|ticket| handler.abandon(ticket));
            }
        }));
        let failed = |_| Ok(text(StatusCode::INTERNAL_SERVER_ERROR, "the call failed\n"));
        call.await.map_or_else(failed, |answer| answer.map(|answer| answered(&answer)))
    }
}

fn answered(answer: &RateLimitResponse) -> Response {
    let status = if answer.overall_code() == Code::OverLimit { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
    let mut response = with_body(status, "application/json", json::encode(answer).into());
    if let Some(seconds) = response::retry_after(answer) {
        response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
    }
    response
}

/// The text can quote the caller's, so browsers are told not to guess another type.
fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = with_body(status, "text/plain; charset=utf-8", body.into());
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn with_body(status: StatusCode, content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
