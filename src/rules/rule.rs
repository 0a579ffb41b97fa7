//! One rule, and a descriptor's match with it.

use std::{borrow::Cow, fmt, sync::Arc};

use ipnet::IpNet;
use smallvec::SmallVec;

use super::refusal::Refusal;
use crate::{
    limit::Limit,
    mask::{self, Fingerprint},
};

/// The most limits that one rule may have.
pub const MAX_LIMITS: usize = 16;

/// A node of the tree at which a descriptor can end with an effect: it has limits, is unlimited or exempts.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    /// The rule's position in `Rules::all`.
    pub id: usize,
    pub domain: Arc<str>,
    /// One level for each entry of a matching descriptor.
    pub path: Vec<Arc<Level>>,
    /// The levels that are sensitive.
    pub secrets: Positions,
    /// The levels that some limit's `window_from` names.
    pub dates: Positions,
    /// Empty if the rule is unlimited or exempts.
    pub limits: SmallVec<[Limit; 1]>,
    pub unlimited: bool,
    /// Lifts every limit of the call.
    pub exempt: bool,
    /// The names of the limits that this rule switches off in a call that matches it.
    pub replaces: Vec<Arc<str>>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub detailed_metric: bool,
    /// Its own or the overlay's. Without one, the domain's applies.
    pub refusal: Option<Arc<Refusal>>,
    pub metadata: Option<serde_json::Map<String, serde_json::Value>>,
}

/// A set of positions in a rule's path, which a call can test without following a pointer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Positions(u32);

impl Positions {
    pub(super) fn of(path: &[Arc<Level>], is_member: impl Fn(&Level) -> bool) -> Self {
        Self(path.iter().enumerate().map(|(i, level)| u32::from(is_member(level)) << i).sum())
    }

    pub fn contains(self, position: usize) -> bool {
        self.0 >> position & 1 == 1
    }
}

/// What one entry must look like.
#[derive(Clone, Debug, Default)]
pub struct Level {
    pub key: Box<str>,
    pub selector: Selector,
    pub share_threshold: bool,
    pub value_to_metric: bool,
    pub sensitive: bool,
    /// Of a sensitive level's exact value, which the rule may give only as a hash.
    pub fingerprint: Option<Box<Fingerprint>>,
}

/// Each text is the value or pattern as the rule gives it. CIDRs are joined by commas, and a long list is cut short and
/// ends in a hash of the whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Selector {
    #[default]
    Any,
    Exact(Box<str>),
    Wildcard(Box<str>),
    Regex(Box<str>),
    Cidr(Box<str>),
    /// The list's path.
    CidrFile(Box<str>),
}

#[derive(Clone, Debug)]
pub struct Match<'r> {
    pub rule: &'r Rule,
    /// For each entry, what stands for its value in the counter's identity.
    pub counted: SmallVec<[Counted<'r>; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted<'r> {
    /// The value itself.
    Value,
    /// The pattern, under `share_threshold`.
    Pattern(&'r str),
    /// The address's network, under `ipv4_prefix` or `ipv6_prefix`; there and under `cidr`, otherwise the address alone.
    Network(IpNet),
    /// Nothing: the value only says when windows start.
    Date,
}

impl Rule {
    /// The levels joined by commas, such as `path=/login,remote_address`, with secrets masked.
    pub fn path_text(&self) -> String {
        path_text(&self.path)
    }
}

pub(super) fn path_text(path: &[Arc<Level>]) -> String {
    path.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

/// The path with its secrets in clear, which overlay patterns match.
pub(super) fn written_path(path: &[Arc<Level>]) -> String {
    path.iter().map(|level| level.spell(level.selector.text().unwrap_or_default())).collect::<Vec<_>>().join(",")
}

impl Selector {
    /// The value or pattern, if there is one.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Any => None,
            Self::Exact(text) | Self::Wildcard(text) | Self::Regex(text) | Self::Cidr(text) | Self::CidrFile(text) => {
                Some(text)
            }
        }
    }
}

impl Level {
    /// The value or pattern as it may be shown.
    pub fn masked_text(&self) -> Option<Cow<'_, str>> {
        match &self.selector {
            Selector::Any => None,
            Selector::Exact(_) if let Some(fingerprint) = &self.fingerprint => Some(fingerprint.to_string().into()),
            Selector::Exact(value) => Some(mask::text(&self.key, value)),
            Selector::Wildcard(pattern) | Selector::Regex(pattern) => Some(mask::pattern(&self.key, pattern)),
            Selector::Cidr(name) | Selector::CidrFile(name) => Some(Cow::Borrowed(name)),
        }
    }

    fn spell(&self, text: &str) -> String {
        let key = &self.key;
        match &self.selector {
            Selector::Any => key.to_string(),
            Selector::Exact(_) | Selector::Wildcard(_) => format!("{key}={text}"),
            Selector::Regex(_) => format!("{key}=regex({text})"),
            Selector::Cidr(_) => format!("{key}=cidr({text})"),
            Selector::CidrFile(_) => format!("{key}=cidr_file({text})"),
        }
    }
}

/// Masks a secret.
impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spell(&self.masked_text().unwrap_or_default()))
    }
}
