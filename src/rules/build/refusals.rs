//! The `refusal` of a rule, of a domain, or of an item of the overlay.

use std::sync::Arc;

use super::state::Builder;
use crate::rules::{
    patterns::NodeId,
    refusal::Refusal,
    spec::{Field, RefusalSpec},
};

const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

impl Builder {
    pub(super) fn refusal(&mut self, field: &Field<Box<RefusalSpec>>) -> Option<Arc<Refusal>> {
        let spec = field.value.as_ref()?;
        if spec.body.is_missing() {
            self.error(field.place, "the refusal has no body");
        }
        let content_type = spec.content_type.text().map_or(PLAIN_TEXT, str::trim);
        Refusal::check_content_type(content_type).map_err(|cause| self.error(spec.content_type.place, cause)).ok()?;
        Refusal::new(spec.body.text()?, content_type)
            .map_err(|cause| self.error(spec.body.place, cause))
            .ok()
            .map(Arc::new)
    }

    /// It holds for the whole domain, also for the rules that other files add to it.
    pub(super) fn set_domain_refusal(&mut self, root: NodeId, field: &Field<Box<RefusalSpec>>) {
        if let Some(refusal) = self.refusal(field)
            && self.tree.refusals.insert(root, refusal).is_some()
        {
            self.error(field.place, "another file already gives this domain a refusal");
        }
    }
}
