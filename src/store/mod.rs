//! Where counters live: in the process, or in Redis. Both run the scripts in `lua/`.

mod batch;
mod clock;
mod config;
mod embedded;
mod failure;
mod holders;
mod keys;
mod metrics;
mod op;
pub mod redis;
mod retention;
mod script;
mod step;
mod stored;
mod term;

use std::{
    borrow::{Borrow, BorrowMut},
    future,
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::Either;
use tokio::time::Instant;

pub use self::{
    batch::Reply,
    clock::{Clock, ManualClock},
    config::{Config, MAX_HASH_TAGS},
    failure::{Failure, FailureKind},
    holders::HOLDER_COMMANDS,
    keys::{KeySpace, Parsed, Part, Stem, escaped_value, hashed, parse_record_key, record_key},
    metrics::script_totals,
    op::{Action, Counter, Format, Keep, Op, Outcome, Take},
    redis::{Reports, Stamp, Table},
    stored::Numbers,
};
use self::{embedded::Embedded, redis::Backend};
use crate::limit::Micros;

#[derive(Clone, Debug, serde::Serialize)]
pub struct Health {
    /// A script has succeeded once on every thread.
    pub proven: bool,
    /// Some node is up.
    pub connected: bool,
    /// Redis holds counters under another number of hash tags, and so is not used.
    pub misconfigured: bool,
    /// What is failing now, and why.
    pub faults: Vec<String>,
}

/// What all threads share.
pub struct Global {
    pub keys: Arc<KeySpace>,
    pub clock: Clock,
    embedded: Embedded,
    /// None, the one Redis, or that and the one for limits per second.
    backends: Vec<Arc<Backend>>,
}

impl Global {
    pub fn new(config: Config) -> Self {
        LazyLock::force(&metrics::METRICS);
        let keys = Arc::new(KeySpace::new(&config.key_prefix, config.hash_tags));
        let backends = config.redis.into_iter().chain(config.per_second_redis);
        Self {
            backends: backends.map(|redis| Arc::new(Backend::new(redis, keys.clone(), config.clock.clone()))).collect(),
            embedded: Embedded::new(config.max_counters, config.clock.clone()),
            keys,
            clock: config.clock,
        }
    }

    pub fn is_remote(&self) -> bool {
        !self.backends.is_empty()
    }

    /// The store that serves without Redis.
    pub fn embedded(&self) -> &Embedded {
        &self.embedded
    }

    pub fn health(&self) -> Health {
        let monitors = || self.backends.iter().map(|backend| &backend.monitor);
        Health {
            proven: monitors().all(|monitor| monitor.is_proven()),
            connected: monitors().all(|monitor| monitor.is_connected()),
            misconfigured: monitors().any(|monitor| monitor.is_misconfigured()),
            faults: monitors().flat_map(|monitor| monitor.faults()).collect(),
        }
    }
}

/// When a call began, and when its wait for the store must end if that is before `REDIS_TIMEOUT`.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    pub began: Instant,
    pub at: Option<Instant>,
}

impl Deadline {
    /// For work that no caller waits for.
    pub fn none() -> Self {
        Self { began: Instant::now(), at: None }
    }

    fn within(self, timeout: Duration) -> Instant {
        self.at.map_or(self.began + timeout, |at| at.min(self.began + timeout))
    }
}

/// Some of the stored keys.
#[derive(Debug)]
pub struct Page {
    pub keys: Vec<Bytes>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<Cursor>,
}

/// A place in the list of all keys. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub node: usize,
    pub position: u64,
}

/// One thread's way to the counters.
pub struct Store {
    global: Arc<Global>,
    redis: Option<redis::Client>,
}

impl Store {
    /// Connects in the background, on the current runtime.
    pub fn start(global: &Arc<Global>) -> Self {
        Self { global: global.clone(), redis: global.is_remote().then(|| redis::Client::start(&global.backends)) }
    }

    /// Returns when the first attempts to connect have ended.
    pub async fn settled(&self) {
        if let Some(redis) = &self.redis {
            redis.settled().await;
        }
    }

    pub fn global(&self) -> &Global {
        &self.global
    }

    /// Absent with the embedded store, which no other replica shares.
    pub fn values(&self) -> Option<redis::Values<'_>> {
        self.redis.as_ref().map(redis::Client::values)
    }

    /// An estimate of the store's time.
    pub fn now(&self) -> Micros {
        self.global.backends.first().map_or_else(|| self.global.clock.now(), |backend| backend.now())
    }

    /// When a call's wait for Redis ends at the latest. The embedded store has no wait.
    pub fn end_of(&self, deadline: Deadline) -> Option<Instant> {
        self.global.backends.iter().map(|backend| deadline.within(backend.config.timeout)).max()
    }

    /// Whether [`Store::run`] would decide these ops together, as far as is known now.
    pub fn is_one_script(&self, ops: &[impl Borrow<Op>]) -> bool {
        self.redis.as_ref().map_or(ops.len() <= batch::MAX_STEPS, |redis| redis.is_one_script(ops))
    }

    /// Runs the pending ops of one call, in order, and gives each its result by the deadline.
    ///
    /// Ops that one script can reach are decided together, and a veto there gives back the others' charges. Charges
    /// made in other scripts are the caller's to undo. No op is applied twice.
    pub fn run<'a>(&'a self, ops: &'a mut [impl BorrowMut<Op>], deadline: Deadline) -> impl Future<Output = ()> {
        if !retention::is_used(ops) {
            return Either::Left(self.run_as_given(ops, deadline));
        }
        Either::Right(Box::pin(async move {
            let (mut all, positions) = retention::with_records(ops);
            self.run_as_given(&mut all, deadline).await;
            retention::hand_back(all, positions, ops);
        }))
    }

    fn run_as_given<'a>(&'a self, ops: &'a mut [impl BorrowMut<Op>], deadline: Deadline) -> impl Future<Output = ()> {
        match &self.redis {
            Some(redis) => Either::Left(redis.run(ops, deadline)),
            None => {
                self.run_locally(ops);
                Either::Right(future::ready(()))
            }
        }
    }

    /// As [`Store::run`], for ops that no call is waiting on.
    pub async fn run_all(&self, ops: &[Op]) -> Vec<Result<Outcome, Failure>> {
        let mut ops = ops.to_vec();
        self.run(&mut ops, Deadline::none()).await;
        ops.into_iter().map(|op| op.result.expect("every op gets a result")).collect()
    }

    /// As [`Store::run`], in the embedded store even if there is a Redis.
    pub fn run_locally(&self, ops: &mut [impl BorrowMut<Op>]) {
        self.global.embedded.run(ops);
    }

    /// `None` without Redis.
    pub fn reports(&self) -> Option<Reports> {
        self.redis.as_ref().map(redis::Client::reports)
    }

    /// `None` without Redis.
    pub fn table(&self, name: &str) -> Option<Table> {
        self.redis.as_ref().map(|redis| redis.table(name))
    }

    /// Looks at about `count` keys. Those that change meanwhile may be missed or listed twice.
    pub async fn scan(&self, cursor: Cursor, count: usize) -> Result<Page, Failure> {
        match &self.redis {
            Some(redis) => redis.scan(cursor, count).await,
            None => {
                let (keys, next) = self.global.embedded.scan(cursor.position, count);
                Ok(Page { keys, next: next.map(|position| Cursor { node: 0, position }) })
            }
        }
    }
}
