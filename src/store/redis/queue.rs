//! The requests that one node has not answered yet, waiting or sent. Each gets its verdict by its deadline, from
//! here, so that a call needs no timer and learns whether its script was sent.

use std::collections::VecDeque;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use super::grouping::Lane;
use crate::{
    address::Address,
    limit::Micros,
    store::{
        Failure, FailureKind, Outcome,
        batch::{Batch, Step},
        metrics::METRICS,
    },
};

/// The most steps that may wait. It is above the largest call.
const MAX_WAITING: usize = 20_000;
/// The most steps sent at once.
const MAX_ROUND: usize = 1_024;

/// The steps of one call that one script can reach.
pub struct Request {
    pub steps: SmallVec<[Step; 1]>,
    pub lane: Lane,
    pub deadline: Instant,
    pub reply: oneshot::Sender<Verdict>,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Decided(SmallVec<[Outcome; 1]>),
    /// Nothing was charged, and the steps should be sent again.
    Again(Again),
    Failed(Failure),
}

#[derive(Clone, Debug, Default)]
pub struct Again {
    /// Redis's time, when the window was wrong.
    pub now: Option<Micros>,
    /// One key to a script.
    pub singly: bool,
    pub ask: Option<Address>,
}

/// Who waits for some of a script's steps.
struct Waiter {
    steps: usize,
    deadline: Instant,
    /// Gone once the deadline has passed.
    reply: Option<oneshot::Sender<Verdict>>,
}

/// A batch on its way to Redis.
pub struct Flight {
    pub id: u64,
    pub batch: Batch,
    pub asking: bool,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Request>,
    waiting_steps: usize,
    sent: HashMap<u64, Vec<Waiter>>,
    next_id: u64,
    /// While set, every request gets this at once.
    closed: Option<Verdict>,
    /// No deadline is earlier.
    alarm: Option<Instant>,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    arrived: Notify,
    alarm_moved: Notify,
}

impl Queue {
    pub fn submit(&self, request: Request) {
        let mut state = self.state.lock();
        if let Some(verdict) = &state.closed {
            return turn_away(request, verdict);
        }
        if state.waiting_steps + request.steps.len() > MAX_WAITING {
            METRICS.queue_full.inc();
            let _ = request.reply.send(Verdict::Failed(Failure::unsent(
                FailureKind::Overloaded,
                "too many calls are waiting for Redis",
            )));
            return;
        }
        if state.alarm.is_none_or(|alarm| request.deadline < alarm) {
            state.alarm = Some(request.deadline);
            self.alarm_moved.notify_one();
        }
        state.waiting_steps += request.steps.len();
        state.waiting.push_back(request);
        self.arrived.notify_one();
    }

    pub async fn arrival(&self) {
        self.arrived.notified().await;
    }

    pub fn waiting_steps(&self) -> usize {
        self.state.lock().waiting_steps
    }

    /// Gives the waiting requests this verdict, and all later ones until [`Queue::open`].
    pub fn close(&self, verdict: Verdict) {
        let mut state = self.state.lock();
        state.waiting.drain(..).for_each(|request| turn_away(request, &verdict));
        state.waiting_steps = 0;
        state.closed = Some(verdict);
    }

    pub fn open(&self) {
        self.state.lock().closed = None;
    }

    /// Packs waiting requests into scripts, in order. Those past their deadline are never sent.
    pub fn take(&self, now: Instant) -> SmallVec<[Flight; 1]> {
        let state = &mut *self.state.lock();
        let mut flights: SmallVec<[(Lane, Batch, Vec<Waiter>); 1]> = SmallVec::new();
        let mut taken = 0;
        while taken < MAX_ROUND
            && let Some(Request { steps, lane, deadline, reply }) = state.waiting.pop_front()
        {
            state.waiting_steps -= steps.len();
            if deadline <= now {
                time_out(reply, false);
                continue;
            }
            taken += steps.len();
            let latest = flights.iter().rposition(|(open, ..)| *open == lane);
            let index = latest.filter(|&index| flights[index].1.has_room(steps.len())).unwrap_or_else(|| {
                let expected = steps.len() + state.waiting_steps / (flights.len() + 1);
                flights.push((lane, Batch::with_capacity(expected), Vec::with_capacity(expected.min(256))));
                flights.len() - 1
            });
            let (_, batch, waiters) = &mut flights[index];
            waiters.push(Waiter { steps: steps.len(), deadline, reply: Some(reply) });
            batch.push(steps.into_iter());
        }
        let flights = flights.into_iter().map(|(lane, batch, waiters)| {
            state.next_id += 1;
            state.sent.insert(state.next_id, waiters);
            Flight { id: state.next_id, batch, asking: lane.asking }
        });
        flights.collect()
    }

    /// Answers those who still wait for a flight: each with its own outcomes, or all with one verdict.
    pub fn land(&self, id: u64, result: Result<Vec<Outcome>, Verdict>) {
        let waiters = self.state.lock().sent.remove(&id).unwrap_or_default();
        let mut from = 0;
        for Waiter { steps, reply, .. } in waiters {
            if let Some(reply) = reply {
                let _ = reply.send(match &result {
                    Ok(outcomes) => Verdict::Decided(SmallVec::from_slice(&outcomes[from..from + steps])),
                    Err(verdict) => {
                        METRICS.errors.inc_by(matches!(verdict, Verdict::Failed(_)).into());
                        verdict.clone()
                    }
                });
            }
            from += steps;
        }
    }

    /// Runs for ever, and wakes about once in the length of a deadline, however many calls there are.
    pub async fn enforce_deadlines(&self) {
        loop {
            let alarm = self.state.lock().alarm;
            let Some(alarm) = alarm else {
                self.alarm_moved.notified().await;
                continue;
            };
            tokio::select! {
                () = tokio::time::sleep_until(alarm) => self.expire(Instant::now()),
                () = self.alarm_moved.notified() => {}
            }
        }
    }

    fn expire(&self, now: Instant) {
        let state = &mut *self.state.lock();
        for request in std::mem::take(&mut state.waiting) {
            if request.deadline <= now {
                state.waiting_steps -= request.steps.len();
                time_out(request.reply, false);
            } else {
                state.waiting.push_back(request);
            }
        }
        state.sent.retain(|_, waiters| {
            let due = waiters.iter_mut().filter(|waiter| waiter.deadline <= now);
            due.filter_map(|waiter| waiter.reply.take()).for_each(|reply| time_out(reply, true));
            waiters.iter().any(|waiter| waiter.reply.is_some())
        });
        let sent = state.sent.values().flatten().filter(|waiter| waiter.reply.is_some()).map(|waiter| waiter.deadline);
        state.alarm = sent.chain(state.waiting.iter().map(|request| request.deadline)).min();
    }
}

fn turn_away(request: Request, verdict: &Verdict) {
    METRICS.unavailable.inc_by(matches!(verdict, Verdict::Failed(_)).into());
    let _ = request.reply.send(verdict.clone());
}

fn time_out(reply: oneshot::Sender<Verdict>, maybe_charged: bool) {
    METRICS.timeouts.inc();
    let _ = reply.send(Verdict::Failed(Failure {
        kind: FailureKind::Timeout,
        cause: "Redis did not answer in time".into(),
        maybe_charged,
    }));
}
