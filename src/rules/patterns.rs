//! The CIDRs, wildcards and regexes under one key.

use ipnet::IpNet;
use prefix_trie::joint::JointPrefixMap;
use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

use super::{address, tree::NodeId, wildcard::WildcardSet};

const MAX_REGEX_LENGTH: usize = 4_096;
const MAX_REGEX_COMPILED: usize = 128 << 10;
/// Up to this many regexes are tried in turn. A set is searched in one pass, but allocates its answer.
const FEW: usize = 8;

/// Nodes are numbered in file order, so the lowest of several matches is the first in the file.
#[derive(Debug, Default)]
pub struct Patterns {
    pub networks: Option<Box<JointPrefixMap<IpNet, NodeId>>>,
    pub wildcards: WildcardSet,
    pub wildcard_nodes: Vec<NodeId>,
    pub regexes: Vec<(Regex, NodeId)>,
    regex_set: Option<RegexSet>,
}

impl Patterns {
    pub fn find(&self, value: &[u8]) -> Option<NodeId> {
        self.longest_network(value).or_else(|| {
            let wildcard = self.wildcards.first(value).map(|i| self.wildcard_nodes[i]);
            let regex = match &self.regex_set {
                Some(set) => set.matches(value).iter().next().map(|i| &self.regexes[i]),
                None => self.regexes.iter().find(|(regex, _)| regex.is_match(value)),
            };
            wildcard.into_iter().chain(regex.map(|(_, node)| *node)).min()
        })
    }

    fn longest_network(&self, value: &[u8]) -> Option<NodeId> {
        self.networks.as_ref()?.get_lpm(&address::parse(value)?.into()).map(|(_, node)| *node)
    }

    /// To be called once every regex is in.
    pub fn index_regexes(&mut self) {
        if self.regexes.len() > FEW {
            let mut set = RegexSetBuilder::new(self.regexes.iter().map(|(regex, _)| regex.as_str()));
            // Each regex has already been held to its own limit.
            self.regex_set = set.unicode(false).dot_matches_new_line(true).size_limit(usize::MAX).build().ok();
        }
    }
}

/// Compiles a regex that must match a whole value. It works on bytes, so that no value slips past `.*` by holding a
/// line break or by not being UTF-8.
pub fn whole_value_regex(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > MAX_REGEX_LENGTH {
        return Err(format!("it is {} bytes long; the most is {MAX_REGEX_LENGTH}", pattern.len()));
    }
    let compile = |pattern: &str| {
        let mut builder = RegexBuilder::new(pattern);
        builder.unicode(false).dot_matches_new_line(true).size_limit(MAX_REGEX_COMPILED).build().map_err(|error| {
            // A syntax error is a picture of the pattern, with the cause on its last line.
            error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
        })
    };
    // On its own first, or `a)|(b` would pass inside the added group.
    compile(pattern)?;
    compile(&format!(r"\A(?:{pattern})\z"))
}
