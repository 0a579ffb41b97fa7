//! One call, from its message to its answer. gRPC and `/json` both come through here.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use super::{
    Common, Extras,
    load::{Load, Ticket},
    request::{self, Rejection},
    response,
};
use crate::{
    limiter::{Caller, Limiter},
    proto::rls::{RateLimitRequest, RateLimitResponse},
    telemetry::{Begun, Recorder},
};

pub struct Handler {
    pub load: Load,
    pub recorder: Recorder,
    limiter: Limiter,
    extras: Extras,
    /// Has no permits. It stands in for a connection's hold slots while the worker holds all that it may.
    no_hold_slots: Arc<Semaphore>,
}

/// What is known of a call besides its message.
pub struct Arrival<'a> {
    pub ticket: Ticket<'a>,
    pub begun: Begun,
    pub timeout: Option<Duration>,
    pub hold_slots: Option<&'a Arc<Semaphore>>,
}

impl Handler {
    pub fn new(limiter: Limiter, common: &Common) -> Self {
        Self {
            load: Load::new(common.workers),
            recorder: common.telemetry.recorder(),
            limiter,
            extras: common.config.extras.clone(),
            no_hold_slots: Arc::new(Semaphore::new(0)),
        }
    }

    /// Must be polled to its end even if the caller has gone, because the limiter may have a charge to undo.
    pub fn answer(
        &self,
        request: RateLimitRequest,
        arrival: Arrival<'_>,
    ) -> impl Future<Output = Result<RateLimitResponse, Rejection>> {
        let call = request::into_call(request);
        async move {
            let (response, hold) = {
                let hold_slots = if self.load.can_hold() { arrival.hold_slots } else { Some(&self.no_hold_slots) };
                let caller = Caller { arrived: Some(arrival.begun.at.into()), timeout: arrival.timeout, hold_slots };
                let result = self.limiter.check(&call, caller).await;
                self.recorder.record(arrival.begun, &call, &result);
                let answer = result?;
                (response::build(&call, &answer, &self.extras), answer.hold)
            };
            if let Some(hold) = hold {
                let _held = self.load.hold();
                drop((call, arrival.ticket));
                Box::pin(hold.wait_for_turn()).await;
            }
            Ok(response)
        }
    }

    /// Counts a call that was turned away before [`Handler::answer`]. Shed calls have a metric of their own.
    pub fn rejected(&self, rejection: Rejection) -> Rejection {
        if !matches!(rejection, Rejection::Overloaded) {
            self.recorder.reject();
        }
        rejection
    }
}
