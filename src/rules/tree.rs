//! The tree that calls are matched against. An entry costs two hash look-ups, however many rules there are.

use std::{fmt, iter, sync::Arc};

use foldhash::fast::RandomState;
use indexmap::Equivalent;
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use super::{
    Counted, Level, Match, Problems, Rule,
    address::{self, Prefixes},
    budget::{Budget, TooCostly},
    patterns::{NodeId, Patterns},
    problem::Place,
    refusal::Refusal,
};
use crate::call::Entry;

pub(super) type Map<K, V> = indexmap::IndexMap<K, V, RandomState>;

/// Among many rules each pointer followed is a cache miss, so text up to a UUID's length lies in the table itself.
type Text = SmallVec<[u8; 40]>;

/// Every domain's rules. Immutable: a reload builds new ones.
pub struct Rules {
    pub(super) tree: Arc<Tree>,
    pub(super) domains: Map<Box<[u8]>, Domain>,
    pub(super) warnings: Problems,
}

pub struct Domain {
    pub(super) name: Arc<str>,
    pub(super) tree: Arc<Tree>,
    pub(super) root: NodeId,
    pub(super) sensitive_keys: Vec<Box<str>>,
}

/// Flat tables, so that a node with one child does not pay for a hash table of its own.
#[derive(Default)]
pub(super) struct Tree {
    /// In file order.
    pub nodes: Vec<Node>,
    /// One for each node, once the tree is complete.
    pub briefs: Vec<Brief>,
    /// By parent node and key.
    pub branches: Map<(NodeId, Text), Branch>,
    /// By position in `branches` and value. A wildcard is here too, so a value spelled like it goes straight to it.
    pub values: hashbrown::HashMap<(usize, Text), NodeId, RandomState>,
    /// Likewise for sensitive values, by their SHA-256. They lie apart, so that a hash never matches in its value's place.
    pub digests: hashbrown::HashMap<(usize, [u8; 32]), NodeId, RandomState>,
    pub rules: Vec<Rule>,
    /// Each rule's node.
    pub rule_nodes: Vec<NodeId>,
    /// Each domain's, by its root.
    pub refusals: Map<NodeId, Arc<Refusal>>,
    /// The names that places refer to.
    pub files: Vec<String>,
}

#[derive(Default)]
pub(super) struct Node {
    /// `None` for a domain's root.
    pub parent: Option<NodeId>,
    pub place: Place,
    pub level: Arc<Level>,
    /// Set if values are counted as addresses.
    pub prefixes: Option<Prefixes>,
    pub rule: Option<usize>,
}

/// What most matches need of a node, so small that a large tree's stay in the processor's cache.
#[derive(Clone, Copy)]
pub(super) struct Brief {
    /// Past the last rule if the node has none.
    rule: u32,
    counts_values: bool,
}

/// The children of one node that have one key.
#[derive(Default)]
pub(super) struct Branch {
    pub has_values: bool,
    pub has_digests: bool,
    /// Some rule at or under these children can refuse a call.
    pub enforces: bool,
    pub patterns: Option<Box<Patterns>>,
    pub key_alone: Option<NodeId>,
}

/// A key of the tables, borrowed.
#[derive(Hash)]
pub(super) struct Probe<'a>(pub usize, pub &'a [u8]);

impl Equivalent<(usize, Text)> for Probe<'_> {
    fn equivalent(&self, (owner, text): &(usize, Text)) -> bool {
        self.0 == *owner && *self.1 == **text
    }
}

impl Rules {
    /// Every rule, in file order. [`Rule::id`] is the position here.
    pub fn all(&self) -> &[Rule] {
        &self.tree.rules
    }

    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(name)
    }

    pub fn domains(&self) -> impl ExactSizeIterator<Item = &Domain> {
        self.domains.values()
    }

    /// What loaded, but is probably not what was meant.
    pub fn warnings(&self) -> &Problems {
        &self.warnings
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rules").field("domains", &self.domains.len()).field("rules", &self.all().len()).finish()
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Domain").field(&self.name).finish()
    }
}

impl Domain {
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// Whether any of the domain's levels with this key is sensitive.
    pub fn is_sensitive(&self, key: &[u8]) -> bool {
        self.sensitive_keys.iter().any(|known| known.as_bytes() == key)
    }

    /// For the refusals of rules that have none of their own.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.tree.refusals.get(&self.root).map(Arc::as_ref)
    }

    /// The rule at which the entries end, if it can be found within a budget of its own.
    pub fn find(&self, entries: &[Entry]) -> Option<Match<'_>> {
        self.find_within(entries, &mut Budget::default()).ok()?
    }

    /// The rule at which the entries end. There is no backtracking.
    pub fn find_within(&self, entries: &[Entry], budget: &mut Budget) -> Result<Option<Match<'_>>, TooCostly> {
        let tree = &*self.tree;
        let mut counted = SmallVec::<[_; 3]>::new();
        let mut at = self.root;
        for entry in entries {
            let Some(child) = tree.child(at, entry, budget)? else { return Ok(None) };
            at = child;
            let is_plain = tree.briefs[at].counts_values;
            counted.push(if is_plain { Counted::Value } else { tree.nodes[at].counted(&entry.value) });
        }
        let Some(rule) = tree.rules.get(tree.briefs[at].rule as usize) else { return Ok(None) };
        (0..entries.len()).filter(|&i| rule.dates.contains(i)).for_each(|i| counted[i] = Counted::Date);
        Ok(Some(Match { rule, counted }))
    }
}

impl Tree {
    /// The exact value, else the longest CIDR, else the first wildcard or regex, else the key alone.
    pub fn child(&self, parent: NodeId, entry: &Entry, budget: &mut Budget) -> Result<Option<NodeId>, TooCostly> {
        let Some((index, _, branch)) = self.branches.get_full(&Probe(parent, &entry.key)) else { return Ok(None) };
        if branch.has_values
            && let Some(&exact) = self.values.get(&Probe(index, &entry.value))
        {
            return Ok(Some(exact));
        }
        if branch.has_digests
            && let Some(&exact) = self.digests.get(&(index, <[u8; 32]>::from(Sha256::digest(&entry.value))))
        {
            return Ok(Some(exact));
        }
        match branch.patterns.as_ref().map_or(Ok(None), |patterns| patterns.find(&entry.value, budget)) {
            // There is no limit here to escape.
            Err(TooCostly) if !branch.enforces => Ok(None),
            found => Ok(found?.or(branch.key_alone)),
        }
    }

    pub fn patterns(&mut self, branch: usize) -> &mut Patterns {
        self.branches[branch].patterns.get_or_insert_default()
    }

    /// Notes, on the way down to this node, that its rule can refuse calls.
    pub fn mark_enforced(&mut self, mut node: NodeId) {
        while let Node { parent: Some(parent), level, .. } = &self.nodes[node] {
            if let Some(branch) = self.branches.get_mut(&Probe(*parent, level.key.as_bytes())) {
                branch.enforces = true;
            }
            node = *parent;
        }
    }

    /// The nodes from just under the domain's root down to this one.
    pub fn way_to(&self, node: NodeId) -> Vec<NodeId> {
        let mut way: Vec<_> = iter::successors(Some(node), |&node| self.nodes[node].parent).collect();
        way.pop();
        way.reverse();
        way
    }

    pub fn source(&self, node: NodeId) -> String {
        self.nodes[node].place.describe(&self.files)
    }
}

impl Node {
    pub fn brief(&self) -> Brief {
        let counts_values = !self.level.share_threshold && self.prefixes.is_none();
        Brief { rule: self.rule.map_or(u32::MAX, |rule| rule as u32), counts_values }
    }

    fn counted(&self, value: &[u8]) -> Counted<'_> {
        if self.level.share_threshold {
            return Counted::Pattern(self.level.selector.text().unwrap_or_default());
        }
        let network = self.prefixes.and_then(|prefixes| Some(prefixes.network_of(address::parse(value)?)));
        network.map_or(Counted::Value, Counted::Network)
    }
}
