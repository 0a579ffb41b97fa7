//! One thread's store, and the work in it that must go on whether or not a call waits.

use std::{sync::Arc, task::Poll, time::Duration};

use futures_util::FutureExt;
use tokio::time::{self, Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Global, notices::Notice};
use crate::{
    limit::Micros,
    store::{Deadline, Format, Op, Store},
};

pub struct Background {
    pub global: Arc<Global>,
    pub store: Store,
    pub stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Background {
    pub fn start(global: &Arc<Global>) -> Arc<Self> {
        let (store, stopping, tasks) = (Store::start(&global.store), CancellationToken::new(), TaskTracker::new());
        Arc::new(Self { global: global.clone(), store, stopping, tasks })
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(work);
    }

    /// Runs ops with no deadline but the store's own, and notes what their results show.
    pub async fn run(&self, mut ops: Vec<Op>) -> Vec<Op> {
        let deadline = Deadline::none();
        self.store.run(&mut ops, deadline).await;
        if let Some(refusals) = &self.global.refusals {
            let (asked, now) = (self.global.steady(deadline.began), self.global.steady(Instant::now()));
            for op in ops.iter().filter(|op| op.counter.format != Format::Marks) {
                refusals.learn(op, asked, now);
                if self.global.keeps_count_of(&op.counter.limit) {
                    self.global.counts.see(op);
                }
            }
        }
        let due: Vec<_> = ops.iter().filter_map(|op| self.global.notices.due(op)).collect();
        if !due.is_empty() {
            self.global.notices.claim(due, &self.store).await;
        }
        ops
    }

    /// Starts some work at once, and waits for its result until the deadline, if there is one. It goes on after that.
    pub async fn finish<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
        wait: Option<Deadline>,
    ) -> Option<T> {
        let mut work = work.boxed();
        if let Poll::Ready(result) = futures_util::poll!(&mut work) {
            return Some(result);
        }
        let task = self.tasks.spawn(work);
        let end = self.store.end_of(wait?).filter(|end| *end > Instant::now())?;
        time::timeout_at(end, task).await.ok()?.ok()
    }

    /// Claims notices, which no call waits for.
    pub async fn start_claims(self: &Arc<Self>, due: Vec<Notice>) {
        if !due.is_empty() {
            let this = self.clone();
            self.finish(async move { this.global.notices.claim(due, &this.store).await }, None).await;
        }
    }

    /// Ends at this replica's next turn, of those that come at such an interval of the store's time.
    pub fn next_tick(&self, interval: Micros) -> time::Sleep {
        time::sleep(Duration::from_micros(interval - (self.store.now() + interval - self.global.phase) % interval))
    }

    /// Tells the tasks to end, and gives them some time.
    pub async fn stop(&self, within: Duration) {
        self.stopping.cancel();
        self.tasks.close();
        let _ = time::timeout(within, self.tasks.wait()).await;
    }
}
