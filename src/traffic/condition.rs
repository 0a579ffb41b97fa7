//! Chooses the lines of a log by their fields.

use std::{fmt, str::FromStr, sync::Arc};

use super::log::Field;
use crate::rules::Wildcard;

/// `FIELD=VALUE` or `FIELD!=VALUE`. A `*` in the value stands for any run of characters.
#[derive(Clone, Debug)]
pub struct Condition {
    text: String,
    pub field: Field,
    value: Arc<Wildcard>,
    is_negated: bool,
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').ok_or("write FIELD=VALUE or FIELD!=VALUE")?;
        let (name, is_negated) = name.strip_suffix('!').map_or((name, false), |name| (name, true));
        // A log's dash is read as an absent value.
        let value = Wildcard::new(Some(value.trim()).filter(|value| *value != "-").unwrap_or_default()).into();
        Ok(Self { text: text.into(), field: name.parse()?, value, is_negated })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Whether a line with these values, one for each condition, is chosen. A field cannot be two things at once, so of
/// several `=` for one field, any will do.
pub fn all_hold(conditions: &[Condition], values: &[&[u8]]) -> bool {
    conditions.iter().zip(values).all(|(condition, value)| {
        let mut alternatives = conditions.iter().filter(|other| !other.is_negated && other.field == condition.field);
        match condition.is_negated {
            true => !condition.value.matches(value),
            false => alternatives.any(|other| other.value.matches(value)),
        }
    })
}
