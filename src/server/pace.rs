//! Keeps one connection's calls from holding their thread.
//!
//! Work is counted in units of one descriptor, or of so many bytes. A unit takes a microsecond or two.

use std::cell::Cell;

use tokio::{sync::Mutex, task::yield_now};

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
            Box::pin(async {
                let _first = self.queue.lock().await;
                if self.work.get() >= SLICE {
                    // Unlike a plain wake-up, this has the runtime look at the other sockets first.
                    yield_now().await;
                    self.work.set(0);
                }
            })
            .await;
        }
    }

    pub fn count(&self, descriptors: usize, bytes: usize) {
        self.work.update(|work| work + descriptors + bytes / BYTES_PER_UNIT);
    }

    pub fn has_queue(&self) -> bool {
        self.queue.try_lock().is_err()
    }
}
