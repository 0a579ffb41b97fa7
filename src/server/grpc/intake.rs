//! How much a connection reads in one turn of its task.

use std::{cell::Cell, pin::Pin, rc::Rc, task::Context, time::Duration};

use tokio::time::{Sleep, sleep};

use crate::server::worker::Worker;

/// The bytes that one turn may read: the most, shared out among the worker's connections, but no less than the least.
/// So a flood starves no other connection, and h2's queues, which never shrink, stay small.
pub const MOST_PER_TURN: usize = 256 << 10;
const LEAST_PER_TURN: usize = 4 << 10;

/// While the worker is nearly full, a busy connection reads only this often. Turning a call away costs
/// a good part of what deciding it does, so a worker that shed all it was sent would have no time left to decide any.
const PAUSE: Duration = Duration::from_millis(50);

/// How many more bytes may be read. At 0 a read is pending, and no wake-up is arranged for it.
pub type Allowance = Rc<Cell<usize>>;

pub struct Intake<'w> {
    worker: &'w Worker,
    allowance: Allowance,
    pause: Option<Pin<Box<Sleep>>>,
    /// Its last turn of reading ended before its input did.
    backlog: bool,
}

impl<'w> Intake<'w> {
    pub fn new(worker: &'w Worker) -> Self {
        Self { worker, allowance: Allowance::new(LEAST_PER_TURN.into()), pause: None, backlog: false }
    }

    pub fn allowance(&self) -> Allowance {
        self.allowance.clone()
    }

    pub fn open(&mut self, cx: &mut Context<'_>, has_calls: bool) {
        // A connection whose calls were all turned away has none in flight, and is still busy.
        let crowded = (has_calls || self.backlog) && self.worker.handler.load.is_nearly_full();
        if crowded && self.pause.get_or_insert_with(|| Box::pin(sleep(PAUSE))).as_mut().poll(cx).is_pending() {
            return;
        }
        self.pause = None;
        self.allowance.set((MOST_PER_TURN / self.worker.tasks.len().max(1)).max(LEAST_PER_TURN));
    }

    /// Ends the turn's reading, and asks for another turn if there may be more to read.
    pub fn close(&mut self, cx: &Context<'_>) {
        if self.pause.is_none() {
            self.backlog = self.allowance.replace(0) == 0;
            if self.backlog {
                cx.waker().wake_by_ref();
            }
        }
    }
}
