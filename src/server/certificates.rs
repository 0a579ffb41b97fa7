//! The gRPC listener's TLS configuration, kept up to date with its files.

use std::{fs, sync::Arc, time::Duration};

use anyhow::Result;
use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use crate::tls::ServerFiles;

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub struct Certificates {
    files: ServerFiles,
    current: ArcSwap<ServerConfig>,
    /// Read just before the last load, so that a change during the load is noticed.
    contents: Mutex<Vec<Option<Vec<u8>>>>,
}

impl Certificates {
    pub fn load(files: ServerFiles) -> Result<Arc<Self>> {
        let contents = Mutex::new(contents(&files));
        Ok(Arc::new(Self { current: ArcSwap::from_pointee(files.load()?), contents, files }))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.load_full().into()
    }

    /// New connections get the new files. A set that does not load, such as one half replaced, keeps the old in use.
    pub async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            let now = contents(&self.files);
            if std::mem::replace(&mut *self.contents.lock(), now.clone()) == now {
                continue;
            }
            match self.files.load() {
                Ok(config) => {
                    self.current.store(Arc::new(config));
                    info!("reloaded the TLS certificates");
                }
                Err(error) => warn!("keeping the old TLS certificates: {error:#}"),
            }
        }
    }
}

fn contents(files: &ServerFiles) -> Vec<Option<Vec<u8>>> {
    files.paths().map(|path| fs::read(path).ok()).collect()
}
