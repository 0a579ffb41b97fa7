//! Quota groups. A call's `quota_mode` descriptors are alternatives: it is refused only when every one is over. Those
//! that name the same backend and model are one alternative, which is over as soon as any of them is.

use foldhash::HashMap;
use smallvec::SmallVec;

use super::plan::{Plan, Role};
use crate::{
    call::{Call, Descriptor},
    store::Action,
};

/// Where AI Gateway can send a request, as it names that in a descriptor. One of the two may be empty.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Backend<'a> {
    pub name: &'a [u8],
    pub model: &'a [u8],
}

impl<'a> Backend<'a> {
    pub const NAME_KEY: &'static str = "backend_name";
    pub const MODEL_KEY: &'static str = "model_name_override";

    pub fn of(descriptor: &'a Descriptor) -> Option<Self> {
        let value = |key: &str| descriptor.entries.iter().rfind(|it| it.key == key).map_or(&[][..], |it| &it.value);
        Some(Self { name: value(Self::NAME_KEY), model: value(Self::MODEL_KEY) }).filter(|it| *it != Self::default())
    }
}

/// Sorts the quota descriptors of a resolved call into groups.
pub fn group(plan: &mut Plan, call: &Call) {
    let mut first_of = HashMap::default();
    for (index, (descriptor, status)) in call.descriptors.iter().zip(&plan.statuses).enumerate() {
        let backend = Backend::of(descriptor).filter(|_| status.quota);
        let first = backend.map_or(index, |backend| *first_of.entry(backend).or_insert(index));
        plan.quota_groups.push(first);
        plan.quota_group_count += usize::from(status.quota && first == index);
    }
    // With no alternative, a group refuses as ordinary descriptors do, and so the script can decide it.
    if plan.quota_group_count == 1 {
        for check in plan.checks.iter_mut().filter(|check| check.role == Role::Quota && check.is_limit()) {
            if let Action::Take(take) = &mut check.op.action {
                take.veto = true;
            }
        }
    }
}

/// Whether the call has quota groups, and all are over.
pub fn is_exhausted(plan: &Plan) -> bool {
    plan.quota_group_count > 0 && {
        let over = plan.checks.iter().filter(|check| check.role == Role::Quota && check.is_over());
        let mut groups: SmallVec<[_; 4]> = over.map(|check| plan.quota_groups[check.descriptor]).collect();
        groups.sort_unstable();
        groups.dedup();
        groups.len() == plan.quota_group_count
    }
}
