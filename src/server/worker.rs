//! A thread with its own runtime, limiter and connections.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    rc::Rc,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, UnixStream},
    runtime,
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{debug, warn};

use super::{
    accept::{Accepted, Protocol},
    buffers::Buffers,
    certificates::Certificates,
    config::Config,
    grpc,
    handler::Handler,
    health::Health,
    http,
    listener::Stream,
    load::Load,
    peer::Peer,
};
use crate::{
    limiter::{self, Limiter},
    panics,
    telemetry::Telemetry,
};

/// What every worker is built from.
pub struct Setup {
    pub config: Arc<Config>,
    pub workers: usize,
    pub limiter: Arc<limiter::Global>,
    pub telemetry: Arc<Telemetry>,
    pub health: Arc<Health>,
    pub certificates: Option<Arc<Certificates>>,
    /// Every gRPC service but the rate-limit service itself.
    pub routes: tonic::service::Routes,
    pub stopping: CancellationToken,
    /// How long calls in flight may take once `stopping` is cancelled.
    pub grace: OnceLock<Duration>,
}

/// A worker as other threads see it.
pub struct Handle {
    pub runtime: runtime::Handle,
    pub connections: mpsc::UnboundedSender<Accepted>,
    pub ended: oneshot::Receiver<()>,
}

/// Returns when the worker's first attempt to reach the store has ended.
pub async fn start(index: usize, setup: Arc<Setup>) -> Result<Handle> {
    let (connections, incoming) = mpsc::unbounded_channel();
    let (report_ready, ready) = oneshot::channel();
    let (report_end, ended) = oneshot::channel();
    thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        match runtime::Builder::new_current_thread().enable_all().build_local(runtime::LocalOptions::default()) {
            Ok(runtime) => {
                runtime.block_on(async {
                    let limiter = Limiter::start(&setup.limiter);
                    limiter.settled().await;
                    let _ = report_ready.send(Ok(runtime::Handle::current()));
                    run(&setup, limiter, incoming).await;
                });
                // A name lookup that hangs must not hold up the exit.
                runtime.shutdown_background();
            }
            Err(error) => drop(report_ready.send(Err(error))),
        }
        let _ = report_end.send(());
    })?;
    Ok(Handle { runtime: ready.await??, connections, ended })
}

async fn run(setup: &Setup, limiter: Limiter, mut incoming: mpsc::UnboundedReceiver<Accepted>) {
    // This thread's own child, since polling a token takes its lock.
    let (stopping, connections) = (setup.stopping.child_token(), TaskTracker::new());
    let (load, recorder) = (Load::new(setup.workers), setup.telemetry.recorder());
    let handler = Rc::new(Handler::new(limiter.clone(), load, recorder, setup.config.response.clone()));
    let worker = Rc::new(Worker {
        grpc: grpc::Service {
            handler: handler.clone(),
            config: setup.config.clone(),
            certificates: setup.certificates.clone(),
            routes: setup.routes.clone(),
            stopping: stopping.clone(),
            connections: connections.clone(),
        },
        http: http::Service {
            handler,
            health: setup.health.clone(),
            queries: Default::default(),
            idle_timeout: setup.config.idle_timeout,
            stopping: stopping.clone(),
        },
        buffers: Buffers::default(),
    });
    while let Some(Some(accepted)) = stopping.run_until_cancelled(incoming.recv()).await {
        connections.spawn_local(panics::contained(worker.clone().adopt(accepted)));
    }
    connections.close();
    if timeout(setup.grace.get().copied().unwrap_or_default(), connections.wait()).await.is_err() {
        warn!(connections = connections.len(), "closing connections that did not finish in time");
    }
    limiter.stop().await;
}

struct Worker {
    grpc: grpc::Service,
    http: http::Service,
    buffers: Buffers,
}

impl Worker {
    async fn adopt(self: Rc<Self>, Accepted { protocol, stream, open: _open }: Accepted) {
        match stream {
            Stream::Tcp(stream) => self.serve(protocol, TcpStream::from_std(stream)).await,
            Stream::Unix(stream) => self.serve(protocol, UnixStream::from_std(stream)).await,
        }
    }

    async fn serve(&self, protocol: Protocol, io: io::Result<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>) {
        let Ok(io) = io.inspect_err(|error| debug!(%error, "cannot take a connection on")) else { return };
        let peer = Rc::new(Peer::new(&self.buffers));
        let mut connection = pin!(async {
            match protocol {
                Protocol::Grpc => self.grpc.serve(&peer, io).await,
                Protocol::Http => self.http.serve(&peer, io).await,
            }
        });
        poll_fn(|cx| {
            let ended = connection.as_mut().poll(cx);
            self.buffers.enforce();
            ended
        })
        .await;
    }
}
