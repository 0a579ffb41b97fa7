//! Bounds on what one worker has in flight. Past them it sheds calls instead of queueing them.

use std::cell::{Cell, RefCell};

use prometheus::IntCounter;
use tracing::warn;

use super::{accept::Occasional, metrics, request::Rejection};

/// Calls being read or decided in the whole process, shared out among the workers so that memory does not grow with
/// their number.
const MAX_CALLS: usize = 6_144;
/// But a worker has room for all that one Envoy sends, and for no more than it can decide in Envoy's timeout.
const CALLS_PER_WORKER: (usize, usize) = (1_280, 4_096);
/// Their bodies, in bytes.
const MAX_BYTES: usize = 16 << 20;
/// Calls that wait for a leaky bucket. They have their own bound so that they cannot crowd the others out.
const MAX_HELD: usize = 4_096;
/// Health and reflection calls, likewise.
const MAX_SIDE_CALLS: usize = 4_096;
/// With this many calls in flight the worker is behind, and skips those that nobody waits for.
const BEHIND: usize = 64;

pub struct Load {
    max_calls: usize,
    calls: Cell<usize>,
    bytes: Cell<usize>,
    held: Cell<usize>,
    side_calls: Cell<usize>,
    full: IntCounter,
    abandoned: IntCounter,
    shedding: RefCell<Occasional>,
}

/// An amount in use, given back when dropped.
pub struct Share<'a> {
    of: &'a Cell<usize>,
    amount: usize,
}

impl<'a> Share<'a> {
    fn new(of: &'a Cell<usize>, amount: usize) -> Self {
        of.update(|used| used + amount);
        Self { of, amount }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.of.update(|used| used - self.amount);
    }
}

/// A call's place among those in flight.
pub struct Ticket<'a> {
    load: &'a Load,
    _call: Share<'a>,
    bytes: Share<'a>,
}

impl Ticket<'_> {
    pub fn add_bytes(&mut self, count: usize) -> Result<(), Rejection> {
        if self.load.bytes.get() + count > MAX_BYTES {
            return Err(self.load.shed());
        }
        self.load.bytes.update(|used| used + count);
        self.bytes.amount += count;
        Ok(())
    }
}

impl Load {
    pub fn new(workers: usize) -> Self {
        Self {
            max_calls: (MAX_CALLS / workers).clamp(CALLS_PER_WORKER.0, CALLS_PER_WORKER.1),
            calls: Cell::new(0),
            bytes: Cell::new(0),
            held: Cell::new(0),
            side_calls: Cell::new(0),
            full: metrics::CALLS_SHED.with_label_values(&["full"]),
            abandoned: metrics::CALLS_SHED.with_label_values(&["abandoned"]),
            shedding: RefCell::default(),
        }
    }

    pub fn admit(&self) -> Result<Ticket<'_>, Rejection> {
        if self.calls.get() >= self.max_calls {
            return Err(self.shed());
        }
        Ok(Ticket { load: self, _call: Share::new(&self.calls, 1), bytes: Share::new(&self.bytes, 0) })
    }

    pub fn admit_side_call(&self) -> Result<Share<'_>, Rejection> {
        if self.side_calls.get() >= MAX_SIDE_CALLS { Err(self.shed()) } else { Ok(Share::new(&self.side_calls, 1)) }
    }

    pub fn is_nearly_full(&self) -> bool {
        self.calls.get() >= self.max_calls - self.max_calls / 8
    }

    pub fn is_behind(&self) -> bool {
        self.calls.get() > BEHIND
    }

    pub fn count_abandoned(&self) {
        self.abandoned.inc();
    }

    pub fn can_hold(&self) -> bool {
        self.held.get() < MAX_HELD
    }

    pub fn hold(&self) -> Share<'_> {
        Share::new(&self.held, 1)
    }

    fn shed(&self) -> Rejection {
        self.full.inc();
        if self.shedding.borrow_mut().is_due() {
            warn!(calls = self.calls.get(), bytes = self.bytes.get(), "overloaded: shedding calls");
        }
        Rejection::Overloaded
    }
}
