//! The stages around the store that use [`Refusals`]: refusing a call from memory, and learning from the store's answer.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::{self, Instant};

use super::{
    background::Background,
    fallback,
    metrics::METRICS,
    penalties,
    plan::{Check, Cost, Missed, Plan, Source},
    refusals::{Recalled, Refusals},
};
use crate::{
    limit::{FailurePolicy, Micros},
    store::{Keep, Op},
};

/// Refusals that are in use are looked up again together, this long after the first of them asked.
const GATHER: Duration = Duration::from_millis(50);
/// The most that is learnt from one call, since each of these keys is compared with all the others.
const MAX_CHECKS: usize = 128;

/// One thread's list of the refusals to look up again.
#[derive(Clone, Default)]
pub struct Remembered(Arc<Mutex<Vec<Op>>>);

impl Remembered {
    /// Refuses the call from memory, if one of its limits is known to refuse it and it would then spend nothing.
    pub fn recall(&self, plan: &mut Plan, refusals: &Refusals, now: Micros, background: &Arc<Background>) {
        let mut refused = SmallVec::<[_; 2]>::new();
        let mut may_answer = background.global.options.remember_refusals;
        let mut is_price = !plan.uses.stated_costs;
        for (i, check) in plan.checks.iter_mut().enumerate().filter(|(_, check)| check.is_limit()) {
            let Some(take) = check.take() else {
                may_answer = false;
                continue;
            };
            may_answer &= take.keep != Keep::Always || take.cost == 0;
            let recalled = match check.op.counter.limit.rate {
                0 => Recalled::Refused {
                    outcome: fallback::refuse_all(&check.op, &background.store),
                    was_price: true,
                    refresh: None,
                },
                _ => refusals.recall(&check.op, take, now, check.on_failure != FailurePolicy::Allow),
            };
            check.was_spent = !matches!(recalled, Recalled::Nothing);
            if let Recalled::Refused { outcome, was_price, refresh } = recalled {
                if let Some(action) = refresh {
                    self.refresh_soon(Op::new(check.op.counter.clone(), action), background);
                }
                if take.veto {
                    is_price |= was_price;
                    refused.push((i, outcome));
                }
            }
        }
        // A limit with a penalty must reach the store to begin one. While that runs, its own check refuses from here.
        let is_refused = refused.iter().any(|&(i, _)| penalties::counter_of(&plan.checks[i].op.counter).is_none());
        if may_answer && is_price && is_refused {
            METRICS.remembered.inc();
            plan.remembered = true;
            for check in &mut plan.checks {
                (check.source, check.missed) = (Source::Memory, Some(Missed::Unsent));
            }
            refused.into_iter().for_each(|(i, outcome)| plan.checks[i].op.result = Some(Ok(outcome)));
        }
    }

    fn refresh_soon(&self, op: Op, background: &Arc<Background>) {
        let mut listed = self.0.lock();
        listed.push(op);
        if listed.len() == 1 {
            background.spawn(self.clone().refresh(background.clone()));
        }
    }

    async fn refresh(self, background: Arc<Background>) {
        time::sleep(GATHER).await;
        let (ops, global) = (std::mem::take(&mut *self.0.lock()), &background.global);
        let now = global.steady(Instant::now());
        global.refusals.iter().for_each(|refusals| ops.iter().for_each(|op| refusals.refreshing(op, now)));
        background.run(ops).await;
    }
}

/// Notes what the store said of a call that was asked at `asked`.
pub fn learn(plan: &Plan, refusals: &Refusals, asked: Micros, now: impl Fn() -> Micros) {
    let is_news = |check: &&Check| {
        let is_spent = check.op.outcome().is_some_and(|outcome| !outcome.fits || outcome.spent_for > 0);
        check.is_limit() && check.source == Source::Store && (is_spent || check.was_spent || check.take().is_none())
    };
    for (i, check) in plan.checks.iter().enumerate().filter(|(_, check)| is_news(check)).take(MAX_CHECKS) {
        // A counter that is in the call twice may have refused the second time because of the first.
        let is_first = || plan.checks[..i].iter().all(|other| other.op.counter.key != check.op.counter.key);
        if !check.is_over() || is_first() {
            refusals.learn(&check.op, asked, now());
        }
        if plan.uses.stated_costs && check.op.outcome().is_some() {
            refusals.learn_cost(&check.op, plan.checks.iter().all(|check| check.cost == Cost::Price), now());
        }
    }
}
