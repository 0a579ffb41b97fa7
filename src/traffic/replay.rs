//! The limiter, on the embedded store and a clock that follows the log.

use std::{sync::Arc, time::Duration};

use crate::{
    call::Call,
    limit::Micros,
    limiter::{Answer, Caller, Error, Global, Limiter, Options},
    rules::{Current, Rules},
    store::{self, Clock, ManualClock},
};

pub struct Replay {
    limiter: Limiter,
    clock: ManualClock,
    timeout: Option<Duration>,
}

impl Replay {
    /// Call it inside a runtime. `timeout` is the caller's, which bounds the wait in a leaky bucket.
    pub fn new(rules: Arc<Rules>, options: Options, timeout: Option<Duration>) -> Self {
        let clock = ManualClock::default();
        // Counters expire as in Redis, and none is evicted before that.
        let max_counters = u32::MAX as usize;
        let store = store::Config { clock: Clock::Manual(clock.clone()), max_counters, ..store::Config::default() };
        let global = Global::new(options, store, Arc::new(Current::new(Some(rules))));
        Self { limiter: Limiter::start(&global), clock, timeout }
    }

    /// Never waits: a hold is only reported.
    pub async fn check(&self, time: Micros, call: &Call) -> Result<Answer, Error> {
        self.clock.set(time);
        self.limiter.check(call, Caller { timeout: self.timeout, ..Caller::default() }).await
    }
}
