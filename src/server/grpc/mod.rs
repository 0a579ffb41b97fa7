//! gRPC straight on h2: a connection's life, from its handshake to its GOAWAY.
//!
//! Bytes come through `transport` and its `filter`. `connection` starts a call for each request: `unary` for
//! `ShouldRateLimit`, and `auxiliary` for health and reflection.

mod auxiliary;
mod codec;
mod connection;
mod filter;
mod gzip;
mod headers;
mod sent_tickets;
mod stream;
mod transport;
mod unary;

use std::{io, pin::pin, rc::Rc, sync::Arc, time::Duration};

use h2::RecvStream;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    select,
    sync::Semaphore,
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    auxiliary::routes,
    filter::{Filter, HeaderCache},
    transport::{ReadBudget, Transport},
};
use self::{connection::Connection, headers::CallHeaders, sent_tickets::SentTickets};
use super::{
    certificates::Certificates,
    config::Config,
    handler::Handler,
    lifetime::{LINGER, PEER_TIMEOUT, sleep_unless_zero},
    log::warn_once,
    metrics,
    peer::Peer,
};

/// Envoy fails open past 1,024 calls in flight, so held calls may take up only half of that.
const HOLD_SLOTS: usize = 512;

/// One worker's gRPC side.
pub struct Service {
    pub handler: Rc<Handler>,
    pub config: Arc<Config>,
    pub certificates: Option<Arc<Certificates>>,
    pub routes: tonic::service::Routes,
    pub stopping: CancellationToken,
    /// All of the worker's connections, which take turns at reading.
    pub connections: TaskTracker,
}

impl Service {
    pub async fn serve(&self, peer: &Peer, io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Some(certificates) = &self.certificates else { return self.serve_h2(peer, io).await };
        // Boxed, so that plain connections do not carry room for a TLS session.
        Box::pin(async {
            if let Some(io) = self.handshake(certificates.accept(io)).await {
                self.serve_h2(peer, io).await;
            }
        })
        .await;
    }

    async fn handshake<T>(&self, steps: impl Future<Output = io::Result<T>>) -> Option<T> {
        let result = self.stopping.run_until_cancelled(timeout(PEER_TIMEOUT, steps)).await?;
        let result = result.unwrap_or_else(|elapsed| Err(elapsed.into()));
        // A TCP probe connects and hangs up, which is no fault.
        if let Err(error) = &result
            && matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::TimedOut)
        {
            metrics::HANDSHAKE_FAILURES.inc();
            warn_once!(%error, "a gRPC client failed its handshake; check that both sides agree on TLS and HTTP/2");
        }
        result.ok()
    }

    async fn serve_h2(&self, peer: &Peer, io: impl AsyncRead + AsyncWrite + Unpin) {
        let (hold_slots, closing) = (Arc::new(Semaphore::new(HOLD_SLOTS)), CancellationToken::new());
        let mut cache = HeaderCache::default();
        let sent = Rc::new(SentTickets::new(self.handler.clone()));
        let filter = Filter::new(&cache).on_cancel({
            let sent = sent.clone();
            move |stream| sent.cancel(stream)
        });
        let start = |mut request: http::Request<RecvStream>, respond, batch| match cache
            .get_or_read(&mut request, CallHeaders::take)
        {
            Some(headers) => {
                unary::serve(&self.handler, peer, (&hold_slots, &sent), batch, headers, request.into_body(), respond)
            }
            None => Box::pin(auxiliary::serve(&self.routes, peer, &closing, request, respond)),
        };
        let opening = Connection::open(io, filter, &self.connections, &peer.pace, start);
        // Boxed, so that the task does not keep the handshake's memory for life.
        let Some(mut connection) = Box::pin(self.handshake(opening)).await else { return };

        let (config, mut evicted) = (&self.config, pin!(peer.answers.evicted()));
        // Spread out, so that connections made together do not all come back together.
        let age = Duration::try_from_secs_f64(config.max_connection_age.as_secs_f64() * rand::random_range(0.9..1.1));
        let grace = select! {
            biased;
            () = connection.run() => None,
            () = &mut evicted => None,
            () = sleep_unless_zero(age.unwrap_or_default()) => Some(config.max_connection_age_grace),
            () = peer.activity.idle_for(config.idle_timeout) => Some(config.max_connection_age_grace),
            () = self.stopping.cancelled() => Some(Duration::ZERO),
        };
        closing.cancel();
        if let Some(grace) = grace {
            connection.go_away();
            select! {
                biased;
                () = connection.run() => {}
                () = evicted => {}
                () = sleep_unless_zero(grace) => {}
                () = peer.activity.idle_for(LINGER) => {}
            }
        }
        connection.close().await;
    }
}
