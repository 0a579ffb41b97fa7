//! Decides calls. gRPC, `/json` and the commands all come through [`Limiter::check`], which takes one [`Plan`] through
//! a list of stages. Each stage has a file of its own, and is skipped by a call that has no use for it.

mod adjustments;
mod answer;
mod background;
mod call_override;
mod caller;
mod counts;
mod fallback;
mod global;
mod holds;
mod inspect;
mod leases;
mod metrics;
mod naming;
mod notices;
mod options;
mod penalties;
mod plan;
mod quota;
mod refunds;
mod refusals;
mod remembered;
mod replicas;
mod resolve;
mod settle;
mod state_file;
mod tickets;
mod tolerance;
mod usage;
mod verdict;
mod write_behind;

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::time::{self, Instant};

pub use self::{
    adjustments::{AdjustError, Adjustment, Adjustments, Change, Id, Size, TIMED_BLOCK},
    answer::{Answer, Error, Hold, MAX_DESCRIPTORS, Reading, Status},
    caller::{Caller, timeout_for},
    global::Global,
    inspect::{CounterPage, CounterState, Ended, Filter, KeyReset, MAX_SCAN, PortableCounter, Target, explain},
    options::Options,
    quota::Backend,
    state_file::StateFile,
};
use self::{
    background::Background,
    leases::Leases,
    plan::{Plan, Role, Source},
    refunds::Refunds,
    remembered::Remembered,
    tickets::Tickets,
    write_behind::WriteBehind,
};
use crate::{
    call::Call,
    limit::Micros,
    store::{Deadline, Failure},
};

const SETTLE_WITHIN: Duration = Duration::from_secs(2);
const STOP_WITHIN: Duration = Duration::from_secs(1);

/// One runtime's limiter, with its own connections to Redis.
#[derive(Clone)]
pub struct Limiter {
    background: Arc<Background>,
    remembered: Remembered,
    leases: Leases,
    refunds: Refunds,
    tickets: Tickets,
    writes: WriteBehind,
}

impl Limiter {
    /// Connects in the background, on the current runtime.
    pub fn start(global: &Arc<Global>) -> Self {
        let background = Background::start(global);
        if global.is_remote() {
            tolerance::start_roll_calls(&background);
        }
        Self {
            remembered: Remembered::default(),
            leases: Leases::default(),
            refunds: Refunds::default(),
            tickets: Tickets::new(&background),
            writes: WriteBehind::new(&background),
            background,
        }
    }

    pub fn global(&self) -> &Arc<Global> {
        &self.background.global
    }

    /// Returns when the first attempt to reach the store has ended, or has taken too long to wait for.
    pub async fn settled(&self) {
        let _ = time::timeout(SETTLE_WITHIN, self.background.store.settled()).await;
    }

    /// Returns leases, and gives Redis a last moment to take the cost that waits for it.
    pub async fn stop(&self) {
        self.background.stop(STOP_WITHIN).await;
        if !self.writes.is_empty() {
            tracing::warn!("some usage is lost: Redis is out of reach");
        }
    }

    /// Decides a call within its timeout. Poll it to its end even if the caller has gone, or a refused call may keep
    /// a charge. Then wait for [`Hold::wait_for_turn`].
    pub fn check(&self, call: &Call, caller: Caller<'_>) -> impl Future<Output = Result<Answer, Error>> {
        self.decide(call, caller, false)
    }

    /// Decides a call that the server has no room for, as if Redis had failed for it: known refusals stand, failure
    /// policies answer for the rest, and usage is kept. It never waits, and the answer is never held.
    pub fn check_overloaded(&self, call: &Call) -> Result<Answer, Error> {
        let caller = Caller { timeout: Some(Duration::ZERO), ..Caller::default() };
        self.decide(call, caller, true).now_or_never().expect("a call that asks no Redis does not wait")
    }

    /// Frees what an [`Answer::ticket`] of this process holds, because the answer did not reach its caller.
    pub fn abandon(&self, ticket: &str) {
        self.tickets.abandon(ticket);
    }

    /// The rare stages are boxed, which keeps every call's future small.
    async fn decide(&self, call: &Call, caller: Caller<'_>, overloaded: bool) -> Result<Answer, Error> {
        let (background, global) = (&self.background, &**self.global());
        let rules = global.rules().ok_or(Error::NoRules)?;
        let mut deadline = caller.store_deadline();
        let asked = global.steady(deadline.began);
        let context = refunds::Context { domain: &call.domain, rules: &rules, now: asked, background };

        // Which counters, at what cost.
        let mut plan = Plan::default();
        plan.resolve(call, &rules, &global.options, global.keys())?;
        let blocked = adjustments::apply(&mut plan, call, &rules, global, &background.store)?;
        tickets::prepare(&mut plan, call)?;
        if plan.uses.closing {
            Box::pin(self.tickets.close(&mut plan, call, overloaded, &mut deadline)).await;
        } else if plan.uses.penalties {
            penalties::add_checks(&mut plan);
        }
        let may_wait =
            plan.uses.holds.then(|| holds::allow_wait(&mut plan, caller, deadline.began, global.options.max_hold));

        // What this replica can decide by itself.
        let is_decided = self.decide_from_memory(&mut plan, asked);

        // The rest is for the store, or for the fallback where that fails.
        if !is_decided {
            if overloaded && global.is_remote() {
                let pending = plan.checks.iter_mut().filter(|check| check.op.is_pending());
                pending.for_each(|check| check.op.result = Some(Err(Failure::overloaded())));
            } else if plan.uses.refunds || plan.uses.holds {
                Box::pin(self.ask_store_in_steps(&mut plan, context, deadline)).await;
            } else {
                background.store.run(&mut plan.checks, deadline).await;
            }
            self.take_in_results(&mut plan, asked);
        }

        // The verdict, and what follows from it.
        let verdict = plan.verdict();
        let corrections = settle::settle(&mut plan, verdict, &self.leases, &self.writes);
        if !corrections.is_empty() {
            Box::pin(corrections.make(&mut plan, &self.writes, deadline)).await;
        }
        if plan.uses.penalties && plan.checks.iter().any(|check| check.is_over()) {
            Box::pin(penalties::begin(&mut plan, background, deadline)).await;
        }
        if plan.uses.notices {
            Box::pin(background.start_claims(global.notices.due_in(&plan, call))).await;
        }
        if let Some(unspent) = self.refunds.unspent(&plan, verdict, context) {
            Box::pin(self.refunds.mark(unspent, plan.remembered, context, deadline)).await;
        }
        let ticket = match plan.uses.tickets {
            true => Box::pin(self.tickets.finish(&mut plan, verdict, deadline)).await,
            false => None,
        };
        if let Some(failure) = plan.error(verdict) {
            return Err(Error::Store(failure));
        }
        blocked.set_resets(&mut plan);
        let hold = may_wait.and_then(|may_wait| may_wait.hold(&plan, verdict));
        Ok(Answer { hold, ticket, ..plan.answer(verdict, rules) })
    }

    /// Fills in the checks that need no round trip, and returns whether the call then needs none.
    fn decide_from_memory(&self, plan: &mut Plan, asked: Micros) -> bool {
        let Some(refusals) = &self.global().refusals else { return false };
        self.remembered.recall(plan, refusals, asked, &self.background);
        if plan.uses.leases && !plan.remembered {
            self.leases.draw(plan, &self.background);
        }
        plan.remembered || plan.uses.tolerance && tolerance::admit(plan, &self.writes)
    }

    /// Refunds and leaky buckets may each need a round trip before the one that decides.
    async fn ask_store_in_steps(&self, plan: &mut Plan, context: refunds::Context<'_>, mut deadline: Deadline) {
        let store = &self.background.store;
        if plan.checks.iter().all(|check| check.role == Role::Refund) {
            // No request waits for this answer, and a refund that is cut off is lost.
            deadline.at = None;
        }
        if plan.uses.refunds {
            self.refunds.cancel_unspent(plan, context, deadline).await;
        }
        let on_trial = plan.uses.holds && !store.is_one_script(&plan.checks) && holds::put_turns_on_trial(plan);
        store.run(&mut plan.checks, deadline).await;
        if on_trial && holds::end_trials(plan) {
            store.run(&mut plan.checks, deadline).await;
        }
    }

    /// Learns from the store's results, and fills in for those that it did not give.
    fn take_in_results(&self, plan: &mut Plan, asked: Micros) {
        let global = self.global();
        let now = || global.steady(Instant::now());
        if plan.checks.iter().any(|check| check.op.failure().is_some()) {
            fallback::apply(plan, &self.writes, now());
        }
        if plan.uses.stated_costs {
            usage::read_marks(plan);
        }
        if let Some(refusals) = &global.refusals {
            remembered::learn(plan, refusals, asked, now);
            if plan.uses.counts {
                let read = plan.checks.iter().filter(|check| check.is_limit() && check.source == Source::Store);
                read.filter(|check| global.keeps_count_of(&check.op.counter.limit))
                    .for_each(|it| global.counts.see(&it.op));
            }
        }
    }
}
