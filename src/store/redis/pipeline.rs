//! Sends scripts over one connection without waiting between them, and hands each reply to its callers.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::{
    backend::Backend,
    connection::{Connection, DECIDE},
    cross_slot,
    grouping::Grouping,
    liveness::Activity,
    queue::{Queue, Response, Retry, Script},
    rejection::{self, Rejection},
};
use crate::store::{Failure, FailureKind, Reply, batch::Batch, metrics::METRICS};

pub struct Pipeline {
    pub backend: Arc<Backend>,
    pub connection: Arc<Connection>,
    /// Scripts are told the time.
    pub client_clock: bool,
    pub queue: Arc<Queue>,
    pub grouping: Arc<Grouping>,
    pub activity: Arc<Activity>,
}

impl Pipeline {
    /// Answers every request of the scripts. Returns the time that it took, or a fault of the node.
    pub async fn send(&self, mut scripts: SmallVec<[Script; 1]>, sent: Instant) -> Result<Duration, Failure> {
        if scripts.len() == 1 {
            return self.run(scripts.remove(0), sent).await;
        }
        let results = join_all(scripts.into_iter().map(|script| self.run(script, sent))).await;
        results.into_iter().try_fold(Duration::ZERO, |_, result| result)
    }

    async fn run(&self, Script { id, batch, asking }: Script, sent: Instant) -> Result<Duration, Failure> {
        let arguments = batch.arguments(self.client_clock.then(|| self.backend.clock.now()));
        let may_span = self.backend.is_cluster() && batch.keys.len() > 1;
        let across = may_span.then(|| cross_slot::arguments(batch.keys.iter())).flatten();
        let declared = batch.keys.iter().take(if across.is_some() { 0 } else { usize::MAX });
        let reply =
            self.connection.eval(&DECIDE, declared, arguments.iter().chain(across.iter().flatten()), asking).await;
        let time = sent.elapsed();
        METRICS.latency.observe(time.as_secs_f64());
        METRICS.batch_size.observe(batch.steps.len() as f64);

        let retry = match reply.map(|reply| Reply::decode(&reply, batch.steps.len())) {
            Ok(Some(Reply::Decided(outcomes))) => {
                self.activity.saw_time(outcomes[0].now, sent, sent + time);
                self.backend.saw_time(outcomes[0].now, time);
                self.queue.complete(id, Ok(outcomes));
                return Ok(time);
            }
            Ok(Some(Reply::Stale(now))) => {
                self.activity.saw_time(now, sent, sent + time);
                self.backend.saw_time(now, Duration::ZERO);
                Ok(Retry::At(now))
            }
            Ok(None) => Err(rejection::malformed()),
            Err(rejection) if across.is_some() => self.follow_across_slots(rejection),
            Err(rejection) => self.follow(rejection, &batch),
        };
        let response = retry.clone().map_err(|failure| rejection::at(&self.connection.address, &failure));
        self.queue.complete(id, Err(response.map_or_else(Response::Failed, Response::Retry)));
        match retry {
            Err(failure) if !failure.is_about_keys() => return Err(failure),
            Err(failure) => self.activity.saw_key_error(failure),
            Ok(_) => {}
        }
        Ok(time)
    }

    /// With their keys declared, the same steps get an answer that says what is wrong, and for which of them.
    fn follow_across_slots(&self, rejection: Rejection) -> Result<Retry, Failure> {
        self.grouping.go_by_slot();
        match rejection {
            Rejection::Failed(failure) => Err(failure),
            _ => {
                METRICS.redirects.inc();
                Ok(Retry::Afresh)
            }
        }
    }

    fn follow(&self, rejection: Rejection, batch: &Batch) -> Result<Retry, Failure> {
        let retry = match rejection {
            Rejection::Failed(failure) if matches!(failure.kind, FailureKind::Forbidden | FailureKind::Script) => {
                if batch.keys.len() > 1 && !failure.maybe_charged {
                    return Ok(Retry::Singly);
                }
                batch.keys.iter().for_each(|key| self.grouping.isolate(key));
                let family = self.grouping.family(&batch.keys[0]).escape_ascii();
                return Err(Failure { cause: format!("{failure}, for {family}").into(), ..failure });
            }
            _ if !self.backend.is_cluster() => return Err(rejection.into_failure()),
            Rejection::Moved { slot, to } => Retry::Moved { slot, to },
            // Before Redis 7, ASK means only that some of the keys have left.
            Rejection::Ask(to) if batch.keys.len() == 1 => Retry::Ask(to),
            Rejection::Ask(_) | Rejection::TryAgain => Retry::Singly,
            Rejection::NoScript | Rejection::Failed(_) => return Err(rejection.into_failure()),
        };
        METRICS.redirects.inc();
        Ok(retry)
    }
}
