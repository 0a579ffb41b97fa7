//! Frees what tickets hold, and keeps what Redis has missed to be sent later.
//!
//! A reservation takes two steps: its holder is removed, and only if it was there is the charge given back. Should the
//! second be lost, too much stays charged and never too little.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::{self, Instant};

use super::{
    held::{self, Held, List},
    metrics::METRICS,
    seal::MAX_TICKET,
};
use crate::{
    limit::{MAX_TIMEOUT, Micros},
    limiter::{background::Background, fallback::local_share},
    store::{Deadline, Op},
};

/// The most that one thread's backlog may take up. That is about 20,000 tickets.
const MAX_BYTES: usize = 8 << 20;
/// How many of its tasks are tried at a time.
const BATCH: usize = 255;
const INTERVAL: Duration = Duration::from_millis(100);
/// What Envoy sends for a request that got no ticket, as the recipes set it up.
const NO_TICKET: &[u8] = b"none";

#[derive(Clone)]
pub struct Releases {
    background: Arc<Background>,
    backlog: Arc<Mutex<Backlog>>,
}

#[derive(Default)]
struct Backlog {
    /// Each with the store's time from which it is of no use.
    tasks: VecDeque<(Task, Micros)>,
    bytes: usize,
    has_key: bool,
    running: bool,
}

enum Task {
    Open(Bytes),
    Remove(Held),
    GiveBack(Op),
    PublishKey,
}

impl Releases {
    pub fn new(background: &Arc<Background>) -> Self {
        Self { background: background.clone(), backlog: Arc::default() }
    }

    pub fn background(&self) -> &Arc<Background> {
        &self.background
    }

    /// What a ticket holds. Nothing, if it is not valid or must be opened later.
    pub async fn open(&self, ticket: &[u8]) -> List {
        match self.background.global.ticket_keys.open(ticket, &self.background.store).await {
            Ok(Some(contents)) => {
                METRICS.closed.inc();
                return held::decode(&contents);
            }
            Ok(None) => METRICS.invalid.inc_by((ticket != NO_TICKET).into()),
            Err(_) => self.open_later(ticket),
        }
        List::new()
    }

    pub fn open_later(&self, ticket: &[u8]) {
        if ticket != NO_TICKET && ticket.len() <= MAX_TICKET {
            self.keep(Task::Open(Bytes::copy_from_slice(ticket)), self.background.store.now() + MAX_TIMEOUT);
        }
    }

    pub async fn free(&self, held: List) {
        let give_backs = self.remove(held).await;
        self.give_back(give_backs).await;
    }

    /// Removes the holders. Returns the ops that give back the reservations among them.
    pub async fn remove(&self, held: List) -> SmallVec<[Op; 2]> {
        let Background { store, global, .. } = &*self.background;
        let run_locally = |op: Op| {
            let mut ops = [Op::new(local_share(&op.counter, global), op.action)];
            store.run_locally(&mut ops);
            let [op] = ops;
            op
        };
        let removal = |held: &Held| if held.local { run_locally(held.removal()) } else { held.removal() };
        let mut removals: SmallVec<[Op; 2]> = held.iter().map(removal).collect();
        if removals.iter().any(Op::is_pending) {
            store.run(&mut removals, Deadline::none()).await;
        }
        let mut give_backs = SmallVec::new();
        for (held, removal) in held.into_iter().zip(&removals) {
            match removal.outcome() {
                None => self.keep(Task::Remove(held.clone()), held.expires),
                Some(outcome) if !outcome.charged => {}
                Some(outcome) if outcome.now >= held.expires => METRICS.timeouts.inc(),
                Some(_) if held.local => drop(held.give_back().map(run_locally)),
                Some(_) => give_backs.extend(held.give_back()),
            }
        }
        give_backs
    }

    async fn give_back(&self, mut ops: SmallVec<[Op; 2]>) {
        if !ops.is_empty() {
            self.background.store.run(&mut ops, Deadline::none()).await;
            ops.iter().for_each(|op| self.gave_back(op));
        }
    }

    /// Takes note of how giving back a reservation went. It is tried again only if Redis certainly does not have it.
    pub fn gave_back(&self, op: &Op) {
        let Background { store, global, .. } = &*self.background;
        if op.is_pending() || op.failure().is_some_and(|failure| !failure.maybe_charged) {
            self.keep(Task::GiveBack(Op::new(op.counter.clone(), op.action)), store.now() + MAX_TIMEOUT);
        } else if let Some(refusals) = &global.refusals {
            let now = global.steady(Instant::now());
            refusals.learn(op, now, now);
        }
    }

    pub async fn publish_key(&self) {
        let Background { store, global, .. } = &*self.background;
        if global.ticket_keys.publish(store).await.is_err() {
            self.keep(Task::PublishKey, store.now() + MAX_TIMEOUT);
        }
    }

    fn keep(&self, task: Task, until: Micros) {
        let mut backlog = self.backlog.lock();
        if matches!(task, Task::PublishKey) {
            if std::mem::replace(&mut backlog.has_key, true) {
                return;
            }
        } else if backlog.bytes + task.bytes() > MAX_BYTES {
            return METRICS.dropped.inc();
        }
        backlog.bytes += task.bytes();
        backlog.tasks.push_back((task, until));
        if !std::mem::replace(&mut backlog.running, true) {
            self.background.spawn(self.clone().work_off());
        }
    }

    /// Runs until nothing is left. A task that fails goes to the back, so a node that is down holds up no other.
    fn work_off(self) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(async move {
            loop {
                time::sleep(INTERVAL).await;
                let batches = self.backlog.lock().tasks.len().div_ceil(BATCH);
                for _ in 0..batches {
                    let (tasks, before) = self.backlog.lock().take(self.background.store.now());
                    let tried = tasks.len();
                    join_all(tasks.into_iter().map(|task| self.run(task))).await;
                    if tried > 0 && self.backlog.lock().tasks.len() >= before + tried {
                        break;
                    }
                }
                let mut backlog = self.backlog.lock();
                backlog.running = !backlog.tasks.is_empty();
                if !backlog.running {
                    return;
                }
            }
        })
    }

    async fn run(&self, task: Task) {
        match task {
            Task::Open(ticket) => self.free(self.open(&ticket).await).await,
            Task::Remove(held) => self.free([held].into_iter().collect()).await,
            Task::GiveBack(op) => self.give_back([op].into_iter().collect()).await,
            Task::PublishKey => self.publish_key().await,
        }
    }
}

impl Backlog {
    /// The next tasks that are still of use, and how many stay behind.
    fn take(&mut self, now: Micros) -> (Vec<Task>, usize) {
        let mut tasks = Vec::new();
        for (task, until) in self.tasks.drain(..BATCH.min(self.tasks.len())) {
            self.bytes -= task.bytes();
            self.has_key &= !matches!(task, Task::PublishKey);
            tasks.extend((now < until).then_some(task));
        }
        (tasks, self.tasks.len())
    }
}

impl Task {
    fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Open(ticket) => ticket.len(),
                Self::Remove(Held { counter, .. }) | Self::GiveBack(Op { counter, .. }) => counter.key.len(),
                Self::PublishKey => 0,
            }
    }
}
