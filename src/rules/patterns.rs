//! The CIDRs, wildcards and regexes under one key.

use ipnet::IpNet;
use prefix_trie::joint::JointPrefixMap;
use smallvec::SmallVec;

use super::{
    address,
    budget::{Budget, TooCostly},
    regex::Regex,
    wildcard::WildcardSet,
};

/// A node's position in the tree. Nodes are numbered in file order, so the lowest of several matches is the first in
/// the file.
pub type NodeId = usize;

#[derive(Default)]
pub struct Patterns {
    pub networks: Option<Box<JointPrefixMap<IpNet, NodeId>>>,
    pub wildcards: WildcardSet<NodeId>,
    pub regexes: Vec<(Regex, NodeId)>,
    /// Each leads to a position in `regexes`.
    pub outlines: WildcardSet<usize>,
}

impl Patterns {
    /// The longest network, else the first wildcard or regex.
    pub fn find(&self, value: &[u8], budget: &mut Budget) -> Result<Option<NodeId>, TooCostly> {
        if let Some(node) = self.longest_network(value) {
            return Ok(Some(node));
        }
        let wildcard = self.wildcards.first(value, budget, |_, _| Ok(true))?;
        if self.regexes.first().is_none_or(|(_, node)| wildcard.is_some_and(|wildcard| wildcard < *node)) {
            return Ok(wildcard);
        }
        budget.spend(value.len() / 8)?;
        let mut lower_case = SmallVec::<[u8; 256]>::from_slice(value);
        lower_case.make_ascii_lowercase();
        let regex = self.outlines.first(&lower_case, budget, |i, budget| self.regexes[i].0.matches(value, budget))?;
        Ok(wildcard.into_iter().chain(regex.map(|i| self.regexes[i].1)).min())
    }

    fn longest_network(&self, value: &[u8]) -> Option<NodeId> {
        self.networks.as_ref()?.get_lpm(&address::parse(value)?.into()).map(|(_, node)| *node)
    }
}
