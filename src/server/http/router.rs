//! Serves the ports that are off the call path.

use std::{pin::pin, sync::Arc, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

use super::MAX_BUFFER;
use crate::server::accept::{Occasional, patiently};

const MAX_CONNECTIONS: usize = 256;
/// A connection is asked to leave at this age, and closed at twice that, so that no client can keep a seat.
const MAX_AGE: Duration = Duration::from_secs(30);

/// Serves `router` on the current runtime until the future is dropped. Further connections wait in the kernel.
pub async fn serve_router(listener: TcpListener, router: axum::Router) {
    let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut failing = Occasional::default();
    let mut settings = http1::Builder::new();
    settings.max_buf_size(MAX_BUFFER);
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let (stream, _) = patiently(|| listener.accept(), &mut failing).await;
        let connection = settings.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            let mut connection = pin!(connection);
            if timeout(MAX_AGE, connection.as_mut()).await.is_err() {
                connection.as_mut().graceful_shutdown();
                // An error is the client's.
                let _ = timeout(MAX_AGE, connection).await;
            }
            drop(seat);
        });
    }
}
