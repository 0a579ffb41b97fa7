//! Answers gRPC and HTTP calls, on one single-threaded runtime for each core.
//!
//! `accept` deals connections out to the `worker`s. There `grpc` or `http` reads a call, and `handler` takes it to the
//! limiter and back.

mod accept;
mod buffers;
mod certificates;
mod config;
mod grpc;
mod handler;
mod health;
mod http;
mod lifetime;
mod listener;
mod load;
mod metrics;
mod pace;
mod peer;
mod request;
mod response;
mod worker;

use std::{
    num::NonZeroUsize,
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::{
    accept::{Dealer, Protocol},
    certificates::Certificates,
    listener::Listener,
};
pub use self::{
    config::{Config, Extras, HeaderNames, HealthConditions},
    grpc::Filter,
    health::Health,
    http::serve_router,
    listener::bind_tcp,
};
use crate::{
    limiter, rules,
    telemetry::{self, Telemetry},
};

pub struct Server {
    common: Arc<Common>,
    workers: Vec<worker::Handle>,
}

/// What all workers have in common.
struct Common {
    config: Config,
    workers: usize,
    limiter: Arc<limiter::Global>,
    telemetry: Arc<Telemetry>,
    health: Arc<Health>,
    certificates: Option<Certificates>,
    /// Every gRPC service but the rate-limit service itself.
    routes: tonic::service::Routes,
    stopping: CancellationToken,
    /// How long calls in flight may take once `stopping` is cancelled.
    patience: OnceLock<Duration>,
}

impl Server {
    /// Binds both listeners, and returns once the workers accept calls.
    pub async fn start(
        config: Config,
        limiter: Arc<limiter::Global>,
        rules: Arc<rules::Current>,
        telemetry: Arc<Telemetry>,
    ) -> Result<Self> {
        raise_file_limit();
        LazyLock::force(&metrics::HANDSHAKE_FAILURES);
        LazyLock::force(&metrics::EVICTIONS);
        let certificates = config.tls.clone().map(Certificates::start).transpose().context("cannot serve TLS")?;
        let grpc = Listener::bind(&config.grpc).context("cannot serve gRPC")?;
        let http = Listener::bind(&config.http).context("cannot serve HTTP")?;
        let health = Arc::new(Health::new(config.health, limiter.clone(), rules));
        let common = Arc::new(Common {
            routes: grpc::routes(&health)?,
            workers: config.threads.map_or_else(worker::default_count, NonZeroUsize::get),
            config,
            limiter,
            telemetry,
            health,
            certificates,
            stopping: CancellationToken::new(),
            patience: OnceLock::new(),
        });
        let server = Self { workers: worker::start_all(&common).await?, common };
        for (protocol, listener) in [(Protocol::Grpc, grpc), (Protocol::Http, http)] {
            info!(target: telemetry::START, listener = protocol.name(), address = %listener.address(), "listening");
            let dealer = Dealer::new(protocol, &server.workers, server.common.config.max_connections);
            // Not on the caller's runtime, where a reload of the rules could keep a probe waiting.
            server.workers[0].runtime.spawn(dealer.run(listener, server.common.stopping.clone()));
        }
        Ok(server)
    }

    /// With the real port, if port 0 was asked for.
    pub fn health(&self) -> Arc<Health> {
        self.common.health.clone()
    }

    /// The first step of a shutdown. Calls are still served, while load balancers take notice.
    pub fn fail_health(&self) {
        self.common.health.drain();
    }

    /// Closes the listeners, sends GOAWAY, gives calls in flight at most `patience`, and stops the limiters.
    pub async fn stop(mut self, patience: Duration) {
        self.fail_health();
        self.common.patience.get_or_init(|| patience);
        self.common.stopping.cancel();
        for worker in self.workers.drain(..) {
            worker.ended().await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.common.stopping.cancel();
    }
}

/// The usual soft limit of 1,024 files exists for `select`, and is less than a large mesh's connections.
fn raise_file_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
