//! Keeps a refund from giving back what a refused call never spent.
//!
//! Envoy sends a refund at the stream's end also for a request that was refused. So on a rule that has had refunds
//! lately, on any replica, a refusal leaves marks for its cost on each counter, and the next refund takes those first.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{
    background::Background,
    plan::{Check, Missed, Plan, Source},
    verdict::Verdict,
};
use crate::{
    limit::{Micros, SECOND, Unit, Window},
    rules::{Rule, Rules},
    store::{self, Action, Counter, Deadline, Failure, KeySpace, Op, Part, Stem, Store, Take},
};

/// How long a thread goes by the store's word that a rule has had no refunds, and that it has.
const ASK_AGAIN: (Micros, Micros) = (SECOND, 60 * SECOND);

/// What one thread knows of each rule's refunds.
#[derive(Clone, Default)]
pub struct Refunds(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The rules that the ids are of.
    rules: Weak<Rules>,
    /// An override that matches no rule has no id.
    by_rule: HashMap<Option<usize>, Known>,
}

#[derive(Clone, Copy, Default)]
struct Known {
    has_refunds: bool,
    until: Micros,
    /// Until then the store need not be told of this thread's refunds again.
    announced_until: Micros,
}

/// The call that a stage is about.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub domain: &'a [u8],
    pub rules: &'a Arc<Rules>,
    pub now: Micros,
    pub background: &'a Arc<Background>,
}

/// Costs that a call did not spend: for each, its rule, the op that asks about that rule unless it is known to have
/// refunds, and the op that leaves the marks.
pub struct Unspent(Vec<(Option<usize>, Option<Op>, Op)>);

impl Refunds {
    fn known<T>(&self, rules: &Arc<Rules>, rule: Option<usize>, work: impl FnOnce(&mut Known) -> T) -> T {
        let mut state = self.0.lock();
        if state.rules.as_ptr() != Arc::as_ptr(rules) {
            *state = State { rules: Arc::downgrade(rules), by_rule: HashMap::default() };
        }
        work(state.by_rule.entry(rule).or_default())
    }

    /// Takes off each refund of a call what was lately refused on its counter.
    pub async fn cancel_unspent(&self, plan: &mut Plan, context: Context<'_>, deadline: Deadline) {
        let refunded = |check: &Check| match check.op.action {
            Action::Refund(cost @ 1..) if check.is_limit() => Some(cost),
            _ => None,
        };
        let (mut ops, mut announcements) = (Vec::new(), Vec::new());
        for (check, cost) in plan.checks.iter().filter_map(|check| Some((check, refunded(check)?))) {
            ops.push(Op::new(refusal_marks(&check.op.counter), Action::Refund(cost)));
            let (rule, until) = (plan.statuses[check.descriptor].rule, context.now + ASK_AGAIN.1);
            let is_due = self.known(context.rules, rule, |known| {
                let is_due = known.announced_until <= context.now;
                let announced_until = if is_due { until } else { known.announced_until };
                *known = Known { has_refunds: true, until, announced_until };
                is_due
            });
            announcements.extend(is_due.then(|| Op::new(context.refund_marks(rule), Action::Take(Take::new(1)))));
        }
        ops.append(&mut announcements);
        context.background.store.run(&mut ops, deadline).await;
        let failures = in_memory_where_failed(&mut ops, &context.background.store);
        let refunds = plan.checks.iter_mut().filter_map(|check| Some((refunded(check)?, check)));
        for (((cost, check), marks), failure) in refunds.zip(&ops).zip(failures) {
            let unspent = marks.outcome().map_or(0, |outcome| outcome.left.unsigned_abs());
            check.op.action = Action::Refund(cost.saturating_sub(unspent));
            // Redis's own marks are not known, so Redis must not get the refund.
            check.op.result = failure.map(|failure| Err(Failure { maybe_charged: false, ..failure }));
        }
    }

    /// The costs of a call that were refused, on rules that may have refunds.
    pub fn unspent(&self, plan: &Plan, verdict: Verdict, context: Context<'_>) -> Option<Unspent> {
        let mut unspent = Vec::new();
        for checks in plan.descriptors().filter(|it| verdict == Verdict::Refuse || it.iter().any(Check::is_over)) {
            let rule = plan.statuses[checks[0].descriptor].rule;
            let (is_known, has_refunds) = self.known(context.rules, rule, |known| {
                let is_known = context.now < known.until;
                // A flood asks once, and not once for each call until the answer comes.
                known.until = if is_known { known.until } else { context.now + ASK_AGAIN.0 };
                (is_known, known.has_refunds)
            });
            if is_known && !has_refunds {
                continue;
            }
            // Redis may have a charge that got no reply, unless the counter is known to be spent.
            let may_be_charged = |it: &Check| it.missed == Some(Missed::Uncertain) && it.source == Source::Store;
            for check in checks.iter().filter(|it| it.is_limit() && !it.is_charged() && !may_be_charged(it)) {
                let Some(Take { cost: cost @ 1.., .. }) = check.take() else { continue };
                let ask = (!is_known).then(|| Op::new(context.refund_marks(rule), Action::LOOK));
                unspent.push((rule, ask, Op::new(refusal_marks(&check.op.counter), Action::Take(Take::new(cost)))));
            }
        }
        (!unspent.is_empty()).then_some(Unspent(unspent))
    }

    /// Leaves the marks. The call waits for that, or its refund could come first, but a call that was refused from
    /// memory waits only on a rule that is known to have refunds.
    pub async fn mark(&self, Unspent(unspent): Unspent, remembered: bool, context: Context<'_>, deadline: Deadline) {
        let wait = Some(deadline).filter(|_| !remembered || unspent.iter().any(|(_, ask, _)| ask.is_none()));
        let (this, rules, now, background) =
            (self.clone(), context.rules.clone(), context.now, context.background.clone());
        let work = async move {
            let asks = unspent.iter().filter_map(|(_, ask, _)| ask.clone()).collect();
            let mut answers = background.run(asks).await.into_iter();
            let marks = unspent.into_iter().filter(|(rule, ask, _)| {
                let Some(answer) = ask.as_ref().and_then(|_| answers.next()) else { return true };
                this.known(&rules, *rule, |known| {
                    if let Some(outcome) = answer.outcome().filter(|_| known.announced_until <= now) {
                        known.has_refunds = outcome.left > 0;
                        known.until = now + if known.has_refunds { ASK_AGAIN.1 } else { ASK_AGAIN.0 };
                    }
                    known.has_refunds
                })
            });
            let marks = marks.map(|(.., marks)| marks).collect();
            in_memory_where_failed(&mut background.run(marks).await, &background.store);
        };
        context.background.finish(work, wait).await;
    }
}

/// Marks that Redis did not take are kept in this replica, for the policy `local`. Returns each op's failure.
fn in_memory_where_failed(ops: &mut [Op], store: &Store) -> Vec<Option<Failure>> {
    let failures = ops.iter_mut().map(|op| op.result.take_if(|result| result.is_err())?.err()).collect();
    store.run_locally(ops);
    failures
}

impl Context<'_> {
    fn refund_marks(&self, rule: Option<usize>) -> Counter {
        refund_marks(self.background.global.keys(), self.domain, rule.map(|id| &self.rules.all()[id]))
    }
}

/// Says for an hour that a rule has had a refund.
fn refund_marks(keys: &KeySpace, domain: &[u8], rule: Option<&Rule>) -> Counter {
    let mut stem = Stem::default();
    stem.restart(domain);
    stem.push(b"rule", Part::Hashed(&store::hashed(rule.map(Rule::path_text).unwrap_or_default().as_bytes())[1..]));
    Counter::marks(keys.named_key(&stem, "refunds"), Unit::Hour.into())
}

/// The cost that a counter has refused in the last two seconds.
fn refusal_marks(counter: &Counter) -> Counter {
    counter.with_marks("refused", Window::new(Unit::Second, 2, None))
}
