//! Places and reservations, which a call holds until a later call hands in its ticket.
//!
//! The store has a holder with a random id for each thing that is held, and the ticket names them all. Removing a holder
//! succeeds once, so a ticket works once, and a release can be repeated until Redis has confirmed it.
//!
//! `opening` is the stages of a call that holds something, and `closing` those of a call that brings a ticket. `release`
//! frees what is held, also later. `held` is what a ticket says, and `seal` keeps that secret and unaltered.

mod closing;
mod held;
mod metrics;
mod opening;
mod release;
mod seal;

use std::sync::Arc;

use self::{metrics::METRICS, release::Releases};
pub use self::{metrics::count_timeouts, seal::Keys};
use super::{
    answer::{Error, MAX_HELD},
    background::Background,
    plan::{Plan, Purpose},
    verdict::Verdict,
};
use crate::{call::Call, store::Deadline};

/// One thread's part in tickets.
#[derive(Clone)]
pub struct Tickets(Releases);

/// Adapts a resolved call's checks, if it holds something or is a closing call.
pub fn prepare(plan: &mut Plan, call: &Call) -> Result<(), Error> {
    match call.tickets().count() {
        0 if plan.uses.tickets => opening::prepare(plan, call),
        0 => {}
        1..=MAX_HELD => closing::prepare(plan, call),
        _ => return Err(Error::TooMuchHeld),
    }
    let is_too_much =
        plan.uses.tickets && plan.checks.iter().filter_map(|it| it.op.counter.holder()).count() > MAX_HELD;
    if is_too_much { Err(Error::TooMuchHeld) } else { Ok(()) }
}

impl Tickets {
    pub fn new(background: &Arc<Background>) -> Self {
        std::sync::LazyLock::force(&METRICS);
        Self(Releases::new(background))
    }

    /// Frees the places of a closing call's tickets. Their reservations join its checks, to be given back in one step
    /// with the usage. For a call that the server has no room for, all that is done later.
    pub async fn close(&self, plan: &mut Plan, call: &Call, overloaded: bool, deadline: &mut Deadline) {
        if overloaded && self.0.background().global.is_remote() {
            return call.tickets().for_each(|(_, ticket)| self.0.open_later(ticket));
        }
        // No request waits for this answer, and usage that is cut off may be lost.
        deadline.at = None;
        closing::close(plan, call, &self.0).await;
    }

    /// After the verdict. Returns the ticket for what the call holds, and frees what it took but may not keep.
    pub async fn finish(&self, plan: &mut Plan, verdict: Verdict, deadline: Deadline) -> Option<String> {
        if plan.uses.closing {
            let given_back = plan.checks.iter().filter(|check| check.purpose == Purpose::GiveBack);
            given_back.for_each(|check| self.0.gave_back(&check.op));
            return None;
        }
        opening::finish(plan, verdict, &self.0, deadline).await
    }

    /// Frees what one of this replica's tickets holds, because its caller never got it.
    pub fn abandon(&self, ticket: &str) {
        let (releases, background) = (self.0.clone(), self.0.background());
        let Some(held) = background.global.ticket_keys.open_own(ticket.as_bytes()) else { return };
        METRICS.abandoned.inc();
        background.spawn(async move { releases.free(held::decode(&held)).await });
    }
}
