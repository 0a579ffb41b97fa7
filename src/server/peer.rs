//! What one connection has of its worker.

use std::{cell::Cell, rc::Rc};

use super::{
    buffers::{Account, Buffers},
    lifetime::Activity,
    pace::Pace,
};

pub struct Peer {
    /// Requests that wait for the peer. An eviction fails them.
    pub requests: Rc<Account>,
    /// Answers that it has not read. An eviction closes the connection.
    pub answers: Rc<Account>,
    /// Its places among the calls being decided, and among those that leaky buckets hold.
    pub deciding: Cell<usize>,
    pub held: Cell<usize>,
    pub pace: Pace,
    pub activity: Activity,
}

impl Peer {
    pub fn new(buffers: &Buffers) -> Self {
        Self {
            requests: buffers.account(),
            answers: buffers.account(),
            deciding: Cell::new(0),
            held: Cell::new(0),
            pace: Pace::default(),
            activity: Activity::default(),
        }
    }
}
