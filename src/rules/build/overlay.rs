//! The overlay: options set on rules that were written elsewhere, such as by a control plane.

use std::sync::Arc;

use super::state::{Builder, Patch};
use crate::{
    limit::{Limit, Unit},
    rules::{
        refusal::Refusal,
        rule::written_path,
        spec::{LimitSpec, OverlaySpec},
        wildcard::Wildcard,
        yaml,
    },
};

/// Each item is tried on every rule.
const MAX_PATCHES: usize = 1_000;

impl Builder {
    /// Reads an overlay, which applies to the rules that are added after it.
    pub fn add_overlay(&mut self, name: &str, text: &str) {
        self.file = self.report.add_file(name);
        let documents: Vec<OverlaySpec> = yaml::read(text, self.file, &mut self.report);
        for spec in documents.into_iter().flat_map(|document| document.overlay.value).flatten() {
            if self.overlay.len() == MAX_PATCHES {
                return self.error(spec.place, format_args!("the overlay has more than {MAX_PATCHES} items"));
            }
            if spec.domain.is_missing() {
                self.error(spec.place, "the domain is missing or empty; \"*\" chooses every domain");
            }
            if spec.path.is_blank() {
                self.error(spec.path.place, "path is empty; fill it in, or remove it to choose every rule");
            }
            let mut alone = LimitSpec::default();
            alone.patch(&spec);
            if alone.options().next().is_none() && spec.refusal.is_missing() {
                self.warn(spec.place, "this item sets no option");
            }
            // Now, and not only when a rule is chosen: a control plane may send that rule much later.
            self.set_options(&alone, &mut Limit::new(1, Unit::Day.into()));
            let domain = Wildcard::new(spec.domain.text().unwrap_or_default());
            let path = Wildcard::new(spec.path.text().unwrap_or("*"));
            let refusal = self.refusal(&spec.refusal);
            self.overlay.push(Patch { domain, path, spec, refusal, used: false });
        }
    }

    /// Patches the limits and the refusal of the rule at the current path.
    pub(super) fn apply_overlay(&mut self, limits: &mut [LimitSpec], refusal: &mut Option<Arc<Refusal>>) {
        let mut path = None;
        for patch in self.overlay.iter_mut().filter(|patch| patch.domain.matches(self.domain.as_bytes())) {
            if !patch.path.matches(path.get_or_insert_with(|| written_path(&self.path)).as_bytes()) {
                continue;
            }
            patch.used = true;
            *refusal = patch.refusal.clone().or(refusal.take());
            limits.iter_mut().for_each(|limit| limit.patch(&patch.spec));
        }
    }

    pub(super) fn warn_of_unused_patches(&mut self) {
        let unused: Vec<_> = self.overlay.iter().filter(|patch| !patch.used).map(|patch| patch.spec.place).collect();
        for place in unused {
            self.warn(place, "this item's domain and path match no rule that has a limit");
        }
    }
}
