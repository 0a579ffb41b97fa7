//! TLS for the gRPC listener: its handshakes, and its certificates, kept up to date with their files.
//!
//! Both are the work of one thread of their own. A signature can take milliseconds, which no call should wait for.

use std::{fs, io, sync::Arc, thread, time::Duration};

use anyhow::Result;
use arc_swap::ArcSwap;
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    runtime,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};
use tracing::{info, warn};

use crate::{panics, tls::ServerFiles};

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Certificates {
    current: Arc<ArcSwap<ServerConfig>>,
    runtime: runtime::Handle,
    _thread: DropGuard,
}

impl Certificates {
    pub fn start(files: ServerFiles) -> Result<Self> {
        // Read before the load, so that a change during the load is noticed.
        let loaded = contents(&files);
        let current = Arc::new(ArcSwap::from_pointee(files.load()?));
        let (runtime, stop) = (runtime::Builder::new_current_thread().enable_time().build()?, CancellationToken::new());
        let watch = stop.clone().run_until_cancelled_owned(watch(files, loaded, current.clone()));
        let handle = runtime.handle().clone();
        thread::Builder::new().name("tls".to_owned()).spawn(move || runtime.block_on(watch))?;
        Ok(Self { current, runtime: handle, _thread: stop.drop_guard() })
    }

    pub async fn accept<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>(&self, io: T) -> io::Result<TlsStream<T>> {
        let handshake = TlsAcceptor::from(self.current.load_full()).accept(io);
        AbortOnDropHandle::new(self.runtime.spawn(panics::contained(handshake))).await?
    }
}

/// New connections get the new files. A set that does not load, such as one half replaced, keeps the old in use.
async fn watch(files: ServerFiles, mut loaded: Vec<Option<Vec<u8>>>, current: Arc<ArcSwap<ServerConfig>>) {
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        if std::mem::replace(&mut loaded, contents(&files)) == loaded {
            continue;
        }
        match files.load() {
            Ok(config) => {
                current.store(Arc::new(config));
                info!("reloaded the TLS certificates");
            }
            Err(error) => warn!("keeping the old TLS certificates: {error:#}"),
        }
    }
}

fn contents(files: &ServerFiles) -> Vec<Option<Vec<u8>>> {
    files.paths().map(|path| fs::read(path).ok()).collect()
}
