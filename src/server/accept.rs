//! Accepts connections, and gives each to the worker that has the fewest.

use std::{io, sync::Arc, time::Duration};

use prometheus::IntGauge;
use tokio::sync::mpsc::UnboundedSender;
use tracing::error;

use super::{
    listener::{Listener, Stream},
    log::warn_once,
    metrics,
};

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Grpc,
    Http,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::Http => "http",
        }
    }
}

pub struct Accepted {
    pub protocol: Protocol,
    pub stream: Stream,
    pub open: OpenConnection,
}

/// Counts a connection as open until it is dropped. Each worker has its own `Arc`, whose clones are its connections.
pub struct OpenConnection(Arc<IntGauge>);

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.0.dec();
    }
}

pub async fn run(listener: Listener, protocol: Protocol, workers: Vec<UnboundedSender<Accepted>>, most: usize) {
    let name = protocol.name();
    let refused = metrics::CONNECTIONS_REFUSED.with_label_values(&[name]);
    let gauges: Vec<_> = workers.iter().map(|_| Arc::new(metrics::CONNECTIONS.with_label_values(&[name]))).collect();
    let open = |gauge| Arc::strong_count(gauge) - 1;
    let acceptor = match listener.acceptor() {
        Ok(acceptor) => acceptor,
        Err(error) => return error!(listener = name, %error, "cannot accept connections"),
    };
    loop {
        let stream = with_retries(|| acceptor.accept()).await;
        if gauges.iter().map(open).sum::<usize>() >= most {
            refused.inc();
            warn_once!(listener = name, "refusing connections: MAX_CONNECTIONS ({most}) are open");
        } else if let Some((worker, gauge)) = workers.iter().zip(&gauges).min_by_key(|(_, gauge)| open(gauge)) {
            gauge.inc();
            // A worker that has stopped drops the connection.
            let _ = worker.send(Accepted { protocol, stream, open: OpenConnection(gauge.clone()) });
        }
    }
}

/// Accepts one connection. The listener stays readable while the process has no file descriptor to spare, so it pauses
/// after a failure.
pub async fn with_retries<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn_once!(%error, "cannot accept connections");
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}
