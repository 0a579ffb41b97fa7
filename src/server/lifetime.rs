//! How long a connection is kept, and how long a peer may take.

use std::{cell::Cell, future, time::Duration};

use tokio::time::sleep;

/// The longest that a peer may take over a handshake or a request's body.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection that has been asked to leave is closed once it has had no call for this long.
pub const LINGER: Duration = Duration::from_secs(1);

/// A limit of zero is none, and is never reached.
pub async fn sleep_unless_zero(limit: Duration) {
    if limit.is_zero() { future::pending().await } else { sleep(limit).await }
}

/// Notices that a connection is idle, with no clock read or timer for each call.
#[derive(Default)]
pub struct Activity {
    begun: Cell<u64>,
    ended: Cell<u64>,
}

/// A call in flight on a connection.
pub struct Busy<'a>(&'a Activity);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.ended.update(|count| count + 1);
    }
}

impl Activity {
    pub fn begin(&self) -> Busy<'_> {
        self.begun.update(|count| count + 1);
        Busy(self)
    }

    pub fn is_unused(&self) -> bool {
        self.begun.get() == 0
    }

    /// Returns once no call has been in flight for `limit`, a quarter of it late at most. Zero means never.
    pub async fn idle_for(&self, limit: Duration) {
        const STEPS: u32 = 4;
        let mut quiet = 0;
        while quiet < STEPS {
            let ended = self.ended.get();
            sleep_unless_zero(limit / STEPS).await;
            quiet = if self.begun.get() == ended { quiet + 1 } else { 0 };
        }
    }
}
