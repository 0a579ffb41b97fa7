//! Decides calls. gRPC, `/json` and the commands all come through [`Limiter::check`].

mod answer;
mod inspect;
mod leases;
mod metrics;
mod options;
mod owed;
mod plan;
mod refusals;
mod verdict;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use tokio::{
    sync::Semaphore,
    time::{self, Instant},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    answer::{Answer, Error, Hold, MAX_DESCRIPTORS, Reading, Status},
    inspect::{CounterPage, CounterState, PlannedCounter, planned_counters},
    options::Options,
};
use self::{
    leases::Leases,
    metrics::METRICS,
    owed::Owed,
    plan::{Plan, Source},
    refusals::Refusals,
};
use crate::{
    call::Call,
    limit::{FailurePolicy, Limit, MAX_EXACT, Micros},
    rules,
    store::{self, Action, Counter, Deadline, Op, Slot, Store},
};

const SETTLE_WITHIN: Duration = Duration::from_secs(2);
const STOP_WITHIN: Duration = Duration::from_secs(1);
/// Our answer must reach the caller before its timeout, so a fifth of that is held back, up to this.
const MAX_MARGIN: Duration = Duration::from_millis(50);

/// What all of a process's limiters share.
pub struct Global {
    options: Options,
    rules: Arc<rules::Current>,
    store: Arc<store::Global>,
    /// Absent if switched off, or if the store is as quick as this memory.
    refusals: Option<Refusals>,
}

impl Global {
    pub fn new(mut options: Options, store: store::Config, rules: Arc<rules::Current>) -> Arc<Self> {
        LazyLock::force(&METRICS);
        let store = Arc::new(store::Global::new(store));
        options.share_reference_counters &= store.is_remote();
        let refusals = (options.remember_refusals && store.is_remote()).then(Refusals::default);
        Arc::new(Self { options, rules, store, refusals })
    }

    pub fn health(&self) -> store::Health {
        self.store.health()
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn rules(&self) -> Option<Arc<rules::Rules>> {
        self.rules.load_full()
    }

    pub fn keys(&self) -> &store::KeySpace {
        &self.store.keys
    }

    /// Whether counters are in Redis, and so the same for every replica.
    pub fn is_remote(&self) -> bool {
        self.store.is_remote()
    }
}

/// How long a caller can wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller<'a> {
    /// When its call arrived, if not just now.
    pub arrived: Option<Instant>,
    /// Its `grpc-timeout`.
    pub timeout: Option<Duration>,
    /// Bounds the calls that leaky buckets hold on its connection. Without a free slot, a call cannot wait.
    pub hold_slots: Option<&'a Arc<Semaphore>>,
}

/// The shortest timeout with which a caller can wait this long for its turn.
pub fn timeout_for(wait: Duration) -> Duration {
    wait + (wait / 4).min(MAX_MARGIN)
}

/// One runtime's limiter, with its own connections to Redis.
#[derive(Clone)]
pub struct Limiter(Arc<Inner>);

struct Inner {
    global: Arc<Global>,
    store: Store,
    leases: Leases,
    owed: Owed,
    /// Writes that no caller waits for.
    chores: TaskTracker,
    stopping: CancellationToken,
}

impl Limiter {
    /// Connects in the background, on the current runtime.
    pub fn start(global: &Arc<Global>) -> Self {
        Self(Arc::new(Inner {
            global: global.clone(),
            store: Store::start(&global.store),
            leases: Leases::default(),
            owed: Owed::default(),
            chores: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }))
    }

    pub fn global(&self) -> &Arc<Global> {
        &self.0.global
    }

    /// Returns when the first attempt to reach the store has ended, or has taken too long to wait for.
    pub async fn settled(&self) {
        let _ = time::timeout(SETTLE_WITHIN, self.0.store.settled()).await;
    }

    /// Returns leases, and gives Redis a last moment to take the usage that is still owed.
    pub async fn stop(&self) {
        self.0.stopping.cancel();
        self.0.chores.close();
        let _ = time::timeout(STOP_WITHIN, self.0.chores.wait()).await;
        if !self.0.owed.is_settled() {
            tracing::warn!("some reported usage is lost: Redis is out of reach");
        }
    }

    /// Decides a call within its timeout. Poll it to its end even if the caller has gone, or a refused call may keep
    /// a charge. Then wait for [`Hold::wait_for_turn`].
    pub async fn check(&self, call: &Call, caller: Caller<'_>) -> Result<Answer, Error> {
        let Inner { global, store, leases, .. } = &*self.0;
        let rules = global.rules().ok_or(Error::NoRules)?;
        let mut plan = Plan::default();
        plan.resolve(call, &rules, &global.options, global.keys())?;

        let allowed = caller.timeout.map(|timeout| timeout - (timeout / 5).min(MAX_MARGIN));
        let mut hold_slot = None;
        let mut patience = allowed.unwrap_or(Duration::MAX).min(global.options.max_hold);
        if plan.may_queue {
            if let Some(slots) = caller.hold_slots {
                hold_slot = slots.clone().try_acquire_owned().ok();
                patience = if hold_slot.is_some() { patience } else { Duration::ZERO };
            }
            plan.set_patience(patience.as_micros().min(MAX_EXACT.into()) as Micros);
        }

        let began = caller.arrived.unwrap_or_else(Instant::now);
        let refusals = global.refusals.as_ref().map(|refusals| (refusals, global.store.clock.steady(began)));
        if let Some((refusals, now)) = refusals
            && refusals.recall(&mut plan, now)
        {
            METRICS.remembered.inc();
            let verdict = plan.verdict();
            return Ok(Answer { remembered: true, ..plan.answer(verdict, rules) });
        }

        let deadline = Deadline { began, at: allowed.and_then(|allowed| began.checked_add(allowed)) };
        if plan.may_lease && global.is_remote() {
            leases.draw(&mut plan, Instant::now(), &self.0);
        }
        let on_trial = plan.may_queue && !store.is_one_script(&plan.ops) && plan.put_turns_on_trial();
        store.run(&plan.ops, &mut plan.slots, deadline).await;
        if on_trial && plan.end_trials() {
            store.run(&plan.ops, &mut plan.slots, deadline).await;
        }
        if let Some((refusals, asked)) = refusals {
            refusals.learn(&plan, asked, || global.store.clock.steady(Instant::now()));
        }
        if plan.slots.iter().any(|slot| matches!(slot, Slot::Failed(_))) {
            self.0.apply_failure_policies(&mut plan);
        }

        let verdict = plan.verdict();
        let undos = plan.undos(verdict);
        if !undos.is_empty() {
            Box::pin(self.0.undo(&mut plan, undos, deadline)).await;
        }
        if let Some(failure) = plan.error(verdict) {
            return Err(Error::Store(failure));
        }
        let hold = plan.wait_for_turn(verdict).map(|wait| {
            let wait = wait.min(patience);
            let turn = Instant::now() + wait;
            Hold { wait, until: deadline.at.map_or(turn, |at| at.min(turn)), _slot: hold_slot }
        });
        Ok(Answer { hold, ..plan.answer(verdict, rules) })
    }
}

impl Inner {
    /// Keeps reported usage for later, and decides in memory the counters whose policy is `local`. The other policies
    /// take effect in the verdict.
    fn apply_failure_policies(self: &Arc<Self>, plan: &mut Plan) {
        plan.degraded = true;
        for ((op, slot), check) in plan.ops.iter_mut().zip(&mut plan.slots).zip(&mut plan.checks) {
            let Slot::Failed(failure) = slot else { continue };
            if check.reports_usage {
                self.owed.add(op, failure, self);
            }
            METRICS.count_policy(check.on_failure);
            if check.on_failure == FailurePolicy::Local {
                op.counter = self.local_share(&op.counter);
                (*slot, check.source) = (Slot::Pending, Source::Local);
            }
        }
        self.store.run_locally(&plan.ops, &mut plan.slots);
    }

    fn local_share(&self, counter: &Counter) -> Counter {
        let share = |amount: u64| amount.div_ceil(self.global.options.expected_replicas);
        let Limit { rate, burst, .. } = counter.limit;
        Counter {
            limit: Limit { rate: share(rate), burst: burst.map(share), ..counter.limit.clone() },
            ..counter.with_short_key()
        }
    }

    /// Gives back the charges of these ops. Those in Redis are waited for until the deadline, and go on after it.
    async fn undo(self: &Arc<Self>, plan: &mut Plan, indexes: Vec<usize>, deadline: Deadline) {
        let (mut remote, mut remote_ops) = (Vec::new(), Vec::new());
        for i in indexes {
            let (Action::Take(take), Slot::Done(outcome)) = (plan.ops[i].action, &mut plan.slots[i]) else { continue };
            outcome.charged = false;
            let action = Action::Undo { cost: take.cost, receipt: outcome.receipt };
            let op = Op::new(plan.ops[i].counter.clone(), action);
            match plan.checks[i].source {
                Source::Lease(block) => self.leases.put_back(&op.counter, block, take.cost),
                Source::Local => {
                    let mut slot = [Slot::Pending];
                    self.store.run_locally(&[op], &mut slot);
                    plan.correct(i, slot[0].outcome());
                }
                Source::Store => {
                    remote.push(i);
                    remote_ops.push(op);
                }
            }
        }
        if remote.is_empty() {
            return;
        }
        let this = self.clone();
        let undone = self.chores.spawn(async move { this.give_back(&remote_ops).await });
        let results = match self.store.end_of(deadline) {
            Some(at) => time::timeout_at(at, undone).await.ok(),
            None => Some(undone.await),
        };
        for (i, result) in remote.into_iter().zip(results.into_iter().flatten().flatten()) {
            plan.correct(i, result.as_ref().ok());
        }
    }

    /// Runs refunds or undos, after which their counters may admit calls that were remembered as refused.
    async fn give_back(&self, ops: &[Op]) -> Vec<Result<store::Outcome, store::Failure>> {
        let results = self.store.run_all(ops).await;
        if let Some(refusals) = &self.global.refusals {
            let now = self.global.store.clock.steady(Instant::now());
            ops.iter().for_each(|op| refusals.forget(&op.counter.key, now));
        }
        results
    }
}
