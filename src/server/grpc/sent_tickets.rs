//! Frees a ticket whose answer crossed its caller's cancellation.
//!
//! Envoy resets a call when its timeout ends or its client leaves, and then drops an answer that is already on its way.
//! h2 ignores the reset of a stream that it has finished. So the filter reports each reset, and a connection remembers
//! the tickets that it sent last.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    time::{Duration, Instant},
};

use crate::server::handler::Handler;

/// A reset comes within a round trip, unless the caller stalls.
const KEEP_FOR: Duration = Duration::from_secs(10);
/// A caller cannot have more answers unread than it may have streams.
const MAX_TICKETS: usize = super::connection::MAX_STREAMS as usize;
const MAX_BYTES: usize = 1 << 20;

pub struct SentTickets {
    handler: Rc<Handler>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    sent: VecDeque<Sent>,
    bytes: usize,
}

struct Sent {
    stream: u32,
    at: Instant,
    ticket: String,
}

impl SentTickets {
    pub fn new(handler: Rc<Handler>) -> Self {
        Self { handler, state: RefCell::default() }
    }

    pub fn add(&self, stream: u32, ticket: String) {
        let (State { sent, bytes }, at) = (&mut *self.state.borrow_mut(), Instant::now());
        *bytes += ticket.len();
        while sent.front().is_some_and(|it| at > it.at + KEEP_FOR || sent.len() >= MAX_TICKETS || *bytes > MAX_BYTES) {
            *bytes -= sent.pop_front().map_or(0, |oldest| oldest.ticket.len());
        }
        sent.push_back(Sent { stream, at, ticket });
    }

    pub fn cancel(&self, stream: u32) {
        let State { sent, bytes } = &mut *self.state.borrow_mut();
        if let Some(Sent { ticket, .. }) =
            sent.iter().rposition(|it| it.stream == stream).and_then(|at| sent.remove(at))
        {
            *bytes -= ticket.len();
            self.handler.abandon(&ticket);
        }
    }
}
