//! Serves the ports that are off the call path.

use std::{sync::Arc, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore};

use super::MAX_BUFFER;
use crate::server::accept::{Occasional, patiently};

const MAX_CONNECTIONS: usize = 256;
/// Also how long a connection may idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves `router` on the current runtime until the future is dropped. Further connections wait in the kernel.
pub async fn serve_router(listener: TcpListener, router: axum::Router) {
    let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut failing = Occasional::default();
    let mut settings = http1::Builder::new();
    settings.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_BUFFER);
    while let Ok(seat) = seats.clone().acquire_owned().await {
        let (stream, _) = patiently(|| listener.accept(), &mut failing).await;
        let connection = settings.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            // An error is the client's.
            let _ = connection.await;
            drop(seat);
        });
    }
}
