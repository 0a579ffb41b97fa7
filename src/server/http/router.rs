//! Serves the ports that are off the call path.

use std::{collections::VecDeque, pin::pin, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::panics;
use crate::server::{accept, request::MAX_HTTP_HEAD};

const MAX_CONNECTIONS: usize = 256;
/// A connection is asked to leave at this age, and closed at twice that, so that no unread answer stays for long.
const MAX_AGE: Duration = Duration::from_secs(30);

/// Serves `router` on the current runtime until the future is dropped. When the port is full, the oldest
/// connection makes way, so that idle ones cannot keep out a probe or an operator.
pub async fn serve_router(listener: TcpListener, router: axum::Router) {
    let mut connections = VecDeque::<AbortOnDropHandle<()>>::new();
    let mut settings = http1::Builder::new();
    settings.max_buf_size(MAX_HTTP_HEAD);
    loop {
        let (stream, _) = accept::with_retries(|| listener.accept()).await;
        let connection = settings.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        connections.retain(|task| !task.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front();
        }
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(panics::contained(async move {
            let mut connection = pin!(connection);
            if timeout(MAX_AGE, connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                // An error is the client's.
                let _ = timeout(MAX_AGE, connection).await;
            }
        }))));
    }
}
