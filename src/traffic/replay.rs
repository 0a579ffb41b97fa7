//! The limiter, on the embedded store and a clock that follows the log.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::mapping::End;
use crate::{
    call::{Call, Descriptor},
    limit::Micros,
    limiter::{Answer, Caller, Error, Global, Limiter, Options, Status},
    rules::{Current, Rules},
    store::{self, Clock, ManualClock},
};

pub struct Replay {
    limiter: Limiter,
    clock: ManualClock,
    timeout: Option<Duration>,
    /// The closing calls of the requests that have not ended, by their time and then their number.
    closings: BTreeMap<(Micros, u64), Call>,
    tickets: u64,
}

impl Replay {
    /// Call it inside a runtime. `timeout` is the caller's, which bounds the wait in a leaky bucket.
    pub fn new(rules: Arc<Rules>, options: Options, timeout: Option<Duration>) -> Self {
        let clock = ManualClock::default();
        // Counters expire as in Redis, and none is evicted before that.
        let max_counters = u32::MAX as usize;
        let store = store::Config { clock: Clock::Manual(clock.clone()), max_counters, ..store::Config::default() };
        let global = Global::new(options, store, Arc::new(Current::new(Some(rules))));
        Self { limiter: Limiter::start(&global), clock, timeout, closings: BTreeMap::new(), tickets: 0 }
    }

    /// As [`Replay::check`], for a request that holds its places and reservations until it ends. Its usage is then
    /// reported for each descriptor whose rule reserves.
    pub async fn request(&mut self, time: Micros, call: &Call, end: End) -> Result<Answer, Error> {
        while let Some(due) = self.closings.first_entry().filter(|first| first.key().0 <= time) {
            let ((ended, _), closing) = due.remove_entry();
            self.check(ended, &closing).await?;
        }
        let answer = self.check(time, call).await?;
        if let Some(ticket) = &answer.ticket {
            let reserves = |status: &Status| status.readings().any(|reading| reading.limit.reserve > 0);
            let reserving = call.descriptors.iter().zip(&answer.statuses).filter(|(_, status)| reserves(status));
            let reports = reserving.map(|(it, _)| Descriptor { hits_addend: end.usage.map(u64::from), ..it.clone() });
            let descriptors = reports.chain([Descriptor::of_ticket(ticket)]).collect();
            self.tickets += 1;
            let closing = Call { domain: call.domain.clone(), descriptors, hits_addend: 0 };
            self.closings.insert((time + end.duration.unwrap_or(0), self.tickets), closing);
        }
        Ok(answer)
    }

    /// Never waits: a hold is only reported.
    pub async fn check(&self, time: Micros, call: &Call) -> Result<Answer, Error> {
        self.clock.set(time);
        self.limiter.check(call, Caller { timeout: self.timeout, ..Caller::default() }).await
    }
}
