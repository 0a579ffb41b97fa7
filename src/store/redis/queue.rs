//! The requests that one node has not answered yet, waiting or sent. Each gets its response by its deadline, from
//! here, so that a call needs no timer and learns whether its script was sent.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use super::{grouping::Group, rejection};
use crate::{
    address::Address,
    limit::Micros,
    store::{Failure, FailureKind, Outcome, batch::Batch, metrics::METRICS, term::Step},
};

/// The most steps that may wait. It is above the largest call.
const MAX_WAITING: usize = 20_000;
/// The most steps sent at once.
const MAX_PIPELINE: usize = 1_024;
/// An alarm that is further away rings too seldom to be worth moving.
const SOON: Duration = Duration::from_millis(20);

/// The steps of one call that one script can reach.
pub struct Request {
    pub steps: SmallVec<[Step; 1]>,
    pub group: Group,
    pub deadline: Instant,
    pub reply: oneshot::Sender<Response>,
}

#[derive(Clone, Debug)]
pub enum Response {
    Decided(SmallVec<[Outcome; 1]>),
    /// Nothing was charged, and the steps should be sent again.
    Retry(Retry),
    Failed(Failure),
}

#[derive(Clone, Debug)]
pub enum Retry {
    /// Route the steps as on their first try.
    Afresh,
    /// A window's edges did not hold Redis's time, which is this.
    At(Micros),
    /// One key to a script.
    Singly,
    Moved {
        slot: u16,
        to: Address,
    },
    /// One key to a script, after `ASKING` at this node.
    Ask(Address),
}

/// Who waits for some of a script's steps.
struct Waiter {
    steps: usize,
    deadline: Instant,
    /// Gone once the deadline has passed.
    reply: Option<oneshot::Sender<Response>>,
}

/// A batch on its way to Redis.
pub struct Script {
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
    closed: Option<Response>,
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
        if let Some(response) = &state.closed {
            return reject(request, response);
        }
        if state.waiting_steps + request.steps.len() > MAX_WAITING {
            METRICS.queue_full.inc();
            let _ = request.reply.send(Response::Failed(Failure::unsent(
                FailureKind::Overloaded,
                "too many calls are waiting for Redis",
            )));
            return;
        }
        // An alarm that nobody waits for any more is put off before it rings, which spares a quiet thread a wake-up.
        let is_idle = state.waiting.is_empty() && state.sent.is_empty();
        if state.alarm.is_none_or(|alarm| request.deadline < alarm || is_idle && alarm < Instant::now() + SOON) {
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

    /// Gives the waiting requests this response, and all later ones until [`Queue::open`].
    pub fn close(&self, response: Response) {
        let mut state = self.state.lock();
        state.waiting.drain(..).for_each(|request| reject(request, &response));
        state.waiting_steps = 0;
        state.closed = Some(response);
    }

    pub fn open(&self) {
        self.state.lock().closed = None;
    }

    /// Packs waiting requests into scripts, in order. Those past their deadline are never sent.
    pub fn take(&self, now: Instant) -> SmallVec<[Script; 1]> {
        let state = &mut *self.state.lock();
        let mut scripts: SmallVec<[(Group, Batch, Vec<Waiter>); 1]> = SmallVec::new();
        let mut taken = 0;
        while taken < MAX_PIPELINE
            && let Some(Request { steps, group, deadline, reply }) = state.waiting.pop_front()
        {
            state.waiting_steps -= steps.len();
            if deadline <= now {
                time_out(reply, false);
                continue;
            }
            taken += steps.len();
            let latest = scripts.iter().rposition(|(open, ..)| *open == group);
            let index = latest.filter(|&index| scripts[index].1.has_room(steps.len())).unwrap_or_else(|| {
                let expected = steps.len() + state.waiting_steps / (scripts.len() + 1);
                scripts.push((group, Batch::with_capacity(expected), Vec::with_capacity(expected.min(256))));
                scripts.len() - 1
            });
            let (_, batch, waiters) = &mut scripts[index];
            waiters.push(Waiter { steps: steps.len(), deadline, reply: Some(reply) });
            batch.push(steps.into_iter());
        }
        let scripts = scripts.into_iter().map(|(group, batch, waiters)| {
            state.next_id += 1;
            state.sent.insert(state.next_id, waiters);
            Script { id: state.next_id, batch, asking: group.asking }
        });
        scripts.collect()
    }

    /// Answers those who still wait for a script: each with its own outcomes, or all with one response.
    pub fn complete(&self, id: u64, result: Result<Vec<Outcome>, Response>) {
        let waiters = self.state.lock().sent.remove(&id).unwrap_or_default();
        let mut from = 0;
        for Waiter { steps, reply, .. } in waiters {
            if let Some(reply) = reply {
                let _ = reply.send(match &result {
                    Ok(outcomes) => Response::Decided(SmallVec::from_slice(&outcomes[from..from + steps])),
                    Err(response) => {
                        METRICS.errors.inc_by(matches!(response, Response::Failed(_)).into());
                        response.clone()
                    }
                });
            }
            from += steps;
        }
    }

    /// Runs for ever. Its timer fires at most about once in the length of a deadline, however many calls there are.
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

fn reject(request: Request, response: &Response) {
    METRICS.unavailable.inc_by(matches!(response, Response::Failed(_)).into());
    let _ = request.reply.send(response.clone());
}

fn time_out(reply: oneshot::Sender<Response>, maybe_charged: bool) {
    METRICS.timeouts.inc();
    let _ = reply.send(Response::Failed(rejection::timeout(maybe_charged)));
}
