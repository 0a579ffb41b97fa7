//! Accepts connections and deals them out to the workers.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use prometheus::IntGauge;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::{
    listener::{Listener, Stream},
    metrics, worker,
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
    pub seat: Seat,
}

/// Counts a connection as open until it is dropped.
pub struct Seat(Arc<IntGauge>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.dec();
    }
}

struct Table {
    worker: mpsc::UnboundedSender<Accepted>,
    /// Each of the worker's connections holds a clone.
    seats: Arc<IntGauge>,
}

impl Table {
    fn open(&self) -> usize {
        Arc::strong_count(&self.seats) - 1
    }
}

pub struct Dealer {
    protocol: Protocol,
    tables: Vec<Table>,
    max_connections: usize,
}

impl Dealer {
    pub fn new(protocol: Protocol, workers: &[worker::Handle], max_connections: usize) -> Self {
        let open = metrics::CONNECTIONS.with_label_values(&[protocol.name()]);
        let table = |it: &worker::Handle| Table { worker: it.connections.clone(), seats: Arc::new(open.clone()) };
        Self { protocol, tables: workers.iter().map(table).collect(), max_connections }
    }

    pub async fn run(self, listener: Listener, stopping: CancellationToken) {
        let name = self.protocol.name();
        let refused = metrics::CONNECTIONS_REFUSED.with_label_values(&[name]);
        let acceptor = match listener.acceptor() {
            Ok(acceptor) => acceptor,
            Err(error) => return error!(listener = name, %error, "cannot accept connections"),
        };
        let (mut full, mut failing) = (Occasional::default(), Occasional::default());
        while let Some(stream) = stopping.run_until_cancelled(patiently(|| acceptor.accept(), &mut failing)).await {
            if !self.deal(stream) {
                refused.inc();
                if full.is_due() {
                    warn!(listener = name, "refusing connections: MAX_CONNECTIONS ({}) are open", self.max_connections);
                }
            }
        }
    }

    /// Gives the connection to the worker that has the fewest, unless all seats are taken.
    fn deal(&self, stream: Stream) -> bool {
        if self.tables.iter().map(Table::open).sum::<usize>() >= self.max_connections {
            return false;
        }
        let table = self.tables.iter().min_by_key(|table| table.open()).expect("there is a worker");
        table.seats.inc();
        // A worker that has stopped drops the connection.
        let _ = table.worker.send(Accepted { protocol: self.protocol, stream, seat: Seat(table.seats.clone()) });
        true
    }
}

/// Accepts one connection. The listener stays readable while the process has no file descriptor to spare, so it pauses
/// after a failure.
pub async fn patiently<T, F>(accept: impl Fn() -> F, failing: &mut Occasional) -> T
where
    F: Future<Output = io::Result<T>>,
{
    loop {
        match accept().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if failing.is_due() {
                    warn!(%error, "cannot accept connections");
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    }
}

/// Keeps a fault that repeats to one log line: it is news again only after a quiet minute.
#[derive(Default)]
pub struct Occasional {
    last: Option<Instant>,
}

impl Occasional {
    pub fn is_due(&mut self) -> bool {
        self.last.replace(Instant::now()).is_none_or(|last| last.elapsed() > Duration::from_secs(60))
    }
}
