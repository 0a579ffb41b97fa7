//! An HTTP/2 connection and its calls, which are all polled inside one task.
//!
//! Each turn of the task takes in every request that has arrived, then polls the calls, then flushes. So the calls of
//! a turn reach the store in one batch, and their answers leave in one write.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    task::{Context, Poll},
    time::Instant,
};

use futures_util::{StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use h2::{RecvStream, server::SendResponse};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::{coop::unconstrained, yield_now},
};
use tokio_util::task::TaskTracker;

use super::{
    filter::{FRAME_HEADER, Filter},
    transport::{ReadBudget, Transport},
};
use crate::server::{buffers::Unsent, pace::Pace};

pub const MAX_STREAMS: u32 = 2_048;
const MAX_HEADER_BYTES: u32 = 32 << 10;
const WINDOW: u32 = 1 << 20;
/// The bytes that one turn may read: the most, divided among the worker's connections, but no less than the least.
/// So a flood starves no other connection, and h2's queues, which never shrink, stay small.
const MOST_PER_TURN: usize = 256 << 10;
const LEAST_PER_TURN: usize = 4 << 10;

/// The requests that one turn has read so far.
#[derive(Clone, Copy)]
pub struct Batch {
    pub arrived: Instant,
    pub size: usize,
}

pub struct Connection<'w, T, S> {
    h2: h2::server::Connection<Transport<T>, Unsent>,
    budget: ReadBudget,
    connections: &'w TaskTracker,
    pace: &'w Pace,
    calls: FuturesUnordered<LocalBoxFuture<'w, ()>>,
    start: S,
}

impl<'w, T, S> Connection<'w, T, S>
where
    T: AsyncRead + AsyncWrite + Unpin,
    S: FnMut(http::Request<RecvStream>, SendResponse<Unsent>, Batch) -> LocalBoxFuture<'w, ()>,
{
    /// Does the HTTP/2 handshake. `start` makes a call of each request.
    pub async fn open(
        io: T,
        filter: Filter,
        connections: &'w TaskTracker,
        pace: &'w Pace,
        start: S,
    ) -> io::Result<Self> {
        // h2 hangs up on a peer with many resets or small DATA frames that the application has not taken yet. After a
        // stall Envoy has both, so allow all that one turn can read.
        let (frames_per_turn, budget) = (MOST_PER_TURN / FRAME_HEADER, ReadBudget::new(LEAST_PER_TURN.into()));
        let handshake = h2::server::Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_pending_accept_reset_streams(frames_per_turn)
            .data_frame_budget(frames_per_turn * 256)
            .handshake(Transport::new(io, budget.clone(), filter));
        let h2 = handshake.await.map_err(|error| match error.get_io() {
            Some(error) => error.kind().into(),
            None => io::Error::new(io::ErrorKind::InvalidData, "the client does not speak HTTP/2"),
        })?;
        Ok(Self { h2, budget, connections, pace, calls: FuturesUnordered::new(), start })
    }

    /// Returns when the connection has ended.
    pub async fn run(&mut self) {
        if let Err(error) = poll_fn(|cx| self.turn(cx)).await {
            tracing::debug!(%error, "a gRPC connection ended");
        }
    }

    pub fn go_away(&mut self) {
        self.h2.graceful_shutdown();
    }

    /// Calls outlive their connection: the limiter may have charges to undo.
    pub async fn close(mut self) {
        drop(self.h2);
        while self.calls.next().await.is_some() {}
    }

    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        // Calls that have been read come before more reading.
        if !self.pace.has_queue() {
            self.budget.set((MOST_PER_TURN / self.connections.len().max(1)).max(LEAST_PER_TURN));
        }
        let mut batch = None;
        while let Poll::Ready(next) = self.h2.poll_accept(cx)? {
            let Some((request, respond)) = next else { return Poll::Ready(Ok(())) };
            let batch = batch.get_or_insert_with(|| Batch { arrived: Instant::now(), size: 0 });
            batch.size += 1;
            self.calls.push((self.start)(request, respond, *batch));
        }
        if self.budget.replace(0) == 0 {
            // There may be more to read: ask for another turn, after the other connections'.
            let _ = pin!(yield_now()).poll(cx);
        }

        // Tokio's budget would stop the turn after 128 answers, and leave none of it for the flush.
        let mut answered = false;
        let _ = pin!(unconstrained(poll_fn(|cx| {
            while let Poll::Ready(Some(())) = self.calls.poll_next_unpin(cx) {
                answered = true;
            }
            Poll::Ready(())
        })))
        .poll(cx);

        // With no budget left for reading, this only flushes.
        if answered { self.h2.poll_closed(cx) } else { Poll::Pending }
    }
}
