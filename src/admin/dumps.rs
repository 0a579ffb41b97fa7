//! `/rlconfig` and `/stats`, the plain-text pages of envoyproxy/ratelimit's debug port.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{Error, State, guard::Access};

/// A dump can be tens of megabytes, which stay in memory until its client has read them.
const MAX_UNREAD: usize = 4;
const WAIT_FOR_ROOM: Duration = Duration::from_secs(5);

pub struct Dumps(Arc<Semaphore>);

impl Default for Dumps {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_UNREAD)))
    }
}

struct Dump {
    text: String,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Dump {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl Dumps {
    async fn send(&self, write: impl FnOnce() -> String) -> Result<Response, Error> {
        let Ok(Ok(room)) = timeout(WAIT_FOR_ROOM, self.0.clone().acquire_owned()).await else {
            return Err(Error::new(StatusCode::SERVICE_UNAVAILABLE, "other clients are still reading; try again"));
        };
        let body = Bytes::from_owner(Dump { text: write(), _room: room });
        Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], body).into_response())
    }
}

pub async fn rlconfig(admin: State) -> Result<Response, Error> {
    admin.dumps.send(|| admin.limiter.shared().rules().map(|rules| rules.dump()).unwrap_or_default()).await
}

pub async fn stats(admin: State, Extension(access): Extension<Access>) -> Result<Response, Error> {
    // Overrides and detailed metrics are named after callers' values.
    admin.dumps.send(|| admin.telemetry.stats(access.require().is_ok())).await
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_dump_is_not_written_while_too_many_are_unread() {
        let dumps = Dumps::default();
        let send = || dumps.send(|| "text".into()).now_or_never();
        let mut unread: Vec<_> = (0..MAX_UNREAD).map(|_| send().unwrap().unwrap()).collect();
        assert!(send().is_none());
        unread.pop();
        assert!(send().is_some());
    }
}
