//! The process's own time, or one that a test or a replay sets.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use tokio::time::Instant;

use crate::limit::Micros;

#[derive(Clone, Debug)]
pub enum Clock {
    System,
    Manual(ManualClock),
}

impl Clock {
    pub fn now(&self) -> Micros {
        match self {
            Self::System => SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as Micros),
            Self::Manual(clock) => clock.now(),
        }
    }

    /// An instant as a number, to measure short spans without another reading. Only a manual clock steps back.
    pub fn steady(&self, instant: Instant) -> Micros {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            Self::System => instant.saturating_duration_since(*ORIGIN).as_micros() as Micros,
            Self::Manual(clock) => clock.now(),
        }
    }
}

/// A clock that stands still until it is set. Clones show the same time.
#[derive(Clone, Debug, Default)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    pub fn now(&self) -> Micros {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, now: Micros) {
        self.0.store(now, Ordering::Relaxed);
    }
}
