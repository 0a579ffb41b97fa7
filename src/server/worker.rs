//! A thread with its own runtime, limiter and connections.

use std::{cell::RefCell, fs, future::poll_fn, io, num::NonZeroUsize, path::Path, pin::pin, rc::Rc, sync::Arc, thread};

use anyhow::{Context, Result};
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
    Common,
    accept::{Accepted, Occasional, Protocol, Seat},
    buffers::Buffers,
    grpc,
    handler::Handler,
    http,
    listener::Stream,
    peer::Peer,
};
use crate::limiter::Limiter;

/// Without a CPU quota the cores may be a large node's, and meant for others.
const MOST_WITHOUT_QUOTA: usize = 4;

/// What the tasks of one thread share.
pub struct Worker {
    pub common: Arc<Common>,
    pub handler: Handler,
    /// This thread's own child of [`Common::stopping`], since polling a token takes its lock.
    pub stopping: CancellationToken,
    /// The tasks that a shutdown waits for.
    pub tasks: TaskTracker,
    pub failed_handshakes: RefCell<Occasional>,
    buffers: Buffers,
}

/// A worker as other threads see it.
pub struct Handle {
    pub runtime: runtime::Handle,
    pub connections: mpsc::UnboundedSender<Accepted>,
    ended: oneshot::Receiver<()>,
}

impl Handle {
    pub async fn ended(self) {
        // An error says the same: the thread is gone.
        let _ = self.ended.await;
    }
}

/// Returns when every worker's first attempt to reach the store has ended.
pub async fn start_all(common: &Arc<Common>) -> Result<Vec<Handle>> {
    let count = common.workers;
    debug!(count, "starting workers");
    let started = (0..count).map(|index| start(index, common.clone()));
    let all = futures_util::future::try_join_all(started).await;
    all.inspect_err(|_| common.stopping.cancel()).context("cannot start a worker")
}

async fn start(index: usize, common: Arc<Common>) -> Result<Handle> {
    let (connections, incoming) = mpsc::unbounded_channel();
    let (report_ready, ready) = oneshot::channel();
    let (report_end, ended) = oneshot::channel();
    thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
        match runtime::Builder::new_current_thread().enable_all().build_local(runtime::LocalOptions::default()) {
            Ok(runtime) => {
                runtime.block_on(async {
                    let limiter = Limiter::start(&common.limiter);
                    limiter.settled().await;
                    let _ = report_ready.send(Ok(runtime::Handle::current()));
                    run(common, limiter, incoming).await;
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

async fn run(common: Arc<Common>, limiter: Limiter, mut incoming: mpsc::UnboundedReceiver<Accepted>) {
    let worker = Rc::new(Worker {
        handler: Handler::new(limiter.clone(), &common),
        stopping: common.stopping.child_token(),
        tasks: TaskTracker::new(),
        failed_handshakes: RefCell::default(),
        buffers: Buffers::default(),
        common,
    });
    while let Some(Some(accepted)) = worker.stopping.run_until_cancelled(incoming.recv()).await {
        if let Err(error) = worker.adopt(accepted) {
            debug!(%error, "cannot take a connection on");
        }
    }
    worker.tasks.close();
    let patience = worker.common.patience.get().copied().unwrap_or_default();
    if timeout(patience, worker.tasks.wait()).await.is_err() {
        warn!(connections = worker.tasks.len(), "closing connections that did not finish in time");
    }
    limiter.stop().await;
}

impl Worker {
    fn adopt(self: &Rc<Self>, Accepted { protocol, stream, seat }: Accepted) -> io::Result<()> {
        match stream {
            Stream::Tcp(stream) => self.spawn(protocol, TcpStream::from_std(stream)?, seat),
            Stream::Unix(stream) => self.spawn(protocol, UnixStream::from_std(stream)?, seat),
        }
        Ok(())
    }

    fn spawn<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        self: &Rc<Self>,
        protocol: Protocol,
        io: T,
        seat: Seat,
    ) {
        let worker = self.clone();
        self.tasks.spawn_local(async move {
            let peer = Rc::new(Peer::new(&worker.buffers));
            let mut serve = pin!(async {
                match protocol {
                    Protocol::Grpc => grpc::serve(&worker, &peer, io).await,
                    Protocol::Http => http::serve(&worker, &peer, io).await,
                }
            });
            poll_fn(|cx| {
                let ended = serve.as_mut().poll(cx);
                worker.buffers.enforce();
                ended
            })
            .await;
            drop(seat);
        });
    }
}

pub fn default_count() -> usize {
    // This heeds the CPU affinity and the cgroup's quota, but does not say whether there is a quota.
    let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    if has_quota(Path::new("/sys/fs/cgroup"), &membership) { cores } else { cores.min(MOST_WITHOUT_QUOTA) }
}

/// Whether the process's cgroup, or one above it, limits CPU time, under cgroup v2 or v1.
fn has_quota(mount: &Path, membership: &str) -> bool {
    let groups = membership.lines().filter_map(|line| line.split_once(":/")).map(|(_, group)| Path::new(group));
    groups
        .flat_map(Path::ancestors)
        .flat_map(|group| [mount.join(group).join("cpu.max"), mount.join("cpu").join(group).join("cpu.cfs_quota_us")])
        .filter_map(|file| fs::read_to_string(file).ok())
        // No quota is written `max` or `-1`.
        .any(|quota| quota.starts_with(|first: char| first.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_is_found_in_either_cgroup_version_and_in_a_parent() {
        for (membership, file, text, expected) in [
            ("0::/\n", "cpu.max", "800000 100000\n", true),
            ("0::/\n", "cpu.max", "max 100000\n", false),
            ("0::/pod/container\n", "pod/cpu.max", "50000 100000\n", true),
            ("0::/pod/container\n", "other/cpu.max", "50000 100000\n", false),
            ("4:cpu,cpuacct:/docker/a\n", "cpu/cpu.cfs_quota_us", "200000\n", true),
            ("4:cpu,cpuacct:/docker/a\n", "cpu/cpu.cfs_quota_us", "-1\n", false),
        ] {
            let mount = tempfile::tempdir().unwrap();
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, text).unwrap();
            assert_eq!(has_quota(mount.path(), membership), expected, "{membership} {}", file.display());
        }
    }
}
