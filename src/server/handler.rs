//! One call, from its message to its answer. gRPC and `/json` both come through here.

use std::{sync::Arc, time::Duration};

use tokio::sync::Semaphore;

use super::{
    config::ResponseOptions,
    load::{self, Load},
    peer::Peer,
    request::{self, Rejection},
    response::{Reply, Responder},
};
use crate::{
    limiter::{Caller, Limiter},
    proto::rls::RateLimitRequest,
    telemetry::{Begun, Recorder},
};

pub struct Handler {
    pub load: Load,
    pub recorder: Recorder,
    limiter: Limiter,
    responder: Responder,
    /// Has no permits. It stands in for a connection's hold slots while that has all the held calls that it may.
    no_hold_slots: Arc<Semaphore>,
}

/// What is known of a call besides its message.
pub struct Arrival<'a> {
    pub peer: &'a Peer,
    /// The size of its message.
    pub bytes: usize,
    pub begun: Begun,
    pub timeout: Option<Duration>,
    pub hold_slots: Option<&'a Arc<Semaphore>>,
}

impl Handler {
    pub fn new(limiter: Limiter, load: Load, recorder: Recorder, options: ResponseOptions) -> Self {
        Self { load, recorder, limiter, responder: Responder::new(options), no_hold_slots: Arc::new(Semaphore::new(0)) }
    }

    /// Must be polled to its end even if the caller has gone, because the limiter may have a charge to undo.
    pub fn answer(
        &self,
        request: RateLimitRequest,
        arrival: Arrival<'_>,
    ) -> impl Future<Output = Result<Reply, Rejection>> {
        let call = request::into_call(request);
        async move {
            let (load, peer, places) = (&self.load, arrival.peer, load::places(&call, arrival.bytes));
            peer.pace.count(call.descriptors.len(), 0);
            let (reply, hold) = {
                let mut result = if load.deciding.has_room(&peer.deciding, places) {
                    let _places = load.deciding.take(&peer.deciding, places);
                    let may_hold = load.held.has_room(&peer.held, places);
                    let hold_slots = if may_hold { arrival.hold_slots } else { Some(&self.no_hold_slots) };
                    let arrived = Some(arrival.begun.at.into());
                    self.limiter.check(&call, Caller { arrived, timeout: arrival.timeout, hold_slots }).await
                } else {
                    load.count_shed();
                    self.limiter.check_overloaded(&call)
                };
                self.recorder.record(arrival.begun, &call, &result);
                match result {
                    Ok(ref mut answer) => (self.responder.reply(&call, answer), answer.hold.take()),
                    Err(error) => return Err(error.into()),
                }
            };
            if let Some(hold) = hold {
                let _places = load.held.take(&peer.held, places);
                drop(call);
                Box::pin(hold.wait_for_turn()).await;
            }
            Ok(reply)
        }
    }

    /// Frees the ticket of an answer that did not reach its caller.
    pub fn abandon(&self, ticket: &str) {
        self.limiter.abandon(ticket);
    }

    /// Counts a call that was turned away before [`Handler::answer`]. Evictions have a metric of their own.
    pub fn rejected(&self, rejection: Rejection) -> Rejection {
        if !matches!(rejection, Rejection::Evicted) {
            self.recorder.reject();
        }
        rejection
    }
}
