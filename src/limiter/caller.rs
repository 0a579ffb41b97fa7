//! How long a caller can wait, and how much of that the store and a leaky bucket may use.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::Instant};

use crate::store::Deadline;

/// Our answer must reach the caller before its timeout, so a fifth of that is held back, up to this.
const MAX_MARGIN: Duration = Duration::from_millis(50);
/// Timers are late by a few milliseconds on both sides, and an answer that is late lets a refused request through. So
/// the wait for the store ends at least this long before the timeout, or at half of a shorter one.
const MIN_STORE_MARGIN: Duration = Duration::from_millis(8);

#[derive(Clone, Copy, Debug, Default)]
pub struct Caller<'a> {
    /// When its call arrived, if not just now.
    pub arrived: Option<Instant>,
    /// Its `grpc-timeout`.
    pub timeout: Option<Duration>,
    /// Bounds the calls that leaky buckets hold on its connection. Without a permit, a call cannot wait.
    pub hold_slots: Option<&'a Arc<Semaphore>>,
}

impl Caller<'_> {
    /// The longest time from the call's arrival to its answer.
    pub(super) fn answer_within(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout - (timeout / 5).min(MAX_MARGIN))
    }

    pub(super) fn store_deadline(&self) -> Deadline {
        let began = self.arrived.unwrap_or_else(Instant::now);
        let within = self.timeout.zip(self.answer_within());
        let within = within.map(|(timeout, within)| within.min(timeout - MIN_STORE_MARGIN.min(timeout / 2)));
        Deadline { began, at: within.and_then(|within| began.checked_add(within)) }
    }
}

/// The shortest timeout with which a caller can wait this long for its turn.
pub fn timeout_for(wait: Duration) -> Duration {
    wait + (wait / 4).min(MAX_MARGIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_for_the_store_ends_well_before_the_timeout() {
        for (timeout, wait) in [(4, 2), (20, 12), (100, 80), (1_000, 950)] {
            let deadline =
                Caller { timeout: Some(Duration::from_millis(timeout)), ..Caller::default() }.store_deadline();
            assert_eq!(deadline.at, Some(deadline.began + Duration::from_millis(wait)));
        }
    }
}
