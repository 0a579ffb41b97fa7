//! How much a connection reads in one turn of its task.

use std::{cell::Cell, pin::pin, rc::Rc, task::Context};

use tokio::task::yield_now;

use crate::server::worker::Worker;

/// The bytes that one turn may read: the most, shared out among the worker's connections, but no less than the least.
/// So a flood starves no other connection, and h2's queues, which never shrink, stay small.
pub const MOST_PER_TURN: usize = 256 << 10;
const LEAST_PER_TURN: usize = 4 << 10;

/// How many more bytes may be read. At 0 a read is pending, and no wake-up is arranged for it.
pub type Allowance = Rc<Cell<usize>>;

pub struct Intake<'w> {
    worker: &'w Worker,
    allowance: Allowance,
}

impl<'w> Intake<'w> {
    pub fn new(worker: &'w Worker) -> Self {
        Self { worker, allowance: Allowance::new(LEAST_PER_TURN.into()) }
    }

    pub fn allowance(&self) -> Allowance {
        self.allowance.clone()
    }

    pub fn open(&self) {
        self.allowance.set((MOST_PER_TURN / self.worker.tasks.len().max(1)).max(LEAST_PER_TURN));
    }

    /// Ends the turn's reading. If there may be more to read, asks for another turn after the other connections'.
    pub fn close(&self, cx: &mut Context<'_>) {
        if self.allowance.replace(0) == 0 {
            let _ = pin!(yield_now()).poll(cx);
        }
    }
}
