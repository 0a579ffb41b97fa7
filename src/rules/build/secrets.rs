//! The levels whose values are `sensitive`.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

use super::state::Builder;
use crate::{
    mask::{self, Fingerprint},
    rules::{
        Level, Selector, Severity,
        problem::{Place, quote},
    },
};

const HASHED: &str = "sha256:";

/// The digits, if the value is written as a hash.
fn digits(value: &str) -> Option<&str> {
    value.split_at_checked(HASHED.len()).filter(|(start, _)| start.eq_ignore_ascii_case(HASHED)).map(|it| it.1.trim())
}

/// The SHA-256 of the value that this text stands for. `None` if it is a hash with a mistake.
pub(super) fn digest(value: &str) -> Option<[u8; 32]> {
    let Some(digits) = digits(value) else { return Some(Sha256::digest(value).into()) };
    let digits = digits.chars().map(|digit| digit.to_digit(16)).collect::<Option<Vec<_>>>()?;
    (digits.len() == 64).then(|| std::array::from_fn(|i| (digits[2 * i] * 16 + digits[2 * i + 1]) as u8))
}

impl Builder {
    /// To be called before the level's node is added, and before any message names the level.
    pub(super) fn make_sensitive(&mut self, level: &mut Level, value_place: Place) {
        level.sensitive = true;
        mask::mark_sensitive(&level.key);
        self.sensitive.entry((self.domain.clone(), level.key.clone())).or_insert(self.tree.nodes.len());
        let (Selector::Exact(value) | Selector::Wildcard(value)) = &level.selector else { return };
        let fingerprint = match digest(value) {
            None => return self.error(value_place, "value: sha256: needs all 64 hex digits that sha256sum prints"),
            Some(digest) if digits(value).is_some() => Fingerprint::of_digest(&digest),
            Some(_) => Fingerprint::of(value.as_bytes()),
        };
        level.fingerprint = matches!(level.selector, Selector::Exact(_)).then(|| Box::new(fingerprint));
    }

    /// Marking a level moves its counters to other keys, so the mark does not spread by itself.
    pub(super) fn warn_of_secrets_in_clear(&mut self) {
        let mut warned = HashSet::new();
        let rules = self.tree.rules.iter().zip(&self.tree.rule_nodes).take_while(|_| !self.sensitive.is_empty());
        for (rule, &end) in rules.filter(|(rule, _)| !rule.limits.is_empty()) {
            for (level, node) in rule.path.iter().zip(self.tree.way_to(end)).filter(|(level, _)| !level.sensitive) {
                let marked = self.sensitive.get(&(rule.domain.clone(), level.key.clone()));
                if let Some(&marked) = marked.filter(|_| warned.insert(node)) {
                    let (key, marked) = (quote(&level.key), self.describe(marked));
                    let cause = format!("{key} is sensitive at {marked} but not here, so the store has it in clear");
                    self.report.add(Severity::Warning, self.tree.nodes[node].place, cause);
                }
            }
        }
    }
}
