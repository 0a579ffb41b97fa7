//! The first stage: from a call and the rules to the counters that it touches, and at what cost.

use std::sync::Arc;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::{
    Error, MAX_DESCRIPTORS, Options, Status,
    call_override::CallOverride,
    naming::Naming,
    plan::{Check, Plan, Purpose, Role},
    quota, usage,
};
use crate::{
    call::Call,
    limit::{Algorithm, FailurePolicy, Limit},
    rules::{Budget, Domain, Match, Rules, TooCostly},
    store::{Action, Counter, KeySpace, Op, Stem, Take},
};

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

        let (mut matches, mut budget) = (SmallVec::<[_; 4]>::new(), Budget::default());
        matches.extend(call.descriptors.iter().map(|descriptor| domain.find_within(&descriptor.entries, &mut budget)));
        let exempt = matches.iter().flatten().flatten().any(|found| found.rule.exempt);
        let in_force = call.descriptors.iter().zip(&matches).filter(|(descriptor, _)| descriptor.limit.is_none());
        let replaced = in_force.filter_map(|(_, it)| it.as_ref().ok()?.as_ref()).flat_map(|it| &it.rule.replaces);
        let replaced = replaced.clone().next().map(|_| replaced.collect());

        let mut resolver =
            Resolver { plan: self, call, domain, options, keys, exempt, replaced, stem: Stem::default() };
        for (index, found) in matches.iter().enumerate() {
            match found {
                Ok(found) => resolver.add_descriptor(index, found.as_ref()),
                Err(too_costly) => resolver.refuse_unmatched(index, *too_costly),
            }
        }

        if self.statuses.iter().any(|status| status.quota) {
            quota::group(self, call);
        }
        Ok(())
    }
}

struct Resolver<'a> {
    plan: &'a mut Plan,
    call: &'a Call,
    domain: &'a Domain,
    options: &'a Options,
    keys: &'a KeySpace,
    /// A rule of the call lifts every limit.
    exempt: bool,
    /// The names of the limits that the call's rules switch off.
    replaced: Option<HashSet<&'a Arc<str>>>,
    stem: Stem,
}

impl<'a> Resolver<'a> {
    fn add_descriptor(&mut self, index: usize, found: Option<&Match<'_>>) {
        let descriptor = &self.call.descriptors[index];
        let matched = found.map(|found| found.rule);
        let overriding = descriptor.limit.map(|limit| CallOverride::new(limit, matched));
        // An override is always enforced, so a shadow or quota rule's other limits cannot stay beside it.
        let rule = matched.filter(|rule| {
            overriding.as_ref().is_none_or(|it| it.replaces.is_some() && !rule.shadow_mode && !rule.quota_mode)
        });
        let all_limits = rule.map_or(&[][..], |rule| &rule.limits);
        let stays = |&(position, limit): &(usize, &Limit)| {
            overriding.as_ref().is_none_or(|it| it.replaces != Some(position)) && !self.is_replaced(limit)
        };
        let limits: SmallVec<[_; 4]> = all_limits.iter().enumerate().filter(stays).collect();
        let is_limited = overriding.is_some() || !limits.is_empty();

        let cost = self.call.cost_of(descriptor);
        let status = &mut self.plan.statuses[index];
        status.rule = matched.map(|rule| rule.id);
        status.overridden = overriding.is_some();
        status.cost = if descriptor.refund { 0 } else { cost };
        status.unlimited = rule.is_some_and(|rule| rule.unlimited || rule.exempt)
            || self.exempt && (is_limited || !all_limits.is_empty());
        if status.unlimited {
            return;
        }
        status.quota = self.options.quota_mode || is_limited && rule.is_some_and(|rule| rule.quota_mode);
        if !is_limited {
            status.replaced = rule.is_some();
            return;
        }
        let role = match () {
            () if descriptor.refund => Role::Refund,
            () if rule.is_some_and(|rule| rule.shadow_mode) => Role::Shadow,
            () if status.quota => Role::Quota,
            () => Role::Ordinary,
        };

        let first = self.plan.checks.len();
        let naming = Naming {
            keys: self.keys,
            domain: &self.call.domain,
            rules: self.domain,
            descriptor,
            found,
            for_override: false,
        };
        let share = self.options.share_reference_counters;
        if !limits.is_empty() {
            naming.write(&mut self.stem);
            // The reference's key does not tell a rule's limits apart, so it can stand for only one of them.
            let shared = all_limits.iter().position(|limit| share && naming.fits_reference(limit));
            for (position, limit) in limits {
                let (counter, earlier) = self.counter(&naming, limit, shared == Some(position));
                self.add_limit(index, role, counter, earlier);
            }
        }
        if let Some(overriding) = overriding {
            let naming = Naming { for_override: true, ..naming };
            naming.write(&mut self.stem);
            let before = all_limits.get(..overriding.replaces.unwrap_or(0)).unwrap_or_default();
            let shared =
                share && naming.fits_reference(&overriding.limit) && !before.iter().any(|it| naming.fits_reference(it));
            let (counter, earlier) = self.counter(&naming, &overriding.limit, shared);
            match overriding.own_bucket(&counter, matched) {
                Some(own) => self.add_limit(index, role, own, Some(counter)),
                None => self.add_limit(index, role, counter, earlier),
            }
        }
        usage::add_mark(self.plan, first, self.call, || self.keys.named_key(&self.stem, usage::MARKS));
    }

    /// The descriptor's rule is unknown, so a limit of 0 stands in for it.
    fn refuse_unmatched(&mut self, index: usize, too_costly: TooCostly) {
        let descriptor = &self.call.descriptors[index];
        self.plan.statuses[index].unlimited = self.exempt;
        if !self.exempt && !descriptor.refund {
            self.plan.statuses[index].cost = self.call.cost_of(descriptor);
            self.stem.restart(&self.call.domain);
            let limit = too_costly.limit();
            self.add_limit(index, Role::Ordinary, Counter::new(self.keys.key(&self.stem, &limit), limit), None);
        }
    }

    fn is_replaced(&self, limit: &Limit) -> bool {
        self.replaced.as_ref().zip(limit.name.as_ref()).is_some_and(|(all, name)| all.contains(name))
    }

    /// A limit's counter, and the one that it starts from, if any.
    fn counter(
        &self,
        naming: &Naming<'_, '_>,
        limit: &Limit,
        in_references_format: bool,
    ) -> (Counter, Option<Counter>) {
        match in_references_format {
            true => naming.reference_counter(limit, self.options.calendar_months),
            false => {
                let own_stem = limit.count_by.as_deref().map(|keys| naming.stem_by(keys));
                (Counter::new(self.keys.key(own_stem.as_ref().unwrap_or(&self.stem), limit), naming.dated(limit)), None)
            }
        }
    }

    fn add_limit(&mut self, index: usize, role: Role, counter: Counter, earlier: Option<Counter>) {
        let (descriptor, limit) = (&self.call.descriptors[index], &counter.limit);
        let on_failure = match role == Role::Shadow || self.options.shadow_mode {
            true => FailurePolicy::Allow,
            false => limit.on_store_failure.unwrap_or(self.options.store_failure),
        };
        let (cost, keep) = usage::classify(limit, descriptor, self.call, self.options);
        let (amount, inherit) = (self.call.cost_of(descriptor).saturating_mul(limit.weight), earlier.is_some());
        let action = match role {
            Role::Refund => Action::Refund(amount),
            _ => Action::Take(Take { keep, veto: role == Role::Ordinary, inherit, ..Take::new(amount) }),
        };
        let uses = &mut self.plan.uses;
        uses.holds |= limit.algorithm == Algorithm::LeakyBucket;
        uses.leases |= limit.lease;
        uses.tickets |= limit.holds();
        uses.notices |= limit.notify_at.is_some();
        uses.penalties |= limit.penalty.is_some();
        uses.tolerance |= !limit.tolerance.is_zero();
        uses.counts |= !limit.tolerance.is_zero() || on_failure == FailurePolicy::Local;
        uses.refunds |= role == Role::Refund;
        if let Some(earlier) = earlier {
            let look = Check::new(Op::new(earlier, Action::LOOK), index, role, FailurePolicy::Allow);
            self.plan.checks.push(Check { purpose: Purpose::Inheritance, ..look });
        }
        self.plan.checks.push(Check { cost, ..Check::new(Op::new(counter, action), index, role, on_failure) });
    }
}
