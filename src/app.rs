//! Puts the server together, runs it until it is told to stop, and takes it apart.

use std::{
    future::pending,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use axum::{Router, http::StatusCode, routing::get};
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use crate::{
    address::Address,
    admin,
    limiter::{self, Limiter, StateFile},
    panics, rules,
    server::{self, Health, Server},
    settings::{Args, Settings},
    sources::Sources,
    store,
    telemetry::{START, Telemetry, logs, statsd},
};

/// Time for load balancers to see that health fails, unless `DRAIN_DELAY` says otherwise.
const DRAIN_DELAY: Duration = Duration::from_secs(5);

/// What calls in flight get at a shutdown, beyond the longest hold.
const LAST_CALLS: Duration = Duration::from_secs(2);

/// An error that is in the log already.
#[derive(Debug, thiserror::Error)]
#[error("the server failed")]
pub struct Logged;

/// Serves until a signal ends it. The calling thread becomes the control thread, which answers no calls.
///
/// When the log is JSON, an error is its last line and becomes [`Logged`], since the caller would print plain text.
pub fn serve(args: Args) -> Result<()> {
    let log = args.logs();
    let _flush = logs::start(log)?;
    let result = args.resolve().and_then(serve_with);
    if let (Err(error), logs::Format::Json) = (&result, log.format) {
        error!("{error:#}");
        return Err(Logged.into());
    }
    result
}

fn serve_with(settings: Settings) -> Result<()> {
    introduce(&settings);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let panicked = panics::watch();
    let result = runtime.block_on(async {
        tokio::select! {
            result = run(settings) => result,
            error = panicked => Err(error),
        }
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn introduce(settings: &Settings) {
    let version = env!("CARGO_PKG_VERSION");
    match &settings.store.redis {
        Some(redis) => info!(target: START, "sluicegate {version} counts in {}", describe(&redis.topology)),
        None => {
            info!(target: START, "sluicegate {version} counts in memory, per process; set REDIS_URL to share counts")
        }
    }
    if let Some(redis) = &settings.store.per_second_redis {
        info!(target: START, "limits per second count in {}", describe(&redis.topology));
    }
    for warning in &settings.warnings {
        warn!("{warning}");
    }
    if !settings.unneeded.is_empty() {
        info!("accepted, but not needed here: {}", settings.unneeded.join(", "));
    }
}

fn describe(topology: &store::redis::Topology) -> String {
    use store::redis::Topology;
    let list = |addresses: &[Address]| addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(", ");
    match topology {
        Topology::Single(address) => format!("Redis at {address}"),
        Topology::Cluster(nodes) => format!("the Redis Cluster at {}", list(nodes)),
        Topology::Sentinel { primary_name, sentinels, .. } => {
            format!("Redis {primary_name:?}, through the Sentinels at {}", list(sentinels))
        }
    }
}

async fn run(settings: Settings) -> Result<()> {
    let mut signals = Signals::listen(settings.lifecycle.drain_delay)?;
    let grace = settings.limiter.max_hold + LAST_CALLS;

    let rules = Arc::<rules::Current>::default();
    let telemetry = Telemetry::new(settings.telemetry, rules.clone())?;
    let sources = Arc::new(Sources::start(settings.sources, rules.clone())?);
    let shared = limiter::Global::new(settings.limiter, settings.store, rules.clone());
    let stopping = CancellationToken::new();

    tokio::spawn(telemetry.clone().run());
    let limiter = Limiter::start(&shared);
    limiter.follow_adjustments().await;
    let state_file = match &settings.state_file {
        Some(path) => Some(StateFile::open(path, &limiter).await?),
        None => None,
    };
    let listener = listen("admin", &settings.admin.host, settings.admin.port)?;
    let bound = listener.local_addr()?.ip();
    let router = admin::router(&settings.admin, bound, limiter.clone(), telemetry.clone(), sources.clone());
    tokio::spawn(server::serve_router(listener, router));
    let health = Arc::new(OnceLock::new());
    if let Some(config) = settings.prometheus {
        let listener = listen("prometheus", &config.host, config.port)?;
        let router = admin::scrape::router(telemetry.clone(), limiter, config).merge(health_route(health.clone()));
        tokio::spawn(server::serve_router(listener, router));
    }
    let statsd = settings.statsd.map(|config| tokio::spawn(statsd::send(telemetry.clone(), config, stopping.clone())));

    if !settings.start_without_rules && rules.load().is_none() {
        info!(target: START, "waiting for the control plane's first rules before listening");
        tokio::select! {
            () = sources.loaded() => {}
            _ = signals.next() => return Ok(()),
        }
    }
    let server = Server::start(settings.server, shared.clone(), rules, telemetry.clone()).await?;
    health.get_or_init(|| server.health());

    let ending = tokio::select! {
        drain_delay = signals.next() => Ok(drain_delay),
        error = store_never_reached(&shared, settings.lifecycle.store_deadline) => Err(error),
    };
    if let Ok(drain_delay) = ending {
        info!(target: START, ?drain_delay, "shutting down");
        server.fail_health();
        // A second signal cuts the wait short.
        let _ = tokio::time::timeout(drain_delay, signals.next()).await;
    }
    server.stop(grace).await;
    let saved = state_file.map_or(Ok(()), StateFile::close);
    stopping.cancel();
    tokio::join!(telemetry.stop(), futures_util::future::OptionFuture::from(statsd));
    ending.and(saved)
}

fn listen(name: &str, host: &str, port: u16) -> Result<TcpListener> {
    let listener = server::bind_tcp(host, port).with_context(|| format!("cannot open the {name} port"))?;
    info!(target: START, listener = name, address = %listener.local_addr()?, "listening");
    Ok(listener)
}

/// For the Prometheus port, so that a sidecar can be probed from outside its pod and keep `/json` on loopback.
fn health_route(health: Arc<OnceLock<Arc<Health>>>) -> Router {
    let check = async move || match health.get().map_or(Some("starting"), |health| health.problem()) {
        Some(problem) => (StatusCode::INTERNAL_SERVER_ERROR, problem),
        None => (StatusCode::OK, "OK"),
    };
    Router::new().route("/healthcheck", get(check))
}

/// Returns only if the store has not worked once by the deadline.
async fn store_never_reached(shared: &limiter::Global, deadline: Option<Duration>) -> anyhow::Error {
    let Some(deadline) = deadline else { return pending().await };
    sleep(deadline).await;
    let health = shared.health();
    if health.proven {
        return pending().await;
    }
    anyhow!("Redis was not reached within REDIS_STARTUP_MAX_ELAPSED_TIME ({deadline:?}): {}", health.faults.join("; "))
}

struct Signals {
    terminate: Signal,
    hangup: Signal,
    interrupt: Signal,
    drain_delay: Option<Duration>,
}

impl Signals {
    fn listen(drain_delay: Option<Duration>) -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            hangup: signal(SignalKind::hangup())?,
            interrupt: signal(SignalKind::interrupt())?,
            drain_delay,
        })
    }

    /// Waits for a request to stop, and returns how long to drain.
    async fn next(&mut self) -> Duration {
        let default = tokio::select! {
            _ = self.terminate.recv() => DRAIN_DELAY,
            _ = self.hangup.recv() => DRAIN_DELAY,
            _ = self.interrupt.recv() => Duration::ZERO,
        };
        self.drain_delay.unwrap_or(default)
    }
}
