//! gRPC straight on h2. A connection is one task, and its calls are polled inside that task.
//!
//! Each turn of the task takes in every request that has arrived, then polls the calls, then flushes. So the calls of
//! a turn reach the store in one batch, and their answers leave in one write.

mod codec;
mod filter;
mod head;
mod intake;
mod services;
mod stream;
mod transport;
mod unary;

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use h2::{RecvStream, server::SendResponse};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    select,
    sync::Semaphore,
    task::coop::unconstrained,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

pub use self::{filter::Filter, services::routes};
use self::{
    filter::Known,
    head::Heads,
    intake::{Intake, MOST_PER_TURN},
    transport::Transport,
};
use super::{
    buffers::Unsent,
    lifetime::{LINGER, PEER_TIMEOUT, reach},
    metrics,
    pace::Pace,
    peer::Peer,
    worker::Worker,
};

const MAX_STREAMS: u32 = 2_048;
/// Envoy fails open past 1,024 calls in flight, so held calls may take up only half of that.
const HOLD_SLOTS: usize = 512;
const MAX_HEADER_BYTES: u32 = 32 << 10;
const WINDOW: u32 = 1 << 20;
/// Every frame has a header of this many bytes.
const FRAME_HEADER: usize = 9;

pub async fn serve(worker: &Worker, peer: &Peer, io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
    match &worker.common.certificates {
        None => speak(worker, peer, io).await,
        Some(certificates) => {
            // Boxed, so that plain connections do not carry room for a TLS session.
            Box::pin(async {
                if let Some(io) = handshake(worker, certificates.accept(io)).await {
                    speak(worker, peer, io).await;
                }
            })
            .await;
        }
    }
}

async fn handshake<T>(worker: &Worker, steps: impl Future<Output = io::Result<T>>) -> Option<T> {
    let result = worker.stopping.run_until_cancelled(timeout(PEER_TIMEOUT, steps)).await?;
    let error = match result.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(done) => return Some(done),
        Err(error) => error,
    };
    // A TCP probe connects and hangs up, which is no fault.
    if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::TimedOut) {
        metrics::HANDSHAKE_FAILURES.inc();
        if worker.failed_handshakes.borrow_mut().is_due() {
            warn!(%error, "a gRPC client failed its handshake; check that both sides agree on TLS and HTTP/2");
        }
    }
    None
}

fn h2_settings() -> h2::server::Builder {
    // h2 hangs up on a peer with many resets or small DATA frames that the application has not taken yet. After a
    // stall Envoy has both, so allow all that one turn can read.
    let frames_per_turn = MOST_PER_TURN / FRAME_HEADER;
    let mut settings = h2::server::Builder::new();
    settings
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .max_pending_accept_reset_streams(frames_per_turn)
        .data_frame_budget(frames_per_turn * 256);
    settings
}

async fn speak(worker: &Worker, peer: &Peer, io: impl AsyncRead + AsyncWrite + Unpin) {
    let (intake, known) = (Intake::new(worker), Known::default());
    let preface = async {
        let h2 = h2_settings().handshake(Transport::new(io, intake.allowance(), Filter::new(known.clone()))).await;
        h2.map_err(|error| match error.get_io() {
            Some(error) => error.kind().into(),
            None => io::Error::new(io::ErrorKind::InvalidData, "the client does not speak HTTP/2"),
        })
    };
    // Boxed, so that the task does not keep the handshake's memory for life.
    let Some(h2) = Box::pin(handshake(worker, preface)).await else { return };

    let (hold_slots, activity, leaving) =
        (Arc::new(Semaphore::new(HOLD_SLOTS)), &peer.activity, CancellationToken::new());
    let mut heads = Heads::new(known);
    let start = |mut request: http::Request<RecvStream>, respond, turn| match heads.take(&mut request) {
        Some(head) => unary::serve(&worker.handler, peer, &hold_slots, turn, head, request.into_body(), respond),
        None => Box::pin(services::serve(worker, peer, &leaving, request, respond)),
    };
    let mut connection = Connection { h2, intake, pace: &peer.pace, calls: FuturesUnordered::new(), start };
    let mut evicted = pin!(peer.answers.evicted());

    let config = &worker.common.config;
    // Spread out, so that connections made together do not all come back together.
    let age = Duration::try_from_secs_f64(config.max_connection_age.as_secs_f64() * rand::random_range(0.9..1.1));
    let grace = select! {
        biased;
        () = connection.run() => None,
        () = &mut evicted => None,
        () = reach(age.unwrap_or_default()) => Some(config.max_connection_age_grace),
        () = activity.idle_for(config.idle_timeout) => Some(config.max_connection_age_grace),
        () = worker.stopping.cancelled() => Some(Duration::ZERO),
    };
    leaving.cancel();
    if let Some(grace) = grace {
        connection.h2.graceful_shutdown();
        select! {
            biased;
            () = connection.run() => {}
            () = evicted => {}
            () = reach(grace) => {}
            () = activity.idle_for(LINGER) => {}
        }
    }
    // Calls outlive their connection: the limiter may have charges to undo.
    let Connection { h2, mut calls, .. } = connection;
    drop(h2);
    while calls.next().await.is_some() {}
}

/// The turn in which a request was read.
#[derive(Clone, Copy)]
struct Turn {
    began: Instant,
    /// The requests read in it so far.
    requests: usize,
}

struct Connection<'w, T, S> {
    h2: h2::server::Connection<Transport<T>, Unsent>,
    intake: Intake<'w>,
    pace: &'w Pace,
    calls: FuturesUnordered<LocalBoxFuture<'w, ()>>,
    start: S,
}

impl<'w, T, S> Connection<'w, T, S>
where
    T: AsyncRead + AsyncWrite + Unpin,
    S: FnMut(http::Request<RecvStream>, SendResponse<Unsent>, Turn) -> LocalBoxFuture<'w, ()>,
{
    /// Returns when the connection has ended.
    async fn run(&mut self) {
        if let Err(error) = poll_fn(|cx| self.turn(cx)).await {
            debug!(%error, "a gRPC connection ended");
        }
    }

    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        // Calls that have been read come before more reading.
        if !self.pace.has_queue() {
            self.intake.open();
        }
        let mut turn = None;
        while let Poll::Ready(next) = self.h2.poll_accept(cx)? {
            let Some((request, respond)) = next else { return Poll::Ready(Ok(())) };
            let turn = turn.get_or_insert_with(|| Turn { began: Instant::now(), requests: 0 });
            turn.requests += 1;
            self.calls.push((self.start)(request, respond, *turn));
        }
        self.intake.close(cx);

        // Tokio's budget would stop the turn after 128 answers, and leave none of it for the flush.
        let mut answered = false;
        let _ = pin!(unconstrained(poll_fn(|cx| {
            while let Poll::Ready(Some(())) = self.calls.poll_next_unpin(cx) {
                answered = true;
            }
            Poll::Ready(())
        })))
        .poll(cx);

        // With the intake closed, this only flushes.
        if answered { self.h2.poll_closed(cx) } else { Poll::Pending }
    }
}
