//! Answers gRPC and HTTP calls, on one single-threaded runtime for each core.
//!
//! `accept` gives each connection to a `worker`. There `grpc` or `http` reads a call, and `handler` takes it to the
//! limiter and back. `load`, `buffers` and `pace` keep one `peer` from taking what the others need.

mod accept;
mod buffers;
mod certificates;
mod config;
mod cores;
mod grpc;
mod handler;
mod health;
mod http;
mod lifetime;
mod listener;
mod load;
mod log;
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
use futures_util::future::try_join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info};

use self::{accept::Protocol, certificates::Certificates, listener::Listener, worker::Setup};
pub use self::{
    config::{Config, HeaderNames, HealthConditions, ResponseOptions},
    grpc::{Filter, HeaderCache, ReadBudget, Transport},
    health::Health,
    http::serve_router,
    listener::bind_tcp,
};
use crate::{
    limiter, rules,
    telemetry::{self, Telemetry},
};

pub struct Server {
    setup: Arc<Setup>,
    workers: Vec<worker::Handle>,
}

impl Server {
    /// Binds both listeners, and returns once the workers accept calls.
    pub async fn start(
        mut config: Config,
        limiter: Arc<limiter::Global>,
        rules: Arc<rules::Current>,
        telemetry: Arc<Telemetry>,
    ) -> Result<Self> {
        raise_file_limit();
        // They describe enforced limits, and under `SHADOW_MODE` there are none.
        config.response.ietf_headers &= !limiter.options().shadow_mode;
        LazyLock::force(&metrics::HANDSHAKE_FAILURES);
        LazyLock::force(&metrics::EVICTIONS);
        let certificates = config.tls.clone().map(Certificates::start).transpose().context("cannot serve TLS")?;
        let grpc = Listener::bind(&config.grpc).context("cannot serve gRPC")?;
        let http = Listener::bind(&config.http).context("cannot serve HTTP")?;
        let health = Arc::new(Health::new(config.health, limiter.clone(), rules));
        let setup = Arc::new(Setup {
            routes: grpc::routes(&health)?,
            workers: config.threads.map_or_else(cores::usable, NonZeroUsize::get),
            config: Arc::new(config),
            limiter,
            telemetry,
            health,
            certificates: certificates.map(Arc::new),
            stopping: CancellationToken::new(),
            grace: OnceLock::new(),
        });
        debug!(count = setup.workers, "starting workers");
        let mut server = Self { workers: Vec::new(), setup: setup.clone() };
        let started = try_join_all((0..setup.workers).map(|index| worker::start(index, setup.clone())));
        server.workers = started.await.context("cannot start a worker")?;
        for (protocol, listener) in [(Protocol::Grpc, grpc), (Protocol::Http, http)] {
            info!(target: telemetry::START, listener = protocol.name(), address = %listener.address(), "listening");
            let workers = server.workers.iter().map(|worker| worker.connections.clone()).collect();
            let accept = accept::run(listener, protocol, workers, setup.config.max_connections);
            // Not on the caller's runtime, where a reload of the rules could keep a probe waiting.
            server.workers[0].runtime.spawn(setup.stopping.clone().run_until_cancelled_owned(accept));
        }
        Ok(server)
    }

    pub fn health(&self) -> Arc<Health> {
        self.setup.health.clone()
    }

    /// The first step of a shutdown. Calls are still served, while load balancers take notice.
    pub fn fail_health(&self) {
        self.setup.health.drain();
    }

    /// Closes the listeners, sends GOAWAY, gives calls in flight at most `grace`, and stops the limiters.
    pub async fn stop(mut self, grace: Duration) {
        self.fail_health();
        self.setup.grace.get_or_init(|| grace);
        self.setup.stopping.cancel();
        for worker in self.workers.drain(..) {
            // An error says the same: the thread is gone.
            let _ = worker.ended.await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.setup.stopping.cancel();
    }
}

/// The usual soft limit of 1,024 files exists for `select`, and is less than a large mesh's connections.
fn raise_file_limit() {
    let most = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }) {
        debug!(%error, "cannot raise the limit on open files");
    }
}
