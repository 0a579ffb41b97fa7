//! HTTP/1.1: `/json`, `/check` and `/healthcheck`.

mod check;
mod forwarded;
mod json;
mod reply;
mod router;

use std::{
    convert::Infallible,
    pin::pin,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use http::{Request, StatusCode};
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

use self::reply::{Response, text};
pub use self::router::serve_router;
use super::{
    handler::{Arrival, Handler},
    health::Health,
    lifetime::{LINGER, PEER_TIMEOUT},
    peer::Peer,
    request::{self, MAX_HTTP_HEAD, Rejection},
    response::Reply,
};
use crate::{panics, proto::rls::RateLimitRequest, telemetry::Begun};

/// One worker's HTTP side.
pub struct Service {
    pub handler: Rc<Handler>,
    pub health: Arc<Health>,
    pub queries: check::Queries,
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
        let response = match request.uri().path() {
            "/json" => self.json(peer, request).await,
            "/check" => self.check(peer, request).await,
            "/healthcheck" => Ok(match self.health.problem() {
                None => text(StatusCode::OK, "OK"),
                Some(problem) => text(StatusCode::INTERNAL_SERVER_ERROR, problem),
            }),
            _ => Ok(text(StatusCode::NOT_FOUND, "this port serves /json, /check and /healthcheck\n")),
        };
        response.unwrap_or_else(|rejection| text(rejection.status().http, format!("{rejection}\n")))
    }

    async fn json(&self, peer: &Rc<Peer>, request: Request<Incoming>) -> Result<Response, Rejection> {
        let handler = &self.handler;
        let (head, body) = request.into_parts();
        let body = request::read_body(body, &head.headers, peer).await.map_err(|it| handler.rejected(it))?;
        let begun = handler.recorder.begin(Instant::now(), &head.headers);
        let call = json::decode(&body).map_err(|it| handler.rejected(it))?;
        self.decide(peer, call, body.len(), begun, reply::json).await
    }

    async fn check(&self, peer: &Rc<Peer>, request: Request<Incoming>) -> Result<Response, Rejection> {
        let handler = &self.handler;
        peer.pace.wait().await;
        let query = self.queries.get(request.uri().query().unwrap_or_default()).map_err(|it| handler.rejected(it))?;
        let (call, bytes) = query.call(request.headers()).map_err(|it| handler.rejected(it))?;
        peer.pace.count(0, bytes);
        if call.descriptors.is_empty() {
            return Ok(Response::default());
        }
        let begun = handler.recorder.begin(Instant::now(), request.headers());
        self.decide(peer, call, bytes, begun, |answer| reply::check(answer, query.refuse_with)).await
    }

    async fn decide(
        &self,
        peer: &Rc<Peer>,
        call: RateLimitRequest,
        bytes: usize,
        begun: Begun,
        reply: impl FnOnce(&Reply) -> Response,
    ) -> Result<Response, Rejection> {
        // hyper drops this future when the connection fails, and a call must run to its end.
        let (handler, peer) = (self.handler.clone(), peer.clone());
        let (send, answer) = oneshot::channel();
        tokio::task::spawn_local(panics::contained(async move {
            let arrival = Arrival { peer: &peer, bytes, begun, timeout: None, hold_slots: None };
            if let Err(Ok(undelivered)) = send.send(handler.answer(call, arrival).await) {
                undelivered.ticket.inspect(|ticket| handler.abandon(ticket));
            }
        }));
        let failed = |_| Ok(text(StatusCode::INTERNAL_SERVER_ERROR, "the call failed\n"));
        answer.await.map_or_else(failed, |answer| answer.map(|answer| reply(&answer)))
    }
}
