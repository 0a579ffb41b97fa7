//! Keeps one connection's calls from holding their thread.
//!
//! Work is counted in units of one descriptor, or of so many bytes. A unit takes a microsecond or two.

use std::cell::Cell;

use tokio::{
    sync::{Mutex, MutexGuard},
    task::yield_now,
};

/// After this much work, the thread's other connections come first.
const SLICE: usize = 512;
const BYTES_PER_UNIT: usize = 256;

#[derive(Default)]
pub struct Pace {
    work: Cell<usize>,
    /// Locked by the first of the calls that wait, so that each slice wakes only those that fit in it.
    queue: Mutex<()>,
}

impl Pace {
    /// Returns when a call may start, which is at once unless the slice is used up.
    pub async fn wait(&self) {
        if self.work.get() >= SLICE {
            Box::pin(async { self.first_in_queue().await.wait().await }).await;
        }
    }

    /// For a call with many steps. The calls that have to wait do so behind it.
    pub async fn first_in_queue(&self) -> First<'_> {
        First { work: &self.work, _queue: self.queue.lock().await }
    }

    pub fn count(&self, descriptors: usize, bytes: usize) {
        self.work.update(|work| work + descriptors + bytes / BYTES_PER_UNIT);
    }

    pub fn has_queue(&self) -> bool {
        self.queue.try_lock().is_err()
    }
}

pub struct First<'a> {
    work: &'a Cell<usize>,
    _queue: MutexGuard<'a, ()>,
}

impl First<'_> {
    pub async fn wait(&self) {
        if self.work.get() >= SLICE {
            // Unlike a plain wake-up, this has the runtime look at the other sockets first.
            yield_now().await;
            self.work.set(0);
        }
    }
}
