//! Where rules come from, files or a control plane, and how they are kept current.
//!
//! One thread of its own reads, parses and frees rules, so calls see nothing of a reload but a swapped pointer.

mod config;
mod loader;
mod resources;
mod status;
mod watch;
mod writers;
mod xds;

use std::{
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, Result, anyhow};
pub use config::{Backoff, Config, Origin, XdsConfig};
use loader::Loader;
pub use status::{Load, Status};
use tokio::sync::watch::{Receiver, channel};
use tokio_util::task::AbortOnDropHandle;

use crate::rules::Current;

/// Keeps the rules current until it is dropped.
pub struct Sources {
    status: Receiver<Status>,
    _xds: Option<AbortOnDropHandle<()>>,
    /// The thread ends when the last sender goes.
    _deliveries: mpsc::Sender<loader::Delivery>,
}

impl Sources {
    /// Loads the files, and fails if they or the overlay have a mistake. Rules by xDS arrive later, through a task on
    /// the caller's runtime: see [`Sources::loaded`].
    pub fn start(config: Config, current: Arc<Current>) -> Result<Self> {
        let (publish, status) = channel(Status::new(&config));
        let (deliveries, inbox) = mpsc::channel();
        let loader = Loader::start(&config, current, publish.clone());
        let loader = loader.map_err(|problems| anyhow!("the rules cannot be loaded:\n{problems}"))?;
        let xds = match config.origin {
            Origin::Files(_) => None,
            Origin::Xds(config) => {
                let client = xds::Client::new(*config, deliveries.clone(), publish)?;
                Some(AbortOnDropHandle::new(tokio::spawn(client.run())))
            }
        };
        let thread = thread::Builder::new().name("rules".into());
        thread.spawn(move || loader.run(&inbox)).context("cannot start the thread that reloads rules")?;
        Ok(Self { status, _xds: xds, _deliveries: deliveries })
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Returns once there are rules in force.
    pub async fn loaded(&self) {
        // The senders outlive `self`.
        let _ = self.status.clone().wait_for(|status| status.in_force_since.is_some()).await;
    }
}
