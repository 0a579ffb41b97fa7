//! From a descriptor to the adjustments of its counters.

use super::{found::Found, search};
use crate::{
    call::{Call, Descriptor},
    limit::{Algorithm, Keyword, Limit, Unit},
    limiter::{
        Limiter,
        adjustments::{AdjustError, Adjustment, Change, Id, Size, counter_name, timestamp},
        answer::Error,
    },
    rules::{Explanation, Rules},
    store::{Action, Op},
};

/// A descriptor's limits, or the one of them that has this name or, failing that, this unit.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub domain: &'a str,
    pub descriptor: &'a Descriptor,
    pub name: Option<&'a str>,
}

impl Limiter {
    /// An override of one limit, with no end or reason yet.
    pub async fn new_override(&self, target: Target<'_>, size: Size) -> Result<Adjustment, AdjustError> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let found = self.choose_one(&rules, target).await?;
        let (counter, limit) = (counter_name(&found.counter, self.global().keys()), label(&found.counter.limit));
        if found.counter.limit.rate == 0 && matches!(size, Size::Times(_)) {
            return Err(AdjustError::Invalid("the limit is 0, so give the number to set it to".into()));
        }
        Ok(self.new_adjustment(Change::Override { counter, limit, size }, target.domain, &found.shown_descriptor()))
    }

    /// A credit in the current window of one limit, with no reason yet.
    pub async fn new_credit(&self, target: Target<'_>, amount: u64) -> Result<Adjustment, AdjustError> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let found = self.choose_one(&rules, target).await?;
        // A window that is in use keeps its end, also where the descriptor lacks the date that it started from.
        let look = self.background.store.run_all(&[Op::new(found.counter.clone(), Action::LOOK)]).await.remove(0);
        let end = look.map_err(Error::Store)?.receipt;
        let (fades_from, until) = match found.counter.limit.algorithm {
            Algorithm::FixedWindow => (None, end),
            Algorithm::SlidingWindow => (Some(timestamp(end)), found.counter.bounds(end).end),
            other => {
                let advice = "set an override, or reset the counter";
                return Err(AdjustError::Invalid(format!("{} has no window to credit; {advice}", other.word())));
            }
        };
        let (counter, limit) = (counter_name(&found.counter, self.global().keys()), label(&found.counter.limit));
        let credit = Change::Credit { counter, limit, amount, fades_from };
        Ok(Adjustment {
            until: Some(timestamp(until)),
            ..self.new_adjustment(credit, target.domain, &found.shown_descriptor())
        })
    }

    /// The ids that the overrides of some limits have, if they exist.
    pub async fn override_ids(&self, target: Target<'_>) -> Result<Vec<Id>, AdjustError> {
        let rules = self.global().rules().ok_or(Error::NoRules)?;
        let id = |found: &Found<'_>| Id::of_override(&counter_name(&found.counter, self.global().keys()));
        Ok(self.choose(&rules, target).await?.iter().map(id).collect())
    }

    /// Adds a note for each adjustment that the call would meet.
    pub fn explain_adjustments(&self, call: &Call, rules: &Rules, explanation: &mut Explanation) -> Result<(), Error> {
        let descriptors = call.descriptors.iter().map(|it| search::unmasked_by_rules(it, rules)).collect();
        let (call, finder) = (Call { descriptors, ..call.clone() }, self.finder(rules));
        let descriptors = call.descriptors.iter().zip(finder.of_call(&call)?);
        for (explained, (descriptor, counters)) in explanation.descriptors.iter_mut().zip(descriptors) {
            let blocks = self.blocks_of(&call.domain, descriptor);
            explained.notes.extend(blocks.iter().map(|it| format!("{} is {}", it.shown_descriptor(), describe(it))));
            for (view, mut found) in explained.counters.iter_mut().zip(counters) {
                let (adjustments, rule) = (self.adjustments_of(&found.counter), found.counter.limit.rate);
                explained.notes.extend(adjustments.iter().map(|it| format!("{}; the rule says {rule}", describe(it))));
                self.apply_adjustments(&mut found);
                view.limit = (&found.counter.limit).into();
            }
        }
        Ok(())
    }

    /// Gives a counter the limit that a call would meet.
    pub(super) fn apply_adjustments(&self, found: &mut Found<'_>) {
        let global = self.global();
        if found.limit_is_known {
            global.adjustments.adjust(&mut found.counter, global.keys(), || self.background.store.now());
        }
    }

    async fn choose<'r>(&'r self, rules: &'r Rules, target: Target<'_>) -> Result<Vec<Found<'r>>, AdjustError> {
        let all = self.find(rules, &target.domain.to_owned().into(), target.descriptor).await?;
        if all.is_empty() {
            let cause = match search::has_stand_in(target.descriptor) {
                true => "no counter in use has this hash; give the value itself, or an id from `override list`",
                false => "no limit applies to this descriptor; `sluicegate explain` says why",
            };
            return Err(AdjustError::Invalid(cause.into()));
        }
        let Some(name) = target.name else { return Ok(all) };
        let named = |has_name: &dyn Fn(&Limit) -> bool| {
            Some(all.iter().filter(|it| has_name(&it.counter.limit)).cloned().collect::<Vec<_>>())
                .filter(|chosen| !chosen.is_empty())
        };
        named(&|limit| label(limit) == name)
            .or_else(|| named(&|limit| limit.unit().is_some_and(|unit| Unit::from_word(name) == Some(unit))))
            .ok_or_else(|| AdjustError::Invalid(format!("no limit is named {name:?}; there are {}", labels(&all))))
    }

    async fn choose_one<'r>(&'r self, rules: &'r Rules, target: Target<'_>) -> Result<Found<'r>, AdjustError> {
        match <[_; 1]>::try_from(self.choose(rules, target).await?) {
            Ok([found]) => Ok(found),
            Err(all) => Err(AdjustError::Invalid(format!("name one of the limits that apply: {}", labels(&all)))),
        }
    }
}

fn label(limit: &Limit) -> String {
    match (&limit.name, limit.unit()) {
        (Some(name), _) => name.to_string(),
        (None, Some(_)) => limit.window.to_string(),
        (None, None) => limit.algorithm.word().into(),
    }
}

fn labels(counters: &[Found<'_>]) -> String {
    counters.iter().map(|found| format!("{:?}", label(&found.counter.limit))).collect::<Vec<_>>().join(", ")
}

fn describe(Adjustment { change, until, reason, .. }: &Adjustment) -> String {
    let until = until.map_or("for ever".into(), |until| format!("until {until:.0}"));
    if reason.is_empty() { format!("{change} {until}") } else { format!("{change} {until} ({reason})") }
}
