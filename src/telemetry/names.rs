//! The names of a rule's series, as envoyproxy/ratelimit spells them.
//!
//! A series is known by its key: the domain and each level's key and value, between separators that text does not
//! have. Workers spell only keys. The control thread turns a key into a statsd name, and that into labels.

use std::{borrow::Cow, fmt::Write, sync::LazyLock};

use regex::{Captures, Regex};

use crate::{
    call::Entry,
    mask,
    rules::{Level, Rule, Selector},
};

/// Stands for whatever came after there was no more room for names.
pub const OVERFLOW: &str = "other";

/// The most bytes of one key, value or domain from a caller, and of a whole series key made of them.
const MAX_PART: usize = 200;
const MAX_KEY: usize = 600;

const BEFORE_LEVEL: u8 = 0xff;
const BEFORE_VALUE: u8 = 0xfe;

pub fn is_named_by_value(rule: &Rule) -> bool {
    rule.path.iter().any(|level| shows_value(rule, level))
}

fn shows_value(rule: &Rule, level: &Level) -> bool {
    (rule.detailed_metric || level.value_to_metric) && !has_one_counter(level)
}

/// Whether all the values that match a level are counted together.
pub fn has_one_counter(level: &Level) -> bool {
    level.share_threshold || matches!(level.selector, Selector::Exact(_))
}

pub fn shortened(text: &[u8]) -> &[u8] {
    &text[..text.len().min(MAX_PART)]
}

fn push_level(out: &mut Vec<u8>, key: &[u8], value: Option<&[u8]>) {
    out.push(BEFORE_LEVEL);
    out.extend_from_slice(key);
    if let Some(value) = value {
        out.push(BEFORE_VALUE);
        out.extend_from_slice(value);
    }
}

/// A dot in a list's name would end its Prometheus label.
fn level_value(level: &Level) -> Option<Cow<'_, str>> {
    match &level.selector {
        Selector::CidrFile(path) => Some(path.replace('.', "_").into()),
        _ => level.masked_text(),
    }
}

fn restart(out: &mut Vec<u8>, domain: &[u8]) {
    out.clear();
    out.extend_from_slice(domain);
}

/// Replaces `out` with the key of a rule's own series.
pub fn write_rule_key(out: &mut Vec<u8>, rule: &Rule) {
    restart(out, rule.domain.as_bytes());
    for level in &rule.path {
        push_level(out, level.key.as_bytes(), level_value(level).as_deref().map(str::as_bytes));
    }
}

/// Replaces `out` with the key of a series that is named after the caller's values: those that `rule` shows, or, for
/// an override, all of them.
pub fn write_value_key(out: &mut Vec<u8>, domain: &[u8], rule: Option<&Rule>, entries: &[Entry]) {
    restart(out, domain);
    // An empty value leaves the key alone, except in a detailed metric that has no shared pattern.
    let keeps_empty = rule.is_some_and(|rule| rule.detailed_metric && !rule.path.iter().any(|l| l.share_threshold));
    for (i, entry) in entries.iter().enumerate() {
        let key = shortened(&entry.key);
        match rule.and_then(|rule| rule.path.get(i).filter(|level| !shows_value(rule, level))) {
            Some(level) => push_level(out, key, level_value(level).as_deref().map(str::as_bytes)),
            None if entry.value.is_empty() && !keeps_empty => push_level(out, key, None),
            None => push_level(out, key, Some(shortened(&mask::value(&entry.key, &entry.value)))),
        }
        if out.len() > MAX_KEY {
            break;
        }
    }
}

/// Replaces `out` with the key for the overrides of a domain that match no rule and have no room for a name.
pub fn write_overflow_key(out: &mut Vec<u8>, domain: &[u8]) {
    restart(out, domain);
    push_level(out, OVERFLOW.as_bytes(), None);
}

pub fn domain_of(key: &[u8]) -> &[u8] {
    key.split(|byte| *byte == BEFORE_LEVEL).next().unwrap_or_default()
}

/// How keys are turned into names.
#[derive(Clone, Copy, Debug, Default)]
pub struct Naming {
    /// `SANITIZE_DESCRIPTOR_METRIC_DOTS`: a dot in a level's key or value becomes `_`. One in the domain stays.
    pub replace_dots: bool,
}

impl Naming {
    /// A key as statsd shows it, such as `api.path_/login.remote_address_10_0_0_1`.
    pub fn dotted(self, key: &[u8]) -> String {
        static IPV4: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}").expect("the pattern is valid"));
        let levels_from = domain_of(key).len();
        let spell = |(at, byte): (usize, &u8)| match byte {
            &BEFORE_LEVEL => b'.',
            &BEFORE_VALUE | b':' | b'|' | ..b' ' | 0x7f => b'_',
            b'.' if self.replace_dots && at > levels_from => b'_',
            other => *other,
        };
        let bytes: Vec<u8> = key.iter().enumerate().map(spell).collect();
        IPV4.replace_all(&String::from_utf8_lossy(&bytes), |found: &Captures| found[0].replace('.', "_")).into_owned()
    }

    /// A key as Prometheus labels. They are the first three dotted parts, even where a dot was part of a value,
    /// because existing dashboards have them so.
    pub fn labels(self, key: &[u8]) -> String {
        label_list(["domain", "key1", "key2"].into_iter().zip(self.dotted(key).split('.')))
    }
}

/// Labels as they stand between the braces of Prometheus's text format.
pub fn label_list<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut list = String::new();
    for (name, value) in labels {
        let comma = if list.is_empty() { "" } else { "," };
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let _ = write!(list, "{comma}{name}=\"{value}\"");
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    fn override_key(entries: &[Entry]) -> Vec<u8> {
        let mut key = Vec::new();
        write_value_key(&mut key, b"api", None, entries);
        key
    }

    #[test]
    fn addresses_and_separators_are_flattened() {
        let key = override_key(&[Entry::new("a", "x:y|z"), Entry::new("ip", "0.0.0.0/0"), Entry::new("deep", "")]);
        assert_eq!(Naming::default().dotted(&key), "api.a_x_y_z.ip_0_0_0_0/0.deep");
        assert_eq!(Naming::default().labels(&key), r#"domain="api",key1="a_x_y_z",key2="ip_0_0_0_0/0""#);
    }

    #[test]
    fn a_callers_value_cannot_end_a_line_or_a_label() {
        let key = override_key(&[Entry::new("a", b"\"} 1\nforged:1|c\\\xe9")]);
        assert_eq!(Naming::default().labels(&key), "domain=\"api\",key1=\"a_\\\"} 1_forged_1_c\\\\\u{fffd}\"");
    }

    #[test]
    fn a_key_is_short_whatever_the_caller_sends() {
        let entries = vec![Entry::new("k".repeat(5_000), "v".repeat(5_000)); 100];
        assert!(override_key(&entries).len() < 2 * MAX_KEY);
    }
}
