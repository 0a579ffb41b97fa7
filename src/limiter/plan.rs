//! From a call and the rules to the counters that it touches, and at what cost.

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{Error, MAX_DESCRIPTORS, Options, Status, verdict::Verdict};
use crate::{
    call::{Call, Descriptor, Override},
    limit::{Algorithm, Charge, FailurePolicy, Limit, Micros, Unit, Window},
    rules::{Counted, Match, Rules},
    store::{Action, Counter, Keep, KeySpace, Op, Part, Slot, Stem, Take},
};

/// A call on its way to an answer. `ops`, `slots` and `checks` run in parallel, in the order of the descriptors.
#[derive(Default)]
pub struct Plan {
    pub statuses: SmallVec<[Status; 1]>,
    pub ops: SmallVec<[Op; 1]>,
    pub slots: SmallVec<[Slot; 1]>,
    pub checks: SmallVec<[Check; 1]>,
    /// How many descriptors must be over for the quota group to refuse, counting those that never can be.
    pub quota_size: usize,
    pub known_domain: bool,
    pub may_queue: bool,
    pub may_lease: bool,
    /// `SHADOW_MODE` is on.
    pub all_shadow: bool,
    /// The store failed for some op.
    pub degraded: bool,
}

/// What an op means for its call.
#[derive(Clone, Copy, Debug)]
pub struct Check {
    pub descriptor: usize,
    pub role: Role,
    pub on_failure: FailurePolicy,
    /// The cost is the descriptor's own, and counts even if the call is refused.
    pub reports_usage: bool,
    pub source: Source,
}

/// What follows when a descriptor is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    /// The call is refused only if all such descriptors are over.
    Quota,
    Shadow,
    /// It is never over.
    Refund,
}

/// Who decided an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Store,
    /// The embedded store, in Redis's place.
    Local,
    /// The leased block with this number.
    Lease(u64),
}

impl Plan {
    pub fn resolve(&mut self, call: &Call, rules: &Rules, options: &Options, keys: &KeySpace) -> Result<(), Error> {
        match call.descriptors.len() {
            _ if call.domain.is_empty() => return Err(Error::EmptyDomain),
            0 => return Err(Error::NoDescriptors),
            count if count > MAX_DESCRIPTORS => return Err(Error::TooManyDescriptors(count)),
            count => self.statuses.resize_with(count, Status::default),
        }
        self.all_shadow = options.shadow_mode;
        let Some(domain) = rules.domain(&call.domain) else { return Ok(()) };
        self.known_domain = true;

        let mut matches = SmallVec::<[_; 4]>::new();
        matches.extend(call.descriptors.iter().map(|descriptor| domain.find(&descriptor.entries)));
        let exempt = matches.iter().flatten().any(|found| found.rule.exempt);
        let in_force = call.descriptors.iter().zip(&matches).filter(|(descriptor, _)| descriptor.limit.is_none());
        let replaced = in_force.filter_map(|(_, found)| found.as_ref()).flat_map(|found| &found.rule.replaces);
        let replaced: Option<HashSet<_>> = replaced.clone().next().map(|_| replaced.collect());
        let is_replaced =
            |limit: &Limit| replaced.as_ref().zip(limit.name.as_ref()).is_some_and(|(all, name)| all.contains(name));

        let mut stem = Stem::default();
        for (index, (descriptor, found)) in call.descriptors.iter().zip(&matches).enumerate() {
            let found = found.as_ref();
            let overriding = descriptor.limit.map(|limit| overriding_limit(limit, found));
            let rule = found.map(|found| found.rule).filter(|_| overriding.is_none());
            let limits = rule.map_or(overriding.as_slice(), |rule| &rule.limits[..]);
            let cost = descriptor.hits_addend.unwrap_or(call.hits_addend.max(1).into());

            let status = &mut self.statuses[index];
            status.rule = found.map(|found| found.rule.id);
            status.overridden = overriding.is_some();
            status.cost = if descriptor.refund { 0 } else { cost };
            status.unlimited = rule.is_some_and(|rule| rule.unlimited || rule.exempt) || exempt && !limits.is_empty();
            if status.unlimited {
                continue;
            }

            let all_limits = limits;
            let mut limits = limits.iter().enumerate().filter(|(_, limit)| !is_replaced(limit)).peekable();
            let in_quota = options.quota_mode || (rule.is_some_and(|rule| rule.quota_mode) && limits.peek().is_some());
            self.quota_size += usize::from(in_quota);
            status.quota = in_quota;
            if limits.peek().is_none() {
                status.replaced = rule.is_some();
                continue;
            }
            let role = match () {
                () if descriptor.refund => Role::Refund,
                () if rule.is_some_and(|rule| rule.shadow_mode) => Role::Shadow,
                () if in_quota => Role::Quota,
                () => Role::Ordinary,
            };

            let identity = Identity { domain: &call.domain, descriptor, found };
            identity.write(&mut stem);
            // The reference's key does not tell a rule's limits apart, so it can stand for only one of them.
            let sharing = |limit| options.share_reference_counters && identity.fits_reference(limit);
            let shared = all_limits.iter().position(sharing);
            for (position, limit) in limits {
                let shared = shared == Some(position);
                let key = if shared { identity.reference_key(keys) } else { keys.key(&stem, limit) };
                let keep = keep(limit, descriptor, call, options);
                let action = match role {
                    Role::Refund => Action::Refund(cost),
                    _ => Action::Take(Take { keep, veto: role == Role::Ordinary, ..Take::new(cost) }),
                };
                let on_failure = match role == Role::Shadow || options.shadow_mode {
                    true => FailurePolicy::Allow,
                    false => limit.on_store_failure.unwrap_or(options.store_failure),
                };
                let reports_usage = descriptor.hits_addend > Some(0) && keep != Keep::Never && !descriptor.refund;
                self.may_queue |= limit.algorithm == Algorithm::LeakyBucket;
                self.may_lease |= limit.lease;
                self.ops.push(Op::new(
                    Counter {
                        key,
                        limit: limit.clone(),
                        format: if shared { crate::store::Format::Reference } else { crate::store::Format::Native },
                    },
                    action,
                ));
                self.slots.push(Slot::Pending);
                self.checks.push(Check { descriptor: index, role, on_failure, reports_usage, source: Source::Store });
            }
        }

        // A quota group of one refuses as an ordinary descriptor does, and so the script can decide it.
        if self.quota_size == 1 {
            for (op, check) in self.ops.iter_mut().zip(&self.checks) {
                if let (Action::Take(take), Role::Quota) = (&mut op.action, check.role) {
                    take.veto = true;
                }
            }
        }
        Ok(())
    }

    /// A turn in a leaky bucket cannot be given back once another is taken after it. So where charges may have to be
    /// undone, turns are only tried at first, or a flood of refused calls would fill the bucket. Returns whether any are.
    pub fn put_turns_on_trial(&mut self) -> bool {
        let mut uses = HashMap::<_, usize>::default();
        self.ops.iter().for_each(|op| *uses.entry(op.counter.key.clone()).or_default() += 1);
        let mut any = false;
        for Op { counter, action, .. } in &mut self.ops {
            // A trial would hide its cost from the same counter's later ops.
            if let Action::Take(take @ Take { keep: Keep::Never, cost: 1.., .. }) = action
                && counter.limit.algorithm == Algorithm::LeakyBucket
                && uses[&counter.key] == 1
            {
                (take.trial, any) = (true, true);
            }
        }
        any
    }

    /// Unless the call is refused, makes the turns that fitted pending again, to be taken. Returns whether any are.
    pub fn end_trials(&mut self) -> bool {
        let passes = self.verdict() == Verdict::Pass;
        for (op, slot) in self.ops.iter_mut().zip(&mut self.slots) {
            if let Action::Take(take) = &mut op.action
                && std::mem::take(&mut take.trial)
                && passes
                && slot.outcome().is_some_and(|outcome| outcome.fits)
            {
                *slot = Slot::Pending;
            }
        }
        self.slots.iter().any(Slot::is_pending)
    }

    pub fn set_patience(&mut self, patience: Micros) {
        for op in self.ops.iter_mut().filter(|op| op.counter.limit.algorithm == Algorithm::LeakyBucket) {
            if let Action::Take(take) = &mut op.action {
                take.patience = patience;
            }
        }
    }
}

fn overriding_limit(Override { rate, unit, multiplier }: Override, found: Option<&Match<'_>>) -> Limit {
    let first = found.and_then(|found| found.rule.limits.first());
    let zone = first.and_then(|first| first.window.zone().cloned());
    Limit {
        algorithm: first.map(|first| first.algorithm).unwrap_or_default(),
        charge: first.and_then(|first| first.charge),
        on_store_failure: first.and_then(|first| first.on_store_failure),
        ..Limit::new(rate.into(), Window::new(unit, multiplier, zone))
    }
}

/// Envoy reports usage, such as LLM tokens, after the response and in a call that looks like any other. Such costs
/// must count even when they do not fit, which is why a stated cost is kept by default.
fn keep(limit: &Limit, descriptor: &Descriptor, call: &Call, options: &Options) -> Keep {
    let stop_when_over = options.stop_increment_when_over;
    let always_by_default = descriptor.hits_addend.is_some()
        || limit.algorithm == Algorithm::FixedWindow && (call.hits_addend > 1 || stop_when_over == Some(false));
    match limit.charge {
        Some(Charge::Always) => Keep::Always,
        None if always_by_default && stop_when_over == Some(true) => Keep::IfOver,
        None if always_by_default => Keep::Always,
        Some(Charge::IfAllowed) | None => Keep::Never,
    }
}

/// What a descriptor's counters are named after.
struct Identity<'a, 'r> {
    domain: &'a [u8],
    descriptor: &'a Descriptor,
    found: Option<&'a Match<'r>>,
}

impl<'r> Identity<'_, 'r> {
    /// As in the reference, an override is counted for each value even where its rule shares a threshold.
    fn counted(&self, entry: usize) -> Counted<'r> {
        match self.found.map(|found| found.counted[entry]) {
            Some(Counted::Pattern(_)) if self.descriptor.limit.is_some() => Counted::Value,
            counted => counted.unwrap_or(Counted::Value),
        }
    }

    fn write(&self, stem: &mut Stem) {
        stem.restart(self.domain);
        for (i, entry) in self.descriptor.entries.iter().enumerate() {
            match self.counted(i) {
                Counted::Value => stem.push(&entry.key, Part::Value(&entry.value)),
                Counted::Pattern(pattern) => stem.push(&entry.key, Part::Group(pattern.as_bytes())),
                Counted::Network(network) => stem.push(&entry.key, Part::Group(network.to_string().as_bytes())),
            }
        }
        stem.finish();
    }

    /// Whether the reference can count this limit, and its window is long enough to be worth carrying over.
    fn fits_reference(&self, limit: &Limit) -> bool {
        let window = &limit.window;
        limit.algorithm == Algorithm::FixedWindow
            && window.unit() >= Unit::Day
            && window.multiplier() == 1
            && window.zone().is_none()
            && !(0..self.descriptor.entries.len()).any(|i| matches!(self.counted(i), Counted::Network(_)))
    }

    fn reference_key(&self, keys: &KeySpace) -> bytes::Bytes {
        let entries = self.descriptor.entries.iter().enumerate().map(|(i, entry)| match self.counted(i) {
            Counted::Pattern(pattern) => [&entry.key[..], pattern.as_bytes()],
            _ => [&entry.key[..], &entry.value[..]],
        });
        keys.shared_key(self.domain, entries)
    }
}
